"""Makes the adapter that fits a user's class to the contract of the built-in ones."""

import pkgutil
from functools import cache
from typing import Any

from pydantic import create_model

from metatransfer.tasks.core.public import BASES
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.plugins.declarations import check_class


def make_adapter(user_class: Any, private: Values | None) -> Any:
    """Return the adapter of a class, whose `private` settings are then no settings of a run."""
    base = next(base for base in BASES if issubclass(user_class, base))
    check_class(user_class, base)
    user_class = _hide_settings(user_class, private) if private else user_class
    adapter = pkgutil.resolve_name(f"{__package__}.{BASES[base]}:{base.__name__}Adapter")
    # Each adapter's `declarations` gives the class attributes that follow from the user's class.
    attributes = {"user_class": user_class, "user_base": base, **adapter.declarations(user_class)}
    return type(user_class.__name__, (adapter,), attributes)


@cache
def join_settings(*models: type[Settings]) -> type[Settings]:
    """Return one model with the settings of all. An SCM's draws depend on each of them."""
    bases = tuple(model for model in models if model is not Settings) or (Settings,)
    # A `@dataclass` on a model has given it an `__init__` that pydantic must not call.
    return type("Settings", bases, {"draws_depend_on": None, "__init__": Settings.__init__})


def _hide_settings(user_class: Any, private: Values) -> Any:
    """Return a subclass that declares none of the `private` settings, and yet gets their values."""
    own = user_class.Settings
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in own.model_fields.items()
        if name not in private
    }

    def initialise(self: Any, settings: Settings) -> None:
        model = join_settings(own, type(settings))
        user_class.__init__(self, model.of({**settings.model_dump(), **private}))

    visible = create_model("Settings", __base__=Settings, **fields)
    return type(user_class.__name__, (user_class,), {"Settings": visible, "__init__": initialise})
