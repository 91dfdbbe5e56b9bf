"""Checks of what a user's class declares, which several adapters share."""

import inspect
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args

from metatransfer.errors import InputWarning, SettingError
from metatransfer.tasks.core.graph_data import VariableType
from metatransfer.tasks.plugins.returns import describe

_MISSPELT = 0.87
"""Names that are this much alike differ by about one letter."""


def check_methods(user_class: Any, base: Any, *optional: str) -> None:
    """Refuse a method that cannot be called as that of `base` is, and warn of a misspelt name."""
    for name in ("__init__", *sorted(base.__abstractmethods__), *optional):
        what, method = f"{user_class.__name__}.{name}", getattr(user_class, name)
        if not callable(method):
            raise SettingError(f"{what} must be a method, and it is {describe(method)}.")
        expected = list(inspect.signature(getattr(base, name)).parameters)
        given = inspect.signature(method, follow_wrapped=False)
        static = inspect.getattr_static(user_class, name)
        try:
            given.bind(*expected[isinstance(static, staticmethod | classmethod) :])
        except TypeError:
            raise SettingError(
                f"{what} must take ({', '.join(expected)}), and it takes "
                f"({', '.join(given.parameters)})."
            ) from None
    for first in list(inspect.signature(user_class.__init__).parameters.values())[1:2]:
        if isinstance(first.default, int | float | str):
            raise SettingError(
                f"{user_class.__name__}.__init__ must take (self, settings), and it takes {first}. "
                "Declare that in a nested `class Settings(metatransfer.Settings)`."
            )
    _warn_if_misspelt(user_class, base)


def _warn_if_misspelt(user_class: Any, base: Any) -> None:
    own = {name for each in user_class.__mro__ if each not in base.__mro__ for name in vars(each)}
    own = {name for name in own if not name.startswith("_")}
    for name in sorted(set(dir(base)) - {"settings"}):
        is_unset = inspect.getattr_static(user_class, name) is inspect.getattr_static(base, name)
        if is_unset and (alike := get_close_matches(name, own, 1, _MISSPELT)):
            message = f"{user_class.__name__}.{alike[0]} has no meaning here. Did you mean {name}?"
            warnings.warn(message, InputWarning, stacklevel=2)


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
        raise SettingError(
            f"{user_class.__name__}.{attribute} must be {allowed}, not {value!r:.80}."
        )


def variable_types_of(user_class: Any) -> tuple[VariableType, ...]:
    """Return the declared types, in a fixed order. A single one need not be in a tuple."""
    declared = user_class.variable_types
    names = declared if isinstance(declared, tuple | list | set | frozenset) else [declared]
    types = tuple(name for name in get_args(VariableType) if name in names)
    if not types or len(types) < len(names):
        raise SettingError(
            f"{user_class.__name__}.variable_types must hold 'continuous', 'categorical' or both, "
            f"not {declared!r:.80}."
        )
    return types
