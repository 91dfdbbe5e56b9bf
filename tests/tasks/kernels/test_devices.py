"""The PyTorch paths of a GPU, run on a stand-in and compared with plain PyTorch on the CPU."""

import os
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from metatransfer.errors import FallbackWarning
from metatransfer.study.config.resolve import Resolver, task_of
from metatransfer.tasks.core.gpus import NO_GRAPHS
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.kernels.gpu import cuda_graphs
from tests.tasks.helpers import replicate_id
from tests.tasks.kernels.stand_in import BACKEND, standing_in

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
SHORT = {"episodes": 2, "episode_length": 5, "intervention": "either"}
DIRECTION, ADAPTATION = SHORT | {"hold": 1}, SHORT | {"task": "adaptation", "test_samples": 4}
FITTED = {"pretrain_steps": 4, "pretrain_samples": 30}
MODELS = [
    {},
    {"inner_optimizer": "adam", "batch_size": 2, "pretrain_samples": 9},
    {"scm": "neural", "pretrain_steps": 4},
    {"scm": "spline", **FITTED},
    {"scm": "gaussian", "dimensions": 2},
    {"scm": "gaussian", "dimensions": 2, "pretrain_samples": 9, "intervention_kind": "hard"},
    {"scm": "waves.py:Wave", "cpd": "waves.py:Fourier", **FITTED},
]
GRAPH = {"task": "graph", "variables": 3, "categories": 3, "episodes": 3, "hold": 1}
GRAPH |= {"pretrain_samples": 100}
ORIENTED = GRAPH | {"pretrain_steps": 4, "rehearsal": 3}
ROUNDS = GRAPH | {"fit_steps": 4, "graph_steps": 2, "graphs": 2, "episode_length": 32}
OBSERVATIONAL = {"task": "observational", "variables": 3, "samples": 40}
CASES = [
    *(task | model for task in (DIRECTION, ADAPTATION) for model in MODELS),
    DIRECTION | {"method": "counts", "intervention_kind": "hard"},
    DIRECTION | {"method": "sparse_shift", "shift_rates": 2},
    DIRECTION | {"method": "rotations.py:Rotations", "starts": 2},
    DIRECTION | {"scm": "leaky_neural", "pretrain_steps": 4},
    DIRECTION | MODELS[3] | {"marginals": "refitted", "inner_epochs": 2},
    SHORT | {"method": "certified"},
    SHORT | MODELS[4] | {"method": "certified"},
    SHORT | {"task": "encoder", "refit_steps": 1},
    SHORT | {"task": "encoder", "refit_steps": 1, "marginals": "adapted"},
    {"task": "identifiability", "steps": 4, "pretrain_samples": 30, "test_samples": 9},
    ORIENTED,
    ORIENTED | {"candidates": 1},
    ORIENTED | {"policy": "ait", "graphs": 2, "ait_graphs": 2, "ait_samples": 8},
    ORIENTED | {"method": "meta_transfer", "acyclicity": 0.5, "inner_optimizer": "adam"},
    ROUNDS | {"method": "enco"},
    ROUNDS | {"method": "sdi"},
    OBSERVATIONAL | {"method": "dag_gnn", "fit_batch": 20, "fit_epochs": 2},
    *({"task": "invariance", "method": m, "fit_steps": 5, "samples": 30} for m in ("irm", "v_rex")),
]


def numbers(settings, backend):
    resolved = Resolver(home=EXAMPLES)(settings)
    contents = resolved.inputs.contents
    runs = [RunInput(resolved.values, replicate_id(index), None, contents) for index in range(2)]
    results = task_of(resolved.values).run(runs, RunContext(backend, {}))
    columns = [c for each in results for table in each.tables.values() for c in table.values()]
    columns += [np.array([*each.measures.values()], float) for each in results]
    return np.concatenate([each.astype(float) for each in columns if each.dtype.kind in "biuf"])


def compare(settings, **options):
    expected = numbers(settings, replace(BACKEND, device="cpu"))
    with standing_in(**options) as device:
        np.testing.assert_allclose(numbers(settings, BACKEND), expected, rtol=1e-6, atol=1e-9)
    return device


@pytest.mark.parametrize("settings", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_the_device_gives_the_results_of_the_cpu(settings):
    compare(settings)


def test_a_problem_that_is_trained_in_windows_is_recorded_once():
    device = compare(OBSERVATIONAL | {"method": "gran_dag", "fit_steps": 400})
    assert (device.recordings, device.replays) == (1, 399)


def test_only_a_long_loop_is_recorded():
    settings = DIRECTION | {"scm": "neural", "episode_length": 20, "pretrain_steps": 70}
    device = compare(settings, min_steps=cuda_graphs._MIN_STEPS)
    assert (device.recordings, device.replays) == (1, 69)


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (lambda x: x + torch.ones(3), "mixes devices"),
        (lambda x: x.add_(float(x.sum())), "waits during a capture"),
        (lambda x: x.add_(BACKEND.tensor(np.ones(3))), "copies during a capture"),
        (BACKEND.to_numpy, "reads during a capture"),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_would(step, fault):
    with standing_in(), pytest.raises(AssertionError, match=fault):
        x = BACKEND.tensor(np.ones(3))
        cuda_graphs.repeat(lambda: step(x), 3, x.device)


def test_a_replay_on_the_stand_in_does_not_run_python():
    factors = iter([1, 10, 100, 1000])
    with standing_in():
        x = BACKEND.tensor(np.zeros(1))
        cuda_graphs.repeat(lambda: x.add_(next(factors)), 4, x.device)
        assert x.tolist() == [4 * 10]


def test_after_a_failed_capture_the_stream_is_restored_and_none_is_tried_again(monkeypatch):
    streams, steps = ["default"], []

    @contextmanager
    def stream(side):
        streams.append(side)
        depth = len(streams)
        try:
            yield
        finally:
            del streams[depth - 1 :]

    def failing(graph, stream):
        streams.append(stream)  # as PyTorch leaves it
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(cuda_graphs, "_side_stream", MagicMock())
    monkeypatch.setattr(torch, "cuda", MagicMock(stream=stream, graph=MagicMock(wraps=failing)))
    with pytest.warns(FallbackWarning, match="A CUDA graph is not used"):
        for _ in range(2):
            cuda_graphs.repeat(lambda: steps.append(1), 100, torch.device("cuda"))
    assert (len(steps), streams, torch.cuda.graph.call_count) == (200, ["default"], 1)
    assert NO_GRAPHS in os.environ
