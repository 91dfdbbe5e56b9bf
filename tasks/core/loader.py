"""From a reference, such as `file.py:Class`, to a class. Only what `install` is given is run."""

import importlib
import inspect
import pkgutil
import re
import traceback
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import create_model

from metatransfer.errors import SettingError
from metatransfer.names import closest_name
from metatransfer.tasks.core import public
from metatransfer.tasks.core.code import PICKLE, Code
from metatransfer.tasks.core.code_reader import CodeReader
from metatransfer.tasks.core.code_reader import read_source as read_source
from metatransfer.tasks.core.objects import MAIN, name_object, pack_object, unpack_object
from metatransfer.tasks.core.private_package import PrivatePackage
from metatransfer.tasks.core.settings import Settings, Values, kind_of

NAME = re.compile(r"[a-z][a-z0-9_]*")
"""The valid names of a setting or a measure."""
_REFERENCE = re.compile(r"(?P<file>.+\.py|[^\W\d]\w*(\.[^\W\d]\w*)*):(?P<name>\w+)")
_ADAPTERS = {
    public.SCM: "metatransfer.tasks.plugins.scm:SCMAdapter",
    public.CPD: "metatransfer.tasks.plugins.cpd:CPDAdapter",
    public.Method: "metatransfer.tasks.plugins.method:MethodAdapter",
    public.GraphLearner: "metatransfer.tasks.plugins.graph_learner:GraphLearnerAdapter",
    public.GraphSCM: "metatransfer.tasks.plugins.graph_scm:GraphSCMAdapter",
    public.Task: "metatransfer.tasks.plugins.task:TaskAdapter",
}


class _Installed(NamedTuple):
    code: Code
    private: Values | None
    package: PrivatePackage
    loaded: Any


_installed: dict[str, _Installed] = {}


def split_reference(reference: object) -> tuple[str, str] | None:
    """Split `file.py:Class` or `package.module:Class` at the colon. Anything else gives None."""
    match = _REFERENCE.fullmatch(reference) if isinstance(reference, str) else None
    return (match["file"], match["name"]) if match else None


def as_reference(value: Any, home: Path = Path()) -> Any:
    """Return the reference that loads a class or a function, for a study in the folder `home`.

    Any other value stays as it is.
    """
    return name_object(value, home) if callable(value) and hasattr(value, "__name__") else value


def read_code(reference: str, reader: CodeReader) -> Code:
    """Gather the code that a reference names."""
    place, _, name = reference.rpartition(":")
    if place.endswith(".py"):
        return reader.read_file(place, name)
    return pack_object(name, reader) if place == MAIN else reader.read_module(place, name)


def install(reference: str, code: Code, private: Values | None = None) -> None:
    """Execute `code`, and register its class or function under `reference` in this process.

    Args:
        private: Values for some of the class's settings, which are then no settings of a run.
    """
    known = _installed.get(reference)
    if not (known and (known.code, known.private) == (code, private) and known.package.is_open):
        _installed[reference] = _load(reference, code, private)


def _load(reference: str, code: Code, private: Values | None, is_fresh: bool = False) -> _Installed:
    place, _, name = reference.rpartition(":")
    package = PrivatePackage.open(code, place if place.endswith(".py") else "", is_fresh)
    defined = _run_package(package, place)
    if callable(defined.get(name)) and not isinstance(defined[name], type):
        return _Installed(code, private, package, defined[name])
    classes: dict[str, Any] = {
        key: value
        for key, value in defined.items()
        if isinstance(value, type)
        and issubclass(value, tuple(_ADAPTERS))
        and value not in _ADAPTERS
    }
    if name not in classes:
        others = [key for key, value in defined.items() if inspect.isfunction(value)]
        known = [*classes] if classes and not name.islower() else [*classes, *others]
        hint = f" Did you mean '{closest_name(name, known)}'?" if known else ""
        raise SettingError(
            f"{place} has no class '{name}' that derives from metatransfer.SCM, CPD, Method, "
            f"GraphLearner, GraphSCM or Task, and no such function.{hint}"
        )
    return _Installed(code, private, package, _make_adapter(_hide_settings(classes[name], private)))


def _run_package(package: PrivatePackage, place: str) -> dict[str, Any]:
    """Return what the first file defines. An error is shown from the user's first line on."""
    try:
        is_pickled = package.first.endswith(PICKLE)
        return vars(unpack_object(package) if is_pickled else package.import_first())
    except (Exception, SystemExit) as error:
        details = traceback.TracebackException.from_exception(error)
        ours = ("<frozen importlib", importlib.__file__, str(Path(__file__).parent))
        details.stack[:] = [each for each in details.stack if not each.filename.startswith(ours)]
        lines = "".join(details.format()).rstrip()
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        raise SettingError(f"{place} cannot be loaded: {summary}\n{lines}") from error


def installed(reference: str) -> Any:
    """Return a user's function, or the adapter of a user's class."""
    if reference not in _installed:
        raise SettingError(f"{reference} has not been loaded. Name it in the study file.")
    return _installed[reference].loaded


def public_base(user_class: type) -> Any:
    """Return the public class that a user's class derives from."""
    return next(base for base in _ADAPTERS if issubclass(user_class, base))


def reload_adapter(reference: str) -> Any:
    """Load a class's adapter afresh, as in a new process, with no state from past use."""
    code, private, *_ = _installed[reference]
    return _load(reference, code, private, is_fresh=True).loaded


def _hide_settings(user_class: Any, private: Values | None) -> Any:
    """Return a subclass that declares none of the `private` settings, and yet gets their values."""
    if not private:
        return user_class
    own = user_class.Settings
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in own.model_fields.items()
        if name not in private
    }

    def initialise(self: Any, settings: Settings) -> None:
        model = _join_settings(own, type(settings))
        user_class.__init__(self, model.of({**settings.model_dump(), **private}))

    visible = create_model("Settings", __base__=Settings, **fields)
    return type(user_class.__name__, (user_class,), {"Settings": visible, "__init__": initialise})


@cache
def _join_settings(*models: type[Settings]) -> Any:
    """Join models. A `@dataclass` on one has given it an `__init__` that pydantic must not call."""
    return type("Settings", models, {"__init__": Settings.__init__})


@cache
def _make_adapter(user_class: Any) -> Any:
    """Validate a user's class, and make an adapter subclass that wraps it."""
    name = user_class.__name__
    if inspect.isabstract(user_class):
        missing = sorted(user_class.__abstractmethods__)
        raise SettingError(f"{name}.{missing[0]} is missing: it must define {', '.join(missing)}.")
    domains: tuple[str | None, ...] = ("scalars", "categories")
    if issubclass(user_class, public.Method):
        domains += ("vectors", None)
    is_for_graphs = issubclass(user_class, public.GraphLearner | public.GraphSCM)
    if not is_for_graphs and getattr(user_class, "domain", "scalars") not in domains:
        raise SettingError(f"{name}.domain must be {' or '.join(map(repr, domains))}.")
    model = user_class.Settings
    if not (isinstance(model, type) and issubclass(model, Settings)):
        raise SettingError(f"{name}.Settings must derive from metatransfer.Settings.")
    for setting, field in model.model_fields.items():
        if not NAME.fullmatch(setting) or field.is_required() or not kind_of(field.annotation):
            raise SettingError(
                f"The setting '{setting}' of {name} needs a lower-case name, a default, and "
                "one of the types bool, int, float, str, Literal, tuple or Path."
            )
    adapter = pkgutil.resolve_name(_ADAPTERS[public_base(user_class)])
    return type(name, (adapter,), {"user_class": user_class, **adapter.declarations(user_class)})
