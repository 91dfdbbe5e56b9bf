"""Factorises many scatter matrices by Cholesky, at sizes where LAPACK is far from its peak."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    as_float64,
    fma,
    load,
    padded,
    splat,
    store,
)

_ROWS, _COLUMNS = 4, 2 * WIDTH
"""The sums for a block of the factor of this size are held in registers."""
_SAMPLES = 32
"""This many rows of X are taken at a time, so that they fit into the L1 cache."""


def scatter_roots(values: NDArray[Any], rows: range, scale: float) -> NDArray[np.float64]:
    """Return the upper U with Uᵀ U = `scale` Xᵀ X, for the `rows` X of each of [count, n, d]."""
    count, _, size = values.shape
    width, out = padded(size, _COLUMNS), np.zeros((count, size, size))
    scratch = aligned((_SAMPLES, width), float), aligned((width, width), float)
    _fill_roots(
        np.ascontiguousarray(values), rows.start, rows.stop, math.sqrt(scale), *scratch, out
    )
    return out


@inline
def _add_products(rows: NDArray[Any], count: int, sign: float, i: int, out: NDArray[Any]) -> None:
    """Add `_ROWS` rows of the scatter matrix of the first `count` rows, from the diagonal on."""
    for j in range(i // _COLUMNS * _COLUMNS, len(out), _COLUMNS):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = as_float64(splat(0))
        for k in range(count):
            a, b, x = load(rows, k, j), load(rows, k, j + WIDTH), rows[k, i:]
            a0, a1, a2, a3 = fma(a, x[0], a0), fma(a, x[1], a1), fma(a, x[2], a2), fma(a, x[3], a3)
            b0, b1, b2, b3 = fma(b, x[0], b0), fma(b, x[1], b1), fma(b, x[2], b2), fma(b, x[3], b3)
        sums = a0, b0, a1, b1, a2, b2, a3, b3
        for k in range(2 * _ROWS):
            row, column = i + k // 2, j + k % 2 * WIDTH
            store(out, row, column, fma(sums[k], sign, load(out, row, column)))


@inline
def _copy(source: NDArray[Any], scale: float, target: NDArray[Any]) -> None:
    for j in range(min(len(source), len(target))):
        target[j] = scale * source[j]


@kernel
def _fill_roots(
    samples: NDArray[Any],
    begin: int,
    end: int,
    scale: float,
    rows: NDArray[Any],
    factor: NDArray[Any],
    out: NDArray[Any],
) -> None:
    count, _, size = samples.shape
    for matrix in range(count):
        factor[:] = 0
        for start in range(begin, end, _SAMPLES):
            taken = min(_SAMPLES, end - start)
            for k in range(taken):
                _copy(samples[matrix, start + k], 1.0, rows[k])
            for first in range(0, size, _ROWS):
                _add_products(rows, taken, 1.0, first, factor)
        for first in range(0, size, _ROWS):
            _add_products(factor, first, -1.0, first, factor)
            columns = range(first // WIDTH * WIDTH, len(factor), WIDTH)
            for i in range(first, min(first + _ROWS, size)):
                inverse = 1 / math.sqrt(factor[i, i])
                for j in columns:
                    store(factor, i, j, load(factor, i, j) * inverse)
                for k in range(i + 1, first + _ROWS):
                    share = -factor[i, k]
                    for j in columns:
                        store(factor, k, j, fma(load(factor, i, j), share, load(factor, k, j)))
                _copy(factor[i, i:], scale, out[matrix, i, i:])
