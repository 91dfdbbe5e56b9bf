"""Results as rows of the stored tables."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from metatransfer.analysis.results.encoding import conform
from metatransfer.analysis.searches.selection import STORED_FIELDS, Trial
from metatransfer.schema import Value
from metatransfer.study.planning.columns import CONTROL, FRONT_POINT
from metatransfer.study.workers.failures import Failure
from metatransfer.study.workers.messages import BatchResult, RunSpec, TuningResult
from metatransfer.tasks.core.task import RunResult, Status

Row = dict[str, Value]
Schemas = Mapping[str, pa.Schema]


def evaluation_rows(
    runs: Iterable[tuple[RunSpec, int, RunResult]], device: str, schemas: Schemas
) -> dict[str, pa.Table]:
    """The rows of `runs` and of the task's tables."""
    rows = []
    runs_by_layout = defaultdict(list)
    for spec, replicate, result in runs:
        run_id = spec.run_id(replicate)
        ids: Row = {"run_id": run_id, "scm_id": result.scm_id, "replicate": replicate}
        outcome: Row = {"status": result.status, "device": device, "seconds": result.seconds}
        labels = {CONTROL: spec.control, FRONT_POINT: spec.front_point}
        rows.append(
            {**ids, **spec.key_columns, **labels, **spec.settings, **outcome, **result.measures}
        )
        for table, columns in result.tables.items():
            runs_by_layout[table, *columns].append((run_id, columns))
    tables = defaultdict(list)
    for (table, *_), similar_runs in runs_by_layout.items():
        tables[table].append(conform(_stacked(similar_runs), schemas[table]))
    if rows:
        tables["runs"] = [pa.Table.from_pylist(rows, schemas["runs"])]
    return {table: pa.concat_tables(parts) for table, parts in tables.items()}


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
