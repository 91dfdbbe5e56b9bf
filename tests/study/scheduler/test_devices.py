"""Which device a cell gets. Here a GPU is a worker that only says that it has one."""

from dataclasses import replace
from unittest.mock import Mock

import pandas as pd
import pytest
import torch

from metatransfer import InputError
from metatransfer.study.scheduler import devices, pools
from metatransfer.study.scheduler.driver import Driver
from metatransfer.study.workers import placement
from metatransfer.study.workers.placement import Placement, Size
from metatransfer.study.workers.pool import LocalPool
from metatransfer.study.workers.worker import Worker
from tests.study.helpers import run, small, table
from tests.tasks.helpers import TASKS, settings_for

ARMS = [{"name": name, "settings": {"method": name}} for name in ("meta_transfer", "entropy")]


@pytest.fixture
def machine(monkeypatch):
    """A machine with one GPU and two cores. It logs each batch, and can make a device seem slow."""
    machine = {"gpus": 1, "cores": 2, "slow": None, "batches": []}

    class Pretending(Worker):
        def __init__(self, device, *arguments, **options):
            super().__init__("cpu", *arguments, **options)
            self.device = device

        def hardware(self):
            return {"device": self.device}

        def run(self, batch):
            machine["batches"] += [(self.device, spec) for spec, _ in batch]
            return replace(
                super().run(batch), seconds=1e3 if machine["slow"] == self.device else 1e-3
            )

    monkeypatch.setattr(pools, "Worker", Pretending)
    monkeypatch.setattr(placement, "has_nvidia_driver", lambda: machine["gpus"])
    monkeypatch.setattr(placement, "gpu_fault", lambda: None)
    monkeypatch.setattr(devices, "count_gpus", lambda: machine["gpus"])
    monkeypatch.setattr(devices, "usable_cores", lambda: machine["cores"])
    return machine


@pytest.fixture
def gpu_pays(monkeypatch):
    """Even these tiny studies are then forecast to end sooner on the GPU."""
    monkeypatch.setattr(devices, "_saving", lambda *_: 100.0)


def devices_of(folder, by="cell_id"):
    return table(folder, "runs").groupby(by)["device"].agg(set)


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_work_without_a_gpu_path_never_gets_a_gpu(tmp_path, machine, gpu_pays, device):
    study = small(arms=ARMS, replicates=40)
    run(study, tmp_path / "mixed", device=device)
    run(study, tmp_path / "cpu")
    mixed, alone = (table(tmp_path / name, "runs") for name in ("mixed", "cpu"))
    expected = {"entropy": {"cpu"}, "meta_transfer": {"cuda"}}
    assert devices_of(tmp_path / "mixed", "method").to_dict() == expected
    pd.testing.assert_frame_equal(mixed.drop(columns="device"), alone.drop(columns="device"))


@pytest.mark.parametrize(
    ("cores", "start", "large"), [(2, 0, "cuda"), (512, 0, "cpu"), (2, 20, "cpu")]
)
def test_a_cell_gets_a_gpu_if_the_cost_model_says_so(
    tmp_path, machine, monkeypatch, cores, start, large
):
    machine["cores"] = cores
    monkeypatch.setattr(devices, "_START_SECONDS", start)
    run({"replicates": 32, "sweep": {"episodes": [10, 3000]}}, tmp_path, device="auto")
    assert devices_of(tmp_path, "episodes").to_dict() == {10: {"cpu"}, 3000: {large}}


@pytest.mark.parametrize("slow", ["cuda", "cpu"])
def test_no_measured_time_moves_a_trial_or_a_control(tmp_path, machine, gpu_pays, slow):
    machine["slow"] = slow
    run(small(trials=8, controls=True), tmp_path, device="auto")
    assert {device for device, _ in machine["batches"]} == {"cuda"}
    assert {spec.phase for _, spec in machine["batches"]} == {"tuning", "evaluation"}


@pytest.mark.parametrize("first", ["cuda", "cpu"])
def test_a_resumed_cell_keeps_its_device_and_a_new_one_chooses(
    tmp_path, machine, monkeypatch, first
):
    run(small(sweep={"categories": [3]}), tmp_path, device=first)
    monkeypatch.setattr(devices, "_saving", lambda *_: 100.0 if first == "cpu" else -1.0)
    run(small(sweep={"categories": [3, 4]}, replicates=9), tmp_path, device="auto")
    [other] = {"cpu", "cuda"} - {first}
    assert devices_of(tmp_path, "categories").to_dict() == {3: {first}, 4: {other}}


def test_the_choice_is_stored_before_any_run(tmp_path, machine, monkeypatch):
    with monkeypatch.context() as changes, pytest.raises(KeyboardInterrupt):
        changes.setattr(Driver, "run", Mock(side_effect=KeyboardInterrupt))
        run(small(), tmp_path, device="auto")
    monkeypatch.setattr(devices, "_saving", lambda *_: 100.0)
    run(small(), tmp_path, device="auto")
    assert set(table(tmp_path, "runs")["device"]) == {"cpu"}


def test_cells_of_a_gpu_go_on_without_one_only_if_the_user_says_so(tmp_path, machine, capsys):
    run(small(), tmp_path, device="cuda")
    machine["gpus"] = 0
    assert run(small(), tmp_path, device="auto").finished
    with pytest.raises(InputError, match=r"begun on a GPU \(2 of them\).* --device cpu"):
        run(small(replicates=9), tmp_path, device="auto")
    assert run(small(replicates=9), tmp_path, device="cpu").runs == 18
    assert "change their device" in capsys.readouterr().err
    assert run(small(replicates=10), tmp_path, device="auto").runs == 20


def test_searches_go_whole_to_the_workers_of_either_device(tmp_path, machine, monkeypatch):
    monkeypatch.setattr(LocalPool, "size", property(lambda _: 2, lambda *_: None), raising=False)
    arms = [
        ARMS[0],
        {"name": "counted", "settings": {"method": "certified", "pretrain_samples": 99}},
    ]
    run(small(trials=8, arms=arms), tmp_path, device="cuda")
    whole = {(device, spec.arm) for device, spec in machine["batches"] if spec.search}
    assert whole == {("cuda", "meta_transfer"), ("cpu", "counted")}


@pytest.mark.parametrize(
    ("options", "nodes", "gigabytes", "actors"),
    [
        ({}, [(1, 16, 128e9)], 80, 16),
        ({}, [(1, 64, 512e9)], 80, 16),
        ({}, [(1, 16, 128e9)], 24, 6),
        ({}, [(1, 16, 10e9)], 80, 5),
        ({}, [(8, 24, 512e9), (1, 16, 128e9), (0, 1, 1e9)], None, 3),
        ({}, [], None, 4),
        ({"is_mixed": True}, [(1, 16, 128e9)], 80, 8),
        ({"gpu_run_bytes": 8 * 10**9}, [(1, 16, 128e9)], 80, 2),
        ({"cores": 8}, [(1, 16, 128e9)], 80, 2),
        ({"workers": 4}, [(4, 64, 512e9)], 80, 1),
        ({"workers": 4}, [], None, 1),
        ({"gpu_fraction": 1.0}, [(1, 16, 128e9)], 80, 1),
    ],
)
def test_a_gpu_is_shared_among_the_cores_beside_it(options, nodes, gigabytes, actors):
    shared = Placement(**options).sharing_gpus(
        map(Size._make, nodes), gigabytes and gigabytes * 10**9
    )
    assert shared.gpu_fraction == 1 / actors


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
    tmp_path, machine, monkeypatch, value, expected
):
    def submit(pool, worker, batch, before=LocalPool.submit):
        assert batch[0].kind.request.gpu == (1 if expected == "cuda" else None)
        before(pool, worker, batch)

    monkeypatch.setattr(LocalPool, "submit", submit)
    (tmp_path / "own.py").write_text(
        "import metatransfer\nclass Own(metatransfer.Task):\n    measures = {'x': 'lower'}\n"
        f"    def run(self, random, device):\n        return {{'x': {value}}}\n"
    )
    study = {"replicates": 2, "settings": {"task": f"{tmp_path / 'own.py'}:Own"}}
    run(study, tmp_path / "out", device="auto")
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
