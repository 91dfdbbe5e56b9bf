"""Simulated runs with a known law."""

import numpy as np

from metatransfer.analysis.laws.fitting.fit import Fit
from metatransfer.analysis.stats.bootstrap import Units
from metatransfer.analysis.stats.log_moments import LogMoments, of_times
from metatransfer.analysis.stats.survival import Times

SIZES = np.array([5.0, 10, 20, 50, 100])
WIDE = 2.0 ** np.arange(2, 11)
GRID = [axis.ravel() for axis in np.meshgrid(4.0 ** np.arange(5), 4.0 ** np.arange(5))]


def power(sizes):
    return 10 * sizes**0.8


def broken(sizes):
    return 50 * sizes**0.3 * (1 + (sizes / 60) ** (1 / 0.3)) ** (0.9 * 0.3)


def summed(first, second):
    return 2 + 30 / first**0.7 + 20 / second**0.5


def planted(
    seed,
    law=power,
    scms=32,
    censored=0.5,
    wrong=0.0,
    shared=0.0,
    searches=1,
    search_noise=0.0,
    noise=lambda random, shape: 0.5 * random.standard_normal(shape),
    sizes=SIZES,
):
    """Each cell's times and units. `censored` is the share of the slowest cell beyond the budget.

    `shared` is the spread of an SCM's own exponent, for SCMs that all cells share.
    """
    random = np.random.default_rng(seed)
    replicates = np.arange(scms)
    centres = np.log(law(sizes))
    logs = centres[:, None] + noise(random, (len(sizes), scms))
    logs += shared * np.log(sizes / 20)[:, None] * random.standard_normal(scms)
    logs += search_noise * random.standard_normal((len(sizes), searches))[:, replicates % searches]
    noise_quantile = np.quantile(noise(np.random.default_rng(0), 9999), 1 - censored)
    budget = np.exp(centres.max() + noise_quantile)
    failed = random.random(logs.shape) < wrong * np.linspace(0, 1, len(sizes))[:, None]
    values = np.where(failed | (np.exp(logs) > budget), np.nan, np.exp(logs))
    return [
        (
            Times(row, np.full(scms, budget), row_failed),
            Units(seed, str(cell), replicates, replicates % searches),
        )
        for cell, (row, row_failed) in enumerate(zip(values, failed, strict=True))
    ]


def fit_of(cells, *axes):
    sample = LogMoments.join([of_times(*cell) for cell in cells])
    return Fit(sample, *(axes or [SIZES]))
