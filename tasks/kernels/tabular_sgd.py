"""The default inner loop, fused: four tabular modules under SGD, one sample a step, in float32.

Tables are [2 (N + 1), W]: for each hypothesis the marginal and then the conditional's rows, padded
to a multiple of the lane width. Logits are in bits, and a weight is 2 to the power of a logit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, uint64
from numpy.typing import NDArray

from tasks.kernels.compile import inline, kernel
from tasks.kernels.lanes import WIDTH, exp2, fma, load, splat, store, total
from tasks.kernels.visits import Visits, link

_MOVED, _WEIGHT, _ADD, _SCALE = range(4)
"""Rows of the scratch matrix. The first two hold how far one row's logits have moved, and its
weights. `_ADD` is zeros around the rate, so that a window of it is the one-hot part of a step, and
`_SCALE` is 2 to that power."""
_RANGE = 2.0**20
_GENTLE_BITS, _GENTLE_RATE, _GENTLE_STEPS = 0.4, 14.0, 20
_C1, _C2, _C3, _C4 = 0.693144895, 0.240172202, 0.0550975108, 0.00839658454
"""The minimax polynomial of 2^x - 1 for x from -_GENTLE_BITS to 0. Its error is 3e-8."""


class Tables(NamedTuple):
    """Pretrained rows, with the sum and the largest of each row's weights."""

    logits: NDArray[Any]
    weights: NDArray[Any]
    totals: NDArray[Any]
    tops: NDArray[Any]


def tables_from(log_probabilities: NDArray[Any]) -> Tables:
    """Lay out [2, N + 1, N] log-probabilities for the kernel."""
    size = log_probabilities.shape[-1]
    logits = np.full((2 * (size + 1), -(-size // WIDTH) * WIDTH), -1e30, np.float32)
    np.divide(log_probabilities.reshape(-1, size), math.log(2), out=logits[:, :size])
    totals, tops = np.empty((2, len(logits)), np.float32)
    tables = Tables(logits, np.empty_like(logits), totals, tops)
    _fill_weights(tables)
    tables.weights.max(axis=1, out=tops)
    return tables


def gains(tables: Tables, samples: NDArray[Any], rate: float) -> NDArray[Any]:
    """Online minus frozen log-likelihood, [episodes, 2, 2], for samples [episodes, 2, T]."""
    width, bits = tables.logits.shape[1], rate / math.log(2)
    # Aligned to a cache line, so that no vector straddles two.
    memory = np.zeros(8 * width + 16, np.float32)
    scratch = memory[-memory.ctypes.data % 64 // 4 :][: 8 * width].reshape(4, -1)
    scratch[_SCALE] = 1
    scratch[_ADD, width], scratch[_SCALE, width] = bits, 2 ** min(bits, _GENTLE_RATE)
    out = np.zeros((len(samples), 2, 2))
    _fill_gains(tables, scratch, Visits.empty(width, samples.shape[2]), samples, out)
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
def _gentle_step(scratch: NDArray[Any], width: int, outcome: int, pull: float) -> float:
    """A step so small that a short polynomial can scale the weights. Returns their sum."""
    running = splat(0)
    for j in range(0, width, WIDTH):
        weight = load(scratch, _WEIGHT, j)
        x = splat(pull) * weight
        window = width - outcome + j
        store(scratch, _MOVED, j, load(scratch, _MOVED, j) + load(scratch, _ADD, window) + x)
        # Horner's form, because x * x would be subnormal, and slow, for clamped weights.
        slope = fma(fma(fma(x, splat(_C4), splat(_C3)), x, splat(_C2)), x, splat(_C1))
        weight = weight * load(scratch, _SCALE, window) * fma(x, slope, splat(1))
        store(scratch, _WEIGHT, j, weight)
        running = running + weight
    return total(running)


@inline
def _move(scratch: NDArray[Any], width: int, outcome: int, pull: float) -> None:
    for j in range(0, width, WIDTH):
        moved = load(scratch, _MOVED, j) + load(scratch, _ADD, width - outcome + j)
        store(scratch, _MOVED, j, fma(splat(pull), load(scratch, _WEIGHT, j), moved))


@inline
def _weigh(scratch: NDArray[Any], logits: NDArray[Any], row: int, shift: float) -> float:
    """Compute the weights from the logits less `shift`. Returns their sum."""
    running = splat(0)
    for j in range(0, logits.shape[1], WIDTH):
        weight = exp2(load(logits, row, j) + load(scratch, _MOVED, j) - splat(shift))
        store(scratch, _WEIGHT, j, weight)
        running = running + weight
    return total(running)


@inline
def _highest(scratch: NDArray[Any], logits: NDArray[Any], row: int) -> float:
    highest = float32(-math.inf)
    for j in range(logits.shape[1]):
        highest = max(highest, logits[row, j] + scratch[_MOVED, j])
    return highest


@inline
def _follow_row(
    tables: Tables,
    scratch: NDArray[Any],
    row: int,
    outcomes: NDArray[Any],
    following: NDArray[Any],
    t: int,
) -> float:
    """The gain of the row that is first visited at `t`.

    Each visit but the last takes the step rate * (one-hot - p). The weights are computed afresh
    unless that step is gentle, after so many gentle ones that rounding could build up, and when
    the outcome is so unlikely that its weight may have been clamped.
    """
    width = tables.logits.shape[1]
    for j in range(0, width, WIDTH):
        store(scratch, _MOVED, j, splat(0))
        store(scratch, _WEIGHT, j, load(tables.weights, row, j))
    rate, mass, top = scratch[_ADD, width], tables.totals[row], tables.tops[row]
    shift, gentle_steps, scale = float32(0), 0, float64(mass)
    # The gain is bits - log2(product), so that one logarithm serves many samples.
    bits, product = 0.0, 1.0
    while following[t] < len(outcomes):
        outcome, t = uint64(outcomes[t]), uint64(following[t])
        if (
            (rate * top < float32(_GENTLE_BITS) * mass)
            & (rate < _GENTLE_RATE)
            & (gentle_steps < _GENTLE_STEPS)
            & (scratch[_WEIGHT, outcome] > 2.0**-70)
        ):
            mass, gentle_steps = (
                _gentle_step(scratch, width, outcome, -rate / mass),
                gentle_steps + 1,
            )
        else:
            _move(scratch, width, outcome, -rate / mass)
            mass, gentle_steps = _weigh(scratch, tables.logits, row, shift), 0
            if not 1 / _RANGE < mass < _RANGE:
                shift, top = _highest(scratch, tables.logits, row), float32(1)
                mass = _weigh(scratch, tables.logits, row, shift)
        top = max(top, scratch[_WEIGHT, outcome])
        bits += scratch[_MOVED, uint64(outcomes[t])] - shift
        product *= mass / scale
        if not 1e-100 < product < 1e100:
            bits, product = bits - math.log2(product), 1.0
    return bits * math.log(2) - math.log(product)


@kernel
def _fill_gains(
    tables: Tables, scratch: NDArray[Any], visits: Visits, samples: NDArray[Any], out: NDArray[Any]
) -> None:
    for e in range(len(samples)):
        for h in range(2):
            parents, first_row = samples[e, h], h * (len(tables.logits) // 2)
            # List -1 is the marginal, which every sample visits.
            for index in range(-1, link(visits, parents)):
                module = int(index >= 0)
                t = uint64(visits.starts[index] * module)
                row = first_row + module * (1 + parents[t])
                outcomes, following = samples[e, h ^ module], visits.following[module]
                out[e, h, module] += _follow_row(tables, scratch, row, outcomes, following, t)
