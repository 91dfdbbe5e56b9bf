"""Settings: how a component declares them, and how they are hashed into identities."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from metatransfer.names import canonical_name
from metatransfer.schema import Kind, Value

Values = Mapping[str, Value]
_KINDS: dict[Any, Kind] = {bool: "bool", int: "int", float: "float", str: "str"}
_UNSET = object()
_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


class Settings(BaseModel):
    """The settings of one component, as a pydantic model in which every field has a default.

    A field's `description` says what the setting means.

    Attributes:
        draws_depend_on: For a built-in SCM, the settings that its random draws and its `scm_id`
            are hashed from. Naming them lets it gain a setting and still draw the same SCMs.
            A named setting that is unset does not count. None stands for all settings.
    """

    draws_depend_on: ClassVar[tuple[str, ...] | None] = None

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
        return _validate(cls, *[values.get(name, _UNSET) for name in cls.__pydantic_fields__])

    def draw_key(self) -> dict[str, Value]:
        """Return the values that an SCM with these settings hashes its random draws from."""
        if self.draws_depend_on is None:
            return self.model_dump()
        return self.model_dump(include=set(self.draws_depend_on), exclude_none=True)


@lru_cache(maxsize=4096, typed=True)
def _validate(model: type[Settings], *values: object) -> Any:
    pairs = zip(model.model_fields, values, strict=True)
    return model.model_validate({name: value for name, value in pairs if value is not _UNSET})


def kind_of(annotation: Any) -> Kind | None:
    """Return the type of a setting's column, if one type holds all its values."""
    options = [option for option in get_args(annotation) if option not in (None, NoneType)]
    if get_origin(annotation) is Literal:
        options = list(map(type, options))
    elif get_origin(annotation) not in (Union, UnionType):
        return _KINDS.get(annotation)
    kinds = set(map(kind_of, options))
    return kinds.pop() if len(kinds) == 1 else None


def digest(*parts: object) -> str:
    """Hash JSON-like `parts` into sixteen hex digits, which are the same on any machine."""
    return _hash(_JSON.encode(parts))


def numbered_digests(first: Sequence[object], numbers: Iterable[int], last: object) -> list[str]:
    """Return `digest(*first, number, last)` for each number, several times as fast as that."""
    start, end = _JSON.encode(first)[:-1], _JSON.encode(last)
    return [_hash(f"{start},{number},{end}]") for number in numbers]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
