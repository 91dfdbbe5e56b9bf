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
    minimum,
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
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_SHORT_EXP_SERIES = _EXP_SERIES[-10:]
_LOG_SERIES = tuple(2 / power for power in range(19, 0, -2))
_SINE_SERIES = tuple((-1) ** (power // 2) / math.factorial(power) for power in range(23, 0, -2))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    """Take an even number of coefficients, the highest first. Two chains hide their latency."""
    square, odd, even = x * x, zeros_like(x) + coefficients[0], zeros_like(x) + coefficients[1]
    for index in range(2, len(coefficients), 2):
        odd, even = (
            fma(odd, square, coefficients[index]),
            fma(even, square, coefficients[index + 1]),
        )
    return fma(odd, x, even)


@inline
def _exp_within_octave(x: Any, series: tuple[float, ...]) -> tuple[Any, Any]:
    """Return exp(x) over the nearest power of two, and that power in the low bits of an integer."""
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    power = rounded - _ROUNDER
    return _polynomial(series, fma(power, -_LN2_REST, fma(power, -_LN2, x))), bits_of(rounded)


@inline
def exp(x: Any) -> Any:
    # With the number first, a NaN passes through the limits.
    x = minimum(710.0, maximum(-746.0, x))
    value, power = _exp_within_octave(x, _EXP_SERIES)
    # The power of two comes in two halves, each of which is a normal number.
    half = bits_of(fma(x, 0.5 / _LN2, _ROUNDER))
    return value * from_bits((half + 1023) << 52) * from_bits((power - half + 1023) << 52)


@inline
def exp_of_negative(x: Any) -> Any:
    """Return exp(x) to 11 digits for x up to 0. At least exp(-200), it keeps products normal."""
    value, power = _exp_within_octave(maximum(x, -200.0), _SHORT_EXP_SERIES)
    return from_bits(bits_of(value) + (power << 52))


@inline
def log_of_normal(x: Any) -> Any:
    """Return the logarithm of positive numbers that are neither subnormal nor infinite."""
    # x is a power of two times m, with m within a factor of √2 of 1.
    exponent = ((bits_of(x) + ((1024 << 52) - _ROOT_HALF_BITS)) >> 52) - 1024
    m = from_bits(bits_of(x) - (exponent << 52))
    power, s = from_bits(exponent + _ROUNDER_BITS) - _ROUNDER, (m - 1) / (m + 1)
    return fma(power, _LN2, _polynomial(_LOG_SERIES, s * s) * s)


@inline
def log(x: Any) -> Any:
    value = log_of_normal(if_less(x, 2.0**-1000, x * 2.0**100, x))
    value = if_less(x, math.inf, value - if_less(x, 2.0**-1000, 100 * _LN2, 0.0), x)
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
    whole = len(row) - len(row) % WIDTH
    for at in range(0, whole, WIDTH):
        write(weights, at, read(row, at))
    for j in range(whole, len(weights)):
        weights[j] = row[j] if j < len(row) else -math.inf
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
