"""Implements Philox4x32-10 (Salmon et al. 2011), the one generator behind every random draw."""

from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.vectors.simd import as_uint64, zeros_like

_LOW_32_BITS = 0xFFFFFFFF


@inline
def philox(key: tuple[int, int], c0: Any, c1: Any, c2: Any, c3: Any) -> tuple[Any, Any, Any, Any]:
    """Return four random 32-bit words, which depend only on the key and the four counters.

    The same code serves Python integers, int64 arrays, int64 tensors, Numba and its vectors: a
    product may wrap into the sign bit, which the masks remove.
    """
    k0, k1 = key
    for _ in range(10):
        p0 = (c0 & _LOW_32_BITS) * 0xD2511F53
        p1 = (c2 & _LOW_32_BITS) * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1, (p0 >> 32) ^ c3 ^ k1, p0
        k0 += 0x9E3779B9
        k1 += 0xBB67AE85
    return c0 & _LOW_32_BITS, c1 & _LOW_32_BITS, c2 & _LOW_32_BITS, c3 & _LOW_32_BITS


@inline
def integer_below(word: Any, bound: Any) -> Any:
    """Turn a random word into a uniform integer in [0, bound)."""
    return (word * bound) >> 32


@inline
def to_uniform(word: Any) -> Any:
    """Turn a random word into a uniform number strictly inside (0, 1)."""
    return (word + 0.5) * 2.0**-32


@inline
def philox_lanes(key: tuple[int, int], indices: Any, episodes: Any, purpose: int) -> Any:
    """Return four uint64 vectors of random words, for uint32 vectors `indices` and `episodes`."""
    c0, c1 = as_uint64(indices), as_uint64(episodes)
    return philox(key, c0, c1, zeros_like(c0) + purpose, zeros_like(c0))


@kernel
def fill_uniforms(key: tuple[int, int], first: int, purpose: int, out: NDArray[Any]) -> None:
    """Fill [episodes, size], a multiple of 4 wide, with uniforms from episode `first` on."""
    for e in range(out.shape[0]):
        row = out[e]
        for i in range(out.shape[1] // 4):
            w0, w1, w2, w3 = philox(key, i, first + e, purpose, 0)
            row[4 * i], row[4 * i + 1] = to_uniform(w0), to_uniform(w1)
            row[4 * i + 2], row[4 * i + 3] = to_uniform(w2), to_uniform(w3)
