"""This source reads a user's table with its reference graph, or an archive of such pairs."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from scipy.sparse.csgraph import connected_components

from metatransfer.errors import SettingError
from metatransfer.names import list_in_words
from metatransfer.tasks.common.dags.families import random_permutation
from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate, fingerprint
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.files.text import reason_of
from metatransfer.tasks.graphs.sources.base import (
    MIN_ROWS,
    ObservationalDataset,
    ObservationalSource,
)

MAX_VALUES = 2_000_000
"""The limit is low, since the rows are sent to a worker with every batch."""


class FileSettings(Settings):
    data: str | None = Field(None, description="a table, or an `.npz` archive of tables and graphs")
    reference: str | None = Field(None, description="the table's true graph")
    variables: int = Field(2, ge=2, le=200, description="the number of columns in the file")
    samples: int = Field(MIN_ROWS, description="the number of rows in the file")


class FileSource(ObservationalSource):
    settings_model = FileSettings

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> InputFiles:
        options = FileSettings.of(settings)
        is_archive = str(options.data).lower().endswith(".npz")
        if not options.data or is_archive == bool(options.reference):
            raise SettingError(
                "scm: file needs a table as `data` and its graph as `reference`, or else an .npz "
                "archive of both as `data`."
            )
        path = locate(options.data)
        if options.reference:
            names, rows, edges = _read_table(path, locate(options.reference))
        else:
            names, rows, edges = _read_archive(path)
        _check(path, names, rows, edges)
        contents = {"data": _serialise(np.array(names), rows, edges)}
        if options.reference:
            contents["reference"] = _serialise(edges)
        return InputFiles(contents, {"samples": rows.shape[1], "variables": rows.shape[2]})

    @classmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        """Give the replicates the datasets in turn, each with its columns in a new order."""
        buffer = io.BytesIO(contents["data"])
        names, rows, edges = (np.load(buffer) for _ in range(3))
        index = replicate_id.replicate % len(rows)
        columns = random_permutation(replicate_id.structure_key("file", len(names)), len(names))
        name = replicate_id.digest("file", fingerprint(contents["data"]))
        return ObservationalDataset(name, names.tolist(), rows[index], edges[index], columns)


def _serialise(*arrays: Any) -> bytes:
    buffer = io.BytesIO()
    for array in arrays:
        np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
    return buffer.getvalue()


def _read_table(path: Path, reference: Path) -> tuple[list[str], Floats, Flags]:
    """Return the names, rows [1, rows, d] and edges [1, d, d], like an archive of one dataset."""
    from metatransfer.tasks.files.reference_graph import matrix_of, read_edges
    from metatransfer.tasks.files.tables import read_table
    from metatransfer.tasks.files.values import (
        as_numbers,
        as_text_or_gap,
        decimal_point,
        is_identifier,
    )

    pairs = read_edges(reference).edges
    table = read_table(path, {name for pair in pairs for name in pair})
    if table.short_rows:
        raise SettingError(f"{path} has {table.short_rows:,} rows with too few values.")
    cells = table.cells.loc[table.cells.apply(as_text_or_gap).notna().any(axis=1)]
    point = decimal_point(table)
    columns = {}
    for name in cells.columns:
        values, texts = as_numbers(cells[name], point)
        if len(texts):
            raise SettingError(
                f"{path}: the column '{name}' holds '{texts.iloc[0][:60]}', and these methods "
                "need numbers."
            )
        if name.startswith("column ") and np.isnan(values).all():
            continue
        if len(values) and is_identifier(name, values):
            raise SettingError(f"{path}: the column '{name}' is an identifier. Remove it.")
        columns[name] = values
    rows = np.transpose(list(columns.values()))
    return list(columns), rows[None], matrix_of(pairs, list(columns))[None]


def _read_archive(path: Path) -> tuple[list[str], Floats, Flags]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 32 * MAX_VALUES:
                raise ValueError(f"it is over the limit of {MAX_VALUES:,} values")
        with np.load(path) as arrays:
            rows = np.array(arrays["data"], float, ndmin=3)
            edges = np.array(arrays["dag"], ndmin=3)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SettingError(f"Cannot read {path}: {reason_of(error)}.") from error
    if rows.ndim != 3 or edges.shape != (len(rows), rows.shape[2], rows.shape[2]) or not rows.size:
        raise SettingError(f"{path} must hold data [sets, rows, d] and dag [sets, d, d].")
    return [f"x{column}" for column in range(rows.shape[2])], rows, edges != 0


def _check(path: Path, names: list[str], rows: Floats, edges: Flags) -> None:
    if rows.size > MAX_VALUES:
        raise SettingError(f"{path} has {rows.size:,} values, and the limit is {MAX_VALUES:,}.")
    if rows.shape[1] < MIN_ROWS:
        raise SettingError(f"{path} has {rows.shape[1]} rows, and {MIN_ROWS} are needed.")
    for name, column in zip(names, rows.transpose(2, 0, 1), strict=True):
        if missing := (~np.isfinite(column)).sum():
            raise SettingError(
                f"{path}: the column '{name}' lacks {missing:,} of its values. Drop those rows or "
                "fill them in."
            )
        if not np.ptp(column, axis=1).all():
            raise SettingError(f"{path}: the column '{name}' is constant. Remove it.")
    for graph in edges:
        _, components = connected_components(graph, connection="strong")
        on_cycle = (graph & (components[:, None] == components)).any(axis=1)
        if on_cycle.any():
            members = np.array(names)[components == components[on_cycle.argmax()]]
            cycle = list_in_words(members, limit=12, last=", ")
            raise SettingError(f"The reference graph has a cycle among {cycle}. SID needs none.")
