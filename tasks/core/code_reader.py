"""Reads a user's file with the local modules that it imports, and works out its identity."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from metatransfer.errors import SettingError
from metatransfer.tasks.core.code import OWN_CODE, Code, hash_definition, module_name
from metatransfer.tasks.core.inputs import fingerprint, locate_input
from metatransfer.tasks.core.libraries import (
    find_module,
    is_built_in,
    is_library,
    library_versions,
)
from metatransfer.tasks.core.statements import (
    ALL,
    USES_SUBCLASSES,
    Import,
    add_definitions,
    hash_statements,
    parse_statements,
    select_needed,
)

MAX_BYTES = 2**20
MAX_FILES = 1000
MAX_TOTAL_BYTES = 32 * 2**20


def read_source(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingError(f"{path} is over the limit of 1 MB for a file of code.")
        return path.read_bytes()
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from error


class CodeReader:
    """Reads the code of a study whose folder is `home`. Each file is read only once."""

    def __init__(self, home: Path = Path()) -> None:
        self._home = home
        self._folders = [str(home.absolute()), str(Path.cwd())]
        self._sources: dict[Path, bytes] = {}

    def read_file(self, file: str, name: str) -> Code:
        """Return the code of `file.py:name`."""
        given = locate_input(file, self._home)
        source, path = self.read_once(given), given.resolve()
        imports = (each for statement in parse_statements(source) for each in statement.imports)
        level = max(
            (len(each.module) - len(each.module.lstrip(".")) for each in imports), default=0
        )
        top = next((up for up in path.parents if not (up / "__init__.py").is_file()), path.parent)
        # Only relative imports need the file to be run as a part of its package.
        root = (
            min([top, *path.parents[:level]], key=lambda up: len(up.parts))
            if level
            else path.parent
        )
        folders = [str(root), *sys.path, *self._folders, str(path.parent), str(top)]
        return _Program(self, folders, path.relative_to(root).as_posix(), source, path).code(name)

    def read_module(self, module: str, name: str) -> Code:
        """Return the code of `package.module:name`, which may be local or of a library."""
        source = f"from {module} import {name}".encode()
        program = _Program(self, [*self._folders, *sys.path], f"<{module}>", source)
        for file, path in program.paths.items():
            if module_name(file) == module:
                root = path.parents[file.count("/")]
                folders = [str(root), *sys.path, *self._folders, str(path.parent)]
                return _Program(self, folders, file, program.files[file], path).code(name)
        return program.code(name)

    def read_imports(self, statements: Sequence[str]) -> Code:
        """Return the code of a function that only runs these import statements."""
        source = "\n ".join(["def imports():", *statements, "pass"]).encode()
        return _Program(self, [*sys.path, *self._folders], "<imports>", source).code("imports")

    def read_once(self, path: Path) -> bytes:
        if (key := path.resolve()) not in self._sources:
            self._sources[key] = read_source(path)
        return self._sources[key]


class _Program:
    """A first file, and every local module that any of its code may import from `folders`."""

    def __init__(
        self,
        reader: CodeReader,
        folders: list[str],
        first: str,
        source: bytes,
        path: Path | None = None,
    ) -> None:
        PathFinder.invalidate_caches()
        self._reader, self._folders, self._first = reader, folders, first
        self.files, self.paths = {first: source}, {first: path} if path else {}
        self._specs: dict[str, ModuleSpec | None] = {}
        self._versions: dict[str, dict[str, str]] = {}
        self._unread = [first]
        for file in self._unread:
            self._folders[:0] = _added_folders(self.files[file], self.paths.get(file))
            imports = [each for s in parse_statements(self.files[file]) for each in s.imports]
            for each in (Import(".", ""), *imports):
                for module, _ in _modules_run_by(each, file):
                    self._find(module)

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
            if used == ALL:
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
            self.files[file], self.paths[file] = self._reader.read_once(path), path.absolute()
            self._unread.append(file)
        if len(self.files) > MAX_FILES or sum(map(len, self.files.values())) > MAX_TOTAL_BYTES:
            raise SettingError(
                f"{self._first} imports local modules beyond the limit of {MAX_FILES:,} files and "
                f"{MAX_TOTAL_BYTES >> 20} MB. Install the largest package, not as editable."
            )


def _modules_run_by(statement: Import, file: str) -> Iterator[tuple[str, str]]:
    """Yield each module that an import in `file` may run, with the name that it takes, if any."""
    relative = statement.module.lstrip(".")
    level = len(statement.module) - len(relative)
    steps = [*(file.split("/")[:-level] if level else ()), *filter(None, relative.split("."))]
    for count in range(1, len(steps) + 1):
        yield ".".join(steps[:count]), statement.name if count == len(steps) else ""
    if statement.name not in ("", ALL):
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
        return [
            str(Path(each).resolve())
            for each in sys.path
            if sys.path.count(each) > before.count(each)
        ]
    finally:
        sys.path = before
