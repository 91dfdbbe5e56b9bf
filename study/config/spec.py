"""The shape of a study file. What its settings mean is for `study.config.resolve` to check."""

# ruff: noqa: RUF012  (Pydantic copies each default.)

import math
import re
import reprlib
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from metatransfer.errors import InputError
from metatransfer.names import canonical_name
from metatransfer.schema import REPORTED_NAME, Better, Value
from metatransfer.study.config.domains import Domain, SearchDomain
from metatransfer.study.config.sections import (
    DECIMAL_HINT,
    Count,
    Number,
    Point,
    Section,
    as_option,
    canonical_keys,
)
from metatransfer.study.config.sweeps import Sweep, values_by_setting
from metatransfer.tasks.core.settings import CHOICES, Settings, Values, as_plain

MAX_SEARCHED = 10
MAX_TRIALS = 100_000
_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_TERM = re.compile(rf"(\d+(?:\.\d+)?|\.\d+) *({'|'.join(sorted(_UNITS, reverse=True))})s? *")


def parse_budget(budget: float | str, name: str = "--budget") -> float:
    """Read seconds from a number, or from text such as `90s`, `10m` or `1h30m`."""
    text = str(budget).strip().casefold()
    try:
        seconds = float(text)
    except ValueError:
        is_valid = not _TERM.sub("", text) and not re.search(r"(?<![a-z])ms", text)
        terms = _TERM.findall(text) if is_valid else []
        seconds = sum(float(count) * _UNITS[unit] for count, unit in terms)
    if not 0 < seconds < math.inf:
        raise InputError(f"{name} takes a time such as 90s, 10m or 1h30m, not '{text[:60]}'.")
    return seconds


def _check_objectives(value: Any) -> Any:
    names = value if isinstance(value, list | tuple) else [value]
    if value is not None and not (1 <= len(names) <= 2 and all(isinstance(n, str) for n in names)):
        raise ValueError("expected a measure's name, or a list of two")
    return value


def _as_seconds(value: Any) -> float | None:
    try:
        return None if value is None else parse_budget(value, "this")
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from None


def _as_text(value: Any) -> Any:
    return value if value is None or isinstance(value, list | dict) else str(value)


def measure_name(reference: str) -> str:
    """Return the column that a user's measure fills, which is named for its function."""
    return reference.rpartition(":")[2].lower()


def _as_measures(entries: Any) -> dict[Any, Any]:
    """Return which way is better for each measure, by its reference."""
    measures = {}
    for entry in entries if isinstance(entries, list | tuple) else [entries or {}]:
        if not isinstance(entry, str | dict):
            raise ValueError(f"expected file.py:function, not {reprlib.repr(entry)}")
        for measure, better in entry.items() if isinstance(entry, dict) else [(entry, None)]:
            measures[measure] = as_option(better)
    return measures


_Sampler = Literal["tpe", "gp", "qmc", "random", "grid"]
_Name = Annotated[str, Field(min_length=1, max_length=200), BeforeValidator(_as_text)]


class Bounds(Section):
    """One entry of `search.constraints`."""

    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self


class EarlyStopSpec(Section):
    """The key `search.early_stop`, which may also be `true` for these defaults."""

    measure: Annotated[str, Field(pattern=f"^(?:{REPORTED_NAME})$")] | None = None
    better: Annotated[Better, BeforeValidator(as_option)] = None
    pruner: Annotated[Literal["halving", "median"], BeforeValidator(as_option)] = "halving"
    reduction: Count = Field(default=3, ge=2, le=100)
    rungs: Count = Field(default=3, ge=1, le=8)
    first_step: Count = Field(default=1, ge=1)


def _as_switch(value: Any) -> Any:
    """Let `true` stand for a section with its defaults, and `false` for none."""
    if value is None or isinstance(value, dict | BaseModel):
        return value
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValidationError:
        raise ValueError("expected true, false, or keys such as {first_step: 100}") from None


class SearchSpec(Section):
    """The `search` section."""

    trials: Count = Field(default=40, ge=1, le=MAX_TRIALS)
    replicates: Count = Field(default=16, ge=1, le=10_000)
    repeats: Count = Field(default=1, ge=1, le=1000)
    objective: Annotated[str | list[str] | None, BeforeValidator(_check_objectives)] = None
    constraints: Annotated[dict[str, Bounds], BeforeValidator(canonical_keys)] = {}
    sampler: Annotated[_Sampler, BeforeValidator(as_option)] = "tpe"
    race: bool = True
    share: bool = False
    oracle: bool = False
    prune: bool = False
    early_stop: Annotated[EarlyStopSpec | None, BeforeValidator(_as_switch)] = None
    start: Annotated[
        list[Point], BeforeValidator(lambda x: [x] if isinstance(x, dict) else x or [])
    ] = []
    space: Annotated[dict[str, Domain], BeforeValidator(canonical_keys)] = Field(
        default={}, max_length=MAX_SEARCHED
    )


class Layer(Section):
    """The sections that both the top level of a study and an arm can have."""

    settings: Point = {}
    sweep: Sweep = {}
    search: SearchSpec | None = None
    controls: bool = False
    time_limit: Annotated[float | None, BeforeValidator(_as_seconds)] = None

    @property
    def space(self) -> dict[str, SearchDomain]:
        return self.search.space if self.search else {}

    @property
    def names(self) -> list[str]:
        return [*self.settings, *values_by_setting(self.sweep), *self.space]

    def listed_values(self, name: str) -> list[Value]:
        """Return a setting's fixed value, its swept values or its choices."""
        if name in self.space:
            return self.space[name].choices or []
        return (
            [self.settings[name]]
            if name in self.settings
            else values_by_setting(self.sweep).get(name, [])
        )

    def named_components(self) -> Iterator[Value]:
        """Yield each task, SCM, CPD and method that these sections name."""
        for key in CHOICES:
            yield from self.listed_values(key)

    @model_validator(mode="after")
    def _each_setting_once(self) -> Self:
        sections: list[tuple[str, dict[str, Any]]] = [("settings", self.settings)]
        for key, entry in self.sweep.items():
            names = values_by_setting({key: entry})
            sections.append(("sweep" if key in names else f"sweep.{key}", names))
        sections.append(("search.space", self.space))
        for name in self.names:
            titles = [title for title, section in sections if name in section]
            if len(titles) > 1:
                raise ValueError(f"'{name}' is under both {titles[0]} and {titles[1]}. Keep one")
        return self


class Arm(Layer):
    """A named variant of the study, whose sections override the top level's."""

    name: _Name


class StudySpec(Layer):
    """A whole study file."""

    name: _Name
    seed: Count = Field(default=0, ge=0, lt=2**63)
    replicates: Count = Field(default=64, ge=1, le=1_000_000)
    precision: Annotated[Number, Field(gt=0, lt=1)] | None = None
    measures: Annotated[dict[str, Better], BeforeValidator(_as_measures)] = {}
    arms: Annotated[list[Arm], BeforeValidator(lambda x: x or [])] = []

    @property
    def directions(self) -> dict[str, Better]:
        """Say which way each measure is better, if that is known. An objective is minimised."""
        given = (layer.search.objective for layer in (self, *self.arms) if layer.search)
        lists = ([each] if isinstance(each, str) else each or () for each in given)
        objectives = {canonical_name(name) for names in lists for name in names}
        return {
            reference: better or ("lower" if measure_name(reference) in objectives else None)
            for reference, better in self.measures.items()
        }

    @model_validator(mode="after")
    def _distinct_arms(self) -> Self:
        for name, count in Counter(arm.name for arm in self.arms).items():
            if count > 1:
                raise ValueError(f"two arms are called '{name}'")
        return self


def describe_errors(error: ValidationError) -> str:
    """Word Pydantic's errors, a line each, under the keys that the user wrote."""
    lines = []
    for problem in error.errors()[:10]:
        location = ".".join(str(step) for step in problem["loc"])
        if problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            message = "this key is required"
        else:
            message = f"{problem['msg'].lower()} (got {reprlib.repr(problem['input'])})"
            if isinstance(problem["input"], str) and re.search(r"\d,\d", problem["input"]):
                message += f". {DECIMAL_HINT}"
        lines.append(f"{location}: {message}." if location else f"{message}.")
    return "\n".join(lines)


def validate_settings(model: type[Settings], given: Values) -> dict[str, Value]:
    """Return a component's settings as they are stored. Its defaults are validated too."""
    try:
        return model.of({name: as_plain(value) for name, value in model.of(given)}).column_values()
    except ValidationError as error:
        raise InputError(describe_errors(error)) from error


def validate(content: Any) -> StudySpec:
    try:
        return StudySpec.model_validate(content)
    except ValidationError as error:
        raise InputError(describe_errors(error)) from error
