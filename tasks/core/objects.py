"""Sends a class or function that was passed in Python, such as one from a notebook's cell.

It is pickled with the values that it uses. Local modules go as files, unless what is in memory
differs from them: what was passed is what runs.
"""

import io
import marshal
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from metatransfer.errors import InputWarning, SettingError
from metatransfer.tasks.core.code import OWN_CODE, PICKLE, Code
from metatransfer.tasks.core.code_reader import MAX_TOTAL_BYTES, CodeReader
from metatransfer.tasks.core.inputs import locate_input
from metatransfer.tasks.core.libraries import is_library
from metatransfer.tasks.core.object_hash import GENERATORS, ObjectHasher, get_attribute, import_path
from metatransfer.tasks.core.private_package import MAIN, PrivatePackage

_passed: dict[str, Any] = {}
_CACHED_FUNCTION = type(lru_cache(len))


def name_object(value: Any, home: Path) -> str:
    """Return the reference to a class or function: by its library, by its file, or in `MAIN`."""
    name = value.__name__
    if not name.isidentifier():
        raise SettingError("A lambda has no name to store its results under. Define it with def.")
    module, inner = import_path(value) or (MAIN, "")
    if inner == name and is_library(module.partition(".")[0]):
        return f"{module}:{name}"
    if inner == name and (file := _shortest_path(sys.modules[module], home)):
        code = CodeReader(home).read_file(file, name)
        if _is_unchanged(value, PrivatePackage.open(code).import_first, name):
            return f"{file}:{name}"
    _passed[name] = None if value is getattr(sys.modules[MAIN], name, None) else value
    return f"{MAIN}:{name}"


def pack_object(name: str, reader: CodeReader) -> Code:
    """Return the code of the object that `name_object` has put in `MAIN`, or that is there."""
    value = _passed.get(name) or getattr(sys.modules[MAIN], name, None)
    if value is None:
        raise SettingError(f"{MAIN}:{name} is not defined here. In Python, pass {name} itself.")
    try:
        for opens_modules in (False, True):
            hasher = ObjectHasher(opens_modules)
            own_hash, imported = hasher.hash(value), reader.read_imports(sorted(hasher.imports))
            if not (changed := next(_find_changed(hasher.local, imported), None)):
                break
            message = (
                f"The module {changed} in memory is not what its file gives, and {name} runs as it "
                "is in memory. If you have edited the file, reload it and import its names again."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
        _Pickler(file := io.BytesIO(), hasher).dump((dict(hasher.lines), value))
    except (pickle.PickleError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise SettingError(
            f"{name} cannot be sent to the workers: {error}. Make that inside a method, or put "
            f"{name} in a file and name it as file.py:{name}."
        ) from error
    if file.tell() > MAX_TOTAL_BYTES:
        raise SettingError(
            f"{name} uses values beyond the limit of {MAX_TOTAL_BYTES >> 20} MB. Save them to a "
            "file, and name that in a setting of type Path."
        )
    _, *modules = imported.files.items()
    files = {name + PICKLE: file.getvalue(), **dict(modules)}
    return Code({**imported.parts, OWN_CODE: own_hash}, files, imported.paths)


def _shortest_path(module: ModuleType, home: Path) -> str | None:
    path = Path(getattr(module, "__file__", None) or "").resolve()
    if path.suffix != ".py" or not path.is_file():
        return None
    folders = filter(path.is_relative_to, (home.resolve(), Path.cwd()))
    names = (str(path.relative_to(folder)) for folder in folders)
    return next((name for name in names if locate_input(name, home).samefile(path)), str(path))


def _find_changed(local: Mapping[tuple[str, str], Any], imported: Code) -> Iterator[str]:
    """Yield the modules whose files do not give what is in memory."""
    package = PrivatePackage.open(imported, is_fresh=True)
    for (module, name), value in local.items():
        load = partial(package.import_module, module)
        if package.full_name(module) == module or not _is_unchanged(value, load, name):
            yield module


def _is_unchanged(value: Any, load: Callable[[], ModuleType], name: str) -> bool:
    """Tell whether `value` equals what the module that `load` runs has under that `name`."""
    try:
        loaded = get_attribute(load(), name)
        return ObjectHasher(True).hash(value) == ObjectHasher(True).hash(loaded)
    except (Exception, SystemExit):
        return False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles by value all that the `hasher` does not count by name."""

    def __init__(self, file: io.BytesIO, hasher: ObjectHasher) -> None:
        super().__init__(file)
        self._hasher = hasher

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file.
            return marshal.loads, (marshal.dumps(value),)
        if name := GENERATORS.get(id(value)):
            return resolve_name, (name,)
        if isinstance(value, cached_property):
            return cached_property, (value.func,), {"attrname": value.attrname}
        is_code = isinstance(value, type | FunctionType | ModuleType | _CACHED_FUNCTION)
        if not is_code or self._hasher.counts_by_name(value):
            return super().reducer_override(value)
        if isinstance(value, _CACHED_FUNCTION):
            return _add_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ModuleType):
            kept = vars(value).keys() - {"__builtins__", "__loader__", "__spec__"}
            return ModuleType, (value.__name__,), {name: vars(value)[name] for name in sorted(kept)}
        module = sys.modules.get(value.__module__, sys.modules[MAIN])
        cloudpickle.register_pickle_by_value(module)
        try:
            parts = super().reducer_override(value)
        finally:
            cloudpickle.unregister_pickle_by_value(module)
        if isinstance(value, FunctionType) or parts is NotImplemented or len(parts) < 3:
            return parts
        # With its id, cloudpickle would load a class by overwriting the user's own.
        make, (*arguments, _, extra), state, *rest = parts
        state[0].pop("__pydantic_parent_namespace__", None)
        return make, (*arguments, None, extra), state, *rest


def _add_cache(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    return lru_cache(**options)(function)
