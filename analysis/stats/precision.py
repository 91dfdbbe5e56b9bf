"""A cell stops taking replicates once its interval meets the study's `precision`."""

import math

import numpy as np

from metatransfer.analysis.results.manifest import CellRecord, Manifest
from metatransfer.analysis.stats.estimates import Estimate, median, share
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import Measure

_FIRST_LOOK, _GROWTH = 16, 1.25
"""The first number of replicates to look at, and its growth, were chosen by hand."""


def replicates_wanted(
    manifest: Manifest, cell: CellRecord, replicates: np.ndarray, values: Floats
) -> int:
    """Return how many replicates a cell needs, as far as its finished ones tell.

    The rule looks at the first 16, 20, 25, ... replicates, whatever order they finish in, and
    stops when the interval has been narrow enough at two looks in a row. One look would stop on
    intervals that are narrow by luck, which cover too rarely.

    Args:
        values: The headline measure in each of the finished `replicates`, with NaN for null.
            Such a run counts as the worst, if the measure has a better direction.
    """
    if not manifest.precision:
        return manifest.replicates
    measure = manifest.tasks[cell.task].headline
    order = np.argsort(replicates)
    consecutive = int((replicates[order] == np.arange(len(order))).sum())
    count = max(_FIRST_LOOK, cell.search.repeats if cell.search else 1)
    was_precise = False
    while count <= consecutive:
        precise = is_precise(_estimate(values[order[:count]], measure), manifest.precision)
        if precise and was_precise:
            break
        count, was_precise = math.ceil(count * _GROWTH), precise
    begun = int(replicates.max(initial=-1)) + 1
    return min(cell.replicates or manifest.replicates, max(count, begun))


def is_precise(estimate: Estimate | None, precision: float) -> bool:
    """Tell whether both ends of the interval are within a share `precision` of the value."""
    if estimate is None:
        return False
    reach = max(estimate.high - estimate.value, estimate.value - estimate.low)
    return reach <= precision * abs(estimate.value)


def _estimate(values: Floats, measure: Measure) -> Estimate | None:
    if measure.better:
        values = np.where(np.isnan(values), measure.sign * np.inf, values)
    known = values[~np.isnan(values)]
    return share(known > 0) if measure.kind == "bool" else median(known)
