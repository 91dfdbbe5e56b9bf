"""Each form that a law can take gives the logarithm of the measure from those of the sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar

import numpy as np

from metatransfer.analysis.stats.survival import Floats

CONSTANT, POWER, WITH_FLOOR = "constant", "power", "power plus floor"
LOGARITHMIC, EXPONENTIAL, BROKEN, SUM = "logarithmic", "exponential", "broken", "sum"
WITH_LOGARITHM = "x^b log x"
# These limits and starts were chosen by hand.
_MIN_SIZES_BROKEN = 6
_STEP = 1e-6
_WIDTHS = (0.05, 0.2, 0.5, 1.0)
"""A break is first tried at these widths, in natural logarithms of the size."""
_WIDEST = 1.5
_FAR = 14.0
"""The logarithm of the ratio of two terms stops here, where one of them is as good as 0."""


def differentiate(
    function: Callable[[Floats], Floats], parameters: Floats
) -> tuple[Floats, Floats]:
    """Return the values [fits, n] at `parameters` [fits, p], and the derivatives [fits, p, n]."""
    count = parameters.shape[1]
    values = function(parameters[:, None] + _STEP * np.eye(count + 1, count, -1))
    return values[:, 0], (values[:, 1:] - values[:, :1]) / _STEP


@dataclass(frozen=True)
class Form:
    """A form describes cells at `points` [cells, axes], the logarithms of their sizes.

    Parameters are on axes whose 0 is the middle of the cells. The first is the level. Each further
    axis enters as a power, whose exponents are the last parameters, unless the form says otherwise.
    """

    name: ClassVar[str]
    profiled: ClassVar[int | None] = None
    """The parameter at this position is profiled, being too non-linear for the delta method."""
    points: Floats

    @cached_property
    def middle(self) -> Floats:
        return (self.points.min(axis=0) + self.points.max(axis=0)) / 2

    @cached_property
    def span(self) -> float:
        return float(np.ptp(self.points[:, 0]))

    def logs(self, parameters: Floats, points: Floats | None = None) -> Floats:
        """Return the law's logarithm [..., points] under `parameters` [..., p]."""
        axes = ((self.points if points is None else points) - self.middle).T
        return self._logs(np.moveaxis(parameters, -1, 0)[..., None], axes)

    def linearise(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the logarithms [fits, points], and their derivatives [fits, p, points]."""
        return differentiate(self.logs, parameters)

    def starts(self, centres: Floats, exponents: Floats) -> Floats:
        """Return first guesses [starts, p], from rough `centres` and a power law's `exponents`."""
        shapes = self._starts(float(exponents[0]))
        starts = [(0.0, *shape, *exponents[1:]) for shape in shapes]
        return self._set_level(np.array(starts), centres)

    def bounds(self) -> dict[int, tuple[float, float]]:
        """Return the range of each parameter that has one, by its position."""
        return {}

    def _set_level(self, starts: Floats, centres: Floats) -> Floats:
        starts[:, 0] += (centres - self.logs(starts)).mean(axis=1)
        return starts

    def _logs(self, parameters: Floats, axes: Floats) -> Floats:
        level, *rest = parameters
        for axis in axes[:0:-1]:
            level = level + rest.pop() * axis
        return level + self._shape(axes[0], *rest)

    def _shape(self, u: Floats, *parameters: Floats) -> Floats:
        """Return the logarithm along the first axis, up to a constant."""
        return 0 * u

    def _starts(self, slope: float) -> list[tuple[float, ...]]:
        """Return first guesses at the parameters of `_shape`."""
        return [()]

    def _linear(self, u: Floats) -> Floats:
        """Return the size itself, scaled to run from 0 to 1 over the cells."""
        return np.expm1(u + self.span / 2) / np.expm1(self.span)


class Constant(Form):
    name = CONSTANT


class Logarithmic(Form):
    """The law is a + b log x, whose parameter is the logarithm of its rise over the cells."""

    name = LOGARITHMIC

    def _shape(self, u: Floats, *parameters: Floats) -> Floats:
        share = u / self.span + 0.5
        return np.log((1 - share + np.exp(parameters[0]) * share).clip(np.exp(-_FAR)))

    def _starts(self, slope: float) -> list[tuple[float, ...]]:
        return [(slope * self.span,)]

    def bounds(self) -> dict[int, tuple[float, float]]:
        return {1: (-_FAR, _FAR)}


class Power(Form):
    name = POWER

    def _shape(self, u: Floats, *parameters: Floats) -> Floats:
        return parameters[0] * u

    def _starts(self, slope: float) -> list[tuple[float, ...]]:
        return [(slope,)]


class WithLogarithm(Power):
    """The law is a x^b log x, which needs sizes above 1."""

    name = WITH_LOGARITHM

    def _shape(self, u: Floats, *parameters: Floats) -> Floats:
        return parameters[0] * u + np.log(u + self.middle[0])


class WithFloor(Form):
    """The law is c + a x^b, whose parameters are b and the logarithm of a x^b / c in the middle."""

    name = WITH_FLOOR

    def _shape(self, u: Floats, *parameters: Floats) -> Floats:
        slope, ratio = parameters
        return np.logaddexp(0, slope * u + ratio)

    def _starts(self, slope: float) -> list[tuple[float, ...]]:
        return [(slope, 3.0), (2 * slope, 0.0), (float(np.sign(slope)), -2.0)]

    def bounds(self) -> dict[int, tuple[float, float]]:
        return {2: (-_FAR, _FAR)}


class Exponential(Form):
    name = EXPONENTIAL

    def _shape(self, u: Floats, *parameters: Floats) -> Floats:
        return parameters[0] * self._linear(u)

    def _starts(self, slope: float) -> list[tuple[float, ...]]:
        return [(slope * self.span,)]


class Broken(Form):
    """The law is a x^b (1 + (x / d)^(1/f))^((c - b) f): its slope turns from b to c at d.

    The parameters are b, c, log d and log f, the turn's width. Two sizes lie on each side of d.
    """

    name = BROKEN
    profiled = 4

    def _shape(self, u: Floats, *parameters: Floats) -> Floats:
        before, after, position, log_width = parameters
        width = np.exp(log_width)
        return before * u + (after - before) * width * np.logaddexp(0, (u - position) / width)

    def _starts(self, slope: float) -> list[tuple[float, ...]]:
        positions = np.linspace(*self.bounds()[3], 12)
        widths = np.unique(np.log(_WIDTHS).clip(*self.bounds()[4]))
        return [(slope, slope, *bend) for bend in product(positions, widths)]

    def starts(self, centres: Floats, exponents: Floats) -> Floats:
        """Give each start its least-squares slopes, since the form is linear at a given break."""
        starts = super().starts(centres, exponents)
        logs, derivatives = self.linearise(starts)
        steps = np.linalg.pinv(derivatives.transpose(0, 2, 1), 1e-6) @ (centres - logs)[..., None]
        return starts + steps[..., 0]

    def bounds(self) -> dict[int, tuple[float, float]]:
        sizes = np.unique(self.points[:, 0]) - self.middle[0]
        widest = np.clip(self.span / 4, _WIDTHS[1], _WIDEST)
        return {3: (sizes[1], sizes[-2]), 4: (np.log(_WIDTHS[0]), np.log(widest))}

    def lone_end(self, parameters: Floats) -> str | None:
        """Return "smallest" or "largest" if that size alone lies beyond the break."""
        low, high = self.bounds()[3]
        return "smallest" if parameters[3] <= low else "largest" if parameters[3] >= high else None


class Sum(Form):
    """The law is E + A x^a + B y^b, whose parameters are log A, log B/A, log E/A, a and b."""

    name = SUM

    def _logs(self, parameters: Floats, axes: Floats) -> Floats:
        level, second, floor, *slopes = parameters
        terms = (slopes[0] * axes[0], second + slopes[1] * axes[1], floor)
        return level + np.log(sum(np.exp(term.clip(-300, 300)) for term in terms))

    def starts(self, centres: Floats, exponents: Floats) -> Floats:
        shapes = product((-1.5, 0, 1.5), ((-2, 2), (1, 4), (2, 8)))
        starts = [(0.0, second, floor, *(factor * exponents)) for second, (floor, factor) in shapes]
        return self._set_level(np.array(starts), centres)

    def bounds(self) -> dict[int, tuple[float, float]]:
        return {1: (-_FAR, _FAR), 2: (-_FAR, _FAR)}


def candidate_forms(points: Floats, observed: Floats) -> list[Form]:
    """Return the forms to compare on cells at `points`, of which those at `observed` have data."""
    is_possible = {BROKEN: len(set(observed[:, 0])) >= _MIN_SIZES_BROKEN, SUM: points.shape[1] > 1}
    is_possible[WITH_LOGARITHM] = points[:, 0].min() > 0
    kinds = WithLogarithm, Constant, Logarithmic, Power, WithFloor, Exponential, Broken, Sum
    return [kind(points) for kind in kinds if is_possible.get(kind.name, True)]
