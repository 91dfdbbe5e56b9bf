"""Takes a step of SGD on a row of a table without computing its logits.

A row's weights are its unnormalised probabilities, and its mass is their sum. A series step
multiplies each weight by a polynomial for exp(-lr p), and the outcome's by exp(lr) as well.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32
from numpy.polynomial import Chebyshev, Polynomial

from metatransfer.tasks.kernels.cpu.compile import inline
from metatransfer.tasks.kernels.cpu.vectors.simd import fma

_SERIES = ((0.1, 3, 1), (4.4, 6, 4))
"""Each is (max lr, degree, power): such a polynomial to that power is exp(-lr p) in float32."""
_MIN_SERIES_LR, _MAX_RISE = 0.01, 30.0
"""Series steps need this learning rate, below which rounding loses the step. They may raise a
clamped weight by at most this many nats."""


def series_for(lr: float, length: int, clamped: bool) -> tuple[np.float32, ...] | None:
    """Return the series for episodes of `length` samples, or None if they need exact steps."""
    is_safe = lr >= _MIN_SERIES_LR and not (clamped and lr * length > _MAX_RISE)
    return _series(lr) if is_safe else None


@lru_cache(maxsize=256)
def _series(lr: float) -> tuple[np.float32, ...] | None:
    """Return the coefficients of p, p², ... in a root of exp(-lr p), or None at too high a rate."""
    for limit, degree, root in _SERIES:
        if lr <= limit:
            terms = enumerate(_fit_polynomial(limit / root, degree), start=1)
            return tuple(np.float32(term * (lr / root) ** power) for power, term in terms)
    return None


@lru_cache
def _fit_polynomial(limit: float, degree: int) -> list[Any]:
    fit = Chebyshev.interpolate(lambda x: np.expm1(-x) / x, degree - 1, [0, limit])
    return fit.convert(kind=Polynomial).coef.round(9).tolist()


@inline
def growth_factor(lr: float) -> Any:
    """Return exp(lr), for the rates that have a series."""
    return float32(math.exp(min(lr, _MAX_RISE)))


@inline
def decay(weight: Any, inverse: Any, series: Any) -> Any:
    """Return p exp(-lr p), where p is `weight` times `inverse`."""
    if len(series) == _SERIES[0][1]:
        # The powers of `inverse` are the same for all of a row, and so leave the loop over it.
        square = inverse * inverse
        polynomial = fma(square * square * series[2], weight, square * inverse * series[1])
        return weight * fma(fma(polynomial, weight, square * series[0]), weight, inverse)
    p = weight * inverse
    return p * decay_factor(p, series)


@inline
def decay_factor(p: Any, series: Any) -> Any:
    """Return exp(-lr p), from the `series` of that learning rate."""
    polynomial = fma(series[-1], p, series[-2])
    for power in range(len(series) - 3, -1, -1):
        polynomial = fma(polynomial, p, series[power])
    root = fma(polynomial, p, 1.0)
    return root if len(series) == _SERIES[0][1] else (root * root) * (root * root)
