"""The cells of a results folder get a frontier for each group of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.measured_axes import along
from metatransfer.analysis.cells.series import log_points, partition, position, swept_settings
from metatransfer.analysis.laws.fitting.law import INTERIM_RUNS
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.fitting.table_laws import Runs, screen_runs
from metatransfer.analysis.laws.frontier.columns import Columns, usual_column
from metatransfer.analysis.laws.frontier.frontier import Frontier, Loss, frontier_of
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.errors import InputError
from metatransfer.schema import FAILED_STATUSES

MAX_REPORTED = 8
"""A report has this many frontiers, so that its time has a bound."""
_UNPLACED = "Cells without a size or a cost are left out: {:,}."


def number_names(cells: Sequence[CellResults]) -> list[str]:
    """Return the measures, and the swept settings that are numbers in every cell."""
    settings = [
        name
        for name in swept_settings(cells)
        if all(type(cell.record.settings.get(name)) in (int, float) for cell in cells)
    ]
    return list(dict.fromkeys([*cells[0].numeric_measures, *settings]))


def reported_frontiers(cells: Sequence[CellResults]) -> list[Frontier]:
    """Return a report's frontiers, if a task's runs have a size and a cost by usual names."""
    names, measure = number_names(cells), cells[0].task.headline
    names = [name for name in names if name != measure.name and len(name) > 1]
    has_both = usual_column("size", names) and usual_column("cost", names)
    if not (has_both and measure.better and swept_settings(cells)) or measure.budget:
        return []
    try:
        return list(islice(task_frontiers(cells, measure.name, {}, Request()), MAX_REPORTED))
    except InputError:
        return []


def task_frontiers(
    cells: Sequence[CellResults], name: str, given: Mapping[str, str], request: Request
) -> Iterator[Frontier]:
    """Yield a frontier of the measure `name` for each group of one task's cells."""
    measure, columns = cells[0].measure(name), Columns.choose(name, given, number_names(cells))
    if measure.budget or not measure.better:
        raise InputError(f"A frontier is of a loss or a score, and '{name}' is neither.")
    placed = [cell for cell in along(cells, columns.read) if cell.finished]
    sized = [cell for cell in placed if all(position(cell, axis) > 0 for axis in columns.read)]
    if not sized:
        raise InputError(f"No cell has a value above 0 in each of {', '.join(columns.read)}.")
    notes = [_UNPLACED.format(len(placed) - len(sized))] if len(sized) < len(placed) else []
    for group in partition(sized, tuple(columns.read)):
        series, members = replace(group, axes=(columns.size, columns.data)), group.cells
        sizes, costs = columns.complete(np.exp(log_points(members, columns.read)))
        counts = [cell.finished for cell in members]
        values, codes, replicates, searches = (
            np.concatenate(each)
            for each in zip(*(_rows(cell, name) for cell in members), strict=True)
        )
        statuses = np.array(OUTCOMES)[codes]
        is_plain = ~np.isin(statuses, FAILED_STATUSES)
        statuses[is_plain] = np.where(np.isfinite(values), "done", "diverged")[is_plain]
        runs = Runs(
            sizes.repeat(counts, axis=0),
            values,
            np.zeros(len(values), bool),
            replicates,
            searches,
            through_means=True,
            origin="study",
            costs=costs.repeat(counts),
        )
        kept, screening = screen_runs(runs, statuses, series.axes, is_time=False)
        caveats = [INTERIM_RUNS] if any(cell.is_interim for cell in members) else []
        loss = Loss(name, measure.better == "higher")
        frontier = Frontier(columns, series, loss, [*caveats, *notes, *screening.caveats])
        yield frontier_of(frontier, kept, request, screening.overruled)


def _rows(cell: CellResults, name: str) -> tuple[np.ndarray, ...]:
    units = cell.units
    return cell.column(name), cell.column("status").astype(int), units.replicates, units.searches
