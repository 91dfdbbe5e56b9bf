import math

import numpy as np
import pytest

from analysis.estimates import Estimate, median
from analysis.manifest import Range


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
    assert 0.945 <= np.mean([found.low <= 1 <= found.high for found in intervals]) <= 0.985


@pytest.mark.parametrize(("value", "edge"), [(0.011, True), (0.02, False), (5, False), (9, True)])
def test_edges_are_judged_on_the_ranges_scale(value, edge):
    assert Range(low=0.01, high=10, log=True).is_edge(value) == edge
