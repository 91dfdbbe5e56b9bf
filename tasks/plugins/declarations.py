"""Checks of what a user's class declares, made as it is loaded."""

import inspect
import warnings
from difflib import get_close_matches
from typing import Any, get_args

from metatransfer.errors import InputWarning, SettingError
from metatransfer.tasks.core import public
from metatransfer.tasks.core.graph_data import VariableType
from metatransfer.tasks.core.loader import NAME
from metatransfer.tasks.core.settings import Settings, kind_of
from metatransfer.tasks.plugins.returns import describe

_MISSPELT = 0.87
"""Names that are this much alike differ by about one letter."""
_OPTIONS: dict[type, dict[str, tuple[object, ...]]] = {
    public.SCM: {"domain": ("scalars", "categories")},
    public.CPD: {"domain": ("scalars", "categories")},
    public.Method: {"domain": ("scalars", "categories", "vectors", None), "adapts": (True, False)},
    public.GraphLearner: {
        "interventions": ("ignored", "optional", "required"),
        "needs_targets": (True, False),
    },
    public.GraphSCM: {"observational": (True, False)},
}
_TRUTH: dict[type, tuple[str, ...]] = {
    public.Method: ("scm", "intervention"),
    public.GraphLearner: ("scm", "graph", "network", "reference"),
}
"""A method that declared one of these settings would be told the truth by it."""


def check_class(user_class: Any, base: Any) -> None:
    """Refuse a class that does not declare what its public `base` asks for."""
    name = user_class.__name__
    if missing := sorted(user_class.__abstractmethods__):
        raise SettingError(f"{name}.{missing[0]} is missing: it must define {', '.join(missing)}.")
    for attribute, options in _OPTIONS.get(base, {}).items():
        value = getattr(user_class, attribute)
        if not any(type(value) is type(option) and value == option for option in options):
            allowed = " or ".join(map(repr, options))
            raise SettingError(f"{name}.{attribute} must be {allowed}, not {value!r:.80}.")
    if not (isinstance(model := user_class.Settings, type) and issubclass(model, Settings)):
        raise SettingError(f"{name}.Settings must derive from metatransfer.Settings.")
    for setting, field in model.model_fields.items():
        if not NAME.fullmatch(setting) or field.is_required() or not kind_of(field.annotation):
            raise SettingError(
                f"The setting '{setting}' of {name} needs a lower-case name, a default, and "
                "one of the types bool, int, float, str, Literal, tuple or Path."
            )
        if setting in _TRUTH.get(base, ()):
            raise SettingError(
                f"The setting '{setting}' of {name} would tell it the truth, which a method may "
                "not see. Give it another name."
            )
    _check_methods(user_class, base)
    _warn_if_misspelt(user_class, base)


def _check_methods(user_class: Any, base: Any) -> None:
    """Refuse a method that cannot be called as that of `base` is."""
    optional = ["graph"] if base is public.GraphSCM else []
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


def _warn_if_misspelt(user_class: Any, base: Any) -> None:
    own = {name for each in user_class.__mro__ if each not in base.__mro__ for name in vars(each)}
    own = {name for name in own if not name.startswith("_")}
    for name in sorted(set(dir(base)) - {"settings", *public.RUN_ATTRIBUTES}):
        is_unset = inspect.getattr_static(user_class, name) is inspect.getattr_static(base, name)
        if is_unset and name not in own and (alike := get_close_matches(name, own, 1, _MISSPELT)):
            message = f"{user_class.__name__}.{alike[0]} has no meaning here. Did you mean {name}?"
            warnings.warn(message, InputWarning, stacklevel=2)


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
