"""The user's code that repeats a stored run is found here.

A results folder may come from a stranger, so its copies of code are never run on its word alone.
`run` leaves a marker in the user's cache for each class that it loads, and only copies that have
such a marker may be run.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.inputs import fingerprint


def remember_code(code: Iterable[Code]) -> None:
    """Note that this user has run `code`. A cache that cannot be written is no error."""
    with suppress(OSError, RuntimeError):  # `Path.home` raises the second without a home.
        for marker in map(_marker, code):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _marker(code: Code) -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    files = [(name, fingerprint(content)) for name, content in code.files.items()]
    return root / "metatransfer" / "code" / fingerprint(ascii(files).encode())
