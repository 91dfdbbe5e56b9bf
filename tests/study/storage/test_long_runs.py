"""A task's state, files and curve survive a kill, and nothing of them outlives its use."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import metatransfer
from metatransfer.analysis.results.curves import read_curves
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.study.scheduler import hidden_edits, repeatable
from metatransfer.study.workers import isolation, run_storage, worker
from tests.study.helpers import run

SOURCE = """
import os, time
import numpy as np
import metatransfer

class Walk(metatransfer.Task):
    class Settings(metatransfer.Settings):
        rate: float = 1.0
    measures = {"loss": "lower"}
    def run(self, random, device):
        state = self.restore()
        data = random.normal()
        self.report(0, loss=0.0)
        state = state or {"step": 0, "x": np.zeros(2)}
        for step in range(state["step"] + 1, 7):
            open("steps", "a").write(str(step))
            state["x"] += self.settings.rate * random.normal() + data
            self.report(step, loss=state["x"][0])
            with open(self.run_folder / "log.txt", "a") as log:
                log.write(str(step))
            if step == 4 and os.path.exists("end"):
                exec(open("end").read())
            self.save(state | {"step": step})
        (self.run_folder / "a b").mkdir()
        (self.run_folder / "a b" / "link").symlink_to("../log.txt")
        (self.run_folder / "outside").symlink_to(os.path.abspath("walk.py"))
        return {"loss": state["x"][0] + random.normal()}
"""
INTERRUPT = "os.remove('end'); raise KeyboardInterrupt"
STUDY = {"name": "walk", "replicates": 1, "settings": {"task": "walk.py:Walk"}}
SPACE = {"rate": {"low": 0, "high": 1}}
SEARCH = {"trials": 2, "replicates": 1, "race": False, "sampler": "random", "space": SPACE}
FILES = {"log.txt": "123456", "a b/link": "123456"}


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("walk.py").write_text(SOURCE)


def kept(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def runs_with_files():
    return [path.name for path in Path("out/files").iterdir()]


def interrupt(study=STUDY, out="out"):
    Path("end").write_text(INTERRUPT)
    with pytest.raises(KeyboardInterrupt):
        run(study, out)


def assert_as_unbroken(study, out="out"):
    run(study, "whole")
    for table in ("runs", "curves", *["trial_curves"] * ("search" in study)):
        a, b = (metatransfer.load(each, table) for each in (out, "whole"))
        columns = [name for name in a if name != "seconds"]
        a, b = (rows[columns].sort_values(columns, ignore_index=True) for rows in (a, b))
        pd.testing.assert_frame_equal(a, b, check_exact=True)


@pytest.mark.usefixtures("without_child")
@pytest.mark.parametrize("case", ["plain", "tuned", "out of reach"])
def test_a_killed_run_ends_as_an_unbroken_one(case, monkeypatch):
    study = STUDY | ({"search": SEARCH} if case == "tuned" else {})
    if case == "out of reach":
        monkeypatch.setattr(run_storage, "reach", lambda *_: None)
    interrupt(study)
    if case != "out of reach":
        shutil.rmtree("cache", ignore_errors=True)
    run(study, "out")
    assert Path("steps").read_text() == "1234456" + "123456" * 2 * (case == "tuned")
    [run_id] = metatransfer.load("out")["run_id"]
    assert runs_with_files() == [run_id] and kept(f"out/files/{run_id}") == FILES
    assert not Path("out/running").exists() and not list(Path().glob("cache/*/checkpoints/*/*"))
    assert_as_unbroken(study)


@pytest.mark.usefixtures("without_child")
@pytest.mark.parametrize("is_finished", [False, True])
def test_a_kill_after_the_last_step_changes_nothing(is_finished, monkeypatch):
    """From its last state the loop has no step, and so leaves `step` without a value."""
    ending = f"\n        if os.path.exists('end'): {INTERRUPT}" * (not is_finished)
    source = SOURCE.replace("step == 4", "False").replace(
        '"step": step})', '"step": step})' + ending
    )
    Path("walk.py").write_text(source.replace("return {", "return step and {"))
    with monkeypatch.context() as patch:
        patch.setattr(worker.Worker, "_make_rows", lambda *_: exec(INTERRUPT))
        interrupt()
    run(STUDY, "out")
    assert Path("steps").read_text() == "123456" * (1 if is_finished else 2)
    assert kept(f"out/files/{runs_with_files()[0]}") == FILES
    assert_as_unbroken(STUDY)


@pytest.mark.usefixtures("without_child")
def test_an_overdue_batch_hands_its_other_runs_back(monkeypatch):
    def recording(self, batch, original=worker.Worker.run):
        result = original(self, batch)
        counts.append((sum(len(replicates) for _, replicates in batch), result.finished))
        return result

    counts, study = [], STUDY | {"replicates": 2, "search": SEARCH | {"replicates": 2}}
    with monkeypatch.context() as patch:
        patch.setattr(worker, "_OVERDUE_SECONDS", 0.0)
        patch.setattr(worker.Worker, "run", recording)
        run(study, "out")
    assert max(counts)[0] > 1 and [finished for _, finished in counts] == [1] * 6
    assert_as_unbroken(study)


@pytest.mark.usefixtures("without_child")
def test_an_edit_ends_a_state_and_takes_the_files_along():
    run(STUDY, "out")
    [old] = runs_with_files()
    Path("walk.py").write_text(SOURCE.replace("+ data", "- data"))
    interrupt()
    assert runs_with_files() == [] and kept(f"out/superseded/files/{old}") == FILES
    Path("walk.py").write_text(SOURCE.replace("+ data", "* data"))
    run(STUDY, "out")
    assert Path("steps").read_text() == "123456" + "1234" + "123456"
    Path("walk.py").write_text(SOURCE)
    run(STUDY, "out")
    assert runs_with_files() == [old] and not Path("out/running").exists()


@pytest.mark.usefixtures("without_child")
@pytest.mark.parametrize("size", ["smallest", "largest"])
def test_a_damaged_state_or_file_is_not_used(size):
    interrupt()
    choose = min if size == "smallest" else max
    choose(Path("out/running").glob("*/state/*"), key=os.path.getsize).write_bytes(b"damaged")
    run(STUDY, "out")
    assert Path("steps").read_text() == "1234123456"


@pytest.mark.usefixtures("without_child")
def test_files_too_large_for_the_driver_stay_on_their_node(monkeypatch):
    monkeypatch.setattr(run_storage, "reach", lambda *_: None)
    monkeypatch.setattr(run_storage, "MAX_SENT_BYTES", 11)
    run(STUDY, "out")
    [files] = Path().glob("cache/*/checkpoints/*/files")
    assert kept(files) == FILES and list(metatransfer.load("out")["status"]) == ["done"]


@pytest.mark.slow
def test_a_run_that_keeps_crashing_fails_and_later_goes_on_with_its_curve_shown(monkeypatch):
    Path("end").write_text("os.kill(os.getpid(), 9)")
    run(STUDY, "out")
    assert list(metatransfer.load("out")["status"]) == ["failed"]
    assert Path("steps").read_text() == "123444" and not Path("out/files").exists()
    assert list(metatransfer.load("out", "curves")["step"]) == [0, 1, 2, 3, 4]
    seen = []

    def look(run, curve, write=worker._write_snapshot):
        write(run, curve)
        seen.append(read_curves(Results(Folder("out")), run.spec.cell_id))
        if len(seen[-1]) == 5:
            Path("end").unlink(missing_ok=True)

    monkeypatch.setattr(isolation, "SNAPSHOT_SECONDS", 0.0)
    monkeypatch.setattr(worker, "_write_snapshot", look)
    Path("end").write_text("while os.path.exists('end'): time.sleep(0.01)")
    run(STUDY, "out")
    after = read_curves(Results(Folder("out")), metatransfer.load("out")["cell_id"][0])
    during = next(rows for rows in seen if len(rows) == 5)
    assert list(after) == ["run_id", "replicate", "is_running", "step", "loss"]
    pd.testing.assert_frame_equal(during, after[:5].assign(is_running=True))
    assert not after["is_running"].any() and not Path("out/running").exists()
    assert_as_unbroken(STUDY)


@pytest.mark.filterwarnings("ignore:'outside' is not kept")
def test_check_finds_a_run_that_a_restore_would_change():
    assert not any(metatransfer.check("walk.py:Walk").values())
    Path("walk.py").write_text(
        SOURCE.replace("data = random.normal()", "data = float(bool(state))")
    )
    assert "after a restore" in str(metatransfer.check("walk.py:Walk"))
    source = SOURCE.replace("data = r", "step, data = 0, r")  # Only the last state shows this.
    Path("walk.py").write_text(source.replace('{"loss": state', '{"loss": step + state'))
    assert "after a restore" in str(metatransfer.check("walk.py:Walk"))


@pytest.mark.usefixtures("without_child")
def test_of_a_long_run_only_the_start_is_repeated_to_find_a_hidden_edit(monkeypatch):
    monkeypatch.setattr(repeatable, "LONG_SECONDS", 0.0)
    monkeypatch.setattr(repeatable, "_START_SECONDS", 0.0)
    monkeypatch.setattr(hidden_edits, "_MAX_FURTHER", 1)
    Path("walk.py").write_text(SOURCE.replace("+ data", "+ len(open('data').read())"))
    for replicates, data, superseded in [(1, "a", 0), (2, "a", 0), (3, "ab", 2)]:
        Path("data").write_text(data)
        run(STUDY | {"replicates": replicates}, "out")
        assert len(metatransfer.load("out", "superseded/runs")) == superseded
    assert Path("steps").read_text().startswith("123456" + "123" + "123456")


@pytest.mark.slow
def test_the_manuals_task_passes_its_checks():
    page = (Path(metatransfer.__file__).parents[1] / "docs/long-runs.md").read_text()
    Path("manual.py").write_text(page.split("```")[1].removeprefix("python"))
    assert not any(metatransfer.check("manual.py:Regression", {"epochs": 5}).values())
