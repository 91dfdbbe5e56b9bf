"""Settings: how a component declares them, and how they are hashed into identities."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from metatransfer.schema import Kind, Value

Values = Mapping[str, Value]
_KINDS: dict[Any, Kind] = {bool: "bool", int: "int", float: "float", str: "str"}
_UNSET = object()
_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


class SettingError(ValueError):
    """A setting, or a combination of settings, that cannot be run."""


@dataclass(frozen=True)
class NewName:
    """Annotates a built-in setting whose name a user's class may have taken before it existed.

    That class keeps the name, and the built-in setting then goes by its `builtin_name`.
    """


@dataclass(frozen=True)
class Added(NewName):
    """Annotates a setting that is newer than some stored results.

    `neutral` is the value that gives the behaviour from before the setting existed. At that value
    the setting is part of no identity, so ids and random draws stay what they were.
    """

    neutral: Value


class Settings(BaseModel):
    """A pydantic model of one component's settings. Every field has a default."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _normalise(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse a boolean for another type, and accept any spelling of a Literal's option."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind_of(annotation) != "bool":
            raise ValueError("this is not a true-or-false setting")
        if isinstance(value, str) and get_origin(annotation) is Literal:
            for option in get_args(annotation):
                if canonical_name(str(option)) == canonical_name(value):
                    return option
        return value

    @classmethod
    def of(cls, values: Values) -> Self:
        """Pick this component's settings out of a run's."""
        if renamed := [name for name in cls.new_names() if builtin_name(name) in values]:
            values = {**values, **{name: values[builtin_name(name)] for name in renamed}}
        return _validated(cls, *[values.get(name, _UNSET) for name in cls.__pydantic_fields__])

    @classmethod
    def new_names(cls) -> frozenset[str]:
        """The settings that are marked `NewName`."""
        return _new_names(cls)

    @classmethod
    def column(cls, name: str, renamed: Collection[str]) -> str:
        """The name that a setting goes by where users' classes keep the names in `renamed`."""
        return builtin_name(name) if name in renamed and name in cls.new_names() else name

    @classmethod
    def neutral(cls) -> dict[str, Value]:
        """The neutral value of each `Added` setting."""
        return {
            name: mark.neutral
            for name, field in cls.model_fields.items()
            for mark in field.metadata
            if isinstance(mark, Added)
        }

    def identity(self) -> dict[str, Value]:
        """The values that ids are hashed from: all but `Added` settings at their neutral value."""
        return without_neutral(self.model_dump(), self.neutral())


def builtin_name(name: str) -> str:
    """What a built-in setting, measure, column or key is called where a user's has its name."""
    return f"builtin_{name}"


@cache
def _new_names(model: type[Settings]) -> frozenset[str]:
    return frozenset(
        name
        for name, field in model.model_fields.items()
        if any(isinstance(mark, NewName) for mark in field.metadata)
    )


@lru_cache(maxsize=4096, typed=True)
def _validated(model: type[Settings], *values: object) -> Any:
    pairs = zip(model.model_fields, values, strict=True)
    return model.model_validate({name: value for name, value in pairs if value is not _UNSET})


def kind_of(annotation: Any) -> Kind | None:
    """The type of a setting's column, if one type holds all its values."""
    options = [option for option in get_args(annotation) if option not in (None, NoneType)]
    if get_origin(annotation) is Literal:
        options = list(map(type, options))
    elif get_origin(annotation) not in (Union, UnionType):
        return _KINDS.get(annotation)
    kinds = set(map(kind_of, options))
    return kinds.pop() if len(kinds) == 1 else None


def without_neutral(values: Values, neutral: Values) -> dict[str, Value]:
    """Drop the values that equal their neutral one."""
    return {key: value for key, value in values.items() if (key, value) not in neutral.items()}


def digest(*parts: object) -> str:
    """Sixteen hex digits that depend on JSON-like `parts` alone, on any machine."""
    return _hash(_JSON.encode(parts))


def numbered_digests(first: Sequence[object], numbers: Iterable[int], last: object) -> list[str]:
    """`digest(*first, number, last)` for each number, several times as fast."""
    start, end = _JSON.encode(first)[:-1], _JSON.encode(last)
    return [_hash(f"{start},{number},{end}]") for number in numbers]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=1024)
def canonical_name(name: str) -> str:
    """The canonical form of a key or option: `Inner-LR` is `inner_lr`."""
    return "_".join(name.casefold().replace("-", " ").split())


def closest_name(name: object, valid: Iterable[str]) -> str:
    """The valid name that is spelt most like `name`."""
    return get_close_matches(canonical_name(str(name))[:100], sorted(valid), n=1, cutoff=0)[0]
