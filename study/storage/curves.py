"""The tables of reported curves get their columns when these first come."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import CURVE_TABLES, SUPERSEDED, Manifest, widen
from metatransfer.analysis.results.part_files import SCHEMA_FILE
from metatransfer.schema import CURVE_KEYS, Kind


def with_columns(manifest: Manifest, table: str, pieces: Sequence[pa.Table]) -> Manifest:
    """Return a manifest whose table of curves has each column in which `pieces` have a value."""
    names = (n for rows in pieces for n in rows.column_names if rows[n].null_count < len(rows))
    integers = {f.name for rows in pieces for f in rows.schema if f.type == pa.int64()}
    kinds: dict[str, Kind] = {name: "int" if name in integers else "float" for name in names}
    return _widened(manifest, table, kinds) if kinds else manifest


def with_stored_curves(folder: Folder, manifest: Manifest) -> Manifest:
    """Give a manifest that was rebuilt from its study the columns that runs have reported."""
    for table in CURVE_TABLES:
        with suppress(pa.ArrowException, OSError), folder.open(f"{table}/{SCHEMA_FILE}") as file:
            schema = pq.read_schema(file)
            kinds: dict[str, Kind] = {
                f.name: "int" if f.type == pa.int64() else "float" for f in schema
            }
            manifest = _widened(manifest, table, kinds)
    return manifest


def _widened(manifest: Manifest, table: str, kinds: dict[str, Kind]) -> Manifest:
    added = {name: CURVE_KEYS.get(name) or kinds[name] for name in (*CURVE_TABLES[table], *kinds)}
    columns = widen(added, manifest.columns(table))
    update = {"tables": manifest.tables | {table: columns}}
    if table in manifest.superseded_tables:
        widest = widen(manifest.columns(f"{SUPERSEDED}/{table}"), columns)
        update["superseded_tables"] = manifest.superseded_tables | {table: widest}
    return manifest if columns == manifest.columns(table) else manifest.model_copy(update=update)
