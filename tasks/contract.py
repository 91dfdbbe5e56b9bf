"""What a task declares and returns. The driver and the report know nothing else about it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from tasks.backend import Backend
from tasks.inputs import Contents, Inputs, Locate
from tasks.registry import Registry
from tasks.settings import Kind, Settings, Value, Values
from tasks.streams import Address

Status = Literal["converged", "wrong", "censored", "diverged", "done"]


@dataclass(frozen=True)
class Measure:
    """A column of `runs` that a task fills.

    Attributes:
        better: Which way a search should push it. None if it cannot be an objective.
        budget: For a time to an event, which is null unless the run converged: the settings whose
            product is the time at which a run is censored.
        floor: The measure that holds this one's value under perfect evidence.
        is_secret: Whether no user of the method could know it, so that a search on it is an oracle.
    """

    name: str
    kind: Kind
    unit: str
    better: Literal["lower", "higher"] | None = None
    budget: tuple[str, ...] = ()
    floor: str | None = None
    is_secret: bool = False


@dataclass(frozen=True)
class Curve:
    """Column `y` of one of a task's tables against column `x`, for the report to draw."""

    table: str
    x: str
    y: str
    label: str
    level: str | None = None
    """A setting whose value is marked on the y axis."""


@dataclass(frozen=True)
class Matrix:
    """Columns of one of a task's tables that hold a matrix, at any stages, and the true one."""

    table: str
    stage: str | None
    row: str
    column: str
    value: str
    truth: str


@dataclass(frozen=True)
class Decision:
    """How a table decides a run, so that a report can decide it under other `threshold` and `hold`.

    Attributes:
        rule: Under `first`, `value` is the belief in the truth, whose first stretch past the
            threshold decides, and `check` must be finite until then. Under `last`, `value` counts
            mistakes and must end with a stretch of 0; if it ends above 0 with `check` past the
            threshold, the run is wrong.
        times: The measures that this gives: first the one in steps, then any in other units.
        lost: The measures that depend on the rule, but cannot be had from the table.
    """

    table: str
    step: str
    value: str
    check: str
    rule: Literal["first", "last"]
    times: tuple[str, ...]
    lost: tuple[str, ...] = ()


@dataclass(frozen=True)
class Description:
    """A task's results, as written into the manifest. Each table also gets a `run_id` column.

    Attributes:
        shown: The measures that summaries show beside the objective.
        laws: The measures that the report fits laws to, besides the objective.
        tuned_on: What a search optimises by default, if that is not the objective.
        data: What its learners see, for a report that sets it beside another task.
    """

    measures: tuple[Measure, ...]
    objective: str | None
    tables: Mapping[str, Mapping[str, Kind]] = field(default_factory=dict)
    curves: tuple[Curve, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    shown: tuple[str, ...] = ()
    laws: tuple[str, ...] = ()
    decision: Decision | None = None
    data: str = ""
    tuned_on: str | None = None


@dataclass(frozen=True)
class Composition:
    """The components that a run's settings select, and the settings that those declare."""

    chosen: Mapping[str, str]
    parts: Sequence[type[Settings]]


@dataclass(frozen=True)
class Cost:
    """A rough forecast for one run that spends its whole budget on one CPU core.

    Attributes:
        seconds: Time once the replicate is prepared.
        preparation_seconds: Time to draw and pretrain the replicate.
        memory: Peak bytes, beyond the worker's own and the backend's workspace.
        disk: Bytes of stored tables.
        overhead: Seconds that a group of like runs takes however small it is.
    """

    seconds: float
    preparation_seconds: float
    memory: int
    disk: int
    overhead: float = 0.0


@dataclass(frozen=True)
class Item:
    """One run to compute: resolved settings on one replicate.

    Attributes:
        objective: For a tuning run, the only measure that will be read. The run then keeps no
            tables, and may stop once that measure is settled.
        contents: What `Task.load` read for these settings.
    """

    settings: Values
    address: Address
    objective: str | None = None
    contents: Contents = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """What a run found. `tables` holds equally long columns under each table's name."""

    scm_id: str
    status: Status
    measures: Mapping[str, Value]
    seconds: float
    tables: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)


def finite(value: float) -> float | None:
    """A measure's value, which is null rather than infinite or NaN."""
    return float(value) if math.isfinite(value) else None


@dataclass(frozen=True)
class Context:
    """What a worker lends to a task. Cached values have `nbytes` and may be evicted at any time."""

    backend: Backend
    cache: MutableMapping[Hashable, Any]


class Task(ABC):
    """An experiment. Tasks hold no state: all that a run depends on is in its `Item`."""

    description: ClassVar[Description]
    choices: ClassVar[tuple[Registry[Any], ...]]
    """The settings that choose this task's components."""

    @abstractmethod
    def compose(self, given: Values) -> Composition:
        """Choose the components for partly given settings, or raise `SettingError`."""

    def load(self, settings: Values, locate: Locate) -> Inputs:
        """On the driver, read the files that settings name, or raise `SettingError`."""
        return Inputs()

    def check(self, settings: Values) -> None:  # noqa: B027
        """Raise `SettingError` if a run's complete settings do not go together."""

    @abstractmethod
    def preparation(self, settings: Values) -> str:
        """A key shared by the settings that can reuse one prepared replicate."""

    @abstractmethod
    def cost(self, settings: Values) -> Cost:
        """Forecast one run."""

    @abstractmethod
    def run(self, items: Sequence[Item], context: Context) -> list[Result]:
        """One result for each item, in order. No item may affect another's result."""
