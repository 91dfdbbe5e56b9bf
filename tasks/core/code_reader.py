"""Reads a user's file with the local modules that it imports, and works out its identity."""

import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from metatransfer.errors import SettingError
from metatransfer.tasks.core.code import OWN_CODE, Code, hash_definition, module_name
from metatransfer.tasks.core.inputs import fingerprint, locate_input, read_limited
from metatransfer.tasks.core.libraries import (
    find_module,
    is_built_in,
    is_library,
    library_versions,
)
from metatransfer.tasks.core.statements import (
    ALL,
    FOLDER,
    USES_SUBCLASSES,
    Import,
    add_definitions,
    hash_statements,
    parse_statements,
    select_needed,
)

MAX_FILES = 1000
MAX_TOTAL_BYTES = 32 * 2**20
_Read = Callable[[Path], bytes]


def read_source(path: Path) -> bytes:
    return read_limited(path, 1, "a file of code.")


class CodeReader:
    """Reads the code of a study whose folder is `home`. Each file is read only once."""

    def __init__(self, home: Path = Path()) -> None:
        self._home = home
        self._folders = [str(home.absolute()), str(Path.cwd())]
        self._read = cache(read_source)

    def read_file(self, file: str, name: str) -> Code:
        """Return the code of `file.py:name`."""
        given = locate_input(file, self._home)
        path = given.resolve() if given.exists() else given
        modules = [each.module for each in _all_imports(self._read(path))]
        level = max((len(module) - len(module.lstrip(".")) for module in modules), default=0)
        top = next((up for up in path.parents if not (up / "__init__.py").is_file()), path.parent)
        # Only relative imports need the file to be run as a part of its package.
        roots = [top, *path.parents[:level]] if level else [path.parent]
        return self._read_from(min(roots), path, name, top)

    def read_module(self, module: str, name: str) -> Code:
        """Return the code of `package.module:name`, which may be local or of a library."""
        source = f"from {module} import {name}".encode()
        program = _Program(self._read, [*self._folders, *sys.path], f"<{module}>", source)
        for file, path in program.paths.items():
            if module_name(file) == module:
                return self._read_from(path.parents[file.count("/")], path, name)
        return program.code(name)

    def read_imports(self, statements: Sequence[str]) -> Code:
        """Return the code of a function that only runs these import statements."""
        source = "\n ".join(["def imports():", *statements, "pass"]).encode()
        return _Program(self._read, [*sys.path, *self._folders], "<imports>", source).code(
            "imports"
        )

    def _read_from(self, root: Path, path: Path, name: str, *more: Path) -> Code:
        """Return the code of `name` in a file that is imported from the folder `root`."""
        folders = list(map(str, (root, *sys.path, *self._folders, path.parent, *more)))
        return _Program(self._read, folders, path.relative_to(root).as_posix(), path).code(name)


class _Program:
    """A first file, and every local module that any of its code may import from `folders`."""

    def __init__(self, read: _Read, folders: list[str], first: str, source: Path | bytes) -> None:
        PathFinder.invalidate_caches()
        self._read, self._folders, self._first = read, folders, first
        self.paths = {first: source} if isinstance(source, Path) else {}
        self.files = {first: read(source.resolve()) if isinstance(source, Path) else source}
        self._specs: dict[str, ModuleSpec | None] = {}
        self._versions: dict[str, dict[str, str]] = {}
        self._unread = [first]
        for file in self._unread:
            self._folders[:0] = _added_folders(self.files[file], self.paths.get(file))
            for each in (Import(".", ""), *_all_imports(self.files[file])):
                for module, used in _modules_run_by(each, file):
                    if (spec := self._find(module)) and used == FOLDER:
                        for inner in pkgutil.iter_modules(spec.submodule_search_locations or []):
                            self._find(f"{module}.{inner.name}")

    def code(self, name: str) -> Code:
        """Follow what the class or function `name` uses, from module to module."""
        files = {module_name(file): file for file in self.files}
        wanted: dict[str, set[str]] = {}
        parts = {OWN_CODE: hash_definition(self.files[self._first], name)}
        pending = [(module_name(self._first), name), *_modules_run_by(Import(".", ""), self._first)]
        for module, used in pending:
            parts |= self._versions.get(module.partition(".")[0], {}) if used else {}
            if used in wanted.setdefault(module, set()):
                continue
            wanted[module].add(used)
            if used in (ALL, FOLDER):
                pending += [(each, ALL) for each in files if each.startswith(f"{module}.")]
            if file := files.get(module):
                statements = parse_statements(self.files[file])
                needed = select_needed(statements, wanted[module])
                imports = [each for statement in needed for each in statement.imports]
                # A module that is imported for other classes is still run.
                others = (each for s in statements if s.is_import for each in s.imports)
                imports += [each._replace(name="") for each in others]
                pending += [pair for each in imports for pair in _modules_run_by(each, file)]
                if any(USES_SUBCLASSES.search(each.text) for each in needed):
                    pending += [(each, ALL) for each in files]
                is_own = file == self._first and needed == select_needed(statements, [name])
                if needed and not is_own:
                    parts[file] = hash_statements(needed)
        return Code(parts, self.files, {file: str(path) for file, path in self.paths.items()})

    def _find(self, module: str) -> ModuleSpec | None:
        """Look for a local module, and read it. The version of a library is noted instead."""
        if module in self._specs:
            return self._specs[module]
        package, _, name = module.rpartition(".")
        spec = None
        if package:
            above = self._find(package)
            spec = above and PathFinder.find_spec(name, above.submodule_search_locations or [])
        elif not is_built_in(name):
            is_namesake = f"{name}.py" == self._first and is_library(name)
            spec = find_module(name, sys.path if is_namesake else self._folders)
            is_own_package = self._first.startswith(f"{name}/")
            if not is_own_package and (versions := library_versions(spec)) is not None:
                self._versions[name], spec = versions, None
        if spec and spec.has_location:
            self._add(module, Path(str(spec.origin)))
        self._specs[module] = spec
        return spec

    def _add(self, module: str, path: Path) -> None:
        file = module.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")
        if path.suffix != ".py":  # A compiled module counts, but cannot be sent.
            compiled = self._versions.setdefault(module.partition(".")[0], {})
            compiled[path.name] = fingerprint(path.read_bytes())
        elif file not in self.files:
            self.files[file], self.paths[file] = self._read(path.resolve()), path.absolute()
            self._unread.append(file)
        if len(self.files) > MAX_FILES or sum(map(len, self.files.values())) > MAX_TOTAL_BYTES:
            raise SettingError(
                f"{self._first} imports local modules beyond the limit of {MAX_FILES:,} files and "
                f"{MAX_TOTAL_BYTES >> 20} MB. Install the largest package, not as editable."
            )


def _all_imports(source: bytes) -> list[Import]:
    return [each for statement in parse_statements(source) for each in statement.imports]


def _modules_run_by(statement: Import, file: str) -> Iterator[tuple[str, str]]:
    """Yield each module that an import in `file` may run, with the name that it takes, if any."""
    relative = statement.module.lstrip(".")
    level = len(statement.module) - len(relative)
    steps = [*(file.split("/")[:-level] if level else ()), *filter(None, relative.split("."))]
    for count in range(1, len(steps) + 1):
        yield ".".join(steps[:count]), statement.name if count == len(steps) else ""
    if statement.name not in ("", ALL, FOLDER):
        yield ".".join([*steps, statement.name]), ALL


def _added_folders(source: bytes, path: Path | None) -> list[str]:
    """Return the folders that a file adds to `sys.path`, by running only the lines that do so."""
    statements = parse_statements(source)
    edits = [each for each in statements if each.has_effects and "sys.path" in each.text]
    before, sys.path = sys.path, list(sys.path)
    namespace = {"__file__": str(path), "__name__": ""}
    try:
        for statement in add_definitions(statements, edits):
            with suppress(Exception, SystemExit):  # Loading the file reports the error.
                exec(statement.text, namespace)
        return [str(Path(each).resolve()) for each in Counter(sys.path) - Counter(before)]
    finally:
        sys.path = before
