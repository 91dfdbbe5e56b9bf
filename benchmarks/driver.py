"""Measures how many actors one driver keeps busy: `python -m benchmarks.driver [WORD]...`.

The real driver, store and Ray serve a pool of 1,000 workers. One actor stands behind them all, and
answers with results that it computed before. The figure is the time that the batches would have
taken, over all the CPU time that the driver's process spent on them. A batch also spends
time beside its runs, on rows and proposals, and a second figure leaves that out.
"""

import math
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
from ray import cloudpickle

import metatransfer
from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.workers.messages import Batch, BatchResult, BatchSpec
from metatransfer.study.workers.placement import Kind
from metatransfer.study.workers.ray import pool as ray_pool
from metatransfer.study.workers.ray.local_cluster import private_ray
from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.core.task import RunInput, RunResult

WORKERS = 1000
_TABULAR = {"categories": 100, "episodes": 1000}
_RATES = {"inner_lr": np.geomspace(0.01, 1, 200).round(5).tolist()}
_SEARCH = {"trials": 40, "replicates": 16, "space": {"meta_lr": {"low": 0.1, "high": 4.0}}}
STUDIES: dict[str, dict[str, Any]] = {
    "graphs of 8 variables, with traces": {
        "replicates": 40,
        "settings": {"task": "graph", "variables": 8},
        "sweep": _RATES,
    },
    "tabular runs of 10,000 episodes, no traces": {
        "replicates": 2000,
        "settings": _TABULAR | {"episodes": 10_000, "trace_every": 0},
        "sweep": _RATES,
    },
    "tabular runs of 1,000 episodes, no traces": {
        "replicates": 5000,
        "settings": _TABULAR | {"trace_every": 0},
        "sweep": _RATES,
    },
    "the same, every episode traced": {"replicates": 100, "settings": _TABULAR, "sweep": _RATES},
    "tabular searches": {"settings": _TABULAR, "sweep": _RATES, "search": _SEARCH, "replicates": 1},
}


class Replayer(Worker):
    """Computes a few runs of each phase, and from then on repeats them with fresh noise."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._lock = threading.Lock()
        self._computed: dict[str, list[RunResult]] = {}
        self._random = np.random.default_rng(0)
        self._simulated_seconds = self._replaying_seconds = 0.0

    def run(self, batch: BatchSpec, patience: float = math.inf) -> BatchResult:
        with self._lock:
            self._simulated_seconds = self._replaying_seconds = 0.0
            outcome = super().run(batch, patience)
            seconds = outcome.seconds - self._replaying_seconds + self._simulated_seconds
            return replace(outcome, seconds=seconds, notices=[str(self._simulated_seconds)])

    def compute(self, runs: Sequence[RunInput]) -> list[RunResult]:
        started, phase = time.perf_counter(), runs[0].replicate_id.phase
        if phase not in self._computed:
            super().compute(runs[:16])  # compiles the kernels, and prepares the replicates
            self._computed[phase] = super().compute(runs[:16])
        computed = self._computed[phase]
        mean_seconds = float(np.mean([result.seconds for result in computed]))
        results = [self._with_noise(computed[index % len(computed)]) for index in range(len(runs))]
        self._simulated_seconds += len(runs) * mean_seconds
        self._replaying_seconds += time.perf_counter() - started
        return results

    def _with_noise(self, result: RunResult) -> RunResult:
        def noisy(value: Any) -> Any:
            is_float = np.asarray(value).dtype.kind == "f"
            return value * (1 + self._random.random(np.shape(value) or None)) if is_float else value

        measures = {name: noisy(value) for name, value in result.measures.items()}
        tables = {n: {c: noisy(v) for c, v in table.items()} for n, table in result.tables.items()}
        return replace(result, measures=measures, tables=tables)


class SharedActorPool(ray_pool.ActorPool):
    """Enters one real actor under `WORKERS` numbers."""

    def _spawn(self, kind: Kind) -> None:
        if not self._actors:
            super()._spawn(kind)

    def _admit(self, call: Any) -> None:
        super()._admit(call)
        self._actors[0].node_id = "unlisted"  # Such a node has room for any number.
        for worker in range(1, WORKERS):
            self._actors[worker] = self._actors[0]
            self._started["cpu"] += 1
            self._idle_since[worker] = time.monotonic()

    def _drop(self, worker: int) -> None:
        self._idle_since.pop(worker, None)
        if worker == 0 and not self._running:
            super()._drop(worker)


def measure(study: dict[str, Any]) -> tuple[int, float, float, float]:
    """Return the number of batches, their seconds in all and in runs alone, and the driver's."""
    work: list[tuple[float, float]] = []
    started: list[float] = []
    ended: list[float] = []
    record, submit = Scheduler.record, SharedActorPool.submit

    def recording(scheduler: Scheduler, batch: Batch, outcome: BatchResult) -> None:
        work.append((outcome.seconds, float(outcome.notices[0])))
        record(scheduler, batch, outcome)

    def submitting(pool: SharedActorPool, worker: int, batch: Batch) -> None:
        started.append(time.process_time())
        submit(pool, worker, batch)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.multiple(ray_pool, ActorPool=SharedActorPool, Worker=Replayer, IDLE_SECONDS=1e9),
        patch("metatransfer.study.scheduler.progress.Progress.say"),
        patch.object(Scheduler, "record", recording),
        patch.object(SharedActorPool, "submit", submitting),
        patch(
            "metatransfer.study.commands.run.write_journal",
            lambda _: ended.append(time.process_time()),
        ),
    ):
        metatransfer.run(study, folder, workers=WORKERS, patience=1e9, report=False, progress=False)
        in_all, in_runs = np.sum(work, axis=0)
        return len(work), in_all, in_runs, ended[0] - started[0]


def main() -> None:
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    print("| work | batches | s a batch | the driver's ms | actors | by the runs alone |")
    print("|---|--:|--:|--:|--:|--:|")
    with private_ray(cpus=1):
        for name, study in STUDIES.items():
            if not any(word in name for word in sys.argv[1:] or [""]):
                continue
            count, work, in_runs, cost = measure(study)
            per_batch = f"{work / count:.2g} | {1e3 * cost / count:.1f}"
            actors = f"{work / cost:,.0f} | {in_runs / cost:,.0f}"
            print(f"| {name} | {count:,} | {per_batch} | {actors} |", flush=True)


if __name__ == "__main__":
    main()
