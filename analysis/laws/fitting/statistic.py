"""A size's runs enter a law through one statistic of theirs, on the measure's scale."""

import numpy as np

from metatransfer.analysis.laws.fitting.scale import Scale
from metatransfer.analysis.stats.bootstrap import Units
from metatransfer.analysis.stats.log_moments import LogMoments, of_draws
from metatransfer.analysis.stats.statistics import MEAN, STATISTICS
from metatransfer.analysis.stats.survival import Floats


def summarise(values: Floats, units: Units, statistic: str, scale: Scale) -> LogMoments | None:
    """Summarise a cell by the logarithm of a statistic of its runs.

    Single runs may be 0 or negative. The result is then None unless the statistic is clearly
    above its lower bound.
    """
    draws, known = STATISTICS[statistic](values, units), values[np.isfinite(values)]
    may_be_on_bound = known.min() <= scale.low and not scale.has_odds
    if may_be_on_bound and draws[0] - scale.low <= units.design.margin(draws):
        return None
    if statistic == MEAN or draws.min() <= scale.low:  # first order suits a mean, and any draw
        logs, slopes = scale.logs(draws[:1], len(known))
        return of_draws(units.design, len(known), logs + slopes * (draws - draws[0]))
    return of_draws(units.design, len(known), scale.logs(draws, len(known))[0])
