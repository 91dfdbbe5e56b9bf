"""From a results folder to its laws, with times planted in real tables."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.convergence import ConvergenceRule
from metatransfer.analysis.cells.tuning import importances, time_measures, trade_off, tuning_gap
from metatransfer.analysis.laws.fitting import law, screening, verdict
from metatransfer.analysis.laws.fitting.export import fits_json
from metatransfer.analysis.laws.fitting.task_laws import fit_task_laws
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from tests.study.helpers import SPACE, finished_cells, replace_runs, run, small, table

SIZES = [4, 8, 16, 32, 64]


def plant(folder, times, status="converged", **changes):
    """Run a study, then replace its times by a function of its rows."""
    study = {
        "replicates": 24,
        "settings": {"episodes": 25, "trace_every": 0},
        "sweep": {"categories": SIZES},
    }
    run(study | changes, folder)
    runs = table(folder, "runs")
    runs["status"] = status(runs) if callable(status) else status
    runs["samples_to_converge"] = times(runs).round().where(runs["status"] == "converged")
    replace_runs(folder, runs.assign(seconds=0.0))
    task_laws = fit_task_laws(cells_of(Results(Folder(folder))), ConvergenceRule())
    records = json.loads(fits_json(task_laws.laws))
    return task_laws, [record for record in records if record["measure"] == "samples_to_converge"]


def noise(runs, by="run_id"):
    """It averages out in each cell, so the planted exponent is the estimate in any order of ids."""
    codes = pd.factorize(runs[by])[0]
    logs = pd.Series(np.random.default_rng(len(by)).normal(0, 0.3, len(runs))[codes], runs.index)
    return np.exp(logs - logs.groupby([runs["cell_id"], runs["status"]]).transform("mean"))


def test_groups_get_their_laws_and_a_paired_difference(tmp_path):
    def times(runs):
        slower = np.where(runs["method"] == "counts", 2 * runs["categories"] ** 0.1, 1)
        return 1e4 * runs["categories"] * slower * noise(runs, "scm_id") * noise(runs) ** 0.02

    task_laws, fits = plant(
        tmp_path, times, sweep={"categories": SIZES, "method": ["meta_transfer", "counts"]}
    )
    assert [(record["axis"], record["group"], record["verdict"]) for record in fits] == [
        ("categories", {"method": method}, verdict.SUPPORTED)
        for method in ("meta_transfer", "counts")
    ]
    assert [record["exponent"] for record in fits] == pytest.approx([1, 1.1], abs=1e-4)
    [contrast] = task_laws.contrasts
    assert 0.097 < contrast.exponent.low < contrast.exponent.high < 0.103
    assert fits[0]["high"] - fits[0]["low"] > 0.03
    assert contrast.level.value == pytest.approx(2 * 16**0.1, rel=0.005)


def test_two_swept_numbers_are_fitted_alone_and_together(tmp_path):
    sweep = {"categories": SIZES[:4], "meta_lr": [1, 2]}
    _, fits = plant(
        tmp_path, lambda r: 1e4 * r["categories"] / r["meta_lr"] ** 2 * noise(r), sweep=sweep
    )
    joint = {record["axis"]: record for record in fits if record["together_with"]}
    assert len(fits) == 2 + 4 + 2
    assert joint["categories"]["exponent"] == pytest.approx(1, abs=0.1)
    assert joint["meta_lr"]["exponent"] == pytest.approx(-2, abs=0.15)
    assert joint["meta_lr"]["verdict"] == verdict.FEW_SIZES


def test_cells_on_the_floor_are_no_law(tmp_path):
    _, [record] = plant(
        tmp_path, lambda r: r["samples_floor"] * r["categories"] ** 0.08, settings={"episodes": 30}
    )
    assert record["verdict"] == law.AT_FLOOR


def test_wrong_runs_are_counted_and_bend_no_law(tmp_path):
    def status(runs):
        return np.where(runs["replicate"] < runs["categories"] // 4, "wrong", "converged")

    _, [record] = plant(tmp_path, lambda r: 1e4 * r["categories"] * noise(r), status)
    assert record["exponent"] == pytest.approx(1, abs=1e-4)
    assert record["wrong_share"] == (1 + 2 + 4 + 8 + 16) / 120
    assert (record["sizes"], "categories = 64" in record["caveats"][0]) == (SIZES[:4], True)


@pytest.mark.parametrize(
    ("status", "text"), [("diverged", screening.MOST_FAIL), ("censored", verdict.FEW_CONVERGE)]
)
def test_without_converged_runs_there_is_no_exponent(tmp_path, status, text):
    task_laws, [record] = plant(tmp_path, lambda runs: runs["categories"], status)
    assert task_laws.cells[0].values("samples_to_converge").tolist() == [np.inf] * 24
    assert (record["verdict"], record["exponent"], record[f"{status}_share"]) == (text, None, 1)


def test_the_exponent_under_another_threshold_is_that_of_a_new_run(tmp_path):
    def headline(name, **settings):
        study = small(replicates=8, settings={"episodes": 400, "inner_lr": 0.3, **settings})
        return fit_task_laws(finished_cells(study, tmp_path / name), ConvergenceRule()).laws[0]

    usual = headline("usual")
    assert usual.by_threshold[0.95] == usual.exponent != usual.by_threshold[0.8]
    assert usual.by_threshold[0.8] == headline("lower", threshold=0.8).exponent


def test_optima_on_the_edge_give_no_law(tmp_path):
    space = {"episode_length": {"low": 2, "high": 3}}
    search = {"trials": 2, "replicates": 1, "objective": "mean_delta", "space": space}
    cells = finished_cells(small(search=search), tmp_path)
    assert fit_task_laws(cells, ConvergenceRule()).laws[-1].verdict[0] == law.ON_EDGE


def test_a_setting_that_explains_everything_has_an_importance_of_1(tmp_path):
    study = small(sweep={}, search={"trials": 16, "replicates": 1, "space": SPACE})
    [cell] = finished_cells(study, tmp_path)
    grid = [{"inner_lr": lr, "episode_length": t} for lr in (0.1, 1) for t in [2, 4, 8, 16] * 2]
    trials = cell.trials.assign(
        params=[json.dumps(point) for point in grid],
        score=[point["episode_length"] for point in grid],
    )
    shares = importances(replace(cell, trials=trials))
    assert shares == pytest.approx({"inner_lr": 0, "episode_length": 1})


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_search_gives_laws_of_optima_a_gap_importances_and_a_front(tmp_path, repeats):
    search = {
        "trials": 24,
        "replicates": 4,
        "repeats": repeats,
        "race": False,
        "space": SPACE | {"trace_every": [1, 2]},
    }
    cells = finished_cells(small(replicates=8, search=search), tmp_path)
    laws = {fitted.measure: fitted for fitted in fit_task_laws(cells, ConvergenceRule()).laws}
    assert (law.ONE_SEARCH in laws["samples_to_converge"].caveats) == (repeats == 1)
    runs, trials = (table(tmp_path, name) for name in ("runs", "trials"))
    best_lrs = runs.groupby(["categories", "repeat"])["inner_lr"].first()
    log_lrs = np.log(best_lrs).groupby("categories").mean()
    assert laws["best_inner_lr"].exponent.value == pytest.approx(
        (log_lrs[9] - log_lrs[4]) / np.log(9 / 4)
    )
    tuning, fresh, change = tuning_gap(cells[0])
    assert change.value == pytest.approx(fresh.value / tuning)
    assert np.log(tuning) == pytest.approx(
        trials.query("categories == 4").groupby("repeat")["score"].min().mean()
    )
    times = runs.query("categories == 4")["samples_to_converge"].astype(float).fillna(10 * 120 * 30)
    assert np.log(fresh.value) == pytest.approx(np.log(times).mean())
    # What 24 adaptive trials happen to show is luck, so their scores are planted.
    planted = cells[1].trials.assign(score=cells[1].trials["inner_lr"])
    shares = importances(replace(cells[1], trials=planted))
    assert shares["inner_lr"] > 0.5 > 0.1 > shares["trace_every"]
    points = trade_off(cells[1], time_measures(cells[1].task))
    lengths = cells[1].trials.loc[points.index, "episode_length"].astype(float)
    np.testing.assert_allclose(points["spent"] / points["steps"], lengths)
    assert points.query("front")["spent"].is_monotonic_decreasing
