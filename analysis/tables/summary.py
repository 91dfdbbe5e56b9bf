"""One row for each cell of a study: as a DataFrame, and as CSV, Markdown or LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from metatransfer.analysis.cells.caveats import caveat, with_caveat
from metatransfer.analysis.cells.cells import CellResults, by_task, cells_of, format_setting
from metatransfer.analysis.cells.comparisons import clear_best
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.quantities import controls_of, false_share_column
from metatransfer.analysis.cells.series import swept_settings
from metatransfer.analysis.laws.fitting.task_laws import known_measures
from metatransfer.analysis.report.findings.warnings import ORACLE_NOTE, cell_warnings
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.outputs import check_output, write_output
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.analysis.stats.estimates import Estimate, percent
from metatransfer.analysis.tables.columns import Columns, Named, rows_of
from metatransfer.analysis.tables.overview import (
    CONTROL_NOTE,
    EDGE_NOTE,
    finished_outcomes,
    measure_note,
)
from metatransfer.analysis.tables.table import Entry, Row, Table, align_rows
from metatransfer.errors import InputError
from metatransfer.schema import Measure, Value

FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
"""The suffix of a file's name chooses its format."""
_BOLD_NOTE = "Bold: the best of its row, where a sign test at 5% puts it ahead of each other one."


def summary(
    folder: Location, measure: str | None = None, *, out: str | Path | None = None
) -> pd.DataFrame:
    """Return a row for each cell: its median and 95% interval, outcomes and winning settings.

    Args:
        measure: What the median is of. The default is the task's objective.
        out: A `.csv`, `.md` or `.tex` file to write too. The last two have the arms as columns.

    Examples:
        >>> cells = metatransfer.summary("results/demo")
        >>> cells["categories"].tolist(), cells["runs"].tolist()
        ([5, 10, 20, 40], [8, 8, 8, 8])
    """
    cell_summary = Summary(folder, measure)
    if out is not None:
        cell_summary.write(Path(out))
    return cell_summary.frame()


class Summary:
    """Holds the cells of each task that has the measure, and gives them in any format."""

    def __init__(self, folder: Location, measure: str | None) -> None:
        self._results = results = Results(Folder(folder))
        name = known_measures([measure], [results])[0] if measure else None
        self.tasks = [
            (cells, cells[0].measure(name) if name else cells[0].task.headline)
            for cells in by_task(cells_of(results)).values()
            if name is None or name in cells[0].numeric_measures
        ]

    def frame(self) -> pd.DataFrame:
        rows = self._rows()
        empty = [name for name in rows[0] if all(row[name] is None for row in rows)]
        return pd.DataFrame(rows).astype({name: float for name in empty if name != "arm"})

    def tables(self) -> list[Table]:
        """Return a table for each task, as the terminal shows it."""
        return [_terminal_table(cells, measure) for cells, measure in self.tasks]

    def text(self, text_format: str) -> str:
        text_format = text_format.casefold()
        if text_format not in FORMATS.values():
            choices = ", ".join(FORMATS.values())
            raise InputError(f"There is no format '{text_format[:60]}'. There are {choices}.")
        if text_format == "csv":
            return Table("summary", "Summary", self._rows()).csv()
        tables = [_arm_table(cells, measure) for cells, measure in self.tasks]
        if text_format == "markdown":
            return "\n".join(table.markdown() for table in tables)
        return "\n".join(table.latex_notes() + table.latex() for table in tables)

    def write(self, path: Path, text_format: str | None = None) -> None:
        text_format = text_format or FORMATS.get(path.suffix.casefold())
        if text_format is None:
            raise InputError(f"The name {path.name} must end in one of {', '.join(FORMATS)}.")
        check_output(path, self._results)
        write_output(path, self.text(text_format).encode())

    def _rows(self) -> list[Row]:
        """Return rows that say which cell it is, its results, and its winning settings."""
        cells = [cell for task_cells, _ in self.tasks for cell in task_cells]
        ids = {n: [getattr(c.record, n) for c in cells] for n in ("cell_id", "task", "arm")}
        results = align_rows([row for task in self.tasks for row in _result_rows(*task)])
        winners = Columns(cells).winning_settings()
        taken = {*ids, *results[0], *winners}
        settings: Named = {
            f"setting_{n}" if n in taken else n: [cell.record.settings.get(n) for cell in cells]
            for n in swept_settings(cells)
            if n != "task"
        }
        parts = rows_of(ids | settings, len(cells)), results, rows_of(winners, len(cells))
        return [first | middle | last for first, middle, last in zip(*parts, strict=True)]


def _result_rows(cells: Sequence[CellResults], measure: Measure) -> list[Row]:
    of, estimates = Columns(cells), [cell.estimate(measure.name) for cell in cells]
    columns = of.each("measure", lambda _: measure.name) | of.runs()
    for name, part in ((measure.statistic, "value"), ("low", "low"), ("high", "high")):
        columns[name] = [getattr(estimate, part, None) for estimate in estimates]
    columns |= of.outcome_shares(OUTCOMES, "{}_share".format, float)
    columns |= of.false_decisions(false_share_column, lambda share: share.value)
    return rows_of(columns | of.caveats(measure.name), len(cells))


def _terminal_table(cells: Sequence[CellResults], measure: Measure) -> Table:
    task, of = cells[0].record.task, Columns(cells)
    columns = of.labels(task) | of.runs() | of.estimates(measure.statistic, measure.name)
    columns |= of.caveats(measure.name) | of.outcome_shares(finished_outcomes(cells), str, percent)
    columns |= of.false_decisions("false, {}".format, lambda share: percent(share.value))
    columns |= of.tuned("best {}".format)
    notes = [measure_note(measure)]
    notes += [CONTROL_NOTE] if controls_of(cells) else []
    notes += [EDGE_NOTE] if any(cell.edges for cell in cells) else []
    notes += map(str, cell_warnings(cells))
    return Table("summary", task, rows_of(columns, len(cells)), notes)


@dataclass(frozen=True)
class _Qualified(Estimate):
    """Keeps an estimate's caveat in the same entry, since LaTeX has the notes as comments."""

    caveat: str

    def __str__(self) -> str:
        return f"{super().__str__()} ({self.caveat})"


def _arm_table(cells: Sequence[CellResults], measure: Measure) -> Table:
    """Make a paper's table: swept settings as rows, arms or else methods as columns, best bold."""
    swept, method = swept_settings(cells), cells[0].task.method_setting
    by_method = method in swept and not any(cell.record.arm for cell in cells)
    row_settings = [name for name in swept if not (by_method and name == method)]
    grid: dict[tuple[Value, ...], dict[str, CellResults]] = {}
    columns: dict[str, list[CellResults]] = {}
    for cell in cells:
        column = str(cell.record.settings.get(method)) if by_method else cell.record.arm
        column = column or measure.statistic
        column += " (oracle)" if cell.is_oracle else ""
        column += " (arm)" if column in map(words, row_settings) else ""
        values = tuple(cell.record.settings.get(name) for name in row_settings)
        grid.setdefault(values, {})[column] = cell
        columns.setdefault(column, []).append(cell)
    rows: list[Row] = []
    bold = set()
    for values, row_cells in grid.items():
        row: Row = {
            words(name): None if value is None else format_setting(value)
            for name, value in zip(row_settings, values, strict=True)
        }
        row |= dict.fromkeys(columns)
        row |= {column: _entry(cell, measure) for column, cell in row_cells.items()}
        rivals = [cell for cell in row_cells.values() if not (cell.is_oracle or cell.is_yardstick)]
        best = clear_best(rivals, measure.name)
        bold |= {(len(rows), column) for column, cell in row_cells.items() if cell is best}
        rows.append(row)
    return Table("arms", cells[0].record.task, rows, _notes(cells, columns, measure), bold)


def _entry(cell: CellResults, measure: Measure) -> Entry:
    estimate = cell.estimate(measure.name)
    if estimate is None and measure.budget and cell.finished:
        converged = percent(cell.outcomes["converged"] / cell.finished)
        return with_caveat(f"{converged} converged", [cell])
    if not (text := caveat([cell], measure.name)):
        return estimate
    return _Qualified(estimate.value, estimate.low, estimate.high, text) if estimate else text


def _notes(
    cells: Sequence[CellResults], columns: dict[str, list[CellResults]], measure: Measure
) -> list[str]:
    fewest, most = min(cell.finished for cell in cells), max(cell.finished for cell in cells)
    runs = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    unit = f" ({measure.unit})" if measure.unit else ""
    notes = [f"The {measure.statistic} {words(measure.name)}{unit} of {runs} runs on fresh SCMs."]
    if len(columns) > 1 and measure.better:
        notes.append(_BOLD_NOTE)
    if any(cell.is_yardstick for cell in cells):
        notes.append("The yardstick is told how the data are made, so it does not compete.")
    if any(cell.is_oracle for cell in cells):
        notes.append(f"{ORACLE_NOTE} It does not compete.")
    if any(cell.outcomes["wrong"] for cell in cells):
        shares = [f"{column} {_wrong_share(columns[column])}" for column in columns]
        notes.append(f"Runs that ended wrong: {'; '.join(shares)}.")
    return [*notes, *map(str, cell_warnings(cells))]


def _wrong_share(cells: Sequence[CellResults]) -> str:
    finished = sum(cell.finished for cell in cells)
    return percent(sum(cell.outcomes["wrong"] for cell in cells) / finished) if finished else "–"
