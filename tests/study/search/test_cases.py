"""Study files on which a search once went wrong."""

import pytest

import metatransfer
from tests.study.helpers import run, table
from tests.study.search.helpers import CASES, notes, points


def test_as_many_trials_as_points_visit_every_point(tmp_path):
    run(CASES / "duplicates.yaml", tmp_path)
    assert len(points(tmp_path).drop_duplicates()) == len(points(tmp_path)) == 24


def test_a_range_takes_a_step(tmp_path):
    status = run(CASES / "step.yaml", tmp_path, overrides={"search.trials": 30})
    assert sorted(points(tmp_path)["episode_length"]) == list(range(10, 101, 10))
    assert status.finished


@pytest.mark.parametrize(
    ("case", "warning"),
    [("none-converges", "No tuning run converged"), ("all-trials-fail", "Every trial failed")],
)
def test_a_search_without_scores_warns_and_names_no_best_value(tmp_path, case, warning):
    status = run(CASES / f"{case}.yaml", tmp_path, report=True)
    page = status.report.read_text()
    assert warning in notes(status) and warning in page
    assert not status._cells[0].winners
    assert "what they scored in tuning" not in page


def test_a_folder_without_arms_runs_only_the_new_arm(tmp_path, computed):
    run(CASES / "arms-before.yaml", tmp_path)
    computed.clear()
    run(CASES / "arms-after.yaml", tmp_path)
    assert [run_input.settings["inner_lr"] for run_input in computed] == [1] * 8
    assert table(tmp_path, "runs")["arm"].value_counts().to_dict() == {"plain": 8, "fast": 8}


def test_a_search_goes_on_in_a_wider_range(tmp_path):
    run(CASES / "widen.yaml", tmp_path)
    status = run(CASES / "widen.yaml", tmp_path, overrides={"search.space.inner_lr.high": 10})
    assert status._cells[0].winners[0]["inner_lr"] > 0.1


def test_a_search_of_a_setting_without_effect_is_refused(tmp_path):
    with pytest.raises(metatransfer.InputError, match="meta_lr: no cell of this study uses"):
        run(CASES / "bayes-meta-lr.yaml", tmp_path)


def test_a_winner_that_is_often_wrong_is_warned_of_and_can_be_forbidden(tmp_path):
    free = run(CASES / "fast-but-wrong.yaml", tmp_path / "free", overrides={"search.race": False})
    assert free.outcomes["wrong"] > 0.1 * free.runs
    assert "The tuned settings are often wrong" in notes(free)
    limit = {"search.constraints": {"wrong_share": {"max": 0.05}}}
    limited = run(CASES / "fast-but-wrong.yaml", tmp_path / "limited", overrides=limit)
    assert limited.outcomes.get("wrong", 0) <= 0.05 * limited.runs
    assert "wrong_share ≤ 0.05 held on fresh SCMs" in notes(limited)
