"""How a task describes its results. Tasks declare these, and the manifest stores them."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StringConstraints

Value = bool | int | float | str | None
Kind = Literal["bool", "int", "float", "str"]
Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
"""The name of a table or a column."""
FAILED_STATUSES = ("diverged", "failed", "timed_out")
"""The statuses of runs that gave no result. They rank below every run that finished."""
_NOT_STORED = Field(exclude=True)


class FlagWarning(NamedTuple):
    """The value of a true-or-false measure that a reader must be told of, and what to tell them.

    Attributes:
        confidence: A setting, if the value also occurs by chance in up to 1 − that share of runs.
    """

    value: bool
    text: str
    confidence: Name | None = None


@dataclass(frozen=True)
class Measure:
    """A column of `runs` that a task fills.

    Attributes:
        better: Which way a search should push it. None if it cannot be an objective.
        budget: For a time to an event, which is null unless the run converged: the settings whose
            product is the time at which a run is censored.
        floor: The measure that holds this one's value under perfect evidence.
        is_secret: Whether no user of the method could know it, so that a search on it is an oracle.
        meaning: What it measures, for the reference page.
    """

    name: Name
    kind: Kind
    unit: str
    better: Literal["lower", "higher"] | None = None
    budget: tuple[Name, ...] = ()
    floor: Name | None = None
    is_secret: Annotated[bool, _NOT_STORED] = False
    warning: FlagWarning | None = None
    meaning: Annotated[str, _NOT_STORED] = ""

    @property
    def statistic(self) -> str:
        """How a cell's runs are summarised."""
        return "share" if self.kind == "bool" else "median"


@dataclass(frozen=True)
class Curve:
    """Column `y` of one of a task's tables against column `x`, for the report to draw."""

    table: Name
    x: Name
    y: Name
    label: str
    level: Name | None = None
    """A setting whose value is marked on the y axis."""


@dataclass(frozen=True)
class Matrix:
    """Columns of one of a task's tables that hold a matrix, at any stages, and the true one."""

    table: Name
    stage: Name | None
    row: Name
    column: Name
    value: Name
    truth: Name


@dataclass(frozen=True)
class Choices:
    """Columns of one of a task's tables that say what a run chose at each step.

    Attributes:
        position: The choice, as a whole number, which `label` explains.
        converged: The measure that holds the step at which the run converged.
    """

    table: Name
    step: Name
    position: Name
    converged: Name
    title: str
    label: str


@dataclass(frozen=True)
class Decision:
    """How a table decides a run, so that a report can decide it again under other settings.

    Attributes:
        rule: Under `first`, `value` is the belief in the truth, whose first stretch past the
            threshold decides, and `check` must be finite until then. Under `last`, `value` counts
            mistakes and must end with a stretch of 0; if it ends above 0 with `check` past the
            threshold, the run is wrong.
        times: The measures that this gives: first the one in steps, then any in other units.
        lost: The measures that depend on the rule, but cannot be had from the table.
        threshold: The setting that holds the threshold.
        hold: The setting that says for how many steps a stretch must last.
        thinning: The setting that says how many steps lie between the table's rows.
    """

    table: Name
    step: Name
    value: Name
    check: Name
    rule: Literal["first", "last"]
    times: tuple[Name, ...]
    lost: tuple[Name, ...] = ()
    threshold: Name = "threshold"
    hold: Name = "hold"
    thinning: Name = "trace_every"


@dataclass(frozen=True)
class Control:
    """Changes to a cell's settings, under which runs with some statuses are false decisions."""

    name: str
    settings: dict[Name, Value]
    false_statuses: tuple[str, ...]


@dataclass(frozen=True)
class Yardstick:
    """The method that reports give other methods' times as multiples of.

    Attributes:
        problem: The settings that must agree, for a cell to be measured against the yardstick.
    """

    method: str
    problem: tuple[Name, ...]


@dataclass(frozen=True)
class TaskDescription:
    """A task's results, as written into the manifest. Each table also gets a `run_id` column.

    Attributes:
        meanings: What each column of the `tables` holds, for the reference page.
        shown: The measures that summaries show beside the objective.
        laws: The measures that the report fits laws to, besides the objective.
        tuned_on: What a search optimises by default, if that is not the objective.
        data: What its learners see, for a report that sets it beside another task.
        rivals: The settings whose values compete, as arms do, so that they share a figure's panel
            and are compared head to head. The first names the method.
    """

    measures: tuple[Measure, ...]
    objective: Name | None
    tables: dict[Name, dict[Name, Kind]] = field(default_factory=dict)
    meanings: Annotated[dict[Name, str], _NOT_STORED] = field(default_factory=dict)
    curves: tuple[Curve, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    choices: Choices | None = None
    shown: tuple[Name, ...] = ()
    laws: tuple[Name, ...] = ()
    decision: Decision | None = None
    data: str = ""
    controls: tuple[Control, ...] = ()
    yardstick: Yardstick | None = None
    rivals: tuple[Name, ...] = ("method", "policy")
    tuned_on: Annotated[Name | None, _NOT_STORED] = None

    def measure(self, name: str) -> Measure:
        return next(measure for measure in self.measures if measure.name == name)

    def curve(self, y: str) -> Curve:
        return next(curve for curve in self.curves if curve.y == y)

    @property
    def headline(self) -> Measure:
        """The measure that summaries show."""
        return self.measure(self.objective) if self.objective else self.measures[0]
