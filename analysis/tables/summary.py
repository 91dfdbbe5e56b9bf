"""One row for each cell of some studies: as a DataFrame, and as CSV, Markdown or LaTeX."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from metatransfer.analysis.cells.caveats import caveat
from metatransfer.analysis.cells.cells import CellResults, by_task
from metatransfer.analysis.cells.groups import Contests, varying_keys
from metatransfer.analysis.cells.quantities import controls_of, false_share_column
from metatransfer.analysis.cells.series import swept_settings
from metatransfer.analysis.cells.verdicts import judge
from metatransfer.analysis.report.findings.warnings import lead_notes
from metatransfer.analysis.results.frames import spell
from metatransfer.analysis.results.outputs import write_output
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.analysis.stats.estimates import percent
from metatransfer.analysis.tables.columns import CAVEATS, Columns, Named, if_filled, rows_of
from metatransfer.analysis.tables.overview import (
    CONTROL_NOTE,
    EDGE_NOTE,
    finished_outcomes,
    measure_note,
)
from metatransfer.analysis.tables.paper import PaperTable
from metatransfer.analysis.tables.selection import (
    cells_of_all,
    check_outputs,
    measure_names,
    select_cells,
)
from metatransfer.analysis.tables.statistic import Statistic, statistics_note, warning_notes
from metatransfer.analysis.tables.table import Row, Table, align_rows
from metatransfer.errors import InputError
from metatransfer.names import suggest

FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
"""The suffix of a file's name chooses its format."""


class Summary:
    """Holds the cells of each task that has any of the measures, and gives them in any format."""

    def __init__(
        self,
        studies: Sequence[Results],
        measures: Mapping[str, str | None],
        statistic: str = "median",
        where: Mapping[str, object] | None = None,
    ) -> None:
        """Choose the cells. `measures` maps each name to `lower` or `higher`, or else to None."""
        statistic = str(statistic).strip().casefold()
        if statistic not in ("median", "mean"):
            raise InputError(f"There is no statistic '{statistic[:60]}'. There are median, mean.")
        self._every_cell = cells_of_all(studies)
        cells = select_cells(self._every_cell, where)
        valid = measure_names(cells)
        directions = {spell(name, valid): better for name, better in measures.items()}
        if unknown := [name for name in directions if name not in valid]:
            raise InputError(
                f"There is no measure '{unknown[0][:60]}'. {suggest(unknown[0], valid)}"
            )
        if odd := [each for each in directions.values() if each not in (None, "lower", "higher")]:
            raise InputError(f"A measure is better 'lower' or 'higher', not {odd[0]!r:.60}.")
        self._names = list(directions)
        self._tasks: list[tuple[list[CellResults], list[Statistic]]] = []
        chosen, everyone = set(cells), by_task(self._every_cell)
        self._rivals = {task: _with_directions(everyone[task], directions) for task in everyone}
        for task in by_task(cells):
            directed = zip(everyone[task], self._rivals[task], strict=True)
            members = [cell for original, cell in directed if original in chosen]
            first, is_mean = members[0], statistic == "mean"
            wanted = directions or [first.task.headline.name]
            if held := [first.measure(name) for name in wanted if name in first.numeric_measures]:
                self._tasks.append((members, [Statistic(m, is_mean, members) for m in held]))

    def frame(self) -> pd.DataFrame:
        rows = self._rows()
        empty = [name for name in rows[0] if all(row[name] is None for row in rows)]
        return pd.DataFrame(rows).astype({name: float for name in empty if name != "arm"})

    def tables(self) -> list[Table]:
        """Return a table for each task, as the terminal shows it."""
        return [self._terminal_table(*task) for task in self._tasks]

    def text(self, text_format: str) -> str:
        text_format = text_format.casefold()
        if text_format not in FORMATS.values():
            choices = ", ".join(FORMATS.values())
            raise InputError(f"There is no format '{text_format[:60]}'. There are {choices}.")
        if text_format == "csv":
            return Table("summary", "Summary", self._rows()).csv()
        write = PaperTable.latex if text_format == "latex" else PaperTable.markdown
        return "\n".join(map(write, self._paper_tables()))

    def write(self, path: Path, text_format: str | None = None) -> None:
        text_format = text_format or FORMATS.get(path.suffix.casefold())
        if text_format is None:
            raise InputError(f"The name {path.name} must end in one of {', '.join(FORMATS)}.")
        check_outputs(path, self._every_cell)
        write_output(path, self.text(text_format).encode())

    def _paper_tables(self) -> Iterator[PaperTable]:
        """Lay out each task. The cells that `where` leaves out still count among the tests."""
        rivals = self._rivals
        leading = [(task, cells[0].task.headline.name) for task, cells in rivals.items()]
        asked = [(c[0].record.task, each.measure.name) for c, held in self._tasks for each in held]
        others = [key for key in asked if key not in leading]
        families = (
            [Contests(rivals[task], rivals[task][0].measure(name)) for task, name in family]
            for family in (leading, others)
        )
        judged = dict(zip([*leading, *others], judge(*families), strict=True))
        for cells, statistics in self._tasks:
            verdicts = [judged[cells[0].record.task, each.measure.name] for each in statistics]
            yield PaperTable(cells, statistics, verdicts)

    def _rows(self) -> list[Row]:
        """Return rows that say which cell it is, its results, and its winning settings."""
        cells = [cell for task_cells, _ in self._tasks for cell in task_cells]
        of = Columns(cells)
        ids = of.each("study", lambda cell: cell.study) if cells[0].study else {}
        has_tasks = any(cell.record.task for cell in cells)  # A user's own table has none.
        if has_tasks:
            ids |= {n: [getattr(c.record, n) for c in cells] for n in ("cell_id", "task")}
        if has_tasks or any(cell.record.arm for cell in cells):
            ids |= of.each("arm", lambda cell: cell.record.arm)
        results = align_rows([row for task in self._tasks for row in self._result_rows(*task)])
        winners = of.winning_settings()
        taken = {*ids, *results[0], *winners}
        settings: Named = {
            f"setting_{n}" if n in taken else n: [cell.record.settings.get(n) for cell in cells]
            for n in swept_settings(cells)
            if not (has_tasks and n == "task")
        }
        parts = rows_of(ids | settings, len(cells)), results, rows_of(winners, len(cells))
        return [first | middle | last for first, middle, last in zip(*parts, strict=True)]

    def _result_rows(
        self, cells: Sequence[CellResults], statistics: Sequence[Statistic]
    ) -> list[Row]:
        of, is_several = Columns(cells), len(self._names) > 1
        numbers: Named = {}
        for statistic in statistics:
            numbers |= statistic.numbers(f"{statistic.measure.name}_" if is_several else "")
        columns = {} if is_several else of.each("measure", lambda _: statistics[0].measure.name)
        columns |= of.runs() | numbers | of.outcome_shares(OUTCOMES, "{}_share".format, float)
        columns |= numbers  # A true-or-false measure may have the name of an outcome.
        columns |= of.false_decisions(false_share_column, lambda share: share.value)
        return rows_of(columns | _caveats(cells, statistics), len(cells))

    def _terminal_table(
        self, cells: Sequence[CellResults], statistics: Sequence[Statistic]
    ) -> Table:
        task, of, first = cells[0].record.task, Columns(cells), statistics[0]
        fixed = set(swept_settings(cells)) - set(varying_keys(cells))
        columns = of.each(task, lambda cell: cell.label(fixed) or cell.label() or "all") | of.runs()
        for each in statistics:
            columns |= of.each(each.measure.name if len(self._names) > 1 else each.name, each.of)
        columns |= _caveats(cells, statistics)
        columns |= of.outcome_shares(finished_outcomes(cells), str, percent)
        columns |= of.false_decisions("false, {}".format, lambda share: percent(share.value))
        columns |= of.tuned("best {}".format)
        is_plain = len(statistics) == 1 and not first.is_mean
        notes = [measure_note(first.measure) if is_plain else statistics_note(cells, statistics)]
        notes += [] if self._names else lead_notes(cells)
        notes += [CONTROL_NOTE] if controls_of(cells) else []
        notes += [EDGE_NOTE] if any(cell.edges for cell in cells) else []
        notes += warning_notes(cells, statistics)
        return Table("summary", task, rows_of(columns, len(cells)), notes)


def _caveats(cells: Sequence[CellResults], statistics: Sequence[Statistic]) -> Named:
    """Return the counts of runs without a result or a value, if any cell has one."""

    def text(cell: CellResults) -> str | None:
        gaps = dict.fromkeys(gap for statistic in statistics for gap in statistic.gaps(cell))
        return ", ".join(filter(None, [caveat([cell], with_controls=True), *gaps])) or None

    return if_filled(CAVEATS, map(text, cells))


def _with_directions(cells: Sequence[CellResults], given: Mapping[str, Any]) -> list[CellResults]:
    """Return one task's cells, with the better direction that a user has given to any measure."""
    task = cells[0].task
    measures = tuple(replace(m, better=given.get(m.name) or m.better) for m in task.measures)
    return [replace(cell, task=replace(task, measures=measures)) for cell in cells]
