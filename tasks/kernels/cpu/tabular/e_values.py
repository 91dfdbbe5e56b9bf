"""Adapts tabular modules by SGD on single samples and computes their e-values, in float32.

The steps are those of `sgd`. Here a vector holds the entries of one row, so a single long
episode fills it, and a row is kept as its ratios to the frozen row.
"""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.decisions.e_values import (
    FrozenTables,
    begin_episode,
    observe,
    reference_stacks,
)
from metatransfer.tasks.kernels.cpu.tabular.series import decay_factor, growth_factor, series_for
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    exp2,
    fma,
    lane_max,
    lane_sum,
    load,
    maximum,
    splat,
    store,
)


class _AdaptedRows(NamedTuple):
    """Holds the rows of both hypotheses, and a last one for any row before its first step.

    Attributes:
        ratios, scales: Their product is a row's adapted probabilities over its frozen ones.
        changes: How far exact steps have moved each logit, in bits.
        current: The row that holds each row's state: itself, or the last.
        visits_left: How often the episode will still visit each row.
    """

    ratios: NDArray[Any]
    scales: NDArray[Any]
    changes: NDArray[Any]
    current: NDArray[Any]
    visits_left: NDArray[Any]


def from_sgd(
    tables: FrozenTables,
    samples: NDArray[Any],
    references: NDArray[Any] | None,
    lr: float,
    conditional_only: bool,
) -> NDArray[Any]:
    """Return what `decisions.e_values.from_logits` would, for tables that adapt at `lr`."""
    length = samples.shape[2]
    rows = _adapted_rows(*tables.probabilities.shape, threading.get_ident())
    stacks = reference_stacks(references, len(tables.probabilities) // 2 - 1, length)
    series = series_for(lr, length, tables.clamped)
    samples = np.ascontiguousarray(samples, np.int32)
    out, products = np.empty(samples.shape), np.empty((2, 4))
    _fill(tables, float(lr), series, samples, stacks, conditional_only, rows, products, out)
    return out


@lru_cache(maxsize=1)
def _adapted_rows(count: int, width: int, thread: int) -> _AdaptedRows:
    """Return the buffers for `count` rows. They are reused, so each thread has its own."""
    ratios, changes = aligned((2, count + 1, width))
    ratios[count] = 1
    scales, current = np.ones(count + 1, np.float32), np.empty(count, np.uint64)
    return _AdaptedRows(ratios, scales, changes, current, np.zeros(count, np.int32))


@inline
def _series_step(
    tables: FrozenTables, rows: _AdaptedRows, row: int, outcome: int, boost: Any, series: Any
) -> None:
    """Multiply each probability p by exp(-lr p), and the outcome's by `boost`, which is exp(lr)."""
    source = rows.current[row]
    scale = rows.scales[source]
    masses = splat(0)
    for at in range(0, rows.ratios.shape[1], WIDTH):
        frozen = load(tables.probabilities, row, at)
        ratio = load(rows.ratios, source, at) * scale
        ratio = ratio * decay_factor(ratio * frozen, series)
        store(rows.ratios, row, at, ratio)
        masses = fma(ratio, frozen, masses)
    rise = rows.ratios[row, outcome] * (boost - float32(1))
    rows.ratios[row, outcome] += rise
    rows.scales[row] = float32(1) / (lane_sum(masses) + rise * tables.probabilities[row, outcome])


@inline
def _exact_step(
    tables: FrozenTables, rows: _AdaptedRows, row: int, outcome: int, lr_bits: Any
) -> None:
    """Lower each logit by lr p, and raise the outcome's by lr."""
    source = rows.current[row]
    entries = range(0, rows.ratios.shape[1], WIDTH)
    step = -lr_bits * rows.scales[source]
    for at in entries:
        change = load(rows.changes, source, at)
        log2_weight = load(tables.log2_probabilities, row, at) + change
        store(rows.changes, row, at, fma(exp2(log2_weight), step, change))
    rows.changes[row, outcome] += lr_bits
    tops = splat(-np.inf)
    for at in entries:
        tops = maximum(tops, load(tables.log2_probabilities, row, at) + load(rows.changes, row, at))
    # The changes are shifted so that the largest weight is 1.
    top = lane_max(tops)
    masses = splat(0)
    for at in entries:
        change = load(rows.changes, row, at) - top
        store(rows.changes, row, at, change)
        store(rows.ratios, row, at, exp2(change))
        masses = masses + exp2(load(tables.log2_probabilities, row, at) + change)
    rows.scales[row] = float32(1) / lane_sum(masses)


@kernel
def _fill(
    tables: FrozenTables,
    lr: float,
    series: Any,
    samples: NDArray[Any],
    stacks: Any,
    conditional_only: bool,
    rows: _AdaptedRows,
    products: NDArray[Any],
    out: NDArray[Any],
) -> None:
    length = samples.shape[2]
    untouched = uint64(len(tables.probabilities))
    height = len(tables.probabilities) // 2
    lr_bits, boost = float32(lr / math.log(2)), growth_factor(lr)
    for e in range(len(samples)):
        begin_episode(products, stacks)
        for h in range(2):
            rows.current[h * height], rows.visits_left[h * height] = untouched, length
            for t in range(length):
                row = uint64(h * height + 1 + samples[e, h, t])
                rows.current[row] = untouched
                rows.visits_left[row] += 1
        for t in range(length):
            for h in range(2):
                marginal = rows.current[uint64(h * height)]
                conditional = rows.current[uint64(h * height + 1 + samples[e, h, t])]
                other = rows.current[uint64((1 - h) * height)]
                out[e, h, t] = observe(
                    tables.probabilities,
                    rows.ratios,
                    (marginal, conditional, other),
                    (rows.scales[marginal], rows.scales[conditional], rows.scales[other]),
                    samples,
                    (e, h, t),
                    stacks,
                    conditional_only,
                    products,
                )
            for module in range(2):
                for h in range(2):
                    row = uint64(h * height + module * (1 + samples[e, h, t]))
                    outcome = uint64(samples[e, h ^ module, t])
                    rows.visits_left[row] -= 1
                    if rows.visits_left[row] == 0:
                        continue
                    if series is None:
                        _exact_step(tables, rows, row, outcome, lr_bits)
                    else:
                        _series_step(tables, rows, row, outcome, boost, series)
                    rows.current[row] = row
