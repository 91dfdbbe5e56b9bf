"""A user's class may use any name, unless a built-in one of the same run or column has it."""

import pytest

import metatransfer
from metatransfer import InputError
from tests.study.helpers import run, table

pytestmark = pytest.mark.usefixtures("without_child")

TASK = """
import metatransfer

class Mine(metatransfer.Task):
    class Settings(metatransfer.Settings):
        {}

    measures = {{{!r}: "lower"}}

    def run(self, random, device):
        return dict.fromkeys(self.measures, 1.0)
"""
LEARNER = """
import numpy as np, metatransfer

class Mine(metatransfer.GraphLearner):
    class Settings(metatransfer.Settings):
        {}

    def fit(self, data, random):
        self.size = data.values.shape[1]
        assert {}

    def edge_beliefs(self):
        return metatransfer.EdgeBeliefs(np.zeros((self.size, self.size)))
"""
CERTIFIED = {"method": "certified", "categories": 3, "episodes": 20}
GRAPH = {"task": "graph", "scm": "linear", "variables": 3, "episodes": 10, "pretrain_samples": 50}


@pytest.fixture
def mine(tmp_path):
    def write(template, *parts):
        (tmp_path / "mine.py").write_text(template.format(*parts))
        return f"{tmp_path}/mine.py:Mine"

    return write


def beside_certified(task, controls=True):
    arms = [{"name": "mine", "settings": {"task": task}}]
    arms.append({"name": "test", "settings": CERTIFIED, "controls": controls})
    return {"replicates": 1, "arms": arms}


@pytest.mark.parametrize(
    ("setting", "measure", "ours", "yours"),
    [
        ("assume: float = 1.5", "loss", "setting 'assume' (str)", "setting 'assume' (float)"),
        ("guaranteed: bool = True", "loss", "measure 'guaranteed'", "setting 'guaranteed'"),
        ("control: str = 'a'", "loss", "column 'control'", "setting 'control'"),
        ("size: int = 1", "references", "setting 'references'", "measure 'references'"),
        ("size: int = 1", "guaranteed", "measure 'guaranteed' (bool)", "'guaranteed' (float)"),
    ],
)
def test_two_things_for_one_column_are_refused_by_both_names(
    mine, tmp_path, setting, measure, ours, yours
):
    task = mine(TASK, setting, measure)
    with pytest.raises(InputError, match=r"mine\.py:Mine") as refusal:
        metatransfer.plan(beside_certified(task))
    assert f"built-in {ours}" in str(refusal.value) and yours in str(refusal.value)
    run({"replicates": 1, "settings": {"task": task}}, tmp_path / "alone")
    assert {setting.partition(":")[0], measure} <= set(table(tmp_path / "alone", "runs"))


def test_settings_of_one_type_in_different_cells_share_a_column(mine, tmp_path):
    task = mine(TASK, "references: int = 7; control: str = 'a'", "loss")
    run(beside_certified(task, controls=False), tmp_path / "out")
    runs = table(tmp_path / "out", "runs").sort_values("arm")
    assert runs["references"].tolist() == [7, 2] and runs["control"].dropna().tolist() == ["a"]


@pytest.mark.parametrize(
    "setting",
    ["policy: str = 'greedy'", "threshold: float = 0.8", "hold: float = 10", "episodes: str = 'a'"],
)
def test_a_name_of_the_same_run_is_refused_only_there(mine, tmp_path, setting):
    name, default = setting.partition(":")[0], setting.partition("=")[2]
    learner = mine(LEARNER, setting, f"self.settings.{name} == {default}")
    with pytest.raises(InputError, match=rf"'{name}' of .*Mine .*built-in.*task: graph"):
        metatransfer.plan({"settings": GRAPH | {"method": learner}})
    elsewhere = {"task": "observational", "variables": 3, "method": learner}
    assert run({"replicates": 1, "settings": elsewhere}, tmp_path / "out").outcomes == {"done": 1}
    assert not any(metatransfer.check(learner).values())


def test_check_gives_an_override_to_the_class_that_declares_it(mine):
    learner = mine(LEARNER, "threshold: float = 0.3", "self.settings.threshold == 0.1")
    assert any(metatransfer.check(learner).values())
    assert not any(metatransfer.check(learner, {"threshold": 0.1}).values())
    with pytest.raises(InputError, match="threshold: input should be a valid number"):
        metatransfer.check(learner, {"threshold": "high"})


def test_a_class_reads_a_built_in_setting_by_declaring_it(mine, tmp_path):
    declared = "variables: int = 0; threshold: float = 0.95; intervention_kind: str = 'soft'"
    learner = mine(LEARNER, declared, "self.settings.variables == self.size")
    assert not any(metatransfer.check(learner).values())
    learner = mine(
        LEARNER, declared, "list(self.settings.model_dump().values()) == [3, 0.6, 'hard']"
    )
    settings = GRAPH | {"method": learner, "threshold": 0.6, "intervention_kind": "hard"}
    assert not run({"replicates": 1, "settings": settings}, tmp_path / "out").failures


@pytest.mark.parametrize("key", ["controls", "precision", "seed"])
def test_an_override_that_could_mean_a_key_or_a_setting_is_refused(mine, tmp_path, key):
    study = {"replicates": 1, "settings": {"task": mine(TASK, f"{key}: int = 1", "loss")}}
    with pytest.raises(InputError, match=rf"key of a study and a setting of .*settings\.{key}"):
        metatransfer.plan(study, overrides={key: 3})
    run(study, tmp_path / "out", overrides={f"settings.{key}": 3})
    assert table(tmp_path / "out", "runs")[key].tolist() == [3]
