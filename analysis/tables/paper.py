"""A table to paste into a paper, in which rivals stand together and the best is bold."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np

from metatransfer.analysis.cells.caveats import (
    ONE_SEARCH_EACH,
    caveat,
    errors,
    has_one_search,
    with_caveat,
)
from metatransfer.analysis.cells.cells import SECONDS, CellResults, format_setting, group_by
from metatransfer.analysis.cells.comparisons import can_err
from metatransfer.analysis.cells.groups import ARM, STUDY, value_of, varying_keys
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.series import swept_settings
from metatransfer.analysis.cells.verdicts import Verdicts
from metatransfer.analysis.report.findings.warnings import ORACLE_NOTE
from metatransfer.analysis.stats.estimates import Estimate, percent
from metatransfer.analysis.tables.columns import key_entry
from metatransfer.analysis.tables.statistic import Statistic, statistics_note, warning_notes
from metatransfer.analysis.tables.table import Entry, Row, Table, align_rows
from metatransfer.names import list_in_words
from metatransfer.schema import Value

_ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}
_BOLD_NOTE = (
    "Bold: the best of the same settings, where paired permutation tests put it ahead of each, at "
    "5% over the whole study."
)


@dataclass(frozen=True)
class _Noted(Estimate):
    """An estimate is printed with counts of runs after it."""

    text: str

    def __str__(self) -> str:
        return self.text


class PaperTable:
    """Sorts one task's cells into groups of rivals, which agree in `keys`, and lays them out."""

    def __init__(
        self,
        cells: Sequence[CellResults],
        statistics: Sequence[Statistic],
        verdicts: Sequence[Verdicts],
    ) -> None:
        self.cells, self.statistics, self.verdicts = cells, statistics, verdicts
        method, varying = cells[0].task.method_setting, varying_keys(cells)
        is_row = any(cell.record.arm and method in cell.record.swept for cell in cells)
        by_method = not is_row and len({value_of(cell, method) for cell in cells}) > 1
        self.keys = [key for key in varying if key not in (STUDY, ARM, None if is_row else method)]
        self.heading = ARM if any(cell.record.arm for cell in cells) or not by_method else method
        self.names = {
            cell: (cell.record.arm or (format_setting(value_of(cell, method)) if by_method else ""))
            + (" (oracle)" if cell.is_oracle else "")
            for cell in cells
        }
        if STUDY in varying:
            self._tell_studies_apart()
        self.groups = list(group_by(cells, self._values).values())
        self.has_rivals = len(self.groups) < len(cells)
        judged = list(zip(statistics, verdicts, strict=True))
        self.best = {(s, s.best(rivals, each)) for rivals in self.groups for s, each in judged}

    def markdown(self) -> str:
        return self._layouts()[0].markdown(self._notes())

    def latex(self) -> str:
        """Write the first layout that fits a page, or else the one that comes nearest."""
        return min(self._layouts(), key=Table.overflow).latex(self._notes())

    def _values(self, cell: CellResults) -> tuple[Value, ...]:
        return tuple(value_of(cell, key) for key in self.keys)

    def _tell_studies_apart(self) -> None:
        """Give each study rows of its own if none meet. Else add it to each name that needs it."""
        groups = group_by(self.cells, self._values).values()
        if all(len({cell.study for cell in group}) == 1 for group in groups):
            self.keys.insert(0, STUDY)
            return
        for name, alike in group_by(self.cells, self.names.__getitem__).items():
            if not name or len({cell.study for cell in alike}) > 1:
                self.names |= {c: f"{name} ({c.study})" if name else str(c.study) for c in alike}

    def _layouts(self) -> list[Table]:
        """List the layouts from the widest to the tallest. Several measures have only one."""
        tables = [self._layout(len(self.keys))]
        if len(self.statistics) == 1:
            turned = range(len(self.keys)) if self.has_rivals else ()
            tables = [self._layout(None), *map(self._layout, turned), *tables]
        return tables

    def _layout(self, down: int | None) -> Table:
        """Give each rival a row for each value of the first `down` keys, or with None a column.

        The remaining keys make the columns, and if there are none, the measures do.
        """
        keys, across = self.keys[:down], self.keys[down:] if down is not None else []
        is_several, has_names = len(self.statistics) > 1, any(self.names.values())
        rows: dict[object, Row] = {}
        bold = set()
        for cell, statistic in product(chain(*self.groups), self.statistics):
            name, values, measure = self.names[cell], self._values(cell), statistic.measure
            row: Row = {words(key): key_entry(cell, key) for key in keys}
            if down is None:
                column = (name or statistic.name) + (" (arm)" if name in row else "")
            else:
                column = "\n".join(map(format_setting, values[down:]))
                column = column or words(measure.name) + _ARROWS[measure.better]
                label = with_caveat(name, [cell]) if is_several else name
                if label or has_names:
                    row["\n".join(map(words, across or [self.heading]))] = label
            place = values if down is None else (values[:down], name)
            entry = _entry(cell, statistic, "" if is_several else caveat([cell]))
            rows.setdefault(place, row)[column] = entry
            if (statistic, cell) in self.best:
                bold.add((list(rows).index(place), column))
        blocks = len(keys) if self.has_rivals and down is not None else 0
        return Table("arms", "", align_rows(list(rows.values())), (), bold, blocks)

    def _notes(self) -> list[str]:
        cells, first = self.cells, self.cells[0]
        measures = [statistic.measure for statistic in self.statistics]
        is_speed = any(can_err(cells, measure) for measure in measures)
        notes = [statistics_note(cells, self.statistics)]
        if fixed := [name for name in swept_settings(cells) if name not in varying_keys(cells)]:
            values = (f"{words(name)} = {format_setting(value_of(first, name))}" for name in fixed)
            notes.append(f"All have {list_in_words(values)}.")
        if unlike := self._unlike_columns():
            notes.append(f"Rivals also differ in {list_in_words(unlike)}.")
        if self.has_rivals and any(statistic.measure.better for statistic in self.statistics):
            notes.append(_BOLD_NOTE)
            if is_speed or SECONDS in measures:
                notes.append("A speed is not bold if it comes with clearly more errors.")
            fewest = max(each.fewest_pairs for each in self.verdicts)
            if any(0 < cell.finished < fewest for cell in cells):
                notes.append(f"With fewer than {fewest} runs, a lack of bold does not mean a tie.")
            if any(cell for _, cell in self.best) and has_one_search(cells):
                notes.append(ONE_SEARCH_EACH)
        if any(cell.is_yardstick for cell in cells):
            notes.append("The yardstick is told how the data are made, so it does not compete.")
        if any(cell.is_oracle for cell in cells):
            notes.append(f"{ORACLE_NOTE} It does not compete.")
        if is_speed or any(cell.outcomes["wrong"] for cell in cells):
            rivals = group_by([cell for cell in cells if cell.finished], self.names.__getitem__)
            notes += [errors(name, members) for name, members in rivals.items()]
        return notes + warning_notes(cells, self.statistics)

    def _unlike_columns(self) -> list[str]:
        """Return the columns of a user's table that follow the method, yet may be the problem's."""
        record = self.cells[0].record
        others = [] if record.task else [n for n in record.settings if n not in record.swept]
        return [n for n in others if any(len({value_of(c, n) for c in g}) > 1 for g in self.groups)]


def _entry(cell: CellResults, statistic: Statistic, failures: str) -> Entry:
    """Return a cell's statistic, with the count of each kind of run that has no value for it."""
    found: Entry = statistic.of(cell)
    counts = [failures, *statistic.gaps(cell)]
    if (wrong := cell.outcomes["wrong"]) and can_err([cell], statistic.measure):
        counts.append(f"{wrong:,} of {cell.finished:,} wrong")
    text = ", ".join(filter(None, dict.fromkeys(counts)))
    if found is None and statistic.measure.budget and cell.finished and not statistic.is_mean:
        found = f"{percent(np.isfinite(cell.ranked(statistic.measure.name)).mean())} converged"
    if text and isinstance(found, Estimate):
        return _Noted(found.value, found.low, found.high, f"{found} ({text})")
    return f"{found} ({text})" if found and text else found or text or None
