"""Draws normals by Box and Muller's transform on SIMD vectors, with series for log, sin and cos."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.draws.philox import philox_lanes
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    as_float64,
    as_uint32,
    bits_of,
    fma,
    from_bits,
    if_equal,
    interleave,
    sqrt,
    write,
    zeros_like,
)
from metatransfer.tasks.kernels.cpu.vectors.simd_wide import LANES, read_twice

_COUNTERS = 2 * LANES
_BLOCK_COUNTERS = 2048  # chosen by hand
_LOG = tuple(2 / odd for odd in range(19, 0, -2))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))
_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))
_BIAS = 64
"""Adding this keeps a binary exponent above 0."""


def normals(key: tuple[int, int], episodes: range, size: int, purpose: int) -> NDArray[np.float64]:
    """Draw standard normals [episodes, size]. Each of Philox's counters gives four."""
    counters = math.ceil(size / 4)
    in_block = max(1, min(len(episodes), _BLOCK_COUNTERS // counters))
    count = 4 * counters * len(episodes)
    out = np.empty(count + 4 * _COUNTERS)
    numbers, indices = _counters(in_block, counters)
    _fill(key, episodes.start, counters, purpose, numbers, indices, out)
    return out[:count].reshape(len(episodes), -1)[:, :size]


@lru_cache(maxsize=4)
def _counters(episodes: int, size: int) -> tuple[NDArray[Any], ...]:
    """Return the episode and the index of each counter in a block, and in one vector beyond it."""
    return np.divmod(np.arange(episodes * size + _COUNTERS, dtype=np.uint32), size)


@inline
def _horner(terms: tuple[float, ...], x: Any) -> Any:
    value = zeros_like(x) + terms[0]
    for k in range(1, len(terms)):
        value = fma(value, x, terms[k])
    return value


@inline
def _normal_pair(first: Any, second: Any) -> Any:
    """Make two standard normals from two 32-bit words, which set the radius and the angle."""
    uniform = (as_float64(as_uint32(first)) + 0.5) * 2.0**-32
    # It is 2^power · m, with m within a factor of √2 of 1, where the series of log m is short.
    bits = bits_of(uniform) + (_BIAS << 52)
    power = (bits - _ROOT_HALF) >> 52
    m = from_bits(bits - (power << 52))
    s = (m - 1) / (m + 1)
    log_uniform = (as_float64(as_uint32(power)) - _BIAS) * math.log(2) + s * _horner(_LOG, s * s)
    radius = sqrt(log_uniform * -2)
    # The angle is a whole number of quarter turns, plus at most an eighth of a turn either way.
    shifted = second + 2**29
    x = (as_float64(as_uint32(shifted & 2**30 - 1)) - (2**29 - 0.5)) * (math.tau * 2.0**-32)
    cos, sin = radius * _horner(_COSINE, x * x), radius * x * _horner(_SINE, x * x)
    quarter, half = shifted & 2**30, shifted & 2**31
    cos, sin = if_equal(quarter, 0, cos, sin * -1), if_equal(quarter, 0, sin, cos)
    return if_equal(half, 0, cos, cos * -1), if_equal(half, 0, sin, sin * -1)


@kernel
def _fill(
    key: tuple[int, int],
    first: int,
    size: int,
    purpose: int,
    episodes: NDArray[Any],
    indices: NDArray[Any],
    out: NDArray[Any],
) -> None:
    total, in_block = len(out) // 4 - _COUNTERS, len(indices) - _COUNTERS
    for start in range(0, total, in_block):
        for at in range(0, min(in_block, total - start), _COUNTERS):
            numbers = read_twice(episodes, at) + (first + start // size)
            w0, w1, w2, w3 = philox_lanes(key, read_twice(indices, at), numbers, purpose)
            (n0, n1), (n2, n3) = _normal_pair(w0, w1), _normal_pair(w2, w3)
            write(out, 4 * (start + at), interleave(interleave(n0, n2), interleave(n1, n3)))
