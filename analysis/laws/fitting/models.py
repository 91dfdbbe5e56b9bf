"""A model is the best fit of a form, and gives the parameters that people quote."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from scipy.special import fdtri

from metatransfer.analysis.laws.fitting.forms import BROKEN, SUM, WITH_FLOOR, Form, differentiate
from metatransfer.analysis.laws.fitting.noise import Noise
from metatransfer.analysis.laws.fitting.residuals import Residuals
from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.estimates import (
    WIDEST_RATIO,
    Estimate,
    Undetermined,
    from_logarithms,
)
from metatransfer.analysis.stats.survival import Floats

Loss = Callable[[Floats, Ints], tuple[Floats, Floats, Floats]]
"""A loss takes centres [some fits, cells] and the fits' numbers. It returns its value [some fits],
and the slope and the curvature of half of that in each centre."""
_MAX_STEPS = 200
_MAX_STARTS = 4
_PROFILE_OFFSETS = np.outer([-1, 1], np.geomspace(0.03, 3.5, 10)).ravel()
_FLAT = 1e-8
"""A Jacobian's singular values are kept above this share of the greatest."""
_WIDEST_SLOPE = 5.0
"""A slope's interval determines nothing if it is wider than this. It was chosen by hand."""


@dataclass(frozen=True)
class Model:
    """A model holds the parameters under which one form fits the cells best.

    Attributes:
        deviance: The misfit against a free centre for each cell, in units of their runs' noise.
    """

    form: Form
    residuals: Residuals
    parameters: Floats
    deviance: float

    @classmethod
    def of(cls, form: Form, residuals: Residuals, power: Floats) -> "Model":
        """Fit `form` from a start at `power`, a line's logarithm at size 1 and its exponents."""
        saturated = residuals.saturated
        centres = saturated.centres[0]
        line = power[0] + form.points @ power[1:]
        starts = form.starts(np.where(np.isnan(centres), line, centres), power[1:])
        parameters, loss = best_fit(form, starts, saturated.sample_loss, saturated.dispersion)
        return cls(form, residuals, parameters, loss / saturated.dispersion)

    @cached_property
    def noise(self) -> Noise:
        """Return the noise about the model. A parameter on its bound stays there."""
        derivatives = self.form.linearise(self.parameters[None])[1][0]
        for index, (low, high) in self.form.bounds().items():
            derivatives[index] *= low < self.parameters[index] < high
        return self.residuals.noise(self.centres, derivatives)

    @cached_property
    def score(self) -> float:
        """Return Akaike's criterion under the model of the noise. Lower is better."""
        deviance = self.noise.deviance + self.residuals.further_deviance(self.centres)
        return deviance + 2 * len(self.parameters)

    @cached_property
    def centres(self) -> Floats:
        """Return the logarithm that the model gives each cell."""
        return self.form.logs(self.parameters)

    def intervals(self, function: Callable[[Floats], Floats]) -> tuple[Floats, Floats, Floats]:
        """Return the values [n] and 95% ends of a function from parameters [..., p] to [..., n].

        The cells' noise is carried through the fit by the delta method. Over a form's profiled
        parameter, the interval is the union of those at each value that the likelihood allows.
        """
        parameters, reaches = self._profile
        values, derivatives = differentiate(function, parameters)
        shifts, influence = (each @ derivatives for each in self._shifts)
        draws, influence = np.hstack(list(shifts)), np.hstack(list(influence)).T
        margins = self.residuals.margins(self.noise, draws, influence).reshape(values.shape)
        margins = reaches[:, None] * margins
        return values[0], (values - margins).min(axis=0), (values + margins).max(axis=0)

    @cached_property
    def _profile(self) -> tuple[Floats, Floats]:
        """Return fits [k, p] at plausible values of the profiled parameter, the best first.

        The share of its margin that each has left follows, which is less the worse it fits.
        """
        form, saturated = self.form, self.residuals.saturated
        if form.profiled is None:
            return self.parameters[None], np.ones(1)
        best = self.parameters[form.profiled]
        values = np.unique((best + _PROFILE_OFFSETS).clip(*form.bounds()[form.profiled]))
        starts = np.tile(self.parameters, (len(values), 1))
        starts[:, form.profiled] = values
        fits, losses = minimise(
            form, starts, saturated.sample_loss, saturated.dispersion, fixed=[form.profiled]
        )
        # Where the cells scatter by clearly more than their runs' noise, that scatter is the unit.
        per_dof = self.deviance / max(1, len(self.centres) - len(self.parameters))
        unit = max(per_dof - 1, 1.0) if saturated.scatter_dof else max(per_dof, _FLAT)
        excess = (losses / saturated.dispersion - self.deviance).clip(0) / unit
        shares = 1 - excess / fdtri(1, max(1, self.noise.dof), 0.95)
        kept = shares > 0
        return np.vstack([self.parameters, fits[kept]]), np.sqrt(np.append(1, shares[kept]))

    @cached_property
    def _shifts(self) -> tuple[Floats, Floats]:
        """Return how far each draw, and each cell, moves each profiled fit, as [k, those, p]."""
        saturated = self.residuals.saturated
        draws = len(saturated.centres)
        centres = np.tile(self.centres, (draws, 1))
        _, slopes, curvatures = saturated.loss(centres, np.arange(draws))
        scales = np.sqrt(curvatures[0].clip(_FLAT * curvatures[0].max()))
        derivatives = self.form.linearise(self._profile[0])[1]
        is_free = np.arange(len(self.parameters)) != self.form.profiled
        left, sizes, right = np.linalg.svd(derivatives[:, is_free] * scales, full_matrices=False)
        # A flat direction of the fit must get huge shifts. A pseudo-inverse gives none.
        inverse = left / np.maximum(sizes, _FLAT * sizes[:, :1])[:, None] @ right
        influence = np.zeros((len(derivatives), len(scales), len(is_free)))
        influence[..., is_free] = (inverse * scales).transpose(0, 2, 1)
        return (slopes[0] - slopes) / scales**2 @ influence, influence


def squared_errors(logs: Floats, weights: Floats) -> Loss:
    def loss(centres: Floats, fits: Ints) -> tuple[Floats, Floats, Floats]:
        errors = centres - logs
        return errors**2 @ weights, weights * errors, np.tile(weights, (len(fits), 1))

    return loss


def best_fit(form: Form, starts: Floats, loss: Loss, unit: float) -> tuple[Floats, float]:
    """Minimise from the most promising starts, and return the best parameters and their loss."""
    if len(starts) > _MAX_STARTS:
        # A few steps show which starts are promising better than their first losses do.
        starts, losses = minimise(form, starts, loss, unit, steps=3)
        starts = starts[np.argsort(losses)[:_MAX_STARTS]]
    parameters, losses = minimise(form, starts, loss, unit)
    return parameters[losses.argmin()], float(losses.min())


def minimise(
    form: Form,
    starts: Floats,
    loss: Loss,
    unit: float,
    steps: int = _MAX_STEPS,
    fixed: Sequence[int] = (),
) -> tuple[Floats, Floats]:
    """Run Levenberg and Marquardt's method from all `starts` [fits, p] at once, within bounds.

    A fit ends when a step gains a negligible part of `unit`, which is the loss of one standard
    error. The parameters at the positions `fixed` stay. Returns the parameters and their losses.
    """
    count, size = starts.shape
    low, high = np.full(size, -np.inf), np.full(size, np.inf)
    for index, ends in form.bounds().items():
        if index not in fixed:
            low[index], high[index] = ends
    is_fitted = ~np.isin(np.arange(size), fixed)
    parameters = starts.clip(low, high)
    active = np.arange(count)
    logs, derivatives = form.linearise(parameters)
    losses, slopes, curvatures = loss(logs, active)
    damping = np.full(count, 1e-6)
    for _ in range(steps):
        current, jacobian = parameters[active], derivatives[active]
        gradient = (jacobian @ slopes[active, :, None])[..., 0]
        is_free = is_fitted & ~np.where(gradient > 0, current <= low, current >= high)
        jacobian = jacobian * is_free[..., None]
        hessian = (jacobian * curvatures[active, None]) @ jacobian.transpose(0, 2, 1)
        ridge = damping[active] * (curvatures[active].sum(axis=1) + 1e-12)
        hessian += ridge[:, None, None] * np.eye(size)
        step = np.linalg.solve(hessian, (gradient * is_free)[..., None])[..., 0]
        proposed = (current - step).clip(low, high)
        logs, new_derivatives = form.linearise(proposed)
        new_losses, new_slopes, new_curvatures = loss(logs, active)
        expected_gain = (gradient * step).sum(axis=1)
        is_better = new_losses < losses[active]
        moved = active[is_better]
        parameters[moved], derivatives[moved] = proposed[is_better], new_derivatives[is_better]
        slopes[moved], curvatures[moved] = new_slopes[is_better], new_curvatures[is_better]
        losses[moved] = new_losses[is_better]
        damping[active] = (damping[active] * np.where(is_better, 0.2, 10)).clip(1e-11)
        active = active[expected_gain > 1e-4 * unit + 1e-6 * losses[active]]
        if not len(active):
            break
    return parameters, losses


@dataclass(frozen=True)
class Parameters:
    """A law is quoted by these numbers. One that its form lacks is None.

    Attributes:
        exponent, log_coefficient: The b and log a of the first axis's term a x^b, beside a floor or
            after a break. In a sum they are the α and log A of A / x^α.
        position: The size at which the slope is halfway between `slope_before` and `slope_after`.
        other_exponent: The β of a sum's term B / y^β.
    """

    exponent: Estimate
    log_coefficient: float
    floor: Estimate | None = None
    position: Estimate | None = None
    slope_before: Estimate | None = None
    slope_after: Estimate | None = None
    other_exponent: Estimate | None = None


def parameters_of(model: Model) -> Parameters | None:
    """Quote a power law with a floor, a broken one or a sum. Any other form gives None."""
    quote = {WITH_FLOOR: _quote_floor, BROKEN: _quote_broken, SUM: _quote_sum}.get(model.form.name)
    return quote(model) if quote else None


def _quote_floor(model: Model) -> Parameters:
    level, slope, ratio, *other = model.parameters
    middle = model.form.middle
    exponent, flat = _slope(model, 1), Estimate(0.0, 0.0, 0.0)
    crossing = _estimate(model, lambda p: middle[0] - p[2] / np.where(p[1], p[1], 1e-9))
    return Parameters(
        exponent,
        float(level + ratio - np.dot([slope, *other], middle)),
        None if other else _floor(model, lambda p: p[0]),
        from_logarithms(*astuple(crossing)),
        *((flat, exponent) if slope > 0 else (exponent, flat)),
    )


def _quote_broken(model: Model) -> Parameters:
    level, before, after, position, _, *other = model.parameters
    middle = model.form.middle
    log_coefficient = level - (after - before) * position - np.dot([after, *other], middle)
    size = from_logarithms(*astuple(_estimate(model, lambda p: middle[0] + p[3])))
    slopes = _slope(model, 1), _slope(model, 2)
    return Parameters(slopes[1], float(log_coefficient), None, size, *slopes)


def _quote_sum(model: Model) -> Parameters:
    level, _, _, slope, _ = model.parameters
    log_coefficient = float(level - slope * model.form.middle[0])
    alpha, beta = (_slope(model, position, sign=-1) for position in (3, 4))
    floor = _floor(model, lambda p: p[0] + p[2])
    return Parameters(alpha, log_coefficient, floor, other_exponent=beta)


def _estimate(model: Model, quantity: Callable[[Floats], Floats]) -> Estimate:
    """Estimate a `quantity`, which is a function of the parameters along its first axis."""
    ends = model.intervals(lambda fits: quantity(np.moveaxis(fits, -1, 0))[..., None])
    return Estimate(*(float(end[0]) for end in ends))


def _slope(model: Model, position: int, sign: int = 1) -> Estimate:
    slope = _estimate(model, lambda p: sign * p[position])
    return slope if slope.high - slope.low < _WIDEST_SLOPE else Undetermined(*astuple(slope))


def _floor(model: Model, logarithm: Callable[[Floats], Floats]) -> Estimate:
    """Estimate a floor on the linear scale, since it may well be 0."""
    floor = _estimate(model, lambda p: np.exp(logarithm(p)))
    is_determined = floor.high < WIDEST_RATIO * np.exp(model.centres.min())
    return (Estimate if is_determined else Undetermined)(
        floor.value, max(0.0, floor.low), floor.high
    )
