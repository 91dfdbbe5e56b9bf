"""The statistic that a law is of, and the bounds of a measure."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.stats.bootstrap import Units
from metatransfer.analysis.stats.statistics import medians
from metatransfer.study.cli.app import app

CASES = Path(__file__).parent / "cases"
SIZES = 4.0 ** np.arange(1, 7)


def table(name, values):
    return pd.DataFrame({"size": SIZES.repeat(len(values) // 6), name: values})


def slope(logs):
    return np.polyfit(np.log(SIZES), logs, 1)[0]


def test_one_zero_hardly_moves_the_slope_and_the_statistic_is_named():
    a, b = (metatransfer.fit(CASES / f"one-zero-{x}.csv", "mistakes", "size").iloc[0] for x in "ab")
    assert a["statistic"] == b["statistic"] == "geometric mean"
    assert a["exponent"] == pytest.approx(b["exponent"], abs=0.025)
    assert b["caveats"][0].startswith("1 of 240 values are not above 0")
    line = f"fit {CASES / 'one-zero-b.csv'} --measure mistakes --axis size --statistic median"
    assert CliRunner().invoke(app, line).output.startswith("The median of mistakes against size")


@pytest.mark.parametrize("runs", [2, 8])
@pytest.mark.parametrize(
    ("statistic", "literal"),
    [
        ("mean", np.mean),
        ("Median", np.median),
        ("geometric", lambda values: stats.gmean(values[values > 0]) * np.mean(values > 0)),
    ],
)
def test_each_statistic_gives_the_line_through_its_literal_values(statistic, literal, runs):
    values = SIZES[:, None] ** 0.5 * np.random.default_rng(0).lognormal(0, 0.2, (6, runs))
    values[1, 0] = 0
    laws = metatransfer.fit(table("time", values.ravel()), "time", "size", statistic=statistic)
    assert laws["exponent"][0] == pytest.approx(slope(np.log([literal(row) for row in values])))


def test_the_variance_of_a_median_of_three_runs_is_about_right():
    units, samples = (
        Units(0, "", np.arange(3), np.zeros(3, int)),
        np.random.default_rng(0).normal(size=(500, 3)),
    )
    variances = [units.design.variance(medians(values, units))[0] for values in samples]
    assert np.mean(variances) == pytest.approx(np.median(samples, axis=1).var(), rel=0.3)


@pytest.mark.parametrize(
    ("name", "values", "bounds"),
    [
        ("accuracy", np.linspace(0.3, 0.8, 6), [0, 1]),
        ("SomeBenchmark", np.linspace(0.3, 0.8, 6), [0, 1]),
        ("eval/top1_acc", np.linspace(30, 80, 6), [0, 100]),
        ("valAccuracy", np.linspace(0.9, 0.5, 6), [0, 1]),
        ("error_rate", np.linspace(0.8, 0.3, 6), [0, 1]),
        ("SomeBenchmark", special.expit(np.linspace(-4, 1, 6)), [0, 1]),
        ("wall", SIZES**0.5 / 80, None),
        ("seconds", np.linspace(0.3, 0.8, 6), None),
        ("loss", np.linspace(0.8, 0.3, 6), None),
        ("error", np.linspace(8, 3, 6), None),
        ("reward", np.linspace(30, 80, 6), None),
    ],
)
def test_a_share_is_recognised_and_said_and_no_prediction_leaves_it(name, values, bounds):
    [law] = metatransfer.fit(table(name, values), name, "size").iloc
    assert law["bounds"] == bounds
    assert any("--bounds" in caveat for caveat in law["caveats"]) == bool(bounds)
    if bounds:
        rows = metatransfer.predict(table(name, values), name, {"size": [1e-6, 1e12]})
        ends = rows[["estimate", "low", "high"]].to_numpy()
        assert ends.min() >= bounds[0] and ends.max() <= bounds[1]


@pytest.mark.parametrize(
    ("bounds", "values"),
    [
        (None, special.expit),
        ("0.25,1", lambda logs: 0.25 + 0.75 * special.expit(logs)),
        ((2, None), lambda logs: 2 + np.exp(logs)),
        ("-inf,0", lambda logs: -np.exp(-logs)),
        ("none", lambda logs: np.exp(logs) / 10),
    ],
)
def test_the_law_is_of_the_distances_from_the_bounds(bounds, values):
    rows = table("score", values(0.4 * np.log(SIZES / 50)))
    assert metatransfer.fit(rows, "score", "size", bounds=bounds)["exponent"][0] == pytest.approx(
        0.4
    )
    [row] = metatransfer.predict(rows, "score", {"size": 8000}, bounds=bounds).iloc
    assert row["estimate"] == pytest.approx(values(0.4 * np.log(160)), rel=0.02)


def test_a_falling_error_keeps_its_own_exponent():
    laws = metatransfer.fit(table("error", 0.9 / SIZES**0.3), "error", "size")
    assert laws["exponent"][0] == pytest.approx(-0.3)


def test_a_size_at_which_every_run_succeeds_counts_as_half_a_failure():
    wins = np.array([4, 8, 12, 16, 19, 20])
    rows = table("solved", (np.arange(20) < wins[:, None]).ravel())
    [law] = metatransfer.fit(rows, "solved", "size").iloc
    assert law["exponent"] == pytest.approx(slope(special.logit(wins.clip(max=19.5) / 20)))


def test_further_sizes_on_a_bound_are_omitted_and_do_not_flatten_the_odds():
    wins = np.array([0, 0, 4, 12, 18, 20, 20, 20])
    sizes = 4.0 ** np.arange(8)
    rows = pd.DataFrame({"size": sizes.repeat(20), "won": (np.arange(20) < wins[:, None]).ravel()})
    [law] = metatransfer.fit(rows, "won", "size").iloc
    odds = special.logit(wins[1:6].clip(0.5, 19.5) / 20)
    assert law["exponent"] == pytest.approx(np.polyfit(np.log(sizes[1:6]), odds, 1)[0])
    assert "on a bound at size = 1, 4,096, 16,384" in law["caveats"][1]
    measured = law["largest_size"]["measured"]
    assert measured["low"] < 0.85 and measured["high"] > 0.99


def test_a_falling_share_of_flags_is_a_bounded_mean():
    flags = np.arange(20) < np.array([16, 13, 11, 9, 8, 7])[:, None]
    [law] = metatransfer.fit(table("crashed", flags.ravel()), "crashed", "size").iloc
    assert (law["statistic"], law["bounds"]) == ("mean", [0, 1])


def test_an_accuracy_that_is_always_one_is_measured_as_one():
    [law] = metatransfer.fit(table("accuracy", np.ones(18)), "accuracy", "size").iloc
    assert law["largest_size"]["measured"]["value"] == pytest.approx(1)


def test_single_successes_are_refused_since_they_have_no_odds():
    with pytest.raises(InputError, match="is 0 or 1 in each run, so its share needs 3 runs"):
        metatransfer.fit(table("solved", SIZES > 100), "solved", "size")


def test_a_mean_near_a_bound_keeps_its_odds_where_a_size_has_one_run():
    values = [0.3, 0.5, 0.6, 0.9, 1, 1, 1]
    rows = pd.DataFrame({"size": [*SIZES[:4], *[SIZES[3]] * 3], "accuracy": values})
    logs = special.logit([0.3, 0.5, 0.6, 0.975])
    wanted = np.polyfit(np.log(SIZES[:4]), logs, 1, w=[1, 1, 1, 2])[0]
    assert metatransfer.fit(rows, "accuracy", "size")["exponent"][0] == pytest.approx(wanted)


def test_an_accuracy_is_predicted_under_one_unless_the_bounds_are_removed():
    def predicted(**options):
        at = {"params": [7e10, 4e11]}
        return metatransfer.predict(CASES / "accuracy.csv", "accuracy", at, **options)

    assert predicted()["high"].max() < 1 < predicted(bounds="none")["high"].max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": "1,0"}, "least and the greatest"),
        ({"bounds": "0"}, "least and the greatest"),
        ({"bounds": "a,b"}, "least and the greatest"),
        ({"bounds": True}, "least and the greatest"),
        ({"bounds": (0, 10)}, "the value 16, beyond its bounds 0 and 10"),
        ({"statistic": "meen"}, "Did you mean 'mean'"),
    ],
)
def test_bad_choices_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        metatransfer.fit(table("time", SIZES), "time", "size", **options)


def test_censored_times_have_no_other_statistic():
    rows = table("time", SIZES).assign(censored=SIZES > 2000)
    with pytest.raises(InputError, match="its law is of the geometric mean"):
        metatransfer.fit(rows, "time", "size", statistic="mean")


class Probe(metatransfer.Task):
    class Settings(metatransfer.Settings):
        rows: int = 10

    measures = {"accuracy": "higher"}  # noqa: RUF012

    def run(self, random, device):
        odds = 0.3 * self.settings.rows**0.6 * random.lognormal(0, 0.2)
        return {"accuracy": random.binomial(200, odds / (1 + odds)) / 200}


def test_a_users_accuracy_has_a_law_of_odds_and_a_recommendation_within_its_bounds(tmp_path):
    study = {
        "replicates": 12,
        "settings": {"task": Probe},
        "sweep": {"rows": list(4 ** np.arange(1, 7))},
    }
    metatransfer.run(study, tmp_path, debug=True, report=False)
    [law] = metatransfer.fit(tmp_path).iloc
    assert law["low"] < 0.6 < law["high"] and "for the odds" in law["statement"]
    [row] = metatransfer.recommend(tmp_path, at={"rows": 1e6}, budget="1m").predictions.iloc
    assert row["low"] < row["expected_low"] < row["estimate"] < row["expected_high"] < 1
