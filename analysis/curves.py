"""Quartiles, over replicates, of a task's curves."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from analysis.cells import Cell
from analysis.manifest import Curve
from analysis.results import readable

_POINTS = 300


def quartiles(cell: Cell, curve: Curve) -> pd.DataFrame:
    """Columns 0.25, 0.5 and 0.75, indexed by x. Long curves are thinned, least so at the start."""
    results = cell.results
    mine = pc.field("run_id").isin(list(cell.runs["run_id"]))
    grid = np.empty(0)
    with readable(results.folder / curve.table):
        for batch in results.dataset(curve.table).to_batches(columns=[curve.x], filter=mine):
            grid = np.union1d(grid, batch[0].to_numpy(zero_copy_only=False))
    if len(grid) > _POINTS:
        grid = grid[np.unique(np.geomspace(1, len(grid), _POINTS).round().astype(int)) - 1]
    rows = results.read(curve.table, [curve.x, curve.y], mine & pc.field(curve.x).isin(grid))
    values = rows[curve.y].astype(float).groupby(rows[curve.x].astype(float))
    return pd.DataFrame(
        {level: values.quantile(level, interpolation="lower") for level in (0.25, 0.5, 0.75)}
    )
