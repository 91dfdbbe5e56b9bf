import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from metatransfer.analysis.results.search_records import Range
from metatransfer.analysis.stats.estimates import Estimate, mean, median, share


def test_runs_that_never_converged_count_as_slowest():
    assert median([1, 2, 3, math.inf, math.inf]).value == 3
    assert median([1, 2, math.inf, math.inf]).value == 2
    assert median([1, 2, math.inf, math.inf, math.inf]) is None
    assert median([]) is None


def test_the_interval_is_the_textbook_pair_of_ranks():
    assert median(range(1, 21)) == Estimate(10, 6, 15)
    assert median(range(1, 6)) == Estimate(3, -math.inf, math.inf)


def test_the_interval_covers_the_true_median():
    samples = np.random.default_rng(0).lognormal(size=(1000, 40))
    intervals = map(median, np.where(samples > 3, math.inf, samples))
    assert 0.945 <= np.mean([estimate.low <= 1 <= estimate.high for estimate in intervals]) <= 0.985


@pytest.mark.parametrize(("value", "edge"), [(0.011, True), (0.02, False), (5, False), (9, True)])
def test_edges_are_judged_on_the_ranges_scale(value, edge):
    assert Range(low=0.01, high=10, log=True).is_edge(value) == edge


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_a_share_has_the_exact_interval(hits):
    expected = stats.binomtest(hits, 20).proportion_ci()
    estimate = share([True] * hits + [False] * (20 - hits))
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((hits / 20, *expected))


@pytest.mark.parametrize(
    ("values", "usual_std", "text"),
    [
        ([1, 2, 4], 0, "2.3 ± 1.5"),
        ([1000, 1500, 2600], 0, "1,700 ± 819"),
        ([0.1] * 3, 0.2, "0.10 ± 0.00"),
        ([0, 0], 0, "0 ± 0"),
        ([0.001, 0.003], 5, "0.002 ± 0.001"),
        ([1e-9, 3e-9], 0, "2e-09 ± 1.4e-09"),
        ([7], 0, "7"),
    ],
)
def test_a_mean_has_the_decimals_of_its_table_and_never_rounds_to_nothing(values, usual_std, text):
    assert str(replace(mean(values), usual_std=usual_std)) == text
