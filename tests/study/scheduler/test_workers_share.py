"""What workers take over from the driver: whole searches, and the encoding of rows."""

import pickle

import pandas as pd
import pytest

from metatransfer.study.scheduler import pools
from metatransfer.study.storage.store import Store
from metatransfer.study.workers.jobs import SearchJobs
from metatransfer.study.workers.pool import LocalPool
from metatransfer.tasks.bivariate.direction.task import DirectionTask
from tests.study.helpers import SPACE, assert_same_results, run, small


@pytest.fixture
def two_workers(monkeypatch):
    """They get copies of their batches, as actors do. Returns each search's number of trials."""
    trials = []

    class TwoWorkers(LocalPool):
        def __init__(self, make_workers):
            super().__init__(lambda request: 2 * make_workers(request))
            self.size = 2

        def submit(self, worker, batch):
            super().submit(worker, pickle.loads(pickle.dumps(batch)))

    def run_rounds(search, *arguments, run_search=SearchJobs.run_rounds):
        progress, rows = run_search(search, *arguments)
        trials.append(len(progress.finished))
        return progress, rows

    def install():
        monkeypatch.setattr(pools, "LocalPool", TwoWorkers)
        monkeypatch.setattr(SearchJobs, "run_rounds", run_rounds)
        return trials

    return install


@pytest.mark.parametrize("seconds", [0, 100])
@pytest.mark.parametrize("options", [{"prune": True}, {"share": True, "race": True}])
def test_a_search_is_the_same_when_a_worker_runs_it(
    tmp_path, monkeypatch, two_workers, options, seconds
):
    search = {"trials": 14, "replicates": 4, "repeats": 2, "space": SPACE} | options
    run(small(search=search), tmp_path / "driver")
    trials = two_workers()
    monkeypatch.setattr("metatransfer.study.workers.jobs.SEARCH_SECONDS", seconds)
    status = run(small(search=search), tmp_path / "workers")
    assert sum(trials) >= 28 and (max(trials) == 14) == (seconds > 0)
    assert not status.failures
    assert_same_results(tmp_path / "workers", tmp_path / "driver")
    races = (pd.read_parquet(tmp_path / name / "races") for name in ("workers", "driver"))
    assert (
        len({frozenset(zip(r["cell_id"], r["trial"], r["score"], strict=True)) for r in races}) == 1
    )


def test_a_failing_run_in_a_whole_search_is_found_alone(tmp_path, monkeypatch, two_workers):
    def flaky(self, runs, context, compute=DirectionTask.run):
        if any((r.settings["categories"], r.replicate_id.replicate) == (4, 1) for r in runs):
            raise ZeroDivisionError("planted")
        return compute(self, runs, context)

    two_workers()
    monkeypatch.setattr(DirectionTask, "run", flaky)
    status = run(small(trials=9), tmp_path)
    assert (status.runs, status.failures) == (8, {"ZeroDivisionError: planted": 1})
    trials = pd.read_parquet(tmp_path / "trials")
    assert trials.groupby("categories")["failed"].agg(set).to_dict() == {4: {1}, 9: {0}}
    assert set(pd.read_parquet(tmp_path / "failures")["replicate"]) == {1}


def test_the_driver_writes_large_batches_as_the_worker_encoded_them(
    tmp_path, monkeypatch, undisturbed
):
    encoded = []

    def recording(store, table, pieces, encode=Store._encode):
        pieces = list(pieces)
        encoded.extend([table] * len(pieces))
        return encode(store, table, pieces)

    monkeypatch.setattr(Store, "_encode", recording)
    monkeypatch.setattr("metatransfer.study.workers.worker._ENCODED_BYTES", 1)
    monkeypatch.setattr("metatransfer.study.storage.store._SETTLED_SHARE", 0)
    run(small(trials=27), tmp_path)
    assert set(encoded) == {"trials", "races"}
    assert_same_results(tmp_path, undisturbed)
