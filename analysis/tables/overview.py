"""The summary table of one task's cells, as the terminal and the report both show it."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import bdtrc

from metatransfer.analysis.cells.caveats import caveat_column, failures, first_few
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.yardstick import multiples
from metatransfer.analysis.report.findings.searches import search_checks, search_warnings
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.estimates import Percent, format_number
from metatransfer.analysis.tables.table import Entry, Table
from metatransfer.schema import FAILED_STATUSES, FlagWarning

EDGE_NOTE = "* On the edge of its range: a wider range may hold a better value."
ORACLE_NOTE = "An oracle was tuned on the truth or on a test environment, which flatters it."
CONTROL_NOTE = "False: the share of false decisions when the same settings run under that control."
_RANKING = (
    "They rank below every finished run, so a cell in which most fail has no median. A measure "
    "with no better direction is of the runs that have it."
)
_SIGNIFICANCE = 0.001
"""Strict, since every cell is tested."""


def overview(all_cells: Sequence[CellResults], max_rows: int | None = None) -> Table:
    """One row for each cell, up to `max_rows`. The warnings are of all cells."""
    cells = all_cells[:max_rows]
    task = cells[0].task
    measure = task.headline
    shown = [n for n in task.shown if n != measure.name and any(c.estimate(n) for c in cells)]
    outcomes = finished_outcomes(cells)
    searches = [cell.record.search for cell in cells if cell.record.search]
    tuned = list(dict.fromkeys(name for search in searches for name in search.space))
    has_floor = any(cell.floors for cell in cells)
    rows = []
    controls = list(dict.fromkeys(name for cell in cells for name in cell.false_decisions))
    ratios = multiples(cells)
    caveats = caveat_column(cells, measure.name, *shown)
    for cell, ratio, caveat in zip(cells, ratios, caveats, strict=True):
        row: dict[str, Entry] = {"cell": cell.label() or "all", "runs": _progress(cell)}
        row |= {name: cell.outcomes[name] for name in outcomes}
        row[measure.statistic] = cell.headline
        row |= caveat
        if any(ratios):
            row["× yardstick"] = ratio
        row |= {f"false, {name}": Percent.of(cell.false_decisions.get(name)) for name in controls}
        if has_floor:
            row["floor"] = _floors(cell)
        for name in shown:
            estimate = cell.estimate(name)
            row[name] = estimate.value if estimate else None
        rows.append(row | {name: cell.tuned(name) or None for name in tuned})
    unit = f" ({measure.unit})" if measure.unit else ""
    notes = [f"The {measure.statistic} is of {measure.name}{unit}, over fresh SCMs."]
    if len(cells) < len(all_cells):
        notes.insert(0, f"Only the first {len(cells)} of {len(all_cells):,} cells are listed.")
    if measure.budget and any(cell.finished and not cell.headline for cell in cells):
        notes.append("There is no median where fewer than half of the runs converged.")
    for statistic in ("median", "share"):
        if names := [name for name in shown if task.measure(name).statistic == statistic]:
            notes.append(f"{statistic.capitalize()}s: {', '.join(names)}.")
    if task.yardstick and any(ratios):
        notes.append(f"The yardstick is the median of {task.yardstick.method} on the same problem.")
    if controls:
        notes.append(CONTROL_NOTE)
    notes += [f"{lead} {detail}" for lead, detail in warnings(all_cells)]
    notes += [f"{lead} {detail}" for lead, detail in search_checks(all_cells)]
    if any(cell.is_oracle for cell in cells):
        notes.append(ORACLE_NOTE)
    if has_floor:
        notes.append("The floor is what the meta-optimiser needs under perfect evidence.")
    if any(len(set(cell.floors)) > 1 for cell in cells):
        notes.append("Where a cell's searches have different floors, each is listed.")
    if any(cell.edges for cell in cells):
        notes.append(EDGE_NOTE)
    return Table("cells", "Cells", rows, notes)


def finished_outcomes(cells: Sequence[CellResults]) -> list[str]:
    """List the statuses that some runs have, but for those that a caveat counts."""
    statuses = (name for name in OUTCOMES if name not in FAILED_STATUSES)
    return [name for name in statuses if any(cell.outcomes[name] for cell in cells)]


def warnings(cells: Sequence[CellResults]) -> Iterator[tuple[str, str]]:
    """What a reader must be told of one task's cells: a sentence, and the smaller print."""
    yield from _failure_warning(cells)
    yield from search_warnings(cells)
    yield from _flag_warnings(cells)


def _failure_warning(cells: Sequence[CellResults]) -> Iterator[tuple[str, str]]:
    controls = [control for cell in cells for control in cell.controls.values()]
    named = [
        " in ".join(filter(None, [failures([cell]), cell.label()]))
        + (f" with “{cell.record.control}”" if cell.record.control else "")
        for cell in (*cells, *controls)
        if cell.failed.any()
    ]
    if named:
        has_controls = any(control.failed.any() for control in controls)
        as_false = " Under a control they count as false decisions." if has_controls else ""
        yield f"Some runs gave no result: {first_few(named)}.", _RANKING + as_false


def _flag_warnings(cells: Sequence[CellResults]) -> Iterator[tuple[str, str]]:
    """The warning of each flag that some runs raise, and which runs those are. Null is false."""
    for measure in cells[0].task.measures:
        if not measure.warning:
            continue
        counts = [_flagged_runs(cell, measure.name, measure.warning) for cell in cells]
        if not any(counts):
            continue
        if sum(counts) == sum(cell.finished for cell in cells):
            yield f"{measure.warning.text}.", "That is so in every run."
            continue
        arms = [cell.record.arm for cell in cells]
        spared = {arm for arm, count in zip(arms, counts, strict=True) if not count}
        names = dict.fromkeys(
            cell.label() if cell.record.arm in spared else cell.label(without=cell.record.swept)
            for cell, count in zip(cells, counts, strict=True)
            if count
        )
        listed = first_few(list(names))
        runs = f"{sum(counts):,} of {sum(cell.finished for cell in cells):,} runs"
        where = f"{runs}, in: {listed}" if listed else runs
        yield f"{measure.warning.text}.", f"That is so in {where}."


def _flagged_runs(cell: CellResults, flag: str, warning: FlagWarning) -> int:
    """How many of a cell's runs raise a warning, or 0 if chance explains that many."""
    count = int((np.nan_to_num(cell.column(flag))[~cell.failed] == warning.value).sum())
    if count and warning.confidence:
        chance = 1 - cell.column(warning.confidence).min()
        if bdtrc(count - 1, cell.finished, chance) > _SIGNIFICANCE:
            return 0
    return count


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
