"""Runs a user's files from their bytes, as the modules of a package that nothing else imports.

Each module's `import` looks among those files first. So two classes may each have a `utils.py`,
and neither the disk nor the modules that the process has imported make any difference.
"""

import ast
import builtins
import importlib
import io
import linecache
import pickle
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

from metatransfer.tasks.core.code import PICKLE, Code, module_name
from metatransfer.tasks.core.inputs import locate_copy
from metatransfer.tasks.core.libraries import is_library
from metatransfer.tasks.core.settings import digest

PREFIX = "_metatransfer_"
MAIN = "__main__"
"""What stands for the module in the reference to an object that no file defines."""


class PrivatePackage:
    """Holds the files of one `Code`, and imports them.

    Attributes:
        name: It follows from where the first file lies, so that a checkpoint outlives a comment.
            Within one process each version has its own, since joblib's workers keep their modules.
        first: The name of the first file.
        builtins: Those of its modules, which have its own `__import__`.
    """

    _open: ClassVar[dict[str, "PrivatePackage"]] = {}

    def __init__(self, name: str, files: Mapping[str, bytes], paths: Mapping[str, str]) -> None:
        self.name, self.files, self.paths, self.first = name, files, paths, next(iter(files))
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._modules = {f"{name}.{module_name(file)}": file for file in files}
        self._top_names = {module_name(file).partition(".")[0] for file in files}
        if "/" not in self.first and is_library(module_name(self.first)):
            self._top_names.remove(module_name(self.first))  # gies.py may well `import gies`.
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            __getattr__=importlib.__getattribute__, import_module=self.import_module
        )
        self._open[name] = self
        if PrivatePackage not in sys.meta_path:
            sys.meta_path.insert(0, PrivatePackage)

    @classmethod
    def open(cls, code: Code, folder: Path = Path(), is_fresh: bool = False) -> "PrivatePackage":
        """Return the package of `code`, in place of any earlier version of it.

        Args:
            folder: Where the files are taken to lie, if `code` does not say.
            is_fresh: Whether to give a separate package, none of whose modules has been run.
        """
        paths = {each: str((folder / each).absolute()) for each in code.files} | dict(code.paths)
        first = next(iter(paths))
        origin = code.identity if first.endswith(PICKLE) else paths[first]
        place = PREFIX + digest(first, origin, is_fresh)
        versions = [each for name, each in cls._open.items() if name.startswith(place)]
        if not is_fresh and [(v.files, v.paths) for v in versions[-1:]] == [(code.files, paths)]:
            return versions[-1]
        for module in [each for each in list(sys.modules) if each.startswith(place)]:
            del sys.modules[module]
        package = cls(f"{place}{len(versions)}", dict(code.files), paths)
        package._share()
        return package

    def _share(self) -> None:
        """Put a module on Python's path that opens this package in a process such as joblib's."""
        opening = f"PrivatePackage(*{(self.name, self.files, self.paths)!a})"
        with suppress(OSError):
            module = locate_copy(f"{self.name}.py")
            module.write_text(f"from {__name__} import PrivatePackage\n__path__ = []\n{opening}")
            if str(module.parent) not in sys.path:
                sys.path.append(str(module.parent))

    def full_name(self, module: str) -> str:
        """Return the name in `sys.modules` of what the user's code imports as `module`."""
        return f"{self.name}.{module}" if module.partition(".")[0] in self._top_names else module

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self.full_name(name), package and self.full_name(package))

    def import_first(self) -> ModuleType:
        return importlib.import_module(f"{self.name}.{module_name(self.first)}")

    @classmethod
    def find_spec(cls, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """Find a module of an open package, for Python's import system."""
        if not (package := cls._open.get(name.partition(".")[0])):
            return None
        if file := package._modules.get(name):
            loader = _Loader(name, package, file)
            return spec_from_file_location(name, loader.path, loader=loader)
        is_folder = any(f"{each}.".startswith(f"{name}.") for each in package._modules)
        return ModuleSpec(name, None, is_package=True) if is_folder else None

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level or self.full_name(name) == name:
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._importlib if module is importlib else module
        module = builtins.__import__(self.full_name(name), globals, locals, fromlist)
        return module if fromlist else self.import_module(name.partition(".")[0])


class _Loader(SourceFileLoader):
    def __init__(self, name: str, package: PrivatePackage, file: str) -> None:
        super().__init__(name, package.paths[file])
        self._package, self._file = package, file

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._package.builtins
        if self._file.endswith(PICKLE):
            _Unpickler(self._package).load_into(module)
            return
        source = self._package.files[self._file]
        tree = ast.parse(source, self.path)
        # Numba's cache on disk would keep compiled code after an edit of what that calls or reads.
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("jit", "vectorize")):
                node.keywords = [each for each in node.keywords if each.arg != "cache"]
        # Tracebacks then show these lines, also if the file is edited or this node lacks it.
        linecache.cache[self.path] = 0, None, decode_source(source).splitlines(True), self.path
        exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))


class _Unpickler(pickle.Unpickler):
    """Takes local modules from a package, and makes functions that import them from there too."""

    def __init__(self, package: PrivatePackage) -> None:
        super().__init__(io.BytesIO(package.files[package.first]))
        self._package = package
        self._functions: list[FunctionType] = []

    def load_into(self, module: ModuleType) -> None:
        """Define the pickled object in `module`, with the classes and functions that it uses."""
        sources, value = self.load()
        for file, lines in sources.items():
            lines = dict(enumerate(linecache.getlines(file), 1)) | lines  # One cell may define two.
            text = [lines.get(number + 1, "\n") for number in range(max(lines))]
            linecache.cache[file] = 0, None, text, file
        for function in self._functions:
            function.__globals__["__builtins__"] = self._package.builtins
        value.__qualname__ = self._package.first.removesuffix(PICKLE)
        for each in (*self.memo.copy().values(), value):
            if each is value or (isinstance(each, type | FunctionType) and each.__module__ == MAIN):
                # A pickle, such as a checkpoint, can then name it as it names what a file defines.
                each.__module__ = module.__name__
                setattr(module, each.__qualname__, each)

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
        self._functions.append(FunctionType(code, namespace, *rest))
        return self._functions[-1]
