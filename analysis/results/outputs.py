"""Writing a figure or a table of a results folder, but never over the results or their study."""

from collections.abc import Iterator
from pathlib import Path

from metatransfer.analysis.results.folder import FILES, RUNNING
from metatransfer.analysis.results.manifest import INPUTS, MANIFEST, SPARE_MANIFEST, SUPERSEDED
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError, WriteError
from metatransfer.outputs import check_not_input

_STUDY_SUFFIXES = (".yaml", ".yml", ".py")
_KEPT_FOLDERS = (INPUTS, SUPERSEDED, FILES, RUNNING, "search")
"""These folders hold results, besides those of the tables."""


def check_output(path: Path, results: Results) -> None:
    """Refuse a path that is a file of the results, or of their study.

    A folder does not know where its study is, so the study's data are told by their stored copies.
    """
    target = path.resolve()
    if not target.is_file():
        return
    check_not_input(path, _inputs(results))
    folder, size = results.folder, target.stat().st_size
    copies = [f"{INPUTS}/{n}" for n, info in folder.entries(INPUTS).items() if info.size == size]
    if path.suffix.casefold() in _STUDY_SUFFIXES or any(
        folder.read(copy) == target.read_bytes() for copy in copies
    ):
        raise InputError(f"Writing {path} would replace a file of a study. Write somewhere else.")


def write_output(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror}.") from error


def _inputs(results: Results) -> Iterator[Path]:
    cells = results.manifest.cells
    yield from {Path(str(cell.settings.get(name))) for cell in cells for name in cell.inputs}
    if root := results.folder.local:
        yield from (root / MANIFEST, root / SPARE_MANIFEST)
        for name in (*results.manifest.tables, *_KEPT_FOLDERS):
            yield from (root / name).rglob("*")
