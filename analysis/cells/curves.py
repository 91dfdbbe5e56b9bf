"""Quartiles, over replicates, of a task's curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.results.traces import read_chunks
from metatransfer.schema import Curve

_EPISODE, _LENGTH = "episode", "episode_length"
_LEVELS = [0.25, 0.5, 0.75]
_MAX_RUNS = 20_000
_POINTS = np.union1d(np.arange(128), 128 * 1.025 ** np.arange(700)).astype(int)
"""A run's curve is kept at these indices, and at its last."""


def runs_drawn(cells: int) -> int:
    """Return how many runs of each cell are read for a figure of this many cells."""
    return _MAX_RUNS // cells


def has_samples(cells: Sequence[CellResults], curve: Curve) -> bool:
    """Tell whether a curve runs over episodes of known length, and so has an axis of samples."""
    return curve.x == _EPISODE and all(
        _LENGTH in cell.results.manifest.tables["runs"] for cell in cells
    )


def needs_samples(cells: Sequence[CellResults], curve: Curve) -> bool:
    """Tell whether the cells' episodes differ in length, so that only samples compare fairly."""
    lengths = set()
    for cell in cells:
        tuned = [winner[_LENGTH] for winner in cell.winners if _LENGTH in winner]
        lengths |= set(tuned or [cell.record.settings.get(_LENGTH)])
    return has_samples(cells, curve) and len(lengths - {None}) > 1


def quartiles(
    cells: Sequence[CellResults], curve: Curve, in_samples: bool = False
) -> list[pd.DataFrame]:
    """Return each cell's columns 0.25, 0.5 and 0.75, indexed by the x that half its runs reach.

    Failed runs are left out, and a cell in which most are has no curve.
    With `in_samples`, each run's episodes are multiplied by its own episode's length.
    """
    parts = []
    for results in dict.fromkeys(cell.results for cell in cells):
        cell_of_run = np.full(len(results.runs) + 1, -1, np.int32)
        for index, cell in enumerate(cells):
            if cell.results is results and 2 * cell.failed.sum() <= cell.finished:
                kept_runs = np.flatnonzero(~cell.failed)[: runs_drawn(len(cells))]
                cell_of_run[cell.rows][kept_runs] = index
        scales = _episode_lengths(results) if in_samples else np.ones(len(results.runs))
        for piece in read_chunks(results, curve.table, [curve.x, curve.y], cell_of_run >= 0):
            wanted = cell_of_run[piece.runs] >= 0
            if not wanted.any():
                continue
            starts, lengths = piece.starts[wanted, None], piece.lengths[wanted, None]
            points = _POINTS[: _POINTS.searchsorted(lengths.max()) + 1]
            kept = np.append(-1, points[:-1]) < lengths - 1
            rows = (starts + np.minimum(points, lengths - 1))[kept]
            runs = piece.runs[wanted].repeat(kept.sum(axis=1))
            x, y = (column[rows] for column in piece.columns)
            parts.append((cell_of_run[runs], runs, x * scales[runs], y))
    columns = map(np.concatenate, zip(*parts, strict=True))
    cell_of_point, runs, x, y = columns if parts else np.empty((4, 0))
    masks = (cell_of_point == index for index in range(len(cells)))
    return [_bands(runs[mask], x[mask], y[mask]) for mask in masks]


def _episode_lengths(results: Results) -> np.ndarray:
    if _LENGTH in results.runs:
        return results.column(_LENGTH)
    stored = results.read("runs", ["run_id", _LENGTH]).set_index("run_id")[_LENGTH]
    return stored.reindex(results.run_index).to_numpy(float, na_value=np.nan)


def _bands(runs: np.ndarray, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """Compute quartiles on a common grid. Between its own points, a run keeps its last value."""
    if not len(x):
        return pd.DataFrame(columns=_LEVELS, dtype=float)
    grid, grid_index = np.unique(x, return_inverse=True)
    _, run_index = np.unique(runs, return_inverse=True)
    point_at = np.full((run_index.max() + 1, len(grid)), -1)
    point_at[run_index, grid_index] = np.arange(len(x))
    latest = np.maximum.accumulate(point_at, axis=1)
    has_more = np.logical_or.accumulate(point_at[:, ::-1] >= 0, axis=1)[:, ::-1]
    values = np.sort(np.where(has_more & (latest >= 0), y[latest], np.nan), axis=0)
    counts = (~np.isnan(values)).sum(axis=0)
    ranks = (np.array(_LEVELS)[:, None] * (counts - 1).clip(0)).astype(int)
    bands = pd.DataFrame(np.take_along_axis(values, ranks, axis=0).T, grid, _LEVELS)
    have_begun = (latest >= 0).all(axis=0)
    return bands[have_begun & (2 * has_more.sum(axis=0) >= len(values))]
