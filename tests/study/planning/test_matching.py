"""A planned cell continues the stored cell that it is, and no other."""

import json
import shutil

import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.tasks.bivariate.methods.meta_transfer import MetaTransfer
from metatransfer.tasks.core import loader
from tests.study.helpers import run
from tests.study.storage.test_released_formats import FORMAT_1

STUDY = {"name": "small", "replicates": 2, "settings": {"episodes": 20, "categories": 3}}


def search(**space):
    return {"search": {"trials": 2, "replicates": 2, "space": space}}


def with_arms(**highs):
    """A study whose arms differ only in how far they search."""
    arms = [
        {"name": arm} | search(inner_lr={"low": 0.1, "high": high}) for arm, high in highs.items()
    ]
    return STUDY | {"arms": arms}


def trial_counts(folder):
    trials = metatransfer.load(folder, "trials")
    assert trials["cell_id"].nunique() == trials["arm"].nunique()
    return trials["arm"].value_counts().to_dict()


@pytest.mark.parametrize(
    ("before", "after", "counts"),
    [
        ({"a": 1}, {"b": 2, "a": 1}, {"a": 2, "b": 2}),
        ({"a": 1, "b": 2}, {"a": 1, "b": 3}, {"a": 2, "b": 4}),
        ({"a": 1, "b": 2}, {"a": 2, "b": 3}, {"a": 2, "b": 2}),  # b is renamed a
        ({"a": 1}, {"a": 2, "b": 1}, {"a": 4, "b": 2}),
    ],
)
def test_a_search_widens_only_its_own_arm(tmp_path, before, after, counts):
    for highs in (before, after, after):
        assert run(with_arms(**highs), tmp_path).finished
    assert trial_counts(tmp_path) == counts
    with pytest.raises(InputError, match="it repeats the cell"):
        metatransfer.plan(with_arms(c=after["a"], **after), tmp_path)


def test_a_cell_without_an_arm_joins_only_one(tmp_path):
    run(STUDY | search(inner_lr={"low": 0.1, "high": 1}), tmp_path)
    run(with_arms(a=1, b=2), tmp_path)
    assert trial_counts(tmp_path) == {"a": 2, "b": 2}


def test_a_component_that_followed_the_search_is_another_cell_once_it_is_fixed(tmp_path):
    study = STUDY | search(scm=["categorical", "neural"])
    study["settings"] = study["settings"] | {"pretrain_steps": 2}
    run(study, tmp_path)
    recomputed = metatransfer.plan(study, tmp_path, overrides={"cpd": "mlp"}).recomputed
    assert recomputed == {"all": "cpd was unset and is now 'mlp'"}


def test_a_further_choice_does_not_count_as_changed_code(tmp_path, monkeypatch):
    run(STUDY | search(method=["counts", "sparse_shift"]), tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_bytes())
    del manifest["cells"][0]["revisions"]  # as in format 2
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(MetaTransfer, "revision", 2)
    wider = STUDY | search(method=["counts", "sparse_shift", "meta_transfer"])
    assert not metatransfer.plan(wider, tmp_path).recomputed


def test_runs_replay_after_the_file_of_their_class_has_moved(tmp_path, monkeypatch):
    for name in ("first.py", "second.py"):
        file = shutil.copy(FORMAT_1 / "user-classes/classes.py", tmp_path / name)
        folder = run(
            {"replicates": 1, "settings": {"task": f"{file}:Mean"}}, tmp_path / "out"
        ).folder
    [run_id] = metatransfer.load(folder)["run_id"]
    monkeypatch.setattr(loader, "_installed", {})  # as in a new process
    assert metatransfer.replay(folder, run_id, [file]).identical


def test_a_users_name_that_begins_with_builtin_does_not_close_the_folder(tmp_path):
    source = (FORMAT_1 / "user-classes/classes.py").read_text()
    two = "shrinkage: float = 0.0\n        builtin_shrinkage: float = 0.0"
    (tmp_path / "own.py").write_text(source.replace("shrinkage: float = 0.0", two))
    for replicates in (1, 2):
        study = {"replicates": replicates, "settings": {"task": f"{tmp_path / 'own.py'}:Mean"}}
        assert run(study, tmp_path / "out", debug=True).runs == replicates


def test_an_arms_name_brings_no_upgrade_step():
    arm = {"name": "classic", "settings": {"episodes": 0}}
    with pytest.raises(InputError, match="episodes") as error:
        metatransfer.plan(STUDY | {"arms": [arm]})
    assert "is gone" not in str(error.value)
