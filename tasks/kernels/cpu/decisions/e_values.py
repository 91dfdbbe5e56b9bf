"""Computes e-values against each factorisation of two categorical variables, after every sample.

A module's ratio is its adapted probability of a value over its frozen one. Each module has two
scores. One is its own ratio. The other is induced by the ratio r(y) of the other hypothesis's
marginal: m(x) = Σ r(y) P(y | x) for the marginal, and r(y) / m(x) for the conditional.

If the frozen module is the true one and has not changed, a score is an e-value as it is. Otherwise
the sample is ranked among k observational references: (k + 1) f(x) / (f(x) + Σ f(x′)). A
conditional's references share the sample's parent value, and each is used once.

A module's e-value is the mean of its two scores' products over the episode so far. A hypothesis's
is the smaller of its two modules', since one of them has not changed.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    exp2,
    fma,
    if_positive,
    lane_max,
    lane_sum,
    load,
    maximum,
    padded,
    splat,
    store,
)

MAX_E_VALUE = 1e250
"""E-values are capped here. Lowering one keeps it valid, as does the limit of 2^40 in `exp2`."""
_LOG2E = math.log2(math.e)
_MIN_LOG2 = -80.0
_NONE = -1


class FrozenTables(NamedTuple):
    """Holds each hypothesis's pretrained marginal and then its conditional's rows: [2 (N + 1), W].

    Attributes:
        probabilities: They are raised to at least 2^-80, and are 0 in the padding up to W.
        clamped: Whether any probability was raised.
    """

    probabilities: NDArray[Any]
    log2_probabilities: NDArray[Any]
    clamped: bool


class ReferenceStacks(NamedTuple):
    """Holds an episode's observational samples, with the unused ones stacked by parent value.

    Attributes:
        samples: [episodes, 2, k T]. The next k become available with each transfer sample.
        top: [2, N]. The newest unused sample for each hypothesis and parent value.
        below: [2, k T]. The unused sample under each one.
    """

    samples: NDArray[Any]
    k: int
    top: NDArray[Any]
    below: NDArray[Any]


def frozen_tables(log_probabilities: NDArray[Any]) -> FrozenTables:
    """Lay out [2, N + 1, N] log-probabilities for the kernels."""
    size = log_probabilities.shape[-1]
    bits = np.fmax(log_probabilities.reshape(-1, size) * _LOG2E, -1e30)
    probabilities, log2_probabilities = aligned((2, len(bits), padded(size, WIDTH)))
    probabilities[:, :size] = np.exp2(bits.clip(min=_MIN_LOG2))
    log2_probabilities[:, :size] = bits
    log2_probabilities[:, size:] = -1e30
    return FrozenTables(probabilities, log2_probabilities, bool(bits.min() < _MIN_LOG2))


def reference_stacks(references: NDArray[Any] | None, size: int, length: int) -> Any:
    """Return the stacks for `references` [episodes, 2, k T], or None if there are none."""
    if references is None:
        return None
    count = references.shape[2]
    top, below = np.empty((2, size), np.int32), np.empty((2, count), np.int32)
    return ReferenceStacks(np.ascontiguousarray(references, np.int32), count // length, top, below)


def from_logits(
    tables: FrozenTables,
    samples: NDArray[Any],
    references: NDArray[Any] | None,
    logits: NDArray[Any],
    conditional_only: bool,
) -> NDArray[Any]:
    """Return the e-values [episodes, 2, T] against each hypothesis, for samples [episodes, 2, T].

    Args:
        logits: float32 [2, 2, episodes, T, W]. Each module's logits before each step. A
            conditional's are those given the sample's parent value. The padding must be finite.
        conditional_only: Whether to assume that no episode changes a conditional.
    """
    stacks = reference_stacks(references, len(tables.probabilities) // 2 - 1, samples.shape[2])
    rows = logits.reshape(-1, logits.shape[-1])
    samples = np.ascontiguousarray(samples, np.int32)
    ratios, scales = aligned((4, rows.shape[1])), aligned((4,))
    out, products = np.empty(samples.shape), np.empty((2, 4))
    _fill(tables, rows, samples, stacks, conditional_only, ratios, scales, products, out)
    return out


@inline
def begin_episode(products: NDArray[Any], stacks: Any) -> None:
    for h in range(2):
        for score in range(4):
            products[h, score] = 1
    if stacks is not None:
        for h in range(2):
            for parent in range(stacks.top.shape[1]):
                stacks.top[h, parent] = _NONE


@inline
def _dot(a: NDArray[Any], a_row: int, b: NDArray[Any], b_row: int) -> Any:
    """Return the dot product of two rows. Two partial sums hide the additions' latency."""
    width = a.shape[1]
    even, odd = splat(0), splat(0)
    for at in range(0, width - WIDTH, 2 * WIDTH):
        even = fma(load(a, a_row, at), load(b, b_row, at), even)
        odd = fma(load(a, a_row, at + WIDTH), load(b, b_row, at + WIDTH), odd)
    if width % (2 * WIDTH):
        even = fma(load(a, a_row, width - WIDTH), load(b, b_row, width - WIDTH), even)
    return lane_sum(even + odd)


@inline
def _times(product: float, factor: Any) -> float:
    """Multiply an e-value by a score, up to the cap. The NaN of a diverged module counts as 0."""
    product *= float64(factor)
    product = MAX_E_VALUE if product > MAX_E_VALUE else product
    return product if product >= 0 else 0.0


@inline
def observe(
    probabilities: NDArray[Any],
    ratios: NDArray[Any],
    rows: tuple[Any, Any, Any],
    scales: tuple[Any, Any, Any],
    samples: NDArray[Any],
    index: tuple[int, int, int],
    stacks: Any,
    conditional_only: bool,
    products: NDArray[Any],
) -> float:
    """Multiply one sample's scores into `products`, and return the e-value against hypothesis h.

    Args:
        rows: The rows of `ratios` for h's marginal, h's conditional, and the other marginal.
        scales: What each of those rows is to be multiplied by.
        index: The episode, h, and the sample's position.
    """
    e, h, t = index
    marginal, conditional, other = rows
    x, y = uint64(samples[e, h, t]), uint64(samples[e, 1 - h, t])
    first_row = uint64(h * (len(probabilities) // 2) + 1)
    own_x, induced_x = ratios[marginal, x], _dot(probabilities, first_row + x, ratios, other)
    own_y, induced_y = ratios[conditional, y], ratios[other, y]
    if stacks is None:
        scores = own_x * scales[0], induced_x * scales[2], own_y * scales[1], induced_y / induced_x
    else:
        own_x_sum, induced_x_sum = own_x, induced_x
        for reference in range(t * stacks.k, (t + 1) * stacks.k):
            parent = uint64(stacks.samples[e, h, uint64(reference)])
            own_x_sum += ratios[marginal, parent]
            induced_x_sum += _dot(probabilities, first_row + parent, ratios, other)
            stacks.below[h, uint64(reference)] = stacks.top[h, parent]
            stacks.top[h, parent] = reference
        own_y_sum, induced_y_sum, matched = own_y, induced_y, 0
        while matched < stacks.k and stacks.top[h, x] != _NONE:
            newest = uint64(stacks.top[h, x])
            child = uint64(stacks.samples[e, 1 - h, newest])
            own_y_sum += ratios[conditional, child]
            induced_y_sum += ratios[other, child]
            stacks.top[h, x] = stacks.below[h, newest]
            matched += 1
        x_count, y_count = float32(stacks.k + 1), float32(matched + 1)
        scores = (
            x_count * own_x / own_x_sum,
            x_count * induced_x / induced_x_sum,
            y_count * own_y / own_y_sum,
            y_count * induced_y / induced_y_sum,
        )
    for score in range(4):
        products[h, score] = _times(products[h, score], scores[score])
    marginal_e_value = (products[h, 0] + products[h, 1]) / 2
    conditional_e_value = (products[h, 2] + products[h, 3]) / 2
    return conditional_e_value if conditional_only else min(marginal_e_value, conditional_e_value)


@inline
def _write_ratios(
    tables: FrozenTables, row: int, logits: NDArray[Any], at: int, out: NDArray[Any], module: int
) -> Any:
    """Divide the softmax of `logits[at]` by a frozen row. Return the scale of `out[module]`."""
    entries = range(0, out.shape[1], WIDTH)
    tops = splat(-np.inf)
    for j in entries:
        is_value = load(tables.probabilities, row, j)
        tops = maximum(tops, if_positive(is_value, load(logits, at, j), -np.inf))
    top, masses = lane_max(tops), splat(0)
    for j in entries:
        bits = (load(logits, at, j) - top) * _LOG2E
        store(out, module, j, exp2(bits - load(tables.log2_probabilities, row, j)))
        # bits - bits is 0, unless the module has blown up. exp2 would hide its NaN.
        weights = exp2(bits) + (bits - bits)
        masses = masses + if_positive(load(tables.probabilities, row, j), weights, 0.0)
    return float32(1) / lane_sum(masses)


@kernel
def _fill(
    tables: FrozenTables,
    logits: NDArray[Any],
    samples: NDArray[Any],
    stacks: Any,
    conditional_only: bool,
    ratios: NDArray[Any],
    scales: NDArray[Any],
    products: NDArray[Any],
    out: NDArray[Any],
) -> None:
    episodes, _, length = samples.shape
    height = len(tables.probabilities) // 2
    for e in range(episodes):
        begin_episode(products, stacks)
        for t in range(length):
            for module in range(4):
                h = module // 2
                row = h * height + module % 2 * (1 + samples[e, h, t])
                at = (module * episodes + e) * length + t
                scales[module] = _write_ratios(tables, row, logits, at, ratios, module)
            for h in range(2):
                marginal, conditional, other = uint64(2 * h), uint64(2 * h + 1), uint64(2 - 2 * h)
                out[e, h, t] = observe(
                    tables.probabilities,
                    ratios,
                    (marginal, conditional, other),
                    (scales[marginal], scales[conditional], scales[other]),
                    samples,
                    (e, h, t),
                    stacks,
                    conditional_only,
                    products,
                )
