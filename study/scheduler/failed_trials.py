"""A search goes on past a run that fails, so `--pdb` must look for such runs itself."""

import json
from collections.abc import Sequence

import pyarrow.compute as pc

from metatransfer.analysis.results.reader import Results
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.search.tuning import TrialRuns
from metatransfer.study.workers.debugging import DebugWorker
from metatransfer.study.workers.failures import TIMED_OUT
from metatransfer.study.workers.jobs import JobMaker

_KEY = ["cell_id", "repeat", "trial"]


def repeat_failed_tuning(results: Results, cells: Sequence[CellPlan], jobs: JobMaker) -> None:
    """Compute the failed runs of scored trials again, and raise the first error. None is stored."""
    by_id, worker = {cell.id: cell for cell in cells}, DebugWorker("cpu", {})
    is_due = (pc.field("phase") == "tuning") & ~pc.starts_with(pc.field("error"), TIMED_OUT)
    failures = results.arrow("failures", [*_KEY, "replicate", "time"], is_due)
    failures = failures.join(results.arrow("trials", [*_KEY, "params"]), _KEY, join_type="inner")
    for row in failures.sort_by("time").to_pylist():
        if cell := by_id.get(row["cell_id"]):
            runs = TrialRuns(row["trial"], 0, json.loads(row["params"]), [row["replicate"]])
            outcome = worker.run([(jobs.tuning(cell, row["repeat"], runs).spec, runs.replicates)])
            if outcome.failure and outcome.failure.exception:
                raise outcome.failure.exception
