"""Users' classes keep their names when a built-in setting, measure, column or key takes one."""

import shutil

import pytest
import yaml

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import read_manifest
from tests.study.helpers import assert_same_results, run, table
from tests.study.storage.test_released_formats import FORMAT_1

pytestmark = pytest.mark.usefixtures("without_child")

SOURCE = """
import metatransfer

class Greedy(metatransfer.Task):
    class Settings(metatransfer.Settings):
        assume: float = 1.5
        references: int = 7
        controls: int = 1
        control: str = "mine"
        both_rejected: bool = True

    measures = {"guaranteed": "lower"}

    def run(self, random, device):
        return {"guaranteed": self.settings.controls * self.settings.assume}
"""
CERTIFIED = {"method": "certified", "categories": 3, "episodes": 20, "pretrain_samples": 100}


@pytest.fixture
def greedy(tmp_path):
    (tmp_path / "greedy.py").write_text(SOURCE)
    return {"name": "mine", "settings": {"task": f"{tmp_path}/greedy.py:Greedy"}}


def study(*arms):
    return {"name": "names", "replicates": 2, "arms": list(arms)}


def certified(**settings):
    return {"name": "test", "controls": True, "settings": CERTIFIED | settings}


def test_built_in_names_give_way_and_ids_stay(tmp_path, greedy, computed):
    both = study(greedy, certified(builtin_assume="cause"))
    run(both, tmp_path / "both")
    runs = table(tmp_path / "both", "runs")
    mine, test = runs.query("arm == 'mine'"), runs.query("arm == 'test' and builtin_control.isna()")
    names = ["assume", "control", "both_rejected", "guaranteed"]
    assert mine[[*names, "references"]].values.tolist() == [[1.5, "mine", True, 1.5, 7]] * 2
    assert test[names].isna().all(axis=None)
    built_in = ["builtin_assume", "builtin_guaranteed", "references"]
    assert test[built_in].values.tolist() == [["cause", True, 2]] * 2
    assert runs["builtin_control"].count() == 4
    direction = read_manifest(Folder(tmp_path / "both")).tasks["direction"]
    assert direction.measure("builtin_both_rejected").kind == "bool"
    for run_id in runs["run_id"]:
        replay = metatransfer.replay(tmp_path / "both", run_id, code=[tmp_path / "greedy.py"])
        assert replay.identical and {"guaranteed", "builtin_guaranteed"} & replay.stored.keys()

    for index, first in enumerate((certified(assume="cause"), greedy)):
        run(study(first), tmp_path / str(index))
        computed.clear()
        run(both, tmp_path / str(index))
        assert len(computed) == (6 if first is greedy else 2)
        assert_same_results(tmp_path / str(index), tmp_path / "both")


def test_the_plain_name_in_a_built_in_arm_points_to_the_new_one(greedy):
    with pytest.raises(InputError, match="called builtin_assume in this study"):
        metatransfer.plan(study(greedy, certified(assume="cause")))


def test_an_override_means_the_users_setting(tmp_path, greedy):
    overrides = {"controls": 3, **greedy["settings"]}
    run({"replicates": 1}, tmp_path / "out", overrides=overrides)
    assert table(tmp_path / "out", "runs")["guaranteed"].tolist() == [4.5]
    mixed = study(greedy, {"name": "plain"})
    assert len(metatransfer.plan(mixed, overrides={"controls": 1}).cells) == 2
    assert len(metatransfer.plan(mixed, overrides={"builtin_controls": True}).cells) == 4


def test_a_released_class_shares_a_cell_with_the_setting_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1 / "user-classes", tmp_path / "copy"))
    folder = tmp_path / "copy" / "results"
    extended = yaml.safe_load((folder.parent / "study.yaml").read_text())
    settings = extended["arms"][0]["settings"] | {"method": "certified", "assume": 3}
    sweep = {"builtin_assume": ["any", "cause"]}
    extended["arms"].append({"name": "test", "settings": settings, "sweep": sweep})
    run(extended, folder)
    runs = table(folder, "runs").query("replicate == 0")
    assert runs.query("arm == 'pair'")["assume"].tolist() == [2]
    test = runs.query("arm == 'test'").sort_values("builtin_assume")
    assert test[["assume", "builtin_assume"]].values.tolist() == [[3, "any"], [3, "cause"]]
    assert test["mean_delta"].nunique() == 2
    replay = metatransfer.replay(folder, test["run_id"].iloc[1], code=["classes.py"])
    assert (replay.settings["assume"], replay.settings["builtin_assume"]) == (3, "cause")
    assert replay.replayed["mean_delta"] == pytest.approx(replay.stored["mean_delta"], rel=1e-3)
    given = {"method": "certified", "assume": 3, "builtin_assume": "cause"}
    assert not any(metatransfer.check("classes.py:Ramp", given).values())


def test_a_run_older_than_a_measure_replays_as_before_its_folder_was_extended(tmp_path):
    stored = shutil.copytree(FORMAT_1 / "tabular", tmp_path / "copy")
    folder = stored / "results"
    run_id = table(folder, "runs")["run_id"][0]
    before = metatransfer.replay(folder, run_id)
    run(stored / "study.yaml", folder, overrides={"controls": True})
    after = metatransfer.replay(folder, run_id)
    assert "guaranteed" in table(folder, "runs") and "guaranteed" not in after.stored
    assert after.identical == before.identical
    assert before.stored.items() <= after.stored.items()
