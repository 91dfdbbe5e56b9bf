"""Measures that stored runs lack are filled in here, from their rows and with no learner."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.manifest import CellRecord, Manifest
from metatransfer.names import list_in_words
from metatransfer.schema import FAILED_STATUSES
from metatransfer.study.config.resolve import stored_settings
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.storage.store import Reader, Store
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.data_files import with_copies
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
    fillers = {
        record.cell_id: _CellFiller(record, plans.get(record.cell_id), store.manifest, context)
        for record in store.manifest.cells
        if record.lacks and record.settings["task"] in TASKS.paths
    }
    fillers = {cell_id: filler for cell_id, filler in fillers.items() if filler.names}
    with warnings.catch_warnings(record=not debug):  # The context keeps the faults.
        store.change_runs(fillers, partial(_fill_part, fillers))
    for fault in context.faults.values():
        say(fault)
    if count := sum(filler.filled_runs for filler in fillers.values()):
        names = {n: None for each in fillers.values() for n in each.names if n in each.filled_names}
        runs = "1 stored run" if count == 1 else f"{count:,} stored runs"
        say(f"Filled in {list_in_words(names)} for {runs}, with no learner run again.")


class _CellFiller:
    """This computes the measures that one cell's stored runs lack.

    Attributes:
        names: The measures that it computes.
        tables: The task's tables that it reads.
        filled_names, filled_runs: The measures that have got a value, and how many runs have.
    """

    def __init__(
        self, record: CellRecord, plan: CellPlan | None, manifest: Manifest, context: RunContext
    ) -> None:
        self._record, self._seed, self._context = record, manifest.seed, context
        self._task = TASKS.load(record.settings)()
        self._contents = plan.corners[0].inputs.contents if plan else {}
        points = plan.points if plan else ()
        self._searched = {name for point in points for name in point if point[name] is None}
        own = plan.corners[0].measures if plan else ()
        self._own = tuple(measure for measure in own if measure.name in record.lacks)
        self._builtin = [name for name in self._task.rescored if name in record.lacks]
        self._settings: dict[object, Values] = {}
        self.names = [*self._builtin, *(measure.name for measure in self._own)]
        self.tables = self._task.problem_tables if self._own else self._task.problem_tables[:1]
        self.filled_names: set[str] = set()
        self.filled_runs = 0

    def compute(self, row: Values, tables: Tables) -> Values:
        scores = self._task.rescore(row, tables) if self._builtin else {}
        values = {name: scores[name] for name in self._builtin}
        if self._own:
            run = self._run_input(row)
            values |= self._task.compute_own_measures(run, row, tables, self._context)
        filled = {name for name, value in values.items() if value is not None}
        self.filled_names |= filled
        self.filled_runs += bool(filled)
        return values

    def _run_input(self, row: Values) -> RunInput:
        winner = row["repeat"], row["trial"]
        if winner not in self._settings:
            # A null stands for a setting that the run did not have, unless a search chose it.
            stored = {k: v for k, v in row.items() if v is not None or k in self._searched}
            self._settings[winner] = stored_settings(stored | self._record.settings)
        replicate_id = ReplicateId(self._seed, "evaluation", int(row["replicate"] or 0))
        settings = self._settings[winner]
        run = RunInput(settings, replicate_id, contents=self._contents, own_measures=self._own)
        return with_copies(run)


def _fill_part(fillers: Mapping[str, _CellFiller], part: pa.Table, read: Reader) -> pa.Table:
    rows = part.to_pylist()
    wanted = [r for r in rows if r["cell_id"] in fillers and r["status"] not in FAILED_STATUSES]
    names = {name for row in wanted for name in fillers[row["cell_id"]].tables}
    by_run = {name: dict(_split_by_run(read(name))) for name in names}
    for row in wanted:
        tables = {name: columns.get(row["run_id"], {}) for name, columns in by_run.items()}
        row.update(fillers[row["cell_id"]].compute(row, tables))
    return pa.Table.from_pylist(rows, part.schema)


def _split_by_run(rows: pa.Table) -> Iterator[tuple[str, Columns]]:
    """Yield the id and the columns of each run, whose rows follow each other in a table."""
    ids = pc.run_end_encode(rows["run_id"].combine_chunks())
    names = [name for name in rows.column_names if name != "run_id"]
    columns = {name: rows[name].to_numpy() for name in names if rows[name].null_count < len(rows)}
    spans = pairwise([0, *ids.run_ends.to_pylist()])
    for run_id, (start, stop) in zip(ids.values.to_pylist(), spans, strict=True):
        yield run_id, {name: values[start:stop] for name, values in columns.items()}
