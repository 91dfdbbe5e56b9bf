"""One row for each cell of a study: as a DataFrame, and as CSV, Markdown or LaTeX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.caveats import CAVEATS, caveat, caveat_column
from metatransfer.analysis.cells.cells import SECONDS, CellResults, by_task, cells_of
from metatransfer.analysis.figures.outputs import check_output
from metatransfer.analysis.laws.fitting.task_laws import known_measures
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.analysis.stats.estimates import percent
from metatransfer.analysis.tables.arm_table import arm_table
from metatransfer.analysis.tables.overview import (
    CONTROL_NOTE,
    EDGE_NOTE,
    finished_outcomes,
    warnings,
)
from metatransfer.analysis.tables.table import Entry, Table
from metatransfer.errors import InputError, WriteError
from metatransfer.schema import Measure, Value

FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
"""By the suffix of a file."""


def summary(
    folder: Location, measure: str | None = None, *, out: str | Path | None = None
) -> pd.DataFrame:
    """One row for each cell: its median and 95% interval, shares of outcomes and winning settings.

    Args:
        measure: What the median is of. The default is the task's objective.
        out: A `.csv`, `.md` or `.tex` file to write too. The last two have the arms as columns.
    """
    cell_summary = Summary(folder, measure)
    if out is not None:
        cell_summary.write(Path(out))
    return cell_summary.frame()


class Summary:
    """The cells of each task that has the measure, ready to be given in any format."""

    def __init__(self, folder: Location, measure: str | None) -> None:
        self._results = results = Results(Folder(folder))
        name = known_measures([measure], [results])[0] if measure else None
        self.tasks = [
            (cells, chosen)
            for cells in by_task(cells_of(results)).values()
            if (chosen := _measure_of(cells[0], name))
        ]

    def frame(self) -> pd.DataFrame:
        rows = self._rows()
        empty = [name for name in rows[0] if all(row[name] is None for row in rows)]
        return pd.DataFrame(rows).astype({name: float for name in empty if name != "arm"})

    def tables(self) -> list[Table]:
        """The same rows for people to read, with one table for each task."""
        return [_readable(cells, measure) for cells, measure in self.tasks]

    def text(self, text_format: str) -> str:
        text_format = text_format.casefold()
        if text_format not in FORMATS.values():
            choices = ", ".join(FORMATS.values())
            raise InputError(f"There is no format '{text_format[:60]}'. There are {choices}.")
        if text_format == "csv":
            return Table("summary", "Summary", self._rows()).csv()
        tables = [arm_table(cells, measure) for cells, measure in self.tasks]
        if text_format == "markdown":
            return "\n".join(table.markdown() for table in tables)
        return "\n".join(table.latex_notes() + table.latex() for table in tables)

    def write(self, path: Path, text_format: str | None = None) -> None:
        text_format = text_format or FORMATS.get(path.suffix.casefold())
        if text_format is None:
            raise InputError(f"The name {path.name} must end in one of {', '.join(FORMATS)}.")
        check_output(path, self._results)
        content = self.text(text_format).encode()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise WriteError(f"Cannot write {path}: {error.strerror}.") from error

    def _rows(self) -> list[dict[str, Entry]]:
        """All have the same columns: which cell it is, its results, and its winning settings."""
        cells = [cell for task_cells, _ in self.tasks for cell in task_cells]
        ids = _aligned([_ids(cell) for cell in cells])
        results = _aligned([_results(c, measure) for cells, measure in self.tasks for c in cells])
        winners = _aligned([_winning_settings(cell) for cell in cells])
        taken = {*ids[0], *results[0], *winners[0]}
        swept = dict.fromkeys(name for cell in cells for name in cell.record.swept)
        columns = {name: f"setting_{name}" if name in taken else name for name in swept}
        columns.pop("task", None)
        settings = [
            {column: cell.record.settings.get(name) for name, column in columns.items()}
            for cell in cells
        ]
        return [a | b | c | d for a, b, c, d in zip(ids, settings, results, winners, strict=True)]


def _readable(cells: Sequence[CellResults], measure: Measure) -> Table:
    outcomes, rows = finished_outcomes(cells), []
    for cell, caveats in zip(cells, caveat_column(cells, measure.name), strict=True):
        row: dict[str, Entry] = {cell.record.task: cell.label() or "all", "runs": cell.finished}
        row[measure.statistic] = cell.estimate(measure.name)
        row |= caveats
        for name in outcomes:
            row[name] = percent(cell.outcomes[name] / cell.finished) if cell.finished else None
        for control, share in cell.false_decisions.items():
            row[f"false, {control}"] = percent(share.value) if share else None
        rows.append(row)
    rows = _aligned(rows)
    for cell, row in zip(cells, rows, strict=True):
        searched = cell.record.search.space if cell.record.search else {}
        row |= {f"best {name}": cell.tuned(name) or None for name in searched}
    unit = f" ({measure.unit})" if measure.unit else ""
    notes = [f"The {measure.statistic} is of {measure.name}{unit}, over fresh SCMs."]
    if any(cell.false_decisions for cell in cells):
        notes.append(CONTROL_NOTE)
    if any(cell.edges for cell in cells):
        notes.append(EDGE_NOTE)
    notes += [f"{warning} {where}" for warning, where in warnings(cells)]
    return Table("summary", cells[0].record.task, _aligned(rows), notes)


def _measure_of(cell: CellResults, name: str | None) -> Measure | None:
    if name is None:
        return cell.task.headline
    return next((m for m in (*cell.task.measures, SECONDS) if m.name == name), None)


def _aligned(rows: Sequence[dict[str, Any]]) -> list[dict[str, Entry]]:
    columns = dict.fromkeys(name for row in rows for name in row)
    return [columns | row for row in rows]


def _ids(cell: CellResults) -> dict[str, Entry]:
    return {"cell_id": cell.record.cell_id, "task": cell.record.task, "arm": cell.record.arm}


def _results(cell: CellResults, measure: Measure) -> dict[str, Entry]:
    estimate = cell.estimate(measure.name)
    row: dict[str, Entry] = {"measure": measure.name, "runs": cell.finished}
    row[measure.statistic] = estimate.value if estimate else None
    row["low"] = estimate.low if estimate else None
    row["high"] = estimate.high if estimate else None
    for outcome in OUTCOMES:
        row[f"{outcome}_share"] = cell.outcomes[outcome] / cell.finished if cell.finished else None
    for control, share in cell.false_decisions.items():
        row[f"false_share_{control.replace(' ', '_')}"] = share.value if share else None
    if text := caveat([cell], measure.name, with_controls=True):
        row[CAVEATS] = text
    return row


def _winning_settings(cell: CellResults) -> dict[str, Value]:
    """Of several searches, the one with the median score: a mean of winners was never tried."""
    searched = cell.record.search.space if cell.record.search else {}
    winner: dict[str, Value] = {}
    if cell.winners:
        by_score = np.argsort(cell.winning_trials["score"].to_numpy(), kind="stable")
        winner = cell.winners[by_score[(len(by_score) - 1) // 2]]
    return {f"best_{name}": winner.get(name) for name in searched}
