"""A prediction averages over these shapes, each with a prior weight and a prior on its parameters.

Sizes are given as `offsets` [points, axes], the logarithms of their ratios to the largest ones.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import logaddexp
from scipy.special import ndtri

from metatransfer.analysis.laws.fitting.forms import Broken, Exponential, Form, Logarithmic, Power
from metatransfer.analysis.stats.survival import Floats


@dataclass(frozen=True)
class Weights:
    """The shapes have these prior weights. `levelling` nears a limit, and `leaving` moves off one.

    A constant, a logarithm and an exponential each have the weight `rare`.
    """

    power: float
    leaving: float
    levelling: float = 0
    broken: float = 0
    rare: float = 0


# The priors of what improves were chosen on the rows of `benchmarks/outside.py` that are not held
# out, and those of what grows by hand. A pair is the mean and the deviation of a logarithm.
IMPROVING = Weights(power=1.3, leaving=0.02, levelling=1, broken=0.03, rare=0.01)
GROWING = Weights(power=1, leaving=0.7, levelling=0.15, broken=0.5, rare=0.1)
OF_TIMES = Weights(power=1, leaving=1)
"""A time is a fixed overhead, plus work that grows as a power."""
_FADING = ((-1.1, 0.45), (-0.85, 0.9))
"""A fading term has this exponent, and this ratio to the limit at the largest size."""
_FADING_IN_ODDS = ((-0.7, 0.45), (0.1, 0.9))
_RISING = ((0.0, 0.5), (2.0, 2.0))
_FLAT_START, _NO_FLAT_START = (-1.0, 3.0), (-30, 0)
_CEILING = (2.5, 1.3)
"""A share levels off at these odds, which put it between 49% and 99%."""
_PRODUCT = 0.6
_SLOPE = 1.5
_NODES, _NODE_WIDTH, _TAILS = 32, 0.6, 1.7
_BREAKS = 16


@dataclass(frozen=True)
class Shape:
    """A shape's prior is a mixture of normal ones, each narrow enough for it to be nearly linear.

    Attributes:
        logs: The logarithm up to a level, from parameters [..., p] and offsets.
        means, deviations: [nodes, p], the normal distributions of the mixture.
        level: The mean and the deviation of the level, if anything is known of it.
    """

    logs: Callable[[Floats, Floats], Floats]
    weight: float
    means: Floats
    deviations: Floats
    level: tuple[float, float] | None = None


def shapes(cells: Floats, slopes: Floats, weights: Weights, is_share: bool) -> Iterator[Shape]:
    """Yield the shapes for the offsets `cells`, through which a power law has these `slopes`."""
    axes, trend = len(slopes), 1 if slopes.sum() > 0 else -1
    flat, widths = np.zeros((1, axes)), np.full((1, axes), _SLOPE)
    power = partial(_of_form, Power(cells), np.arange(axes))
    yield Shape(power, weights.power, flat, widths)
    yield Shape(power, weights.rare, flat, 0 * widths)

    for side, weight in ((-trend, weights.levelling), (trend, weights.leaving)):
        signs = np.where(side * slopes > 0, 1, -1)
        fading, fades = _FADING_IN_ODDS if is_share else _FADING, (signs < 0).all()
        exponents, ratios = zip(*(_RISING if sign > 0 else fading for sign in signs), strict=True)
        prior = np.array([*exponents, *ratios, _FLAT_START if fades else _NO_FLAT_START]).T
        level = _CEILING if is_share and fades and side < 0 else None
        logs = partial(_with_limit, side, signs, cells.min(axis=0))
        yield Shape(partial(logs, False), weight, *_nodes(prior, _NODES * axes), level)
        if axes > 1:
            yield Shape(partial(logs, True), weight * _PRODUCT, *_nodes(prior, _NODES // 2), level)

    for order in (np.roll(np.arange(axes), shift) for shift in range(axes)):
        points, (slope, *others) = cells[:, order], slopes[order]
        if len(sizes := np.unique(points[:, 0])) < 3:
            continue
        span, count = -sizes[0], _BREAKS // axes
        rises = np.array([[slope * span, *others]])
        for kind in (Exponential, Logarithmic):
            logs = partial(_of_form, kind(points), order)
            yield Shape(logs, weights.rare / axes, rises, widths * [span, 1][:axes])
        # Cells say too little of a break in a long gap before an outermost size.
        first, last = max(sizes[0], sizes[1] - 0.7), min(0, sizes[-2] + 0.35)
        step, width = (last - first) / count, _SLOPE * abs(slopes).sum()
        places = span / 2 + first + step * (np.arange(count) + 0.5)
        means = np.array([[slope, slope, at, i % 2 - 1.8, *others] for i, at in enumerate(places)])
        deviations = np.tile([width, width, step, 0.5, width][: 3 + axes], (count, 1))
        logs = partial(_of_form, Broken(points), order)
        yield Shape(logs, weights.broken / axes, means, deviations)


def _nodes(prior: Floats, count: int) -> tuple[Floats, Floats]:
    """Spread narrow normal distributions evenly over a wide one. A few go further, as its tails."""
    means, deviations = prior
    steps = np.sqrt([2, 3, 5, 7, 11][: len(means)])
    normal = ndtri((0.5 + np.arange(1, count // 2 + 1)[:, None] * steps) % 1)
    normal = np.vstack([normal, -normal]) / np.sqrt((normal**2).mean(axis=0))
    widths = deviations * np.where(np.arange(count) % 8 == 7, _TAILS, 1)[:, None]
    return means + normal * widths * np.sqrt(1 - _NODE_WIDTH**2), widths * _NODE_WIDTH


def _of_form(form: Form, order: np.ndarray, parameters: Floats, offsets: Floats) -> Floats:
    return form.logs(np.insert(parameters, 0, 0, axis=-1), offsets[:, order])


def _with_limit(
    side: int, signs: Floats, smallest: Floats, multiply: bool, parameters: Floats, offsets: Floats
) -> Floats:
    """Return the logarithm of (1 + t) / (1 + t / h), times `side`.

    The term t is A x^a + B y^b, or A x^a y^b. It stops counting at h, which gives the flat start of
    a model that guesses. The parameters are the logarithms of |a|, |b|, A, B, and of about t / h at
    the `smallest` sizes.
    """
    exponents, ratios, start = np.split(parameters[..., None, :], [len(signs), -1], axis=-1)
    powers = signs * np.exp(exponents) * np.vstack([smallest, offsets])
    terms = ratios[..., 0] + powers.sum(-1) if multiply else logaddexp.reduce(ratios + powers, -1)
    height = logaddexp(0, terms[..., :1] - start[..., 0])
    logs: Floats = logaddexp(0, terms) - logaddexp(0, terms - height)
    return side * logs[..., 1:]
