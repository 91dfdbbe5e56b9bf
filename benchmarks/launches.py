"""What a GPU would be asked to do, counted without one: `python -m benchmarks.launches`.

Each batch runs on PyTorch's `meta` device, which holds no values. A launch is a Triton kernel, an
operation of PyTorch's that is no view, or a CUDA graph. A synchronisation is a read by the host, or
the recording of a graph. The CPU computes each batch as well, so searches take their real course.
The checks of a kernel's first use are left out.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import KernelInterface

import metatransfer
from benchmarks.runs import run_inputs
from metatransfer.schema import Value
from metatransfer.study.config.resolve import task_of
from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.core.backend import Array, Backend
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult
from metatransfer.tasks.kernels.gpu import cuda_graphs, fallback

COLUMNS = ("launches", "copies", "synchronisations")
"""A copy is one from the host to the device."""
_WORKSPACE = 2**33


@dataclass(frozen=True)
class _CountingBackend(Backend):
    counts: Counter[str] = field(default_factory=Counter, compare=False)

    def to_numpy(self, array: Array) -> Any:  # type: ignore[override]
        if not (isinstance(array, torch.Tensor) and array.is_meta):
            return Backend.to_numpy(array)
        self.counts["synchronisations"] += 1
        return np.ones(array.shape, float if array.is_floating_point() else int)


class _Operations(TorchDispatchMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        result = function(*arguments, **options or {})
        if any(x.is_meta for x in tree_leaves(result) if torch.is_tensor(x)):
            if function is torch.ops.aten._to_copy.default and not arguments[0].is_meta:
                self._counts["copies"] += 1
            elif not (function.is_view or "empty" in function.name()):
                self._counts["launches"] += 1
        return result


@contextmanager
def free_gpu(takes_first_steps: bool = False) -> Iterator[_CountingBackend]:
    """A backend whose kernels and replays do nothing but count themselves."""
    backend = _CountingBackend("meta", compiled=False, workspace=_WORKSPACE, triton=True)
    counts = backend.counts

    def launcher(*_: Any) -> Callable[..., None]:
        return lambda *_, **__: counts.update(["launches"])

    def record(step: Callable[[], None]) -> Callable[[], None]:
        if takes_first_steps:
            step()
        counts["synchronisations"] += 1
        return launcher()

    with (
        patch.object(KernelInterface, "__getitem__", launcher),
        patch.multiple(cuda_graphs, record=record, can_record=lambda device: True),
        patch.object(fallback, "is_trusted", lambda *_: True),
    ):
        yield backend


@contextmanager
def counting() -> Iterator[tuple[RunContext, Counter[str]]]:
    """A context for tasks, and the counts of what they do in it."""
    with free_gpu(takes_first_steps=True) as backend, _Operations(backend.counts):
        yield RunContext(backend, {}), backend.counts


def of_study(study: Any) -> Counter[str]:
    """If one GPU takes every batch."""
    compute = Worker.compute
    with counting() as (context, counts), tempfile.TemporaryDirectory() as folder:

        def on_both(worker: Worker, runs: Sequence[RunInput]) -> list[RunResult]:
            task_of(runs[0].settings).run(runs, context)
            return compute(worker, runs)

        with patch.object(Worker, "compute", on_both):
            options: dict[str, Any] = {"workers": 0, "report": False, "progress": False}
            status = metatransfer.run(study, folder, device="cpu", **options)
    assert not status.failures
    return counts


def of_runs(replicates: int, **settings: Value) -> Counter[str]:
    runs = run_inputs(replicates, **settings)
    with counting() as (context, counts):
        task_of(runs[0].settings).run(runs, context)
    return counts


def of_one_more_episode(**settings: Value) -> Counter[str]:
    fewer, more = (of_runs(2, episodes=episodes, **settings) for episodes in (20, 21))
    return more - fewer


def main() -> None:
    rows = {"the quickstart": of_study("quickstart")}
    for name, scm in ("MLP", "neural"), ("MDN", "spline"):
        rows[f"16 {name} runs of 1,000 episodes, with pretraining"] = of_runs(16, scm=scm)
    for method in ("oriented", "meta_transfer"):
        graph: dict[str, Value] = {"task": "graph", "method": method, "variables": 25}
        rows[f"16 `{method}` graph runs of 500 episodes, with pretraining"] = of_runs(
            16, episodes=500, **graph
        )
        rows[f"one more `{method}` episode"] = of_one_more_episode(**graph)
    print(f"| work | {' | '.join(COLUMNS)} |\n|---|--:|--:|--:|")
    for name, counts in rows.items():
        print(f"| {name} | {' | '.join(f'{counts[column]:,}' for column in COLUMNS)} |")


if __name__ == "__main__":
    main()
