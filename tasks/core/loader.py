"""From a reference, such as `file.py:Class`, to a class. Only what `install` is given is run."""

import ast
import importlib
import inspect
import pkgutil
import re
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from metatransfer.errors import SettingError
from metatransfer.names import closest_name
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.code_reader import CodeReader
from metatransfer.tasks.core.code_reader import read_source as read_source
from metatransfer.tasks.core.objects import name_object, pack_object
from metatransfer.tasks.core.private_package import MAIN, PrivatePackage
from metatransfer.tasks.core.public import BASES
from metatransfer.tasks.core.settings import Values

NAME = re.compile(r"[a-z][a-z0-9_]*")
"""The valid names of a setting or a measure."""
_REFERENCE = re.compile(r"(?P<file>.+\.py|[^\W\d]\w*(\.[^\W\d]\w*)*):(?P<name>\w+)")
_MAKE_ADAPTER = "metatransfer.tasks.plugins.adapters:make_adapter"


class _Installed(NamedTuple):
    code: Code
    private: Values | None
    package: str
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
    if not (known and known[:2] == (code, private) and known.package in sys.modules):
        _installed[reference] = _load(reference, code, private)


def _load(reference: str, code: Code, private: Values | None, is_fresh: bool = False) -> _Installed:
    place, _, name = reference.rpartition(":")
    package = PrivatePackage.open(code, Path(place).parent, is_fresh)
    defined = _run_package(package, place)
    if callable(defined.get(name)) and not isinstance(defined[name], type):
        return _Installed(code, private, package.name, defined[name])
    own = {k: v for k, v in defined.items() if isinstance(v, type) and v not in BASES}
    classes = [key for key, value in own.items() if issubclass(value, tuple(BASES))]
    if name not in classes:
        others = [key for key, value in defined.items() if inspect.isfunction(value)]
        known = classes if classes and not name.islower() else classes + others
        hint = f" Did you mean '{closest_name(name, known)}'?" if known else ""
        raise SettingError(
            f"{place} has no class '{name}' that derives from metatransfer.SCM, CPD, Method, "
            f"GraphLearner, GraphSCM or Task, and no such function.{hint}"
        )
    adapter = pkgutil.resolve_name(_MAKE_ADAPTER)(defined[name], private)
    return _Installed(code, private, package.name, adapter)


def _run_package(package: PrivatePackage, place: str) -> dict[str, Any]:
    """Return what the first file defines. An error is shown from the user's first line on."""
    try:
        return vars(package.import_first())
    except (Exception, SystemExit) as error:
        details = traceback.TracebackException.from_exception(error)
        ours = ("<frozen importlib", importlib.__file__, ast.__file__, str(Path(__file__).parent))
        details.stack[:] = [each for each in details.stack if not each.filename.startswith(ours)]
        lines = "".join(details.format()).rstrip()
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        raise SettingError(f"{place} cannot be loaded: {summary}\n{lines}") from error


def installed(reference: str) -> Any:
    """Return a user's function, or the adapter of a user's class."""
    if reference not in _installed:
        raise SettingError(f"{reference} has not been loaded. Name it in the study file.")
    return _installed[reference].loaded


def reload_adapter(reference: str) -> Any:
    """Load a class's adapter afresh, as in a new process, with no state from past use."""
    code, private, *_ = _installed[reference]
    return _load(reference, code, private, is_fresh=True).loaded
