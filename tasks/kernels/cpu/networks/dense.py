"""Lays out a small network's parameters as one flat array, and pretrains it by Adam."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks import optimizers
from metatransfer.tasks.kernels.cpu.networks.heads import (
    activate,
    activation_gradient,
    mixture_head,
    softmax,
)
from metatransfer.tasks.kernels.cpu.networks.optimizers import GRADIENT, WEIGHTS
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    fma,
    padded,
    read,
    splat,
    transpose,
    width_of,
    write,
)

BLOCK = 4
"""The kernels process this many units at a time."""
INPUTS, OUTPUTS, ROWS, COLUMNS, START, UNITS = range(6)
"""These are the columns of `DenseNetwork.layers`: the true sizes, the padded ones, and where the
layer's weights and its input units start. A last row stands for the network's outputs."""
_SPAN = 2 * WIDTH
_SPAN_WIDTH = width_of(_SPAN)
_TILE = 4 * _SPAN
"""This many samples go through the network together, one in each SIMD lane."""
_ROW_STARTS = tuple(range(0, WIDTH * _TILE, _TILE))


class DenseNetwork(NamedTuple):
    """Holds each layer as a zero-padded matrix, with a row for each input and one for the bias."""

    weights: NDArray[Any]
    layers: NDArray[Any]

    @classmethod
    def of(cls, matrices: Sequence[NDArray[Any]], multiple: int) -> "DenseNetwork":
        """Pack matrices [inputs + 1, outputs], with their columns padded to a `multiple`."""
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
        """Return views [inputs + 1, outputs] of the layers, without their padding."""
        return [
            self.weights[start : start + rows * columns].reshape(rows, -1)[: inputs + 1, :outputs]
            for inputs, outputs, rows, columns, start, _ in self.layers[:-1]
        ]

    @property
    def units(self) -> int:
        """Return how many entries one sample's activations take in all layers, with padding."""
        return int(self.layers[-1, UNITS] + self.layers[-1, ROWS])


class _Schedule(NamedTuple):
    """Says how a `Trainer` goes through its `columns`. Each batch starts `stride` further on."""

    total_steps: int
    lr: float
    batch_size: int
    stride: int
    columns: int


class _TrainerScratch(NamedTuple):
    """Holds the buffers of a `Trainer`.

    Attributes:
        state: The weights, their gradient and Adam's two moments. `weights` and `gradient` are flat
            views of it.
        units, errors: [units, tile], flat. The activations, and the gradient with respect to them.
        temporary: One layer's transposed errors, or the mixture head's scratch.
    """

    state: NDArray[Any]
    weights: NDArray[Any]
    gradient: NDArray[Any]
    units: NDArray[Any]
    errors: NDArray[Any]
    temporary: NDArray[Any]


class Trainer:
    """Maximises the likelihood on batches that cycle through the columns of `inputs` and `targets`.

    With a `batch`, a multiple of 16, the network is continuous: the one row of targets holds
    values. With None the rows hold the categories' joint probabilities, and a batch is all columns.
    """

    def __init__(
        self,
        matrices: list[NDArray[Any]],
        inputs: NDArray[Any],
        targets: NDArray[Any],
        batch: int | None,
    ) -> None:
        network = DenseNetwork.of(matrices, _SPAN)
        self._count = targets.shape[1]
        self._continuous = batch is not None
        self._batch = batch or padded(self._count, _SPAN)
        padding = (0, 0), (0, batch or self._batch - self._count)
        mode: Any = "wrap" if batch else "constant"
        self._data = [np.pad(rows.astype(np.float32), padding, mode) for rows in (inputs, targets)]
        state = aligned((4, len(network.weights) // _SPAN, _SPAN))
        buffers = aligned((3, network.units * _TILE))
        self._scratch = _TrainerScratch(
            state, state[WEIGHTS].ravel(), state[GRADIENT].ravel(), *buffers
        )
        self._scratch.weights[:] = network.weights
        self.network = network._replace(weights=self._scratch.weights)

    def advance(self, steps: range, total_steps: int, lr: float) -> None:
        """Take `steps` out of `total_steps`. The learning rate falls from `lr` along a cosine."""
        inputs, targets = (np.ascontiguousarray(rows) for rows in self._data)
        stride = self._batch if self._continuous else 0
        schedule = _Schedule(total_steps, lr, self._batch, stride, self._count)
        network = self.network.layers, self._continuous
        _advance(*network, inputs, targets, steps.start, steps.stop, schedule, self._scratch)


@inline
def _matmul(
    out: NDArray[Any],
    row_stride: int,
    left: NDArray[Any],
    strides: tuple[int, int],
    right: NDArray[Any],
    shape: tuple[int, int, int],
    accumulate: bool,
) -> None:
    """Write or add `left` · `right` to `out`. Rows of `out` and `right` lie `row_stride` apart.

    Each block of four rows by two vectors is accumulated in registers.
    """
    rows, depth, columns = shape
    down, along = strides
    for row in range(0, rows, BLOCK):
        p, q = left[row * down :], left[(row + 1) * down :]
        r, s = left[(row + 2) * down :], left[(row + 3) * down :]
        for column in range(0, columns, _SPAN):
            a = b = c = d = e = f = g = h = splat(0)
            for k in range(depth):
                low = read(right, k * row_stride + column)
                high = read(right, k * row_stride + column + WIDTH)
                at = np.uint64(k * along)
                a, b = fma(low, p[at], a), fma(high, p[at], b)
                c, d = fma(low, q[at], c), fma(high, q[at], d)
                e, f = fma(low, r[at], e), fma(high, r[at], f)
                g, h = fma(low, s[at], g), fma(high, s[at], h)
            _write_pair(out, row * row_stride + column, a, b, accumulate)
            _write_pair(out, (row + 1) * row_stride + column, c, d, accumulate)
            _write_pair(out, (row + 2) * row_stride + column, e, f, accumulate)
            _write_pair(out, (row + 3) * row_stride + column, g, h, accumulate)


@inline
def _write_pair(out: NDArray[Any], at: int, low: Any, high: Any, accumulate: bool) -> None:
    write(out, at, low + read(out, at) if accumulate else low)
    write(out, at + WIDTH, high + read(out, at + WIDTH) if accumulate else high)


@inline
def _forward(layers: NDArray[Any], continuous: bool, scratch: _TrainerScratch, size: int) -> None:
    for layer in range(len(layers) - 1):
        inputs, outputs = layers[layer, INPUTS], layers[layer, OUTPUTS]
        is_last = layer == len(layers) - 2
        source = scratch.units[_TILE * layers[layer, UNITS] :]
        target = (scratch.errors if is_last else scratch.units)[_TILE * layers[layer + 1, UNITS] :]
        for at in range(_TILE * inputs, _TILE * inputs + size, WIDTH):
            write(source, at, splat(1))
        weights = scratch.weights[layers[layer, START] :]
        strides = (1, layers[layer, COLUMNS])
        _matmul(target, _TILE, weights, strides, source, (outputs, inputs + 1, size), False)
        if is_last:
            break
        for row in range(0, _TILE * outputs, _TILE):
            for at in range(row, row + size, WIDTH):
                write(target, at, activate(read(target, at), continuous))


@inline
def _backward(layers: NDArray[Any], continuous: bool, scratch: _TrainerScratch, size: int) -> None:
    for layer in range(len(layers) - 2, -1, -1):
        inputs, columns, start = layers[layer, INPUTS], layers[layer, COLUMNS], layers[layer, START]
        source = scratch.units[_TILE * layers[layer, UNITS] :]
        input_errors = scratch.errors[_TILE * layers[layer, UNITS] :]
        errors = scratch.errors[_TILE * layers[layer + 1, UNITS] :]
        for column in range(0, columns, WIDTH):
            for s in range(0, size, WIDTH):
                block = errors[_TILE * column + s :]
                transpose(block, _ROW_STARTS, scratch.temporary, s * columns + column, columns)
        shape = layers[layer, ROWS], size, columns
        gradient = scratch.gradient[start:]
        _matmul(gradient, columns, source, (_TILE, 1), scratch.temporary, shape, True)
        if layer:
            shape = inputs, layers[layer, OUTPUTS], size
            weights = scratch.weights[start:]
            _matmul(input_errors, _TILE, weights, (columns, 1), errors, shape, False)
            for row in range(0, _TILE * inputs, _TILE):
                for at in range(row, row + size, WIDTH):
                    derivative = activation_gradient(read(source, at), continuous)
                    write(input_errors, at, read(input_errors, at) * derivative)
            for at in range(_TILE * inputs, _TILE * inputs + size, WIDTH):
                write(input_errors, at, splat(0))


@kernel
def _advance(
    layers: NDArray[Any],
    continuous: bool,
    inputs: NDArray[Any],
    targets: NDArray[Any],
    first: int,
    stop: int,
    schedule: _Schedule,
    scratch: _TrainerScratch,
) -> None:
    total_steps, lr, batch, stride, count = schedule
    errors = scratch.errors[_TILE * layers[-1, UNITS] :]
    outputs, divisor = layers[-1, INPUTS], batch if continuous else 1
    for step in range(first, stop):
        for done in range(0, batch, _TILE):
            start = step * stride % count + done
            size = min(_TILE, batch - done)
            for row in range(len(inputs)):
                for s in range(0, size, WIDTH):
                    write(scratch.units, _TILE * row + s, read(inputs[row], start + s))
            _forward(layers, continuous, scratch, size)
            for s in range(0, size, WIDTH):
                if continuous:
                    values = read(targets[0], start + s)
                    mixture_head(errors, s, _TILE, outputs // 3, values, scratch.temporary)
                    continue
                weight = splat(0)
                for row in range(outputs):
                    weight = weight + read(targets[row], start + s)
                softmax(errors, s, _TILE, outputs, weight)
                for row in range(outputs):
                    at = _TILE * row + s
                    write(errors, at, read(errors, at) + read(targets[row], start + s))
            _backward(layers, continuous, scratch, size)
        decayed_lr = lr * (1 + math.cos(math.pi * step / total_steps)) / 2
        adam = optimizers.Step(optimizers.ADAM, decayed_lr, 0.0, divisor, step + 1)
        optimizers.ascend_all(scratch.state, _SPAN_WIDTH, adam)
