import shutil

import numpy as np
import pandas as pd
import pytest

import metatransfer
from tests.study.helpers import assert_same_results, interrupted_copies, run, table
from tests.study.search.helpers import UNIT, notes, points, toy

pytestmark = pytest.mark.usefixtures("without_child")

SIZES = [10, 30, 100, 300, 1000, 10_000]


def shared(**search):
    return toy({"shape": "moving"}, {"size": SIZES}, **{"share": True, "trials": 32} | search)


def test_larger_sizes_follow_a_moving_optimum_with_few_trials(tmp_path):
    errors = []
    for seed in range(5):
        folder = run(shared(seed=seed), tmp_path / str(seed), debug=True).folder
        assert table(folder, "trials").groupby("size").size().tolist() == [32, 32, 16, 16, 16, 16]
        best = table(folder, "runs").groupby("size")["x"].first()
        errors.append(abs(best - np.log10(SIZES) / 5).max())
    assert np.median(errors) < 0.07


def test_a_shared_search_is_the_same_however_often_it_is_stopped(tmp_path, ticking):
    run(shared(trials=12), tmp_path / "whole")
    stops = 0
    while not run(shared(trials=12), tmp_path / "stopped", budget=60).finished:
        stops += 1
    assert stops > 2
    assert_same_results(tmp_path / "stopped", tmp_path / "whole")


def test_an_optimum_that_stays_at_the_end_of_a_range_is_not_tried_twice(tmp_path):
    space = {"x": {"low": 0.01, "high": 0.17, "log": True}}
    run(toy(sweep={"size": SIZES}, share=True, trials=16, space=space), tmp_path)
    trials = table(tmp_path, "trials").round({"x": 9})
    assert trials.query("x == 0.17")["size"].value_counts().max() == 1


def up_to(high, **search):
    return toy(space={"x": {"low": 0.0, "high": high}, "y": UNIT}, **{"trials": 12} | search)


@pytest.mark.parametrize("sampler", ["tpe", "qmc"])
def test_widening_keeps_the_trials_and_the_manifest_repeats_it(tmp_path, sampler, computed):
    folder, again = tmp_path / "first", tmp_path / "again"
    run(up_to(0.05, sampler=sampler), folder)
    trials, runs = table(folder, "trials"), table(folder, "runs")
    computed.clear()
    status = run(up_to(0.6, sampler=sampler), folder)
    pd.testing.assert_frame_equal(table(folder, "trials")[:12], trials)
    first_scm = [r for r in computed if r.objective and r.replicate_id.replicate == 0]
    assert len(first_scm) == 12 and len(points(folder)) == 24
    assert status._cells[0].winners[0]["x"] > 0.1 and "On the edge" not in notes(status)
    superseded = metatransfer.load(folder, "superseded/runs")
    assert set(superseded["run_id"]) == set(runs["run_id"])
    again.mkdir()
    shutil.copy(folder / "manifest.json", again)
    run(up_to(0.6, sampler=sampler), again)
    assert_same_results(again, folder)


def test_dying_at_any_change_of_a_widening_loses_nothing(tmp_path):
    start = tmp_path / "start"
    run(up_to(0.05, trials=2), start)
    whole = shutil.copytree(start, tmp_path / "whole")
    run(up_to(0.6, trials=2), whole)
    for folder in interrupted_copies(up_to(0.6, trials=2), start):
        run(up_to(0.6, trials=2), folder)
        assert_same_results(folder, whole)


def test_more_choices_add_only_the_new_points(tmp_path):
    run(toy(space={"x": [0, 0.1]}), tmp_path)
    status = run(toy(space={"x": [0.3, 0, 0.1, 0.9]}), tmp_path)
    assert sorted(points(tmp_path)["x"]) == [0, 0.1, 0.3, 0.9]
    assert status._cells[0].winners == [{"x": 0.3}]


def test_a_narrower_search_starts_afresh(tmp_path):
    run(up_to(0.6, trials=4), tmp_path)
    run(up_to(0.05, trials=4), tmp_path)
    trials = table(tmp_path, "trials")
    assert len(trials) == 4 and trials["x"].max() <= 0.05
