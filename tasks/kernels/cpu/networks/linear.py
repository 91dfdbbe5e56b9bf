"""Computes equation 3 for a linear Gaussian module under SGD, with an episode in each lane.

A step takes one sample. With the residual r, w = L⁻¹ r and v = L⁻ᵀ w, the gradients are v for
the bias, v xᵀ for the weights W, and the lower triangle of v wᵀ - 1 / diag L for the factor L.

Apart from the diagonal these are of rank one, so the steps are kept as their vectors v, w and x.
All lanes then read the same pretrained matrices. Only in a long episode does each lane have its
own, to which the steps are added a block at a time. All is in float64.
"""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    as_float64,
    as_uint32,
    bits_of,
    fma,
    from_bits,
    load,
    padded,
    splat,
    store,
)

_BLOCK = 32  # chosen by hand
_ROWS = 8
"""This many rows of a matrix are multiplied at once, with their sums in registers."""
_MANTISSA, _EXPONENT, _BIAS = 2**52 - 1, 2**11 - 1, 1023
"""These masks and this bias take a float64 apart."""
_SQUARES, _PRODUCT, _POWER = range(3)
"""These are the rows of `_LinearScratch.totals`."""


class _LinearScratch(NamedTuple):
    """Holds the state within a block of samples. Each array has a column for each lane.

    Attributes:
        inputs: [samples, k]. The inputs x, which end with a 1 for the bias.
        whites, moves: [d, samples]. w, and v times the learning rate.
        solution: [d], padded. The vector that is being solved for.
        sums: [samples]. A running sum for each earlier step.
        diagonal: [d]. The diagonal of L.
        totals: The sum of the squares of w, and the determinants' product as mantissa and exponent.
    """

    inputs: NDArray[Any]
    whites: NDArray[Any]
    moves: NDArray[Any]
    solution: NDArray[Any]
    sums: NDArray[Any]
    diagonal: NDArray[Any]
    totals: NDArray[Any]


def pack(bias: NDArray[Any], factor: NDArray[Any], weights: Any = None) -> NDArray[np.float64]:
    """Lay out a module's three matrices in a flat array, by columns padded to blocks of `_ROWS`.

    They are L, then Lᵀ with both axes reversed, then W with the bias as its last column.
    """
    means = bias.T if weights is None else np.hstack([weights, bias.T])
    columns = np.vstack([factor.T, factor[::-1, ::-1], means.T])
    return np.pad(columns, [(0, 0), (0, -len(factor) % _ROWS)]).ravel()


def likelihoods(
    pretrained: NDArray[Any], parents: NDArray[Any], children: NDArray[Any], lr: float
) -> NDArray[np.float64]:
    """Return each episode's online log-likelihood, for values [episodes, T, d]."""
    episodes, length, size = children.shape
    model = aligned((len(pretrained), WIDTH), float) if lr and length > _BLOCK else pretrained
    out, scratch = np.empty(episodes), _scratch(size, threading.get_ident())
    _fill_likelihoods(pretrained, model, parents, children, lr, scratch, out)
    return out


@lru_cache(maxsize=1)
def _scratch(size: int, thread: int) -> _LinearScratch:
    """Return the buffers for d = `size`. They are reused, so each thread has its own."""
    rows = _BLOCK * (size + 1), _BLOCK * size, _BLOCK * size, padded(size, _ROWS), _BLOCK, size, 3
    return _LinearScratch(*(aligned((count, WIDTH), float) for count in rows))


@inline
def _entry(array: NDArray[Any], row: int) -> Any:
    """Read a number that all lanes share from a flat array, or a vector from a matrix."""
    if array.ndim == 1:
        return array[uint64(row)]
    return load(array, row, 0)


@inline
def _dot(a: NDArray[Any], a_start: int, b: NDArray[Any], b_start: int, count: int) -> Any:
    """Return the dot product of `count` entries. Four sums hide the additions' latency."""
    s0 = s1 = s2 = s3 = as_float64(splat(0))
    rest = count % 4
    for k in range(rest):
        s0 = fma(_entry(a, a_start + k), _entry(b, b_start + k), s0)
    for k in range(rest, count, 4):
        s0 = fma(_entry(a, a_start + k), _entry(b, b_start + k), s0)
        s1 = fma(_entry(a, a_start + k + 1), _entry(b, b_start + k + 1), s1)
        s2 = fma(_entry(a, a_start + k + 2), _entry(b, b_start + k + 2), s2)
        s3 = fma(_entry(a, a_start + k + 3), _entry(b, b_start + k + 3), s3)
    return s0 + s1 + s2 + s3


@inline
def _subtract_products(
    model: NDArray[Any], column: int, row: int, vector: NDArray[Any], count: int, out: NDArray[Any]
) -> None:
    """Subtract `count` columns of the model times the `vector` from `_ROWS` entries of `out`."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = as_float64(splat(0))
    for k in range(count):
        at, x = (column + k) * len(out) + row, _entry(vector, k)
        s0, s1 = fma(_entry(model, at), x, s0), fma(_entry(model, at + 1), x, s1)
        s2, s3 = fma(_entry(model, at + 2), x, s2), fma(_entry(model, at + 3), x, s3)
        s4, s5 = fma(_entry(model, at + 4), x, s4), fma(_entry(model, at + 5), x, s5)
        s6, s7 = fma(_entry(model, at + 6), x, s6), fma(_entry(model, at + 7), x, s7)
    sums = s0, s1, s2, s3, s4, s5, s6, s7
    for k in range(_ROWS):
        store(out, row + k, 0, _entry(out, row + k) - sums[k])


@inline
def _solve(model: NDArray[Any], is_transposed: bool, steps: int, scratch: _LinearScratch) -> None:
    """Multiply `solution` by L⁻¹, or a reversed `solution` by L⁻ᵀ, where L has taken `steps`."""
    _, whites, moves, solution, sums, diagonal, _ = scratch
    size, first_column = len(diagonal), is_transposed * len(diagonal)
    outer, inner = (whites, moves) if is_transposed else (moves, whites)
    value, last = as_float64(splat(0)), 0
    for s in range(steps):
        store(sums, s, 0, value)
    for start in range(0, size, _ROWS):
        _subtract_products(model, first_column, start, solution, start, solution)
        for row in range(start, min(start + _ROWS, size)):
            i, rest = size - 1 - row if is_transposed else row, _entry(solution, row)
            for k in range(start, row):
                entry = _entry(model, (first_column + k) * len(solution) + row)
                rest = fma(_entry(solution, k) * -1, entry, rest)
            even = odd = as_float64(splat(0))
            for s in range(steps):
                running = fma(_entry(inner, last * _BLOCK + s), value, _entry(sums, s))
                store(sums, s, 0, running)
                even, odd = odd, fma(_entry(outer, i * _BLOCK + s), running, even)
            value, last = (rest - (even + odd)) * (1.0 / _entry(diagonal, i)), i
            store(solution, row, 0, value)


@inline
def _score(model: NDArray[Any], inputs: int, steps: int, scratch: _LinearScratch) -> None:
    """Turn the sample in `solution` into w, and add to the `totals`."""
    x, whites, moves, solution, sums, diagonal, totals = scratch
    size = len(diagonal)
    for start in range(0, size, _ROWS):
        _subtract_products(model, 2 * size, start, x[steps * inputs :], inputs, solution)
    for s in range(steps):
        store(sums, s, 0, _dot(x, s * inputs, x, steps * inputs, inputs))
    for i in range(size if steps else 0):
        store(solution, i, 0, _entry(solution, i) - _dot(moves, i * _BLOCK, sums, 0, steps))
    _solve(model, False, steps, scratch)
    store(totals, _SQUARES, 0, _entry(totals, _SQUARES) + _dot(solution, 0, solution, 0, size))
    mantissa, exponent = _entry(totals, _PRODUCT), _entry(totals, _POWER)
    for i in range(size):
        store(whites, i * _BLOCK + steps, 0, _entry(solution, i))
        bits = bits_of(mantissa * _entry(diagonal, i))
        exponent = exponent + (as_float64(as_uint32(bits >> 52 & _EXPONENT)) - _BIAS)
        mantissa = from_bits((bits & _MANTISSA) + (_BIAS << 52))
    store(totals, _PRODUCT, 0, mantissa)
    store(totals, _POWER, 0, exponent)


@inline
def _step(model: NDArray[Any], slot: int, lr: float, scratch: _LinearScratch) -> None:
    _, whites, moves, solution, _, diagonal, _ = scratch
    size = len(diagonal)
    for i in range(size):
        store(solution, size - 1 - i, 0, _entry(whites, i * _BLOCK + slot))
    _solve(model, True, slot, scratch)
    for i in range(size):
        move, old = _entry(solution, size - 1 - i) * lr, _entry(diagonal, i)
        store(moves, i * _BLOCK + slot, 0, move)
        store(diagonal, i, 0, old + (move * _entry(whites, i * _BLOCK + slot) - lr / old))


@inline
def _add_block(model: NDArray[Any], inputs: int, scratch: _LinearScratch) -> None:
    """Add a whole block of steps to each lane's own matrices."""
    x, whites, moves, solution, sums, diagonal, _ = scratch
    size, height = len(diagonal), len(solution)
    for j in range(size):
        for i in range(j + 1, size):
            entry = _entry(model, j * height + i) + _dot(
                moves, i * _BLOCK, whites, j * _BLOCK, _BLOCK
            )
            store(model, j * height + i, 0, entry)
            store(model, (2 * size - 1 - i) * height + size - 1 - j, 0, entry)
    for j in range(inputs):
        for s in range(_BLOCK):
            store(sums, s, 0, _entry(x, s * inputs + j))
        for i in range(size):
            at = (2 * size + j) * height + i
            store(model, at, 0, _entry(model, at) + _dot(moves, i * _BLOCK, sums, 0, _BLOCK))


@kernel
def _fill_likelihoods(
    pretrained: NDArray[Any],
    model: NDArray[Any],
    parents: NDArray[Any],
    children: NDArray[Any],
    lr: float,
    scratch: _LinearScratch,
    out: NDArray[Any],
) -> None:
    episodes, length, size = children.shape
    x, _, _, solution, _, diagonal, totals = scratch
    inputs, one = len(pretrained) // len(solution) - 2 * size, as_float64(splat(1))
    for first in range(0, episodes, WIDTH):
        if model.ndim == 2:
            for index in range(len(pretrained)):
                store(model, index, 0, one * pretrained[index])
        for i in range(size):
            store(diagonal, i, 0, one * pretrained[i * len(solution) + i])
        totals[_SQUARES], totals[_PRODUCT], totals[_POWER] = 0, 1, 0
        for t in range(length):
            slot = t % _BLOCK if lr else 0
            for lane in range(WIDTH):
                e = min(first + lane, episodes - 1)
                for i in range(size):
                    solution[i, lane] = children[e, t, i]
                for i in range(inputs - 1):
                    x[uint64(slot * inputs + i), lane] = parents[e, t, i]
            store(x, (slot + 1) * inputs - 1, 0, one)
            _score(model, inputs, slot, scratch)
            if lr and t + 1 < length:
                _step(model, slot, lr, scratch)
                if model.ndim == 2 and slot + 1 == _BLOCK:
                    _add_block(model, inputs, scratch)
        for lane in range(min(WIDTH, episodes - first)):
            log_determinants = math.log(totals[_PRODUCT, lane]) + math.log(2) * totals[_POWER, lane]
            deviance = totals[_SQUARES, lane] + length * size * math.log(math.tau)
            out[first + lane] = -deviance / 2 - log_determinants
