"""A search goes on past trials that fail, and past points that the settings refuse."""

import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.study.search.tuning import Search
from tests.study.failures.helpers import SEARCH, attempts, unreliable
from tests.study.helpers import assert_same_results, run, table
from tests.study.search.helpers import notes

AT_LARGE_X = {"fault": "raise", "when": "large"}


def test_the_best_trial_that_does_not_fail_wins(tmp_path, capsys, computed):
    study = unreliable(tmp_path, AT_LARGE_X, search=SEARCH | {"trials": 24})
    status = run(study, tmp_path / "out")
    trials = table(tmp_path / "out", "trials")
    assert status.finished and not status.failures
    assert 0.5 < status._cells[0].winners[0]["x"] <= 0.6
    assert trials["failed"].tolist() == (2 * (trials["x"] > 0.6)).tolist()
    first = trials[trials["failed"] > 0].iloc[0]
    assert f"trial {first['trial']} (x = {first['x']:.4g}) failed" in capsys.readouterr().err
    computed.clear()
    assert run(study, tmp_path / "out").finished and not computed


def test_trials_that_fail_on_the_same_inputs_are_ranked_by_their_other_runs(tmp_path):
    search = SEARCH | {"trials": 16, "replicates": 16, "constraints": {"other": {"max": 2}}}
    status = run(unreliable(tmp_path, {"fault": "raise"}, search=search), tmp_path / "out")
    assert "No trial met the constraints" not in notes(status)
    assert set(table(tmp_path / "out", "trials")["score"]) == {float("inf")}
    assert status._cells[0].winners[0]["x"] == pytest.approx(0.7, abs=0.05)


def test_after_a_higher_limit_the_searches_are_those_of_that_limit(tmp_path):
    search = {
        "trials": 6,
        "replicates": 1,
        "space": {"x": {"low": 0.0, "high": 0.8}},
        "share": True,
    }
    settings, sweep = {"fault": "sleep", "when": "large"}, {"width": [1, 2]}
    study = unreliable(tmp_path, settings, search=search, sweep=sweep, time_limit=0.5)
    run(study, tmp_path / "raised")
    timed_out = table(tmp_path / "raised", "trials")["timed_out_after"].notna().sum()
    run(study, tmp_path / "raised")
    assert 0 < timed_out == attempts(tmp_path)["sleep"]
    (tmp_path / "mended").touch()
    for name in ("raised", "fresh"):
        run(study | {"time_limit": 600}, tmp_path / name)
    assert_same_results(tmp_path / "raised", tmp_path / "fresh")
    assert metatransfer.verify(tmp_path / "raised").is_intact


@pytest.mark.parametrize("trials", [8, 200])
def test_a_class_that_fails_everywhere_leaves_no_trace_once_it_works(tmp_path, capsys, trials):
    settings = {"fault": "raise", "when": "always"}
    study = unreliable(tmp_path, settings, search=SEARCH | {"trials": trials, "sampler": "qmc"})
    status = run(study, tmp_path / "mended later")
    shown = capsys.readouterr().err
    assert status.failures and "raise ValueError" in shown
    assert ("Stopped early" in shown) == (attempts(tmp_path)["raise"] < 2 * trials) == (trials > 8)
    (tmp_path / "mended").touch()
    for name in ("mended later", "fresh"):
        assert not run(study, tmp_path / name).failures
    assert_same_results(tmp_path / "mended later", tmp_path / "fresh")


def test_refused_points_take_no_trials_though_corners_are_among_them(tmp_path):
    space = {"width": {"low": 32, "high": 256, "step": 8}, "heads": {"low": 1, "high": 12}}
    study = unreliable(tmp_path, search=SEARCH | {"space": SEARCH["space"] | space})
    assert run(study, tmp_path / "out").finished
    trials = table(tmp_path / "out", "trials")
    assert trials["refused"].isna().all() and not (trials["width"] % trials["heads"]).any()
    assert trials["heads"].max() > 8


@pytest.mark.parametrize("sampler", ["grid", "tpe"])
def test_a_space_that_is_covered_whole_lists_its_refused_points(tmp_path, sampler):
    space = {"width": [4, 8], "heads": [2, 3, 4, 5, 7, 8]}
    study = unreliable(tmp_path, search={"replicates": 1, "sampler": sampler, "space": space})
    status = run(study, tmp_path / "out")
    trials = table(tmp_path / "out", "trials")
    assert status.finished and len(trials) == 12
    assert trials["refused"].notna().tolist() == (trials["width"] % trials["heads"] > 0).tolist()
    [cell] = status._cells
    refused = {n: trial for n, trial in cell.selections[0].trials.items() if trial.refused}
    assert not Search(cell.results.manifest, cell.record, 0, refused, {}).leaders()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"heads": [3, 5]}, "heads must divide width. That is so at each corner"),
        ({"heads": [2, 2.5]}, "heads: input should be a valid integer"),
    ],
)
def test_a_space_without_an_allowed_corner_or_with_a_bad_value_is_refused(tmp_path, space, message):
    with pytest.raises(InputError, match=message):
        metatransfer.plan(unreliable(tmp_path, search={"space": space}))
