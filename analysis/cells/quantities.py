"""What a figure can show of each cell, as one estimate with its interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import measure_label, setting_label
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.results.search_records import Range
from metatransfer.analysis.stats.estimates import Estimate, Percent, Undetermined, share
from metatransfer.schema import Measure


@dataclass(frozen=True)
class Quantity:
    """Gives an estimate for any cell, and the words that go with it.

    Attributes:
        label: The text on the axis.
        statistic: What the estimate is, as a point says it on hover.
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
        """Return the name of its measure, if it has one, as the arguments of a caveat."""
        return [self.measure.name] if self.measure else []

    def by_cell(self, cells: Sequence[CellResults]) -> dict[CellResults, Estimate]:
        """Return the estimate of each cell that has one."""
        return {cell: estimate for cell in cells if (estimate := self.of(cell))}

    def beyond_budget(self, cell: CellResults) -> float | None:
        """Return the budget if over half of a cell's runs outlast it, so that the median does."""
        if not (self.measure and self.measure.budget and cell.finished):
            return None
        times = cell.times(self.measure.name)
        return float(times.limits[times.censored].min()) if times.censored.mean() > 0.5 else None

    def extent(self, cell: CellResults, estimate: Estimate) -> tuple[float, float]:
        """Return an interval's ends. One that the data do not bound is put at the furthest run."""
        reach = [estimate.value]
        if self.measure and not (math.isfinite(estimate.low) and math.isfinite(estimate.high)):
            values = cell.ranked(self.measure.name)
            if self.measure.budget:
                values = np.where(np.isinf(values), cell.times(self.measure.name).limits, values)
            reach += values[np.isfinite(values)].tolist()
        low = estimate.low if math.isfinite(estimate.low) else min(reach)
        return low, estimate.high if math.isfinite(estimate.high) else max(reach)


def median_of(measure: Measure) -> Quantity:
    """Return the quantity that is a measure's median, or its share if it is true or false."""

    def estimate(cell: CellResults) -> Estimate | None:
        found = cell.estimate(measure.name)
        if found and found.high == -found.low == math.inf:
            return Undetermined(found.value, found.low, found.high)
        return Percent.of(found) if measure.kind == "bool" else found

    is_share = measure.kind == "bool"
    label = measure_label(measure) if is_share else f"median {measure_label(measure)}"
    return Quantity(label, measure.statistic, estimate, measure, is_share)


def share_of(outcome: str) -> Quantity:
    """Return the quantity that is the share of the runs with one outcome."""
    label = f"runs {outcome}"
    return Quantity(label, label, lambda c: Percent.of(share(c.ended(outcome))), is_share=True)


def false_decisions(control: str) -> Quantity:
    """Return the quantity that is the share of false decisions under a control."""

    def estimate(cell: CellResults) -> Estimate | None:
        return Percent.of(cell.false_decisions.get(control))

    statistic = f"false decisions, {control}"
    return Quantity("false decisions", statistic, estimate, is_share=True, is_of_controls=True)


def false_share_column(control: str) -> str:
    """Return the name that `summary` and `plot` give to a control's false decisions."""
    return f"false_share_{control.replace(' ', '_')}"


def controls_of(cells: Sequence[CellResults]) -> list[str]:
    return list(dict.fromkeys(name for cell in cells for name in cell.false_decisions))


def optimum_of(setting: str) -> Quantity:
    """Return the quantity that is the geometric mean of the searches' winners, with their range."""

    def estimate(cell: CellResults) -> Estimate | None:
        if not len(optima := cell.optima(setting)):
            return None
        centre = np.exp(np.log(optima).mean()) if optima.min() > 0 else optima.mean()
        return Estimate(float(centre), float(optima.min()), float(optima.max()))

    return Quantity(f"best {setting_label(setting)}", "winners", estimate)


def summary_quantities(cells: Sequence[CellResults]) -> dict[str, Quantity]:
    """Return the shares and the winning settings of `summary`, by the names of their columns."""
    ranges = [n for cell in cells for n, span in cell.space.items() if isinstance(span, Range)]
    return {
        **{f"{outcome}_share": share_of(outcome) for outcome in OUTCOMES},
        **{false_share_column(name): false_decisions(name) for name in controls_of(cells)},
        **{f"best_{name}": optimum_of(name) for name in ranges},
    }
