"""From the settings that a user gave to all the settings of a run."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from metatransfer.errors import CombinationError, InputError, SettingError
from metatransfer.names import canonical_name
from metatransfer.schema import Better, OwnMeasure, Value
from metatransfer.study.config.names import Parts, fields_of, own_settings, refuse_clashes
from metatransfer.study.config.spec import describe_errors, measure_name
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.code_reader import CodeReader
from metatransfer.tasks.core.data_files import path_settings, read_data_file
from metatransfer.tasks.core.inputs import InputFiles, fingerprint, locate_input
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.settings import CHOICES, ONE_VALUE, Values, as_plain, as_stored
from metatransfer.tasks.core.task import BatchedTask


@dataclass(frozen=True)
class ResolvedSettings:
    """Every setting that applies to a run, and no other.

    Attributes:
        code: The source of each of the user's classes, by its reference.
        measures: The user's measures, if the run's task takes them.
        measure_code: The source of each of those, by its reference.
    """

    values: dict[str, Value]
    parts: Parts
    inputs: InputFiles
    code: dict[str, Code]
    measures: tuple[OwnMeasure, ...]
    measure_code: dict[str, Code]

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(content) for name, content in self.inputs.contents.items()}


class Resolver:
    """Completes and checks the settings that a user gave, and loads the classes that they name.

    One resolver serves a whole study. Planning calls it at each corner of each cell's search
    space, and the manifest then stores its `defaults`. The scheduler calls it again for each
    trial. A later run gives it the stored defaults, so that a folder keeps those it began with.

    Attributes:
        defaults: The default values for each choice of components seen so far. Those that a
            user's class declares are left out, since they are a part of its code.
        private: By class, the values of settings that are kept out of the run's, so that they meet
            no built-in name. Only `check` has any.
        measures: The user's measures that the study names.
    """

    def __init__(
        self,
        stored: Mapping[str, Values] | None = None,
        home: Path = Path(),
        measures: Mapping[str, Better] | None = None,
    ) -> None:
        """Start from `stored` defaults. A path is looked for in `home`, and then where we run."""
        self.defaults = {choice: dict(values) for choice, values in (stored or {}).items()}
        self.private: dict[str, Values] = {}
        self._completed: dict[str, Values] = {}
        self._home = home
        self._reader = CodeReader(home)
        self._code: dict[str, Code] = {}
        self._data: dict[Path, bytes] = {}
        self._measure_code: dict[str, Code] = {}
        self.measures: tuple[OwnMeasure, ...] = ()
        for reference, better in (measures or {}).items():
            self._add_measure(reference, better)

    def __call__(self, specified: Values, inputs: InputFiles | None = None) -> ResolvedSettings:
        """Complete and check `specified`. Files are read unless `inputs` already holds them."""
        if listed := [key for key in CHOICES if isinstance(specified.get(key), tuple)]:
            raise InputError(f"{listed[0]}: {ONE_VALUE}.")
        code = {reference: self.load_class(reference) for reference in _references(specified)}
        try:
            wanted = {**self._defaults_for(specified), **specified}
            chosen, parts = _compose(wanted)
            refuse_clashes(chosen, parts)
            files = inputs or task_of(chosen).load(wanted, partial(locate_input, home=self._home))
            values = _validate_parts(chosen, parts, wanted | dict(files.implied))
            try:
                task_of(chosen).check(values)
            except SettingError as error:
                raise CombinationError(str(error)) from error
        except ValidationError as error:
            is_of_one = any(problem["loc"] for problem in error.errors())
            raise (InputError if is_of_one else CombinationError)(describe_errors(error)) from error
        inputs = inputs or self._add_data_files(files, values)
        used = {name: source for name, source in code.items() if name in values.values()}
        if task_of(chosen).takes_own_measures:
            return ResolvedSettings(values, parts, inputs, used, self.measures, self._measure_code)
        return ResolvedSettings(values, parts, inputs, used, (), {})

    def _add_measure(self, reference: str, better: Better) -> None:
        if not loader.split_reference(reference):
            raise SettingError(f"measures: name a function as file.py:function, not '{reference}'.")
        name = measure_name(reference)
        if not loader.NAME.fullmatch(name):
            raise SettingError(
                f"measures: the name of {reference} becomes that of a column, so it must start "
                "with a letter, and have only the letters a to z, digits and underscores."
            )
        for other in self.measures:
            if other.name == name:
                raise SettingError(
                    f"measures: {other.reference} and {reference} would both fill the column "
                    f"'{name}'. Rename one."
                )
        code = self._measure_code[reference] = self.load_code(reference)
        if isinstance(loader.installed(reference), type):
            raise SettingError(f"measures: {reference} is a class, and a measure is a function.")
        self.measures += (OwnMeasure(name, reference, code.identity, better),)

    def _defaults_for(self, specified: Values) -> Values:
        """Return the defaults first seen for these components, however the study names them."""
        choice = " ".join(
            f"{key}={canonical_name(str(specified[key]))}" for key in CHOICES if key in specified
        )
        if choice not in self.defaults:
            chosen = _compose(specified)[0]
            earlier = (seen for seen in self.defaults.values() if chosen.items() <= seen.items())
            self.defaults[choice] = dict(next(earlier, chosen))
        if choice not in self._completed:  # A setting may be newer than the stored defaults.
            chosen, parts = _compose({**self.defaults[choice], **specified})
            own = fields_of(tuple(map(own_settings, _references(chosen))))
            fresh = {
                name: as_stored(as_plain(field.get_default(call_default_factory=True)))
                for name, field in fields_of(parts).items()
            }
            kept = {name: value for name, value in self.defaults[choice].items() if name not in own}
            self.defaults[choice] = {k: v for k, v in (fresh | kept).items() if k not in own}
            self._completed[choice] = fresh | kept
        return self._completed[choice]

    def load_code(self, reference: str) -> Code:
        """Install a user's class or function. It is read once, so a later edit changes nothing."""
        if reference not in self._code:
            self._code[reference] = loader.read_code(reference, self._reader)
        loader.install(reference, self._code[reference], self.private.get(reference))
        return self._code[reference]

    def load_class(self, reference: str) -> Code:
        """Do as `load_code` does, but refuse a function."""
        code = self.load_code(reference)
        if not isinstance(loader.installed(reference), type):
            raise SettingError(f"{reference} is a function, and a class is needed here.")
        return code

    def _add_data_files(self, inputs: InputFiles, values: Values) -> InputFiles:
        """Add the content of each file that a user's setting names. Each is read only once."""
        contents = dict(inputs.contents)
        for name in path_settings(values):
            path = locate_input(str(values[name]), self._home)
            if path not in self._data:
                self._data[path] = read_data_file(name, path)
            contents[name] = self._data[path]
        has_one_truth = inputs.has_one_truth and bool(inputs.contents)
        return replace(inputs, contents=contents, has_one_truth=has_one_truth)

    def __getstate__(self) -> dict[str, Any]:
        """Leave behind the files that were read. A worker gets those that it needs with its job."""
        return vars(self) | {"_reader": None, "_data": {}}


def _references(settings: Values) -> list[str]:
    return list(map(str, filter(loader.split_reference, map(settings.get, CHOICES))))


def revisions_of(settings: Values) -> dict[str, int]:
    """Return the revision of each of a run's components, by a name such as `method: enco`.

    A user's class goes by its name alone, since its file may move. It has the revision of our
    code that runs it.
    """
    revisions = {}
    for registry in (TASKS, *task_of(settings).choices):
        name = str(settings[registry.setting]).rpartition(":")[2]
        revisions[f"{registry.setting}: {name}"] = registry.load(settings).revision
    return revisions


def stored_settings(row: Values) -> dict[str, Value]:
    """Return the settings of a stored run. Any that are newer than the run take their defaults."""
    return _validate_parts(*_compose(row), row)


def _validate_parts(chosen: Values, parts: Parts, wanted: Values) -> dict[str, Value]:
    values = dict(chosen)
    for part in parts:
        values |= part.of(wanted).column_values()
    return values


def task_of(settings: Values) -> BatchedTask:
    return TASKS.load(settings)()


@cache
def builtin_settings() -> frozenset[str]:
    """Name the settings of all built-in components. This imports them, so it serves errors only."""
    models = {part for task in TASKS.paths for _, parts in compositions(task) for part in parts}
    return frozenset({*CHOICES, *(name for model in models for name in model.model_fields)})


def compositions(task: str) -> Iterator[tuple[dict[str, str], Parts]]:
    """Yield every valid choice of a built-in task's components, with their settings."""
    registries = TASKS.load({"task": task}).choices
    keys = [registry.setting for registry in registries]
    for options in itertools.product(*(registry.paths for registry in registries)):
        specified = dict(zip(keys, options, strict=True))
        with suppress(SettingError):
            yield _compose({"task": task, **specified})


def _compose(specified: Values) -> tuple[dict[str, str], Parts]:
    composition = task_of(specified).compose(specified)
    return {"task": TASKS.choose(specified), **composition.chosen}, tuple(composition.parts)
