"""Measures that stored runs lack are filled in here, from their rows and with no learner."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa

from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputWarning
from metatransfer.names import list_in_words
from metatransfer.schema import FAILED_STATUSES
from metatransfer.study.config.resolve import stored_settings, task_of
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.storage.store import Reader, Store
from metatransfer.study.storage.stored_run import StoredRun, split_by_run
from metatransfer.tasks.core.data_files import with_copies
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import Columns, RunInput


def fill_measures(
    store: Store, cells: Sequence[CellPlan], say: Callable[[str], None], debug: bool = False
) -> None:
    """Compute what each cell of the store's manifest `lacks`, as far as its stored rows allow.

    Args:
        cells: The cells that can be run. Any others get only the built-in measures.
        debug: Whether a fault in a user's measure is raised. If not, it is said.
    """
    if not any(cell.lacks for cell in store.manifest.cells):
        return
    filler = _Filler(Results(store.folder, store.manifest), cells, debug)
    with warnings.catch_warnings(record=not debug) as caught:
        store.change_runs(filler.cells, filler.fill_part)
    for fault in (each for each in caught or () if each.category is InputWarning):
        say(f"{fault.category.__name__}: {fault.message}")
    if filler.runs:
        runs = "1 stored run" if filler.runs == 1 else f"{filler.runs:,} stored runs"
        say(f"Filled in {list_in_words(filler.names)} for {runs}, with no learner run again.")
    filled = tuple(cell.model_copy(update={"lacks": ()}) for cell in store.manifest.cells)
    store.write_manifest(store.manifest.model_copy(update={"cells": filled}))


class _Filler:
    """Fills in the measures of its `cells`. `names` have got a value, in this many `runs`."""

    def __init__(self, results: Results, runnable: Sequence[CellPlan], debug: bool) -> None:
        self._results, self._debug = results, debug
        self._runnable = {cell.id for cell in runnable}
        self._last: tuple[object, RunInput] | None = None
        self.cells = {
            cell.cell_id: cell
            for cell in results.manifest.cells
            if cell.lacks and cell.settings["task"] in TASKS.paths
            if task_of(cell.settings).problem_tables
        }
        self.names: dict[str, None] = {}
        self.runs = 0

    def fill_part(self, part: pa.Table, read: Reader) -> pa.Table:
        rows, read_by_run = part.to_pylist(), cache(lambda table: split_by_run(read(table)))
        for row in rows:
            if row["cell_id"] in self.cells and row["status"] not in FAILED_STATUSES:
                values = self._compute(row, read_by_run)
                filled = [name for name, value in values.items() if value is not None]
                self.names |= dict.fromkeys(filled)
                self.runs += bool(filled)
                row.update(values)
        return pa.Table.from_pylist(rows, part.schema)

    def _compute(self, row: dict[str, Any], read: Callable[[str], dict[str, Columns]]) -> Values:
        cell = self.cells[row["cell_id"]]
        task = task_of(cell.settings)
        own = tuple(measure for measure in cell.measures if measure.name in cell.lacks)
        names = task.problem_tables if own else task.problem_tables[:1]
        tables = {name: read(name).get(row["run_id"], {}) for name in names}
        values = dict(task.rescore(row, tables)) if len(own) < len(cell.lacks) else {}
        if own and cell.cell_id in self._runnable:
            run = replace(self._read_input(StoredRun(self._results, cell, row)), own_measures=own)
            values |= task.compute_own_measures(run, row, tables, self._debug)
        return {name: value for name, value in values.items() if name in cell.lacks}

    def _read_input(self, run: StoredRun) -> RunInput:
        """Return a run's input. Its settings and files are read once for neighbouring runs."""
        key = run.cell.cell_id, run.row["repeat"], run.row["trial"]
        if not self._last or self._last[0] != key:
            self._last = key, with_copies(run.run_input(stored_settings(run.settings)))
        _, like = self._last
        replicate_id = replace(like.replicate_id, replicate=run.row["replicate"])
        return replace(like, replicate_id=replicate_id)
