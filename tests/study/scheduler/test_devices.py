"""Where batches go when there is a GPU. Here it is a worker that only says that it has one."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

from metatransfer import InputError
from metatransfer.study.scheduler import pools
from metatransfer.study.workers import placement
from metatransfer.study.workers.worker import Worker
from tests.study.helpers import run, small, table
from tests.tasks.helpers import TASKS, settings_for

ARMS = [{"name": name, "settings": {"method": name}} for name in ("meta_transfer", "entropy")]


@pytest.fixture
def seconds_a_run(monkeypatch):
    """What each device reports, whatever it really takes."""
    seconds = {"cpu": 1e-3, "cuda": 1e-3}

    class Pretending(Worker):
        def __init__(self, device, *arguments, **options):
            super().__init__("cpu", *arguments, **options)
            self.device = device

        def hardware(self):
            return {"device": self.device}

        def run(self, batch):
            runs = sum(len(replicates) for _, replicates in batch)
            return replace(super().run(batch), seconds=runs * seconds[self.device])

    monkeypatch.setattr(pools, "Worker", Pretending)
    monkeypatch.setattr(placement, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(placement, "gpu_fault", lambda: None)
    return seconds


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_work_without_a_gpu_path_never_gets_a_gpu(tmp_path, seconds_a_run, device):
    study = small(arms=ARMS, replicates=40)
    run(study, tmp_path / "mixed", device=device)
    run(study, tmp_path / "cpu")
    mixed, alone = (table(tmp_path / name, "runs") for name in ("mixed", "cpu"))
    devices = mixed.groupby("method")["device"].agg(set)
    assert devices["entropy"] == {"cpu"} and "cuda" in devices["meta_transfer"]
    assert device == "auto" or devices["meta_transfer"] == {"cuda"}
    pd.testing.assert_frame_equal(mixed.drop(columns="device"), alone.drop(columns="device"))


@pytest.mark.parametrize(("slow", "fast"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_measured_times_move_the_work_to_the_faster_device(tmp_path, seconds_a_run, slow, fast):
    seconds_a_run.update({slow: 100.0, fast: 1e-4})
    rates = [0.1 + step / 100 for step in range(40)]
    run(small(sweep={"inner_lr": rates}, replicates=30), tmp_path, device="auto")
    assert (table(tmp_path, "runs")["device"] == fast).mean() > 0.8


@pytest.mark.parametrize(
    ("settings", "has_path"),
    [
        ({"method": "certified"}, True),
        ({"method": "certified", "pretrain_samples": 99}, False),
        ({"method": "bayes_optimal"}, False),
        ({"scm": "spline"}, True),
        ({"task": "graph"}, True),
        ({"task": "graph", "scm": "linear"}, False),
        ({"task": "observational", "method": "gran_dag"}, True),
        ({"task": "observational", "method": "notears"}, False),
        ({"task": "invariance", "method": "irm"}, True),
        ({"task": "invariance", "method": "erm"}, False),
    ],
)
def test_which_work_has_a_gpu_path(settings, has_path):
    assert bool(TASKS.load(settings)().gpu_cost(settings_for(**settings))) == has_path


@pytest.mark.parametrize(("value", "expected"), [("0.0", "cpu"), ("len(device)", "cuda")])
def test_a_users_task_gets_a_gpu_only_if_it_asks_which_it_has(
    tmp_path, seconds_a_run, value, expected
):
    (tmp_path / "own.py").write_text(
        "import metatransfer\nclass Own(metatransfer.Task):\n    measures = {'x': 'lower'}\n"
        f"    def run(self, random, device):\n        return {{'x': {value}}}\n"
    )
    study = {"replicates": 2, "settings": {"task": f"{tmp_path / 'own.py'}:Own"}}
    run(study, tmp_path / "out", device="cuda")
    assert set(table(tmp_path / "out", "runs")["device"]) == {expected}


def test_a_card_too_old_for_pytorch_gives_way_to_the_cpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(placement, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    run(small(), tmp_path, device="auto")
    assert "Tesla V100 has compute capability 7.0" in capsys.readouterr().err
    assert set(table(tmp_path, "runs")["device"]) == {"cpu"}
    with pytest.raises(InputError, match=r"--device cuda: the Tesla V100 .* needs 7\.5"):
        run(small(), tmp_path, device="cuda")
