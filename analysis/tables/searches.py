"""The tables of one task's constraints, Pareto fronts, close optima and tuning gaps."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from metatransfer.analysis.cells.caveats import failures, with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.tuning import (
    constraint_checks,
    front_points,
    importances,
    steps_saved,
    stopping_steps,
    tuning_gap,
)
from metatransfer.analysis.report.findings.searches import (
    MAX_SEARCHES,
    bounds_text,
    runs_label,
    score_in_units,
)
from metatransfer.analysis.searches.selection import stage_replicates
from metatransfer.analysis.tables.columns import CAVEATS, Columns, rows_of
from metatransfer.analysis.tables.table import Row, Table, align_rows
from metatransfer.schema import Value

_SCORES = (
    "These are scored as in the search: by a share, by a mean, or for a time by the geometric mean "
    "with the search's penalty for not converging. A run that diverged, failed or timed out leaves "
    "no mean, and counts against a bound on a share."
)


def search_tables(cells: Sequence[CellResults]) -> list[Table]:
    return [_constraints(cells), _fronts(cells), _optima(cells), _gaps(cells)]


def _constraints(cells: Sequence[CellResults]) -> Table:
    checks = [check for cell in cells for check in constraint_checks(cell)]
    columns = Columns([check.runs for check in checks]).caveats()
    rows: list[Row] = [
        {
            "cell": runs_label(check.runs) or "all",
            "constraint": bounds_text(check.name, check.constraint),
            "on fresh SCMs": check.fresh,
            "verdict": ("held" if check.held else "did not hold")
            + ("" if check.is_clear else ", but the interval spans the bound"),
            **caveats,
        }
        for check, caveats in zip(checks, rows_of(columns, len(checks)), strict=True)
    ]
    return Table("constraints", "Constraints on fresh SCMs", rows, [_SCORES])


def _fronts(cells: Sequence[CellResults]) -> Table:
    rows: list[Row] = []
    for cell in cells:
        search = cell.record.search
        for point in front_points(cell):
            assert search
            row = _search_ids(cell, point.repeat)
            count = int((point.runs.units.searches == point.repeat).sum())
            row |= {"front point": point.number, "fresh runs": count}
            row |= zip(search.objectives, point.scores, strict=True)
            row["on the front"] = "no" if point.is_dominated else "yes"
            row |= {CAVEATS: counts} if (counts := failures([point.runs])) else {}
            rows.append(row | _tuned_values(point.params))
    notes = [_SCORES, "A point is on the front if no other beats it there in both objectives."]
    return Table("front", "The Pareto front on fresh SCMs", align_rows(rows), notes)


def _optima(cells: Sequence[CellResults]) -> Table:
    rows: list[Row] = []
    for cell in cells:
        for repeat, selection in cell.selections.items():
            if selection.rival is None:
                continue
            search, stage = selection.search, selection.last_stage(selection.rival)
            scms = sum(len(stage_replicates(search, repeat, s)) for s in range(stage + 1))
            for role, number in (("winner", selection.winner), ("rival", selection.rival)):
                row = _search_ids(cell, repeat)
                row |= {"the optimum": role, "tuning SCMs": scms}
                row["tuning score"] = score_in_units(selection, number, stage)
                rows.append(row | _tuned_values(selection.trials[number].params))
    notes = [
        "Both are scored on the tuning SCMs that both have met. Worse trials lie between them."
    ]
    return Table("optima", "Far-apart optima that are close in score", align_rows(rows), notes)


def _search_ids(cell: CellResults, repeat: int) -> Row:
    has_repeats = cell.record.search and cell.record.search.repeats > 1
    return {"cell": cell.label() or "all", **({"search number": repeat} if has_repeats else {})}


def _tuned_values(params: Mapping[str, Value]) -> Row:
    return {f"tuned {name}": value for name, value in params.items()}


def _gaps(cells: Sequence[CellResults]) -> Table:
    cells = [cell for cell in cells if cell.winners]
    names = dict.fromkeys(name for cell in cells for name in sorted(cell.space))
    rows = [_search_row(cell, names) for cell in cells[:MAX_SEARCHES]]
    notes = [
        "A score is the objective's mean, or for a time its geometric mean with the search's "
        "penalty for not converging. The tuning score flatters the winner; the fresh one does not. "
        "The gap is their ratio for a time, and otherwise their difference.",
        "An importance is the share of the variance in the trials' ranks that only this setting "
        "explains. It holds for the region that the search explored, and ignores interactions. "
        "It needs about six trials for each setting.",
    ]
    if any(cell.record.search and cell.record.search.early_stop for cell in cells):
        for row, cell in zip(rows, cells, strict=False):
            row["trials"] = len(cell.trials)
            row["stopped early"] = int(np.isfinite(stopping_steps(cell.trials)).sum())
            row["share of steps saved"] = steps_saved(cell)
        notes.append(
            "For the ranks, two trials are compared at the last rung that both reached. The saving "
            "leaves out the race, and is known only if the full runs are equally long."
        )
    if len(cells) > MAX_SEARCHES:
        notes.append(f"Only the first {MAX_SEARCHES} cells are listed.")
    return Table("searches", "Tuning against fresh SCMs", rows, notes)


def _search_row(cell: CellResults, settings: Iterable[str]) -> Row:
    tuning, fresh, gap = tuning_gap(cell) or (None, None, None)
    shares = importances(cell)
    return {
        "cell": with_caveat(cell.label() or "all", [cell]),
        "searches": len(cell.winners),
        "tuning score": tuning,
        "fresh score": fresh,
        "gap": gap,
        **{f"importance of {name}": shares.get(name) for name in settings},
    }
