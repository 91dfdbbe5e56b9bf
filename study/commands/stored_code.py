"""The user's code that repeats a stored run is found here.

A results folder may come from a stranger, so its copies of code are never run on its word alone.
`run` leaves a marker in the user's cache for each class that it loads, and only copies that have
such a marker may be run. It says where the files lay, since a class may open others beside them.
"""

import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from metatransfer.analysis.results.manifest import INPUTS, CodeRecord
from metatransfer.errors import InputError, InputWarning
from metatransfer.study.commands.stored_run import StoredRun
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.config.spec import CHOICES
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.code import Code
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


def load_for_replay(run: StoredRun, code: NamedCode) -> tuple[dict[str, str], list[str]]:
    """Install a run's classes and measures. If `code` has any, the others may be marked copies.

    Returns:
        By its stored reference the one under which each is installed, and those that are edited.
    """
    identities = {k: v for k, v in run.cell.code.items() if k in map(run.settings.get, CHOICES)}
    identities |= {measure.reference: measure.identity for measure in run.cell.measures}
    named = _as_names(code)
    found = {k: each for k, v in identities.items() if (each := _load_named(run, k, v, named))}
    for reference in [reference for reference in identities if reference not in found]:
        if not (found and _load_marked(run, reference, identities[reference])):
            raise _ask_for(run, reference, identities[reference], "as it is now")
        if len(found) < len(named):
            message = f"{reference} is not in the code that you named, so its stored copy is run."
            warnings.warn(message, InputWarning, stacklevel=3)
    references = {k: found[k][0] if k in found else k for k in identities}
    return references, [reference for reference, (_, is_edited) in found.items() if is_edited]


def load_as_stored(run: StoredRun, reference: str, code: NamedCode) -> str:
    """Install one of a run's classes as it was then, and return the reference that it has now."""
    identity = run.cell.code[reference]
    if _load_marked(run, reference, identity):
        return reference
    found = _load_named(run, reference, identity, _as_names(code))
    if not found or found[1]:
        raise _ask_for(run, reference, identity, "as it was then")
    return found[0]


def _as_names(code: NamedCode) -> list[str]:
    items = code if isinstance(code, Iterable) and not isinstance(code, str) else [code]
    return [str(loader.as_reference(item)) for item in items]


def _load_named(
    run: StoredRun, reference: str, identity: str, named: Sequence[str]
) -> tuple[str, bool] | None:
    """Install the named code that stands for `reference`. Return its own, and if it is edited."""
    record = run.results.manifest.code[identity]
    # A class's file stands for all that it defines, since only one version of it can be loaded.
    places = [re.sub(r"(?<=\.py):\w+$", "", each) for each in named]
    files = [Path(place).expanduser() for place in places if not loader.split_reference(place)]
    sources = {file: loader.read_source(file) for file in files}
    name = reference.rpartition(":")[2]
    candidates = [each for each in named if each.endswith(f":{name}")]
    candidates += [f"{file}:{name}" for file in _rank_files(sources, reference, record)]
    if candidates:
        own = reference if reference in candidates else candidates[0]
        code = Resolver().load_code(own)
        is_same = list(map(fingerprint, code.files.values())) == list(record.files.values())
        return own, not (is_same or code.identity == identity)
    copies = {fingerprint(source): source for source in sources.values()}
    if record.files and set(record.files.values()) <= set(copies):
        loader.install(reference, Code({}, {k: copies[v] for k, v in record.files.items()}))
        return reference, False
    return None


def _rank_files(sources: dict[Path, bytes], reference: str, record: CodeRecord) -> list[Path]:
    """Return the Python files that may hold a stored class or function, the likeliest first."""
    stored_file, _, name = reference.rpartition(":")
    word = re.escape(name).encode()
    signs = {
        file: (
            fingerprint(source) in list(record.files.values())[:1],
            file.name == Path(stored_file).name,
            bool(re.search(rb"\b(class|def)\s+%b\b" % word, source)),
        )
        for file, source in sources.items()
        if file.suffix == ".py" and re.search(rb"\b%b\b" % word, source)
    }
    return sorted((file for file in signs if any(signs[file])), key=signs.__getitem__, reverse=True)


def _load_marked(run: StoredRun, reference: str, identity: str) -> bool:
    """Install the folder's copy of some code, if this user has run it. Return whether it was."""
    copies = run.results.manifest.code[identity].files
    try:
        files = {k: run.results.folder.read(f"{INPUTS}/{v}") for k, v in copies.items()}
        paths = json.loads(_marker(files).read_text())
    except (ValueError, OSError, RuntimeError):
        return False
    loader.install(reference, Code({}, files, paths))
    return True


def _ask_for(run: StoredRun, reference: str, identity: str, state: str) -> InputError:
    copies = run.results.manifest.code[identity].files.values()
    places = " and ".join(str(run.results.folder.location(f"{INPUTS}/{copy}")) for copy in copies)
    offer = f" The results folder has a copy to name, if you trust it: {places}." if places else ""
    how = "with --code, or code= in Python"
    return InputError(f"This run used {reference}. Name that code, {state}, {how}.{offer}")


def _marker(files: Mapping[str, bytes]) -> Path:
    hashes = [(name, fingerprint(content)) for name, content in files.items()]
    return user_cache() / "code" / fingerprint(ascii(hashes).encode())
