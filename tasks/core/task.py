"""What a task declares and returns. The driver and the report know nothing else about it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from metatransfer.schema import OwnMeasure, TaskDescription, Value
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.components import Registry, Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.reporting import StopRule
from metatransfer.tasks.core.saving import RunStorage
from metatransfer.tasks.core.settings import Settings, Values

Status = Literal["converged", "wrong", "censored", "done", "diverged", "failed", "timed_out"]
Columns = Mapping[str, NDArray[Any]]
Tables = Mapping[str, Columns]
Cache = MutableMapping[Hashable, Any]


@dataclass(frozen=True)
class Composition:
    """The components that a run's settings select, and the settings models that they declare."""

    chosen: Mapping[str, str]
    parts: Sequence[type[Settings]]


@dataclass(frozen=True)
class RunResult:
    """The outcome of a run. `tables` holds equally long columns under each table's name.

    Attributes:
        curve: The columns of what a user's class has reported.
        stopped_at: The step at which a tuning run was stopped early. It then has no measures.
        files: By their paths below the run's `place`, the files that the driver must store.
    """

    scm_id: str | None
    status: Status
    measures: Mapping[str, Value]
    seconds: float
    tables: Tables = field(default_factory=dict)
    curve: Columns = field(default_factory=dict)
    stopped_at: int | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class RunInput:
    """One run to compute: resolved settings on one replicate.

    Attributes:
        objective: For a tuning run, the only measure that will be read. The run then keeps no
            tables, and may stop once that measure is settled.
        contents: What `BatchedTask.load` read for these settings.
        id: The ids of its results folder and of the run, which name its checkpoint.
        searched: The objectives of its cell's search, also for a run that is reported.
        own_measures: The user's measures to compute, whose functions have been installed.
        folder: Where its results folder is, as the driver names it. A worker may not reach it.
        place: The run's own folder within that one, until its row is stored.
    """

    settings: Values
    replicate_id: ReplicateId
    objective: str | None = None
    contents: Contents = field(default_factory=dict)
    id: str = ""
    searched: tuple[str, ...] = ()
    own_measures: tuple[OwnMeasure, ...] = ()
    should_stop: StopRule | None = None
    folder: str = ""
    place: str = ""

    def make_result(
        self, scm_id: str, status: Status, measures: Values, tables: Tables
    ) -> RunResult:
        """Make an untimed result, with null for what is not finite, and no tables if it tunes."""
        values = dict(measures)
        for name, value in measures.items():
            if isinstance(value, float):
                values[name] = float(value) if math.isfinite(value) else None
        return RunResult(scm_id, status, values, 0.0, {} if self.objective else tables)


@dataclass(frozen=True)
class RunContext:
    """A worker's backend and cache. Cached values have `nbytes` and may be evicted at any time.

    With `debug`, a fault in a user's measure is raised. Else it gives a warning and null.
    Without `open_storage`, nothing that a task saves is kept.
    """

    backend: Backend
    cache: Cache
    debug: bool = False
    open_storage: Callable[[RunInput], RunStorage] | None = None


class BatchedTask(Versioned, ABC):
    """An experiment. Tasks hold no state: all that a run depends on is in its `RunInput`.

    To plan a cell, the driver calls `compose`, `load` and `check`, and then `describe` for the
    manifest. It cuts runs into batches by `cost` and `preparation`, and a worker calls `run`.
    """

    description: ClassVar[TaskDescription]
    choices: ClassVar[tuple[Registry[Any], ...]] = ()
    """A registry for each setting that chooses one of this task's components."""
    takes_own_measures: ClassVar[bool] = False
    """Whether its runs compute the functions that a study lists under `measures`."""
    problem_tables: ClassVar[tuple[str, ...]] = ()
    """The tables from which measures can be filled in later. `rescore` reads only the first."""

    @abstractmethod
    def compose(self, settings: Values) -> Composition:
        """Choose the components for possibly incomplete settings, or raise `SettingError`."""

    def describe(
        self, runs: Sequence[Values], own_measures: Sequence[OwnMeasure] = ()
    ) -> TaskDescription:
        """Return the `description`, with what is worth showing of runs that have these settings.

        If the task `takes_own_measures`, the user's are among its measures.
        """
        return self.description

    def load(self, settings: Values, locate: Locate) -> InputFiles:
        """On the driver, read the files that settings name, or raise `SettingError`."""
        return InputFiles()

    def check(self, settings: Values) -> None:
        """Raise `SettingError` if a run's complete settings do not go together."""

    def ignored(self, settings: Values) -> Collection[str]:
        """Name the settings of a run that the values of the others leave without any effect."""
        return ()

    def is_vectorised(self, settings: Values) -> bool:
        """Tell whether runs with these settings are computed sooner together than one by one."""
        return True

    def preparation(self, settings: Values) -> str:
        """Return a key shared by the settings that can reuse one prepared replicate."""
        return ""

    @abstractmethod
    def cost(self, settings: Values) -> Cost:
        """Estimate the cost of one run."""

    def gpu_cost(self, settings: Values) -> Cost | None:
        """Estimate the cost of one run on a GPU, or return None if it computes nothing there."""
        return None

    @abstractmethod
    def run(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        """Compute one result for each run, in order. No run may affect another's result."""

    def rescore(self, row: Values, tables: Tables) -> Values:
        """Compute the built-in measures that a run's `row` and `problem_tables` suffice for."""
        return {}

    def compute_own_measures(
        self, run: RunInput, row: Values, tables: Tables, debug: bool = False
    ) -> Values:
        """Compute `run.own_measures` from the run's `row` and its rows in `tables`."""
        return {}
