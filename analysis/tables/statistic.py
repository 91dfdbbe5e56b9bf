"""A median or a mean in a summary: its value, the runs that it leaves out, and the best cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.comparisons import Comparison
from metatransfer.analysis.cells.labels import measure_label
from metatransfer.analysis.cells.verdicts import Verdicts
from metatransfer.analysis.report.findings.warnings import cell_warnings
from metatransfer.analysis.stats.estimates import Estimate, Mean, mean
from metatransfer.analysis.tables.columns import Named
from metatransfer.names import list_in_words
from metatransfer.schema import Measure

_MEAN_NOTE = "A mean leaves out the runs that failed or have no value, and is then never bold."
_TIME_NOTE = "Times have no mean unless every run converged."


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

    def numbers(self, prefix: str) -> Named:
        """Return a column for its value in each cell, and one for each number beside that."""
        found, ends = list(map(self.of, self.cells)), ["std"] if self.is_mean else ["low", "high"]
        return {
            prefix + name: [None if np.isnan(x := getattr(f, field, np.nan)) else x for f in found]
            for name, field in zip([self.name, *ends], ["value", *ends], strict=True)
        }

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

    def best(self, cells: Sequence[CellResults], verdicts: Verdicts) -> CellResults | None:
        """Return the best of some rivals, if it clearly beats each other one on the same SCMs.

        A mean that is infinite or leaves out any run cannot be the best, nor a median that leaves
        out censored or wrong ones. A cell without the measure does not compete.
        """
        measure = self.measure
        rivals = [cell for cell in cells if cell.finished and len(cell.values(measure.name))]
        rivals = [cell for cell in rivals if not (cell.is_oracle or cell.is_yardstick)]
        if len(rivals) < 2 or not measure.better:
            return None
        if self.is_mean:
            whole = [c for c in rivals if not (c.lost(measure.name).any() or self.gaps(c))]
            best = min(whole, key=lambda c: measure.sign * self._means[c].value, default=None)
        else:
            best = verdicts.best(rivals)
            if best and np.isnan(best.ranked(measure.name))[best.ended("censored", "wrong")].any():
                return None
        contests = [Comparison(best, cell, measure) for cell in rivals if best and cell is not best]
        wins = (c.shares_scms and verdicts.cell_beats(c.cell, c.reference) for c in contests)
        return best if all(wins) else None

    @cached_property
    def _means(self) -> dict[CellResults, Mean]:
        """Return the mean of each cell that has one. Times have none unless every run converged."""
        means = {}
        for cell in self.cells:
            values = cell.column(self.measure.name)
            has_value = ~np.isnan(values) & ~cell.failed
            if (has_value.all() or not self.measure.budget) and (found := mean(values[has_value])):
                means[cell] = found
        usual = float(np.median([each.std for each in means.values() if each.std > 0] or [0]))
        return {cell: replace(found, usual_std=usual) for cell, found in means.items()}


def statistics_note(cells: Sequence[CellResults], statistics: Sequence[Statistic]) -> str:
    """Say what the entries are, and of how many runs."""
    fewest, most = min(cell.finished for cell in cells), max(cell.finished for cell in cells)
    runs = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    parts = [
        f"{name} {list_in_words(measure_label(each.measure) for each in alike)}"
        for name, alike in group_by(statistics, lambda statistic: statistic.name).items()
    ]
    fresh = " on fresh SCMs" if cells[0].record.task else ""
    spread = "± one standard deviation" if statistics[0].is_mean else "with 95% intervals"
    return f"The {', and the '.join(parts)} of {runs} run{'s' * (most != 1)}{fresh}, {spread}."


def warning_notes(cells: Sequence[CellResults], statistics: Sequence[Statistic]) -> list[str]:
    """Return the cells' warnings, and say what a mean does with runs that have no value."""
    means = [statistic for statistic in statistics if statistic.is_mean]
    partial = [each for each in means if any(c.failed.any() or each.gaps(c) for c in cells)]
    notes = dict.fromkeys(_TIME_NOTE if each.measure.budget else _MEAN_NOTE for each in partial)
    return [*notes, *map(str, cell_warnings(cells, of_medians=not means))]
