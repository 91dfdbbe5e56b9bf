"""Every column that a table of cells can have. Each such table is a choice among them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.cells.caveats import caveat
from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.comparisons import yardstick_multiples
from metatransfer.analysis.cells.groups import ARM, value_of
from metatransfer.analysis.cells.labels import setting_label
from metatransfer.analysis.cells.quantities import controls_of
from metatransfer.analysis.stats.estimates import Estimate, Percent, format_number
from metatransfer.analysis.tables.table import Entry, Row
from metatransfer.schema import Value

CAVEATS = "caveats"
"""A table has this column if any of its cells has a caveat."""
Named = dict[str, list[Entry]]
"""This maps headings to columns. A table joins several with `|`, and passes them to `rows_of`."""


def rows_of(columns: Named, count: int) -> list[Row]:
    return [{name: column[row] for name, column in columns.items()} for row in range(count)]


@dataclass(frozen=True)
class Columns:
    """Makes columns with an entry for each cell. A function `heading` gets a column's name."""

    cells: Sequence[CellResults]

    def each(self, heading: str, entry: Callable[[CellResults], Entry]) -> Named:
        return {heading: list(map(entry, self.cells))}

    def labels(self, heading: str) -> Named:
        return self.each(heading, lambda cell: cell.label() or "all")

    def keys(self, keys: Sequence[str]) -> Named:
        """Return the study, the arm or a setting for each key."""
        return {setting_label(key): [key_entry(c, key) for c in self.cells] for key in keys}

    def runs(self) -> Named:
        return self.each("runs", lambda cell: cell.finished)

    def progress(self) -> Named:
        """Return the number of runs, or how far an unfinished cell has come."""
        return self.each("runs", _progress)

    def outcome_counts(self, outcomes: Sequence[str]) -> Named:
        return {name: [cell.outcomes[name] for cell in self.cells] for name in outcomes}

    def outcome_shares(
        self,
        outcomes: Sequence[str],
        heading: Callable[[str], str],
        entry: Callable[[float], Entry],
    ) -> Named:
        return {
            heading(name): [
                entry(cell.outcomes[name] / cell.finished) if cell.finished else None
                for cell in self.cells
            ]
            for name in outcomes
        }

    def estimates(self, heading: str, measure: str) -> Named:
        """Return a measure's median or share, with its interval."""
        return self.each(heading, lambda cell: cell.estimate(measure))

    def centres(self, measures: Sequence[str], heading: Callable[[str], str] = str) -> Named:
        """Return each measure's median or share, without its interval."""
        estimates = {name: [cell.estimate(name) for cell in self.cells] for name in measures}
        return {heading(n): [e.value if e else None for e in estimates[n]] for n in measures}

    def caveats(self, *measures: str) -> Named:
        """Return the counts of runs without a result or a value, if any cell has one."""
        texts = (caveat([cell], *measures, with_controls=True) or None for cell in self.cells)
        return if_filled(CAVEATS, texts)

    def multiples(self, among: Sequence[CellResults]) -> Named:
        """Return the multiples of any yardstick `among` a list that begins with these cells."""
        return if_filled("× yardstick", yardstick_multiples(among)[: len(self.cells)])

    def false_decisions(
        self, heading: Callable[[str], str], entry: Callable[[Estimate], Entry] = Percent.of
    ) -> Named:
        """Return the share of false decisions under each control."""
        return {
            heading(control): [
                entry(share) if (share := cell.false_decisions.get(control)) else None
                for cell in self.cells
            ]
            for control in controls_of(self.cells)
        }

    def floors(self) -> Named:
        return if_filled("floor", map(_floors, self.cells))

    def tuned(self, heading: Callable[[str], str] = str) -> Named:
        """Return every search's optimum of each searched setting, with a star for an edge."""
        return {heading(n): [c.tuned(n) or None for c in self.cells] for n in self._searched}

    def winning_settings(self) -> Named:
        """Return the winner with the median score, since a mean of winners was never tried."""
        winners = list(map(_median_winner, self.cells))
        return {f"best_{name}": [each.get(name) for each in winners] for name in self._searched}

    @property
    def _searched(self) -> Iterable[str]:
        return dict.fromkeys(name for cell in self.cells for name in cell.space)


def if_filled(heading: str, entries: Iterable[Entry]) -> Named:
    column = list(entries)
    return {heading: column} if any(entry is not None for entry in column) else {}


def key_entry(cell: CellResults, key: str) -> Entry:
    if key not in cell.record.settings and not value_of(cell, key):
        return None
    oracle = " (oracle)" if key == ARM and cell.is_oracle else ""
    return format_setting(value_of(cell, key)) + oracle


def _median_winner(cell: CellResults) -> dict[str, Value]:
    if not cell.winners:
        return {}
    by_score = np.argsort(cell.winning_scores, kind="stable")
    return cell.winners[int(by_score[(len(by_score) - 1) // 2])]


def _floors(cell: CellResults) -> Entry:
    if len(set(cell.floors)) > 1:
        return "; ".join(map(format_number, cell.floors))
    return next(iter(cell.floors), None)


def _progress(cell: CellResults) -> int | str:
    if len(cell.trials) < cell.planned_trials:
        return f"trial {len(cell.trials)} of {cell.planned_trials}"
    if cell.is_tuning:
        return "racing"
    done = cell.finished
    return done if done == cell.planned_runs else f"{done} of {cell.planned_runs}"
