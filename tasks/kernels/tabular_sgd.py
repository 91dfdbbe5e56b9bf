"""The default inner loop, fused: four tabular modules under SGD, one sample a step, in float32.

A step changes one row of each module, and the change matters only if that row is met again. So a
row's first visit is free, its step waits for the next visit, and only visited rows get a slot of
scratch memory. A slot holds how far the row's logits have moved, in bits, and their exponentials.

Row `h * (N + 1)` of the tables is the marginal of variable h, and the next N rows are the other
variable's conditional given it. Rows are padded to a multiple of the lane width.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasks.kernels.compile import inline, kernel
from tasks.kernels.lanes import WIDTH, exp2, fma, load, splat, store, total

_ROW = np.dtype(
    [
        ("episode", np.int64),  # the last one that visited this row
        ("slot", np.int32),  # 0, which is all zeros, until the row has taken a step
        ("pending", np.int32),  # the outcome whose step is still to be taken
        ("total", np.float32),
        ("shift", np.float32),  # taken off the logits, to keep their exponentials in range
    ],
    align=True,
)
_RANGE = 2.0**20


class Tables(NamedTuple):
    """Pretrained rows: base-2 log-probabilities, their exponentials, and each row's sum."""

    logits: NDArray[Any]
    weights: NDArray[Any]
    totals: NDArray[Any]


class _Scratch(NamedTuple):
    rows: NDArray[Any]
    moved: NDArray[Any]
    weights: NDArray[Any]
    spike: NDArray[Any]
    """Zeros around one step's size, so that a window of it is the one-hot part of a step."""


def tables_from(log_probabilities: NDArray[Any]) -> Tables:
    """Lay out [2, N + 1, N] log-probabilities for the kernel."""
    size = log_probabilities.shape[-1]
    logits = np.full((2 * (size + 1), -(-size // WIDTH) * WIDTH), -1e30, np.float32)
    np.divide(log_probabilities.reshape(-1, size), math.log(2), out=logits[:, :size])
    tables = Tables(logits, np.empty_like(logits), np.empty(len(logits), np.float32))
    _fill_weights(tables)
    return tables


def gains(tables: Tables, samples: NDArray[Any], rate: float) -> NDArray[Any]:
    """Online minus frozen log-likelihood, [episodes, 2, 2], for samples [episodes, 2, T]."""
    rows, width = tables.logits.shape
    slots = 1 + min(rows, 2 + samples.shape[2])
    scratch = _Scratch(
        np.zeros(rows, _ROW),
        np.empty((slots, width), np.float32),
        np.empty((slots, width), np.float32),
        np.zeros((1, 2 * width), np.float32),
    )
    scratch.moved[0] = 0
    scratch.spike[0, width] = rate / math.log(2)
    out = np.empty((len(samples), 2, 2))
    _fill_gains(tables, scratch, samples, out)
    return out


@kernel
def _fill_weights(tables: Tables) -> None:
    for row in range(len(tables.logits)):
        running = splat(0)
        for j in range(0, tables.logits.shape[1], WIDTH):
            weight = exp2(load(tables.logits, row, j))
            store(tables.weights, row, j, weight)
            running = running + weight
        tables.totals[row] = total(running)


@inline
def _step(
    tables: Tables, scratch: _Scratch, row: int, slot: int, weights: NDArray[Any], source: int
) -> None:
    """Take the row's pending step, rate * (one-hot - p), with p from `weights[source]`."""
    state = scratch.rows[row]
    width = tables.logits.shape[1]
    pull, shift = splat(-scratch.spike[0, width] / state["total"]), splat(state["shift"])
    before, window = state["slot"], width - state["pending"]
    running = splat(0)
    for j in range(0, width, WIDTH):
        moved = load(scratch.moved, before, j) + load(scratch.spike, 0, window + j)
        moved = fma(pull, load(weights, source, j), moved)
        weight = exp2(load(tables.logits, row, j) - shift + moved)
        store(scratch.moved, slot, j, moved)
        store(scratch.weights, slot, j, weight)
        running = running + weight
    state["slot"], state["total"] = slot, total(running)


@inline
def _recentre(tables: Tables, scratch: _Scratch, row: int) -> None:
    """Shift the row so that its largest logit is zero, after a step took it out of range."""
    state = scratch.rows[row]
    slot, width = state["slot"], tables.logits.shape[1]
    top = tables.logits[row, 0] + scratch.moved[slot, 0]
    for j in range(width):
        top = max(top, tables.logits[row, j] + scratch.moved[slot, j])
    running = splat(0)
    for j in range(0, width, WIDTH):
        weight = exp2(load(tables.logits, row, j) + load(scratch.moved, slot, j) - splat(top))
        store(scratch.weights, slot, j, weight)
        running = running + weight
    state["shift"], state["total"] = top, total(running)


@inline
def _visit(
    tables: Tables,
    scratch: _Scratch,
    episode: int,
    row: int,
    outcome: int,
    used: int,
    gain: tuple[float, float],
) -> tuple[int, tuple[float, float]]:
    """Score one outcome. Returns the slots in use, and the module's gain so far.

    A gain is (bits, product), worth bits - log2(product): one logarithm serves many samples.
    """
    state = scratch.rows[row]
    if state["episode"] != episode:
        state["episode"], state["slot"], state["pending"] = episode, 0, outcome
        return used, gain
    if state["slot"] == 0:
        used += 1
        state["total"], state["shift"] = tables.totals[row], 0
        _step(tables, scratch, row, used, tables.weights, row)
    else:
        _step(tables, scratch, row, state["slot"], scratch.weights, state["slot"])
    if not 1 / _RANGE < state["total"] < _RANGE:
        _recentre(tables, scratch, row)
    state["pending"] = outcome
    bits = gain[0] + scratch.moved[state["slot"], outcome] - state["shift"]
    product = gain[1] * (state["total"] / tables.totals[row])
    if not 1e-200 < product < 1e200:
        return used, (bits - math.log2(product), 1.0)
    return used, (bits, product)


@inline
def _nats(gain: tuple[float, float]) -> float:
    return gain[0] * math.log(2) - math.log(gain[1])


@kernel
def _fill_gains(
    tables: Tables, scratch: _Scratch, samples: NDArray[Any], out: NDArray[Any]
) -> None:
    second = len(tables.logits) // 2
    for e in range(len(samples)):
        used = 0
        x_alone = y_given_x = y_alone = x_given_y = (0.0, 1.0)
        for t in range(samples.shape[2]):
            x, y = samples[e, 0, t], samples[e, 1, t]
            used, x_alone = _visit(tables, scratch, e + 1, 0, x, used, x_alone)
            used, y_alone = _visit(tables, scratch, e + 1, second, y, used, y_alone)
            used, y_given_x = _visit(tables, scratch, e + 1, 1 + x, y, used, y_given_x)
            used, x_given_y = _visit(tables, scratch, e + 1, second + 1 + y, x, used, x_given_y)
        out[e, 0, 0], out[e, 0, 1] = _nats(x_alone), _nats(y_given_x)
        out[e, 1, 0], out[e, 1, 1] = _nats(y_alone), _nats(x_given_y)
