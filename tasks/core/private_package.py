"""Runs a user's files from their bytes, as the modules of a package that nothing else imports.

Each module's `import` looks among those files first. So two classes may each have a `utils.py`,
and neither the disk nor the modules that the process has imported make any difference.
"""

import builtins
import importlib
import linecache
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self

from metatransfer.tasks.core.code import PICKLE, Code, module_name
from metatransfer.tasks.core.libraries import is_library
from metatransfer.tasks.core.settings import digest

PREFIX = "_metatransfer_"


class PrivatePackage:
    """Holds the files of one `Code`, and imports them.

    Attributes:
        name: It follows from where the first file lies, so that pickles outlive a new comment.
        first: The name of the first file.
        builtins: Those of its modules, which have its own `__import__`.
    """

    _open: ClassVar[dict[str, Self]] = {}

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

    @classmethod
    def open(cls, code: Code, file: str = "", is_fresh: bool = False) -> Self:
        """Return the package of `code`, in place of any earlier version of it.

        Args:
            file: Where the first file is taken to lie, if `code` does not say.
            is_fresh: Whether to give a separate package, none of whose modules has been run.
        """
        first = next(iter(code.files))
        path = Path(code.paths.get(first) or file or first).absolute()
        root = path.parents[min(first.count("/"), len(path.parents) - 1)]
        paths = {each: str(root / each) for each in code.files} | {first: str(path), **code.paths}
        name = PREFIX + digest(
            first, code.identity if first.endswith(PICKLE) else str(path), is_fresh
        )
        known = cls._open.get(name)
        if is_fresh or not known or (known.files, known.paths) != (code.files, paths):
            for module in [each for each in list(sys.modules) if each.startswith(name)]:
                del sys.modules[module]
            cls._open[name] = cls(name, code.files, paths)
        if cls not in sys.meta_path:
            sys.meta_path.insert(0, cls)
        return cls._open[name]

    @property
    def is_open(self) -> bool:
        """Tell whether no other version of the files has taken this one's place."""
        return self._open[self.name] is self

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
        if (file := package._modules.get(name)) and not file.endswith(PICKLE):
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
        self._source, self._builtins = package.files[file], package.builtins

    def exec_module(self, module: ModuleType) -> None:
        code = compile(self._source, self.path, "exec", dont_inherit=True)
        # Tracebacks then show these lines, also if the file is edited or this node lacks it.
        lines = decode_source(self._source).splitlines(True)
        linecache.cache[self.path] = len(self._source), None, lines, self.path
        vars(module)["__builtins__"] = self._builtins
        exec(code, vars(module))
