"""From a path, a preset's name or a mapping, and the overrides, to a checked study."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from metatransfer.errors import InputError, InputWarning, SettingError
from metatransfer.names import canonical_name
from metatransfer.study.config.domains import SYNONYMS
from metatransfer.study.config.names import own_settings
from metatransfer.study.config.resolve import Resolver, builtin_settings
from metatransfer.study.config.sections import as_compared, canonical_keys
from metatransfer.study.config.spec import Layer, StudySpec, validate
from metatransfer.study.config.sweeps import lists_combinations, without_settings
from metatransfer.study.config.yaml_reader import STUDY_NAMES, read_document
from metatransfer.study.presets import locate
from metatransfer.tasks.core.loader import as_reference, split_reference
from metatransfer.tasks.core.settings import as_plain

StudySource = str | PathLike[str] | Mapping[str, Any]
_Path = tuple[str, ...]
_SETTING_SECTIONS = (("settings",), ("sweep",), ("search", "space"))


def load_study(source: StudySource, overrides: Mapping[str, Any] | None = None) -> StudySpec:
    """Read and validate a study, and apply the overrides."""
    as_written = partial(_as_study_values, home=base_folder(source), named={})
    if isinstance(source, Mapping):
        content = as_written(source)
        name = "study"
    else:
        path = Path(source) if Path(source).is_file() else locate(str(source), or_file=True)
        content = read_document(path, STUDY_NAMES)
        name = path.stem
    if not content or not isinstance(content, dict):
        raise InputError(
            f"{source} is not a study: it should hold keys such as settings and sweep. "
            "`metatransfer init quickstart` writes an example."
        )
    keys = [canonical_name(str(key)) for key in content]
    for key in keys:
        if key not in StudySpec.model_fields and key in builtin_settings():
            raise InputError(f"'{key}' is a setting: put it under settings, sweep or search.space.")
    spec = validate(content if "name" in keys else {"name": name, **content})
    layers = (spec, *spec.arms)
    if any(layer.search for layer in layers) and not any(layer.space for layer in layers):
        raise InputError("search.space is empty: name the settings to search.")
    changes = [
        (tuple(canonical_name(step) for step in key.split(".")), value)
        for key, value in as_written(overrides or {}).items()
    ]
    keys_given = {steps[0] for steps, _ in changes if len(steps) == 1} & {*StudySpec.model_fields}
    for steps, value in changes:
        if steps[0] in keys_given:  # Its value may not suit the key, so this comes first.
            _refuse_own_settings(keys_given, spec, base_folder(source))
        is_setting = len(steps) == 1 and steps[0] not in keys_given
        spec = _override(spec, ("settings", *steps) if is_setting else steps, value)
    _refuse_own_settings(keys_given, spec, base_folder(source))
    _warn_of_repeats(spec)
    return spec


def _as_study_values(given: Any, home: Path, named: dict[str, Any]) -> Any:
    """Turn what Python gives into what a study file would hold, such as a class into its reference.

    Args:
        named: The classes and functions that the study has passed so far, by their references.
    """
    convert = partial(_as_study_values, home=home, named=named)
    if isinstance(given, Mapping):
        return {convert(k) if callable(k) else k: convert(value) for k, value in given.items()}
    if isinstance(plain := as_plain(given), tuple):
        return list(map(convert, plain))
    reference = next((name for name, each in named.items() if each is plain), None)
    reference = reference or as_reference(plain, home)
    if reference is not plain and named.setdefault(reference, plain) is not plain:
        raise InputError(
            f"Two different things in this study are called {plain.__name__}. Rename one, or set "
            "its __name__."
        )
    return reference


def _warn_of_repeats(spec: StudySpec) -> None:
    """Warn of a repeated value, which is often a slip or half of a number with a decimal comma."""
    for layer in (spec, *spec.arms):
        lists = {f"sweep.{name}": values for name, values in layer.sweep.items()}
        lists |= {f"search.space.{name}": each.choices or [] for name, each in layer.space.items()}
        for key, values in lists.items():
            keys = [frozenset(v.items()) if isinstance(v, dict) else as_compared(v) for v in values]
            counts = Counter(keys)
            if repeated := [v for v, each in zip(values, keys, strict=True) if counts[each] > 1]:
                message = f"{key} lists {repeated[0]!r} more than once, and it counts once."
                warnings.warn(message, InputWarning, stacklevel=4)


def base_folder(source: StudySource) -> Path:
    """Return the folder that a study's paths are relative to."""
    return Path() if isinstance(source, Mapping) else Path(source).parent


def _refuse_own_settings(keys: Collection[str], spec: StudySpec, home: Path) -> None:
    """Refuse the override of a study's key if a class in the study has a setting of that name."""
    named = {name for layer in (spec, *spec.arms) for name in layer.named_components()}
    for reference in map(str, filter(split_reference, named if keys else ())):
        with suppress(SettingError):  # Planning raises it again, and knows the arm.
            Resolver(home=home).load_class(reference)
            for key in own_settings(reference).model_fields.keys() & keys:
                raise InputError(
                    f"'{key}' is both a key of a study and a setting of {reference}. To set "
                    f"yours, write settings.{key}. To set the study's, put it in the study file."
                )


def _override(spec: StudySpec, path: _Path, value: Any) -> StudySpec:
    """Set one dotted key, for all arms."""
    content = spec.model_dump(exclude_unset=True)
    arms = content.get("arms", [])
    if path[:-1] in _SETTING_SECTIONS:
        points = value if path[0] == "sweep" and lists_combinations(value) else ()
        names = {
            canonical_name(str(k)) for point in points if isinstance(point, dict) for k in point
        }
        for layer in (content, *arms):
            if path[0] == "sweep":
                layer.get("sweep", {}).pop(path[-1], None)
            for name in names or path[-1:]:
                _remove_setting(layer, name, is_searched=path[0] == "search")
    elif path[:2] == ("search", "space") and len(path) == 4:
        path = (*path[:3], SYNONYMS.get(path[3], path[3]))
    elif path[0] == "search" and len(path) == 2:
        for arm in arms:
            (arm.get("search") or {}).pop(path[1], None)
    elif path[0] in Layer.model_fields and len(path) == 1:
        for arm in arms:
            arm.pop(path[0], None)
    section = content
    try:
        for step in path[:-1]:
            section[step] = canonical_keys(section.get(step))
            section = section[step]
    except ValueError as error:
        raise InputError(f"Cannot set {'.'.join(path)}: {step} has no keys.") from error
    section[path[-1]] = value
    return validate(content)


def _remove_setting(layer: dict[str, Any], name: str, is_searched: bool) -> None:
    """Take a setting out of a layer, and out of its first points unless it `is_searched` still."""
    search = layer.get("search") or {}
    points = () if is_searched else search.get("start", ())
    for section in (layer.get("settings", {}), search.get("space", {}), *points):
        section.pop(name, None)
    if "sweep" in layer:
        layer["sweep"] = without_settings(layer["sweep"], [name])
