"""A cheap stored result of each cell is chosen here, and is compared with its repetition."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.curves import read_curves
from metatransfer.analysis.results.manifest import CellRecord, Manifest
from metatransfer.analysis.results.part_files import decode
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.searches.selection import stage_replicates
from metatransfer.schema import CURVE_KEYS
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.search.scoring import score_trial
from metatransfer.study.search.tuning import TrialRuns
from metatransfer.study.workers import rows
from metatransfer.study.workers.jobs import JobMaker
from metatransfer.study.workers.messages import BatchResult, Job

_TOLERANCE = 1e-6
"""Numbers may differ by this share of their size, as rounding does between batches or machines."""
_NEGLIGIBLE = 1e-12
LONG_SECONDS, _START_SECONDS, _MIN_POINTS = 600.0, 60.0, 3
"""A run that took longer than the first is repeated for about the second, and this many points."""
_UNFINISHED = ("failed", "timed_out")
Columns = dict[str, list[Any]]
"""A result has a list of values for each measure, and for each column of the task's tables."""
Row = Mapping[Any, Any]


@dataclass(frozen=True)
class StoredResult:
    """Holds a stored run, or a trial if its cell has no run, and the job that repeats it."""

    cell: CellRecord
    job: Job
    seconds: float
    columns: Columns

    @property
    def run_id(self) -> str:
        return self.job.spec.run_id(int(self.job.replicates[0]))

    def read_repetition(self, outcome: BatchResult, manifest: Manifest) -> Columns:
        """Return what a worker has computed for `job`, in the form of `columns`."""
        if (stop := self.job.spec.stop_at) is not None:
            return _start_of(outcome.curves[0][1].to_pydict(), stop) if outcome.curves else {}
        if search := self.job.spec.objective and self.cell.search:
            objective = manifest.tasks[self.cell.task].measure(search.objective)
            return {"score": [score_trial(search, objective, {}, outcome.tuning_results[0]).score]}
        tables = rows.unpack(outcome.tables, {n: manifest.arrow_schema(n) for n in outcome.tables})
        tables |= {name: decode(part) for name, part in outcome.parts.items()}
        return _columns_of(tables, self.cell, manifest)


def cheapest_results(
    results: Results, cells: Sequence[CellPlan], devices: Collection[str]
) -> list[Row]:
    """Return each cell's quickest run on one of `devices`, or else its first trial. Quickest first.

    A run that has shown an edit before is taken again. After a kept edit it is the latest run.
    """
    key = ["cell_id", "repeat", "trial", "seconds"]
    is_usable = pc.field("cell_id").isin([cell.id for cell in cells])
    is_usable &= pc.field("device").isin(list(devices)) & ~pc.field("status").isin(_UNFINISHED)
    runs = results.read("runs", [*key, "run_id", "replicate", "device", "status"], is_usable)
    is_kept = runs["cell_id"].isin([cell.id for cell in cells if cell.record.kept])
    order = {
        "age": -runs["replicate"].where(is_kept, 0),
        "is_new": ~runs["run_id"].isin(list(results.manifest.repeated)),
        "has_no_values": runs["status"] == "diverged",
    }
    runs = runs.assign(**order).sort_values([*order, "seconds"]).drop_duplicates("cell_id")
    without_runs = {cell.id for cell in cells} - set(runs["cell_id"])
    is_usable = pc.field("cell_id").isin([*without_runs, ""]) & pc.is_finite(pc.field("score"))
    trials = results.read("trials", [*key, "score"], is_usable)
    trials["device"] = [results.manifest.devices.get(each, "cpu") for each in trials["cell_id"]]
    trials = trials[trials["device"].isin(list(devices))]
    trials = trials.sort_values(["repeat", "trial"]).drop_duplicates("cell_id")
    found = [*runs.to_dict("records"), *trials.to_dict("records")]
    return sorted(found, key=lambda row: row["seconds"])


def read_results(
    results: Results, chosen: Sequence[Row], cells: Mapping[str, CellPlan], jobs: JobMaker
) -> list[StoredResult]:
    """Read the `cheapest_results` that were chosen, each with the job that repeats it."""
    manifest, key = results.manifest, ["cell_id", "repeat", "trial"]
    is_chosen = pc.field("run_id").isin([row.get("run_id", "") for row in chosen])
    names = {"runs", *(name for task in manifest.tasks.values() for name in task.tables)}
    finders = {name: _index_by_run(results.arrow(name, None, is_chosen)) for name in names}
    is_chosen = pc.field("cell_id").isin([row["cell_id"] for row in chosen])
    trials = results.arrow("trials", [*key, "params"], is_chosen).to_pydict().values()
    params = {tuple(trial): text for *trial, text in zip(*trials, strict=True)}
    found = []
    for row in chosen:
        cell = replace(cells[row["cell_id"]], device=row["device"])
        repeat, trial = row["repeat"], row["trial"]
        search, tuned = cell.record.search, json.loads(params.get((cell.id, repeat, trial), "{}"))
        if search and not tuned:  # The winner's trial was damaged, and is yet to be run again.
            continue
        if search and "score" in row:
            replicates = stage_replicates(search, repeat, 0)
            job = jobs.tuning(cell, repeat, TrialRuns(trial, 0, tuned, replicates))
            columns = {"score": [row["score"]]}
        else:
            job = jobs.evaluation(cell, np.array([row["replicate"]]), tuned, repeat, trial)
            own_rows = {name: find(row["run_id"]) for name, find in finders.items()}
            columns = _columns_of(own_rows, cell.record, manifest)
        job = replace(job, spec=replace(job.spec, folder=""))  # It restores and keeps nothing.
        stored = StoredResult(cell.record, job, row["seconds"], columns)
        found.append(_shortened(stored, results) if stored.seconds > LONG_SECONDS else stored)
    return found


def _shortened(stored: StoredResult, results: Results) -> StoredResult:
    """Let the start of a long run's curve stand for its result, if it has reported enough."""
    spec, job = stored.job.spec, stored.job.as_whole(stored.job.replicates[:1])
    curve = read_curves(results, spec.cell_id, bool(spec.objective))
    is_own = (curve["replicate"] == job.replicates[0]) & ~curve["is_running"]
    if spec.objective:
        is_own &= curve[["repeat", "trial", "stage"]].eq([spec.repeat, spec.trial, 0]).all(axis=1)
    curve = curve[is_own]
    count = max(_MIN_POINTS, int(len(curve) * _START_SECONDS / stored.seconds))
    if count >= len(curve) or "episodes_seen" in curve:
        return stored
    stop = int(curve["step"].iloc[count])
    job = replace(job, spec=replace(spec, stop_at=stop))
    columns = _start_of(curve.to_dict("list"), stop)
    return StoredResult(stored.cell, job, stored.seconds * count / len(curve), columns)


def _start_of(curve: Mapping[Any, Sequence[Any]], stop: int) -> Columns:
    """Return the values that were reported under each name before the step `stop`."""
    steps = np.array(curve["step"])
    values = {n: np.array(v, float)[steps < stop] for n, v in curve.items() if n not in CURVE_KEYS}
    return {f"curves.{n}": v[~np.isnan(v)].tolist() for n, v in values.items()}


def _index_by_run(table: pa.Table) -> Callable[[str], pa.Table]:
    """Return a function that gives the rows of a run."""
    table = table.combine_chunks()
    positions = table.select(["run_id"]).to_pandas().groupby("run_id").indices
    return lambda run_id: table.take(positions.get(run_id, np.empty(0, int)))


def _columns_of(tables: Mapping[str, pa.Table], cell: CellRecord, manifest: Manifest) -> Columns:
    """Gather a run's values, but for the user's measures and for what the run has no value of."""
    task, own = manifest.tasks[cell.task], {measure.name for measure in cell.measures}
    names = ["status", *(measure.name for measure in task.measures if measure.name not in own)]
    columns = {name: tables["runs"][name] for name in names}
    for table in task.tables.keys() & tables.keys():
        columns |= {f"{table}.{name}": tables[table][name] for name in task.tables[table]}
    return {name: each.to_pylist() for name, each in columns.items() if each.null_count < len(each)}


def differing_columns(stored: Columns, repeated: Columns) -> set[str]:
    """Name the stored columns whose values a repetition does not give, up to rounding."""

    def differs(before: list[Any], now: list[Any]) -> bool:
        if len(before) != len(now) or not any(isinstance(value, float) for value in before):
            return before != now
        old, new = np.array([before, now], float)
        return not np.allclose(old, new, rtol=_TOLERANCE, atol=_NEGLIGIBLE, equal_nan=True)

    return {name for name, values in stored.items() if differs(values, repeated.get(name, []))}


def varying_columns(repetitions: Sequence[Columns]) -> set[str]:
    """Name the columns that differ between repetitions, or that rise each time as a clock does."""
    pairs = list(pairwise(repetitions))
    varying = {name for a, b in pairs for name in differing_columns(a, b) | differing_columns(b, a)}
    steady = (name for name in repetitions[0].keys() - varying if pairs and "." not in name)
    return varying | {name for name in steady if all(a[name] < b[name] for a, b in pairs)}
