"""Sends a class or function that was passed in Python, such as one from a notebook's cell.

It is pickled with the values that it uses. Local modules go as files, unless what is in memory
differs from them: what was passed is what runs.
"""

import io
import linecache
import marshal
import pickle
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from metatransfer.errors import InputWarning, SettingError
from metatransfer.tasks.core.code import OWN_CODE, PICKLE, Code
from metatransfer.tasks.core.code_reader import MAX_TOTAL_BYTES, CodeReader
from metatransfer.tasks.core.inputs import locate_input
from metatransfer.tasks.core.libraries import is_library
from metatransfer.tasks.core.object_hash import ObjectHasher, get_attribute, import_path
from metatransfer.tasks.core.private_package import PrivatePackage

MAIN = "__main__"
"""What stands for the module in the reference to an object that no file defines."""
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
        if _is_unchanged(value, lambda: getattr(PrivatePackage.open(code).import_first(), name)):
            return f"{file}:{name}"
    _passed[name] = None if value is getattr(sys.modules[MAIN], name, None) else value
    return f"{MAIN}:{name}"


def pack_object(name: str, reader: CodeReader) -> Code:
    """Return the code of the object that `name_object` has put in `MAIN`, or that is there."""
    value = _passed.get(name) or getattr(sys.modules[MAIN], name, None)
    if value is None:
        raise SettingError(f"{MAIN}:{name} is not defined here. In Python, pass {name} itself.")
    try:
        hasher = ObjectHasher(opens_modules=False)
        own_hash, imported = hasher.hash(value), reader.read_imports(sorted(hasher.imports))
        if changed := _find_changed(hasher.local, imported):
            message = (
                f"The module {changed} in memory is not what its file gives, and {name} runs as it "
                "is in memory. If you have edited the file, reload it and import its names again."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
            hasher = ObjectHasher(opens_modules=True)
            own_hash, imported = hasher.hash(value), reader.read_imports(sorted(hasher.imports))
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


def unpack_object(package: PrivatePackage) -> ModuleType:
    """Return a module that holds a copy of the object which is the package's first file."""
    module, name = package.import_first(), package.first.removesuffix(PICKLE)
    if hasattr(module, name):
        return module
    unpickler = _Unpickler(package)
    sources, value = unpickler.load()
    for file, lines in sources.items():
        text = [lines.get(number + 1, "\n") for number in range(max(lines))]
        linecache.cache.setdefault(file, (0, None, text, file))
    for function in unpickler.functions:
        function.__globals__["__builtins__"] = package.builtins
    for each in (*unpickler.memo.copy().values(), value):
        if each is value or (isinstance(each, type | FunctionType) and each.__module__ == MAIN):
            # A checkpoint can then name it, as it names what a file defines.
            each.__module__ = module.__name__
            setattr(module, each.__qualname__, each)
    value.__qualname__ = name
    setattr(module, name, value)
    return module


def _shortest_path(module: ModuleType, home: Path) -> str | None:
    path = Path(getattr(module, "__file__", None) or "").resolve()
    if path.suffix != ".py" or not path.is_file():
        return None
    folders = filter(path.is_relative_to, (home.resolve(), Path.cwd()))
    names = (str(path.relative_to(folder)) for folder in folders)
    return next((name for name in names if locate_input(name, home).samefile(path)), str(path))


def _find_changed(local: Mapping[tuple[str, str], Any], imported: Code) -> str | None:
    """Name a module whose file does not give what is in memory."""
    package = PrivatePackage.open(imported, is_fresh=True)
    for (module, name), value in local.items():

        def load(module: str = module, name: str = name) -> Any:
            return get_attribute(package.import_module(module), name)

        if package.full_name(module) == module or not _is_unchanged(value, load):
            return module
    return None


def _is_unchanged(value: Any, load: Callable[[], Any]) -> bool:
    try:
        return ObjectHasher(True).hash(value) == ObjectHasher(True).hash(load())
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


class _Unpickler(pickle.Unpickler):
    """Takes local modules from a package, and makes functions that import them from there too."""

    def __init__(self, package: PrivatePackage) -> None:
        super().__init__(io.BytesIO(package.files[package.first]))
        self._package = package
        self.functions: list[FunctionType] = []

    def find_class(self, module: str, name: str) -> Any:
        if module == MAIN:
            raise pickle.UnpicklingError(f"{name} cannot be sent to the workers. Put it in a file.")
        own = {"subimport": self._package.import_module, "_make_function": self._make_function}
        if module.startswith("cloudpickle") and name in own:
            return own[name]
        return super().find_class(self._package.full_name(module), name)

    def _make_function(self, code: CodeType, namespace: dict[str, Any], *rest: Any) -> FunctionType:
        namespace["__builtins__"] = self._package.builtins
        namespace["__package__"] = self._package.full_name(namespace.get("__package__") or "")
        self.functions.append(FunctionType(code, namespace, *rest))
        return self.functions[-1]
