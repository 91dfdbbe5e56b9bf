"""A worker runs batches: in a Ray actor, or under `--workers 0` in the driver's process."""

import itertools
import math
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import psutil
import pyarrow as pa

from metatransfer.analysis.results.part_files import encode
from metatransfer.analysis.results.running import SNAPSHOT
from metatransfer.errors import InputError, WriteError
from metatransfer.schema import Value
from metatransfer.study.search.scoring import TuningResult
from metatransfer.study.search.tuning import Scored
from metatransfer.study.workers import rows
from metatransfer.study.workers.failures import Failure, FailureError
from metatransfer.study.workers.isolation import ChildProcess
from metatransfer.study.workers.messages import BatchResult, BatchSpec, Job, RunSpec, SearchProgress
from metatransfer.study.workers.run_storage import reach
from metatransfer.study.workers.runner import Attempt, Runner
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.gpus import NO_GRAPHS
from metatransfer.tasks.core.loader import install
from metatransfer.tasks.core.task import Columns, RunInput, RunResult

_OVERDUE_SECONDS = 30.0
"""A batch of a user's class ends once it has taken this long. Its other runs are queued anew."""
BASE_BYTES = 350 * 2**20
"""A worker takes about this much memory before it has any work (`benchmarks/memory.py`)."""
_ENCODED_BYTES = 2**22
"""A worker encodes rows as Parquet itself once they have this many bytes, and fill a file."""


class Run(NamedTuple):
    """Names one run of a batch. `position` is the index of its spec in the batch."""

    position: int
    spec: RunSpec
    replicate: int


_Finished = list[tuple[Run, RunResult]]


class Worker(Runner):
    """Computes batches, and makes their rows. A pool calls `run` for each batch, and then `close`.

    `run` cuts a batch into groups of like runs, and stops at the first that fails. A group goes
    through `Runner.attempt`, in a child process if it has users' code or a time limit. If
    `keeps_output`, what users' classes print goes into the batch's result.
    """

    def __init__(
        self,
        device: str,
        schemas: rows.Schemas,
        fraction: float = 1.0,
        cores: int = 1,
        keeps_output: bool = False,
    ) -> None:
        super().__init__(device, fraction, cores)
        self.device, self._schemas = device, schemas
        self._child_options = (device, fraction, cores), keeps_output
        self._child: ChildProcess | None = None
        self._patience = math.inf
        self._notices: set[str] = set()
        self._output: list[str] = []
        self._is_spoilt = False

    def hardware(self) -> dict[str, Value]:
        from llvmlite.binding import get_host_cpu_name

        hardware: dict[str, Value] = {
            "device": self.device,
            "system": platform.system(),
            "cpu": f"{platform.machine()} {get_host_cpu_name()}",
            "cores": psutil.cpu_count(),
            "threads": self._cores,
        }
        if self.device != "cpu":
            import torch

            hardware["gpu"] = torch.cuda.get_device_name()
        return hardware

    def run(self, batch: BatchSpec, patience: float = math.inf) -> BatchResult:
        """Compute a batch. A child's run fails after `patience` seconds without progress."""
        started = time.perf_counter()
        self._patience, self._notices, self._output = patience, set(), []
        finished: _Finished = []
        searches: list[tuple[SearchProgress, list[Scored]]] = []
        failure, failed = None, 0
        for group in _groups(batch):
            try:
                if run_rounds := group[0].spec.search:
                    for reference, source in group[0].spec.code.items():
                        install(reference, source)
                    searches.append(run_rounds(self._tune))
                else:
                    finished += self._run_group(group)
            except Exception as error:
                failure = error.failure if isinstance(error, FailureError) else Failure.of(error)
                failed = len(group)
                break
            if group[0].spec.code and time.perf_counter() - started > _OVERDUE_SECONDS:
                break
        try:
            result = self._make_rows(batch, finished, searches)
        except Exception as error:
            result, failure = BatchResult(), Failure.of(error)
            failed = len(finished) + len(searches)
        return replace(
            result,
            failure=failure,
            failed=failed,
            seconds=time.perf_counter() - started - (failure.seconds if failure else 0),
            notices=list(self._notices),
            output="".join(self._output),
            is_spoilt=self._is_spoilt,
        )

    def close(self) -> None:
        if self._child:
            child, self._child = self._child, None
            child.close()

    def _make_rows(
        self,
        batch: BatchSpec,
        finished: _Finished,
        searches: Sequence[tuple[SearchProgress, list[Scored]]],
    ) -> BatchResult:
        fresh = [(r.spec, r.replicate, result) for r, result in finished if not r.spec.objective]
        tables = rows.evaluation_rows(fresh, self.device, self._schemas)
        parts = {}
        curves = rows.curve_rows((r.spec, r.replicate, result.curve) for r, result in finished)
        if not curves and sum(table.nbytes for table in tables.values()) >= _ENCODED_BYTES:
            parts = {n: encode(n, [table], self._schemas[n]) for n, table in tables.items()}
            tables = {"runs": tables["runs"]}
        tables |= rows.tables_of((row for _, scored in searches for row in scored), self._schemas)
        return BatchResult(
            finished=len(finished) + len(searches),
            tuning_results=_tuning_results(batch, finished),
            tables=rows.pack(tables),
            parts=parts,
            curves=curves,
            files=[
                (f"{run.spec.place(run.replicate)}/{name}", content)
                for run, result in finished
                for name, content in result.files.items()
            ],
            searches=[progress for progress, _ in searches],
        )

    def _tune(self, jobs: Sequence[Job]) -> list[list[TuningResult]]:
        batch = [(job.spec, job.replicates.tolist()) for job in jobs]
        return _tuning_results(batch, [pair for g in _groups(batch) for pair in self._run_group(g)])

    def _run_group(self, group: Sequence[Run]) -> _Finished:
        outcome, notices, is_spoilt = self._attempt_group(group)
        if is_spoilt:  # A new child inherits the variable.
            self._is_spoilt, os.environ[NO_GRAPHS] = True, "1"
            self.close()
        self._notices.update(notices)
        if isinstance(outcome, Failure):
            raise FailureError(outcome)
        if (pruner := group[0].spec.pruner) and pruner.options.measure not in outcome[0].curve:
            self._notices.add(
                "search.early_stop cannot stop a run that never calls "
                f"self.report(step, {pruner.options.measure}=...). To judge by another name, "
                "give search.early_stop.measure."
            )
        return list(zip(group, outcome, strict=True))

    def _attempt_group(self, group: Sequence[Run]) -> Attempt:
        spec, (inputs, code) = group[0].spec, inputs_and_code(group)
        if not spec.is_isolated:
            return self.attempt(inputs, code)
        try:
            self._child = self._child or ChildProcess(*self._child_options)
        except OSError as error:  # The machine has no room for a process, or for its files.
            return Attempt(replace(Failure.of(error), cause="lost"))
        limit, show = spec.time_limit or math.inf, partial(_write_snapshot, group[0])
        attempt = self._child.attempt(inputs, code, limit, self._patience, show)
        if text := self._child.take_output():
            others = f", and {len(group) - 1} more runs" if len(group) > 1 else ""
            title = f"{spec.label}, replicate {group[0].replicate}{others}"
            self._output.append(f"== {title}\n{text.rstrip()}\n")
        if not self._child.is_alive:
            self.close()
        return attempt


def _write_snapshot(run: Run, curve: Columns) -> None:
    """Show the curve of a run that is still going, if the results folder is within reach."""
    if curve and run.spec.folder and (folder := reach(run.spec.folder, run.spec.folder_id)):
        table = pa.table(dict(curve))
        with suppress(WriteError, InputError):
            name = f"{run.spec.place(run.replicate)}/{SNAPSHOT}"
            folder.write(name, encode(SNAPSHOT, [table], table.schema), is_durable=False)


def inputs_and_code(group: Sequence[Run]) -> tuple[list[RunInput], dict[str, Code]]:
    """Return each run's input, and the user's code that any of them needs."""
    inputs = [run.spec.run_input(run.replicate) for run in group]
    return inputs, {name: code for run in group for name, code in run.spec.code.items()}


def _groups(batch: BatchSpec) -> Iterator[list[Run]]:
    """Yield the runs in their order, in groups that are computed together."""
    runs = (
        Run(position, spec, int(replicate))
        for position, (spec, replicates) in enumerate(batch)
        for replicate in replicates
    )

    def kind(run: Run) -> tuple[Value, bool, float | None, int | None]:
        spec = run.spec
        return spec.settings["task"], spec.is_isolated, spec.time_limit, spec.max_group

    for (*_, max_group), alike in itertools.groupby(runs, kind):
        while group := list(itertools.islice(alike, max_group)):
            yield group


def _tuning_results(batch: BatchSpec, finished: _Finished) -> list[list[TuningResult]]:
    results: list[list[TuningResult]] = [[] for _ in batch]
    for (position, spec, _), result in finished:
        if spec.objective:
            results[position].append(spec.tuning_result(result))
    return results
