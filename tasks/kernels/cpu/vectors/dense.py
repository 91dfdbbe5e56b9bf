"""A small network's parameters as one flat array, which is how the kernels take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.vectors.simd import aligned

BLOCK = 4
"""The kernels process this many units at a time."""
INPUTS, OUTPUTS, ROWS, COLUMNS, START, UNITS = range(6)
"""The columns of `DenseNetwork.layers`: the true sizes, the padded ones, where the layer's weights
start, and where its inputs start among the units. A last row is for the network's outputs."""


class DenseNetwork(NamedTuple):
    """A layer is a matrix with a row for each input, then one for the bias, padded with zeros."""

    weights: NDArray[Any]
    layers: NDArray[Any]

    @classmethod
    def of(cls, matrices: Sequence[NDArray[Any]], multiple: int) -> "DenseNetwork":
        """From matrices [inputs + 1, outputs]. Columns are padded to a `multiple`."""
        layers = []
        start = units = 0
        for height, outputs in (matrix.shape for matrix in matrices):
            rows, columns = padded(height, BLOCK), padded(outputs, multiple)
            layers.append((height - 1, outputs, rows, columns, start, units))
            start += rows * columns
            units += padded(height, multiple)
        layers.append((outputs, 0, columns, 0, start, units))
        network = cls(aligned((start,)), np.array(layers))
        for view, matrix in zip(network.matrices(), matrices, strict=True):
            view[:] = matrix
        return network

    def matrices(self) -> list[NDArray[Any]]:
        """Views [inputs + 1, outputs] of the layers, without their padding."""
        return [
            self.weights[start : start + rows * columns].reshape(rows, -1)[: inputs + 1, :outputs]
            for inputs, outputs, rows, columns, start, _ in self.layers[:-1]
        ]

    @property
    def units(self) -> int:
        """The entries that one sample's activations take in all layers, with padding."""
        return int(self.layers[-1, UNITS] + self.layers[-1, ROWS])


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
