"""Paired tests that flip the signs of differences, many at once (Westfall and Young 1993).

If two methods are the same, swapping their runs of one replicate changes nothing. A swap holds for
every test of a family, so the test with the largest statistic is judged exactly.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, stdtr, stdtrit

from metatransfer.analysis.stats.bootstrap import BLOCKS, Ints
from metatransfer.analysis.stats.survival import Floats

_FLIPS = 4096
_ROUNDING = 1e-9


def score_pairs(signs: Floats, gaps: Floats) -> Floats:
    """Weigh each pair's sign by its gap, up to the upper quartile, so that no outlier decides."""
    is_known = np.isfinite(gaps) & (gaps > 0)
    if not is_known.any():
        return signs
    return signs * np.where(is_known, np.minimum(gaps / np.quantile(gaps[is_known], 0.75), 1), 1)


def standardise(scores: Floats, replicates: Ints) -> Floats:
    """Sum scores by block, scaled so that their total has variance 1 under random flips."""
    sums = np.bincount(replicates % BLOCKS, scores, BLOCKS)
    return sums / (np.linalg.norm(sums) or 1)


def variance_ratio(scores: Floats, groups: Ints) -> tuple[float, int]:
    """Return Fisher's F of the groups' means, and its degrees of freedom between the groups."""
    _, index, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if not 1 < len(counts) < len(scores):
        return 0.0, 0
    fitted = (np.bincount(index, scores) / counts)[index]
    within = np.square(scores - fitted).sum() / (len(scores) - len(counts))
    between = np.square(fitted - scores.mean()).sum() / (len(counts) - 1)
    return float(between / (within + _ROUNDING)), len(counts) - 1


def discount(statistic: float, pairs: int, inflation: float, dof: int) -> float:
    """Return the statistic that is as rare as this one is if its variance is `inflation` times."""
    t = statistic * math.sqrt((pairs - 1) / max(pairs - statistic**2, _ROUNDING) / inflation)
    t = -float(stdtrit(pairs - 1, max(stdtr(min(dof, pairs - 1), -abs(t)), 1e-100)))
    return math.copysign(t * math.sqrt(pairs / (pairs - 1 + t**2)), statistic)


def mostly_loses(signs: Floats) -> bool:
    """Tell whether losses (-1) outnumber wins (1) by a one-sided sign test, at a mid-p of 5%."""
    wins, untied = int((signs > 0).sum()), np.count_nonzero(signs)
    fewer = bdtr(wins - 1, untied, 0.5) if wins else 0
    return bool(bdtr(wins, untied, 0.5) + fewer < 2 * 0.05)


def critical_value(tests: Sequence[tuple[float, Floats]], level: float) -> float:
    """Return the size that a statistic must pass, for any false claim to have the chance `level`.

    Each test is the size of its statistic, and its standardised scores. Those that pass leave the
    family, from the strongest down, as in Holm's method.
    """
    used = np.flatnonzero(sum((scores != 0 for _, scores in tests), np.zeros(BLOCKS)))
    if 2 ** len(used) <= 2 * _FLIPS:  # The last sign may stay, since the tests are two-sided.
        bits = np.arange(2 ** max(len(used) - 1, 0))[:, None] >> np.arange(len(used)) & 1
    else:
        bits = np.random.default_rng(0).integers(2, size=(_FLIPS, len(used)))
        bits[0] = 0
    flips, rank = 1.0 - 2 * bits, -1 - int(level * len(bits))
    largest, steps = np.zeros(len(flips)), []
    for size, scores in sorted(tests, key=lambda test: test[0]):
        largest = np.maximum(largest, np.abs(flips @ scores[used]))
        steps.append((size, float(np.partition(largest, rank)[rank]) + _ROUNDING))
    stops = [critical for size, critical in steps if size <= critical]
    return stops[-1] if stops else steps[0][1] if steps else math.inf
