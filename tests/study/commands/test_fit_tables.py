"""`fit` and `predict` on tables of runs from anywhere."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from typer.testing import CliRunner

import metatransfer
from metatransfer import InputError
from metatransfer.study.cli.app import app
from tests.study.helpers import run, small

SIZES = 10 * 2 ** np.arange(6)


def timed(seed=0, replicates=8, exponent=0.8, noise=0.2):
    sizes = SIZES.repeat(replicates)
    times = 5 * sizes**exponent * np.random.default_rng(seed).lognormal(0, noise, len(sizes))
    return pd.DataFrame({"size": sizes, "time": times})


def models(count=200):
    """Single runs of a sum law, of which five are far off."""
    random = np.random.default_rng(0)
    parameters, tokens = 10 ** random.uniform(7, 10, count), 10 ** random.uniform(8.5, 12, count)
    loss = (1.8 + 500 / parameters**0.35 + 900 / tokens**0.3) * random.lognormal(0, 0.01, count)
    loss[:5] *= 1.5
    return pd.DataFrame({"parameters": parameters, "tokens": tokens, "loss": loss})


def command(line, expected=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == expected, result.output
    return result.output


def test_a_sum_has_a_row_for_each_axis_and_shrugs_off_outliers():
    laws = metatransfer.fit(models(), "loss", ["parameters", "tokens"], form="sum")
    assert laws["axis"].tolist() == ["parameters", "tokens"]
    assert ((laws["low"] < [0.35, 0.3]) & (laws["high"] > [0.35, 0.3])).all()
    assert (laws["high"] - laws["low"]).max() < 0.06
    assert ((laws["floor_low"] < 1.8) & (laws["floor_high"] > 1.8)).all()
    assert "as A / parameters^α + B / tokens^β above a floor of 1.8" in laws["statement"][0]
    assert f"β = {laws['exponent'][1]:.3g} [" in laws["statement"][0]
    pairs = pd.DataFrame({"parameters": [1e10, 1e11], "tokens": [1e12, 1e13]})
    predicted = metatransfer.predict(models(80), "loss", at=pairs)
    assert predicted[["parameters", "tokens"]].astype(float).equals(pairs)
    truth = 1.8 + 500 / pairs["parameters"] ** 0.35 + 900 / pairs["tokens"] ** 0.3
    assert ((predicted["low"] < truth) & (truth < predicted["high"])).all()


def test_a_curve_that_levels_off_is_followed():
    def loss(examples):
        return 0.2 + 0.8 / (1 + (examples / 100) ** 2) ** 0.25

    examples = np.geomspace(10, 1e4, 30)
    noise = np.random.default_rng(0).lognormal(0, 0.003, 30)
    curve = pd.DataFrame({"examples": examples, "loss": loss(examples) * noise})
    [row] = metatransfer.predict(curve, "loss", at={"examples": 2e4}).to_dict("records")
    assert row["low"] < loss(2e4) < row["high"] < 1.15 * row["low"]
    assert row["backtest_low"] < row["backtest_measured"] == pytest.approx(curve["loss"].iloc[-1])


@pytest.mark.parametrize("replicates", [1, 3])
def test_few_runs_at_each_size_give_calibrated_intervals(replicates):
    laws = pd.concat(
        metatransfer.fit(timed(seed, replicates), "time", "size") for seed in range(100)
    )
    assert 0.89 <= ((laws["low"] < 0.8) & (laws["high"] > 0.8)).mean() <= 0.99


def test_censored_runs_count_however_they_are_marked():
    rows = timed(replicates=32, noise=0.5)
    is_cut = rows["time"] > 400
    flagged = rows.assign(time=rows["time"].clip(upper=400), Censored=is_cut)
    worded = flagged.drop(columns="Censored").assign(status=np.where(is_cut, "censored", "ok"))
    blank = worded.assign(time=worded["time"].mask(is_cut))
    laws = [metatransfer.fit(t, "time", "size").iloc[0] for t in (flagged, worded, blank)]
    assert (
        laws[0]["exponent"] == laws[1]["exponent"] == pytest.approx(laws[2]["exponent"], abs=0.01)
    )
    assert laws[0]["low"] < 0.8 < laws[0]["high"] and laws[0]["censored_share"] == is_cut.mean()
    assert metatransfer.fit(rows[~is_cut], "time", "size")["exponent"][0] < laws[0]["low"]


def test_each_run_may_be_stopped_at_a_time_of_its_own():
    rows = timed(replicates=400, noise=0.5)
    limits = np.random.default_rng(1).uniform(50, 900, len(rows))
    stopped = rows.assign(time=rows["time"].clip(upper=limits), censored=rows["time"] > limits)
    [law] = metatransfer.fit(stopped, "time", "size").iloc
    assert law["low"] < 0.8 < law["high"] < 0.85


def stopped_early(seed):
    """Single runs at scattered sizes, of which a fifth are censored."""
    random = np.random.default_rng(seed)
    sizes = 10 ** random.uniform(1, 2.5, 40)
    times = 5 * sizes**0.8 * random.lognormal(0, 0.4, len(sizes))
    return pd.DataFrame({"size": sizes, "time": times.clip(max=300), "censored": times > 300})


def test_single_censored_runs_give_the_literal_maximum_of_the_likelihood():
    rows = stopped_early(0)
    logs, is_cut = np.log(rows["time"]), rows["censored"]

    def loss(guess):
        normal = stats.norm(guess[0] + guess[1] * np.log(rows["size"]), np.exp(guess[2]))
        return -np.where(is_cut, normal.logsf(logs), normal.logpdf(logs)).sum()

    [law] = metatransfer.fit(rows, "time", "size", "power").iloc
    # The spread is corrected for the line's two degrees of freedom.
    log_spread = optimize.minimize(loss, [0, 1, 0]).x[2] - np.log(1 - 2 / (~is_cut).sum()) / 2
    literal = optimize.minimize(lambda line: loss([*line, log_spread]), [0, 1]).x[1]
    assert law["exponent"] == pytest.approx(literal, abs=1e-4)
    assert law["low"] < 0.8 < law["high"] and law["range"][1] == rows["size"][~is_cut].max()
    tables = (rows, rows[~is_cut])
    counted, dropped = (metatransfer.predict(t, "time", {"size": 300}).iloc[0] for t in tables)
    line = np.exp(law["log_coefficient"]) * 300 ** law["exponent"]
    assert counted["estimate"] == pytest.approx(line, rel=0.1) and dropped["estimate"] < 0.8 * line


def test_averaged_neighbours_count_by_their_number():
    rows = pd.concat([timed(replicates=100), pd.DataFrame({"size": [640], "time": [5 * 640**0.9]})])
    [law] = metatransfer.fit(rows, "time", "size").iloc
    assert "averaged into 7 points" in law["caveats"][1]
    assert law["exponent"] == pytest.approx(np.polyfit(*np.log(rows).T.to_numpy(), 1)[0])


def test_totals_do_not_pass_unnoticed():
    rows = timed().assign(status="finished")
    [clean] = metatransfer.fit(rows, "time", "size").iloc
    totals = pd.DataFrame([{**rows[["size", "time"]].sum(), "status": "Total"}])
    [summed] = metatransfer.fit(pd.concat([rows, totals]), "time", "size").iloc
    assert (summed["high"], clean["caveats"]) == (clean["high"], [])
    assert summed["caveats"] == ["The last row holds totals, and is left out."]


def test_a_measure_that_is_true_or_false_gets_the_law_of_its_share():
    sizes = SIZES.repeat(300)
    failed = np.random.default_rng(0).random(len(sizes)) < 2 / sizes**0.5
    rows = pd.DataFrame({"size": sizes, "word": failed, "number": failed.astype(int)})
    word, number = (metatransfer.fit(rows, name, "size").iloc[0] for name in ("word", "number"))
    assert word["low"] < -0.5 < word["high"] == number["high"]


def test_runs_that_share_a_seed_are_paired():
    rows = timed(noise=0.01).assign(seed=np.tile(np.arange(8), 6))
    rows["time"] *= 2.0 ** rows["seed"]
    laws = [metatransfer.fit(t, "time", "size").iloc[0] for t in (rows, rows.drop(columns="seed"))]
    assert laws[0]["high"] - laws[0]["low"] < 0.02 < 0.3 < laws[1]["high"] - laws[1]["low"]


def test_a_folder_and_its_table_of_runs_give_the_same_laws(tmp_path):
    sweep = {"categories": [10, 20, 40, 80], "inner_lr": [0.2, 0.5]}
    run(small(replicates=12, sweep=sweep, settings={"episodes": 400}), tmp_path)
    for measure in ("samples_to_converge", "evidence_per_sample"):
        own = metatransfer.fit(tmp_path, measure, "categories").query("together_with.isna()")
        rows = metatransfer.load(tmp_path).sort_values("inner_lr")
        tabled = metatransfer.fit(rows, measure, "categories", by="inner_lr")
        assert list(tabled.columns) == list(own.columns)
        assert tabled["group"].tolist() == own["group"].tolist()
        assert tabled["exponent"].tolist() == pytest.approx(own["exponent"].tolist())
        assert tabled["high"].tolist() == pytest.approx(own["high"].tolist(), abs=0.01)
    measure, stored = "evidence_per_sample", tmp_path / "runs"
    with pytest.raises(InputError, match=f"`best_over` is for tables.*{stored}"):
        metatransfer.fit(tmp_path, measure, "categories", best_over="inner_lr")
    [best] = metatransfer.fit(
        stored, measure, "categories", best_over="inner_lr", better="higher"
    ).iloc
    winners = rows.groupby(["categories", "inner_lr"])[measure].median().unstack().idxmax(axis=1)
    assert f"those are {'; '.join(map(str, winners))}." in " ".join(best["caveats"])
    with pytest.raises(InputError, match="several values of 'cell_id' at one size"):
        metatransfer.fit(tmp_path / "runs", "samples_to_converge", "categories")


def test_every_kind_of_file_gives_the_frames_result(tmp_path):
    rows = timed()
    rows.to_parquet(tmp_path / "a.parquet")
    rows.to_csv(tmp_path / "b.csv.gz", index=False)
    typed = rows.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "c.csv").write_text(f"My runs\n\n{typed};\n")
    wanted = metatransfer.fit(rows, "time", "size")["high"][0]
    for path in tmp_path.iterdir():
        assert metatransfer.fit(path, "time", "size")["high"][0] == pytest.approx(wanted)
    (tmp_path / "cut.gz").write_bytes((tmp_path / "b.csv.gz").read_bytes()[:60])
    with pytest.raises(InputError, match="Cannot read"):
        metatransfer.fit(tmp_path / "cut.gz", "time", "size")


def test_the_commands_print_sentences_or_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arms = pd.concat(
        [timed(noise=0).assign(arm="slow"), timed(exponent=0.4, noise=0).assign(arm="[b]fast")]
    )
    arms.to_csv("runs.csv", index=False)
    text = command("fit runs.csv --measure time --axis size --by arm")
    assert "(arm = [b]fast)\n  A power law is supported from size = 10 to 320, with" in text
    asked = command("fit runs.csv --measure time --axis size --by arm --form broken")
    assert "As asked, though not established: a broken power law" in asked
    predict = "predict runs.csv --measure time --by arm --at size="
    assert "Back-test: the sizes as far as size = 40 predict" in command(predict + "2,000")
    rows = pd.DataFrame(json.loads(command(predict + "500,2e3 --json")))
    assert list(rows.columns[:7]) == ["size", "arm", "group", "measure", "estimate", "low", "high"]
    assert rows["size"].tolist() == [500, 2000] * 2
    truth = 5 * rows["size"] ** np.array([0.8, 0.8, 0.4, 0.4])
    assert ((rows["low"] < truth) & (truth < rows["high"])).all()
    assert "must be numbers above 0" in command(predict + "big", 2)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, ("tme", "size"), "Did you mean 'time'"),
        ({}, ("time",), "Name the measure and the axis"),
        ({}, ("time", "time"), "named twice"),
        ({}, ("time", ["a", "b", "c"]), "one axis or two"),
        ({}, ("time", "size", "sum"), "needs two axes"),
        ({}, ("time", "size", "cubic"), "no form 'cubic'"),
        ({"size": 0}, ("time", "size"), "Sizes must be above 0"),
        ({"time": "slow"}, ("time", "size"), "has 'slow' in row 1"),
        ({"time": np.nan}, ("time", "size"), "No row has a number"),
        ({"censored": "maybe"}, ("time", "size"), "true or false"),
    ],
)
def test_bad_tables_are_refused(change, arguments, message):
    with pytest.raises(InputError, match=message):
        metatransfer.fit(timed().assign(**change), *arguments)


def test_too_few_sizes_are_said_plainly():
    rows = timed().query("size <= 80")
    [law] = metatransfer.fit(rows, "time", "size", "broken").to_dict("records")
    assert law["exponent"] is None and "too few to fit a broken" in law["caveats"][0]
    with pytest.raises(InputError, match="needs 3 sizes, not 2"):
        metatransfer.predict(rows.query("size <= 20"), "time", at={"size": 100})
    for at in (None, {"size": []}, {"size": -1}, {"size": "x"}, {"size": range(1, 9999)}):
        with pytest.raises(InputError, match=r"where to predict|above 0|the limit is"):
            metatransfer.predict(rows, "time", at=at)
