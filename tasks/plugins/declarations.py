"""Checks of what a user's class declares, which several adapters share."""

from collections.abc import Iterable
from typing import Any, get_args

from metatransfer.errors import SettingError
from metatransfer.tasks.core.graph_data import VariableType


def refuse_truth(user_class: Any, settings: Iterable[str]) -> None:
    """Refuse a method that declares one of `settings`, since it would be told the truth by it."""
    for setting in settings:
        if setting in user_class.Settings.model_fields:
            raise SettingError(
                f"The setting '{setting}' of {user_class.__name__} would tell it the truth, which "
                "a method may not see. Give it another name."
            )


def require_option(user_class: Any, attribute: str, *options: object) -> None:
    value = getattr(user_class, attribute)
    if not any(type(value) is type(option) and value == option for option in options):
        allowed = " or ".join(map(repr, options))
        raise SettingError(f"{user_class.__name__}.{attribute} must be {allowed}.")


def variable_types_of(user_class: Any) -> tuple[VariableType, ...]:
    """Return the declared types, in a fixed order. A single one need not be in a tuple."""
    declared = user_class.variable_types
    names = declared if isinstance(declared, tuple | list | set | frozenset) else [declared]
    types = tuple(name for name in get_args(VariableType) if name in names)
    if not types or len(types) < len(names):
        raise SettingError(
            f"{user_class.__name__}.variable_types must hold 'continuous', 'categorical' or both."
        )
    return types
