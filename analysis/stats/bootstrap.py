"""A seeded bootstrap with random weights resamples SCMs, and also repeated searches.

A replicate has one weight in every cell and in every folder of the same seed, so whatever shares
its SCM or its graph is paired. Searches are a second way of clustering the same runs. Their noise
is added as in Cameron, Gelbach and Miller (2011): the variance under weights on searches, less that
under weights on single runs, which the weights on SCMs have counted already.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from metatransfer.analysis.stats.estimates import Estimate, from_logarithms
from metatransfer.analysis.stats.survival import Floats

DRAWS = 1000
BLOCKS = 256
"""More replicates than this are dealt into blocks that share a weight. It was chosen by hand."""
Ints = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Units:
    """The bootstrap reweights a cell's runs by the replicate and the search that each is in."""

    seed: int
    cell: str
    replicates: Ints
    searches: Ints

    @cached_property
    def design(self) -> "BootstrapDesign":
        searches = len(np.unique(self.searches))
        blocks = len(np.unique(self.replicates % BLOCKS))
        return BootstrapDesign(blocks, searches, searches - 1)

    def totals(self, columns: Floats) -> Floats:
        """Sum `columns` [runs, columns] into [draws, columns]. Draw 0 is unweighted."""
        blocks = self.replicates % BLOCKS
        schemes = [(blocks, _weights(self.seed))]
        if self.design.searches > 1:
            random = np.random.default_rng([self.seed, zlib.crc32(self.cell.encode())])
            for groups in (self.searches, blocks):
                schemes.append((groups, random.standard_exponential((groups.max() + 1, DRAWS))))
        draws = [columns.sum(axis=0, keepdims=True)]
        for groups, weights in schemes:
            # Row 0 counts the runs, to scale each draw back to their number.
            group_sums = [np.bincount(groups, column) for column in (None, *columns.T)]
            sums = np.array(group_sums) @ weights[: len(group_sums[0])]
            draws.append((sums[1:] * (len(groups) / sums[0])).T)
        return np.concatenate(draws)


@lru_cache(maxsize=32)
def _weights(seed: int) -> Floats:
    return np.random.default_rng([seed]).standard_exponential((BLOCKS, DRAWS))


@dataclass(frozen=True)
class BootstrapDesign:
    """The number of units behind some draws sets their corrections for small samples.

    Attributes:
        scms: The fewest independent units in any cell.
        searches: The fewest searches in any cell that has several, or 1.
        search_dof: The searches beyond each cell's first, over all cells.
        pooled: Whether `scms` counts the units of all cells together instead.
        unpaired: The number of cells, if they share no unit. Each then adds degrees of freedom.
    """

    scms: int
    searches: int = 1
    search_dof: int = 0
    pooled: bool = False
    unpaired: int = 1

    def __add__(self, other: "BootstrapDesign") -> "BootstrapDesign":
        repeated = [count for count in (self.searches, other.searches) if count > 1]
        search_dof = self.search_dof + other.search_dof
        return BootstrapDesign(
            min(self.scms, other.scms), min(repeated, default=1), search_dof, self.pooled
        )

    @property
    def local(self) -> "BootstrapDesign":
        """Return the design of a statistic of one or two cells, which has only their searches."""
        return replace(self, search_dof=self.searches - 1, unpaired=1)

    def variance(self, draws: Floats) -> tuple[Floats, Floats]:
        """Return each statistic's variance in `draws` [draws, ...], and its degrees of freedom."""
        if self.scms < 2:
            return np.full(draws.shape[1:], math.inf), np.ones(draws.shape[1:])
        # One variance for each weighting: of SCMs, and then any of searches and of single runs.
        variances = draws[1:].reshape(-1, DRAWS, *draws.shape[1:]).var(axis=1)
        of_scms = variances[0] * _inflation(self.scms)
        # A slope rests mostly on the cells at its ends, so only half of the cells are counted.
        dof = (self.scms - 1) * max(1, self.unpaired / 2)
        if len(variances) == 1:
            return of_scms, np.full(np.shape(of_scms), float(dof))
        of_searches = variances[1] * _inflation(self.searches)
        extra = np.maximum(0, of_searches - variances[2] * _inflation(self.scms))
        extra_dof = max(self.searches - 1, self.search_dof / 2)
        share = extra / np.maximum(of_scms + extra, np.finfo(float).tiny)
        return of_scms + extra, 1 / ((1 - share) / dof + share / extra_dof)

    def margin(self, draws: Floats, level: float = 0.95) -> Floats:
        """Return half the width of each statistic's interval, by Student's t."""
        variance, dof = self.variance(draws)
        return stdtrit(dof, (1 + level) / 2) * np.sqrt(variance)

    def estimate(self, draws: Floats) -> Estimate:
        value, margin = float(draws[0]), float(self.margin(draws))
        return Estimate(value, value - margin, value + margin)

    def exp_estimate(self, draws: Floats) -> Estimate:
        """Estimate a quantity from draws of its logarithm."""
        logs = self.estimate(draws)
        reason = f"{self.searches} searches are too few" if 1 < self.searches < self.scms else ""
        return from_logarithms(logs.value, logs.low, logs.high, reason)


def _inflation(units: int) -> float:
    """Correct the variance s² (n - 1) / (n (n + 1)) of an exponentially weighted mean to s² / n."""
    return (units + 1) / (units - 1)


def align_draws(*arrays: Floats) -> list[Floats]:
    """Give draws without searches the length of those with them, by repeating draw 0."""
    size = max(map(len, arrays))
    return [np.concatenate([a, a[:1].repeat(size - len(a), axis=0)]) for a in arrays]
