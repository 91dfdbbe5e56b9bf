"""A power law through a sample, its rival forms, and the checks on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, fdtrc, fdtri

from metatransfer.analysis.laws.fitting.forms import POWER, SIMPLE_FORMS, Broken, Form, Sum
from metatransfer.analysis.laws.fitting.likelihood import FreeFit, regress
from metatransfer.analysis.laws.fitting.models import Model
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.log_moments import LogMoments
from metatransfer.analysis.stats.survival import Floats

MIN_SIZES = 4
MIN_SCMS = 3
_MIN_SIZES_BROKEN = 6
_MIN_SIZES_SUM = 3
MIN_OBSERVED = 0.25
"""A size counts if this share of its runs was observed, not censored."""
AIC_MARGIN = 6.0
"""The lead in Akaike's criterion that tells two forms apart. The wrong one gets it in under 1%."""
_SIGNIFICANCE = 0.01
_DOUBT = 0.05
_NEGLIGIBLE = 0.05
"""A misfit is forgiven, however significant, if no cell is further than this from the law."""


@dataclass(frozen=True)
class Fit:
    """A power law in `sizes` [cells], and in `others` [cells] if there is a second axis.

    Attributes:
        wanted: A form to fit even where a power law holds.
        units: What people call the independent units of a cell.
    """

    sample: LogMoments
    sizes: Floats
    others: Floats | None = None
    wanted: str | None = None
    units: str = "SCMs"

    @classmethod
    def of(cls, sample: LogMoments, sizes: Floats, units: str = "SCMs") -> "Fit":
        """From `sizes` [cells, axes]."""
        return cls(sample, sizes[:, 0], sizes[:, 1] if sizes.shape[1] > 1 else None, units=units)

    @cached_property
    def coefficients(self) -> Floats | None:
        """Draws of the exponent, the logarithm at size 1, and any second exponent."""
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
        """The logarithms of the sizes [cells, axes]."""
        return np.delete(self._basis, 1, axis=1)

    @cached_property
    def models(self) -> dict[str, Model]:
        """The best fit of each form, by name. Empty if the data are too few to compare forms.

        The forms with five parameters are fitted only where the power law is in doubt.
        """
        if self.coefficients is None or self.usable_sizes < MIN_SIZES:
            return {}
        if self.sample.design.scms < MIN_SCMS:
            return {}
        models = {form.name: self.model(form(self.points)) for form in SIMPLE_FORMS}
        power = models[POWER]
        is_behind = any(model.score < power.score for model in models.values())
        in_doubt = is_behind or self.lack_of_fit_p(power) < _DOUBT or self.mispredicts
        for form in self.flexible_forms():
            if in_doubt or form.name == self.wanted:
                models[form.name] = self.model(form)
        return models

    def flexible_forms(self) -> list[Form]:
        """Those of the broken law and the sum that the sizes are enough for."""
        forms: list[Form] = []
        counts = [len(set(axis[self.informative])) for axis in self.points.T]
        if counts[0] >= _MIN_SIZES_BROKEN:
            forms.append(Broken(self.points))
        if len(counts) > 1 and min(counts) >= _MIN_SIZES_SUM and self.informative.sum() > 5:
            forms.append(Sum(self.points))
        return forms

    def model(self, form: Form) -> Model:
        assert self.coefficients is not None
        exponent, level, *other = self.coefficients[0]
        return Model.of(form, self.saturated, np.array([level, exponent, *other]))

    def lack_of_fit_p(self, model: Model) -> float:
        residual_dof = max(1, len(self.sizes) - len(model.parameters))
        return float(fdtrc(residual_dof, self.saturated.scatter_dof, model.deviance / residual_dof))

    def is_adequate(self, model: Model) -> bool:
        """Whether the cells stray from a model by no more than their noise, or by very little."""
        distance = np.nanmax(abs(self.saturated.centres[0] - model.centres))
        return self.lack_of_fit_p(model) >= _SIGNIFICANCE or distance <= _NEGLIGIBLE

    @property
    def margin(self) -> float:
        """The lead that tells two forms apart here, since the cells' scatter is only estimated."""
        return float(fdtri(1, self.saturated.scatter_dof, 1 - chdtrc(1, AIC_MARGIN)))

    @cached_property
    def without_smallest(self) -> Estimate | None:
        return self.only(self.sizes > self.sizes.min()).exponent

    @cached_property
    def last_exponent(self) -> Estimate | None:
        """The exponent between the two largest sizes at which enough runs were observed."""
        largest = np.unique(self.sizes[self.informative])[-2:]
        draws = self.only(np.isin(self.sizes, largest)).coefficients
        return None if draws is None else self.sample.design.local.estimate(draws[:, 0])

    @cached_property
    def prediction(self) -> tuple[Estimate, ...] | None:
        """At the largest size: what the smaller ones predict, what was measured, the ratio."""
        draws = self._log_prediction
        return tuple(map(self.sample.design.local.exp_estimate, draws)) if draws else None

    @cached_property
    def _log_prediction(self) -> tuple[Floats, Floats, Floats] | None:
        largest = self.sizes == self.sizes.max()
        smaller = self.only(~largest).coefficients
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
        observed = self.sample.counts[0]
        censored = self.sample.by_cell(self.sample.censored[0])
        return (observed > 0) & (observed >= MIN_OBSERVED * (observed + censored))

    @property
    def usable_sizes(self) -> int:
        return len(set(self.sizes[self.informative]))

    @property
    def most_sizes(self) -> int:
        """The usable sizes of the axis that has more."""
        return max(len(set(axis[self.informative])) for axis in self.points.T)

    def only(self, cells: np.ndarray) -> "Fit":
        others = None if self.others is None else self.others[cells]
        return Fit(self.sample.only(cells), self.sizes[cells], others)
