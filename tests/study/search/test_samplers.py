import numpy as np
import pytest

import metatransfer
from tests.study.helpers import assert_same_results, run, small, table
from tests.study.search.helpers import UNIT, notes, points, toy, winner

pytestmark = pytest.mark.usefixtures("without_child")

SAMPLERS = ["tpe", "gp", "qmc", "random", "grid"]
STEPS = {"x": UNIT | {"step": 0.1}, "y": [0.9, 0.1, 0.6]}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_search_that_is_made_longer_is_the_long_search(tmp_path, sampler):
    for trials in (3, 10, 14):
        run(toy(sampler=sampler, trials=trials, space=STEPS), tmp_path / "resumed")
    run(toy(sampler=sampler, trials=14, space=STEPS), tmp_path / "whole")
    assert_same_results(tmp_path / "resumed", tmp_path / "whole")
    tried = points(tmp_path / "whole")
    assert len(tried.drop_duplicates()) == 14
    assert set(tried["x"]) <= {tenths / 10 for tenths in range(11)}


@pytest.mark.parametrize("sampler", ["tpe", "qmc", "random", "grid"])
def test_a_small_space_is_covered_once(tmp_path, sampler):
    status = run(toy(sampler=sampler, trials=50, space=STEPS), tmp_path)
    assert len(points(tmp_path).drop_duplicates()) == status.trials == status.planned_trials == 33
    assert status._cells[0].winners == [{"x": 0.3, "y": 0.6}]


def test_sobol_points_fall_one_in_each_sixteenth_of_each_range(tmp_path):
    run(toy(sampler="qmc", trials=16), tmp_path)
    for _, values in points(tmp_path).items():
        assert sorted((16 * values).astype(int)) == list(range(16))


@pytest.mark.parametrize(("sampler", "trials"), [("tpe", 32), ("gp", 16)])
def test_a_steered_search_closes_in_on_the_optimum(tmp_path, sampler, trials):
    best = winner(toy(sampler=sampler, trials=trials), tmp_path)
    assert np.hypot(best["x"] - 0.3, best["y"] - 0.6) < 0.06


def test_a_narrow_well_is_found_beside_a_broad_bowl(tmp_path):
    studies = [toy({"shape": "well"}, seed=seed, trials=64) for seed in range(4)]
    winners = [winner(study, tmp_path / str(study["seed"])) for study in studies]
    assert sum(best["x"] > 0.75 for best in winners) >= 3


def test_a_setting_is_dropped_with_a_note_where_it_has_no_effect(tmp_path):
    space = {"meta_lr": [0.1, 1], "inner_lr": [0.1, 1]}
    search = {"trials": 4, "replicates": 1, "space": space}
    status = run(small(sweep={"meta_optimizer": ["adam", "bayes"]}, search=search), tmp_path)
    counts = table(tmp_path, "trials")["meta_optimizer"].value_counts()
    assert counts.to_dict() == {"adam": 4, "bayes": 2}
    assert "meta_lr was dropped from the search" in notes(status)


def test_points_that_differ_in_an_unused_setting_count_as_one(tmp_path):
    space = {"meta_optimizer": ["adam", "bayes"], "meta_lr": [0.01, 0.1, 1]}
    run(small(sweep={}, search={"trials": 6, "replicates": 1, "space": space}), tmp_path)
    assert sorted(points(tmp_path)["meta_optimizer"]) == ["adam", "adam", "adam", "bayes"]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"sampler": "cmaes"}, "search.sampler"),
        ({"sampler": "grid"}, "needs a step"),
        ({"space": {"x": UNIT | {"step": 2}}}, "longer than the range"),
        ({"space": {"size": {"low": 1, "high": 9, "step": 1.5}}}, "whole number"),
        ({"constraints": {"los": {"max": 1}}}, "Did you mean 'loss'"),
        ({"constraints": {"loss": {"min": 2, "max": 1}}}, "above max"),
        ({"objective": ["loss", "loss"]}, "listed twice"),
        ({"objective": ["loss", "reach", "safe"]}, "search.objective"),
        ({"objective": ["loss", "reach"], "prune": True, "replicates": 8}, "search.prune"),
    ],
)
def test_a_search_that_cannot_be_run_is_refused(search, message):
    with pytest.raises(metatransfer.InputError, match=message):
        metatransfer.plan(toy(**search))


def test_keeping_optunas_study_between_rounds_changes_no_trial(tmp_path, monkeypatch):
    run(toy(trials=44), tmp_path / "kept")
    monkeypatch.setattr("metatransfer.study.search.optuna_study._reuse_latest", lambda *_: None)
    run(toy(trials=44), tmp_path / "rebuilt")
    assert_same_results(tmp_path / "kept", tmp_path / "rebuilt")
