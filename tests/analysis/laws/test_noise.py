"""The model of the noise, on runs that are not independent and on laws that do not hold."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import metatransfer
from benchmarks.coverage import shares
from metatransfer.analysis.laws.fitting import noise
from metatransfer.analysis.laws.fitting.noise import Covariances, Noise

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("dof", [0, 12])
def test_the_likelihood_and_the_interval_are_those_of_the_literal_mixture(dof):
    random = np.random.default_rng(0)
    x, variances = np.array([0.0, 1, 1.5, 3, 4, 6, 7]), random.uniform(0.01, 0.03, 7)
    basis, residuals = np.vstack([np.ones(7), x]), random.normal(0, 0.25, 7)
    slope = np.linalg.pinv(basis.T)[1]
    covariances = Covariances(x[:, None], variances, dof, is_paired=False)
    steps = np.exp(x) / np.ptp(np.exp(x))
    distances = [abs(x[:, None] - x) / 7 / length for length in (1e-12, *noise._LENGTHS[1])]
    distances += [abs(steps[:, None] - steps) / length for length in noise._STEP_LENGTHS]
    by_length = [1, *[(7 / noise._CURVE_CELLS) ** 4 / 11] * 11]
    likelihoods, weights, margins = [], [], []
    for (tilt, tilt_prior), (distance, length_prior), (share, ratio, prior) in product(
        noise._TILTS.items(),
        zip(distances, by_length, strict=True),
        np.transpose(covariances.mixes),
    ):
        growth = np.exp(tilt * x / 7) / np.mean(np.exp(2 * tilt * x / 7)) ** 0.5
        kernel = np.exp(-distance)
        kernel *= 1 if dof else (6 / 7) / (1 - kernel.mean())
        own = share * np.diag(variances * (1 if dof else growth**2))
        scatter = ratio * np.median(variances) * np.outer(growth, growth) * kernel
        marginal = own + scatter + basis.T @ basis
        squares = dof + residuals @ np.linalg.solve(marginal, residuals)
        log_prior = np.log(tilt_prior * length_prior * prior)
        count = dof + 7
        determinant = np.linalg.slogdet(own + scatter)[1]
        likelihoods.append(log_prior - (determinant + count * np.log(squares / count)) / 2)
        determinant = np.linalg.slogdet(marginal)[1]
        weights.append(log_prior - (determinant + (count - 2) * np.log(squares)) / 2)
        factor = squares / (count - 2) * stats.t.ppf(0.975, count - 2) ** 2
        of_runs = share * 0.2**2 if dof else factor * slope @ own @ slope
        margins.append((of_runs + factor * slope @ scatter @ slope) ** 0.5)

    def excess(margin):
        return special.softmax(weights) @ special.ndtr(1.96 * margin / np.array(margins)) - 0.975

    found = Noise(covariances, residuals, basis)
    assert found.deviance == pytest.approx(-2 * special.logsumexp(likelihoods))
    wanted = optimize.brentq(excess, 1e-3, 10)
    assert found.margins(np.array([0.2]), slope[None]) == pytest.approx([wanted], rel=0.01)


def test_a_few_single_runs_get_about_the_interval_of_a_regression():
    sizes = np.geomspace(5, 100, 5)
    logs = 0.5 * np.log(sizes) + np.random.default_rng(0).normal(0, 0.3, 5)
    [law] = metatransfer.fit(pd.DataFrame({"x": sizes, "time": np.exp(logs)}), "time", "x").iloc
    line = stats.linregress(np.log(sizes), logs)
    assert law["exponent"] == pytest.approx(line.slope)
    margin = stats.t.ppf(0.975, 3) * line.stderr
    assert law["high"] - law["exponent"] == pytest.approx(margin, rel=0.15)


@pytest.mark.parametrize(
    "name",
    ["5 checkpoints", "5 checkpoints, named", "curve, 0.9", "unequal, 3 runs", "rounded, 5 runs"],
)
def test_intervals_hold_and_no_break_is_invented(name):
    found = shares(name, range(30))
    assert found["held"] >= 0.9 and found["broken"] <= 0.1 and found["power"] >= 0.8


@pytest.mark.parametrize("name", ["bump, 25 sizes of 1, slope 1", "bump, 8 sizes of 3, slope 1"])
def test_no_law_is_supported_over_a_bump(name):
    found = shares(name, range(15))
    assert found["power"] + found["power plus floor"] + found["broken"] <= 0.1


def walks(seed, runs, steps):
    x = np.arange(1.0, steps + 1)
    errors = np.random.default_rng(seed).normal(0, 0.003, (runs, steps)).cumsum(axis=1)
    return pd.DataFrame({"x": np.tile(x, runs), "loss": (6 * x**-0.08 * np.exp(errors)).ravel()})


def test_a_walk_in_even_steps_gets_about_the_interval_of_its_true_covariance():
    x = np.arange(1, 61)
    slope = np.linalg.pinv(np.column_stack([np.ones(60), np.log(x)]))[1]
    margin = 1.96 * 0.003 * (slope @ np.minimum.outer(x, x) @ slope) ** 0.5
    laws = pd.concat(metatransfer.fit(walks(seed, 1, 60), "loss", "x") for seed in range(7))
    assert (laws["high"] - laws["exponent"]).median() == pytest.approx(margin, rel=0.4)


def test_a_walk_that_happens_to_bend_like_a_rival_does_not_refute_the_power_law():
    [law] = metatransfer.fit(walks(11, 1, 50), "loss", "x").iloc
    assert law["forms"]["power"]["aic"] > law["forms"]["logarithmic"]["aic"] + 8
    assert law["verdict"] == "a rival form fits as well"


@pytest.mark.parametrize("rows", [walks(0, 2, 20), pd.concat([walks(0, 1, 6)] * 2)])
def test_two_curves_or_copies_tell_no_more_than_their_average(rows):
    average = rows.groupby("x", as_index=False)["loss"].agg(stats.gmean)
    both, one = (metatransfer.fit(each, "loss", "x").iloc[0] for each in (rows, average))
    assert [both["low"], both["high"]] == pytest.approx([one["low"], one["high"]])


def test_naming_the_seeds_does_not_hide_the_scatter_between_sizes():
    random, sizes = np.random.default_rng(0), np.geomspace(1e8, 1e10, 5).repeat(5)
    ratios = []
    for _ in range(8):
        errors = random.normal(0, 0.005, 5).repeat(5) + random.normal(0, 0.005, 25)
        rows = pd.DataFrame({"x": sizes, "loss": 9 * sizes**-0.08 * np.exp(errors)})
        tables = rows.assign(seed=np.arange(25) % 5), rows
        named, plain = (metatransfer.fit(each, "loss", "x").iloc[0] for each in tables)
        ratios.append((named["high"] - named["low"]) / (plain["high"] - plain["low"]))
    assert np.median(ratios) > 0.95


def test_a_logarithmic_factor_is_a_rival():
    def reason(sizes, law):
        times = law(sizes) * np.random.default_rng(0).lognormal(0, 0.02, len(sizes))
        return metatransfer.fit(pd.DataFrame({"x": sizes, "time": times}), "time", "x")["reason"][0]

    small, large = np.geomspace(2, 500, 9).repeat(4), np.geomspace(1e7, 1e9, 9).repeat(4)
    assert reason(small, lambda x: x * np.log(x)).startswith("the x^b log x ")
    assert "log x" not in reason(small, lambda x: x)
    assert "cannot tell it from x^b log x, with b = 0.9" in reason(large, lambda x: x)


@pytest.mark.parametrize(
    ("name", "axis", "unused"),
    [
        ("last-checkpoints", "size", []),
        ("last-checkpoints", "size", ["run"]),
        ("one-run", "step", []),
    ],
)
def test_checkpoints_give_one_power_law(name, axis, unused):
    [law] = metatransfer.fit(
        pd.read_csv(CASES / f"{name}.csv").drop(columns=unused), "loss", axis
    ).iloc
    assert law["form"] == "power" and law["low"] < -0.3 < law["high"]


def test_the_checkpoints_of_six_runs_do_not_pin_down_a_sum():
    laws = metatransfer.fit(CASES / "checkpoints.csv", "loss", ["params", "tokens"], "sum")
    assert laws["low"][0] < 0.34 < laws["high"][0]


def test_double_descent_follows_no_law():
    [law] = metatransfer.fit(CASES / "double-descent.csv", "error", "width").iloc
    assert law["form"] is None and "residuals are not like noise" in law["reason"]


def test_a_few_points_are_taken_for_a_curve_if_the_axis_or_the_run_says_so():
    rows = pd.read_csv(CASES / "one-run.csv")[::4].rename(columns={"step": "size"})
    tables = (
        (rows, "size"),
        (rows.assign(run="a"), "size"),
        (rows.rename(columns={"size": "epoch"}), "epoch"),
    )
    plain, named, by_epoch = (metatransfer.fit(each, "loss", axis).iloc[0] for each, axis in tables)
    assert named["low"] == by_epoch["low"] < plain["low"]
