"""Runs the default inner loop: four tabular modules under SGD on single samples, in float32.

Tables are [2 (N + 1), W]: for each hypothesis the marginal and then the conditional's rows, padded
to a multiple of eight. `small` and `chains` give the same bits. In neither does a lane read
another, and the kind of step depends on the rate and T alone, so batching changes no bit either.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float32
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel
from metatransfer.tasks.kernels.cpu.tabular import chains, small
from metatransfer.tasks.kernels.cpu.tabular.series import series_for
from metatransfer.tasks.kernels.cpu.vectors.simd import WIDTH, aligned, exp2, load, padded, store

_MIN_LOG2 = -80.0
"""Probabilities are clamped here, so that no product is subnormal."""


class PackedTables(NamedTuple):
    """Holds the pretrained rows as probabilities, and as logits in bits whose largest is 0."""

    logits: NDArray[Any]
    probabilities: NDArray[Any]
    masses: NDArray[Any]
    """This is the sum of each row's weights, added in the kernel's order."""
    clamped: bool
    """This says whether any probability was raised to 2^`_MIN_LOG2`."""


def pack_tables(log_probabilities: NDArray[Any]) -> PackedTables:
    """Lay out [2, N + 1, N] log-probabilities for the kernel."""
    size = log_probabilities.shape[-1]
    bits = log_probabilities.reshape(-1, size) / math.log(2)
    logits, probabilities = aligned((2, len(bits), padded(size, WIDTH)))
    logits[:, :size] = bits - bits.max(axis=1, keepdims=True)
    clamped = bool(bits.min() < _MIN_LOG2)
    probabilities[:, :size] = np.exp2(bits.clip(min=_MIN_LOG2, out=bits), out=bits)
    masses = np.empty(len(bits), np.float32)
    _fill_masses(logits, size, masses, aligned((1, WIDTH)))
    return PackedTables(logits.ravel(), probabilities.ravel(), masses, clamped)


def gains(tables: PackedTables, samples: NDArray[Any], lr: float, out: NDArray[Any]) -> None:
    """Add online minus frozen log-likelihood to [episodes, 2, 2], for samples [episodes, 2, T]."""
    length, size = samples.shape[2], len(tables.masses) // 2 - 1
    if lr == 0 or length == 1:
        return
    series = series_for(lr, length, tables.clamped)
    samples = samples.view(np.uint32)
    if series is not None and small.suits(len(samples), size, length):
        small.add_gains(tables.probabilities, size, lr, series, samples, out)
    else:
        table = tables.logits if series is None else tables.probabilities
        chains.add_gains(table, tables.masses, lr, series, samples, out)


@kernel
def _fill_masses(
    logits: NDArray[Any], size: int, masses: NDArray[Any], weights: NDArray[Any]
) -> None:
    for row in range(len(logits)):
        mass = float32(0)
        for start in range(0, size, WIDTH):
            store(weights, 0, 0, exp2(load(logits, row, start)))
            for j in range(min(WIDTH, size - start)):
                mass += weights[0, j]
        masses[row] = mass
