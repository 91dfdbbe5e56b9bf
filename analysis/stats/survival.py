"""Times to converge need survival analysis, since some are censored and some never come."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.analysis.stats.estimates import Estimate, median_rank

Floats = NDArray[np.floating[Any]]
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Times:
    """Times to converge are right-censored. Each array has one entry for each run.

    Attributes:
        values: NaN unless the run converged.
        limits: The censoring time: the latest at which the run could have converged.
        failed: Whether it ended wrong or gave no result, and so will never converge.
    """

    values: Floats
    limits: Floats
    failed: NDArray[np.bool_]

    def select(self, rows: np.ndarray) -> "Times":
        return Times(self.values[rows], self.limits[rows], self.failed[rows])

    @property
    def censored(self) -> NDArray[np.bool_]:
        return np.isnan(self.values) & ~self.failed

    def incidence(self) -> tuple[Floats, Floats, Floats]:
        """Return the times of convergence, the cumulative incidence, and its effective size.

        This is Kaplan and Meier's product, in which a failed run stays at risk for as long as its
        budget would have lasted (Fine and Gray 1999). So the curve levels off below 1 by the share
        of failed runs. The effective size is the number at risk over the share not yet converged.
        """
        missing = np.isnan(self.values)
        times, events = np.unique(self.values[~missing], return_counts=True)
        exits = np.sort(np.where(missing, self.limits, self.values))
        at_risk = len(exits) - exits.searchsorted(times)
        survival = np.cumprod(1 - events / at_risk)
        return times, 1 - survival, at_risk / np.append(1, survival)[:-1]

    def median(self) -> Estimate | None:
        """Return when the incidence reaches one half, or None if under half of the runs converged.

        With one budget for all runs, the interval is the exact pair of order statistics.
        """
        if 2 * np.isfinite(self.values).sum() < max(1, len(self.values)):
            return None
        times, shares, sizes = self.incidence()
        times = np.append(times, math.inf)
        middle = shares.searchsorted(0.5 - _ROUNDING)
        size = round(sizes[middle])
        rank = median_rank(size)
        low, high = shares.searchsorted(np.array([rank, size - rank + 1]) / size - _ROUNDING)
        lower_end = float(times[low]) if rank else -math.inf
        return Estimate(float(times[middle]), lower_end, float(times[high]))
