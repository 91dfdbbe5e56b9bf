import math

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from metatransfer.analysis.cells.comparisons import (
    compare,
    judge_pairs,
    ratio_of_medians,
    win_probability,
)
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.verdicts import judge
from metatransfer.analysis.stats.bootstrap import Units
from metatransfer.analysis.stats.survival import Times
from tests.study.helpers import finished_cells, small, table


def times(values, budget=math.inf, failed=False):
    values = np.asarray(values, float)
    failed = np.broadcast_to(failed, values.shape)
    observed = np.where(failed | (values > budget), np.nan, values)
    return Times(observed, np.full(len(values), min(budget, 1e9)), failed)


def units(count, seed=0, cell="a", searches=1):
    return Units(seed, cell, np.arange(count), np.arange(count) % searches)


def pair(seed, scms=32, searches=1, search_noise=0.0, budget=math.inf):
    """Two cells on shared SCMs, of which the first takes twice as long."""
    random = np.random.default_rng(seed)
    shared = random.standard_normal(scms)
    for name, factor in (("a", 2), ("b", 1)):
        tuning = search_noise * random.standard_normal(searches)[np.arange(scms) % searches]
        yield times(factor * np.exp(shared + tuning + 0.4 * random.standard_normal(scms)), budget)
        yield units(scms, seed, name, searches)


@pytest.mark.parametrize(
    "design", [{}, {"scms": 8}, {"budget": 3.0}, {"scms": 48, "searches": 4, "search_noise": 0.4}]
)
def test_the_ratio_covers_the_truth(design):
    ratios = [ratio_of_medians(*pair(seed, **design)) for seed in range(200)]
    assert np.mean([ratio.low <= 2 <= ratio.high for ratio in ratios]) >= 0.9
    # The bootstrap of a median errs on the wide side, but not by much.
    margin = np.median([math.log(ratio.value / ratio.low) for ratio in ratios if ratio.low])
    assert margin < 1.6 * 1.96 * np.std([math.log(ratio.value) for ratio in ratios])


def test_pairing_narrows_the_ratio():
    ours, our_units, theirs, their_units = pair(0, scms=2000)
    paired = ratio_of_medians(ours, our_units, theirs, their_units)
    apart = ratio_of_medians(ours, our_units, theirs, units(2000, seed=1))
    assert paired.value == apart.value == ours.median().value / theirs.median().value
    assert 0 < paired.high - paired.low < 0.8 * (apart.high - apart.low)


def test_a_median_beyond_the_budget_bounds_the_ratio():
    quick, slow = times(np.arange(1, 10), 100), times(np.arange(97, 106) + 1, 100)
    over = ratio_of_medians(slow, units(9), quick, units(9))
    under = ratio_of_medians(quick, units(9), slow, units(9))
    assert (str(over), over.high, str(under), under.low) == ("over 20", math.inf, "under 0.05", 0)
    assert ratio_of_medians(slow, units(9), slow, units(9)) is None
    assert ratio_of_medians(times([1] * 9, 100, True), units(9), quick, units(9)) is None


def test_censoring_hides_the_winner_only_where_it_must():
    ours = times([5, 5, 5, 50, 5, 500, 500, 5], 100, [False] * 7 + [True])
    theirs = times([6, 5, 50, 50, 1, 50, 7, 7], 10, [False] * 4 + [True] + [False] * 3)
    assert judge_pairs(ours, theirs).tolist() == [1, 0, 1, 0, 1, 0, -1, -1]


def test_the_win_probability_covers_the_truth_and_agrees_with_the_sign_test():
    truth = norm.cdf(-math.log(2) / (0.4 * 2**0.5))
    covered = []
    for seed in range(200):
        ours, our_units, theirs, _ = pair(seed)
        estimate = win_probability(judge_pairs(ours, theirs), our_units)
        covered.append(estimate.low <= truth <= estimate.high)
    assert np.mean(covered) >= 0.95
    for wins in range(21):
        signs = np.repeat([1.0, -1, 0], [wins, 20 - wins, 30])
        estimate = win_probability(signs, units(50))
        assert estimate.value == pytest.approx((wins + 15) / 50)
        assert (not estimate.low <= 0.5 <= estimate.high) == (binomtest(wins, 20).pvalue < 0.05)


def test_the_best_is_named_only_where_the_difference_is_real(tmp_path):
    rates = {"slow": 0.05, "quick": 1, "twin": 1.0001}
    arms = [{"name": name, "settings": {"inner_lr": rate}} for name, rate in rates.items()]
    study = small(replicates=12, arms=arms, sweep={"categories": [20]})
    slow, quick, twin = finished_cells(study, tmp_path)
    [verdicts] = judge([Contests([slow, quick, twin], slow.task.headline)])
    assert verdicts.best([slow, quick]) is quick
    assert verdicts.best([slow, quick, twin]) is None and verdicts.best([quick]) is None
    assert compare(quick, slow).shares_scms and not verdicts.cell_beats(slow, quick)
    gains = table(tmp_path, "runs").pivot(index="replicate", columns="arm", values="mean_delta")
    in_gain = compare(quick, slow, "mean_delta")
    assert in_gain.difference.value == pytest.approx((gains["quick"] - gains["slow"]).mean())
    assert in_gain.win_probability.value == (gains["quick"] > gains["slow"]).mean()
