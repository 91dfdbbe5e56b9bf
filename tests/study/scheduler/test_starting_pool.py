"""By default this process computes, until Ray is needed or worth its start."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from metatransfer.study.scheduler import pools
from metatransfer.study.scheduler.progress import Progress
from metatransfer.study.workers.pool import LocalPool
from metatransfer.study.workers.worker import Worker
from tests.study.helpers import assert_same_results, run, small, table

TASK = """
import os, pathlib, metatransfer

class Where(metatransfer.Task):
    measures = {{"pid": None, "at_home": None}}

    def run(self, random, device):
        return {{"pid": os.getpid(), "at_home": pathlib.Path.home() == pathlib.Path({home!r})}}
"""


@pytest.fixture
def actor_batches(monkeypatch):
    """Of a pool that stands in for Ray's. None stands for its start, and `closed` for its end."""
    batches = []

    class Recording(LocalPool):
        def submit(self, worker, batch):
            batches.append(batch)
            super().submit(worker, batch)

    @contextmanager
    def open_actors(placement, schemas, say):
        batches.append(None)
        yield Recording(lambda _: [Worker("cpu", schemas)])
        batches.append("closed")

    monkeypatch.setattr(pools, "_open_actors", open_actors)
    return batches


def test_a_short_study_starts_no_ray(tmp_path, monkeypatch, actor_batches, undisturbed):
    monkeypatch.setattr(pools, "_WORTHWHILE_SECONDS", 1e9)
    run(small(trials=27), tmp_path, workers=None)
    assert actor_batches == []
    assert_same_results(tmp_path, undisturbed)


def test_a_long_study_moves_to_the_actors(
    tmp_path, monkeypatch, actor_batches, undisturbed, computed
):
    monkeypatch.setattr(pools, "_WORTHWHILE_SECONDS", 0)
    monkeypatch.setattr(pools, "_MEASURED_SECONDS", 0)
    monkeypatch.setattr(Worker, "run", lambda *args, run=Worker.run: time.sleep(0.02) or run(*args))
    run(small(trials=27), tmp_path, workers=None)
    start, *batches, end = actor_batches
    assert (start, end) == (None, "closed")
    assert 0 < sum(len(job.replicates) for batch in batches for job in batch) < len(computed)
    assert_same_results(tmp_path, undisturbed)


def test_a_users_code_runs_in_an_actor_which_has_the_users_home(tmp_path, monkeypatch):
    """The Triton cache and a cloud's credentials are found through the home folder."""
    (tmp_path / "where.py").write_text(TASK.format(home=str(Path.home())))
    study = {"replicates": 2, "settings": {"task": f"{tmp_path / 'where.py'}:Where"}}
    homes = set()
    monkeypatch.setattr(Progress, "update", lambda *_: homes.add(Path.home()))
    run(study, tmp_path / "out", workers=None)
    runs = table(tmp_path / "out", "runs")
    assert os.getpid() not in set(runs["pid"]) and runs["at_home"].all()
    assert homes == {Path.home()}
