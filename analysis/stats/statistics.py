"""Each statistic of a cell's runs is computed in every draw of the bootstrap."""

from collections.abc import Callable

import numpy as np

from metatransfer.analysis.stats.bootstrap import Units
from metatransfer.analysis.stats.survival import Floats

GEOMETRIC_MEAN, MEAN, MEDIAN = "geometric mean", "mean", "median"
MEDIAN_LEVELS = (1 + np.linspace(-1, 1, 129) ** 3) / 2
"""These quantiles stand for a large cell's values. They are densest about the median."""


def means(values: Floats, units: Units) -> Floats:
    """Return the draws of a cell's mean, over the runs that have a value."""
    observed = np.isfinite(values)
    counts, sums = units.totals(np.column_stack([observed, np.where(observed, values, 0)])).T
    return sums / counts


def geometric_means(values: Floats, units: Units) -> Floats:
    """Return the draws of a cell's geometric mean, which allows values that are not above 0.

    The positive and the negative values each have a geometric mean, and each of the two counts by
    its share of the runs (Habib 2012). So one zero among n runs lowers the result by about 1 / n.
    """
    observed = np.isfinite(values)
    draws = 0 * means(values, units)
    for sign in (1, -1):
        if (has_sign := observed & (sign * values > 0)).any():
            logs = np.log(np.where(has_sign, sign * values, np.nan))
            shares = means(np.where(observed, has_sign, np.nan), units)
            draws += sign * shares * np.exp(means(logs, units))
    return draws


def medians(values: Floats, units: Units) -> Floats:
    """Return the draws of a cell's median. In a draw, half of the weight lies on each side."""
    known = values[np.isfinite(values)]
    grid = np.unique(np.quantile(known, MEDIAN_LEVELS, method="higher"))
    below = units.totals((np.isfinite(values)[:, None] & (values[:, None] <= grid)).astype(float))
    median, draws = np.median(known), grid[(below[1:] >= below[1:, -1:] / 2).argmax(axis=1)]
    # The design inflates the variance of a few runs, which a mean needs and a median does not.
    scms = units.design.scms
    return np.append(median, median + (draws - median) * ((scms - 1) / (scms + 1)) ** 0.5)


STATISTICS: dict[str, Callable[[Floats, Units], Floats]] = {
    GEOMETRIC_MEAN: geometric_means,
    MEAN: means,
    MEDIAN: medians,
}


def statistic_of(values: Floats, name: str) -> float:
    """Return one of the `STATISTICS` of some values, without its draws."""
    one_unit = np.zeros(len(values), int)
    return float(STATISTICS[name](values, Units(0, "", one_unit, one_unit))[0])
