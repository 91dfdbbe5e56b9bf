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
from metatransfer.tasks.kernels.cpu.vectors import doubles
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    exp2,
    lane_max,
    load,
    maximum,
    minimum,
    padded,
    read,
    store,
    write,
    zeros_like,
)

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
    rows, width = log_probabilities.reshape(-1, size), padded(size, WIDTH)
    logits, probabilities = aligned((2, len(rows), width))
    masses = np.empty(len(rows), np.float32)
    clamped = _pack(rows, logits, probabilities, masses, np.zeros(width), aligned((1, width)))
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
def _pack(
    rows: NDArray[Any],
    logits: NDArray[Any],
    probabilities: NDArray[Any],
    masses: NDArray[Any],
    scratch: NDArray[Any],
    weights: NDArray[Any],
) -> bool:
    """Fill the arrays of `PackedTables`, and return whether any probability was clamped."""
    size, floor = rows.shape[1], _MIN_LOG2 * math.log(2)
    clamped = False
    for row in range(len(rows)):
        for j in range(size):
            scratch[j] = rows[row, j]
        scratch[size:] = scratch[0]
        tops = lows = read(scratch, 0)
        for at in range(0, len(scratch), WIDTH):
            values = read(scratch, at)
            tops, lows = maximum(tops, values), minimum(lows, values)
            write(scratch, at, doubles.exp(maximum(zeros_like(values) + floor, values)))
        top, clamped = lane_max(tops), clamped | (lane_max(floor - lows) > 0)
        for j in range(size):
            logits[row, j] = (rows[row, j] - top) * (1 / math.log(2))
        for j in range(size):
            probabilities[row, j] = scratch[j]
        for at in range(0, size, WIDTH):
            store(weights, 0, at, exp2(load(logits, row, at)))
        mass = float32(0)
        for j in range(size):
            mass += weights[0, j]
        masses[row] = mass
    return clamped
