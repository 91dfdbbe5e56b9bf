"""The race, constraints, fronts, and what a reader is told of them."""

import pandas as pd
import pytest

from metatransfer.analysis.report.findings.warnings import cell_warnings
from tests.study.helpers import run, table
from tests.study.search.helpers import UNIT, notes, toy, winner

pytestmark = pytest.mark.usefixtures("without_child")

LINE = {"x": UNIT | {"step": 0.05}}


def test_the_race_names_better_winners_than_the_best_trial(tmp_path):
    """Means of 12 searches give ratios from 0.4 to 1, so it takes many more to tell."""

    def regret(race):
        study = toy({"noise": 0.1}, fresh=120, repeats=120, sampler="random", trials=32, race=race)
        runs = table(run(study, tmp_path / str(race)).folder, "runs")
        return ((runs["x"] - 0.3) ** 2 + (runs["y"] - 0.6) ** 2).mean()

    assert regret(race=True) < 0.75 * regret(race=False)


def test_each_stage_of_the_race_has_scms_of_its_own(tmp_path, computed):
    run(toy({"noise": 0.1}, sampler="random", trials=64, replicates=2), tmp_path)
    stages = pd.read_parquet(tmp_path / "races").groupby("stage")
    assert stages.size().tolist() == [8, 4, 2]
    runs = [(r.settings["x"], r.replicate_id) for r in computed if r.objective]
    assert len(set(runs)) == len(runs) == 64 * 2 + stages["replicates"].sum().sum()


@pytest.mark.parametrize(("shape", "is_told"), [("twins", True), ("bowl", False)])
def test_far_apart_optima_that_are_close_in_score_are_told(tmp_path, shape, is_told):
    status = run(toy({"shape": shape}, sampler="grid", space=LINE), tmp_path)
    assert ("Two far-apart optima" in notes(status)) == is_told


def test_a_constraint_moves_the_winner_and_is_checked_again(tmp_path):
    status = run(toy(trials=32, constraints={"reach": {"min": 0.7}}), tmp_path, report=True)
    assert 0.7 <= status._cells[0].winners[0]["x"] < 0.8
    for text in (notes(status), status.report.read_text()):
        assert "The constraint reach ≥ 0.7 held on fresh" in text


def test_a_constraint_that_no_trial_meets_runs_the_nearest(tmp_path):
    status = run(toy(sampler="grid", space=LINE, constraints={"reach": {"min": 2}}), tmp_path)
    assert set(table(tmp_path, "runs")["x"]) == {1}
    assert "No trial met the constraints" in notes(status)
    assert "A constraint did not hold on fresh SCMs" in notes(status)


def test_the_front_of_two_objectives_is_run_on_fresh_scms_and_drawn(tmp_path):
    space = {"x": UNIT | {"step": 0.1}}
    status = run(
        toy(sampler="grid", space=space, objective=["loss", "reach"]), tmp_path, report=True
    )
    runs = table(tmp_path, "runs").groupby("front_point")["x"]
    assert runs.first().tolist() == [tenths / 10 for tenths in range(3, 11)]
    assert set(runs.size()) == {4} and status.finished
    assert "Of 8 trials on the Pareto front, 8 stay" in status.report.read_text()
    assert list(status.report.parent.rglob("*-front.pdf"))


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"shape": "flat"}, "The objective is flat"),
        ({"shape": "faint", "spread": 1}, "The objective is nearly flat"),
        ({"shape": "faint", "noise": 1}, "Fresh SCMs did much worse"),
        ({"shape": "broken"}, "Every trial failed with an error"),
    ],
)
def test_a_search_that_means_little_says_so(tmp_path, settings, warning):
    study = toy(settings, fresh=32, sampler="random", trials=40, race=False)
    assert warning in notes(run(study, tmp_path))


def test_a_sound_search_has_no_warning_and_names_what_mattered(tmp_path):
    space = {"x": UNIT, "size": {"low": 1, "high": 100}}
    study = toy({"noise": 0.002}, fresh=32, sampler="qmc", trials=32, replicates=4, space=space)
    status = run(study, tmp_path, report=True)
    others = [run(study | {"seed": n}, tmp_path / str(n), debug=True) for n in range(1, 7)]
    assert not any(any(cell_warnings(each._cells)) for each in (status, *others))
    assert "Of the searched settings, x mattered most" in status.report.read_text()
    assert winner(study, tmp_path)["x"] == pytest.approx(0.3, abs=0.05)
