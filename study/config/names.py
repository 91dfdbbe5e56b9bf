"""When a setting of a user's class may have the name of a built-in setting in the same run.

A run has one value for each name. A class may thus read a built-in setting by declaring it, but it
must not get one by accident, which would steer the built-in component too.
"""

import re
from collections.abc import Mapping
from functools import cache

from pydantic.fields import FieldInfo

from metatransfer.errors import SettingError
from metatransfer.names import list_in_words
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.settings import Settings, is_path, kind_of

Parts = tuple[type[Settings], ...]
"""The settings models of a run's components."""
SHARED_SETTINGS: Mapping[str, str] = {
    **dict.fromkeys(("variables", "categories", "dimensions", "samples"), "int"),
    **dict.fromkeys(("episodes", "episode_length", "pretrain_samples", "pretrain_steps"), "int"),
    **dict.fromkeys(("inner_lr", "pretrain_lr"), "float"),
    **dict.fromkeys(("graph", "targets", "intervention_kind", "inner_optimizer"), "str"),
}
"""A class may declare these with any default. They describe the data and how models fit them."""


def is_shared(name: str, field: FieldInfo) -> bool:
    """Tell whether a user's setting is one of `SHARED_SETTINGS`, and not just called like one."""
    return SHARED_SETTINGS.get(name) == kind_of(field.annotation) and not is_path(field.annotation)


def own_settings(reference: str) -> type[Settings]:
    """Return the settings that the installed class `file.py:Class` declares."""
    return loader.installed(reference).user_class.Settings


def refuse_clashes(chosen: Mapping[str, str], parts: Parts) -> None:
    """Raise an error if a user's class and a built-in component mean two things by one name."""
    references = [name for name in chosen.values() if loader.split_reference(name)]
    models = tuple(map(own_settings, references))
    for reference, model in zip(references, models, strict=True):
        if clash := _first_clash(model, models, parts):
            name, field = clash
            others = [f"{key}: {each}" for key, each in chosen.items() if each not in references]
            meaning = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", str(field.description))  # without links
            raise SettingError(
                f"The setting '{name}' of {reference} has the name of a built-in setting that "
                f"comes with {list_in_words(others)} ({meaning}). Rename yours. To read "
                f"the built-in one instead, declare it as {kind_of(field.annotation)} with its "
                f"default, {field.default!r}."
            )


@cache
def _first_clash(model: type[Settings], users: Parts, parts: Parts) -> tuple[str, FieldInfo] | None:
    """Return a built-in setting that `model` declares with another type or default."""
    declared = tuple(user for user in users if user is not Settings)
    built_in = fields_of(tuple(part for part in parts if not issubclass(part, declared)))
    for name, own in model.model_fields.items():
        field = built_in.get(name, own)
        types = {(kind_of(each.annotation), is_path(each.annotation)) for each in (own, field)}
        if (len(types) > 1 or own.default != field.default) and not is_shared(name, own):
            return name, field
    return None


@cache
def fields_of(parts: Parts) -> dict[str, FieldInfo]:
    """Return every setting's declaration. Where two parts declare one, the later holds."""
    return {name: field for part in parts for name, field in part.model_fields.items()}
