"""The user's code that repeats a stored run is found here, and installed under its stored name.

A results folder may come from a stranger, so its copies of code are never run on its word alone.
`run` leaves a marker in the user's cache for each class that it loads, and only copies that have
such a marker may be run. It says where the files lay, since a class may open others beside them.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from metatransfer.analysis.results.manifest import INPUTS
from metatransfer.errors import InputError
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.storage.stored_run import StoredRun
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.code import OWN_CODE, Code
from metatransfer.tasks.core.inputs import fingerprint, user_cache

_Named = str | os.PathLike[str] | Callable[..., Any]
NamedCode = _Named | Sequence[_Named]
"""A user names code by its file, as `package.module:Class`, or by the class or function itself."""


def remember_code(code: Iterable[Code]) -> None:
    """Note that this user has run `code`. A cache that cannot be written is no error."""
    with suppress(OSError, RuntimeError):  # `Path.home` raises the second without a home.
        for each in code:
            marker = _marker(each.files)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(json.dumps(dict(each.paths)))


def as_names(code: NamedCode) -> list[str]:
    """Return an absolute path, or a module's reference, for each piece of code that is named."""
    items = code if isinstance(code, Iterable) and not isinstance(code, str) else [code]
    names = (str(loader.as_reference(item)) for item in items)
    return [str(Path(n).expanduser().absolute()) if _file_in(n) else n for n in names]


class StoredCode:
    """Finds one of a run's classes or measures: among the `named` code, or as the folder's copy.

    Attributes:
        libraries: The versions that it ran with.
        is_edited: Whether `install_named` has found other code than the stored one.
    """

    def __init__(self, run: StoredRun, reference: str, identity: str, named: Sequence[str]) -> None:
        self.reference, self._named, self._folder = reference, named, run.results.folder
        self._record = run.results.manifest.code[identity]
        self.libraries = {k: v for k, v in self._record.parts.items() if not _is_code(k)}
        self.is_edited = False
        self._marked: Code | None = None
        with suppress(ValueError, OSError, RuntimeError):
            files = {k: self._folder.read(f"{INPUTS}/{v}") for k, v in self._record.files.items()}
            self._marked = Code({}, files, json.loads(_marker(files).read_text()))

    def install_marked(self) -> bool:
        """Install the folder's copy, if this user has run it. Return whether it was."""
        if self._marked:
            loader.install(self.reference, self._marked)
        return bool(self._marked)

    def install_named(self) -> bool:
        """Install the named code that has this one's name or its content. Return whether any."""
        # A class's file stands for all that it defines, since only one version of it can be loaded.
        files = filter(None, map(_file_in, self._named))
        sources = {file: loader.read_source(Path(file)) for file in files}
        by_hash = {fingerprint(source): source for source in sources.values()}
        stored = self._record.files
        if own := self._choose(sources):
            code = Resolver(home=self._find_home()).load_code(own)
            is_same = list(map(fingerprint, code.files.values())) == list(stored.values())
            differences = code.parts.items() ^ self._record.parts.items()
            self.is_edited = not is_same and any(_is_code(part) for part, _ in differences)
        elif stored and by_hash.keys() >= set(stored.values()):
            code = Code({}, {name: by_hash[copy] for name, copy in stored.items()})
        else:
            return False
        loader.install(self.reference, code)
        return True

    def ask_for(self, state: str) -> InputError:
        copies = self._record.files.values()
        places = " and ".join(str(self._folder.location(f"{INPUTS}/{copy}")) for copy in copies)
        offer = places and f" The results folder has a copy to name, if you trust it: {places}."
        how = "with --code, or code= in Python"
        return InputError(f"This run used {self.reference}. Name that code, {state}, {how}.{offer}")

    def _choose(self, sources: Mapping[str, bytes]) -> str | None:
        """Prefer the file of the stored path, then a reference, then a file that has the name."""
        place, _, name = self.reference.rpartition(":")
        definition = re.compile(rf"^(class|def) +{re.escape(name)}\b".encode(), re.MULTILINE)
        same = (f"{file}:{name}" for file in sources if file.endswith(f"/{place.lstrip('./')}"))
        others = (f"{file}:{name}" for file in sources if definition.search(sources[file]))
        references = filter(loader.split_reference, (*same, *self._named, *others))
        return next((each for each in references if each.endswith(f":{name}")), None)

    def _find_home(self) -> Path:
        """Return the study's folder, if the run imported a module from there."""
        paths = self._marked.paths if self._marked else {}
        roots = (Path(path.removesuffix(file)) for file, path in reversed([*paths.items()]))
        return next((r for r in roots if str(r) not in (*sys.path, str(Path.cwd()))), Path())


def _file_in(name: str) -> str | None:
    """Return the file of a path or of `file.py:Class`. A module's reference has none."""
    place, _ = loader.split_reference(name) or (name, "")
    return place if place == name or place.endswith(".py") else None


def _is_code(part: str) -> bool:
    """Tell whether a part of an identity is the user's code, and not a library."""
    return part == OWN_CODE or part.endswith(".py")


def _marker(files: Mapping[str, bytes]) -> Path:
    hashes = [(name, fingerprint(content)) for name, content in files.items()]
    return user_cache() / "code" / fingerprint(ascii(hashes).encode())
