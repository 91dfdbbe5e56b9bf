"""Every way in which a run can fail gives a row, and the machine's faults give none."""

import json
import math
import subprocess
import sys

import psutil
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.study.workers.worker import Worker
from tests.study.failures.helpers import HARD, SEARCH, arm, attempts, unreliable
from tests.study.helpers import assert_same_results, run, small, table


def statuses(folder):
    runs = table(folder, "runs")
    assert set(runs.loc[runs["replicate"] != HARD, "status"]) == {"done"}
    return runs[runs["replicate"] == HARD].set_index("fault")["status"].to_dict()


def test_each_fault_has_its_status_and_only_failed_runs_are_tried_again(tmp_path, computed):
    failing = {"raise": 2, "exit": 2, "_exit": 3, "segfault": 3}
    others = {"inf": "diverged", "nan": "diverged", "other": "done"}
    study, out = unreliable(tmp_path, sweep={"fault": [*failing, *others]}), tmp_path / "out"
    status = run(study, out)
    assert statuses(out) == dict.fromkeys(failing, "failed") | others
    assert attempts(tmp_path) == failing | dict.fromkeys(others, 1)
    assert status.finished and list(status.failures.values()) == [1] * 4
    tracebacks = metatransfer.load(out, "failures").set_index("error")["traceback"]
    assert "sys.exit()" in tracebacks["SystemExit"]
    assert "unreliable.py" in tracebacks["Its process was ended by signal 11 (Segmentation fault)"]
    (tmp_path / "mended").touch()
    computed.clear()
    assert not run(study, out).failures and len(computed) == 4 + 4  # and their repetitions
    assert statuses(out) == dict.fromkeys(failing, "done") | others


def test_a_time_limit_gives_one_attempt_and_a_higher_one_another(tmp_path):
    (tmp_path / "slow_library.py").write_text("import time\ntime.sleep(1.5)")
    arms = [arm("stuck"), arm("slow_import"), arm("none", time_limit=None)]
    study, out = unreliable(tmp_path, arms=arms, time_limit="1s"), tmp_path / "out"
    others = set(psutil.Process().children(recursive=True))
    for limit in ("1s", "1 second", 0.5):
        status = run(study, out, overrides={"time_limit": limit})
        assert status.finished and not status.failures
    assert statuses(out) == {"stuck": "timed_out", "slow_import": "done", "none": "done"}
    assert attempts(tmp_path)["stuck"] == 1
    [traceback] = metatransfer.load(out, "failures")["traceback"]
    assert "time limit of 1 s" in traceback and "unreliable.py" in traceback
    assert set(psutil.Process().children(recursive=True)) <= others
    started = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(started) or psutil.Process(started).status() == "zombie"
    (tmp_path / "mended").touch()
    run(study | {"time_limit": "10m"}, out)
    assert set(statuses(out).values()) == {"done"}


def test_a_limit_that_is_not_reached_changes_no_result(tmp_path, undisturbed):
    run(small(trials=27, time_limit="10m"), tmp_path)
    assert_same_results(tmp_path, undisturbed)


@pytest.mark.parametrize("limit", ["soon", 0, -3, True, "10ms"])
def test_a_limit_that_is_no_time_is_refused(limit):
    with pytest.raises(InputError, match=r"arms\.0\.time_limit: this takes a time such as"):
        metatransfer.plan(small(arms=[{"name": "a", "time_limit": limit}]))


def test_a_run_without_a_limit_fails_once_it_has_stalled_three_times(tmp_path, monkeypatch):
    def impatient(worker, batch, run_batch=Worker.run):
        is_hard = HARD in batch[0][1]
        return run_batch(worker, batch, 0.5 if is_hard else math.inf)

    monkeypatch.setattr(Worker, "run", impatient)
    status = run(unreliable(tmp_path, {"fault": "sleep"}), tmp_path / "out")
    assert statuses(tmp_path / "out") == {"sleep": "failed"}
    assert "no progress" in str(status.failures)


def test_a_full_disk_under_a_run_stops_the_study_and_counts_against_nothing(tmp_path):
    study = unreliable(tmp_path, {"fault": "full_disk"})
    with pytest.raises(InputError, match=r"counts against no method.*No space left"):
        run(study, tmp_path / "out")
    assert set(table(tmp_path / "out", "runs")["status"]) <= {"done"}


def test_the_objective_of_a_search_makes_a_run_diverge_too(tmp_path):
    search = SEARCH | {"trials": 1, "objective": "other"}
    run(unreliable(tmp_path, {"fault": "other"}, search=search), tmp_path / "out")
    assert statuses(tmp_path / "out") == {"other": "diverged"}


def test_the_exit_status_is_1_only_if_a_reported_run_failed(tmp_path):
    def exit_status(name, **changes):
        (tmp_path / "study.yaml").write_text(json.dumps(unreliable(tmp_path, **changes)))
        command = ["run", "study.yaml", "--out", name, "--workers", "0", "--no-report"]
        done = subprocess.run(
            [sys.executable, "-m", "metatransfer", *command], cwd=tmp_path, capture_output=True
        )
        return done.returncode

    assert exit_status("exits", settings={"fault": "exit"}) == 1
    assert exit_status("trials", settings={"fault": "exit", "when": "large"}, search=SEARCH) == 0
