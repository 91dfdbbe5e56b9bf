"""Data files that users' settings of type `Path` name. A class reads a copy of what was planned."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from metatransfer.errors import SettingError
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.inputs import Contents, fingerprint, locate_copy, read_limited
from metatransfer.tasks.core.settings import CHOICES, Values, is_path
from metatransfer.tasks.core.task import RunInput

MAX_MEGABYTES = 100


def read_data_file(setting: str, path: Path) -> bytes:
    kind = "a file that is sent to workers. Give the setting the type str, and open it yourself."
    try:
        return read_limited(path, MAX_MEGABYTES, kind)
    except SettingError as error:
        raise SettingError(f"{setting}: {error}") from error


def with_copies(run: RunInput) -> RunInput:
    """Return the run with each of the user's `Path` settings pointing at a copy of its content."""
    copies = copy_files(run.settings, run.contents)
    return replace(run, settings={**run.settings, **copies}) if copies else run


def copy_files(settings: Values, contents: Contents) -> dict[str, str]:
    """Write the files that the user's classes name, and return by setting where each lies."""
    copies = {}
    for name in path_settings(settings) if contents else ():
        path = locate_copy(f"{fingerprint(contents[name])}/{Path(str(settings[name])).name}")
        # An earlier run may have written to its copy.
        if not (path.is_file() and path.read_bytes() == contents[name]):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[name])
        copies[name] = str(path)
    return copies


def copy_named_files(settings: Values) -> dict[str, str]:
    """Do as `copy_files` does, with the files read now from where we run."""
    paths = {name: Path(str(settings[name])).expanduser() for name in path_settings(settings)}
    return copy_files(settings, {name: read_data_file(name, path) for name, path in paths.items()})


def path_settings(settings: Values) -> Iterator[str]:
    """Yield the settings of the user's classes that name a file."""
    for key in CHOICES:
        if loader.split_reference(reference := settings.get(key)):
            fields = loader.installed(str(reference)).user_class.Settings.model_fields
            given = (name for name in fields if settings.get(name) is not None)
            yield from (name for name in given if is_path(fields[name].annotation))
