"""Methods, arms and studies are compared in pairs, on the SCMs that they share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import has_mean
from metatransfer.analysis.cells.series import Series, position, swept_sizes
from metatransfer.analysis.laws.fitting.fit import Fit
from metatransfer.analysis.laws.fitting.law import Law, time_sample
from metatransfer.analysis.laws.fitting.likelihood import FreeFit
from metatransfer.analysis.stats.bootstrap import BootstrapDesign, align_draws
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.log_moments import of_draws
from metatransfer.analysis.stats.statistics import means
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import Measure

_Level = tuple[BootstrapDesign, Floats]
"""A cell's level is drawn as its mean, or for a time as its mean logarithm."""


@dataclass(frozen=True)
class Contrast:
    """A contrast says how a series differs from its reference.

    Attributes:
        sizes: The number of sizes at which both have a value.
        level: The ratio of typical times at those sizes, or another measure's difference of means.
        exponent: The difference of their exponents.
    """

    series: Series
    reference: Series
    sizes: int
    level: Estimate | None
    exponent: Estimate | None


def contrasts(
    compared: Sequence[Series], laws: Sequence[Law], measure: Measure
) -> Iterator[Contrast]:
    """Compare each series, for each of its keys, with the first that differs in that key alone.

    Series that differ in a size are not compared.
    """
    sizes = swept_sizes([cell for series in compared for cell in series.cells])
    fits = {law.series: law.fit for law in laws if law.exponent}
    levels = {series: _levels_by_size(series, measure) for series in compared}
    references: dict[object, Series] = {}
    for series in compared:
        for key in (key for key in series.group if key not in sizes):
            rest = frozenset(pair for pair in series.group.items() if pair[0] != key)
            reference = references.setdefault((key, rest), series)
            if reference is series:
                continue
            ours, theirs = levels[series], levels[reference]
            shared = [(ours[size], theirs[size]) for size in ours if size in theirs]
            exponent = _exponent_difference(fits.get(series), fits.get(reference))
            if shared or exponent:
                level = _level_difference(shared, measure)
                yield Contrast(series, reference, len(shared), level, exponent)


def _exponent_difference(a: Fit | None, b: Fit | None) -> Estimate | None:
    if not a or not b or not a.scale.is_like(b.scale):
        return None
    assert a.coefficients is not None and b.coefficients is not None
    draws = np.subtract(*align_draws(a.coefficients[:, 0], b.coefficients[:, 0]))
    design = a.sample.design + b.sample.design
    value, margin = float(draws[0]), float(design.margin(draws))
    margin = math.hypot(margin, _scatter_margin(a, b, design))
    return Estimate(value, value - margin, value + margin)


def _scatter_margin(a: Fit, b: Fit, design: BootstrapDesign) -> float:
    """Return what the scatter of the differences at shared sizes adds to their slope's margin."""
    is_same = (a.points[:, None] == b.points).all(axis=2) & np.outer(a.informative, b.informative)
    ours, theirs = np.nonzero(is_same)
    if len(ours) < 3:
        return 0.0
    centres = align_draws(a.saturated.centres[:, ours], b.saturated.centres[:, theirs])
    fit = replace(a.select(is_same.any(axis=1)), sample=of_draws(design, 1, np.subtract(*centres)))
    if fit.coefficients is None or fit.exponent is None:
        return 0.0
    of_runs = float(design.margin(fit.coefficients[:, 0]))
    return math.sqrt(max(0.0, (fit.exponent.high - fit.exponent.value) ** 2 - of_runs**2))


def _levels_by_size(series: Series, measure: Measure) -> dict[tuple[float, ...], _Level]:
    return {
        tuple(position(cell, axis) for axis in series.axes): _level(cell, measure)
        for cell in series.cells
        if (cell.estimate(measure.name) if measure.budget else has_mean(cell, measure.name))
    }


def _level(cell: CellResults, measure: Measure) -> _Level:
    if measure.budget:
        sample = time_sample(cell, measure.name)
        return cell.units.design, FreeFit.of(sample).centres[:, 0]
    return cell.units.design, means(cell.column(measure.name), cell.units)


def _level_difference(pairs: Sequence[tuple[_Level, _Level]], measure: Measure) -> Estimate | None:
    if not pairs:
        return None
    designs, draws = zip(*(level for pair in pairs for level in pair), strict=True)
    design = reduce(add, designs)
    interleaved = np.array(align_draws(*draws))
    difference = (interleaved[0::2] - interleaved[1::2]).mean(axis=0)
    return design.exp_estimate(difference) if measure.budget else design.estimate(difference)
