"""A power law is fitted through a sample, compared with rival forms, and checked."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, fdtrc, fdtri

from metatransfer.analysis.laws.fitting.forms import BROKEN, POWER, SUM, Form, candidate_forms
from metatransfer.analysis.laws.fitting.likelihood import FreeFit, regress
from metatransfer.analysis.laws.fitting.models import Model
from metatransfer.analysis.laws.fitting.scale import Scale
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.log_moments import LogMoments
from metatransfer.analysis.stats.survival import Floats

# The thresholds below were chosen by hand. Tests check the verdicts on planted laws.
MIN_SIZES = 4
MIN_SCMS = 3
_MIN_SIZES_SUM = 3
MIN_OBSERVED = 0.25
"""A size counts if this share of its runs was observed, not censored."""
AIC_MARGIN = 6.0
"""This lead in Akaike's criterion tells two forms apart. The wrong one gets it in under 1%."""
_SIGNIFICANCE = 0.01
_DOUBT = 0.05
_NEGLIGIBLE = 0.05
"""A misfit is forgiven, however significant, if no cell is further than this from the law."""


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
    """

    sample: LogMoments
    sizes: Floats
    others: Floats | None = None
    wanted: str | None = None
    units: str = "SCMs"
    scale: Scale = field(default_factory=Scale)

    @classmethod
    def of(cls, sample: LogMoments, sizes: Floats, scale: Scale, units: str = "SCMs") -> "Fit":
        """Make the fit from `sizes` [cells, axes], with one axis or two."""
        others = sizes[:, 1] if sizes.shape[1] > 1 else None
        return cls(sample, sizes[:, 0], others, units=units, scale=scale)

    @cached_property
    def coefficients(self) -> Floats | None:
        """Return draws of the exponent, the logarithm at size 1, and any second exponent."""
        informative = self._basis[self.informative]
        if not len(informative) or np.linalg.matrix_rank(informative) < informative.shape[1]:
            return None
        return regress(self.sample, self._basis)[0]

    @cached_property
    def exponent(self) -> Estimate | None:
        draws = self.coefficients
        return None if draws is None else self.sample.design.estimate(draws[:, 0])

    @cached_property
    def saturated(self) -> FreeFit:
        return FreeFit.of(self.sample)

    @cached_property
    def points(self) -> Floats:
        """Return the logarithms of the sizes [cells, axes]."""
        return np.delete(self._basis, 1, axis=1)

    @cached_property
    def models(self) -> dict[str, Model]:
        """Return the best fit of each form by name, or nothing if the data are too few to compare.

        The forms with five parameters are fitted only where the power law is in doubt.
        """
        if self.coefficients is None or self.sizes_by_axis[0] < MIN_SIZES:
            return {}
        if self.sample.design.scms < MIN_SCMS:
            return {}
        forms = candidate_forms(self.points, self.points[self.informative])
        models = {form.name: self.model(form) for form in forms if form.name not in (BROKEN, SUM)}
        power = models[POWER]
        is_behind = any(model.score < power.score for model in models.values())
        in_doubt = is_behind or self.lack_of_fit_p(power) < _DOUBT or self.mispredicts
        has_grid = min(self.sizes_by_axis) >= _MIN_SIZES_SUM and self.informative.sum() > 5
        for form in forms[len(models) :]:
            if (in_doubt or form.name == self.wanted) and (form.name != SUM or has_grid):
                models[form.name] = self.model(form)
        return models

    def model(self, form: Form) -> Model:
        assert self.coefficients is not None
        exponent, level, *other = self.coefficients[0]
        return Model.of(form, self.saturated, np.array([level, exponent, *other]))

    def lack_of_fit_p(self, model: Model) -> float:
        residual_dof = max(1, len(self.sizes) - len(model.parameters))
        return float(fdtrc(residual_dof, self.saturated.scatter_dof, model.deviance / residual_dof))

    def is_adequate(self, model: Model) -> bool:
        """Tell whether the cells stray from a model only by their noise, or by very little."""
        distance = np.nanmax(abs(self.saturated.centres[0] - model.centres))
        return self.lack_of_fit_p(model) >= _SIGNIFICANCE or distance <= _NEGLIGIBLE

    @property
    def margin(self) -> float:
        """Return `AIC_MARGIN`, widened because the cells' scatter is only estimated."""
        return float(fdtri(1, self.saturated.scatter_dof, 1 - chdtrc(1, AIC_MARGIN)))

    @cached_property
    def without_smallest(self) -> Estimate | None:
        return self.select(self.sizes > self.sizes.min()).exponent

    @cached_property
    def last_exponent(self) -> Estimate | None:
        """Estimate the exponent between the two largest sizes that have enough observed runs."""
        largest = np.unique(self.sizes[self.informative])[-2:]
        draws = self.select(np.isin(self.sizes, largest)).coefficients
        return None if draws is None else self.sample.design.local.estimate(draws[:, 0])

    @cached_property
    def prediction(self) -> tuple[Estimate, ...] | None:
        """Return the smaller sizes' power law at the largest, the measurement, and their ratio."""
        if not (draws := self._log_prediction):
            return None
        design = self.sample.design.local
        values = (self.scale.estimate(design.estimate(logs)) for logs in draws[:2])
        return *values, design.exp_estimate(draws[2])

    @cached_property
    def _log_prediction(self) -> tuple[Floats, Floats, Floats] | None:
        largest = self.sizes == self.sizes.max()
        smaller = self.select(~largest).coefficients
        if smaller is None or not self.informative[largest].all():
            return None
        predicted = (smaller @ self._basis[largest].T).mean(axis=1)
        measured = self.saturated.centres[:, largest].mean(axis=1)
        return predicted, measured, measured - predicted

    @cached_property
    def mispredicts(self) -> bool:
        if self._log_prediction is None:
            return False
        error = self._log_prediction[2]
        margin = self.sample.design.local.margin(error, 1 - _SIGNIFICANCE)
        return bool(abs(error[0]) > max(_NEGLIGIBLE, margin))

    @cached_property
    def _basis(self) -> Floats:
        others = [] if self.others is None else [np.log(self.others)]
        return np.column_stack([np.log(self.sizes), np.ones(len(self.sizes)), *others])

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

    def select(self, cells: np.ndarray) -> "Fit":
        others = None if self.others is None else self.others[cells]
        sample, sizes = self.sample.select(cells), self.sizes[cells]
        return replace(self, sample=sample, sizes=sizes, others=others, wanted=None)
