"""`replay` and `problem`, on runs of the user's own classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.errors import InputWarning
from metatransfer.study.storage.stored_run import find_run
from metatransfer.study.workers.failures import TIMED_OUT, Failure
from metatransfer.study.workers.runner import Attempt
from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.core import loader
from tests.study.failures.helpers import SEARCH, unreliable
from tests.study.helpers import run

pytestmark = pytest.mark.usefixtures("without_child")
SCM = """
import torch
import metatransfer

class Linear(metatransfer.GraphSCM):
    def mechanism(self, random, node, parents):
        weights = torch.tensor(random.uniform(1, 2, parents.shape[1]))
        return torch.distributions.Normal(parents @ weights, 1.0)
"""
LEARNER = """
import numpy as np
import metatransfer

class Correlated(metatransfer.GraphLearner):
    interventions = "ignored"

    class Settings(metatransfer.Settings):
        power: float = 1.0

    def fit(self, data, random):
        self.belief = np.triu(abs(np.corrcoef(data.values.T)), 1) ** self.settings.power

    def edge_beliefs(self):
        return metatransfer.EdgeBeliefs(self.belief)
"""
SETTINGS = {"task": "observational", "variables": 4, "samples": 40}
STUDY = {
    "replicates": 1,
    "settings": SETTINGS | {"scm": "scm.py:Linear", "method": "mine.py:Correlated", "power": 2},
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("scm.py").write_text(SCM)
    Path("mine.py").write_text(LEARNER)


@pytest.fixture
def run_id(home, without_child, monkeypatch):
    run(STUDY, "out")
    monkeypatch.setattr(loader, "_installed", {})  # as in a new process
    return metatransfer.load("out")["run_id"][0]


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.parametrize(("when", "phase"), [("hard", "evaluation"), ("large", "tuning")])
def test_a_failed_run_raises_its_error_until_it_is_mended(tmp_path, when, phase):
    search = {"search": SEARCH} if phase == "tuning" else {}
    study = unreliable(tmp_path, {"fault": "raise", "when": when}, **search)
    run(study, "out")
    failure = metatransfer.load("out", "failures").query("phase == @phase").iloc[-1]
    code = study["settings"]["task"]
    with pytest.raises(ValueError, match="no luck") as raised:
        metatransfer.replay("out", failure["run_id"], code)
    then = raised.traceback[-1].locals
    Path("mended").touch()
    replay = metatransfer.replay("out", failure["run_id"], code)
    assert (replay.stored["status"], replay.replayed["status"]) == ("failed", "done")
    assert replay.replayed["loss"] == then["values"]["loss"] and not replay.edited
    if search:
        trial = metatransfer.load("out", "trials").set_index("trial").loc[failure["trial"]]
        assert replay.settings["x"] == trial["x"]
        assert find_run("out", failure["run_id"]).run_input({}).replicate_id.phase == phase


def test_a_run_that_timed_out_is_replayed_with_no_limit(tmp_path, monkeypatch):
    Path("slow.py").write_text(
        "import time, metatransfer\n"
        "class Slow(metatransfer.Task):\n"
        "    measures = {'y': 'lower'}\n"
        "    class Settings(metatransfer.Settings):\n"
        "        x: int = 0\n"
        "    def run(self, random, device):\n"
        "        time.sleep(0.05)\n"
        "        return {'y': self.settings.x}\n"
    )
    timed_out = Failure(f"{TIMED_OUT} of 0.01 s", "", "timed_out")
    monkeypatch.setattr(Worker, "_attempt_group", lambda *_: Attempt(timed_out))
    arms = [{"name": "plain"}]
    arms += [{"name": "tuned", "search": {"trials": 1, "replicates": 1, "space": {"x": [7]}}}]
    study = {"replicates": 1, "time_limit": 0.01, "settings": {"task": "slow.py:Slow"}}
    failures = metatransfer.load(run(study | {"arms": arms}, "out").folder, "failures")
    for arm, phase, x in ("plain", "evaluation", 0), ("tuned", "tuning", 7):
        [run_id] = failures.query(f"arm == '{arm}' and phase == '{phase}'")["run_id"]
        replay = metatransfer.replay("out", run_id, "slow.py")
        assert replay.stored == {"status": "timed_out", "y": None}
        assert replay.replayed == {"status": "done", "y": x}


def test_another_version_of_a_library_is_named_and_is_no_edit(run_id):
    manifest = json.loads(Path("out/manifest.json").read_text())
    manifest["versions"][0]["scipy"] = "0.1"
    for record in manifest["code"].values():
        record["parts"] |= {"torch": "0.2"} if "scm.py" in record["files"] else {}
    Path("out/manifest.json").write_text(json.dumps(manifest))
    edit("scm.py", "import torch", "import torch  # a comment")
    for code in "mine.py", ["mine.py", "scm.py"]:
        with pytest.warns(InputWarning, match=r"scipy went from 0\.1 to .*; torch went from 0\.2"):
            assert not metatransfer.replay("out", run_id, code).edited


def test_each_name_is_taken_from_its_own_file():
    for file, name in ("scm.py", "Linear"), ("mine.py", "Correlated"):
        edit(file, name, "Model")
    Path("score.py").write_text("def fit(truth):\n    return 1")
    settings = SETTINGS | {"scm": "scm.py:Model", "method": "mine.py:Model"}
    run({"replicates": 1, "settings": settings, "measures": ["score.py:fit"]}, "out")
    [run_id] = metatransfer.load("out")["run_id"]
    for code in ["mine.py", "scm.py"], ["scm.py:Model", "mine.py:Model", "score.py"]:
        replay = metatransfer.replay("out", run_id, code)
        assert replay.identical and not replay.edited


def test_a_built_in_learner_needs_no_code_named_for_its_measures():
    Path("score.py").write_text("def one(truth):\n    return 1")
    settings = SETTINGS | {"method": "empty"}
    run({"replicates": 1, "settings": settings, "measures": ["score.py:one"]}, "out")
    [run_id] = metatransfer.load("out")["run_id"]
    assert metatransfer.replay("out", run_id).replayed["one"] == 1
    shutil.rmtree("cache")
    with pytest.raises(InputError, match="Name that code"):
        metatransfer.replay("out", run_id)


def test_edited_code_keeps_the_stored_settings_and_gives_new_ones_their_defaults(run_id):
    same = metatransfer.replay("out", run_id, ["mine.py", "scm.py"])
    assert same.identical and not same.edited
    edit("mine.py", "power: float = 1.0", "power: float = 3.0\n        scale: float = 0.0")
    edit("mine.py", "= np.triu", "= self.settings.scale * np.triu")
    Path("elsewhere").mkdir()
    shutil.move("mine.py", "elsewhere/fixed.py")
    for code in "elsewhere/fixed.py", "elsewhere/fixed.py:Correlated":
        replay = metatransfer.replay("out", run_id, [code, Path("scm.py")])
        assert replay.edited == ["mine.py:Correlated"] and not replay.identical
        assert (replay.settings["power"], replay.settings["scale"]) == (2, 0)
        assert not replay.tables["edges"]["learnt_edge"].any()


def test_a_copy_runs_only_if_it_is_named_or_this_user_has_run_it(run_id):
    edit("scm.py", "uniform(1, 2", "uniform(3, 4")
    for code in (), "other.module:Class":
        with pytest.raises(InputError, match="Name that code"):
            metatransfer.replay("out", run_id, code)
    assert metatransfer.replay("out", run_id, "mine.py").identical
    with pytest.warns(InputWarning, match=r"scm\.py:Linear is not in the code that you named"):
        metatransfer.replay("out", run_id, ["mine.py", "other.module:Class"])
    [copy] = (path for path in Path("out/inputs").iterdir() if path.read_text() == SCM)
    copy.write_text(f"{SCM}\nopen('ran', 'w')")
    for function in metatransfer.replay, metatransfer.problem:
        with pytest.raises(InputError, match=rf"scm\.py:Linear.*{copy.name}"):
            function("out", run_id, "mine.py")
    assert not Path("ran").exists()
    copy.write_text(SCM)
    shutil.rmtree("cache")
    assert metatransfer.replay("out", run_id, ["mine.py", copy]).identical


def test_a_cache_that_cannot_be_written_is_no_error():
    Path("cache").touch()
    assert run(STUDY, "out").finished


def test_a_problem_is_the_one_that_ran_whatever_became_of_the_files(run_id):
    Path("mine.py").unlink()
    edit("scm.py", "uniform(1, 2", "uniform(3, 4")
    problem = metatransfer.problem("out", run_id[:8])
    expected = np.triu(abs(np.corrcoef(problem.data.values.T)), 1) ** 2
    np.testing.assert_allclose(problem.beliefs.probability, expected, atol=1e-6)
    wrong = problem.beliefs.graph != problem.truth
    assert np.triu(wrong | wrong.T).sum() == metatransfer.load("out")["shd"][0]
    shutil.rmtree("cache")
    with pytest.raises(InputError, match="as it was then"):
        metatransfer.problem("out", run_id, "scm.py")
    Path("scm.py").write_text(SCM)
    assert (metatransfer.problem("out", run_id, "scm.py").data.values == problem.data.values).all()


def test_a_failed_run_has_a_problem_without_beliefs(run_id):
    edit("mine.py", "self.belief =", "self.belief = 1 / 0 *")
    run(STUDY, "failed")
    failed = metatransfer.problem("failed", metatransfer.load("failed")["run_id"][0])
    assert failed.beliefs is None
    assert (failed.data.values == metatransfer.problem("out", run_id).data.values).all()


def test_other_tasks_and_unknown_runs_have_no_problem(tmp_path):
    run(unreliable(tmp_path), "out")
    with pytest.raises(InputError, match="Only the tasks graph and observational"):
        metatransfer.problem("out", metatransfer.load("out")["run_id"][0])
    with pytest.raises(InputError, match="No run starts with 'xyz'"):
        metatransfer.problem("out", "xyz")


def test_helpers_measures_and_settings_of_every_type_are_replayed(tmp_path, monkeypatch):
    Path("helper.py").write_text("SHIFT = 0")
    Path("scale.txt").write_text("3")
    Path("beside.txt").write_text("1")
    Path("score.py").write_text("def spread(truth, beliefs, data):\n    return data.values.max()")
    own = """
    class Settings(metatransfer.Settings):
        scale: Path = Path("scale.txt")
        floor: float | None = 1.0
        bounds: tuple[int, int] = (1, 2)

    def mechanism(self, random, node, parents):
        assert self.settings.floor is None and self.settings.bounds == (1, 5)
        parents = parents * float(self.settings.scale.read_text()) + helper.SHIFT
        parents = parents * float(Path(__file__).with_name("beside.txt").read_text())
"""
    edit("scm.py", "\n    def mechanism(self, random, node, parents):\n", own)
    edit("scm.py", "import torch", "import torch, helper\nfrom pathlib import Path")
    search = {"trials": 1, "replicates": 1, "space": {"floor": [None]}}
    study = STUDY | {"measures": ["score.py:spread"], "search": search}
    folder = run(study, tmp_path / "out", overrides={"bounds": [1, 5]}).folder
    [row] = metatransfer.load(folder).to_dict("records")
    Path("scale.txt").unlink()
    Path("helper.py").write_text("SHIFT = 1")
    monkeypatch.chdir(folder)
    replay = metatransfer.replay(folder, row["run_id"], tmp_path / "mine.py")
    assert replay.identical and replay.replayed["spread"] == row["spread"]
    assert metatransfer.problem(folder, row["run_id"]).data.values.max() == row["spread"]
    assert metatransfer.replay(folder, row["run_id"], tmp_path / "scm.py").edited == [
        "scm.py:Linear"
    ]


def test_a_class_in_python_stands_in_for_the_stored_one(run_id):
    class Correlated(metatransfer.GraphLearner):
        def fit(self, data, random):
            pass

        def edge_beliefs(self):
            return metatransfer.EdgeBeliefs(np.zeros((4, 4)))

    replay = metatransfer.replay("out", run_id, Correlated)
    assert replay.edited == ["mine.py:Correlated"] and replay.replayed["recall"] == 0


def test_a_superseded_run_is_said_to_be_so(run_id):
    edit("mine.py", "** self", "** 2 * self")
    run(STUDY, "out")
    with pytest.raises(InputError, match="is in out/superseded/runs"):
        metatransfer.replay("out", run_id, "mine.py")


@pytest.mark.filterwarnings("ignore:The version that made this run")
def test_the_runs_of_a_learner_that_is_gone_have_their_problems():
    folder = Path(__file__).parents[1] / "storage/format-2/removed/results"
    edges = metatransfer.load(folder, "edges").query("true_edge")
    for row in metatransfer.load(folder).drop_duplicates("cell_id").to_dict("records"):
        problem = metatransfer.problem(folder, row["run_id"])
        stored = edges[edges["run_id"] == row["run_id"]]
        truth = np.array(problem.names)[np.argwhere(problem.truth)]
        assert set(map(tuple, truth)) == set(zip(stored["source"], stored["target"], strict=True))
