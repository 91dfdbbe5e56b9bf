"""What the driver sends to a worker, and what comes back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from metatransfer.schema import Value
from metatransfer.study.workers.failures import Cause, Failure
from metatransfer.tasks.core.backend import Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import Phase, ReplicateId
from metatransfer.tasks.core.settings import Values, digest
from metatransfer.tasks.core.task import RunInput, RunResult

if TYPE_CHECKING:
    from metatransfer.study.workers.tuning import SearchProgress, SearchSpec

DEVICES = ("cuda", "cpu")


@dataclass(frozen=True)
class RunSpec:
    """All that defines a run but its replicate. `repeat` and `trial` are None without a search."""

    cell_id: str
    arm: str | None
    repeat: int | None
    trial: int | None
    tuned: Values
    settings: Values
    contents: Contents
    code: Mapping[str, bytes]
    seed: int
    objective: str | None
    """The measure that a tuning run reports. None for an evaluation run."""
    control: str | None = None
    front_point: int | None = None
    stage: int = 0
    """Of the race, for a tuning run. 0 is the trial itself."""
    measures: tuple[str, ...] = ()
    """What a tuning run reports besides `objective`."""
    runs_to_end: bool = False
    """Whether those need more of a run than `objective` does."""
    search: SearchSpec | None = None
    """If given, this stands for no run, but for the next rounds of a whole search."""
    searched: tuple[str, ...] = ()
    """The objectives of the cell's search, also for an evaluation run."""
    cell_label: str = ""
    folder_id: str = ""
    time_limit: float | None = None
    is_isolated: bool = False
    """Whether its runs are computed in the worker's child process."""
    max_group: int | None = None
    """The most runs that may be computed together."""

    @property
    def label(self) -> str:
        """What a message calls it, as in `size = 10, trial 3 (rate = 0.5)`."""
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
        return {
            "cell_id": self.cell_id,
            "arm": self.arm,
            "repeat": self.repeat,
            "trial": self.trial,
        }

    def run_id(self, replicate: int) -> str:
        return digest(self.cell_id, self.seed, self.phase, replicate, self.tuned)

    def run_input(self, replicate: int) -> RunInput:
        replicate_id = ReplicateId(self.seed, self.phase, replicate)
        only_measure = None if self.runs_to_end else self.objective
        name = f"{self.folder_id} {self.run_id(replicate)}"
        return RunInput(
            self.settings, replicate_id, only_measure, self.contents, name, self.searched
        )


BatchSpec = Sequence[tuple[RunSpec, Sequence[int]]]
"""A batch as a worker gets it: each run spec with its replicates."""


class TuningResult(NamedTuple):
    """All that a search needs of a tuning run."""

    value: Value
    status: str
    seconds: float
    measures: Values
    """Those of `RunSpec.measures`."""
    error: str | None = None

    @classmethod
    def of(cls, spec: RunSpec, result: RunResult, error: str | None = None) -> TuningResult:
        measures = {name: result.measures.get(name) for name in spec.measures}
        value = result.measures.get(spec.objective or "")
        return cls(value, result.status, result.seconds, measures, error)


@dataclass(frozen=True)
class BatchResult:
    """What became of a batch. The worker makes the rows, so the driver does no work for each run.

    Attributes:
        finished, failed: The first so many runs have results, and the next so many have failed
            together, for the reason in `failure`. Any others were not begun.
        tuning_results: For each run spec, one for each replicate. Empty for evaluation runs.
        tables: New rows, as a serialised Arrow record batch for each table.
        parts: The evaluation runs' rows as a Parquet file for each table, if they are many.
            `tables` then has `runs` too, and none of the task's.
        searches: For each run spec that stands for a search.
        output: What users' classes have printed.
    """

    finished: int = 0
    failed: int = 0
    failure: Failure | None = None
    seconds: float = 0.0
    tuning_results: Sequence[Sequence[TuningResult]] = ()
    tables: Mapping[str, bytes] = field(default_factory=dict)
    parts: Mapping[str, pa.Buffer] = field(default_factory=dict)
    searches: Sequence[SearchProgress] = ()
    notices: Sequence[str] = ()
    output: str = ""


PreparationKey = tuple[str, str, str, bool]
"""Task, preparation, phase and whether a GPU may run it. Such jobs share prepared replicates."""


@dataclass(frozen=True, eq=False)
class Job:
    """A run spec with some of its replicates.

    Attributes:
        total_replicates: How many it had before any split. A worker takes its share of these.
        cost, gpu_cost: Of one run on a core, and on a GPU if one may run it.
        needs_gpu: Whether nothing else may.
        failures: The worker and the cause of each time that just these runs have failed.
        is_rerun: Whether the runs have rows, as failed or timed out, which they are to replace.
    """

    spec: RunSpec
    replicates: Ints
    total_replicates: int
    preparation: str
    cost: Cost
    gpu_cost: Cost | None = None
    needs_gpu: bool = False
    failures: tuple[tuple[int, Cause], ...] = ()
    is_rerun: bool = False

    @property
    def preparation_key(self) -> PreparationKey:
        return (
            str(self.spec.settings["task"]),
            self.preparation,
            self.spec.phase,
            bool(self.gpu_cost),
        )

    def cost_on(self, device: str) -> Cost | None:
        """None if the device may not run it."""
        if device == "cuda":
            return self.gpu_cost
        return None if self.needs_gpu else self.cost

    @property
    def devices(self) -> list[str]:
        return [device for device in DEVICES if self.cost_on(device)]

    def as_whole(self, replicates: Ints) -> Job:
        """A job of these replicates, which counts as no part of a larger one."""
        return replace(self, replicates=replicates, total_replicates=len(replicates))

    def with_replicates(self, replicates: Ints) -> Job:
        return replace(self, replicates=replicates)

    def isolated(self) -> Job:
        return replace(self, spec=replace(self.spec, is_isolated=True))


Batch = list[Job]


@dataclass(frozen=True)
class Offer:
    """The work that an idle worker will take.

    Attributes:
        max_seconds: The longest that its batch may be expected to take.
        deadline: The same for jobs that the other device may run too, and would end within this.
        builtin_only: Whether it refuses whole searches, and runs that need a child process.
    """

    device: str = "cpu"
    max_seconds: float = math.inf
    deadline: float = math.inf
    builtin_only: bool = False


def count_runs(batch: Iterable[Job]) -> int:
    return sum(len(job.replicates) for job in batch)


def split(batch: Batch, count: int) -> tuple[Batch, Batch]:
    """The first so many runs of a batch, and the others."""
    first, others = [], []
    for job in batch:
        size = len(job.replicates)
        if count > 0:
            first.append(job if count >= size else job.with_replicates(job.replicates[:count]))
        if count < size:
            others.append(job if count <= 0 else job.with_replicates(job.replicates[count:]))
        count -= size
    return first, others
