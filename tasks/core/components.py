"""What all components have in common: a revision, and a registry in which a setting finds them."""

import pkgutil
import reprlib
from functools import cache
from typing import ClassVar, Generic, TypeVar

from metatransfer.errors import SettingError
from metatransfer.names import canonical_name, suggest
from metatransfer.tasks.core import loader, public
from metatransfer.tasks.core.settings import Values

_imported = cache(pkgutil.resolve_name)
_USES = {
    public.SCM: "task: direction or adaptation",
    public.Method: "task: direction",
    public.GraphSCM: "task: graph or observational",
    public.GraphLearner: "task: graph or observational",
}


class Versioned:
    """The base of every task, SCM, CPD and method, which says what version of it this is.

    Attributes:
        revision: Raise it when the same settings give other results. Each cell is stored with
            its components' revisions, and `run` computes it again if one has changed.
    """

    revision: ClassVar[int] = 1


T = TypeVar("T", bound=Versioned)


class Registry(Generic[T]):
    """The classes that one setting chooses between. The first is the default.

    With a `user_base`, the setting may also name a subclass of it, as `path/to/file.py:Class`.
    """

    def __init__(self, setting: str, user_base: type | None = None, **paths: str) -> None:
        self.setting = setting
        self.user_base = user_base
        self.paths = paths

    def choose(self, settings: Values, default: str | None = None) -> str:
        """Return the name that `settings` select."""
        value = settings.get(self.setting, default or next(iter(self.paths)))
        name = canonical_name(str(value))
        if name in self.paths:
            return name
        if ".py" in name or ":" in name:
            return self._check_reference(str(value))
        raise SettingError(
            f"{self.setting}: there is no {reprlib.repr(value)}. {suggest(name, self.paths)}"
        )

    def load(self, settings: Values) -> type[T]:
        """Return the class that `settings` select."""
        name = self.choose(settings)
        path = self.paths.get(name)
        return _imported(path) if path else loader.installed(name)

    def _check_reference(self, reference: str) -> str:
        if not self.user_base:
            raise SettingError(
                f"{self.setting}: here it must be one of {', '.join(self.paths)}. Your own class "
                "can be a task, the scm or cpd of the tasks direction and adaptation, the method "
                "of the task direction, or the scm or method of the tasks graph and observational."
            )
        if not loader.split_reference(reference):
            raise SettingError(
                f"{self.setting}: name your class as path/to/file.py:Class or package.module:Class."
            )
        adapter = loader.installed(reference)
        if adapter.setting != self.setting:
            raise SettingError(f"{self.setting}: {reference} belongs under {adapter.setting}.")
        base = adapter.user_base
        if base is not self.user_base:
            raise SettingError(
                f"{self.setting}: {reference} is a metatransfer.{base.__name__}, and here a "
                f"metatransfer.{self.user_base.__name__} is needed. Yours goes with {_USES[base]}."
            )
        return reference
