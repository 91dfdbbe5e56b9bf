"""The summary table of one task's cells, as the terminal and the report both show it."""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.cells import OUTCOMES, Cell
from analysis.estimates import number

EDGE_NOTE = "* On the edge of its range: a wider range may hold a better value."
ORACLE_NOTE = "An oracle was tuned on the very truth that it is scored on, which flatters it."


@dataclass(frozen=True)
class Overview:
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def overview(cells: Sequence[Cell]) -> Overview:
    """One row for each cell."""
    measure = cells[0].task.headline
    outcomes = [name for name in OUTCOMES if any(cell.outcomes[name] for cell in cells)]
    searches = [cell.record.search for cell in cells if cell.record.search]
    tuned = list(dict.fromkeys(name for search in searches for name in search.space))
    floors = ["floor"] if measure.floor else []
    shown = cells[0].task.shown
    header = ["cell", "runs", *outcomes, f"{measure.statistic} [95%]", *floors, *shown, *tuned]
    rows = [
        [
            cell.label() or "all",
            _progress(cell),
            *(str(cell.outcomes[name]) for name in outcomes),
            str(cell.headline or "–"),
            *("–" if cell.floor is None else number(cell.floor) for _ in floors),
            *(number(found.value) if (found := cell.estimate(name)) else "–" for name in shown),
            *(cell.tuned(name) or "–" for name in tuned),
        ]
        for cell in cells
    ]
    notes = [f"The {measure.statistic} is of {measure.name} ({measure.unit}), over fresh SCMs."]
    if measure.budget and any(len(cell.runs) and not cell.headline for cell in cells):
        notes.append("There is no median where fewer than half of the runs converged.")
    if shown:
        notes.append(f"{' and '.join(shown)} are medians.")
    if any(cell.is_oracle for cell in cells):
        notes.append(ORACLE_NOTE)
    if floors:
        notes.append("The floor is what the meta-optimiser needs under perfect evidence.")
    if any(cell.edges for cell in cells):
        notes.append(EDGE_NOTE)
    return Overview(header, rows, notes)


def _progress(cell: Cell) -> str:
    if len(cell.trials) < cell.planned_trials:
        return f"trial {len(cell.trials)}/{cell.planned_trials}"
    done = len(cell.runs)
    return str(done) if done == cell.planned_runs else f"{done}/{cell.planned_runs}"
