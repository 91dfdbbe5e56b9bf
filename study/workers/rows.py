"""Results become rows of the stored tables here."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from metatransfer.analysis.results.manifest import ARROW_TYPES, CURVE_TABLES, CURVES, TRIAL_CURVES
from metatransfer.analysis.results.part_files import conform
from metatransfer.schema import CURVE_KEYS
from metatransfer.study.planning.columns import CONTROL, FRONT_POINT
from metatransfer.study.search.tuning import Row
from metatransfer.study.workers.failures import Failure
from metatransfer.study.workers.messages import BatchResult, Job, RunSpec
from metatransfer.tasks.core.reporting import UNREPORTED
from metatransfer.tasks.core.task import Columns, RunResult, Status

Schemas = Mapping[str, pa.Schema]


def evaluation_rows(
    runs: Iterable[tuple[RunSpec, int, RunResult]], device: str, schemas: Schemas
) -> dict[str, pa.Table]:
    """Return the rows of `runs`, and of the task's tables, for runs on fresh SCMs."""
    rows = []
    runs_by_layout = defaultdict(list)
    for spec, replicate, result in runs:
        run_id = spec.run_id(replicate)
        ids: Row = {"run_id": run_id, "scm_id": result.scm_id, "replicate": replicate}
        ids |= {**spec.key_columns, CONTROL: spec.control, FRONT_POINT: spec.front_point}
        outcome: Row = {"status": result.status, "device": device, "seconds": result.seconds}
        rows.append({**ids, **spec.settings, **outcome, **result.measures})
        for table, columns in result.tables.items():
            runs_by_layout[table, *columns].append((run_id, columns))
    tables = defaultdict(list)
    for (table, *_), similar_runs in runs_by_layout.items():
        tables[table].append(conform(_stack_rows(similar_runs), schemas[table]))
    if rows:
        tables["runs"] = [pa.Table.from_pylist(rows, schemas["runs"])]
    return {table: pa.concat_tables(parts) for table, parts in tables.items()}


def _stack_rows(runs: Sequence[tuple[str, Mapping[str, NDArray[Any]]]]) -> pa.Table:
    """Stack the rows of runs that have the same columns, and add their ids."""
    run_ids, parts = zip(*runs, strict=True)
    row_counts = [len(next(iter(part.values()))) for part in parts]
    run_of_row = np.arange(len(runs)).repeat(row_counts)
    columns = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
    return pa.table({"run_id": pa.array(run_ids).take(run_of_row), **columns})


def curve_rows(runs: Iterable[tuple[RunSpec, int, Columns]]) -> list[tuple[str, pa.Table]]:
    """Return the rows of what runs have reported, in pieces with the names of their tables."""
    runs_by_layout = defaultdict(list)
    for spec, replicate, curve in runs:
        if curve:
            key = {"run_id": spec.run_id(replicate), "stage": spec.stage, "replicate": replicate}
            table = TRIAL_CURVES if spec.objective else CURVES
            runs_by_layout[table, *curve].append((spec.key_columns | key, curve))
    pieces = []
    for (table, *names), similar_runs in runs_by_layout.items():
        keys, curves = zip(*similar_runs, strict=True)
        run_of_row = np.arange(len(keys), dtype=np.int32).repeat([len(c["step"]) for c in curves])
        columns = {}
        for name in CURVE_TABLES[table]:
            labels = pa.array([key[name] for key in keys], ARROW_TYPES[CURVE_KEYS[name]])
            columns[name] = pa.DictionaryArray.from_arrays(run_of_row, labels)
        for name in names:
            values = np.concatenate([curve[name] for curve in curves])
            columns[name] = pa.array(values, mask=values.view(np.uint64) == UNREPORTED)
        pieces.append((table, pa.table(columns)))
    return pieces


def pack(tables: Mapping[str, pa.Table]) -> dict[str, bytes]:
    """Serialise tables, to send them to the driver."""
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


def tables_of(rows: Iterable[tuple[str, Row]], schemas: Schemas) -> dict[str, pa.Table]:
    """Gather rows into tables. Each row comes with the name of its table."""
    by_table = defaultdict(list)
    for table, row in rows:
        by_table[table].append(row)
    return {table: pa.Table.from_pylist(own, schemas[table]) for table, own in by_table.items()}


def result_of_failure(job: Job, failure: Failure, device: str, schemas: Schemas) -> BatchResult:
    """Return the result of a run that has failed for good. It is stored as a finished run's is."""
    status: Status = "timed_out" if failure.cause == "timed_out" else "failed"
    result = RunResult(None, status, {}, failure.seconds, curve=failure.curve)
    tables = tables_of([failure_row(job, failure)], schemas)
    if job.spec.objective:
        tuning_results = [job.spec.tuning_result(result, failure.error)]
    else:
        tuning_results = []
        tables |= evaluation_rows([(job.spec, int(job.replicates[0]), result)], device, schemas)
    curves = curve_rows([(job.spec, int(job.replicates[0]), failure.curve)])
    return BatchResult(1, tuning_results=[tuning_results], tables=pack(tables), curves=curves)


def failure_row(job: Job, failure: Failure) -> tuple[str, Row]:
    """Return the name of the table `failures`, and its row for a job of one run."""
    spec, replicate = job.spec, int(job.replicates[0])
    return "failures", {
        **spec.key_columns,
        "run_id": spec.run_id(replicate),
        "replicate": replicate,
        "phase": spec.phase,
        "stage": spec.stage or None,
        "params": json.dumps(dict(spec.tuned), sort_keys=True),
        "time": datetime.now(UTC).isoformat(timespec="microseconds"),
        "error": failure.error,
        "traceback": failure.traceback,
    }
