"""Data files that users' settings of type `Path` name. A class reads a copy of what was planned."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil

from metatransfer.errors import SettingError
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.inputs import Contents, fingerprint
from metatransfer.tasks.core.settings import Values, is_path
from metatransfer.tasks.core.task import RunInput

MAX_BYTES = 100 * 2**20
_PREFIX = f"metatransfer-data-{platform.node()}-"


def read_data_file(setting: str, path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "no regular file"
            raise SettingError(f"{setting}: {path} is {kind}, and a Path must name one file.")
        if path.stat().st_size > MAX_BYTES:
            raise SettingError(
                f"{setting}: {path} is over the limit of {MAX_BYTES >> 20} MB for a file that is "
                "sent to the workers. Give the setting the type str, and open the file yourself."
            )
        return path.read_bytes()
    except OSError as error:
        raise SettingError(f"{setting}: cannot read {path}: {error.strerror}.") from error


def with_copies(run: RunInput) -> RunInput:
    """Return the run with each of the user's `Path` settings pointing at a copy of its content."""
    copies = copy_files(run.settings, run.contents)
    return replace(run, settings={**run.settings, **copies}) if copies else run


def copy_files(settings: Values, contents: Contents) -> dict[str, str]:
    """Write the files that the user's classes name, and return by setting where each lies."""
    return {
        name: str(_copy(contents[name], Path(str(settings[name])).name))
        for name in (path_settings(settings) if contents else ())
    }


def path_settings(settings: Values) -> Iterator[str]:
    """Yield the settings of the user's classes that name a file."""
    for key in ("task", "scm", "cpd", "method"):
        if loader.split_reference(reference := settings.get(key)):
            fields = loader.installed(str(reference)).user_class.Settings.model_fields
            given = (name for name in fields if settings.get(name) is not None)
            yield from (name for name in given if is_path(fields[name].annotation))


def _copy(content: bytes, name: str) -> Path:
    path = locate_copy(f"{fingerprint(content)}/{name}")
    with suppress(OSError):
        if path.read_bytes() == content:  # An earlier run may have written to it.
            return path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def locate_copy(place: str) -> Path:
    """Return a path in this process's folder of copies, which is removed when it exits."""
    return Path(_make_folder().name, place)


def place_among_copies(path: Path) -> str | None:
    """Return what `locate_copy` turns into `path`, if that is a copy."""
    is_copy = path.parent.parent.name.startswith(_PREFIX)
    return f"{path.parent.name}/{path.name}" if is_copy else None


@cache
def _make_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a folder that is named for this process, and remove those of killed processes."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        owner = folder.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
    return tempfile.TemporaryDirectory(
        prefix=f"{_PREFIX}{os.getpid()}-", ignore_cleanup_errors=True
    )
