"""The tables of one task's constraints, Pareto fronts and close optima."""

from collections.abc import Iterable, Sequence

from metatransfer.analysis.cells.caveats import CAVEATS, caveat_column
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.report.findings.searches import bounds_text, runs_label, score_in_units
from metatransfer.analysis.searches.fresh_scores import constraint_checks, front_points
from metatransfer.analysis.searches.selection import stage_replicates
from metatransfer.analysis.tables.table import Entry, Table
from metatransfer.schema import Value

_Row = dict[str, Entry]
_SCORES = (
    "These are scored as in the search: by a share, by a mean, or for a time by the geometric mean "
    "with the search's penalty for not converging. A run that diverged, failed or timed out leaves "
    "no mean, and counts against a bound on a share."
)


def search_tables(cells: Sequence[CellResults]) -> list[Table]:
    """Those that have any rows."""
    return [table for table in (_constraints(cells), _fronts(cells), _optima(cells)) if table.rows]


def _constraints(cells: Sequence[CellResults]) -> Table:
    checks = [check for cell in cells for check in constraint_checks(cell)]
    rows: list[_Row] = [
        {
            "cell": runs_label(check.runs) or "all",
            "constraint": bounds_text(check.name, check.constraint),
            "on fresh SCMs": check.fresh,
            "verdict": ("held" if check.held else "did not hold")
            + ("" if check.is_clear else ", but the interval spans the bound"),
            **caveats,
        }
        for check, caveats in zip(checks, caveat_column([c.runs for c in checks]), strict=True)
    ]
    return Table("constraints", "Constraints on fresh SCMs", rows, [_SCORES])


def _fronts(cells: Sequence[CellResults]) -> Table:
    rows: list[_Row] = []
    for cell in cells:
        search = cell.record.search
        for point in front_points(cell):
            assert search and search.second_objective
            row: _Row = {"cell": cell.label() or "all"}
            row |= {"search number": point.repeat} if search.repeats > 1 else {}
            row |= {"front point": point.number, "fresh runs": point.runs}
            row |= zip((search.objective, search.second_objective), point.scores, strict=True)
            row["on the front"] = "no" if point.is_dominated else "yes"
            row |= {CAVEATS: point.caveat} if point.caveat else {}
            rows.append(row | _entries(point.params.items()))
    notes = [_SCORES, "A point is on the front if no other beats it there in both objectives."]
    return Table("front", "The Pareto front on fresh SCMs", _with_all_columns(rows), notes)


def _optima(cells: Sequence[CellResults]) -> Table:
    rows: list[_Row] = []
    for cell in cells:
        for repeat, selection in cell.selections.items():
            if selection.rival is None:
                continue
            search, stage = selection.search, selection.last_stage(selection.rival)
            scms = sum(len(stage_replicates(search, repeat, s)) for s in range(stage + 1))
            for role, number in (("winner", selection.winner), ("rival", selection.rival)):
                row: _Row = {"cell": cell.label() or "all"}
                row |= {"search number": repeat} if search.repeats > 1 else {}
                row |= {"the optimum": role, "tuning SCMs": scms}
                row["tuning score"] = score_in_units(selection, number, stage)
                rows.append(row | _entries(selection.trials[number].params.items()))
    notes = [
        "Both are scored on the tuning SCMs that both have met. Worse trials lie between them."
    ]
    return Table(
        "optima", "Far-apart optima that are close in score", _with_all_columns(rows), notes
    )


def _entries(params: Iterable[tuple[str, Value]]) -> _Row:
    return {f"tuned {name}": value for name, value in params}


def _with_all_columns(rows: Sequence[_Row]) -> list[_Row]:
    columns = dict.fromkeys(column for row in rows for column in row)
    return [{column: row.get(column) for column in columns} for row in rows]
