"""A table for a paper: the swept settings as rows, the arms as columns, and the best in bold."""

from collections.abc import Sequence
from dataclasses import dataclass

from metatransfer.analysis.cells.caveats import caveat, with_caveat
from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.comparisons import clear_best
from metatransfer.analysis.cells.yardstick import is_yardstick
from metatransfer.analysis.figures.style import words
from metatransfer.analysis.stats.estimates import Estimate, percent
from metatransfer.analysis.tables.overview import ORACLE_NOTE, warnings
from metatransfer.analysis.tables.table import Entry, Table
from metatransfer.schema import Measure, Value

_BOLD_NOTE = "Bold: the best of its row, where a sign test at 5% puts it ahead of each other one."


@dataclass(frozen=True)
class _Qualified(Estimate):
    """An estimate with its caveat in the same entry, since LaTeX has the notes as comments."""

    caveat: str

    def __str__(self) -> str:
        return f"{super().__str__()} ({self.caveat})"


def arm_table(cells: Sequence[CellResults], measure: Measure) -> Table:
    """One task's cells. In a study without arms, the swept methods are the columns."""
    swept = list(dict.fromkeys(name for cell in cells for name in cell.record.swept))
    by_method = "method" in swept and not any(cell.record.arm for cell in cells)
    row_settings = [name for name in swept if not (by_method and name == "method")]
    grid: dict[tuple[Value, ...], dict[str, CellResults]] = {}
    columns: dict[str, list[CellResults]] = {}
    for cell in cells:
        column = str(cell.record.settings.get("method")) if by_method else cell.record.arm
        column = column or measure.statistic
        column += " (oracle)" if cell.is_oracle else ""
        column += " (arm)" if column in map(words, row_settings) else ""
        values = tuple(cell.record.settings.get(name) for name in row_settings)
        grid.setdefault(values, {})[column] = cell
        columns.setdefault(column, []).append(cell)
    rows: list[dict[str, Entry]] = []
    bold = set()
    for values, row_cells in grid.items():
        row: dict[str, Entry] = {
            words(name): None if value is None else format_setting(value)
            for name, value in zip(row_settings, values, strict=True)
        }
        row |= dict.fromkeys(columns)
        row |= {column: _entry(cell, measure) for column, cell in row_cells.items()}
        rivals = [cell for cell in row_cells.values() if not (cell.is_oracle or is_yardstick(cell))]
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
    if any(map(is_yardstick, cells)):
        notes.append("The yardstick is told how the data are made, so it does not compete.")
    if any(cell.is_oracle for cell in cells):
        notes.append(f"{ORACLE_NOTE} It does not compete.")
    if any(cell.outcomes["wrong"] for cell in cells):
        shares = [f"{column} {_wrong_share(columns[column])}" for column in columns]
        notes.append(f"Runs that ended wrong: {'; '.join(shares)}.")
    return notes + [f"{warning} {where}" for warning, where in warnings(cells)]


def _wrong_share(cells: Sequence[CellResults]) -> str:
    finished = sum(cell.finished for cell in cells)
    return percent(sum(cell.outcomes["wrong"] for cell in cells) / finished) if finished else "–"
