"""What a task asks for in `resources`, and how its long runs are batched. No Ray starts here."""

import os
from collections import Counter
from dataclasses import replace

import pytest
import torch

import metatransfer
from metatransfer import InputError
from metatransfer.errors import SettingError
from metatransfer.study.commands import plan
from metatransfer.study.scheduler import pools
from metatransfer.study.workers.placement import Kind, Placement, Size
from metatransfer.study.workers.pool import LocalPool
from metatransfer.tasks.core.cost import Resources
from metatransfer.tasks.plugins.resources import parse_resources
from tests.study.helpers import run, table

TASK = """
import os, sys, metatransfer

class Own(metatransfer.Task):
    class Settings(metatransfer.Settings):
        size: int = 1
        rate: float = 1.0
    measures = {{"loss": "lower", "threads": None, "blas": None}}
    resources = {resources}

    def run(self, random, device):
        torch = sys.modules.get("torch")
        return {{
            "loss": random.random() + self.settings.rate,
            "threads": torch and torch.get_num_threads(),
            "blas": int(os.environ.get("OPENBLAS_NUM_THREADS", 0)),
        }}
"""
BY_SIZE = "property(lambda self: {'cores': self.settings.size})"


@pytest.fixture
def study(tmp_path, monkeypatch, without_child):
    """Makes a study of a task with the given request, on a machine of 4 cores and 16 GB."""
    monkeypatch.setattr(plan, "usable_cores", lambda: 4)
    monkeypatch.setattr(plan, "usable_memory", lambda: 16 * 10**9)
    monkeypatch.setattr(plan, "count_gpus", lambda: 0)

    def make(resources, **keys):
        (tmp_path / "own.py").write_text(TASK.format(resources=resources))
        return {"replicates": 2, "settings": {"task": f"{tmp_path / 'own.py'}:Own"}} | keys

    return make


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"cores": 4, "memory": "8GB", "gpu": 0.5}, (4, 8 * 10**9, 0.5)),
        ({"CPUs": 2.0, "ram": "8 GiB", "num_gpus": 2}, (2, 8 * 2**30, 2)),
        ({"mem": "512mb", "gpu": 0}, (None, 512 * 10**6, 0)),
        ({"memory": "1.5G", "cores": None}, (None, 15 * 10**8, None)),
        ({"memory": "2Gi", "gpu": True}, (None, 2**31, 1)),
        ({"memory": 4e9}, (None, 4 * 10**9, None)),
    ],
)
def test_a_request_is_read_as_users_type_it(declared, expected):
    assert parse_resources(declared, "Own.resources") == expected


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"memroy": 1}, "Did you mean 'memory'"),
        ({"n_gpu": 1}, "Did you mean 'gpu'"),
        ({"cpus": 1, "cores": 2}, "cores twice"),
        *(({"cores": bad}, "a whole number") for bad in (0, 0.5, "many", [2], float("inf"))),
        *(({"memory": bad}, "such as '8GB'") for bad in (8, "8 gigs", "-1GB", float("inf"))),
        *(({"gpu": bad}, "a whole number of GPUs") for bad in (1.5, -1, "cuda", float("nan"))),
    ],
)
def test_a_bad_request_is_explained(declared, message):
    with pytest.raises(SettingError, match=message):
        parse_resources(declared, "Own.resources")


@pytest.mark.parametrize("own", ["['a.csv']", "{'data': 'a.csv'}", "lambda self: 4"])
def test_a_class_that_means_something_else_by_resources_runs(study, own, tmp_path, capsys):
    assert not any(metatransfer.check(study(own)["settings"]["task"]).values())
    assert set(table(run(study(own), tmp_path / "out").folder, "runs")["status"]) == {"done"}
    assert "resources asks for nothing" in capsys.readouterr().err


def test_check_shows_a_bad_request(study):
    with pytest.raises(InputError, match=r"Own.resources\['cores'\] must be"):
        metatransfer.check(study("{'cores': 0}")["settings"]["task"])
    task = study("property(lambda self: {'cores': self.settings.size - 1})")["settings"]["task"]
    assert all("['cores'] must be" in fault for fault in metatransfer.check(task).values())
    assert not any(metatransfer.check(task, {"size": 2}).values())


@pytest.mark.parametrize(
    ("options", "request_", "device", "size"),
    [
        ({}, (4, 10**9, 0.5), "cuda", (0.5, 4, 10**9)),
        ({"cores": 2, "gpu_fraction": 0.25}, (4, None, 2), "cuda", (0.25, 2, 0)),
        ({"device": "cpu"}, (None, None, 1), "cpu", (0, 1, 0)),
        ({}, (2, None, None), "cuda", (1, 2, 0)),
    ],
)
def test_an_option_that_is_given_overrules_a_request(options, request_, device, size):
    placement = Placement(**options)
    assert placement.size(Kind(device, placement.overrule(Resources(*request_)))) == Size(*size)


def test_each_run_has_its_cores_as_threads_and_the_same_result(study, tmp_path):
    search = {"trials": 4, "replicates": 1, "space": {"size": {"low": 1, "high": 4}}}
    before = torch.get_num_threads(), os.environ.get("OPENBLAS_NUM_THREADS")
    for name, keys in {
        "swept": {"sweep": {"size": [3, 1, 2]}},
        "searched": {"search": search},
    }.items():
        run(study(BY_SIZE, **keys), tmp_path / name)
        runs = table(tmp_path / name, "runs")
        assert runs["size"].tolist() == runs["threads"].tolist() == runs["blas"].tolist()
    assert (torch.get_num_threads(), os.environ.get("OPENBLAS_NUM_THREADS")) == before
    run(study(BY_SIZE, sweep={"size": [3, 1, 2]}), tmp_path / "flag", cores=2)
    flagged = table(tmp_path / "flag", "runs")
    assert set(flagged["threads"]) == {2}
    assert flagged["loss"].equals(table(tmp_path / "swept", "runs")["loss"])


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        (BY_SIZE, "asks for 5 cores at size = 5, and this machine has 4. Run it with --cores 4"),
        ("{'memory': '17GB'}", "asks for 17 GB of memory .* this machine has 16 GB"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_at_once(study, tmp_path, resources, message):
    for command in (metatransfer.plan, run):
        with pytest.raises(InputError, match=message):
            command(study(resources, sweep={"size": [1, 5]}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_task_that_asks_for_a_gpu_gets_a_core_only_if_the_user_says_so(study, tmp_path):
    with pytest.raises(InputError, match=r"asks for 0.5 GPU, .* --device cpu"):
        run(study("{'gpu': 0.5}"), tmp_path / "out", device="auto")
    assert "--device cpu" in metatransfer.plan(study("{'gpu': 0.5}")).notes[0]
    assert run(study("{'gpu': 0.5}"), tmp_path / "out", device="cpu").runs == 2


@pytest.mark.parametrize("workers", [2, 2000])
@pytest.mark.parametrize("is_searched", [False, True])
def test_long_runs_never_share_a_batch_though_quick_ones_do(
    study, tmp_path, monkeypatch, workers, is_searched
):
    """A run of size 2 claims to take an hour, and any other a millisecond."""
    batches = []

    class Timed(LocalPool):
        def __init__(self, make_workers):
            super().__init__(make_workers)
            self.size = workers

        def submit(self, worker, batch):
            assert not any(job.spec.search for job in batch)
            sizes = Counter(job.spec.settings["size"] for job in batch for _ in job.replicates)
            batches.append(sizes)
            super().submit(worker, batch)

        def wait(self, backlog, block):
            seconds = 3600 * batches[-1][2] + 1e-3 * batches[-1].total() if batches else 0
            return [(w, replace(o, seconds=seconds)) for w, o in super().wait(backlog, block)]

    monkeypatch.setattr(pools, "LocalPool", Timed)
    search = {"trials": 3, "replicates": 2, "space": {"rate": {"low": 0, "high": 1}}}
    keys = {"sweep": {"size": [1, 2, 3]}, "replicates": 12} | (
        {"search": search} if is_searched else {}
    )
    assert run(study("{}", **keys), tmp_path / "out").finished
    assert max(sizes[2] for sizes in batches) == 1
    assert max(sizes[1] for sizes in batches) > 1
