"""Finding and reading the parts of a folder's tables. No row is read from an unchecked file."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import SUPERSEDED, Manifest
from metatransfer.analysis.results.part_files import (
    checksum_matches,
    current_parts,
    has_checksum,
    is_stray,
    is_superseded_part,
)
from metatransfer.errors import DamageError, InputError

MISSING = "is missing"
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Parts:
    """The Parquet files of a folder's tables. Each `file` is a path such as `runs/NAME.parquet`."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest

    def current(self, table: str) -> list[str]:
        """List the files that hold each row once. A running driver may merge them at any time."""
        if table.startswith(f"{SUPERSEDED}/"):  # These are never merged, so spans may overlap.
            names = sorted(filter(is_superseded_part, self._folder.entries(table)))
            return [f"{table}/{name}" for name in names]
        listed = "runs" if table in self._manifest.task_tables else table
        names = current_parts(self._folder.entries(listed))
        if listed != table and not self._manifest.has_checksums:  # It has no empty parts either.
            present = self._folder.entries(table)
            names = [name for name in names if name in present]
        return [f"{table}/{name}" for name in names]

    def missing(self) -> list[str]:
        """Return the parts of the tasks' tables that are gone, though their runs are stored."""
        missing = []
        for table in self._manifest.task_tables:
            expected = self.current(table)
            present = {f"{table}/{name}" for name in self._folder.entries(table)}
            if absent := set(expected) - present:
                missing += [file for file in self.current(table) if file in absent]
        return missing

    def check_none_missing(self) -> None:
        if missing := self.missing():
            raise self._damage(missing[0], MISSING)

    def strays(self) -> list[str]:
        """Return the files among the parts that are not ours, such as a sync client's copies."""
        return [
            f"{table}/{name}"
            for table in self._manifest.tables
            for name in filter(is_stray, self._folder.entries(table))
        ]

    @contextmanager
    def open(self, file: str) -> Iterator[pa.Buffer]:
        """Yield a file's checked content. A failure to decode it in the block counts as damage."""
        try:
            content = self._folder.read(file)
        except InputError:
            if self._folder.has(file):
                raise
            raise self._damage(file, MISSING) from None
        if has_checksum(content):
            if not checksum_matches(file, content):
                raise self._damage(file, "is damaged (its checksum does not match)")
        elif self._manifest.has_checksums:
            raise self._damage(file, "is damaged (its checksum is gone)")
        try:
            yield pa.py_buffer(content)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise self._damage(file, "is damaged (it cannot be decoded)") from error

    def read(self, file: str, columns: list[str] | None = None) -> pa.Table:
        """Read a file's rows, under its own schema."""
        with self.open(file) as content:
            return pq.ParquetFile(content).read(columns, use_threads=False)

    def _damage(self, file: str, fault: str) -> DamageError:
        return DamageError(
            f"{self._folder.location(file)} {fault}. Run the study again with --out "
            f"{self._folder}, which computes what that file held.",
            fault,
        )


def describe_stray(folder: Folder, file: str) -> str:
    return (
        f"{folder.location(file)} is no part of the results, and is ignored. Move it out of that "
        "folder, since pandas and DuckDB would count its rows."
    )


def in_threads(read: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Read several files at once, which hides an object store's delays."""
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(read, items))
