"""The cells of a results folder get a frontier for each group of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.series import Series, swept_settings
from metatransfer.analysis.laws.fitting.law import INTERIM_RUNS
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.fitting.table_laws import screen_runs
from metatransfer.analysis.laws.frontier.columns import Columns, usual_column
from metatransfer.analysis.laws.frontier.frontier import CostedRuns, Frontier, Loss, frontier_of
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError
from metatransfer.schema import FAILED_STATUSES, Value

MAX_REPORTED = 8
"""A report has this many frontiers, so that its time has a bound."""
_SAME = 0.15
"""Sizes or costs whose logarithms differ by less are the same, as two timings of one run are."""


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
    places = {cell: place for cell in cells if (place := _place(cell, columns)) is not None}
    if not places:
        raise InputError(f"No run has a value above 0 in each of {', '.join(columns.read)}.")
    for group, members in _groups(places).items():
        series = Series((columns.size, columns.data), dict(group), members)
        sizes, costs = columns.complete(np.array([places[cell] for cell in members]))
        counts = [cell.finished for cell in members]
        values, codes, replicates, searches = (
            np.concatenate(each)
            for each in zip(*(_rows(cell, name) for cell in members), strict=True)
        )
        statuses = np.array(OUTCOMES)[codes]
        is_plain = ~np.isin(statuses, FAILED_STATUSES)
        statuses[is_plain] = np.where(np.isfinite(values), "done", "diverged")[is_plain]
        runs = CostedRuns(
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
        frontier = Frontier(columns, series, loss, [*caveats, *screening.caveats])
        assert isinstance(kept, CostedRuns)
        if screening.overruled:
            yield replace(frontier, refusal=screening.overruled.reason)
        else:
            yield frontier_of(frontier, kept, request)


def _rows(cell: CellResults, name: str) -> tuple[np.ndarray, ...]:
    units = cell.units
    return cell.column(name), cell.column("status").astype(int), units.replicates, units.searches


def _place(cell: CellResults, columns: Columns) -> Floats | None:
    """Return a cell's median in each column that is read, if all of them are above 0."""
    place = []
    for name in columns.read:
        values = np.full(cell.finished, cell.record.settings.get(name), object)
        numbers = cell.column(name) if name in cell.numeric_measures else values.astype(float)
        if not (numbers > 0).any():
            return None
        place.append(np.median(numbers[numbers > 0]))
    return np.array(place)


def _groups(
    places: Mapping[CellResults, Floats],
) -> dict[tuple[tuple[str, Value], ...], list[CellResults]]:
    """Divide cells by arm, and by each swept setting that is no number or moves no column."""
    cells = list(places)
    swept, numbers = swept_settings(cells), number_names(cells)

    def key(cell: CellResults, names: Sequence[str]) -> tuple[tuple[str, Value], ...]:
        origin = [pair for pair in (("study", cell.study), ("arm", cell.record.arm)) if pair[1]]
        return *origin, *((name, cell.record.settings.get(name)) for name in names)

    def moves(name: str) -> bool:
        others = [each for each in swept if each != name]
        lines = [x for x in group_by(cells, lambda cell: key(cell, others)).values() if len(x) > 1]
        spans = [np.ptp(np.log([places[cell][:2] for cell in x]), axis=0).max() for x in lines]
        return not spans or bool(np.median(spans) > _SAME)

    dividing = [name for name in swept if name not in numbers or not moves(name)]
    return group_by(cells, lambda cell: key(cell, dividing))
