"""Any tabular inner loop on the CPU: every optimiser and batch size, in float64.

Rows of a table share no parameter, so each visited row is followed on its own, from its first
visit to its last. RMSprop and Adam also take the steps in between, whose gradient is zero.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasks.kernels.compile import inline, kernel
from tasks.kernels.optimizers import SGD, corrections, update


class _Scratch(NamedTuple):
    moved: NDArray[Any]
    mean: NDArray[Any]
    square: NDArray[Any]
    gradient: NDArray[Any]
    head: NDArray[Any]
    """The first visit of each row, or T."""
    following: NDArray[Any]
    """The next visit to the same row, or T."""


def gains(
    log_probabilities: NDArray[Any], samples: NDArray[Any], rate: float, optimizer: int, batch: int
) -> NDArray[Any]:
    """Online minus frozen log-likelihood, [episodes, 2, 2], for samples [episodes, 2, T]."""
    size, length = log_probabilities.shape[-1], samples.shape[2]
    moved, mean, square, gradient = np.empty((4, size))
    scratch = _Scratch(
        moved, mean, square, gradient, np.full(size + 1, length), np.empty(length, np.int64)
    )
    out = np.zeros((len(samples), 2, 2))
    _fill_gains(log_probabilities, samples, (rate, optimizer, batch), scratch, out)
    return out


@inline
def _softmax(logits: NDArray[Any], moved: NDArray[Any], out: NDArray[Any]) -> float:
    """Write the probabilities of `logits + moved` to `out`, and return their log-normaliser."""
    top, total = -math.inf, 0.0
    for j in range(len(out)):
        top = max(top, logits[j] + moved[j])
    for j in range(len(out)):
        out[j] = math.exp(logits[j] + moved[j] - top)
        total += out[j]
    for j in range(len(out)):
        out[j] /= total
    return top + math.log(total)


@inline
def _ascend(scratch: _Scratch, rate: float, optimizer: int, step: int) -> None:
    """Follow the gradient, and clear it."""
    correction = corrections(step + 1)
    for j in range(len(scratch.moved)):
        move, scratch.mean[j], scratch.square[j] = update(
            optimizer, scratch.gradient[j], scratch.mean[j], scratch.square[j], correction
        )
        scratch.moved[j] += rate * move
        scratch.gradient[j] = 0


@inline
def _follow_row(
    logits: NDArray[Any],
    outcomes: NDArray[Any],
    t: int,
    inner: tuple[float, int, int],
    scratch: _Scratch,
) -> float:
    """The gain of the row that is first visited at `t`."""
    rate, optimizer, batch = inner
    length, gradient = len(outcomes), scratch.gradient
    if scratch.following[t] == length:
        return 0.0
    for j in range(len(logits)):
        scratch.moved[j] = scratch.mean[j] = scratch.square[j] = 0
    gain = 0.0
    start = normaliser = _softmax(logits, scratch.moved, gradient)
    while True:
        step, first, visits = t // batch, t, 0
        while t < min(length, (step + 1) * batch):
            gain += scratch.moved[outcomes[t]] - (normaliser - start)
            visits += 1
            t = scratch.following[t]
        if t == length:
            return gain
        for j in range(len(logits)):
            gradient[j] *= -visits / batch
        while first != t:
            gradient[outcomes[first]] += 1 / batch
            first = scratch.following[first]
        for taken in range(step, step + 1 if optimizer == SGD else t // batch):
            _ascend(scratch, rate, optimizer, taken)
        normaliser = _softmax(logits, scratch.moved, gradient)


@kernel
def _fill_gains(
    tables: NDArray[Any],
    samples: NDArray[Any],
    inner: tuple[float, int, int],
    scratch: _Scratch,
    out: NDArray[Any],
) -> None:
    length = samples.shape[2]
    for e, h, conditional in np.ndindex(len(samples), 2, 2):
        outcomes = samples[e, h ^ conditional]
        for t in range(length - 1, -1, -1):
            row = conditional * (1 + samples[e, h, t])
            scratch.following[t], scratch.head[row] = scratch.head[row], t
        for t in range(length):
            row = conditional * (1 + samples[e, h, t])
            if scratch.head[row] == t:
                scratch.head[row] = length
                out[e, h, conditional] += _follow_row(tables[h, row], outcomes, t, inner, scratch)
