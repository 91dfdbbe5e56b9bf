"""From the settings that a user gave to all the settings of a run."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from metatransfer.errors import CombinationError, InputError
from metatransfer.schema import Kind, Value
from metatransfer.study.config.names import (
    Parts,
    named_fields,
    new_settings,
    renamed_settings,
    shadowed_settings,
)
from metatransfer.study.config.spec import CHOICES, describe_errors
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.inputs import InputFiles, fingerprint
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.settings import (
    SettingError,
    Values,
    builtin_name,
    canonical_name,
    kind_of,
    without_neutral,
)
from metatransfer.tasks.core.task import BatchedTask


@dataclass(frozen=True)
class ResolvedSettings:
    """Every setting that applies to a run, and no other.

    Attributes:
        code: The source of each class that a setting names as `file.py:Class`.
        aliases: The built-in settings that are renamed for the sake of other cells only. Ids and
            stored defaults have their plain names, so they do not depend on the rest of the study.
    """

    values: dict[str, Value]
    parts: Parts
    inputs: InputFiles
    code: dict[str, bytes]
    aliases: Collection[str]

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(content) for name, content in self.inputs.contents.items()}

    @property
    def identity(self) -> dict[str, Value]:
        """The values that ids are hashed from. A file counts by its content, not by its path."""
        classes = {}
        for key in CHOICES:
            reference = str(self.values.get(key))
            if reference in self.code:
                class_name = reference.rpartition(":")[2]
                classes[key] = f"{fingerprint(self.code[reference])}:{class_name}"
        values = _under_plain_names(self.values, self.aliases)
        return without_neutral(values, _neutral(self.parts)) | self.fingerprints | classes

    @property
    def kinds(self) -> dict[str, Kind]:
        kinds = _kinds(self.parts, frozenset({*self.aliases, *_shadowed(self.parts)}))
        return {name: kinds.get(name, "str") for name in self.values}


class Resolver:
    """Fills in defaults, and remembers them so that a later release can fill in the same.

    Attributes:
        defaults: The default values for each choice of components seen so far.
        renamed: The built-in settings that go by `builtin_NAME` in the whole study.
    """

    def __init__(self, stored: Mapping[str, Values] | None = None, home: Path = Path()) -> None:
        """A relative path is looked for in `home`, and then in the working directory."""
        self.defaults = {choice: dict(values) for choice, values in (stored or {}).items()}
        self.renamed: set[str] = set()
        self._home = home
        self._sources: dict[str, bytes] = {}

    def __call__(self, specified: Values, inputs: InputFiles | None = None) -> ResolvedSettings:
        """Complete and check `specified`. Files are read unless `inputs` already holds them."""
        code = self._load_classes(specified)
        try:
            defaults = self._defaults_for(specified)
            chosen, parts = _compose({**defaults, **specified})
            shadowed = _shadowed(parts)
            aliases = (self.renamed & new_settings(parts)) - shadowed
            # Only a setting that is newer than the stored defaults falls to its neutral value.
            wanted = {**_neutral(parts), **defaults, **_under_plain_names(specified, aliases)}
            inputs = inputs or task_of(chosen).load(wanted, self._locate)
            values = _validate_parts(
                chosen, parts, wanted | dict(inputs.implied), aliases | shadowed
            )
            try:
                task_of(chosen).check(values)
            except SettingError as error:
                raise CombinationError(str(error)) from error
            used = {name: source for name, source in code.items() if name in values.values()}
            return ResolvedSettings(values, parts, inputs, used, aliases)
        except SettingError as error:
            raise InputError(str(error)) from error
        except ValidationError as error:
            is_of_one = any(problem["loc"] for problem in error.errors())
            raise (InputError if is_of_one else CombinationError)(describe_errors(error)) from error

    def reserve_names(self, choices: Iterable[Values]) -> None:
        """Leave their names to users' classes, given each of the study's choices of components."""
        compositions, measures = [], set[str]()
        for choice in choices:
            # Resolving a faulty choice raises the same error, and there its arm is known.
            with suppress(InputError, SettingError):
                self._load_classes(choice)
                compositions.append(_compose(choice)[1])
                measures |= {measure.name for measure in task_of(choice).description.measures}
        self.renamed = renamed_settings(compositions, measures)

    def user_settings(self, choices: Iterable[Values]) -> set[str]:
        """The settings that the users' classes in `choices` declare."""
        references = {name for choice in choices for name in self._load_classes(choice)}
        models = [loader.installed(reference).user_class.Settings for reference in references]
        return {name for model in models for name in model.model_fields}

    def _defaults_for(self, specified: Values) -> Values:
        """The defaults first seen for these components, however the study names them."""
        choice = " ".join(
            f"{key}={canonical_name(str(specified[key]))}" for key in CHOICES if key in specified
        )
        if choice not in self.defaults:
            chosen, parts = _compose(specified)
            earlier = (seen for seen in self.defaults.values() if chosen.items() <= seen.items())
            self.defaults[choice] = next(earlier, {**chosen, **_defaults(parts)})
        return self.defaults[choice]

    def _load_classes(self, specified: Values) -> dict[str, bytes]:
        names = [specified.get(key) for key in CHOICES]
        references = [str(name) for name in names if loader.split_reference(name)]
        return {reference: self.load_code(reference) for reference in references}

    def load_code(self, reference: str) -> bytes:
        """Install a user's class. Its file is read once, so a later edit changes nothing."""
        file = reference.rpartition(":")[0]
        try:
            if file not in self._sources:
                self._sources[file] = loader.read_source(self._locate(file))
            loader.install(reference, self._sources[file])
        except SettingError as error:
            raise InputError(str(error)) from error
        return self._sources[file]

    def _locate(self, name: str) -> Path:
        path = Path(name).expanduser()
        return self._home / path if (self._home / path).exists() else path


def stored_settings(row: Values) -> dict[str, Value]:
    """The settings of a stored run. Those that are newer than it take their neutral values."""
    chosen, parts = _compose(row)
    renamed = {name for name in new_settings(parts) if builtin_name(name) in row}
    wanted = {**_defaults(parts), **_neutral(parts), **row}
    return _validate_parts(chosen, parts, wanted, renamed | _shadowed(parts))


def _validate_parts(
    chosen: Values, parts: Parts, wanted: Values, renamed: Collection[str]
) -> dict[str, Value]:
    values = dict(chosen)
    for part in parts:
        validated = part.of(wanted).model_dump()
        values |= {part.column(name, renamed): value for name, value in validated.items()}
    return values


def _under_plain_names(values: Values, aliases: Collection[str]) -> dict[str, Value]:
    """Give `aliases` their plain names back. What had those names is for other cells' classes."""
    plain = {builtin_name(name): name for name in aliases}
    return {plain.get(name, name): value for name, value in values.items() if name not in aliases}


def task_of(settings: Values) -> BatchedTask:
    return TASKS.load(settings)()


@cache
def builtin_settings() -> frozenset[str]:
    """The settings of all built-in components. This imports them, so it serves errors only."""
    models = {part for task in TASKS.paths for _, parts in compositions(task) for part in parts}
    return frozenset({*CHOICES, *(name for model in models for name in model.model_fields)})


def compositions(task: str) -> Iterator[tuple[dict[str, str], Parts]]:
    """Every valid choice of a built-in task's components, with their settings."""
    registries = TASKS.load({"task": task}).choices
    keys = [registry.setting for registry in registries]
    for options in itertools.product(*(registry.paths for registry in registries)):
        specified = dict(zip(keys, options, strict=True))
        with suppress(SettingError):
            yield _compose({"task": task, **specified})


def _compose(specified: Values) -> tuple[dict[str, str], Parts]:
    composition = task_of(specified).compose(specified)
    return {"task": TASKS.choose(specified), **composition.chosen}, tuple(composition.parts)


@cache
def _shadowed(parts: Parts) -> frozenset[str]:
    return frozenset(shadowed_settings(parts))


def _defaults(parts: Parts) -> dict[str, Value]:
    return {name: field.default for name, field in named_fields(parts, _shadowed(parts)).items()}


@cache
def _neutral(parts: Parts) -> dict[str, Value]:
    return {
        part.column(name, _shadowed(parts)): value
        for part in parts
        for name, value in part.neutral().items()
    }


@cache
def _kinds(parts: Parts, renamed: frozenset[str]) -> dict[str, Kind]:
    fields = named_fields(parts, renamed)
    return {name: kind_of(field.annotation) or "str" for name, field in fields.items()}
