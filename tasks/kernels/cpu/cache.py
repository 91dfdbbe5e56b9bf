"""Keeps the kernels' machine code on disk, in place of Numba's own cache.

Numba numbers its files through an index, so two writers can swap their code. Here a file is named
by a hash of all that its code depends on, and any number of writers need no lock. This module
implements private interfaces of Numba, which `test_cache.py` guards.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

_PACKAGE = Path(__file__).parent
_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_CHECKSUM_BYTES = 32


def _sources_key() -> str:
    """Return a hash of all the sources, since a kernel holds the code of its helpers too."""
    # Cached code names its modules, so it cannot be loaded once a file or the package has moved.
    digest = hashlib.sha256(__name__.encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.relative_to(_PACKAGE).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


_SOURCES_KEY = _sources_key()


@cache
def _folders() -> list[Path]:
    """Return the folders in which code is looked for. New code is written to the last."""
    roots = [Path(numba.config.CACHE_DIR)] if numba.config.CACHE_DIR else []
    roots.append(_PACKAGE / "__pycache__")
    with suppress(RuntimeError):  # A container's user may have no home.
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        roots.append(Path(user_cache, "metatransfer", "kernels"))
    folders = []
    for root in roots:
        folders.append(folder := root.absolute() / _SOURCES_KEY)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            break
    return folders


class KernelCache(NullCache):  # type: ignore[misc]
    """Stores one kernel's code for each signature. A fault of the disk only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        assert not function.__closure__, "the key knows nothing of a closure's values"
        self._name = f"{function.__module__}.{function.__qualname__}".removeprefix(
            f"{__package__}."
        )
        # Kernels are imported late, so this file may be newer than `_SOURCES_KEY`.
        source = Path(function.__code__.co_filename).read_bytes()
        self._origin = hashlib.sha256(source).hexdigest(), function.__code__.co_firstlineno

    @property
    def cache_path(self) -> str:
        return str(_folders()[-1])

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder in _folders():
            try:
                content = (folder / name).read_bytes()
            except OSError:
                continue
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, code):
                stored_signature, state = pickle.loads(code)
                # The key has the types' names, which two types may share.
                if stored_signature == signature:
                    return CompileResult._rebuild(context, *state)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # Its code holds addresses of this process.
            return
        name = self._file_name(signature, compiled.codegen)
        code = serialize.dumps((signature, compiled._reduce()))
        folder = _folders()[-1]
        staged = folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            try:
                # After an upgrade under a live process, the code may mix two versions.
                if _sources_key() == _SOURCES_KEY:
                    folder.mkdir(parents=True, exist_ok=True)
                    staged.write_bytes(_checksum(name, code) + code)
                    staged.replace(folder / name)
            finally:
                staged.unlink(missing_ok=True)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        processor = codegen.magic_tuple()
        key = _SOURCES_KEY, _VERSIONS, processor, self._origin, [str(each) for each in signature]
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


def _checksum(name: str, code: bytes) -> bytes:
    """Hash the code with its name, so that intact code under another's name is refused too."""
    return hashlib.sha256(name.encode() + code).digest()
