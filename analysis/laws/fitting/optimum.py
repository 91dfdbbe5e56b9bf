"""The best settings of one size are located from all the leading trials of a grid or a search.

An optimum is flat, so noise and the grid's steps decide which single trial wins.
"""

import math

import numpy as np

from metatransfer.analysis.stats.survival import Floats

# These were chosen on simulated grids like those of `benchmarks/best_settings.py`.
_FITTED_SHARE, _AVERAGED_SHARE = 0.4, 0.25
_DIVERGED = 8
"""A leading trial is left out if it is this many times as far behind as their median is."""


def locate_optimum(points: Floats, losses: Floats) -> Floats:
    """Return the lowest point of a quadratic through the best of the `points` [trials, settings].

    It is kept within those trials. If they show no bowl, it is the mean of the best quarter.
    """
    count = points.shape[1]
    rows, columns = np.triu_indices(count)
    terms, order = 1 + count + len(rows), losses.argsort(kind="stable")
    centre: Floats = points[order[: max(1, int(_AVERAGED_SHARE * len(order)))]].mean(axis=0)
    leading = order[: max(terms + 1, math.ceil(_FITTED_SHARE * len(order)))]
    behind = losses[leading] - losses.min()
    leading = leading[behind <= _DIVERGED * np.median(behind)]
    offsets = points[leading] - centre
    products = offsets[:, rows] * offsets[:, columns]
    basis = np.column_stack([np.ones(len(leading)), offsets, products])
    weights, _, rank, _ = np.linalg.lstsq(basis, losses[leading] - losses.min())
    curvature = np.zeros((count, count))
    curvature[rows, columns] = weights[1 + count :]
    curvature += curvature.T
    if rank < terms or np.linalg.eigvalsh(curvature).min() <= 0:
        return centre
    step = np.linalg.solve(curvature, -weights[1 : 1 + count])
    return centre + step.clip(offsets.min(axis=0), offsets.max(axis=0))
