"""A fit's sample is predicted at other sizes, and back-tested on its own outermost cell."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtri, ndtri_exp, softmax

from metatransfer.analysis.laws.fitting.fit import Fit
from metatransfer.analysis.laws.predicting.departures import Observations, robust_weights
from metatransfer.analysis.laws.predicting.extrapolation import (
    Mixture,
    estimates_at,
    extrapolate,
    in_batches,
    is_share,
)
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.survival import Floats

# These limits were chosen by hand.
MIN_SIZES = 3
_LEAST_WEIGHT = 0.1
_ROUNDS, _SURE = 2, 0.98
_GOLDEN = (5**0.5 - 1) / 2
_MAX_BOUNDS = 24
"""At most this many wholly censored cells, evenly spaced, are used. Each costs an extrapolation."""
_NORMAL_MARGIN = float(ndtri(0.975))


@dataclass(frozen=True)
class BackTest:
    """A back-test predicts one cell without the cells nearest to it.

    Attributes:
        sizes: The tested cell's size on each axis.
        nearest: The sizes of the nearest cell that was kept.
        predicted: The prediction, whose interval includes the noise of the tested cell.
    """

    sizes: Floats
    nearest: Floats
    predicted: Estimate
    measured: float

    @property
    def holds(self) -> bool:
        return self.predicted.low <= self.measured <= self.predicted.high


@dataclass(frozen=True)
class Predictor:
    """Predicts from the cells of `fit`. Targets are logarithms of sizes [targets, axes]."""

    fit: Fit

    def at(self, targets: Floats, noise: float = 0.0) -> list[Estimate]:
        """Predict the value at each target. `noise` is the variance of a measurement there."""
        estimates = []
        for mixture in map(self.mixture, in_batches(targets)):
            estimates += mixture.estimates(self.fit.scale, self._further_variance(mixture) + noise)
        return estimates

    def mixture(self, targets: Floats) -> Mixture:
        return extrapolate(self.observations, targets, self.fit.scale)

    def lacks_upper_end(self, targets: Floats) -> np.ndarray:
        """Flag the targets whose nearest cell is wholly censored, above what the others predict.

        No shape then describes that cell, so nothing says how far above its limit it lies.
        """
        fit, sample = self.fit, self.fit.sample
        nearest = cdist(targets, fit.points).argmin(axis=1)
        cells = np.unique(nearest[~self._has_centre[nearest]])
        if sample.design.pooled or not len(cells):
            return np.zeros(len(targets), bool)
        highs = [each.high for each in estimates_at(self._cells, fit.points[cells])]
        limits = [sample.limits[sample.group_cells == cell].min(initial=np.inf) for cell in cells]
        return np.isin(nearest, cells[np.exp(limits) > highs])

    def back_test(self, targets: Floats) -> BackTest | None:
        """Predict the outermost cell towards the furthest target, from as far away as that is.

        Half of the cells are kept at least. None if too few would be left.
        """
        fit = self.fit
        points = fit.points[fit.informative]
        outside = targets - targets.clip(points.min(axis=0), points.max(axis=0))
        step = outside[np.linalg.norm(outside, axis=1).argmax()]
        direction = step if step.any() else np.ones(len(step))
        reach = fit.points @ direction / np.linalg.norm(direction)
        tested = int(np.where(fit.informative, reach, -np.inf).argmax())
        levels = np.unique(reach[fit.informative])
        if len(levels) <= MIN_SIZES:
            return None
        candidates = levels[max(MIN_SIZES, len(levels) // 2) - 1 : -1]
        cut = candidates[abs(levels[-1] - candidates - np.linalg.norm(step)).argmin()]
        if not (smaller := predictor_of(fit.select(reach <= cut))):
            return None
        [predicted] = smaller.at(fit.points[[tested]], self.variances[tested])
        sizes, nearest = np.exp(fit.points[[tested, (reach == cut).argmax()]])
        measured = fit.scale.values(fit.saturated.centres[0, tested])
        return BackTest(sizes, nearest, predicted, float(measured))

    @cached_property
    def variances(self) -> Floats:
        """Return each cell's noise variance. Single runs get 0, as theirs counts as scatter."""
        saturated = self.fit.saturated
        if self.fit.sample.design.pooled:
            return np.zeros(len(self.fit.sizes))
        return saturated.dispersion / saturated.information.clip(1e-12)

    @cached_property
    def observations(self) -> Observations:
        """Return the cells that have a centre, and then what the wholly censored ones add."""
        seen = replace(self._cells, weights=self._cells.weights * self._robust_weights)
        if self.fit.sample.design.pooled:
            return self._add_censored_runs(seen)
        censored = np.flatnonzero(~self._has_centre)
        for cell in censored[:: 1 + max(0, len(censored) - 1) // _MAX_BOUNDS]:
            seen = self._add_bound(seen, int(cell))
        return seen

    @cached_property
    def _cells(self) -> Observations:
        fit, sample = self.fit, self.fit.sample
        # A point counts by the runs averaged in it. The fit's weights below 1 distrust any bend.
        weights = sample.counts[0].clip(1) if sample.design.pooled else np.ones(len(fit.sizes))
        columns = (fit.points, fit.saturated.centres[0], self.variances, weights)
        points, logs, variances, weights = (column[self._has_centre] for column in columns)
        if is_share(fit.scale):
            # The odds of a share are noisier near its bounds.
            noise = np.cosh(logs / 2) ** 2
            weights = weights * (noise[points.sum(axis=1).argmax()] / noise).clip(max=3)
        return Observations(points, logs, variances, weights)

    @cached_property
    def _robust_weights(self) -> Floats | float:
        return robust_weights(self._cells) if self.fit.sample.design.pooled else 1.0

    @cached_property
    def _has_centre(self) -> np.ndarray:
        return self.fit.sample.counts[0] > 0

    def _add_bound(self, seen: Observations, cell: int) -> Observations:
        """Add the observation that moves the cell's prediction as its censored runs do."""
        sample, point = self.fit.sample, self.fit.points[[cell]]
        mixture = extrapolate(seen, point, self.fit.scale)
        mean = float(mixture.weights @ mixture.means[:, 0])
        variance = float(mixture.covariance[0, 0]) + mixture.scatter
        groups, spread = sample.group_cells == cell, self.fit.saturated.spreads[0, 0]
        if not groups.any():
            return seen
        top = max(mean, sample.limits[groups].max() + 3 * spread)
        grid = np.linspace(mean - 5 * variance**0.5, top + 5 * variance**0.5, 2000)
        tails = log_ndtr((grid[:, None] - sample.limits[groups]) / spread)
        chances = softmax(tails @ sample.censored[0, groups] - (grid - mean) ** 2 / (2 * variance))
        new_mean = chances @ grid
        new_variance = chances @ (grid - new_mean) ** 2
        if not 0 < new_variance < 0.98 * variance:
            return seen
        noise = 1 / (1 / new_variance - 1 / variance)
        log = noise * (new_mean / new_variance - mean / variance)
        return seen + Observations.of(point, np.array([log]), noise)

    def _add_censored_runs(self, seen: Observations) -> Observations:
        """Add a likely value for each single censored run, unless it was all but sure to be one.

        The values are spread above their limits, about the power law and then about the prediction.
        """
        fit, sample, spread = self.fit, self.fit.sample, self.fit.saturated.spreads[0, 0]
        assert fit.coefficients is not None
        points, every = fit.points[sample.group_cells], seen
        means = np.insert(points, 1, 1, axis=1) @ fit.coefficients[0]
        shares = (0.5 + _GOLDEN * points.sum(axis=1).argsort().argsort()) % 1
        for is_later in range(_ROUNDS if len(points) else 0):
            if is_later:
                mixture = extrapolate(every, points, fit.scale)
                means = mixture.weights @ mixture.means
            log_chances = log_ndtr((means - sample.limits) / spread)
            logs = means - spread * ndtri_exp(log_chances + np.log(shares))
            in_doubt = log_chances < np.log(_SURE)
            every = seen + Observations.of(points[in_doubt], logs[in_doubt])
        return every

    def _further_variance(self, mixture: Mixture) -> Floats | float:
        """Return the variance that a mixture of independent cells leaves out.

        It comes from shared SCMs and from having few. For single runs, it comes from the chance
        that a new one lies far off the law.
        """
        design = self.fit.sample.design
        if design.pooled:
            inflation = np.mean(1 / np.maximum(self._robust_weights, _LEAST_WEIGHT))
            return mixture.scatter * float(inflation - 1)
        influence = mixture.influence[:, : self._has_centre.sum()]
        margins = design.margin(self.fit.saturated.centres[:, self._has_centre] @ influence.T)
        counted = influence**2 @ self.variances[self._has_centre]
        return ((margins / _NORMAL_MARGIN) ** 2 - counted).clip(0)


def predictor_of(fit: Fit | None) -> Predictor | None:
    """Return a predictor, if enough sizes and runs were observed on axes that vary apart."""
    if not fit or fit.sample.design.scms < 2 or max(fit.sizes_by_axis) < MIN_SIZES:
        return None
    return None if fit.coefficients is None else Predictor(fit)
