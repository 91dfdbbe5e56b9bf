"""A censored log-normal likelihood, with one spread for all cells, is maximised in every draw."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfcx, log_ndtr

from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.log_moments import LogMoments
from metatransfer.analysis.stats.survival import Floats

_MIN_SPREAD = 1e-4
_TOLERANCE = 1e-7
_MAX_ITERATIONS = 3000
_COMMON_DOF = 4
"""In a cell's own noise, that of all cells counts as this many runs. It was chosen by hand."""


def _hazard(z: Floats) -> Floats:
    return math.sqrt(2 / math.pi) / erfcx(z / math.sqrt(2))


def censored_terms(limits: Floats, centres: Floats, spread: Floats | float) -> tuple[Floats, ...]:
    """Return the negative log-likelihood of exceeding `limits`, with two derivatives by centre."""
    z = (limits - centres) / spread
    hazards = _hazard(np.nan_to_num(z))
    bends = np.nan_to_num(hazards * (hazards - z)).clip(0, 1)
    return -np.nan_to_num(log_ndtr(-z)), -hazards / spread, bends / spread**2


def regress(sample: LogMoments, basis: Floats | None) -> tuple[Floats, Floats]:
    """Fit the coefficients [draws, p] of `basis` [cells, p], and the spread [draws, 1], by EM.

    With no basis, each cell has its own coefficient. A pooled sample brings its spread with it.
    A few draws may need far more iterations than the rest, and go on alone.
    """
    is_known = basis is not None and sample.design.pooled and len(sample.limits)
    known = FreeFit.of(sample).spreads if is_known else None
    runs = sample.counts + sample.by_cell(sample.censored)
    if basis is not None:
        solver = np.linalg.solve(basis.T * runs[:, None] @ basis, basis.T[None])
    coefficients = np.empty(runs.shape if basis is None else solver.shape[:2])
    spreads, squares = np.empty((len(runs), 1)), sample.squares.sum(axis=1)
    # The expected logarithm of a censored run, and its expected square.
    tail_mean, tail_square = sample.limits, sample.limits**2
    draws, previous = np.arange(len(runs)), np.full(runs.shape, np.inf)
    for _ in range(_MAX_ITERATIONS):
        censored, counts = sample.censored[draws], runs[draws]
        sums = sample.sums[draws] + sample.by_cell(censored * tail_mean)
        fitted = sums / counts if basis is None else np.einsum("dpc,dc->dp", solver[draws], sums)
        centres = fitted if basis is None else fitted @ basis.T
        left = squares[draws] + (censored * tail_square).sum(axis=1) - (centres * sums).sum(axis=1)
        variance = (left / counts.sum(axis=1)).clip(_MIN_SPREAD**2)
        spread = np.sqrt(variance)[:, None] if known is None else known[draws]
        coefficients[draws], spreads[draws] = fitted, spread
        moves = np.abs(centres + spread - previous).max(axis=1) >= _TOLERANCE
        if not (len(sample.limits) and moves.any()):
            break
        draws, centres, spread = draws[moves], centres[moves], spread[moves]
        previous = centres + spread
        group_centres = centres[:, sample.group_cells]
        excess = spread * _hazard((sample.limits - group_centres) / spread)
        tail_mean = group_centres + excess
        tail_square = group_centres**2 + spread**2 + excess * (sample.limits + group_centres)
    return coefficients, spreads


@dataclass(frozen=True)
class FreeFit:
    """The saturated model has a free centre for each cell. Every form is measured against it.

    Attributes:
        centres: [draws, cells], each cell's mean logarithm, or NaN if nothing was observed in it.
        spreads: [draws, 1], the deviation of a run's logarithm.
    """

    sample: LogMoments
    centres: Floats
    spreads: Floats

    @classmethod
    def of(cls, sample: LogMoments) -> "FreeFit":
        has_data = sample.counts[0] > 0
        centres = np.full(sample.counts.shape, np.nan)
        centres[:, has_data], spreads = regress(sample.select(has_data), None)
        return cls(sample, centres, spreads)

    def loss(self, centres: Floats, draws: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the deviance [fits] of `centres` [fits, cells], each fit in its own draw.

        The slope and the curvature of half of the deviance in each centre follow.
        """
        by_cell, slopes, curvatures = self._half_deviances(centres, draws)
        return 2 * (by_cell - self._minimum[draws]).clip(0).sum(axis=1), slopes, curvatures

    def sample_loss(self, centres: Floats, fits: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the `loss` of every fit in the unweighted sample, which is draw 0."""
        return self.loss(centres, np.zeros_like(fits))

    @property
    def scatter_dof(self) -> float:
        """Return the degrees of freedom of the noise within cells. Single runs have none."""
        design, cells = self.sample.design, self.centres.shape[1]
        return 0 if design.pooled else design.search_dof or (design.scms - 1) * (cells - 1)

    @cached_property
    def information(self) -> Floats:
        """Return the precision that each cell's centre would have if its runs were independent."""
        return self._half_deviances(np.nan_to_num(self.centres[:1]), np.zeros(1, int))[2][0]

    @cached_property
    def dispersion(self) -> float:
        """Return how much more the cells scatter in the bootstrap than independent runs would.

        Deviances are divided by this (Rao and Scott 1981), which allows for paired SCMs and for the
        noise of searches.
        """
        if self.sample.design.pooled:
            return 1.0
        cells = np.count_nonzero(self.sample.counts[0])
        scatter = self._scatters.sum() / (cells - 1)
        return max(float(scatter), (_MIN_SPREAD / self.spreads[0, 0]) ** 2)

    @cached_property
    def own_dispersions(self) -> Floats:
        """Return each cell's own `dispersion`, drawn towards the common one if its runs are few."""
        has_data, cells = self.sample.counts[0] > 0, self.centres.shape[1]
        own = np.full(cells, self.dispersion)
        if self.scatter_dof:
            trust = self.scatter_dof / (self.scatter_dof + _COMMON_DOF * cells)
            own[has_data] += trust * (self._scatters * cells / (cells - 1) - self.dispersion)
        return own

    @cached_property
    def _scatters(self) -> Floats:
        """Return each observed cell's variance about their mean, times its `information`."""
        has_data = self.sample.counts[0] > 0
        weights, centres = self.information[has_data], self.centres[:, has_data]
        contrasts = centres - (centres @ weights / weights.sum())[:, None]
        return weights * self.sample.design.variance(contrasts)[0]

    def deviances(self, centres: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each cell's deviance at `centres` [cells], and the `loss`'s two derivatives."""
        halves, slopes, curvatures = self._half_deviances(centres[None], np.zeros(1, int))
        return 2 * (halves[0] - self._minimum[0]).clip(0), slopes[0], curvatures[0]

    @cached_property
    def _minimum(self) -> Floats:
        """Return each cell's half deviance at its own centre, or 0 if nothing was observed."""
        if not len(self.sample.limits):
            return np.zeros(self.centres.shape)
        return np.nan_to_num(self._half_deviances(self.centres, np.arange(len(self.centres)))[0])

    def _half_deviances(self, centres: Floats, draws: Ints) -> tuple[Floats, Floats, Floats]:
        """Return each cell's negative log-likelihood up to a constant, and two derivatives."""
        sample, spreads = self.sample, self.spreads[draws]
        counts = sample.counts[draws]
        errors = centres - sample.sums[draws] / np.where(counts > 0, counts, 1)
        curvatures = counts / spreads**2
        slopes = curvatures * errors
        terms = slopes * errors / 2
        if len(sample.limits):
            of_groups = censored_terms(sample.limits, centres[:, sample.group_cells], spreads)
            for total, part in zip((terms, slopes, curvatures), of_groups, strict=True):
                total += sample.by_cell(sample.censored[draws] * part)
        return terms, slopes, curvatures
