"""A power law is fitted through a sample, compared with rival forms, and checked."""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property

import numpy as np

from metatransfer.analysis.laws.fitting.comparison import lack_of_fit_p, leader
from metatransfer.analysis.laws.fitting.forms import BROKEN, POWER, SUM, Form, candidate_forms
from metatransfer.analysis.laws.fitting.likelihood import FreeFit, regress
from metatransfer.analysis.laws.fitting.models import Model
from metatransfer.analysis.laws.fitting.noise import Noise, Origin
from metatransfer.analysis.laws.fitting.residuals import Residuals
from metatransfer.analysis.laws.fitting.scale import Scale
from metatransfer.analysis.stats.estimates import Estimate, from_logarithms
from metatransfer.analysis.stats.log_moments import LogMoments
from metatransfer.analysis.stats.survival import Floats

# The thresholds below were chosen by hand. Tests check the verdicts on planted laws.
MIN_SIZES = 4
MIN_SCMS = 3
_MIN_SIZES_SUM = 3
MIN_OBSERVED = 0.25
"""A size counts if this share of its runs was observed, not censored."""
_DOUBT = 0.05
_MAX_KNOTS = 10
_FREE = 10.0
"""A derivative is scaled by this to leave its parameter as good as free."""


@dataclass(frozen=True)
class Fit:
    """Fits a power law in `sizes` [cells], and in `others` [cells] if there is a second axis.

    Summarise each cell with `log_moments`, join the cells, and call `Fit.of`. All else is computed
    when it is first read: `coefficients` gives the `exponent`, `saturated` gives each cell a free
    centre, and `models` measures each form against that. `verdict_of(fit)` then judges the forms,
    `Law` adds the caveats, and `predictor_of(fit)` goes on to other sizes.

    Attributes:
        wanted: A form to fit even where a power law holds.
        units: What messages call the independent units of a cell.
        scale: Turns the fitted logarithms back into values of the measure.
        origin: Where the cells come from, which says how likely they are to scatter.
        knots: For the second axis, or for both, the logarithms of the sizes that have a free level.
            With both free, the `exponent` is the coefficient of log x · log y.
    """

    sample: LogMoments
    sizes: Floats
    others: Floats | None = None
    wanted: str | None = None
    units: str = "SCMs"
    scale: Scale = field(default_factory=Scale)
    origin: Origin = "study"
    knots: tuple[Floats, ...] = ()

    @classmethod
    def of(
        cls, sample: LogMoments, sizes: Floats, scale: Scale, origin: Origin | None = None
    ) -> "Fit":
        """Make the fit from `sizes` [cells, axes]. Only a table of runs names its `origin`."""
        others, units = sizes[:, 1] if sizes.shape[1] > 1 else None, "runs" if origin else "SCMs"
        return cls(sample, sizes[:, 0], others, units=units, scale=scale, origin=origin or "study")

    @cached_property
    def coefficients(self) -> Floats | None:
        """Return draws of the exponent, the logarithm at size 1, and any second axis's terms."""
        known = self.informative
        if not known.any() or np.linalg.matrix_rank(self.basis[known]) < self.basis.shape[1]:
            return None
        return regress(self.sample, self.basis)[0]

    @cached_property
    def exponent(self) -> Estimate | None:
        if self.coefficients is None:
            return None
        [value], [margin] = self.line_at(np.eye(1, self.basis.shape[1]))
        return Estimate(float(value), float(value - margin), float(value + margin))

    def line_at(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the combinations `rows` [n, p] of the `coefficients`, and their 95% margins."""
        assert self.coefficients is not None
        draws = self.coefficients @ rows.T
        if self.sample.design.scms < 2:
            return draws[0], np.full(len(rows), np.inf)
        influence = rows @ self._influence(np.ones(len(self.sizes), bool))
        return draws[0], self.residuals.margins(self._line_noise, draws, influence)

    @cached_property
    def saturated(self) -> FreeFit:
        return FreeFit.of(self.sample)

    @cached_property
    def points(self) -> Floats:
        """Return the logarithms of the sizes [cells, axes]."""
        return np.log([self.sizes] if self.others is None else [self.sizes, self.others]).T

    @cached_property
    def models(self) -> dict[str, Model]:
        """Return the best fit of each form by name, or nothing if the data are too few to compare.

        The forms with five parameters are fitted only where the power law is in doubt.
        """
        if self.coefficients is None or self.sizes_by_axis[0] < MIN_SIZES:
            return {}
        if self.sample.design.scms < MIN_SCMS and not self.sample.design.pooled:
            return {}
        terms = np.delete(self.basis, 1, axis=1)
        forms = candidate_forms(terms, terms[self.informative])
        models = {form.name: self.model(form) for form in forms if form.name not in (BROKEN, SUM)}
        power = models[POWER]
        is_behind = any(model.score < power.score for model in models.values())
        in_doubt = is_behind or lack_of_fit_p(power) < _DOUBT
        has_grid = min(self.sizes_by_axis) >= _MIN_SIZES_SUM and self.informative.sum() > 5
        has_grid &= not self.knots
        for form in forms[len(models) :]:
            if (in_doubt or form.name == self.wanted) and (form.name != SUM or has_grid):
                models[form.name] = self.model(form)
        return models

    def model(self, form: Form) -> Model:
        assert self.coefficients is not None
        exponent, level, *other = self.coefficients[0]
        return Model.of(form, self.residuals, np.array([level, exponent, *other]))

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals.of(self.saturated, self.points, self._line, self.origin)

    @cached_property
    def without_smallest(self) -> Estimate | None:
        return self.select(self.sizes > self.sizes.min()).exponent

    @cached_property
    def last_exponent(self) -> Estimate | None:
        """Estimate the exponent between the two largest sizes that have enough observed runs."""
        cells = np.isin(self.sizes, np.unique(self.sizes[self.informative])[-2:])
        if self.knots:  # the sizes of the second axis then show the scatter, which a bend is not
            return self.select(cells).with_free_axes(1).exponent
        if (draws := self.select(cells).coefficients) is None or self.sample.design.scms < 2:
            return None
        noise = leader(self.models).noise if self.models else self._line_noise
        return self._estimates(noise, draws[:, :1], self._influence(cells)[:1])[0]

    @cached_property
    def prediction(self) -> tuple[Estimate, ...] | None:
        """Return the smaller sizes' power law at the largest, the measurement, and their ratio."""
        largest = self.sizes == self.sizes.max()
        smaller = self.select(~largest).coefficients
        if smaller is None or not self.informative[largest].all() or self.sample.design.scms < 2:
            return None
        place = self.basis[largest].mean(axis=0)
        draws = np.column_stack([smaller @ place, self.saturated.centres[:, largest].mean(axis=1)])
        influence = np.vstack([place @ self._influence(~largest), largest / largest.sum()])
        # The noise is that of the smaller sizes, since the largest gets a parameter of its own.
        noise = self.residuals.noise(self._line, np.vstack([self.basis.T, _FREE * largest]))
        both = np.array([[1, 0], [0, 1], [-1, 1]])
        *values, ratio = self._estimates(noise, draws @ both.T, both @ influence)
        return *map(self.scale.estimate, values), from_logarithms(*astuple(ratio))

    def _estimates(self, noise: Noise, draws: Floats, influence: Floats) -> list[Estimate]:
        """Estimate statistics of one or two sizes from their `draws` [draws, n]."""
        margins = self.residuals.margins(noise, draws, influence, self.sample.design.local)
        pairs = zip(draws[0].tolist(), margins.tolist(), strict=True)
        return [Estimate(value, value - margin, value + margin) for value, margin in pairs]

    @cached_property
    def _line(self) -> Floats:
        """Return the logarithm of the single power law at each cell."""
        assert self.coefficients is not None
        return self.basis @ self.coefficients[0]

    @cached_property
    def _line_noise(self) -> Noise:
        return self.residuals.noise(self._line, _FREE * self.basis.T)

    def _influence(self, cells: np.ndarray) -> Floats:
        """Return how far each cell moves the coefficients of a line through `cells` [p, cells]."""
        weighted = self.basis.T * self.saturated.deviances(self._line)[2] * cells
        return np.linalg.solve(weighted @ self.basis, weighted)

    @cached_property
    def basis(self) -> Floats:
        """Return the terms [cells, p] of the `coefficients`. A free axis has one for each knot."""
        first, *others = self.points.T
        if self.knots:
            pairs = zip(self.points.T[-len(self.knots) :], self.knots, strict=True)
            others = [np.interp(u, knots, y) for u, knots in pairs for y in np.eye(len(knots))[1:]]
        if len(self.knots) == 2:
            first = (self.points - self.points.mean(axis=0)).prod(axis=1)
        return np.column_stack([first, np.ones(len(first)), *others])

    @cached_property
    def informative(self) -> np.ndarray:
        """Flag the cells in which at least the share `MIN_OBSERVED` of the runs was observed."""
        observed = self.sample.counts[0]
        censored = self.sample.by_cell(self.sample.censored[0])
        return (observed > 0) & (observed >= MIN_OBSERVED * (observed + censored))

    @property
    def sizes_by_axis(self) -> list[int]:
        """Count the distinct sizes of the informative cells, on each axis."""
        return [len(set(axis[self.informative])) for axis in self.points.T]

    def with_free_axes(self, count: int) -> "Fit":
        """Assume no form for the second axis, or with a `count` of 2 for either of them.

        Each size then has a level of its own. Among many, only some do, and lines join them. Only
        informative cells are kept, since the bounds of the others rest on a spread that sizes may
        not share. Nor does a size with one such cell say anything of the other axis. Scatter is as
        likely as in a table, since a small grid seldom proves it.
        """
        knots, kept = [], self.informative | self.sample.design.pooled
        for axis in self.points.T:
            seen, cells = np.unique(axis[self.informative], return_counts=True)
            is_grid = len(seen) <= _MAX_KNOTS
            seen = seen[cells > 1] if is_grid else np.quantile(seen, np.linspace(0, 1, _MAX_KNOTS))
            kept &= np.isin(axis, seen) if is_grid else (seen[0] <= axis) & (axis <= seen[-1])
            knots.append(seen)
        origin = "table" if self.origin == "study" else self.origin
        return replace(self.select(kept), knots=tuple(knots[-count:]), origin=origin)

    def select(self, cells: np.ndarray) -> "Fit":
        others = None if self.others is None else self.others[cells]
        sample, sizes = self.sample.select(cells), self.sizes[cells]
        return replace(self, sample=sample, sizes=sizes, others=others, wanted=None)
