import pandas as pd
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import read_manifest
from tests.study.helpers import SPACE, assert_same_results, interrupted_copies, run, small, table

INTERVENTIONS = {"no intervention": "none", "effect intervened on": "effect"}
ADAPTATION = {"task": "adaptation", "episodes": 2}


def test_controls_run_each_winner_on_the_same_scms(tmp_path):
    space = SPACE | {"intervention": ["cause", "either"]}
    study = small(
        controls=True, search={"trials": 3, "replicates": 2, "repeats": 2, "space": space}
    )
    status, plan = run(study, tmp_path), metatransfer.plan(study)
    assert status.runs == status.planned_runs == plan.runs == 24
    assert status.trials == plan.trials == 12
    assert plan.cells[1] == "categories = 4, control: no intervention"
    cells, runs = read_manifest(Folder(tmp_path)).cells, table(tmp_path, "runs")
    assert [cell.control for cell in cells] == [None, *INTERVENTIONS] * 2
    shared = ["scm_id", "replicate", "repeat", "trial", "categories", *SPACE]
    for parent, *controls in (cells[:3], cells[3:]):
        ordinary = runs[runs["cell_id"] == parent.cell_id]
        assert ordinary["control"].isna().all()
        for cell in controls:
            assert (cell.control_of, cell.search, cell.swept) == (
                parent.cell_id,
                None,
                parent.swept,
            )
            rows = runs[runs["cell_id"] == cell.cell_id]
            assert rows[shared].values.tolist() == ordinary[shared].values.tolist()
            assert set(rows["control"]) == {cell.control}
            assert set(rows["intervention"]) == {INTERVENTIONS[cell.control]}
            assert metatransfer.replay(tmp_path, rows["run_id"].iloc[0]).identical


def test_controls_can_be_turned_on_and_off(undisturbed, copy, computed):
    before = table(undisturbed, "runs")
    assert "control" not in before
    run(small(trials=27), copy, overrides={"controls": True})
    assert (
        sorted(each.settings["intervention"] for each in computed) == ["effect"] * 8 + ["none"] * 8
    )
    kept = table(copy, "runs").query("control.isna()").reset_index(drop=True)
    pd.testing.assert_frame_equal(kept[before.columns], before, check_dtype=False)
    with_controls = table(copy, "runs")
    run(small(trials=27), copy)
    assert_same_results(copy, undisturbed)
    run(small(trials=27), copy, overrides={"controls": True})
    pd.testing.assert_frame_equal(table(copy, "runs"), with_controls)
    assert len(computed) == 16


def test_controls_follow_a_new_winner_whenever_it_is_killed(tmp_path):
    def study(trials):
        return small(trials, sweep={}, controls=True)

    run(study(9), tmp_path / "expected")
    run(study(1), tmp_path / "start")
    folders = list(interrupted_copies(study(9), tmp_path / "start"))
    for folder in folders:
        run(study(9), folder)
        assert_same_results(folder, tmp_path / "expected")
        assert len(pd.read_parquet(folder / "superseded" / "runs")) == 12
    assert len(folders) >= 8


def test_an_arm_decides_and_a_cell_is_not_its_own_control():
    arms = [
        {"name": "off", "controls": False},
        {"name": "null", "settings": {"intervention": "none"}},
        {"name": "other", "settings": ADAPTATION},
    ]
    cells = metatransfer.plan(small(sweep={}, controls=True, arms=arms)).cells
    assert cells == ("off", "null", "null, control: effect intervened on", "other")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"controls": True, "settings": ADAPTATION}, "no task of this study has controls"),
        (
            {
                "controls": True,
                "arms": [{"name": "a"}, {"name": "b", "controls": True, "settings": ADAPTATION}],
            },
            "no task of arm 'b' has controls",
        ),
        ({"controls": 3}, "controls: input should be a valid boolean"),
        ({"settings": {"controls": True}}, "belongs at the top level"),
    ],
)
def test_misplaced_controls_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        metatransfer.plan(small(**changes))
