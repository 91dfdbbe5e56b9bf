"""The driver's side of a results folder: every change is a rename of a finished file.

A batch's files share one name, and the one in `runs` is placed last. It commits the others, so a
file without it is the remains of an interrupted write, and its runs are computed again.
"""

import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from analysis.errors import InputError
from analysis.manifest import INPUTS, MANIFEST, Manifest
from analysis.results import readable

_LOCK, _STAGING = ".lock", ".staging"
_INDEPENDENT = ("trials", "failures")
_EMPTY = "schema.parquet"
"""Holds no rows. It lets every reader open a table that has none yet."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder for one driver. The system releases the lock if that driver dies."""
    if re.match(r"\w{2,}:/", folder.as_posix()):
        raise InputError("--out must be a folder on this machine, not a URI.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        foreign = {path.name for path in folder.iterdir()} - {_LOCK, _STAGING}
        if foreign and MANIFEST not in foreign:
            raise InputError(f"{folder} holds other files, and no results. Choose another --out.")
        lock = FileLock(folder / _LOCK).acquire(timeout=2)
    except Timeout as error:
        raise InputError(f"Another `metatransfer run` is writing to {folder}.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    with lock:
        yield


def is_locked(folder: Path) -> bool:
    if not os.access(folder / _LOCK, os.W_OK):
        return False
    try:
        with FileLock(folder / _LOCK, timeout=0):
            return False
    except Timeout:
        return True


class Store:
    """Writes a locked folder. Opening it brings the files in line with `manifest`."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self._dependent = [name for name in manifest.tables if name not in ("runs", *_INDEPENDENT)]
        shutil.rmtree(folder / _STAGING, ignore_errors=True)
        (folder / _STAGING).mkdir()
        self.write_manifest(manifest)
        for table in manifest.tables:
            self._conform(table)

    def write_manifest(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._place(self.folder / MANIFEST, manifest.model_dump_json(indent=1).encode())

    def keep_input(self, name: str, content: bytes) -> None:
        """Keep what was read from an input file, so that a replay does without the file."""
        if not (self.folder / INPUTS / name).exists():
            self._place(self.folder / INPUTS / name, content)

    def append(self, tables: Mapping[str, pa.Table]) -> None:
        """Add rows to several tables as one commit."""
        name = f"{uuid.uuid4().hex}.parquet"
        for table in sorted(tables, key=lambda table: table == "runs"):
            self._write(self.folder / table / name, self._complete(table, tables[table]))

    def supersede(self, run_ids: Collection[str]) -> None:
        """Move runs, with their rows in the task's tables, into `superseded`."""
        stale = pc.field("run_id").isin(sorted(run_ids))
        for part in sorted((self.folder / "runs").glob("*.parquet")):
            moving = pq.read_table(part, columns=["run_id"]).filter(stale)
            if not len(moving):
                continue
            # The name repeats if this is interrupted and done again, so nothing is doubled.
            name = f"{part.stem}-{moving['run_id'][0]}.parquet"
            for table in (*self._dependent, "runs"):
                path = self.folder / table / part.name
                if path.exists() and len(aside := (rows := pq.read_table(path)).filter(stale)):
                    self._write(self.folder / "superseded" / table / name, aside)
                    self._write(path, rows.filter(~stale))

    def _conform(self, table: str) -> None:
        schema = self.manifest.arrow_schema(table)
        if not (self.folder / table / _EMPTY).exists():
            self._write(self.folder / table / _EMPTY, schema.empty_table())
        for path in sorted((self.folder / table).glob("*.parquet")):
            if table in self._dependent and not (self.folder / "runs" / path.name).exists():
                path.unlink()
                continue
            with readable(path):
                rows = None if pq.read_schema(path).equals(schema) else pq.read_table(path)
            if rows is not None:
                self._write(path, self._complete(table, rows))

    def _complete(self, table: str, rows: pa.Table) -> pa.Table:
        schema = self.manifest.arrow_schema(table)
        columns = [
            rows[field.name] if field.name in rows.column_names else pa.nulls(len(rows), field.type)
            for field in schema
        ]
        return pa.table(columns, schema=schema)

    def _write(self, path: Path, rows: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        texts = [field.name for field in rows.schema if not pa.types.is_floating(field.type)]
        pq.write_table(rows, sink, compression="zstd", use_dictionary=texts)
        self._place(path, sink.getvalue())

    def _place(self, path: Path, content: bytes) -> None:
        staged = self.folder / _STAGING / path.name
        with staged.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(path)
