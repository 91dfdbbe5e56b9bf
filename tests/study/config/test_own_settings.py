"""Users' settings that are paths, tuples or None, and values as Python gives them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.study.config.load import load_study
from metatransfer.study.config.resolve import Resolver, stored_settings
from metatransfer.study.workers.runner import Runner
from metatransfer.tasks.core import checkpoint, data_files, inputs
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.task import RunInput
from tests.study.helpers import run

pytestmark = pytest.mark.usefixtures("without_child")

SOURCE = """
from pathlib import Path
import metatransfer

class Net(metatransfer.Task):
    measures = {"y": "lower"}
    class Settings(metatransfer.Settings):
        hidden: tuple[int, ...] = (64, 64)
        cap: int | None = 5
        table: Path | None = None
        note: str = ""
    def run(self, random, device):
        hidden, cap, table = self.settings.hidden, self.settings.cap, self.settings.table
        assert type(hidden) is tuple and (table is None or table.suffix == ".csv")
        return {"y": sum(hidden) + (cap or 0) + (float(table.read_text()) if table else 0)}

class Shifted(metatransfer.GraphSCM):
    class Settings(metatransfer.Settings):
        table: Path = Path("a.csv")
    def mechanism(self, random, node, parents):
        from torch.distributions import Normal
        return Normal(parents.sum(1) * float(self.settings.table.read_text()), 1)
"""
NET = {"task": "net.py:Net"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"net.py": SOURCE, "a.csv": "0.5", "b.csv": "0.25", "c.csv": "0.5"}.items():
        Path(name).write_text(text)


def test_tuples_none_and_files_are_swept_and_searched():
    study = {
        "replicates": 1,
        "settings": NET,
        "sweep": {"table": [Path("a.csv"), "b.csv", None]},
        "search": {"replicates": 1, "space": {"hidden": [[8, 8], (4,)], "cap": [3, None]}},
    }
    run(study, "out", report=True)
    runs = metatransfer.load("out").sort_values("y")
    assert list(runs["y"]) == [4, 4.25, 4.5] and set(runs["hidden"]) == {"[4]"}
    assert list(runs["table"][1:]) == ["b.csv", "a.csv"] and runs["cap"].isna().all()
    assert metatransfer.replay("out", runs["run_id"].iloc[0], "net.py").identical


def test_stored_settings_read_back():
    values = Resolver()({**NET, "hidden": (1, 2), "cap": None}).values
    assert (values["hidden"], values["cap"]) == ("[1, 2]", None)
    assert stored_settings(values) == values


@pytest.mark.parametrize(
    "values", [np.arange(2, 4), range(2, 4), pd.Series([2, 3]), (2, np.int8(3))]
)
def test_any_kind_of_list_is_swept_or_searched(values):
    study = {"seed": np.int64(1), "sweep": {"a": values}, "search": {"space": {"b": values}}}
    spec = load_study(study, {"sweep.c": values})
    assert repr([spec.sweep["a"], spec.space["b"].choices, spec.sweep["c"]]) == repr([[2, 3]] * 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"note": ["a", "b"]}, "note: expected one value. A list belongs under sweep"),
        ({"task": ["graph", "direction"]}, "task: expected one value"),
        ({"hidden": 64}, "hidden: expected a list"),
        ({"hidden": [1.5]}, "hidden.0: .*integer"),
        ({"table": "."}, "table: . is a folder"),
        ({"table": "z.csv"}, "table: Cannot read z.csv"),
        ({"table": "net.py"}, "table: net.py is over the limit"),
    ],
)
def test_a_wrong_value_is_named(settings, message, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_MEGABYTES", 0)
    with pytest.raises(InputError, match=message):
        metatransfer.plan({"settings": NET | settings})


def test_none_may_be_spelt_as_in_python():
    assert Resolver()({**NET, "cap": "None"}).values["cap"] is None


def compute(resolved):
    run = RunInput(resolved.values, ReplicateId(0, "evaluation", 0), None, resolved.inputs.contents)
    return Runner("cpu").install_and_compute([run], resolved.code)[0]


def test_a_worker_needs_no_file():
    resolve = Resolver()
    first = resolve({**NET, "table": "a.csv"})
    sent = pickle.loads(pickle.dumps(resolve))
    for name in ("a.csv", "net.py"):
        Path(name).unlink()
    trial = sent({**NET, "table": "a.csv", "cap": 1}, first.inputs)
    assert compute(trial).measures == {"y": 129.5}


def test_an_scm_depends_on_the_content_of_its_file_alone():
    settings = {"task": "observational", "scm": "net.py:Shifted", "method": "sort_regress"}
    a, b, c = (compute(Resolver()({**settings, "table": f"{name}.csv"})) for name in "abc")
    assert (a.scm_id, a.measures) == (c.scm_id, c.measures) and a.scm_id != b.scm_id


def test_a_checkpoint_finds_the_copy_of_the_process_that_loads_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0.0)
    saved = checkpoint.Checkpoint(["a"], "cpu")
    saved.save_if_due([earlier := inputs.locate_copy("content/a.csv"), Path("a.csv")])
    inputs._make_folder().cleanup()
    inputs._make_folder.cache_clear()
    with pytest.warns(checkpoint.Notice, match="went on"):
        assert saved.load() == [inputs.locate_copy("content/a.csv"), Path("a.csv")]
    assert inputs.locate_copy("content/a.csv") != earlier


def test_only_built_in_defaults_are_pinned():
    settings = {"task": "observational", "scm": "net.py:Shifted"}
    first = Resolver()
    first(settings)
    [(choice, defaults)] = first.defaults.items()
    assert "table" not in defaults
    values = Resolver({choice: defaults | {"table": "b.csv", "samples": 77}})(settings).values
    assert (values["table"], values["samples"]) == ("a.csv", 77)
