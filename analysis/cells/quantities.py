"""What a figure can show of each cell, as one estimate with its interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import measure_label, setting_label
from metatransfer.analysis.laws.fitting.screening import MAX_LOST
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.estimates import Estimate, Percent, Undetermined, share
from metatransfer.analysis.stats.log_moments import means, of_means
from metatransfer.schema import Measure


@dataclass(frozen=True)
class Quantity:
    """An estimate for each cell.

    Attributes:
        label: For the axis.
        statistic: What the estimate is, for its text on hover.
        measure: The column of `runs` that it summarises, if it is one.
    """

    label: str
    statistic: str
    of: Callable[[CellResults], Estimate | None]
    measure: Measure | None = None
    is_share: bool = False
    is_of_controls: bool = False

    @property
    def is_time(self) -> bool:
        return bool(self.measure and self.measure.budget)

    @property
    def names(self) -> list[str]:
        """The name of its measure, if it has one."""
        return [self.measure.name] if self.measure else []

    def beyond_budget(self, cell: CellResults) -> float | None:
        """The budget, where over half of a cell's runs outlast it, and so the median does."""
        if not (self.measure and self.measure.budget and cell.finished):
            return None
        times = cell.times(self.measure.name)
        return float(times.limits[times.censored].min()) if times.censored.mean() > 0.5 else None

    def extent(self, cell: CellResults, estimate: Estimate) -> tuple[float, float]:
        """The ends of an interval. One that the data do not bound is put at the furthest run."""
        reach = [estimate.value]
        if self.measure and not (math.isfinite(estimate.low) and math.isfinite(estimate.high)):
            values = cell.ranked(self.measure.name)
            if self.measure.budget:
                values = np.where(np.isinf(values), cell.times(self.measure.name).limits, values)
            reach += values[np.isfinite(values)].tolist()
        low = estimate.low if math.isfinite(estimate.low) else min(reach)
        return low, estimate.high if math.isfinite(estimate.high) else max(reach)


def median_of(measure: Measure) -> Quantity:
    """A measure's median over the runs, or its share if it is true or false."""

    def estimate(cell: CellResults) -> Estimate | None:
        found = cell.estimate(measure.name)
        if found and found.high == -found.low == math.inf:
            return Undetermined(found.value, found.low, found.high)
        return Percent.of(found) if measure.kind == "bool" else found

    is_share = measure.kind == "bool"
    label = measure_label(measure) if is_share else f"median {measure_label(measure)}"
    return Quantity(label, measure.statistic, estimate, measure, is_share)


def mean_of(measure: Measure) -> Quantity:
    """What a law passes through, unless the measure is a time."""

    def estimate(cell: CellResults) -> Estimate | None:
        values = cell.ranked(measure.name)
        if not np.isfinite(values).any() or cell.lost(measure.name).mean() > MAX_LOST:
            return None
        if moments := of_means(values, cell.units):
            return moments.design.exp_estimate((moments.sums / moments.counts)[:, 0])
        return cell.units.design.estimate(means(values, cell.units))

    return Quantity(f"mean {measure_label(measure)}", "mean", estimate, measure)


def share_of(outcome: str) -> Quantity:
    """The share of the runs that ended so."""

    def estimate(cell: CellResults) -> Estimate | None:
        return Percent.of(share(cell.column("status") == OUTCOMES.index(outcome)))

    return Quantity(f"runs {outcome}", f"runs {outcome}", estimate, is_share=True)


def false_decisions(control: str) -> Quantity:
    def estimate(cell: CellResults) -> Estimate | None:
        return Percent.of(cell.false_decisions.get(control))

    statistic = f"false decisions, {control}"
    return Quantity("false decisions", statistic, estimate, is_share=True, is_of_controls=True)


def controls_of(cells: Sequence[CellResults]) -> list[str]:
    return list(dict.fromkeys(name for cell in cells for name in cell.false_decisions))


def optimum_of(setting: str) -> Quantity:
    """The geometric mean of the searches' winners, from the least of them to the greatest."""

    def estimate(cell: CellResults) -> Estimate | None:
        if not (cell.winners and setting in cell.winners[0]):
            return None
        optima = cell.optima(setting)
        centre = np.exp(np.log(optima).mean()) if optima.min() > 0 else optima.mean()
        return Estimate(float(centre), float(optima.min()), float(optima.max()))

    return Quantity(f"best {setting_label(setting)}", "winners", estimate)
