"""Measures that stored runs lack are filled in here, from their rows and with no learner."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.manifest import CellRecord
from metatransfer.names import list_in_words
from metatransfer.schema import FAILED_STATUSES, Value
from metatransfer.study.config.resolve import stored_settings
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.storage.store import Reader, Store
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import Columns, RunContext, RunInput, Tables


def fill_measures(
    store: Store, cells: Sequence[CellPlan], say: Callable[[str], None], debug: bool = False
) -> None:
    """Compute what each cell of the store's manifest `lacks`, as far as its stored rows allow.

    Args:
        cells: The cells that can be run. Any others get only the built-in measures.
        debug: Whether a fault in a user's measure is raised. If not, it is said once.
    """
    plans, context = {cell.id: cell for cell in cells}, RunContext(Backend.on("cpu"), {}, debug)
    lacking = (
        _LackingCell(record, plans.get(record.cell_id), store.manifest.seed)
        for record in store.manifest.cells
        if record.lacks and record.settings["task"] in TASKS.paths
    )
    by_id = {cell.record.cell_id: cell for cell in lacking if cell.names}
    filled: dict[str, set[str]] = {}

    def fill_part(rows: pa.Table, read: Reader) -> pa.Table:
        is_wanted = pc.and_(
            pc.is_in(rows["cell_id"], pa.array(list(by_id))),
            pc.invert(pc.is_in(rows["status"], pa.array(FAILED_STATUSES))),
        )
        runs = rows.filter(is_wanted).to_pylist()
        present = [by_id[cell_id] for cell_id in {row["cell_id"] for row in runs}]
        tables = {name for cell in present for name in cell.tables} & store.manifest.tables.keys()
        by_run = {name: dict(_split_by_run(read(name))) for name in tables}
        names = dict.fromkeys(name for cell in by_id.values() for name in cell.names)
        columns = {name: rows[name].to_pylist() for name in names}
        for index, row in zip(np.flatnonzero(is_wanted), runs, strict=True):
            own_rows = {name: table.get(row["run_id"], {}) for name, table in by_run.items()}
            for name, value in by_id[row["cell_id"]].measure(row, own_rows, context).items():
                columns[name][index] = value
                if value is not None:
                    filled.setdefault(name, set()).add(row["run_id"])
        return pa.table(
            {name: rows[name] for name in rows.column_names} | columns, schema=rows.schema
        )

    if not by_id:
        return
    with warnings.catch_warnings(record=True):  # `context` keeps the faults.
        store.change_runs(by_id, fill_part)
    for fault in context.faults.values():
        say(fault)
    if count := len(set().union(*filled.values())):
        runs = "1 stored run" if count == 1 else f"{count:,} stored runs"
        say(f"Filled in {list_in_words(list(filled))} for {runs}, with no learner run again.")


class _LackingCell:
    """This computes, for one cell's stored runs, the measures that they lack.

    Attributes:
        names: The measures that it computes.
        tables: The task's tables that it reads.
    """

    def __init__(self, record: CellRecord, plan: CellPlan | None, seed: int) -> None:
        self.record, self._seed, self._task = record, seed, TASKS.load(record.settings)()
        self._contents = plan.corners[0].inputs.contents if plan else {}
        own = plan.corners[0].measures if plan else ()
        self._own = tuple(measure for measure in own if measure.name in record.lacks)
        self._builtin = [name for name in self._task.rescored if name in record.lacks]
        self.names = [*self._builtin, *(measure.name for measure in self._own)]
        self.tables = self._task.problem_tables[: None if self._own else 1]
        self._settings: dict[Value, Values] = {}

    def measure(self, row: Values, tables: Tables, context: RunContext) -> Mapping[str, Value]:
        scores = self._task.rescore(row, tables) if self._builtin else {}
        values = {name: scores[name] for name in self._builtin}
        if self._own:
            values |= self._task.compute_own_measures(self._run_input(row), row, tables, context)
        return values

    def _run_input(self, row: Values) -> RunInput:
        winner = f"{row['repeat']} {row['trial']}"
        if winner not in self._settings:
            stored = {name: value for name, value in row.items() if value is not None}
            self._settings[winner] = stored_settings(stored | self.record.settings)
        replicate_id = ReplicateId(self._seed, "evaluation", int(row["replicate"] or 0))
        settings = self._settings[winner]
        return RunInput(settings, replicate_id, contents=self._contents, own_measures=self._own)


def _split_by_run(rows: pa.Table) -> Iterator[tuple[str, Columns]]:
    """Yield the id and the columns of each run, whose rows follow each other in a table."""
    if not len(rows):
        return
    ids = pc.run_end_encode(rows["run_id"].combine_chunks())
    names = [name for name in rows.column_names if name != "run_id"]
    columns = {name: rows[name].to_numpy() for name in names if rows[name].null_count < len(rows)}
    spans = pairwise([0, *ids.run_ends.to_pylist()])
    for run_id, (start, stop) in zip(ids.values.to_pylist(), spans, strict=True):
        yield run_id, {name: values[start:stop] for name, values in columns.items()}
