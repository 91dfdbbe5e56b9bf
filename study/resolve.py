"""From the settings that a user gave to all the settings of a run."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from analysis.errors import InputError
from study.spec import explain
from tasks.contract import Kind, Task
from tasks.inputs import Inputs, fingerprint
from tasks.registry import TASKS
from tasks.settings import SettingError, Settings, Value, Values, spelling, without

_CHOICES = ("task", "scm", "cpd", "method")
_KINDS: dict[Any, Kind] = {bool: "bool", int: "int", float: "float", str: "str"}


@dataclass(frozen=True)
class Resolved:
    """Every setting that applies to a run, and no other."""

    values: dict[str, Value]
    parts: tuple[type[Settings], ...]
    inputs: Inputs

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(content) for name, content in self.inputs.contents.items()}

    @property
    def identity(self) -> dict[str, Value]:
        """A file counts by its content, not by its path."""
        return without(self.values, _neutral(self.parts)) | self.fingerprints

    @property
    def kinds(self) -> dict[str, Kind]:
        kinds = _kinds(self.parts)
        return {name: kinds.get(name, "str") for name in self.values}


class Resolver:
    """Fills in defaults, and remembers them so that a later release can fill in the same.

    Attributes:
        defaults: The defaults under each way of choosing components that has been met.
    """

    def __init__(self, stored: Mapping[str, Values] | None = None, home: Path = Path()) -> None:
        """A relative path is looked for in `home`, and then in the working directory."""
        self.defaults = {choice: dict(values) for choice, values in (stored or {}).items()}
        self._home = home

    def __call__(self, given: Values, inputs: Inputs | None = None) -> Resolved:
        """Files are read unless `inputs` holds what was read before."""
        choice = " ".join(f"{key}={spelling(str(given[key]))}" for key in _CHOICES if key in given)
        known = self.defaults.get(choice)
        try:
            chosen, parts = _compose({**(known or {}), **given})
            if known is None:
                known = self.defaults[choice] = {**chosen, **_defaults(parts)}
            # Only a setting that is newer than the stored defaults falls to its neutral value.
            wanted = {**_neutral(parts), **known, **given}
            inputs = inputs or task_of(chosen).load(wanted, self._locate)
            return Resolved(_fill(chosen, parts, {**wanted, **inputs.implied}), parts, inputs)
        except SettingError as error:
            raise InputError(str(error)) from error
        except ValidationError as error:
            raise InputError(explain(error)) from error

    def _locate(self, name: str) -> Path:
        path = Path(name).expanduser()
        return self._home / path if (self._home / path).exists() else path


def as_stored(row: Values) -> dict[str, Value]:
    """The settings of a stored run. Those that are newer than it take their neutral values."""
    chosen, parts = _compose(row)
    return _fill(chosen, parts, {**_defaults(parts), **_neutral(parts), **row})


def _fill(chosen: Values, parts: tuple[type[Settings], ...], wanted: Values) -> dict[str, Value]:
    values = dict(chosen)
    for part in parts:
        values |= part.of(wanted).model_dump()
    return values


def task_of(settings: Values) -> Task:
    return TASKS.load(settings)()


@cache
def every_setting() -> frozenset[str]:
    """The settings of all built-in components. This imports them, so it serves errors only."""
    names = set(_CHOICES)
    for task in TASKS.paths:
        registries = TASKS.load({"task": task}).choices
        for options in itertools.product(*(registry.paths for registry in registries)):
            given = {r.setting: option for r, option in zip(registries, options, strict=True)}
            with suppress(SettingError):
                names.update(_defaults(_compose({"task": task, **given})[1]))
    return frozenset(names)


def _compose(given: Values) -> tuple[dict[str, str], tuple[type[Settings], ...]]:
    composition = task_of(given).compose(given)
    return {"task": TASKS.choose(given), **composition.chosen}, tuple(composition.parts)


def _defaults(parts: tuple[type[Settings], ...]) -> dict[str, Value]:
    """Where two parts declare one setting, the later one's default holds."""
    return {name: field.default for part in parts for name, field in part.model_fields.items()}


@cache
def _neutral(parts: tuple[type[Settings], ...]) -> dict[str, Value]:
    return {name: value for part in parts for name, value in part.neutral().items()}


@cache
def _kinds(parts: tuple[type[Settings], ...]) -> dict[str, Kind]:
    fields = {name: field for part in parts for name, field in part.model_fields.items()}
    return {name: _kind(field.annotation) for name, field in fields.items()}


def _kind(annotation: Any) -> Kind:
    if get_origin(annotation) is Literal:
        return _KINDS[type(get_args(annotation)[0])]
    options = [option for option in get_args(annotation) if option is not type(None)]
    return _kind(options[0]) if options else _KINDS[annotation]
