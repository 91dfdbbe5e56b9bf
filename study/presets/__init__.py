"""These study files ship with the package. The first line of each says what it shows."""

from os import PathLike
from pathlib import Path

from metatransfer.errors import InputError
from metatransfer.names import canonical_name, closest_name

_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def descriptions() -> dict[str, str]:
    return {
        name: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for name, path in _FILES.items()
    }


def locate(name: str, or_file: bool = False) -> Path:
    """Return a preset's file. With `or_file`, the error says that no such file exists either."""
    for preset, path in _FILES.items():
        if canonical_name(preset) == canonical_name(name):
            return path
    raise InputError(
        f"There is no {'study file or ' if or_file else ''}preset called '{name}'. The nearest "
        f"preset is '{closest_name(name, _FILES)}'; `metatransfer init` lists them."
    )


def init(preset: str, path: str | PathLike[str] | None = None) -> Path:
    """Write a preset's commented study file, by default to `PRESET.yaml`, and return its path.

    Examples:
        >>> metatransfer.init("quickstart", "mine.yaml").read_text().splitlines()[1]
        'name: quickstart'
    """
    source = locate(preset)
    target = Path(path or source.name)
    try:
        with target.open("xb") as file:
            file.write(source.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from error
    return target
