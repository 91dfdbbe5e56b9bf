"""A median or a mean in a summary: its value, the runs that it leaves out, and the best cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import Comparison, clear_best
from metatransfer.analysis.stats.estimates import Estimate, Mean, mean
from metatransfer.schema import Measure


@dataclass(frozen=True, eq=False)
class Statistic:
    """Takes a measure's median or share in any of a table's cells, or else its mean."""

    measure: Measure
    is_mean: bool
    cells: Sequence[CellResults]

    @property
    def name(self) -> str:
        return "mean" if self.is_mean else self.measure.statistic

    def of(self, cell: CellResults) -> Estimate | Mean | None:
        return self._means.get(cell) if self.is_mean else cell.estimate(self.measure.name)

    def parts(self, cell: CellResults) -> dict[str, float | None]:
        """Return its numbers for a cell, by the names of their columns."""
        found, ends = self.of(cell), ("std",) if self.is_mean else ("low", "high")
        fields = {self.name: "value"} | {end: end for end in ends}
        numbers = {name: getattr(found, field, np.nan) for name, field in fields.items()}
        return {name: None if np.isnan(number) else number for name, number in numbers.items()}

    def gaps(self, cell: CellResults) -> list[str]:
        """Count the runs that did not fail, and yet have no value that this statistic can use."""
        is_null = np.isnan(cell.column(self.measure.name)) & ~cell.failed
        counts = {}
        if self.is_mean and (self.measure.budget or not cell.record.task):
            counts = {name: cell.outcomes[name] for name in ("censored", "wrong")}
            is_null &= ~cell.ended(*counts)
        if self.is_mean or not self.measure.budget:
            counts[f"have no {self.measure.name}"] = int(is_null.sum())
        return [f"{n:,} of {cell.finished:,} {words}" for words, n in counts.items() if n]

    def best(self, cells: Sequence[CellResults]) -> CellResults | None:
        """Return the best of some rivals, if it clearly beats each other one on the same SCMs.

        A mean that leaves out any run cannot be the best, nor a median that leaves out censored or
        wrong ones. A cell without the measure does not compete.
        """
        measure = self.measure
        rivals = [cell for cell in cells if cell.finished and len(cell.values(measure.name))]
        rivals = [cell for cell in rivals if not (cell.is_oracle or cell.is_yardstick)]
        if len(rivals) < 2 or not measure.better:
            return None
        if self.is_mean:
            whole = [cell for cell in rivals if not (cell.failed.any() or self.gaps(cell))]
            best = min(whole, key=lambda c: measure.sign * self._means[c].value, default=None)
        else:
            best = clear_best(rivals, measure.name)
            if best and np.isnan(best.ranked(measure.name))[best.ended("censored", "wrong")].any():
                return None
        contests = [Comparison(best, cell, measure) for cell in rivals if best and cell is not best]
        return best if all(each.is_better and each.shares_scms for each in contests) else None

    @cached_property
    def _means(self) -> dict[CellResults, Mean]:
        """Return the mean of each cell that has one. Times have none unless every run converged."""
        means = {}
        for cell in self.cells:
            values = cell.column(self.measure.name)
            has_value = ~np.isnan(values) & ~(cell.failed & bool(self.measure.better))
            if (has_value.all() or not self.measure.budget) and (found := mean(values[has_value])):
                means[cell] = found
        usual = float(np.median([each.std for each in means.values() if each.std > 0] or [0]))
        return {cell: replace(found, usual_std=usual) for cell, found in means.items()}
