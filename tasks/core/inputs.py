"""Input files that settings name. The driver reads them and sends their contents to workers."""

import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import psutil

from metatransfer.errors import SettingError
from metatransfer.tasks.core.settings import Values

Contents = Mapping[str, bytes]
"""What was read for each setting, in a form that the task chooses."""
Locate = Callable[[str], Path]
"""Resolves a path that is written in a study file."""
TEMPORARY_PREFIX = f"metatransfer-data-{platform.node()}-"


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


def read_limited(path: Path, megabytes: int, kind: str) -> bytes:
    """Read one regular file. The error for one that is too large ends with its `kind`."""
    try:
        if path.exists() and not path.is_file():
            found = "a folder" if path.is_dir() else "no regular file"
            raise SettingError(f"{path} is {found}, and one file is needed.")
        if path.stat().st_size > megabytes << 20:
            raise SettingError(f"{path} is over the limit of {megabytes} MB for {kind}")
        return path.read_bytes()
    except (OSError, UnicodeError) as error:
        raise SettingError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def locate_copy(place: str) -> Path:
    """Return a path in this process's temporary folder, which is removed when it exits."""
    return Path(_make_folder().name, place)


@cache
def _make_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a folder that is named for this process, and remove those of killed processes."""
    for folder in Path(tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*"):
        owner = folder.name.removeprefix(TEMPORARY_PREFIX).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
    return tempfile.TemporaryDirectory(
        prefix=f"{TEMPORARY_PREFIX}{os.getpid()}-", ignore_cleanup_errors=True
    )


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
