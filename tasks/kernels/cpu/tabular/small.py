"""Adapts tabular modules of up to 16 categories by series steps, with one episode in each lane.

Most samples then visit a row again, and linking the visits would take longer than their steps. So
each lane sorts its episode by row instead, and takes a step for every sample. Whenever the row
changes, the lane starts again from that row's pretrained weights.

A visit is one integer. From the lowest bits up it holds the outcome, the row, the sample's
position, and the rank of the row. The ranks add up the rows' gains as `chains` does.
"""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.tabular.series import decay, growth_factor
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    aligned,
    as_float64,
    fma,
    if_equal,
    log2,
    maximum,
    minimum,
    write,
    zeros_like,
)
from metatransfer.tasks.kernels.cpu.vectors.simd_wide import (
    LANES,
    LOOKUP_SIZE,
    gather,
    lane_numbers,
    look_up,
    read,
    read_twice,
    splat,
)

_MAX_LENGTH = 512
_ROW, _POSITION = LOOKUP_SIZE, LOOKUP_SIZE**2
_RANK = _POSITION * _MAX_LENGTH
"""Each field of a visit is multiplied by its constant."""
_ROW_SHIFT, _FIELD = LOOKUP_SIZE.bit_length() - 1, LOOKUP_SIZE - 1
_MODULES = 4


class _LaneScratch(NamedTuple):
    """Holds the buffers of one vector of episodes, as flat arrays.

    Attributes:
        rows, columns: The pretrained probabilities, as [modules, rows, outcomes] and transposed.
        visits: [modules, T + rows, lanes]. After the visits come the fields that each row gives.
        weights: [modules, outcomes, lanes], of each lane's present row.
        masses, observed: The row's mass and the outcome's weight before each of the `visits`.
        gains: Each lane's gain, in nats.
    """

    rows: NDArray[Any]
    columns: NDArray[Any]
    visits: NDArray[Any]
    weights: NDArray[Any]
    masses: NDArray[Any]
    observed: NDArray[Any]
    gains: NDArray[Any]


def suits(episodes: int, size: int, length: int) -> bool:
    """Return whether this kernel can take such episodes, and they fill half of its lanes."""
    return size <= LOOKUP_SIZE and length <= _MAX_LENGTH and 2 * episodes >= LANES


def add_gains(
    table: NDArray[Any], size: int, lr: float, series: Any, samples: NDArray[Any], out: NDArray[Any]
) -> None:
    """Add the modules' gains to `out`. `table` is flat, and holds the probabilities."""
    length, scratch = samples.shape[2], _scratch(threading.get_ident())
    pairs = _sorting_network(length)
    _fill_gains(table, size, lr, series, samples.ravel(), length, pairs, out.ravel(), scratch)


@lru_cache(maxsize=1)
def _scratch(thread: int) -> _LaneScratch:
    """Return the buffers. They are reused, so each thread has its own."""
    visits, masses, observed = aligned((3, _MODULES * (_MAX_LENGTH + LOOKUP_SIZE) * LANES))
    rows, columns, weights = aligned((3, _MODULES * LOOKUP_SIZE**2))
    gains = aligned((LANES,), float)
    return _LaneScratch(rows, columns, visits.view(np.uint32), weights, masses, observed, gains)


@lru_cache(maxsize=_MAX_LENGTH)
def _sorting_network(length: int) -> NDArray[Any]:
    """Return the pairs of offsets in `visits` that Batcher's merge exchange sort compares."""
    positions, stages = np.arange(length), []
    bits = [1 << power for power in reversed(range((length - 1).bit_length()))]
    for index, bit in enumerate(bits):
        for distance, wanted in [(bit, 0), *((higher - bit, bit) for higher in bits[:index])]:
            lower = positions[(positions & bit == wanted) & (positions + distance < length)]
            stages.append(np.column_stack([lower, lower + distance]))
    return (LANES * np.concatenate(stages)).astype(np.uint16)


@inline
def _sort_by_row(
    parents: NDArray[Any],
    children: NDArray[Any],
    size: int,
    length: int,
    pairs: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Write a conditional's visits, sorted by row. The most visited row comes first."""
    zero = zeros_like(lane_numbers())
    for row in range(size):
        # A tie goes to the lower row or, if the rows outnumber the samples, to the earlier one.
        rank, tie = zero + length * LOOKUP_SIZE, zero + row
        for t in range(length):
            rank = if_equal(read(parents, t * LANES), row, rank - LOOKUP_SIZE, rank)
        for t in range(length - 1 if length < size else -1, -1, -1):
            tie = if_equal(read(parents, t * LANES), row, t, tie)
        write(out, (length + row) * LANES, (rank + tie) * _RANK + row * _ROW)
    for t in range(length):
        row_fields = gather(out, length * LANES, read(parents, t * LANES) * LANES + lane_numbers())
        write(out, t * LANES, row_fields + t * _POSITION + read(children, t * LANES))
    for pair in range(len(pairs)):
        lower, upper = pairs[pair, 0], pairs[pair, 1]
        first, second = read(out, lower), read(out, upper)
        write(out, lower, minimum(first, second))
        write(out, upper, maximum(first, second))


@inline
def _step(
    module: int, at: int, is_first: bool, size: int, series: Any, growth: Any, scratch: _LaneScratch
) -> None:
    """Take the step of each lane's visit `at`."""
    _, columns, visits, weights, masses, _, _ = scratch
    outcome, row = read(visits, at) & _FIELD, read(visits, at) >> _ROW_SHIFT & _FIELD
    last_row = row + 1 if is_first else read(visits, at - LANES) >> _ROW_SHIFT & _FIELD
    mass = if_equal(row, last_row, read(masses, at), 1)
    inverse = 1.0 / mass
    observed = sum_before = sum_after = splat(0)
    # Even and odd outcomes have a sum each, as in `chains`.
    for j in range(size):
        entry = module * LOOKUP_SIZE + j
        weight = read(weights, entry * LANES)
        if is_first or module % 2:
            weight = if_equal(row, last_row, weight, look_up(columns, entry * LOOKUP_SIZE, row))
        observed = if_equal(outcome, j, weight, observed)
        weight = decay(weight, inverse, series)
        sum_before, sum_after = sum_after, sum_before + weight
        write(weights, entry * LANES, if_equal(outcome, j, weight * growth, weight))
    write(scratch.observed, at, observed)
    write(masses, at, mass)
    rise = growth - float32(1)
    write(masses, at + LANES, fma(decay(observed, inverse, series), rise, sum_before + sum_after))


@inline
def _sum_gains(module: int, visit_indices: range, scratch: _LaneScratch) -> None:
    rows, _, visits, _, masses, observed, gains = scratch
    for at in visit_indices:
        visit = read(visits, at)
        start = module * LOOKUP_SIZE**2
        base = (
            gather(rows, start, visit & _POSITION - 1)
            if module % 2
            else look_up(rows, start, visit)
        )
        write(observed, at, read(observed, at) / (base * read(masses, at)))
    for at in range(visit_indices.start, visit_indices.stop, 2 * LANES):
        write(observed, at, log2(read_twice(observed, at)))
    row_bits = nats = as_float64(splat(0))
    last_row = zeros_like(lane_numbers())
    for at in visit_indices:
        row = read(visits, at) >> _ROW_SHIFT & _FIELD
        nats = if_equal(row, last_row, nats, nats + row_bits * math.log(2))
        row_bits = if_equal(row, last_row, row_bits + as_float64(read(observed, at)), 0)
        last_row = row
    write(gains, 0, nats + row_bits * math.log(2))


@kernel
def _fill_gains(
    table: NDArray[Any],
    size: int,
    lr: float,
    series: Any,
    samples: NDArray[Any],
    length: int,
    pairs: NDArray[Any],
    out: NDArray[Any],
    scratch: _LaneScratch,
) -> None:
    rows, columns, visits, _, _, _, gains = scratch
    width, episodes = len(table) // (2 * size + 2), len(out) // _MODULES
    span, growth = (length + LOOKUP_SIZE) * LANES, growth_factor(lr)
    for module in range(_MODULES):
        for row in range(size if module % 2 else 1):
            start = (module // 2 * (size + 1) + module % 2 + row) * width
            for j in range(size):
                rows[(module * LOOKUP_SIZE + row) * LOOKUP_SIZE + j] = table[start + j]
                columns[(module * LOOKUP_SIZE + j) * LOOKUP_SIZE + row] = table[start + j]
    for first in range(0, episodes, LANES):
        used = min(LANES, episodes - first)
        starts = minimum(lane_numbers(), used - 1) * (2 * length)
        for h in range(2):
            for t in range(length):
                values = gather(samples, (2 * first + h) * length + t, starts)
                write(visits, 2 * h * span + t * LANES, values)
        for h in range(2):
            parents, children = visits[2 * h * span :], visits[(2 - 2 * h) * span :]
            _sort_by_row(parents, children, size, length, pairs, visits[(2 * h + 1) * span :])
        for t in range(length):
            for module in range(_MODULES):
                _step(module, module * span + t * LANES, t == 0, size, series, growth, scratch)
        for module in range(_MODULES):
            _sum_gains(module, range(module * span, module * span + length * LANES, LANES), scratch)
            for lane in range(used):
                out[uint64((first + lane) * _MODULES + module)] += gains[lane]
