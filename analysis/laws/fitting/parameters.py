"""A fitted form's parameters are turned into those that people quote, with their intervals."""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np

from metatransfer.analysis.laws.fitting.forms import BROKEN, SUM, WITH_FLOOR
from metatransfer.analysis.laws.fitting.models import Model
from metatransfer.analysis.stats.estimates import (
    WIDEST_RATIO,
    Estimate,
    Undetermined,
    from_logarithms,
)
from metatransfer.analysis.stats.survival import Floats

_WIDEST_SLOPE = 5.0
"""A slope's interval determines nothing if it is wider than this. It was chosen by hand."""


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
    quote = {WITH_FLOOR: _of_floor, BROKEN: _of_broken, SUM: _of_sum}.get(model.form.name)
    return quote(model) if quote else None


def _of_floor(model: Model) -> Parameters:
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


def _of_broken(model: Model) -> Parameters:
    level, before, after, position, _, *other = model.parameters
    middle = model.form.middle
    log_coefficient = level - (after - before) * position - np.dot([after, *other], middle)
    size = from_logarithms(*astuple(_estimate(model, lambda p: middle[0] + p[3])))
    slopes = _slope(model, 1), _slope(model, 2)
    return Parameters(slopes[1], float(log_coefficient), None, size, *slopes)


def _of_sum(model: Model) -> Parameters:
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
