"""Settings: how a component declares them, and how they are hashed into identities."""

import ast
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from metatransfer.errors import SettingError
from metatransfer.names import canonical_name
from metatransfer.schema import Kind, Value

Values = Mapping[str, Value]
CHOICES = ("task", "scm", "cpd", "method")
"""The settings that choose a component."""
_KINDS: dict[Any, Kind] = {bool: "bool", int: "int", float: "float", str: "str", Path: "str"}
ONE_VALUE = "expected one value. A list belongs under sweep, a range under search"
_MAX_RANGE = 1_000_000
_UNSET = object()
_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=os.fspath)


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
        if value == "None" and NoneType in get_args(annotation) and str not in _options(annotation):
            return None  # YAML knows only null.
        if any(map(_is_tuple, _options(annotation))):
            return value if value is None else _read_tuple(value)
        if isinstance(value, tuple):
            raise ValueError(ONE_VALUE)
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
            values = self.model_dump().items()
            return {k: _hash_file(v) if isinstance(v, Path) else v for k, v in values}
        return self.model_dump(include=set(self.draws_depend_on), exclude_none=True)

    def column_values(self) -> dict[str, Value]:
        """Return the values as they are stored, in which a path or a tuple is text."""
        return {name: as_stored(value) for name, value in self.model_dump().items()}


@lru_cache(maxsize=4096, typed=True)
def _validate(model: type[Settings], *values: object) -> Any:
    pairs = zip(model.model_fields, values, strict=True)
    return model.model_validate({name: value for name, value in pairs if value is not _UNSET})


def as_plain(value: Any) -> Any:
    """Turn NumPy's values into Python's, a path into text, and any kind of list into a tuple."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, range) and value[_MAX_RANGE:]:
        raise SettingError(f"{value} has over {_MAX_RANGE:,} values.")
    if isinstance(value, list | tuple | range):
        return tuple(map(as_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def as_stored(value: Any) -> Any:
    """Return a setting's value as its column holds it. A tuple is written as a list in YAML is."""
    if isinstance(value, tuple):
        return json.dumps(value, ensure_ascii=False)
    return str(value) if isinstance(value, Path) else value


def _read_tuple(value: Any) -> Any:
    for read in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError):
            value = read(value)
    if not isinstance(value, list | tuple):
        raise ValueError("expected a list, such as [64, 64]. To sweep it, give a list of lists")
    return as_plain(value)


def _hash_file(path: Path) -> str:
    with path.expanduser().open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()


def kind_of(annotation: Any) -> Kind | None:
    """Return the type of a setting's column, if one type holds all its values."""
    options = _options(annotation)
    if len(options) > 1 and any(each is Path or _is_tuple(each) for each in options):
        return None
    kinds: set[Kind | None] = {
        "str" if _holds_values(each) else _KINDS.get(each) for each in options
    }
    return kinds.pop() if len(kinds) == 1 else None


def is_path(annotation: Any) -> bool:
    """Tell whether a setting names a data file."""
    return _options(annotation) == [Path]


def _options(annotation: Any) -> list[Any]:
    """Return the types that a setting's value may have, but for None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return [type(each) for each in arguments if each is not None]
    if origin in (Union, UnionType, Annotated):
        types = arguments[:1] if origin is Annotated else arguments
        return [option for each in types for option in _options(each)]
    return [] if annotation is NoneType else [annotation]


def _is_tuple(annotation: Any) -> bool:
    return tuple in (annotation, get_origin(annotation))


def _holds_values(annotation: Any) -> bool:
    """Tell whether this is a type of tuple whose entries can be written as text."""
    entries = (each for each in get_args(annotation) if each is not ...)
    return _is_tuple(annotation) and all(kind_of(each) and not is_path(each) for each in entries)


def digest(*parts: object) -> str:
    """Hash JSON-like `parts` into sixteen hex digits, which are the same on any machine."""
    return _hash(_JSON.encode(parts))


def numbered_digests(first: Sequence[object], numbers: Iterable[int], last: object) -> list[str]:
    """Return `digest(*first, number, last)` for each number, several times as fast as that."""
    start, end = _JSON.encode(first)[:-1], _JSON.encode(last)
    return [_hash(f"{start},{number},{end}]") for number in numbers]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
