"""The tables of cells that the report and the terminal show, each a view of `Columns`."""

import math
from collections.abc import Sequence

from metatransfer.analysis.cells.cells import CellResults, by_task
from metatransfer.analysis.cells.comparisons import Bound
from metatransfer.analysis.cells.groups import varying_keys
from metatransfer.analysis.cells.labels import setting_label, words
from metatransfer.analysis.cells.quantities import controls_of, median_of
from metatransfer.analysis.report.findings.searches import search_checks
from metatransfer.analysis.report.findings.warnings import ORACLE_NOTE, cell_warnings, lead_notes
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.tables.columns import Columns, rows_of
from metatransfer.analysis.tables.table import Entry, Table, drop_empty_columns
from metatransfer.schema import FAILED_STATUSES, Measure

EDGE_NOTE = "* On the edge of its range: a wider range may hold a better value."
CONTROL_NOTE = "False: the share of false decisions when the same settings run under that control."
_BRIEF_ROWS, _BRIEF_MEASURES = 40, 3


def overview(all_cells: Sequence[CellResults], max_rows: int | None = None) -> Table:
    """Tabulate one task's cells with every column, up to `max_rows`. The warnings cover all."""
    cells = all_cells[:max_rows]
    task, of = cells[0].task, Columns(cells)
    measure = task.headline
    shown = [n for n in task.shown if n != measure.name and any(c.estimate(n) for c in cells)]
    multiples = of.multiples(cells)
    columns = of.labels("cell") | of.progress() | of.outcome_counts(finished_outcomes(cells))
    columns |= of.each(measure.statistic, lambda cell: cell.headline)
    columns |= of.caveats(measure.name, *shown) | multiples | of.false_decisions("false, {}".format)
    columns |= of.floors() | of.centres(shown) | of.tuned()
    notes = [measure_note(measure), *lead_notes(cells)]
    if len(cells) < len(all_cells):
        notes.insert(0, f"Only the first {len(cells)} of {len(all_cells):,} cells are listed.")
    if measure.budget and any(cell.finished and not cell.headline for cell in cells):
        notes.append("There is no median where fewer than half of the runs converged.")
    for statistic in ("median", "share"):
        if names := [name for name in shown if task.measure(name).statistic == statistic]:
            notes.append(f"{statistic.capitalize()}s: {', '.join(names)}.")
    if task.yardstick and multiples:
        notes.append(f"The yardstick is the median of {task.yardstick.method} on the same problem.")
    if controls_of(cells):
        notes.append(CONTROL_NOTE)
    notes += map(str, [*cell_warnings(all_cells), *search_checks(all_cells)])
    if any(cell.is_oracle for cell in cells):
        notes.append(ORACLE_NOTE)
    if any(cell.floors for cell in cells):
        notes.append("The floor is what the meta-optimiser needs under perfect evidence.")
    if any(len(set(cell.floors)) > 1 for cell in cells):
        notes.append("Where a cell's searches have different floors, each is listed.")
    if any(cell.edges for cell in cells):
        notes.append(EDGE_NOTE)
    return Table("cells", "Cells", rows_of(columns, len(cells)), notes)


def brief_table(all_cells: Sequence[CellResults]) -> Table:
    """Tabulate one task's first cells for below the answer, without any empty column."""
    cells = all_cells[:_BRIEF_ROWS]
    task, of = cells[0].task, Columns(cells)
    quantity = median_of(task.headline)
    shown = [name for name in task.shown if name != task.headline.name][:_BRIEF_MEASURES]

    def estimate(cell: CellResults) -> Entry:
        budget = quantity.beyond_budget(cell)
        return quantity.of(cell) or (Bound(budget, budget, math.inf) if budget else None)

    def label(name: str) -> str:
        measure = task.measure(name)
        return words(name) if measure.kind == "bool" else median_of(measure).label

    columns = of.keys(varying_keys(all_cells)) | of.each(quantity.label, estimate)
    columns |= of.caveats(task.headline.name, *shown) | of.multiples(all_cells)
    columns |= of.centres(shown, label) | of.runs() | of.outcome_counts(("wrong", "censored"))
    columns |= of.false_decisions("false decisions, {}".format)
    columns |= of.tuned(lambda name: f"best {setting_label(name)}")
    notes = [EDGE_NOTE] if any(cell.edges for cell in cells) else []
    if (total := len(all_cells)) > len(cells):
        notes.append(f"These are the first {len(cells)} of {total:,}. See “All cells” below.")
    return Table("cells", "Cells", drop_empty_columns(rows_of(columns, len(cells)), "runs"), notes)


def shared_measures(cells: Sequence[CellResults]) -> list[str]:
    """Return the measures that the tasks of all cells show, and then their counts of samples."""
    tasks = [members[0].task for members in by_task(cells).values()]
    shown = [[task.headline.name, *task.shown] for task in tasks]
    names = [n for n in shown[0] if all(n in each for each in shown)] if len(tasks) > 1 else []
    if not names:
        return []
    measured = set.intersection(*({measure.name for measure in task.measures} for task in tasks))
    return names + sorted((name for name in measured if name.endswith("_samples")), reverse=True)


def cross_task_table(cells: Sequence[CellResults], measures: Sequence[str]) -> Table:
    """Tabulate the cells of several tasks. Only the first measure has its interval."""
    of = Columns(cells)
    columns = of.each("cell", CellResults.label) | of.each("task", lambda cell: cell.record.task)
    columns |= of.estimates(measures[0], measures[0]) | of.centres(measures[1:], words)
    rows = rows_of(columns | of.caveats(*measures), len(cells))
    return Table("cells", "What each saw, and found", rows, ["The entries are medians."])


def measure_note(measure: Measure) -> str:
    unit = f" ({measure.unit})" if measure.unit else ""
    return f"The {measure.statistic} is of {measure.name}{unit}, over fresh SCMs."


def finished_outcomes(cells: Sequence[CellResults]) -> list[str]:
    """List the statuses that some runs have, but for those that a caveat counts."""
    statuses = (name for name in OUTCOMES if name not in FAILED_STATUSES)
    return [name for name in statuses if any(cell.outcomes[name] for cell in cells)]
