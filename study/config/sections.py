"""What all sections of a study file share: how their keys and values are read."""

import re
import reprlib
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from metatransfer.names import canonical_name
from metatransfer.schema import Value
from metatransfer.tasks.core.settings import ONE_VALUE, as_stored

DECIMAL_HINT = "Write a decimal with a point, and a large number without commas"
_SEARCH_KEYS = {
    "early_stop": ("early_stopping", "early_terminate", "pruner", "scheduler"),
    "start": ("points_to_evaluate", "enqueue_trial", "initial_points"),
    "trials": ("n_trials", "num_trials", "num_samples", "max_trials", "run_cap"),
    "space": ("parameters", "params", "param_space", "search_space"),
    "sampler": ("method", "search_alg", "algorithm"),
    "objective": ("metric",),
}
"""These keys of a search are called otherwise in other tuners."""


def canonical_keys(section: Any) -> dict[str, Any]:
    """Return a section under its canonical keys. An empty section is an empty mapping."""
    if section is None:
        return {}
    if not isinstance(section, dict):
        raise ValueError(f"expected lines of the form `key: value`, not {reprlib.repr(section)}")
    canonical: dict[str, Any] = {}
    for key, value in section.items():
        name = canonical_name(str(key))
        if name in canonical:
            raise ValueError(f"the key '{name}' is repeated")
        canonical[name] = value
    return canonical


def _check_value(value: Any) -> Any:
    """Accept one value. A list becomes a tuple, which only a setting of that type will take."""
    if isinstance(value, list | tuple):
        return tuple(map(_check_value, value))
    if isinstance(value, dict):
        raise ValueError(ONE_VALUE)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise ValueError(f"expected a number or a word, not {reprlib.repr(value)}")


def _as_list(values: Any) -> Any:
    if isinstance(values, str) and "," in values:
        hint = f". {DECIMAL_HINT}" if re.search(r"\d,\d", values) else ""
        raise ValueError(f"put the values in brackets: [{values[:60]}]{hint}")
    return values if isinstance(values, list | tuple | range | dict) else [values]


def _refuse_bool(value: Any, expected: str) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected {expected}")
    return value


def as_option(value: Any) -> Any:
    return canonical_name(value) if isinstance(value, str) else value


def as_compared(value: Value) -> Value:
    """Fold the spelling of an option's name for comparison, and leave a path as it is."""
    is_option = isinstance(value, str) and not set(value) & set("./:")
    return canonical_name(str(value)) if is_option else as_stored(value)


Scalar = Annotated[Value, PlainValidator(_check_value), PlainSerializer(lambda x: x)]
Scalars = Annotated[list[Scalar], BeforeValidator(_as_list), Field(min_length=1)]
Count = Annotated[int, BeforeValidator(lambda x: _refuse_bool(x, "a whole number"))]
Number = Annotated[float, BeforeValidator(lambda x: _refuse_bool(x, "a number"))]
Point = Annotated[dict[str, Scalar], BeforeValidator(canonical_keys)]
"""A point gives one value to each of some settings."""


class Section(BaseModel):
    """A mapping in a study file. It refuses a key that it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, section: Any) -> Any:
        section, known = canonical_keys(section), cls.model_fields
        for key in (key for key in section if key not in known):
            ours = [name for name, others in _SEARCH_KEYS.items() if key in (name, *others)]
            meant = [f"search.{name}" for name in ours if "search" in known]
            meant += [name for name in ours if name in known]
            meant = meant or get_close_matches(key[:100], known, n=1, cutoff=0.65)
            hint = f" Did you mean '{meant[0]}'?" if meant else ""
            raise ValueError(
                f"unknown key {reprlib.repr(key)}.{hint} The keys here are {', '.join(known)}"
            )
        return section
