"""Rows as the content of a Parquet file, and back."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from metatransfer.analysis.results.checksums import BLANK_CHECKSUM

_ROW_GROUP_BYTES = 2**25


def encode(table: str, pieces: Iterable[pa.Table], schema: pa.Schema) -> pa.Buffer:
    """Encode rows in order as one Parquet file, under `schema` and with a blank checksum."""
    sink = pa.BufferOutputStream()
    unique = ("run_id",) if table == "runs" else ()
    repeating = [f.name for f in schema if f.name not in unique and f.type != pa.float64()]
    row_group: list[pa.Table] = []
    with pq.ParquetWriter(sink, schema, compression="zstd", use_dictionary=repeating) as writer:
        for rows in pieces:
            row_group.append(conform(rows, schema))
            if sum(piece.get_total_buffer_size() for piece in row_group) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(row_group))
                row_group = []
        writer.write_table(pa.concat_tables([schema.empty_table(), *row_group]))
        writer.add_key_value_metadata(BLANK_CHECKSUM)
    return sink.getvalue()


def decode(part: pa.Buffer) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(part)).read(use_threads=False)


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `rows` under `schema`, with nulls in the columns that they lack."""
    names = set(rows.column_names)
    columns = [rows[f.name] if f.name in names else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema=schema)
