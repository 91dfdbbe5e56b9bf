"""Predict how long runs and searches take, and the runs' budget, at sizes that were not run."""

import math
from collections.abc import Sequence

import numpy as np

from metatransfer.analysis.cells.cells import SECONDS, CellResults
from metatransfer.analysis.cells.series import Series, log_points
from metatransfer.analysis.laws.predicting.departures import Observations
from metatransfer.analysis.laws.predicting.extrapolation import estimates_at
from metatransfer.analysis.laws.predicting.shapes import OF_TIMES
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.survival import Floats

_MIN_SECONDS = 1e-6
_TIMING_NOISE = 0.1
"""The logarithm of a measured time has this deviation. It was chosen by hand."""


def run_seconds(series: Series, targets: Floats) -> list[Estimate] | None:
    """Predict the seconds of one run on one worker, if two cells have runs that finished."""
    cells = [cell for cell in series.cells if not cell.failed.all()]
    return _seconds(cells, series.axes, list(map(mean_seconds, cells)), targets)


def search_seconds(series: Series, targets: Floats) -> list[Estimate] | None:
    """Predict the seconds of all of a cell's searches on one worker, if two cells have winners."""
    cells = [cell for cell in series.cells if cell.winners]
    return _seconds(cells, series.axes, list(map(_tuning_seconds, cells)), targets)


def mean_seconds(cell: CellResults) -> float:
    """Return a run's mean seconds. A failed run counts as the slowest, so no crash looks cheap."""
    seconds = cell.column(SECONDS.name)
    return float(np.where(cell.failed, seconds.max(), seconds).mean()) if cell.finished else 0.0


def time_limits(series: Series, measure: str, targets: Floats) -> Floats:
    """Predict the value at which a time would be censored. Any other measure gives infinity."""
    cells = [cell for cell in series.cells if cell.finished]
    if not cells or not any(m.name == measure and m.budget for m in cells[0].task.measures):
        return np.full(len(targets), math.inf)
    # A budget is fixed, or follows a size or a tuned setting, so a power law will do.
    logs = [np.log(cell.times(measure).limits).mean() for cell in cells]
    basis = np.column_stack([np.ones(len(cells)), log_points(cells, series.axes)])
    level, *exponents = np.linalg.lstsq(basis, np.array(logs))[0]
    return np.exp(level + targets @ np.array(exponents))


def _tuning_seconds(cell: CellResults) -> float:
    races = cell.results.races_of(cell.record.cell_id)
    trials = float(cell.trials["seconds"].mean()) * cell.planned_trials
    return trials + (0.0 if races is None else float(races["seconds"].sum()))


def _seconds(
    cells: Sequence[CellResults], axes: Sequence[str], seconds: Sequence[float], targets: Floats
) -> list[Estimate] | None:
    if len(cells) < 2:
        return None
    points, times = log_points(cells, axes), np.array(seconds).clip(_MIN_SECONDS)
    # The first cells to run pay for the start-up, so none is taken to cost more than a larger one.
    ranks = tuple(np.unique(-axis, return_inverse=True)[1] for axis in points.T)
    grid = np.full([rank.max() + 1 for rank in ranks], math.inf)
    np.minimum.at(grid, ranks, times)
    for axis in range(grid.ndim):
        grid = np.minimum.accumulate(grid, axis)
    capped = grid[ranks]
    falls_with_size = np.median(times / capped) > 1.5
    seen = Observations.of(points, np.log(times if falls_with_size else capped), _TIMING_NOISE**2)
    return estimates_at(seen, targets, OF_TIMES)
