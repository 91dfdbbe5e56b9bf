"""Input files that settings name. The driver reads them and sends their contents to workers."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from metatransfer.tasks.core.settings import Values

Contents = Mapping[str, bytes]
"""What was read for each setting, in a form that the task chooses."""
Locate = Callable[[str], Path]
"""Resolves a path that is written in a study file."""


@dataclass(frozen=True)
class InputFiles:
    """The contents of a run's input files, and what follows from them.

    Attributes:
        implied: Settings that follow from the contents, such as the number of variables.
        has_one_truth: Whether all replicates share one ground truth, making any search an oracle.
    """

    contents: Contents = field(default_factory=dict)
    implied: Values = field(default_factory=dict)
    has_one_truth: bool = True


def locate_input(name: str, home: Path) -> Path:
    """Look for a file that a study names: in the study's folder, and then where we run."""
    path = Path(name).expanduser()
    return home / path if (home / path).exists() else path


def user_cache() -> Path:
    """Return our folder in the user's cache. Without a home, this raises a `RuntimeError`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "metatransfer")


def fingerprint(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


@cache
def fingerprint_sources() -> str:
    """Hash our code that computes results, which tells two checkouts of one version apart."""
    root, folders = Path(__file__).parents[2], ("tasks", "study/search", "analysis/searches")
    files = sorted(path for folder in folders for path in (root / folder).rglob("*.py"))
    return fingerprint(b"".join(map(Path.read_bytes, files)))[:12]
