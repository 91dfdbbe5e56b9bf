"""From `path/to/file.py:Class` to a class. Only source that was handed to `install` is ever run."""

import inspect
import linecache
import pkgutil
import re
import sys
import traceback
from functools import cache, lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import create_model

from metatransfer.errors import SettingError
from metatransfer.names import closest_name
from metatransfer.tasks.core import public
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.inputs import fingerprint
from metatransfer.tasks.core.settings import Settings, Values, kind_of

MAX_BYTES = 2**20
NAME = re.compile(r"[a-z][a-z0-9_]*")
"""The valid names of a setting or a measure."""
_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
_ADAPTERS = {
    public.SCM: "metatransfer.tasks.plugins.scm:SCMAdapter",
    public.CPD: "metatransfer.tasks.plugins.cpd:CPDAdapter",
    public.Method: "metatransfer.tasks.plugins.method:MethodAdapter",
    public.GraphLearner: "metatransfer.tasks.plugins.graph_learner:GraphLearnerAdapter",
    public.GraphSCM: "metatransfer.tasks.plugins.graph_scm:GraphSCMAdapter",
    public.Task: "metatransfer.tasks.plugins.task:TaskAdapter",
}
_installed: dict[str, Any] = {}
_sources: dict[str, tuple[bytes, Values | None]] = {}


def split_reference(reference: object) -> tuple[str, str] | None:
    """Split `file.py:Class` into the file and the class name. Anything else gives None."""
    match = _REFERENCE.fullmatch(reference) if isinstance(reference, str) else None
    return (match["file"], match["name"]) if match else None


def as_reference(value: Any) -> Any:
    """Return the reference that loads a class or a function. Any other value stays as it is."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return value
    if not value.__name__.isidentifier():
        raise SettingError("A lambda has no name to store its results under. Define it with def.")
    return f"{inspect.getfile(value)}:{value.__name__}"


def read_source(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingError(f"{path} is over the limit of 1 MB for a file of code.")
        return path.read_bytes()
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from error


def install(reference: str, code: Code, private: Values | None = None) -> None:
    """Execute `source`, and register its class under `reference` in this process.

    Args:
        private: Values for some of the class's settings, which are then no settings of a run.
    """
    file, _, name = reference.rpartition(":")
    source = next(iter(code.files.values()))
    defined = vars(_load_module(file, source))
    if callable(defined.get(name)) and not isinstance(defined[name], type):
        _installed[reference] = defined[name]
        return
    classes: dict[str, Any] = {
        key: value
        for key, value in defined.items()
        if isinstance(value, type)
        and issubclass(value, tuple(_ADAPTERS))
        and value not in _ADAPTERS
    }
    if name not in classes:
        hint = f" Did you mean '{closest_name(name, classes)}'?" if classes else ""
        raise SettingError(
            f"{file} has no class '{name}' that derives from metatransfer.SCM, CPD, Method, "
            f"GraphLearner, GraphSCM or Task.{hint}"
        )
    _installed[reference] = _make_adapter(_hide_settings(classes[name], private))
    _sources[reference] = source, private


def installed(reference: str) -> Any:
    """Return a user's function, or the adapter of a user's class."""
    if reference not in _installed:
        raise SettingError(f"{reference} has not been loaded. Name it in the study file.")
    return _installed[reference]


def public_base(user_class: type) -> Any:
    """Return the public class that a user's class derives from."""
    return next(base for base in _ADAPTERS if issubclass(user_class, base))


def reload_adapter(reference: str) -> Any:
    """Load a class's adapter afresh, as in a new process, with no state from past use."""
    file, _, name = reference.rpartition(":")
    source, private = _sources[reference]
    module = _load_module.__wrapped__(file, source)
    return _make_adapter.__wrapped__(_hide_settings(getattr(module, name), private))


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
    return type("Settings", models, {})


@lru_cache(maxsize=256)
def _load_module(file: str, source: bytes) -> ModuleType:
    """Execute `source` as a module. It is named by a hash, so the file may be called anything."""
    module = ModuleType(f"_metatransfer_{fingerprint(file.encode() + source)}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    try:
        # Tracebacks then show these lines on nodes that do not have the file.
        linecache.cache[file] = len(source), None, decode_source(source).splitlines(True), file
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        user_frames = error.__traceback__.tb_next if error.__traceback__ else None
        lines = traceback.format_exception(type(error), error, user_frames)
        raise SettingError(f"{file} cannot be loaded:\n{''.join(lines).rstrip()}") from error
    return module


@cache
def _make_adapter(user_class: Any) -> Any:
    """Validate a user's class, and make an adapter subclass that wraps it."""
    name = user_class.__name__
    if inspect.isabstract(user_class):
        missing = ", ".join(sorted(user_class.__abstractmethods__))
        raise SettingError(f"{name} must define {missing}.")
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
                "one of the types bool, int, float, str or Literal."
            )
    adapter = pkgutil.resolve_name(_ADAPTERS[public_base(user_class)])
    return type(name, (adapter,), {"user_class": user_class, **adapter.declarations(user_class)})
