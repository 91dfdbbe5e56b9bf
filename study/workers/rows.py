"""Results as rows of the stored tables."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from metatransfer.analysis.results.checksums import BLANK_CHECKSUM
from metatransfer.analysis.searches.selection import STORED_FIELDS, Trial
from metatransfer.schema import Value
from metatransfer.study.config.resolve import task_of
from metatransfer.study.planning.manifest import CONTROL, FRONT_POINT
from metatransfer.study.workers.failures import Failure
from metatransfer.study.workers.messages import BatchResult, RunSpec, TuningResult
from metatransfer.tasks.core.settings import builtin_name
from metatransfer.tasks.core.task import RunResult, Status

Row = dict[str, Value]
Schemas = Mapping[str, pa.Schema]
_ROW_GROUP_BYTES = 2**25


def evaluation_rows(
    runs: Iterable[tuple[RunSpec, int, RunResult]], device: str, schemas: Schemas
) -> dict[str, pa.Table]:
    """The rows of `runs` and of the task's tables."""
    rows = []
    runs_by_layout = defaultdict(list)
    names = schemas["runs"].names
    renamed = set(names) & set(map(builtin_name, names))
    for spec, replicate, result in runs:
        run_id = spec.run_id(replicate)
        ids: Row = {"run_id": run_id, "scm_id": result.scm_id, "replicate": replicate}
        outcome: Row = {"status": result.status, "device": device, "seconds": result.seconds}
        values = _under_column_names(spec, result, renamed)
        rows.append({**ids, **spec.key_columns, **spec.settings, **outcome, **values})
        for table, columns in result.tables.items():
            runs_by_layout[table, *columns].append((run_id, columns))
    tables = defaultdict(list)
    for (table, *_), similar_runs in runs_by_layout.items():
        tables[table].append(conform(_stacked(similar_runs), schemas[table]))
    if rows:
        tables["runs"] = [pa.Table.from_pylist(rows, schemas["runs"])]
    return {table: pa.concat_tables(parts) for table, parts in tables.items()}


def _under_column_names(spec: RunSpec, result: RunResult, renamed: Collection[str]) -> Row:
    """A run's measures and labels. `renamed` are the study's columns called `builtin_NAME`."""
    row = dict(result.measures)
    if renamed and spec.settings["task"] not in spec.code:
        for measure in task_of(spec.settings).description.measures:
            if measure.is_added and builtin_name(measure.name) in renamed:
                row[builtin_name(measure.name)] = row.pop(measure.name, None)
    for name, label in ((CONTROL, spec.control), (FRONT_POINT, spec.front_point)):
        if label is not None:
            row[builtin_name(name) if builtin_name(name) in renamed else name] = label
    return row


def _stacked(runs: Sequence[tuple[str, Mapping[str, NDArray[Any]]]]) -> pa.Table:
    """The rows of runs that have the same columns, with their ids."""
    run_ids, parts = zip(*runs, strict=True)
    row_counts = [len(next(iter(part.values()))) for part in parts]
    run_of_row = np.arange(len(runs)).repeat(row_counts)
    columns = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
    return pa.table({"run_id": pa.array(run_ids).take(run_of_row), **columns})


def pack(tables: Mapping[str, pa.Table]) -> dict[str, bytes]:
    """Serialised for the driver."""
    return {
        name: batch.serialize().to_pybytes()
        for name, table in tables.items()
        for batch in table.combine_chunks().to_batches()
    }


def unpack(packed: Mapping[str, bytes], schemas: Schemas) -> dict[str, pa.Table]:
    return {
        table: pa.Table.from_batches([pa.ipc.read_record_batch(content, schemas[table])])
        for table, content in packed.items()
    }


def encode(table: str, pieces: Iterable[pa.Table], schema: pa.Schema) -> pa.Buffer:
    """One Parquet file with the rows in order, under `schema`, and with a blank checksum."""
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
    """`rows` under `schema`, with nulls in the columns that they lack."""
    names = set(rows.column_names)
    columns = [rows[f.name] if f.name in names else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema=schema)


def score_tables(scored: Iterable[tuple[str, Row]], schemas: Schemas) -> dict[str, pa.Table]:
    """From rows, each with the name of its table."""
    by_table = defaultdict(list)
    for table, row in scored:
        by_table[table].append(row)
    return {table: pa.Table.from_pylist(rows, schemas[table]) for table, rows in by_table.items()}


def score_row(trial: Trial, results: Sequence[TuningResult], metrics_column: str | None) -> Row:
    """What a row of `trials` and one of `races` have in common, besides their key."""
    row: Row = {
        "params": json.dumps(dict(trial.params), sort_keys=True),
        **{name: getattr(trial, name) for name in STORED_FIELDS},
        "converged": sum(result.status == "converged" for result in results),
        "seconds": sum(result.seconds for result in results),
    }
    if metrics_column and trial.metrics:
        row[metrics_column] = json.dumps(trial.metrics)
    return row


def given_up(
    spec: RunSpec, replicate: int, failure: Failure, device: str, schemas: Schemas
) -> BatchResult:
    """The result of a run that has failed for good. It counts as that of a finished run does."""
    status: Status = "timed_out" if failure.cause == "timed_out" else "failed"
    result = RunResult(None, status, {}, failure.seconds)
    tables = score_tables([("failures", failure_row(spec, replicate, failure))], schemas)
    if spec.objective:
        tuning_results = [TuningResult.of(spec, result, failure.error)]
    else:
        tuning_results = []
        tables |= evaluation_rows([(spec, replicate, result)], device, schemas)
    return BatchResult(finished=1, tuning_results=[tuning_results], tables=pack(tables))


def failure_row(spec: RunSpec, replicate: int, failure: Failure) -> Row:
    return {
        **spec.key_columns,
        "run_id": spec.run_id(replicate),
        "replicate": replicate,
        "phase": spec.phase,
        "stage": spec.stage or None,
        "time": datetime.now(UTC).isoformat(timespec="microseconds"),
        "error": failure.error,
        "traceback": failure.traceback,
    }
