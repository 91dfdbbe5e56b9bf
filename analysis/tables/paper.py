"""A table to paste into a paper, in which rivals stand together and the best is bold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.cells.caveats import caveat, with_caveat
from metatransfer.analysis.cells.cells import CellResults, format_setting, group_by
from metatransfer.analysis.cells.groups import ARM, STUDY, value_of, varying_keys
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.series import swept_settings
from metatransfer.analysis.report.findings.warnings import ORACLE_NOTE, cell_warnings
from metatransfer.analysis.stats.estimates import Estimate, Mean, percent
from metatransfer.analysis.tables.statistic import Statistic
from metatransfer.analysis.tables.table import Entry, Row, Table
from metatransfer.names import list_in_words
from metatransfer.schema import Value

_ARROWS = {"lower": " ↓", "higher": " ↑", None: ""}
_BOLD_NOTE = "Bold: the best {}, where a sign test at 5% puts it ahead of each other one."
_MEAN_NOTE = "A mean leaves out the runs that gave no value, and is then never bold."
_TIME_NOTE = "Times have no mean unless every run converged."


class _Grid:
    """Sorts one task's cells into groups of rivals, which agree in the `keys`, and names each."""

    def __init__(self, cells: Sequence[CellResults]) -> None:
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
            self._tell_studies_apart(cells)
        self.groups = group_by(cells, self._values)

    def row(self, cell: CellResults) -> Row:
        return {
            words(key): None if value is None else format_setting(value)
            for key, value in zip(self.keys, self._values(cell), strict=True)
        }

    def _values(self, cell: CellResults) -> tuple[Value, ...]:
        return tuple(value_of(cell, key) for key in self.keys)

    def _tell_studies_apart(self, cells: Sequence[CellResults]) -> None:
        """Give each study rows of its own if none meet. Else add it to each name that needs it."""
        if all(len({c.study for c in met}) == 1 for met in group_by(cells, self._values).values()):
            self.keys.insert(0, STUDY)
            return
        for name, namesakes in group_by(cells, self.names.__getitem__).items():
            if not name or len({cell.study for cell in namesakes}) > 1:
                self.names |= {
                    c: f"{name} ({c.study})" if name else str(c.study) for c in namesakes
                }


def paper_table(cells: Sequence[CellResults], statistics: Sequence[Statistic]) -> Table:
    """Tabulate one task. Rivals are columns for one measure, and rows of a block for several."""
    grid, rows, bold = _Grid(cells), list[Row](), set()
    taken = list(map(words, grid.keys))
    columns = {cell: name or statistics[0].name for cell, name in grid.names.items()}
    columns = {cell: f"{name} (arm)" if name in taken else name for cell, name in columns.items()}
    labels = {cell: with_caveat(name, [cell]) for cell, name in grid.names.items()}
    for rivals in grid.groups.values():
        best = {statistic: statistic.best(rivals) for statistic in statistics}
        if len(statistics) == 1:
            entries = {columns[c]: _entry(c, statistics[0], caveat([c])) for c in rivals}
            bold |= {(len(rows), columns[cell]) for cell in best.values() if cell}
            rows.append(grid.row(rivals[0]) | dict.fromkeys(columns.values()) | entries)
            continue
        for cell in rivals:
            row = grid.row(cell)
            if any(labels.values()):
                row[words(grid.heading)] = labels[cell]
            bold |= {(len(rows), _heading(each)) for each in statistics if best[each] is cell}
            rows.append(row | {_heading(each): _entry(cell, each) for each in statistics})
    has_rivals = any(len(rivals) > 1 for rivals in grid.groups.values())
    notes = _notes(cells, statistics, columns, has_rivals)
    blocks = len(grid.keys) if has_rivals and len(statistics) > 1 else 0
    return Table("arms", cells[0].record.task, rows, notes, bold, blocks)


def _heading(statistic: Statistic) -> str:
    return words(statistic.measure.name) + _ARROWS[statistic.measure.better]


@dataclass(frozen=True)
class _QualifiedEstimate(Estimate):
    """Keeps an estimate's caveat in the same entry, since LaTeX has the notes as comments."""

    caveat: str

    def __str__(self) -> str:
        return f"{super().__str__()} ({self.caveat})"


def _entry(cell: CellResults, statistic: Statistic, failures: str = "") -> Entry:
    """Return a cell's statistic, with the count of each kind of run that has no value for it."""
    found = statistic.of(cell)
    text = ", ".join(filter(None, [failures, *statistic.gaps(cell)]))
    if found is None and statistic.measure.budget and cell.finished and not statistic.is_mean:
        share = np.isfinite(cell.ranked(statistic.measure.name)).mean()
        converged = f"{percent(share)} converged"
        return f"{converged} ({text})" if text else converged
    if not (text and found):
        return text or found
    if isinstance(found, Mean):
        return f"{found} ({text})"
    return _QualifiedEstimate(found.value, found.low, found.high, text)


def statistics_note(cells: Sequence[CellResults], statistics: Sequence[Statistic]) -> str:
    """Say what the entries are, and of how many runs."""
    fewest, most = min(cell.finished for cell in cells), max(cell.finished for cell in cells)
    runs = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    parts = [
        f"{name} "
        + list_in_words(
            words(each.measure.name) + (f" ({each.measure.unit})" if each.measure.unit else "")
            for each in alike
        )
        for name, alike in group_by(statistics, lambda statistic: statistic.name).items()
    ]
    fresh = " on fresh SCMs" if cells[0].record.task else ""
    spread = ", ± one standard deviation" if statistics[0].is_mean else ""
    return f"The {', and the '.join(parts)} of {runs} runs{fresh}{spread}."


def mean_notes(cells: Sequence[CellResults], statistics: Sequence[Statistic]) -> list[str]:
    """Say what became of the runs without a value, if a mean has any."""
    means = [statistic for statistic in statistics if statistic.is_mean]
    partial = [each for each in means if any(c.failed.any() or each.gaps(c) for c in cells)]
    return list(dict.fromkeys(_TIME_NOTE if s.measure.budget else _MEAN_NOTE for s in partial))


def _notes(
    cells: Sequence[CellResults],
    statistics: Sequence[Statistic],
    names: dict[CellResults, str],
    has_rivals: bool,
) -> list[str]:
    notes = [statistics_note(cells, statistics)]
    if fixed := [name for name in swept_settings(cells) if name not in varying_keys(cells)]:
        values = (f"{words(name)} = {format_setting(value_of(cells[0], name))}" for name in fixed)
        notes.append(f"All have {list_in_words(values)}.")
    if has_rivals and any(statistic.measure.better for statistic in statistics):
        notes.append(
            _BOLD_NOTE.format("of its row" if len(statistics) == 1 else "of the same settings")
        )
    notes += mean_notes(cells, statistics)
    if any(cell.is_yardstick for cell in cells):
        notes.append("The yardstick is told how the data are made, so it does not compete.")
    if any(cell.is_oracle for cell in cells):
        notes.append(f"{ORACLE_NOTE} It does not compete.")
    if any(cell.outcomes["wrong"] for cell in cells):
        by_name = group_by(cells, names.__getitem__)
        shares = [f"{name} {_wrong_share(members)}" for name, members in by_name.items()]
        notes.append(f"Runs that ended wrong: {'; '.join(shares)}.")
    return [*notes, *map(str, cell_warnings(cells))]


def _wrong_share(cells: Sequence[CellResults]) -> str:
    finished = sum(cell.finished for cell in cells)
    return percent(sum(cell.outcomes["wrong"] for cell in cells) / finished) if finished else "–"
