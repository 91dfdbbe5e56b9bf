"""Whatever dies, the tables are those of an undisturbed run."""

import errno
import itertools
import os
import signal
import threading
import time
from unittest.mock import patch

import pandas as pd
import psutil
import pytest
import ray

from metatransfer import InputError
from metatransfer.study.scheduler.progress import Progress
from metatransfer.study.workers.ray.pool import Watchdog
from metatransfer.tasks.core.gpus import NO_GRAPHS
from tests.study.failures.helpers import HARD, SEARCH, arm, attempts, unreliable
from tests.study.helpers import assert_same_results, run, small
from tests.study.workers.ray.cluster.saboteur import batches
from tests.study.workers.ray.helpers import eventually, join_node


@pytest.fixture(scope="module", autouse=True)
def node(cluster):
    node = join_node(cluster, cpus=2, gpus=2)
    yield
    cluster.remove_node(node)


@pytest.fixture
def errors(monkeypatch):
    """The summary of each failed batch."""
    summaries = []

    def recording(progress, failure, batch, show=Progress.show_failure):
        summaries.append(failure.error)
        show(progress, failure, batch)

    monkeypatch.setattr(Progress, "show_failure", recording)
    return summaries


def on_gpus(folder, study=None, **options):
    """Its searches go trial by trial, so that a fault has many batches to meet."""
    with patch("metatransfer.study.scheduler.scheduler._MAX_WHOLE_ROUND_SECONDS", 0):
        study = study or small(trials=27)
        return run(study, folder / "out", device="cuda", **{"workers": 2} | options)


def test_killed_actors_are_replaced(sabotage, undisturbed, errors):
    def mischief(worker, runs):
        if worker.is_first(runs[0].replicate_id.phase):
            worker.die()

    folder = sabotage(mischief)
    assert not on_gpus(folder).failures
    assert errors == ["A worker died"] * 2
    assert_same_results(folder / "out", undisturbed)


def test_a_node_that_goes_in_the_middle_of_a_batch(
    sabotage, undisturbed, errors, cluster, add_node
):
    doomed = add_node()

    def mischief(worker, runs, node=doomed.node_id):
        if worker.facts["node"] == node:
            worker.is_first("caught")
            worker.work_slowly(until=lambda: False)
        worker.work_slowly(until=(worker.folder / "caught").exists)

    folder = sabotage(mischief)

    def remove_node():
        eventually((folder / "caught").exists)
        cluster.remove_node(doomed, allow_graceful=False)

    preempt = threading.Thread(target=remove_node)
    preempt.start()
    assert not on_gpus(folder, workers=3).failures
    preempt.join()
    assert errors == ["A worker's node went away"]
    assert_same_results(folder / "out", undisturbed)


def test_hung_actors_are_replaced_and_a_slow_one_is_not(sabotage, undisturbed, errors, monkeypatch):
    """Each watchdog has a clock that moves only while its actor is in a fault.

    So no healthy actor is taken for hung, however slow this machine is.
    """
    patience = 600
    seconds_in_fault = {}

    def mischief(worker, runs):
        def enter(fault):
            actor_id = ray.get_runtime_context().get_actor_id()
            (worker.folder / f"{fault} {actor_id} {os.getpid()}").touch()

        # One fault to a worker: this thread may run on for a moment after the signal.
        if worker.is_first("frozen"):
            enter("frozen")
            os.kill(os.getpid(), signal.SIGSTOP)
        elif worker.is_first("stuck"):
            enter("stuck")
            time.sleep(3600)
        elif runs[0].objective is None and worker.is_first("slow"):
            enter("slow")
            worker.work_slowly(until=(worker.folder / "released").exists)

    class EventDrivenWatchdog(Watchdog):
        def __init__(self, actor, batch, patience, now):
            self.elapsed = 0
            super().__init__(actor, batch, patience, self.elapsed)

        def check(self, now):
            for marker in folder.glob(f"* {self._actor._actor_id.hex()} *"):
                fault, _, pid = marker.name.split()
                self.wait_for_evidence(fault, int(pid))
                self.elapsed += patience / 3  # more than the time between two checks
                seconds_in_fault[fault] = self.elapsed
                if fault == "slow" and self.elapsed >= 4 * patience:
                    marker.rename(folder / "released")
            return super().check(self.elapsed)

        def wait_for_evidence(self, fault, pid):
            """Wait until the actor is stopped, or has answered and, if slow, has moved on since."""
            if fault == "frozen":
                eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
            elif self._request is not None:
                answer = ray.get(self._request, timeout=120)
                if fault == "slow":
                    eventually(lambda: ray.get(self._actor.heartbeat_count.remote()) > answer)

    folder = sabotage(mischief)
    monkeypatch.setattr("metatransfer.study.workers.ray.pool.Watchdog", EventDrivenWatchdog)
    assert not on_gpus(folder, patience=patience).failures
    assert errors == ["A worker hung"] * 2
    assert seconds_in_fault["slow"] == 4 * patience
    assert patience <= seconds_in_fault["frozen"] < 4 * patience
    assert patience <= seconds_in_fault["stuck"] < 4 * patience
    assert_same_results(folder / "out", undisturbed)


def test_a_run_that_always_fails_is_bounded_stored_and_retried(sabotage, capsys):
    def mischief(worker, runs):
        if (4, 1) in [(run.settings["categories"], run.replicate_id.replicate) for run in runs]:
            with (worker.folder / "tries").open("a") as log:
                log.write("x")
            raise ZeroDivisionError("division by zero")

    folder = sabotage(mischief)
    status = on_gpus(folder, small())
    assert (status.runs, status.failures) == (8, {"ZeroDivisionError: division by zero": 1})
    assert 2 <= len((folder / "tries").read_text()) <= 5
    [stored] = pd.read_parquet(folder / "out" / "failures")["traceback"]
    assert "in mischief" in stored and "in mischief" in capsys.readouterr().err
    assert not run(small(), folder / "out").failures
    run(small(), folder / "alone")
    assert_same_results(folder / "out", folder / "alone")


def test_actors_give_failing_classes_the_rows_that_no_actor_gives(tmp_path):
    """Under one run the actor is killed more often than a run may die, and it still finishes."""
    arms = [arm("raise"), arm("_exit"), arm("stuck", time_limit=1), arm("kill_worker")]
    searched = {"name": "tuned", "settings": {"fault": "raise", "when": "large"}, "search": SEARCH}
    study = unreliable(tmp_path, arms=[*arms, searched])
    status = run(study, tmp_path / "actors", workers=2)
    assert attempts(tmp_path)["kill_worker"] == 5
    assert status.finished and sum(status.failures.values()) == 2
    run(study, tmp_path / "alone")
    assert_same_results(tmp_path / "actors", tmp_path / "alone")
    log = "".join(path.read_text() for path in (tmp_path / "actors" / "logs").iterdir())
    for fault in ("raise", "_exit", "stuck"):
        assert f"== {fault}, replicate {HARD}\nbefore {fault}\nfrom C\n" in log


def test_one_broken_gpu_costs_no_run(sabotage, undisturbed, errors):
    def mischief(worker, runs):
        worker.is_first(f"gpu {worker.facts['visible']}")
        worker.work_slowly(until=lambda: len(list(worker.folder.glob("gpu *"))) == 2)
        if worker.facts["visible"] == "0":
            raise RuntimeError("uncorrectable ECC error")

    folder = sabotage(mischief)
    assert not on_gpus(folder).failures
    assert set(errors) == {"RuntimeError: uncorrectable ECC error"}
    assert_same_results(folder / "out", undisturbed)


def test_a_worker_whose_cuda_graph_failed_is_replaced_by_one_that_records_none(
    sabotage, undisturbed, errors
):
    def mischief(worker, runs):
        worker.is_first(f"{'warned' if NO_GRAPHS in os.environ else 'tried'} {os.getpid()}")
        os.environ[NO_GRAPHS] = "1"

    folder = sabotage(mischief)
    assert not on_gpus(folder, workers=1).failures and not errors
    tried, warned = (
        {path.name.split()[1] for path in folder.glob(f"{word} *")} for word in ("tried", "warned")
    )
    assert len(tried) == len(warned - tried) == 1
    assert_same_results(folder / "out", undisturbed)


def test_a_full_disk_stops_the_run_with_all_files_whole(sabotage, undisturbed, monkeypatch):
    folder = sabotage()
    calls = itertools.count()

    def filling(handle, sync=os.fsync):
        if next(calls) >= 24:
            raise OSError(errno.ENOSPC, "")
        sync(handle)

    with monkeypatch.context() as changes:
        changes.setattr(os, "fsync", filling)
        changes.setattr("metatransfer.study.storage.writer._COMMIT_BYTES", 1)
        with pytest.raises(InputError, match=r"Cannot write .*parquet: No space left on device"):
            on_gpus(folder)
    assert 0 < len(pd.read_parquet(folder / "out" / "trials")) < 54
    assert not list((folder / "out" / ".staging").iterdir())
    before = len(batches(folder))
    on_gpus(folder, workers=1)
    assert len({batch["pid"] for batch in batches(folder)[before:]}) == 1
    assert_same_results(folder / "out", undisturbed)


def test_no_actor_waits_for_a_round_while_other_work_exists(sabotage, undisturbed, errors):
    """A batch of one cell ends only after the other cell is tuned and has begun its evaluation."""

    def mischief(worker, runs):
        if len({run.settings["categories"] for run in runs}) == 1 and worker.is_first("blocked"):
            worker.work_slowly(until=(worker.folder / "evaluating").exists)
        if runs[0].objective is None:
            worker.is_first("evaluating")

    folder = sabotage(mischief)
    assert not on_gpus(folder).failures and not errors
    assert (folder / "blocked").exists()
    assert_same_results(folder / "out", undisturbed)
