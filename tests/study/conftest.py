import itertools
import shutil
from types import SimpleNamespace

import pytest

from metatransfer.study.scheduler import budget
from metatransfer.study.workers.debugging import DebugWorker
from metatransfer.study.workers.worker import Worker
from tests.analysis.conftest import plain_labels  # noqa: F401
from tests.study.helpers import run, small


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The results of `small(trials=27)`."""
    folder = tmp_path_factory.mktemp("undisturbed")
    run(small(trials=27), folder)
    return folder


@pytest.fixture
def copy(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "copy")


@pytest.fixture
def computed(monkeypatch):
    """The inputs of the runs that a worker of this process computes, or gives to its child."""
    recorded = []

    for kind in (Worker, DebugWorker):

        def recording(worker, group, attempt=kind._attempt_group):
            recorded.extend(run.spec.run_input(run.replicate) for run in group)
            return attempt(worker, group)

        monkeypatch.setattr(kind, "_attempt_group", recording)
    return recorded


@pytest.fixture
def ticking(monkeypatch):
    """A clock that gains a second whenever a budget looks at it."""
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=itertools.count().__next__))
