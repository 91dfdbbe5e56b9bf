"""Estimates with intervals. The unit of sampling is the SCM."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. An end is infinite where the data do not bound it."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{number(self.value)} [{number(self.low)}, {number(self.high)}]"


def median(values: ArrayLike) -> Estimate | None:
    """The least value that half of the runs reach, with a distribution-free interval.

    Pass infinity for a run that never converged. There is then no median unless at least half did.
    """
    ordered = np.sort(np.asarray(values, float))
    size = len(ordered)
    if not size or ordered[(size - 1) // 2] == math.inf:
        return None
    # The k-th value from either end misses the median with probability P(Binomial(n, 1/2) < k).
    rank = int((bdtr(np.arange(size), size, 0.5) <= 0.025).sum())
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (-math.inf, math.inf)
    return Estimate(float(ordered[(size - 1) // 2]), float(low), float(high))


def number(value: object) -> str:
    """A setting or an estimate for people to read: three digits, but whole numbers whole."""
    if not isinstance(value, float):
        return "unset" if value is None else str(value)
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
