"""How the manifest describes a cell's search: its space, its objectives and its constraints."""

import math
from collections.abc import Mapping
from decimal import Decimal

from pydantic import BaseModel

from metatransfer.schema import Better, Name, Value

_EDGE_SHARE = 0.05


class Range(BaseModel, frozen=True):
    """The span of a searched number. Integer ends make it an integer."""

    low: int | float
    high: int | float
    log: bool
    step: int | float | None = None

    @property
    def stride(self) -> int | float | None:
        """Return the distance between neighbouring values, or None if the range is continuous."""
        is_integer = isinstance(self.low, int) and isinstance(self.high, int)
        return self.step or (1 if is_integer else None)

    @property
    def size(self) -> float:
        """Count the values of the range, which may be infinitely many."""
        if not self.stride:
            return math.inf
        return int((_decimal(self.high) - _decimal(self.low)) / _decimal(self.stride)) + 1

    def value_at(self, index: int) -> int | float:
        """Return one of the values of a finite range, counting from `low`."""
        assert self.stride
        return type(self.low)(_decimal(self.low) + index * _decimal(self.stride))

    def nearest(self, number: float) -> int | float:
        """Return the value of the range that is nearest to any number."""
        if not self.stride:
            return min(max(number, self.low), self.high)
        index = round((number - self.low) / self.stride)
        return self.value_at(min(max(index, 0), int(self.size) - 1))

    def position(self, value: float) -> float:
        """Place `value` on the range's own scale, from 0 at `low` to 1 at `high`."""
        low, high, value = (math.log(x) if self.log else x for x in (self.low, self.high, value))
        return (value - low) / (high - low)

    def is_edge(self, value: float) -> bool:
        """Tell whether `value` lies in the outer twentieth of the span, or is its last step."""
        is_inner = _EDGE_SHARE < self.position(value) < 1 - _EDGE_SHARE
        return not is_inner or value == self.nearest(self.high)

    def contains(self, other: "Range | Choices") -> bool:
        """Tell whether this range has the scale of `other`, and all its values."""
        if not isinstance(other, Range) or self.log != other.log:
            return False
        if other.low < self.low or self.high < other.high:
            return False
        if not self.stride:
            return True
        if not other.stride:
            return False
        last = int(other.size) - 1
        values = map(other.value_at, (0, min(1, last), last))
        return all(self.nearest(value) == value for value in values)


def _decimal(number: float) -> Decimal:
    """Return a number as it was written, so that three steps of 0.1 make 0.3."""
    return Decimal(repr(number))


class Choices(BaseModel, frozen=True):
    choices: tuple[Value, ...]

    @property
    def size(self) -> float:
        return len(self.choices)

    @property
    def is_ordered(self) -> bool:
        """Tell whether the choices are three or more numbers, so that some lie between others."""
        return len(self.choices) > 2 and all(type(value) in (int, float) for value in self.choices)

    @property
    def values(self) -> tuple[Value, ...]:
        """Return the choices, by size if they are ordered."""
        if not self.is_ordered:
            return self.choices
        return tuple(sorted(self.choices, key=lambda value: float(value or 0)))

    def value_at(self, index: int) -> Value:
        return self.values[index]

    def contains(self, other: "Range | Choices") -> bool:
        return isinstance(other, Choices) and set(other.choices) <= set(self.choices)


Domains = dict[Name, Range | Choices]


Conditions = dict[Name, dict[Name, tuple[Value, ...]]]
"""For a searched setting, these are the values that other settings must have."""


def in_force(point: Mapping[str, Value], conditions: Conditions) -> dict[str, Value]:
    """Return a point without the settings whose conditions fail, and those that depend on them."""

    def holds(name: str) -> bool:
        needs = conditions.get(name, {}).items()
        return all(key in point and point[key] in values and holds(key) for key, values in needs)

    return {name: value for name, value in point.items() if holds(name)}


def is_within(narrow: Domains, wide: Domains) -> bool:
    """Tell whether two spaces have the same settings, and `wide` has every point of `narrow`."""
    return narrow.keys() == wide.keys() and all(wide[key].contains(narrow[key]) for key in wide)


class Constraint(BaseModel, frozen=True):
    """Bounds on a measure's score or, with `status`, on the share of the runs that end so."""

    min: float | None = None
    max: float | None = None
    status: str | None = None

    def excess(self, value: float | None, margin: float = 0.0) -> float:
        """Measure how far `value` is past a bound tightened by `margin`: at most 0 if within."""
        if value is None:
            return math.inf
        below = -math.inf if self.min is None else self.min - value
        above = -math.inf if self.max is None else value - self.max
        return max(below, above) + margin


class EarlierSpace(BaseModel, frozen=True):
    """A space from before the search was widened. It holds for the trials below `trials`."""

    space: Domains
    trials: int


class EarlyStop(BaseModel, frozen=True):
    """How a search stops trials early, by the values of `measure` that their runs report."""

    measure: str
    better: Better
    pruner: str
    reduction: int
    rungs: int
    first_step: int


class SearchRecord(BaseModel, frozen=True):
    """A cell's hyperparameter search: `repeats` independent ones of `trials` trials each."""

    trials: int
    replicates: int
    repeats: int
    objective: Name
    space: Domains
    penalty: float | None = None
    """Where the objective is a time, a run that did not converge counts as this value."""
    oracle: bool = False
    """Whether the search sees the truth that the reported runs are scored on."""
    prune: bool = False
    early_stop: EarlyStop | None = None
    sampler: str
    race: bool
    seed: str = ""
    """A hash that seeds its proposals, whatever the user's code. If empty, the cell's id does."""
    names_objective: bool = False
    """Whether the study names the objective, and does not leave it to the task."""
    second_objective: Name | None = None
    constraints: dict[Name, Constraint] = {}
    penalties: dict[Name, float] = {}
    """For each time among `metrics`, a run that did not converge counts as this value."""
    share: bool = False
    starts_from: dict[str, int] = {}
    """The first trials come from these smaller cells, nearest first, each with its trial count."""
    share_axis: Name | None = None
    """The cells in `starts_from` are smaller in this swept setting."""
    earlier: tuple[EarlierSpace, ...] = ()
    ignored: tuple[tuple[dict[Name, Value], tuple[Name, ...]], ...] = ()
    """Each pair is a combination of choices, and the searched settings that it leaves unused."""
    when: Conditions = {}
    """A trial has no value of a setting whose condition fails, so its runs take the default."""
    start: tuple[dict[Name, Value], ...] = ()
    """The points to try first, with those of the study's values that this cell searches."""
    start_defaults: dict[Name, Value] = {}
    """A point of `start` takes these values for the settings that it leaves out."""

    @property
    def conditions(self) -> Conditions:
        """Return the conditions on searched settings. The others hold in the whole cell."""
        return {
            name: searched
            for name, needs in self.when.items()
            if (searched := {key: values for key, values in needs.items() if key in self.space})
        }

    @property
    def start_points(self) -> list[dict[str, Value]]:
        """Return the values of the first trials: each distinct point of `start`, completed."""
        distinct: dict[object, dict[str, Value]] = {}
        for given in self.start:
            point = in_force(self.start_defaults | given, self.conditions)
            distinct.setdefault(frozenset(self.effective(point).items()), point)
        return list(distinct.values())

    @property
    def objectives(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.objective, self.second_objective)))

    @property
    def metrics(self) -> list[str]:
        """Name what is scored in each trial, besides the first objective."""
        return list(dict.fromkeys(filter(None, [self.second_objective, *self.constraints])))

    @property
    def measures(self) -> tuple[str, ...]:
        """Name the `metrics` that are measures of the task, and not shares of an outcome."""
        shares = {name for name, constraint in self.constraints.items() if constraint.status}
        return tuple(name for name in self.metrics if name not in shares)

    @property
    def first_space(self) -> Domains:
        """Return the space before any widening."""
        return self.earlier[0].space if self.earlier else self.space

    def penalty_of(self, measure: str) -> float | None:
        return self.penalty if measure == self.objective else self.penalties.get(measure)

    def effective(self, point: Mapping[str, Value]) -> dict[str, Value]:
        """Return a point without the settings that its choices leave unused."""
        point = in_force(point, self.conditions) if self.when else point
        matching = (names for choices, names in self.ignored if choices.items() <= point.items())
        unused = next(matching, ())
        return {name: value for name, value in point.items() if name not in unused}
