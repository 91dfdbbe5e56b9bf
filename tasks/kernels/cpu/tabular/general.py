"""Adapts tabular modules with any optimiser and batch size, in float64.

Rows share no parameter, so each is followed on its own from its first visit to its last, with one
row of scratch memory. A row that is visited once gains nothing. Between a row's visits, RMSprop and
Adam also take the steps whose gradient is zero.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks.optimizers import SGD, StepRule, corrections, update


class _Visits(NamedTuple):
    """Holds an episode's visits to each row as a linked list of sample indices, ended by T.

    Attributes:
        next_visit: [2, T]. The next visit to the same row, of the marginal and of the conditional.
        starts: The first visit of each row that is visited again, or of every row.
        head: [N]. Each row's earliest visit so far while linking, and otherwise T.
    """

    next_visit: NDArray[Any]
    starts: NDArray[Any]
    head: NDArray[Any]


class _RowScratch(NamedTuple):
    """Holds the change of one row's logits, the optimiser's moments and the gradient: [N] each."""

    change: NDArray[Any]
    mean: NDArray[Any]
    square: NDArray[Any]
    gradient: NDArray[Any]


def gains(
    log_probabilities: NDArray[Any],
    samples: NDArray[Any],
    rule: StepRule,
    logits: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Return online minus frozen log-likelihood [episodes, 2, 2], for samples [episodes, 2, T].

    `logits` [2, 2, episodes, T, N or more] receives the logits that score each sample.
    """
    size, length = log_probabilities.shape[-1], samples.shape[2]
    scratch = _RowScratch(*np.empty((4, size)))
    next_visit = np.tile(np.arange(1, length + 1, dtype=np.uint32), (2, 1))
    visits = _Visits(next_visit, np.empty(length, np.uint32), np.full(size, length, np.uint32))
    out = np.zeros((len(samples), 2, 2))
    _fill_gains(log_probabilities, samples, rule, scratch, visits, logits, out)
    return out


@inline
def _link(visits: _Visits, parents: NDArray[Any], every_row: bool) -> int:
    """Link the conditional's visits, and return the number of `starts`."""
    length = len(parents)
    count = 0
    for t in range(length - 1, -1, -1):
        row = uint64(parents[t])
        visits.next_visit[1, t] = visits.head[row]
        visits.head[row] = t
    for t in range(length):
        visits.starts[count] = t
        is_first = visits.head[uint64(parents[t])] == t
        count += is_first & (every_row | (visits.next_visit[1, t] < length))
    for t in range(length):
        visits.head[uint64(parents[t])] = length
    return count


@inline
def _softmax(logits: NDArray[Any], change: NDArray[Any], out: NDArray[Any]) -> float:
    """Write the probabilities of `logits + change` to `out`, and return their log-normaliser."""
    top = -math.inf
    total = 0.0
    for j in range(len(out)):
        top = max(top, logits[j] + change[j])
    for j in range(len(out)):
        out[j] = math.exp(logits[j] + change[j] - top)
        total += out[j]
    for j in range(len(out)):
        out[j] /= total
    return top + math.log(total)


@inline
def _ascend(scratch: _RowScratch, lr: float, optimizer: int, step: int) -> None:
    """Take one optimiser step, and clear the gradient."""
    correction = corrections(step + 1)
    for j in range(len(scratch.change)):
        move, scratch.mean[j], scratch.square[j] = update(
            optimizer, scratch.gradient[j], scratch.mean[j], scratch.square[j], correction
        )
        scratch.change[j] += lr * move
        scratch.gradient[j] = 0


@inline
def _row_gain(
    logits: NDArray[Any],
    outcomes: NDArray[Any],
    next_visit: NDArray[Any],
    t: int,
    rule: StepRule,
    scratch: _RowScratch,
    logits_out: Any,
    index: tuple[int, int, int],
) -> float:
    """Return the gain of the row that is first visited at `t`. Logits go to `logits_out[index]`."""
    optimizer, lr, batch = rule
    length = len(outcomes)
    gradient = scratch.gradient
    for j in range(len(logits)):
        scratch.change[j] = scratch.mean[j] = scratch.square[j] = 0
    gain = 0.0
    frozen_log_normaliser = log_normaliser = _softmax(logits, scratch.change, gradient)
    while True:
        step = t // batch
        visit, visits = t, 0
        while t < min(length, (step + 1) * batch):
            gain += scratch.change[outcomes[t]] - (log_normaliser - frozen_log_normaliser)
            if logits_out is not None:
                for j in range(len(logits)):
                    logits_out[index][t, j] = logits[j] + scratch.change[j] - log_normaliser
            visits += 1
            t = next_visit[t]
        if t == length:
            return gain
        for j in range(len(logits)):
            gradient[j] *= -visits / batch
        while visit != t:
            gradient[outcomes[visit]] += 1 / batch
            visit = next_visit[visit]
        stop = step + 1 if optimizer == SGD else t // batch
        for taken in range(step, stop):
            _ascend(scratch, lr, optimizer, taken)
        log_normaliser = _softmax(logits, scratch.change, gradient)


@kernel
def _fill_gains(
    tables: NDArray[Any],
    samples: NDArray[Any],
    rule: StepRule,
    scratch: _RowScratch,
    visits: _Visits,
    logits: Any,
    out: NDArray[Any],
) -> None:
    for e, h in np.ndindex(len(samples), 2):
        parents, children = samples[e, h], samples[e, 1 - h]
        out[e, h, 0] = _row_gain(
            tables[h, 0], parents, visits.next_visit[0], 0, rule, scratch, logits, (h, 0, e)
        )
        for t in visits.starts[: _link(visits, parents, logits is not None)]:
            row = tables[h, 1 + parents[t]]
            out[e, h, 1] += _row_gain(
                row, children, visits.next_visit[1], t, rule, scratch, logits, (h, 1, e)
            )
