"""Computes elementary functions on vectors of float64, to within a few units of the last place."""

import math
from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    bits_of,
    fma,
    from_bits,
    if_equal,
    if_less,
    lane_max,
    lane_sum,
    maximum,
    read,
    write,
    zeros_like,
)

MAX_ANGLE = 1e12
"""`sine` is right for angles up to this size."""
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**52, 0x4338000000000000
"""Adding this number rounds to an integer, and leaves that integer in the low bits."""
_LN2, _LN2_REST = math.log(2), 2.3190468138462996e-17
_PI_REST = 1.2246467991473532e-16
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(21, 0, -2))
_SINE_SERIES = tuple((-1) ** (power // 2) / math.factorial(power) for power in range(21, 0, -2))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    value = zeros_like(x) + coefficients[0]
    for index in range(1, len(coefficients)):
        value = fma(value, x, coefficients[index])
    return value


@inline
def exp(x: Any) -> Any:
    x = if_less(x, -746.0, -746.0, x)
    x = if_less(x, zeros_like(x) + 710.0, x, if_equal(x, x, 710.0, x))
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    power = rounded - _ROUNDER
    value = _polynomial(_EXP_SERIES, fma(power, -_LN2_REST, fma(power, -_LN2, x)))
    # The power of two comes in two halves, each of which is a normal number.
    half = bits_of(fma(x, 0.5 / _LN2, _ROUNDER))
    return (
        value * from_bits((half + 1023) << 52) * from_bits((bits_of(rounded) - half + 1023) << 52)
    )


@inline
def log(x: Any) -> Any:
    bits = bits_of(if_less(x, 2.0**-1000, x * 2.0**100, x))
    # x is a power of two times m, with m within a factor of √2 of 1.
    exponent = ((bits + ((1024 << 52) - _ROOT_HALF_BITS)) >> 52) - 1024
    m = from_bits(bits - (exponent << 52))
    power = from_bits(exponent + _ROUNDER_BITS) - _ROUNDER - if_less(x, 2.0**-1000, 100.0, 0.0)
    s = (m - 1) / (m + 1)
    value = fma(power, _LN2, fma(_polynomial(_LOG_SERIES, s * s), s, power * _LN2_REST))
    value = if_less(x, math.inf, value, x)
    return if_less(x, 0.0, math.nan, if_equal(x, 0.0, -math.inf, value))


@inline
def sine(x: Any, shift: float) -> Any:
    """Return sin(x + `shift` π), so that a shift of 0.5 gives the cosine."""
    rounded = fma(x, 1 / math.pi, shift) + _ROUNDER
    half_turns = rounded - _ROUNDER - shift
    angle = fma(half_turns, -_PI_REST, fma(half_turns, -math.pi, x))
    value = angle * _polynomial(_SINE_SERIES, angle * angle)
    return from_bits(bits_of(value) ^ (bits_of(rounded) << 63))


@inline
def normalise(row: NDArray[Any], weights: NDArray[Any]) -> tuple[float, float]:
    """Turn logits into log-probabilities in place, and return what was subtracted from them.

    `weights` is padded to whole vectors. It gets the probabilities times the second result.
    """
    for j in range(len(row)):
        weights[j] = row[j]
    weights[len(row) :] = -math.inf
    tops = read(weights, 0)
    for at in range(WIDTH, len(weights), WIDTH):
        tops = maximum(tops, read(weights, at))
    top, sums = max(lane_max(tops), -1e300), zeros_like(tops)
    for at in range(0, len(weights), WIDTH):
        terms = exp(read(weights, at) - top)
        write(weights, at, terms)
        sums = sums + terms
    total = lane_sum(sums)
    log_total = math.log(total)
    for j in range(len(row)):
        row[j] = row[j] - top - log_total
    return top + log_total, total
