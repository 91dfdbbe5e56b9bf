"""The curves that the runs of a cell have reported, stored or still going."""

import re
from collections.abc import Iterator
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.manifest import CURVE_TABLES, CURVES, TRIAL_CURVES
from metatransfer.analysis.results.part_files import decode
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.results.running import SNAPSHOT, RunningRun
from metatransfer.errors import InputError
from metatransfer.schema import CURVE_KEYS, REPORTED_NAME


def read_curves(results: Results, cell_id: str, tuning: bool = False) -> pd.DataFrame:
    """Return what a cell's runs, or else its tuning runs, have reported, also while they are going.

    A run is named by `run_id` and `replicate`, and a tuning run by `repeat`, `trial`, `stage` and
    `replicate`. Then come `is_running`, `step`, perhaps `episodes_seen`, and each reported name.
    A built-in task that fills the table `curves` itself has reported nothing.
    """
    table, in_cell = TRIAL_CURVES if tuning else CURVES, pc.field("cell_id") == cell_id
    key = list(CURVE_TABLES[table][2:] if tuning else ("run_id", "replicate"))
    snapshots = {}  # They are read first, since one goes once its rows are stored.
    for run, rows in _snapshots(results, cell_id):
        if (run.stage is not None) == tuning:
            labels = {name: getattr(run, name) for name in key}
            snapshots[tuple(labels.values())] = rows.assign(**labels, is_running=True)
    stored = pd.DataFrame({name: pd.Series(dtype=CURVE_KEYS[name]) for name in (*key, "step")})
    manifest = results.manifest
    tasks = (manifest.tasks[cell.task] for cell in manifest.cells if cell.cell_id == cell_id)
    is_stored = table in manifest.tables and not any(table in task.tables for task in tasks)
    if is_stored and tuning:
        stored = results.arrow(table, where=in_cell).drop_columns(["cell_id", "arm"]).to_pandas()
    elif is_stored:
        runs = results.arrow("runs", [*key, "status"], in_cell).to_pandas()
        is_rerun = runs["status"].isin(["failed", "timed_out"])
        runs = runs[~(is_rerun & runs["run_id"].isin([run_id for run_id, _ in snapshots]))]
        is_own = pc.field("run_id").isin(pa.array(runs["run_id"], pa.string()))
        stored = results.arrow(table, where=is_own).to_pandas().merge(runs[key])
    known = set(stored[key].drop_duplicates().itertuples(index=False, name=None))
    going = [rows for labels, rows in snapshots.items() if labels not in known]
    rows = pd.concat([stored.assign(is_running=False), *going], ignore_index=True)
    first = [*key, "is_running", "step"]
    return rows[
        [*first, *(name for name in rows if name not in first and rows[name].notna().any())]
    ]


def read_names(results: Results) -> list[str]:
    """Return the names that any run or tuning run has reported so far."""
    manifest = results.manifest
    built_in = {name for task in manifest.tasks.values() for name in task.tables.get(CURVES, ())}
    tables = [[n for n in manifest.columns(table) if n not in built_in] for table in CURVE_TABLES]
    tables += [list(rows.columns) for _, rows in _snapshots(results)]
    return [name for table in tables for name in table if name not in CURVE_KEYS]


def _snapshots(results: Results, cell_id: str = "") -> Iterator[tuple[RunningRun, pd.DataFrame]]:
    for run in RunningRun.all_in(results.folder):
        if cell_id in ("", run.cell_id):
            with suppress(InputError, pa.ArrowException, OSError):
                rows = decode(results.folder.read(f"{run.place}/{SNAPSHOT}")).to_pandas()
                yield run, rows[[name for name in rows if re.fullmatch(REPORTED_NAME, name)]]
