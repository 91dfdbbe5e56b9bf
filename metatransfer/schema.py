"""How a task describes its results. Tasks declare these, and the manifest stores them."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StringConstraints

Value = bool | int | float | str | None
Kind = Literal["bool", "int", "float", "str"]
Better = Literal["lower", "higher"] | None
Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
"""The name of a table or a column has this form."""
REPORTED_NAME = r"[^\W\d_][\w ./@-]{0,63}"
"""A value that a user's class reports has a name of this form, and so has its column."""
CURVE_KEYS: dict[str, Kind] = {
    **dict.fromkeys(("run_id", "cell_id", "arm"), "str"),
    "is_running": "bool",
    **dict.fromkeys(("repeat", "trial", "stage", "replicate", "episodes_seen", "step"), "int"),
}
"""These columns say whose a reported value is, and when it was reported."""
FAILED_STATUSES = ("diverged", "failed", "timed_out")
"""Runs with these statuses gave no result. They rank below every run that finished."""
_NOT_STORED = Field(exclude=True)


class FlagWarning(NamedTuple):
    """Says which value of a measure a reader must be warned of, and in what words.

    Attributes:
        confidence: A setting c, if chance alone gives the value in up to 1 − c of the runs.
        above: For a number, the bound that a cell's median must exceed.
    """

    value: bool
    text: str
    confidence: Name | None = None
    above: float | None = None


@dataclass(frozen=True)
class Measure:
    """Describes a column of `runs` that a task fills.

    Attributes:
        better: Which way a search should push it. None if it cannot be an objective.
        budget: The settings whose product is the time at which a run is censored. Only a time to
            an event has them, and it is null unless the run converged.
        floor: The measure that holds this one's value under perfect evidence.
        is_secret: Whether no user of the method could know it, so that a search on it is an oracle.
        meaning: What it measures, for the reference page.
    """

    name: Name
    kind: Kind
    unit: str
    better: Better = None
    budget: tuple[Name, ...] = ()
    floor: Name | None = None
    is_secret: Annotated[bool, _NOT_STORED] = False
    warning: FlagWarning | None = None
    meaning: Annotated[str, _NOT_STORED] = ""

    @property
    def statistic(self) -> str:
        """Return the name of the statistic that summarises a cell's runs."""
        return "share" if self.kind == "bool" else "median"

    @property
    def sign(self) -> int:
        """Return the factor that turns a value into a loss, of which lower is better."""
        return -1 if self.better == "higher" else 1


@dataclass(frozen=True)
class OwnMeasure:
    """Names a user's function that fills the column `name`, and the identity of its code."""

    name: Name
    reference: str
    identity: str
    better: Better = None


@dataclass(frozen=True)
class Lead:
    """Names a measure that summaries lead with, in place of the task's objective.

    Attributes:
        reason: A sentence that tells the reader why.
        flag: A true-or-false measure. If given, this holds only once some run has it true.
    """

    measure: Name
    reason: str
    flag: Name | None = None


@dataclass(frozen=True)
class Curve:
    """Asks the report to draw column `y` of one of a task's tables against column `x`."""

    table: Name
    x: Name
    y: Name
    label: str
    level: Name | None = None
    """A setting whose value is marked on the y axis."""


@dataclass(frozen=True)
class Matrix:
    """Names the columns of a task's table that hold a matrix at each stage, and the true one."""

    table: Name
    stage: Name | None
    row: Name
    column: Name
    value: Name
    truth: Name


@dataclass(frozen=True)
class ChoiceTable:
    """Names the columns of a task's table that say what a run chose at each step.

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
    """Says how a table decides a run, so that a report can decide it again under other settings.

    Attributes:
        rule: Under `first`, `value` is the belief in the truth, whose first stretch past the
            threshold decides, and `check` must be finite until then. Under `last`, `value` counts
            mistakes and must end with a stretch of 0, or else the run is censored.
        times: The measures that hold the time of the decision: in steps, then in any other units.
        lost: The measures that depend on the rule, but cannot be computed from the table.
        flag: Under `last`, the measure that is true if `value` ends above 0 with `check` past the
            threshold.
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
    flag: Name | None = None
    threshold: Name = "threshold"
    hold: Name = "hold"
    thinning: Name = "trace_every"


@dataclass(frozen=True)
class Control:
    """Names changes to a cell's settings, and the statuses that are then false decisions.

    Attributes:
        false_count: A measure that also makes a run's decision false, if it is above 0.
    """

    name: str
    settings: dict[Name, Value]
    false_statuses: tuple[str, ...]
    false_count: Name | None = None


@dataclass(frozen=True)
class Yardstick:
    """Names the method against which reports measure the times of the others.

    Attributes:
        problem: The settings that must agree, for a cell to be measured against the yardstick.
    """

    method: str
    problem: tuple[Name, ...]


@dataclass(frozen=True)
class TaskDescription:
    """Describes a task's results in the manifest. Each table also gets a `run_id` column.

    Attributes:
        meanings: What each column of the `tables` holds, for the reference page.
        shown: The measures that summaries show beside the objective.
        laws: The measures that the report fits laws to, besides the objective.
        tuned_on: What a search optimises by default, if that is not the objective.
        data: What its learners see, for a report that sets it beside another task.
        rivals: The settings whose values compete, as arms do, so that they share a figure's panel
            and are compared head to head. The first names the method.
        assumption: What a run's `guaranteed` error rate assumes, as a clause.
        lead: What summaries lead with, unless the study names an objective.
    """

    measures: tuple[Measure, ...]
    objective: Name | None
    tables: dict[Name, dict[Name, Kind]] = field(default_factory=dict)
    meanings: Annotated[dict[Name, str], _NOT_STORED] = field(default_factory=dict)
    curves: tuple[Curve, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    choices: ChoiceTable | None = None
    shown: tuple[Name, ...] = ()
    laws: tuple[Name, ...] = ()
    decision: Decision | None = None
    data: str = ""
    controls: tuple[Control, ...] = ()
    yardstick: Yardstick | None = None
    rivals: tuple[Name, ...] = ("method", "policy")
    assumption: str = ""
    lead: Lead | None = None
    tuned_on: Annotated[Name | None, _NOT_STORED] = None

    def measure(self, name: str) -> Measure:
        return next(measure for measure in self.measures if measure.name == name)

    def curve(self, y: str) -> Curve:
        return next(curve for curve in self.curves if curve.y == y)

    def reported_as(self, tuned: str) -> str:
        """Return `test_x` for a search on `validation_x`, if there is one, and else `tuned`."""
        test = "test_" + tuned.removeprefix("validation_")
        stands_in = tuned.startswith("validation_") and tuned != self.objective
        return test if stands_in and any(m.name == test for m in self.measures) else tuned

    @property
    def can_end_wrong(self) -> bool:
        """Tell whether a run makes a decision that is final, and so may be wrong."""
        return self.decision is not None and self.decision.rule == "first"

    @property
    def method_setting(self) -> str:
        return self.rivals[0] if self.rivals else ""

    @property
    def headline(self) -> Measure:
        """Return the measure that summaries show: the objective, or else the first."""
        return self.measure(self.objective) if self.objective else self.measures[0]
