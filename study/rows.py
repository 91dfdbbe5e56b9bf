"""Results as rows of the stored tables."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import pyarrow as pa

from analysis.manifest import Manifest
from study.jobs import Job
from study.worker import Failure, Success
from tasks.contract import Result
from tasks.settings import Value

Row = dict[str, Value]


def table(rows: Sequence[Row], manifest: Manifest, name: str) -> pa.Table:
    return pa.Table.from_pylist(rows, schema=manifest.arrow_schema(name))


def evaluations(batch: Sequence[Job], outcome: Success, manifest: Manifest) -> dict[str, pa.Table]:
    """A batch's rows of `runs` and of the task's own tables."""
    runs, pieces = [], defaultdict(list)
    for job, result in zip(batch, outcome.results, strict=True):
        place = _place(job)
        ending: Row = {"status": result.status, "device": outcome.device, "seconds": result.seconds}
        runs.append(
            place | {"scm_id": result.scm_id, **job.item.settings, **ending, **result.measures}
        )
        for name, columns in result.tables.items():
            size = len(next(iter(columns.values())))
            pieces[name].append(pa.table({"run_id": pa.repeat(place["run_id"], size), **columns}))
    own = {name: pa.concat_tables(tables) for name, tables in pieces.items()}
    return {**own, "runs": table(runs, manifest, "runs")}


def trial(job: Job, score: float, results: Sequence[Result]) -> Row:
    """The row of the trial that `job` belongs to."""
    return {
        **_place(job),
        **job.item.settings,
        "params": json.dumps(dict(job.tuned), sort_keys=True),
        "objective": job.item.objective,
        "score": score,
        "converged": sum(result.status == "converged" for result in results),
        "seconds": sum(result.seconds for result in results),
    }


def failure(job: Job, outcome: Failure) -> Row:
    return {
        **_place(job),
        "phase": job.item.address.phase,
        "time": datetime.now(UTC).isoformat(timespec="microseconds"),
        "error": outcome.error,
        "traceback": outcome.traceback,
    }


def _place(job: Job) -> Row:
    return {
        "run_id": job.run_id,
        "cell_id": job.cell.id,
        "arm": job.cell.record.arm,
        "replicate": job.item.address.replicate,
        "repeat": job.repeat,
        "trial": job.trial,
    }
