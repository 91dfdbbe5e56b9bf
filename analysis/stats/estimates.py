"""Every estimate comes with its interval. The unit of sampling is the SCM."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, betaincinv

WIDEST_RATIO = 1000
"""An interval whose ends differ by a larger factor determines nothing. It was chosen by hand."""
_MOST_DIGITS = 5


@dataclass(frozen=True)
class Estimate:
    """A value comes with its 95% interval. An end is infinite where the data do not bound it."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if self.high == -self.low == math.inf:
            return f"{format_number(self.value)} [not determined]"
        numbers = self.value, self.low, self.high
        value, low, high = map(format_number, numbers)
        for digits in range(4, _MOST_DIGITS + 1):  # until a narrow interval shows its two ends
            if low == high and f"{self.low:.{digits}g}" != f"{self.high:.{digits}g}":
                value, low, high = (f"{number:,.{digits}g}" for number in numbers)
        return f"{value} [{low}, {high}]"


@dataclass(frozen=True)
class Undetermined(Estimate):
    """An interval that is too wide to say anything is printed as "not determined"."""

    reason: str = ""

    def __str__(self) -> str:
        reason = f": {self.reason}" if self.reason else ""
        return f"{format_number(self.value)} [not determined{reason}]"


@dataclass(frozen=True)
class Percent(Estimate):
    """A share and its interval are printed as percentages."""

    @classmethod
    def of(cls, share: Estimate | None) -> "Percent | None":
        return cls(share.value, share.low, share.high) if share else None

    def __str__(self) -> str:
        value, low, high = map(rough_percent, (self.value, self.low, self.high))
        return f"{value} [{low.rstrip('%')}, {high.rstrip('%')}]"


@dataclass(frozen=True)
class Mean:
    """A mean comes with the sample's standard deviation, which is NaN for a single run.

    Attributes:
        usual_std: The deviation of the means beside it, so that all get the same decimal places.
    """

    value: float
    std: float
    usual_std: float = 0.0

    def __str__(self) -> str:
        """Write two digits of the usual deviation, and at least one of its own or of its value."""
        scale = min(self.usual_std or self.std, 10 * (self.std or abs(self.value)) or math.inf)
        if not math.isfinite(self.std):
            return format_number(self.value)
        if not (scale >= 1e-5 and abs(self.value) < 1e9):
            return f"{format_number(self.value)} ± {self.std:.2g}"
        decimals = max(0, 1 - math.floor(math.log10(scale)))
        return f"{self.value:z,.{decimals}f} ± {self.std:,.{decimals}f}"


def mean(values: ArrayLike) -> Mean | None:
    sample = np.asarray(values, float)
    if not len(sample):
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        # After the shift, equal values have a deviation of exactly 0.
        std = float((sample - sample[0]).std(ddof=1)) if len(sample) > 1 else math.nan
        return Mean(float(sample.mean()), std)


def from_ends(value: float, low: float, high: float, reason: str = "") -> Estimate:
    """Make the estimate of a positive quantity. `reason` is shown if the interval is too wide."""
    if high > WIDEST_RATIO * low or high == math.inf:
        return Undetermined(value, low, high, reason)
    return Estimate(value, low, high)


def from_logarithms(value: float, low: float, high: float, reason: str = "") -> Estimate:
    with np.errstate(over="ignore"):
        value, low, high = np.exp([value, low, high]).tolist()
    return from_ends(value, low, high, reason)


def median(values: ArrayLike) -> Estimate | None:
    """Return the least value that half of the runs reach, with a distribution-free interval.

    There is none if that value is infinite.
    """
    ordered = np.sort(np.asarray(values, float))
    size = len(ordered)
    if not size or math.isinf(ordered[(size - 1) // 2]):
        return None
    rank = median_rank(size)
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (-math.inf, math.inf)
    return Estimate(float(ordered[(size - 1) // 2]), float(low), float(high))


@cache
def median_rank(size: int) -> int:
    """Return the k for which the k-th values from both ends are a 95% interval of the median."""
    return int((bdtr(np.arange(size), size, 0.5) <= 0.025).sum())


def share(flags: ArrayLike) -> Estimate | None:
    """Return the share of true flags, with Clopper and Pearson's exact interval."""
    values = np.asarray(flags, bool)
    hits, misses = int(values.sum()), int((~values).sum())
    if not len(values):
        return None
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0
    return Estimate(hits / len(values), low, high)


def format_number(value: object) -> str:
    """Write a setting or an estimate with three digits, but a large number to its last unit."""
    if not isinstance(value, float):
        return "unset" if value is None else str(value)
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def rough_percent(share: float) -> str:
    """Write a share as a percentage of two digits, but never as 100% if it is less than 1."""
    return percent(share if 0.99 < share < 1 else float(f"{share:.2g}"))
