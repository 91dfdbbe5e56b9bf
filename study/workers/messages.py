"""The driver and the workers exchange these records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from metatransfer.analysis.results.running import RunningRun
from metatransfer.analysis.searches.selection import Trial
from metatransfer.schema import OwnMeasure, Value
from metatransfer.study.search.pruner import Pruner
from metatransfer.study.search.scoring import TuningResult
from metatransfer.study.search.tuning import Scored
from metatransfer.study.workers.failures import Cause, Failure
from metatransfer.study.workers.placement import Kind
from metatransfer.tasks.core.backend import Ints
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.cost import NO_REQUEST, Cost
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import Phase, ReplicateId
from metatransfer.tasks.core.settings import Values, digest
from metatransfer.tasks.core.task import RunInput, RunResult

DEVICES = ("cuda", "cpu")


@dataclass(frozen=True)
class RunSpec:
    """Defines a run, but for its replicate. `repeat` and `trial` are None without a search.

    Attributes:
        objective: The measure that a tuning run reports. It is None for a run on a fresh SCM.
        stage: A tuning run's stage of the race, or 0 for the trial itself.
        measures: The measures that a tuning run reports besides `objective`.
        runs_to_end: Whether `measures` need more of a run than `objective` does.
        search: A function that runs a search's next rounds. The spec then stands for no run.
        searched: The objectives of the cell's search, also for a run on a fresh SCM.
        is_isolated: Whether the runs are computed in the worker's child process.
        max_group: The most runs that may be computed together.
        own_measures: The user's measures that the runs compute. `code` has their functions.
        pruner: What decides whether a tuning run is stopped early.
        stop_at: The reported step from which the run stops, if only its start is wanted.
        folder: Where the results folder is, as the driver names it.
    """

    cell_id: str
    arm: str | None
    repeat: int | None
    trial: int | None
    tuned: Values
    settings: Values
    contents: Contents
    code: Mapping[str, Code]
    seed: int
    objective: str | None
    control: str | None = None
    front_point: int | None = None
    stage: int = 0
    measures: tuple[str, ...] = ()
    runs_to_end: bool = False
    search: Callable[[Compute], tuple[SearchProgress, list[Scored]]] | None = None
    searched: tuple[str, ...] = ()
    cell_label: str = ""
    folder_id: str = ""
    time_limit: float | None = None
    is_isolated: bool = False
    max_group: int | None = None
    own_measures: tuple[OwnMeasure, ...] = ()
    pruner: Pruner | None = None
    stop_at: int | None = None
    folder: str = ""

    @property
    def label(self) -> str:
        """Name the runs for a message, as in `size = 10, trial 3 (rate = 0.5)`."""
        if not self.tuned:
            return self.cell_label
        trial = f"trial {self.trial}" if self.objective else "the winner"
        values = (f"{k} = {f'{v:.4g}' if type(v) is float else v}" for k, v in self.tuned.items())
        return f"{self.cell_label}, {trial} ({', '.join(values)})"

    @property
    def phase(self) -> Phase:
        return "tuning" if self.objective else "evaluation"

    @property
    def key_columns(self) -> dict[str, Value]:
        return {name: getattr(self, name) for name in ("cell_id", "arm", "repeat", "trial")}

    def run_id(self, replicate: int) -> str:
        return digest(self.cell_id, self.seed, self.phase, replicate, self.tuned)

    def place(self, replicate: int) -> str:
        """Name the folder that a run has within the results, until its row is stored."""
        key = self.cell_id, self.repeat, self.trial, self.stage if self.objective else None
        return RunningRun(*key, replicate, self.run_id(replicate)).place

    def tuning_result(self, result: RunResult, error: str | None = None) -> TuningResult:
        measures = {name: result.measures.get(name) for name in self.measures}
        value = result.measures.get(self.objective or "")
        rungs = self.pruner.read_rungs(result) if self.pruner and not error else None
        return TuningResult(
            value, result.status, result.seconds, measures, error, rungs, result.stopped_at
        )

    def run_input(self, replicate: int) -> RunInput:
        replicate_id = ReplicateId(self.seed, self.phase, replicate)
        only_measure = None if self.runs_to_end else self.objective
        name = f"{self.folder_id} {self.run_id(replicate)}" if self.folder else ""
        stop_rule = None if self.stop_at is None else partial(_has_reached, self.stop_at)
        return RunInput(
            self.settings,
            replicate_id,
            only_measure,
            self.contents,
            name,
            self.searched,
            self.own_measures,
            self.pruner.start() if self.pruner else stop_rule,
            self.folder,
            self.place(replicate) if self.code else "",
        )


def _has_reached(last: int, step: int, _: object) -> bool:
    return step >= last


BatchSpec = Sequence[tuple[RunSpec, Sequence[int]]]
"""A worker gets a batch as run specs, each with its replicates."""


class SearchProgress(NamedTuple):
    """A worker has added these trials and stages to a search, and may have found its winners."""

    finished: dict[int, Trial]
    races: dict[tuple[int, int], Trial]
    winners: Sequence[int]


@dataclass(frozen=True)
class BatchResult:
    """Says what became of a batch. The worker makes the rows, which spares the driver that work.

    Attributes:
        finished: How many runs, from the batch's start, have results.
        failed: How many runs after those met `failure` together. Any others were not begun.
        tuning_results: Each run spec's results by replicate, which are empty unless it tunes.
        tables: The new rows, as a serialised Arrow record batch for each table.
        parts: The evaluation runs' rows as a Parquet file for each table, if they are many.
            `tables` then has `runs` too, and none of the task's.
        curves: What the runs have reported, each piece with the name of its table.
        files: The runs' own files that a worker could not store, each with its path in the folder.
        searches: The progress of each run spec that stands for a search.
        output: The text that users' classes have printed.
        is_spoilt: Whether a CUDA graph has failed in the worker, which should then be replaced.
    """

    finished: int = 0
    failed: int = 0
    failure: Failure | None = None
    seconds: float = 0.0
    tuning_results: Sequence[Sequence[TuningResult]] = ()
    tables: Mapping[str, bytes] = field(default_factory=dict)
    parts: Mapping[str, pa.Buffer] = field(default_factory=dict)
    curves: Sequence[tuple[str, pa.Table]] = ()
    files: Sequence[tuple[str, bytes]] = ()
    searches: Sequence[SearchProgress] = ()
    notices: Sequence[str] = ()
    output: str = ""
    is_spoilt: bool = False


PreparationKey = tuple[str, str, str, str]
"""Jobs share prepared replicates if they agree in task, preparation, phase and device."""


@dataclass(frozen=True, eq=False)
class Job:
    """Holds a run spec with some of its replicates. A batch is a list of jobs.

    Attributes:
        total_replicates: How many it had before any split. A worker takes its share of these.
        cost: The forecast cost of one run on the `device`, which is the only one that may run it.
        failures: The worker and the cause of each time that just these runs have failed.
        is_rerun: Whether the runs have rows, as failed or timed out, which they are to replace.
    """

    spec: RunSpec
    replicates: Ints
    total_replicates: int
    preparation: str
    cost: Cost
    device: str = "cpu"
    failures: tuple[tuple[int, Cause], ...] = ()
    is_rerun: bool = False

    @property
    def preparation_key(self) -> PreparationKey:
        task = str(self.spec.settings["task"])
        return task, self.preparation, self.spec.phase, self.device

    @property
    def kind(self) -> Kind:
        """Return the kind of worker that may run it."""
        return Kind(self.device, self.cost.request or NO_REQUEST)

    def as_whole(self, replicates: Ints) -> Job:
        """Return a job of these replicates, which counts as no part of a larger one."""
        return replace(self, replicates=replicates, total_replicates=len(replicates))

    def with_replicates(self, replicates: Ints) -> Job:
        return replace(self, replicates=replicates)


Batch = list[Job]
Compute = Callable[[Batch], Sequence[Sequence[TuningResult]]]
"""A worker lends this function to a search, to get the results of each of its jobs."""


def count_runs(batch: Iterable[Job]) -> int:
    return sum(len(job.replicates) for job in batch)


def split_batch(batch: Batch, count: int) -> tuple[Batch, Batch]:
    """Return the first `count` runs of a batch, and the others."""
    first, others = [], []
    for job in batch:
        size = len(job.replicates)
        if count > 0:
            first.append(job if count >= size else job.with_replicates(job.replicates[:count]))
        if count < size:
            others.append(job if count <= 0 else job.with_replicates(job.replicates[count:]))
        count -= size
    return first, others
