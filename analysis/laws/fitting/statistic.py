"""A size's runs enter a law through one statistic of theirs, on the measure's scale."""

import math
import zlib

import numpy as np

from metatransfer.analysis.laws.fitting.scale import Scale
from metatransfer.analysis.stats.bootstrap import DRAWS, Units
from metatransfer.analysis.stats.log_moments import LogMoments, of_draws
from metatransfer.analysis.stats.statistics import MEAN, STATISTICS
from metatransfer.analysis.stats.survival import Floats

_MOST_PLACES = 7
_SHARED_ERROR = 1 / 3
"""Runs that agree are seldom near a step's end, so their error is taken to be within this."""
_HALF_RUN_STEP = math.sqrt(6) / _SHARED_ERROR
"""A size on a bound counts half a run off it. This step gives that count's logarithm variance 2."""


def summarise(
    values: Floats, units: Units, statistic: str, scale: Scale, step: float = 0.0
) -> LogMoments | None:
    """Summarise a cell by the logarithm of a statistic of its runs.

    Single runs may be 0 or negative. The result is then None unless the statistic is clearly
    above its lower bound. Runs that were all rounded to one multiple of `step` share its error.
    """
    draws, known = STATISTICS[statistic](values, units), values[np.isfinite(values)]
    may_be_on_bound = known.min() <= scale.low and not scale.has_odds
    if may_be_on_bound and draws[0] - scale.low <= units.design.margin(draws):
        return None
    if not scale.low < known[0] < scale.high:
        step = _HALF_RUN_STEP * scale.resolution / (2 * len(known))
    if step and known.min() == known.max():
        random = np.random.default_rng(zlib.crc32(units.cell.encode()))
        # The design will inflate the variance as it must for random weights.
        step *= math.sqrt((len(known) - 1) / (len(known) + 1))
        draws[1 : DRAWS + 1] += step * random.uniform(-_SHARED_ERROR, _SHARED_ERROR, DRAWS)
    if statistic == MEAN or draws.min() <= scale.low:  # first order suits a mean, and any draw
        logs, slopes = scale.logs(draws[:1], len(known))
        return of_draws(units.design, len(known), logs + slopes * (draws - draws[0]))
    return of_draws(units.design, len(known), scale.logs(draws, len(known))[0])


def rounding_step(values: Floats) -> float:
    """Return the last decimal place that the values have, or 0 if they are whole or not rounded."""
    places = next((n for n in range(_MOST_PLACES) if np.array_equal(values.round(n), values)), 0)
    return 10.0**-places if places else 0.0
