from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import metatransfer
from metatransfer.analysis.laws.predicting import departures, extrapolation
from metatransfer.analysis.laws.predicting.departures import Observations
from metatransfer.analysis.laws.predicting.prediction import Predictor
from tests.analysis.planted import WIDE, broken, fit_of, planted, power


def predictor(seed, law=power, sizes=WIDE, **options):
    return Predictor(fit_of(planted(seed, law, sizes=sizes, **options), sizes))


def at(predictor, *sizes):
    return predictor.at(np.log(sizes)[:, None])


def test_each_component_is_a_literal_gaussian_process():
    random = np.random.default_rng(0)
    points = np.array([[0.0], [1], [2], [3], [1.5], [5]])
    seen = Observations(points[:4], random.normal(size=4), np.full(4, 0.1), np.arange(1.0, 5))
    centres, bases = random.normal(size=(1, 6)), random.normal(size=(1, 6, 6))
    # The level and the slope take random walks, which start at the largest size.
    steps, offsets = np.linspace(-3, 3, 6001), points - 3
    reach = np.where(steps * offsets > 0, abs(offsets) - abs(steps), 0).clip(0)
    walks = [reach @ reach.T / 1000, np.sign(reach) @ np.sign(reach).T / 1000]
    np.testing.assert_allclose(departures._walks(offsets)[:2], walks, atol=0.01)

    around, grid = departures.Departures(seen, offsets), tuple(np.array([[0], [5], [9]]))
    prior = bases[0].T @ bases[0] + around.drifts[5] * around.walks[0]
    noisy = prior[:4, :4] + np.diag(0.1 + around.scatters[9] / seen.weights)
    influence = np.linalg.solve(noisy, prior[:4, 4:]).T
    covariance = prior[4:, 4:] - influence @ prior[:4, 4:]
    means = centres[0, 4:] + influence @ (seen.logs - centres[0, :4])
    evidence = stats.multivariate_normal(centres[0, :4], noisy).logpdf(seen.logs)

    rows = np.hstack([bases[..., :4], seen.logs - centres[:, None, :4]])
    log_evidence = extrapolation._log_evidence(rows, around.among_cells(*grid)).item()
    assert log_evidence == pytest.approx(evidence + 2 * np.log(2 * np.pi) - 0.5)
    mixture = extrapolation._condition(seen.logs, around, grid, centres, bases, np.ones(1))
    wanted = ([means], [covariance.diagonal() + around.scatters[9]], covariance, influence)
    for found, literal in zip(astuple(mixture)[1:5], wanted, strict=True):
        np.testing.assert_allclose(found, literal, rtol=1e-7)


def test_a_broken_law_is_predicted_beyond_its_censored_sizes():
    estimates = [at(predictor(seed, broken), 5000)[0] for seed in range(30)]
    assert sum(e.low < broken(5000) < e.high for e in estimates) >= 27
    assert np.median([e.high / e.low for e in estimates]) < 4
    assert np.median([e.value for e in estimates]) == pytest.approx(broken(5000), rel=0.12)


def test_averaging_neighbouring_cells_bounds_the_work_and_keeps_the_prediction(monkeypatch):
    sizes, seen = np.geomspace(4, 1024, 90), []
    many = predictor(0, sizes=sizes, censored=0, shared=0.2)
    [exact] = at(many, 4000)

    def counting(observations, *arguments, mixture=extrapolation._mixture):
        seen.append(len(observations.logs))
        return mixture(observations, *arguments)

    monkeypatch.setattr(extrapolation, "_mixture", counting)
    monkeypatch.setattr(extrapolation, "_MAX_CELLS", 30)
    [averaged] = at(many, 4000)
    assert seen == [30] and astuple(averaged) == pytest.approx(astuple(exact), rel=0.03)


def test_the_interval_widens_with_the_distance_until_it_says_nothing():
    estimates = at(predictor(0), 1000, 3000, 1e4, 1e5, 1e15)
    assert (np.diff([e.high / e.low for e in estimates]) > 0).all()
    assert ["not determined" in str(e) for e in estimates] == [False] * 4 + [True]


def test_a_size_at_which_every_run_is_censored_raises_the_prediction():
    cells = planted(0, sizes=WIDE, censored=0)
    times, units = cells[-1]
    never = replace(times, values=times.values * np.nan, limits=np.full(32, 3 * power(1024)))
    [without] = at(Predictor(fit_of(cells[:-1], WIDE[:-1])), 1024)
    [bounded] = at(Predictor(fit_of([*cells[:-1], (never, units)], WIDE)), 1024)
    assert without.high < 3 * power(1024) < bounded.low


@pytest.mark.parametrize("noise", [{"shared": 0.5}, {"searches": 2, "search_noise": 0.5}])
def test_shared_scms_and_noisy_searches_widen_it(noise):
    plain, noisy = (at(predictor(0, censored=0, **n), 2000)[0] for n in ({}, noise))
    assert np.log(noisy.high / noisy.low) > 1.7 * np.log(plain.high / plain.low)


def test_the_back_test_reaches_as_far_as_the_prediction_and_can_miss():
    test = predictor(0).back_test(np.log([[4096]]))
    assert (test.nearest, test.sizes) == (pytest.approx([256]), pytest.approx([1024]))
    assert test.holds
    jump = predictor(0, lambda x: power(x) * np.where(x > 600, 5, 1), censored=0)
    assert not jump.back_test(np.log([[4096]])).holds
    assert predictor(0).back_test(np.log([[1]])).sizes == pytest.approx([4])
    assert predictor(0, sizes=WIDE[:3]).back_test(np.log([[100]])) is None


def test_exploring_the_grid_finds_what_weighing_all_of_it_does(monkeypatch):
    [explored] = at(predictor(0, broken), 5000)
    monkeypatch.setattr(departures, "_UNLIKELY", np.inf)
    [whole] = at(predictor(0, broken), 5000)
    assert astuple(explored) == pytest.approx(astuple(whole), rel=0.05)


def from_table(target, **columns):
    [row] = metatransfer.predict(pd.DataFrame(columns), list(columns)[1], {"size": target}).iloc
    return row


def test_an_accuracy_leaves_chance_and_levels_off_below_one():
    def accuracy(size):
        return 0.25 + 0.65 / (1 + (size / 300) ** -0.8)

    sizes = 10 * 2.0 ** np.arange(9)
    row = from_table(1e5, size=sizes, accuracy=accuracy(sizes).round(3))
    assert row["estimate"] == pytest.approx(accuracy(1e5), abs=0.03)
    assert 0.75 < row["low"] < accuracy(1e5) < row["high"] < 0.98


def test_a_lone_outlier_is_ignored_and_a_late_bend_is_followed():
    sizes = np.geomspace(10, 1e4, 40)
    losses = 9 * sizes**-0.3 * np.random.default_rng(0).lognormal(0, 0.004, 40)
    spiked = from_table(2e4, size=sizes, loss=losses * np.where(sizes == sizes[-2], 1.5, 1))
    assert spiked["estimate"] == pytest.approx(9 * 2e4**-0.3, rel=0.02)
    bent = from_table(2e4, size=sizes, loss=losses * (sizes / 4000).clip(1) ** 0.3)
    assert bent["estimate"] == pytest.approx(9 * 4000**-0.3, rel=0.05)


def test_single_runs_that_a_budget_stops_do_not_look_like_a_ceiling():
    sizes = np.geomspace(10, 300, 40)
    for seed in range(4):
        times = 5 * sizes**0.8 * np.random.default_rng(seed).lognormal(0, 0.4, 40)
        row = from_table(300, size=sizes, time=times.clip(max=130), censored=times > 130)
        assert row["estimate"] > 200 and row["low"] < 5 * 300**0.8 < row["high"]


def test_intervals_hold_with_a_few_checkpoints_of_each_run():
    from benchmarks.predictions import coverage

    assert coverage("five checkpoints below each size", range(12)) >= 10 / 12
