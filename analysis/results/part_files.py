"""The names and the content of a table's Parquet files, its parts.

The driver numbers its commits, and a part is named for the first and last commit that it holds. A
merged part is written before its sources are removed, so a part within another's span is ignored.
A file under any other name is not ours.

A part's footer holds the CRC-32 of its name and of all its bytes but the checksum's eight digits.
So that also shows damage to the footer, and a file that was put in another's place.
"""

import re
import zlib
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA_FILE = "schema.parquet"
"""This file holds no rows. It lets every reader open a table that has none yet."""
_SPAN = re.compile(r"(0\d{7,})-(0\d{7,})\.parquet")
"""The leading zero tells a part from a user's file that is named for two dates."""
_OF_A_CHANGE = re.compile(rf"change-(\d+)-{_SPAN.pattern}")
"""In `superseded`, the rows of the cells that left in one change have files of their own."""
_ROW_GROUP_BYTES = 2**25
_SLICE_ROWS = 2**17
_MARK = b"metatransfer-crc32:"
_DIGITS = 8


def part_name(first: int, last: int) -> str:
    return f"0{first:07}-0{last:07}.parquet"


def commit_span(name: str) -> tuple[int, int] | None:
    """Return a part's first and last commit, or None for a file under any other name."""
    match = _SPAN.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None


def superseded_name(part: str, change: int | None) -> str:
    return f"change-{change}-{part}" if change else part


def change_of(name: str) -> int | None:
    """Return the number of the change whose superseded rows a file holds, if it is one's."""
    match = _OF_A_CHANGE.fullmatch(name)
    return int(match[1]) if match else None


def is_superseded_part(name: str) -> bool:
    return bool(commit_span(name) or change_of(name))


def is_ours(name: str) -> bool:
    return name == SCHEMA_FILE or commit_span(name) is not None


def is_stray(name: str) -> bool:
    """Tell whether a file is not ours, though other readers would take it for a part."""
    return ".parquet" in name.casefold() and name[0] not in "._" and not is_ours(name)


def current_parts(names: Iterable[str]) -> list[str]:
    """Return the parts that hold each row once, in order."""
    numbered = [(*span, name) for name in names if (span := commit_span(name))]
    numbered.sort(key=lambda part: (part[0], -part[1]))  # a merge before its sources
    kept = []
    last_covered = -1
    for _, last, name in numbered:
        if last > last_covered:
            kept.append(name)
            last_covered = last
    return kept


def encode(table: str, pieces: Iterable[pa.Table], schema: pa.Schema) -> pa.Buffer:
    """Encode rows in order as one Parquet file, under `schema` and with a blank checksum."""
    sink = pa.BufferOutputStream()
    unique = ("run_id",) if table == "runs" else ()
    repeating = [f.name for f in schema if f.name not in unique and f.type != pa.float64()]
    row_group: list[pa.Table] = []
    size = 0
    with pq.ParquetWriter(sink, schema, compression="zstd", use_dictionary=repeating) as writer:
        # A curve's keys come as dictionaries, and take their full size one slice at a time.
        for rows in (p[n : n + _SLICE_ROWS] for p in pieces for n in range(0, len(p), _SLICE_ROWS)):
            row_group.append(conform(rows, schema))
            if (size := size + row_group[-1].nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(row_group))
                row_group, size = [], 0
        writer.write_table(pa.concat_tables([schema.empty_table(), *row_group]))
        writer.add_key_value_metadata({"checksum": _MARK.decode() + "0" * _DIGITS})
    return sink.getvalue()


def decode(part: pa.Buffer) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(part)).read(use_threads=False)


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `rows` under `schema`, with nulls in the columns that they lack."""
    names = set(rows.column_names)
    columns = [rows[f.name] if f.name in names else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema=schema)


def with_checksum(name: str, content: bytes) -> bytes:
    start = content.rindex(_MARK) + len(_MARK)
    view = memoryview(content)
    return b"".join((view[:start], _checksum(name, content, start), view[start + _DIGITS :]))


def has_checksum(content: bytes) -> bool:
    return content.rfind(_MARK) >= 0


def checksum_matches(name: str, content: bytes) -> bool:
    start = content.rfind(_MARK) + len(_MARK)
    return content[start : start + _DIGITS] == _checksum(name, content, start)


def _checksum(name: str, content: bytes, start: int) -> bytes:
    view, crc = memoryview(content), zlib.crc32(name.encode())
    for piece in (view[:start], view[start + _DIGITS :]):
        crc = zlib.crc32(piece, crc)
    return b"%08x" % crc
