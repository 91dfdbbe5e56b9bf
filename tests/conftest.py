import gc
import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.core.backend import Backend

CLUSTER_TESTS = "tests/study/workers/ray/cluster/"

gc.set_threshold(20_000)  # as the command line does
torch.set_num_threads(1)
os.environ["TRITON_INTERPRET"] = str(int(not torch.cuda.is_available()))
# No S3 client of a test may look for credentials or buckets beyond this machine.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Checkpoints, and the markers of code that was run, stay out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


def group_of(nodeid):
    """One process runs each file, and one runs all the files that share a Ray cluster."""
    return CLUSTER_TESTS if nodeid.startswith(CLUSTER_TESTS) else nodeid.partition("::")[0]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Start with the groups that take longest, so that no process is left working alone."""
    sizes = Counter(group_of(item.nodeid) for item in items)
    slow = {group_of(item.nodeid) for item in items if item.get_closest_marker("slow")}

    def rank(item):
        group = group_of(item.nodeid)
        return group != CLUSTER_TESTS, group not in slow, -sizes[group], group

    items.sort(key=rank)


def pytest_collection_finish():
    """The libraries' objects live to the end, so no collection of garbage need visit them."""
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        _split_scope = staticmethod(group_of)

    config.option.loadscopereorder = False
    return Scheduling(config, log)


@pytest.fixture(params=["compiled", "torch", "cuda"])
def backend(request):
    """Each way to compute: the compiled CPU kernels, PyTorch on the CPU, PyTorch on a GPU."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        return replace(Backend.on("cuda"), triton=False)  # test_gpu.py has those kernels
    return Backend("cpu", request.param == "compiled", 2**25)


@pytest.fixture(scope="session")
def reference():
    """Online log-likelihoods from the modules of the paper's authors."""
    path = Path(__file__).parents[2] / "shared" / "data" / "online_likelihoods.json"
    if not path.exists():
        pytest.skip("the reference values in ../shared/data are absent")
    return json.loads(path.read_bytes())


@pytest.fixture
def without_child(monkeypatch):
    """Users' classes run in this process, which saves a child's start in tests of other things."""

    def in_process(worker, group, attempt=Worker._attempt_group):
        here = [run._replace(spec=replace(run.spec, is_isolated=False)) for run in group]
        return attempt(worker, here)

    monkeypatch.setattr(Worker, "_attempt_group", in_process)
