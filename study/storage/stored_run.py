"""A stored run is read back here, with all that is needed to compute it or its measures again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.manifest import INPUTS, SUPERSEDED, CellRecord
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.schema import Value
from metatransfer.tasks.core.random_streams import Phase, ReplicateId
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import Columns, RunInput


@dataclass(frozen=True)
class StoredRun:
    """Holds a run's row of `runs` or, if it has none there, its last row of `failures`."""

    results: Results
    cell: CellRecord
    row: Mapping[str, Any]

    @property
    def is_reported(self) -> bool:
        """Tell whether the row is one of `runs`."""
        return "status" in self.row

    @cached_property
    def settings(self) -> dict[str, Value]:
        """Return the settings as stored, among other columns. Reading them needs no class."""
        if self.is_reported:
            # A null stands for a setting that the run did not have, unless a search chose it.
            searched = self._root.search.space if self._root.search else {}
            own = {k: v for k, v in self.row.items() if v is not None or k in searched}
        elif self._root.search and not self.row.get("params"):
            raise InputError("This run's trial has no stored values. Run the study with --pdb.")
        else:
            own = json.loads(self.row.get("params") or "{}")
        # The cell knows where the file of a class has moved since the row was written.
        classes = {k: v for k, v in self.cell.settings.items() if v in self.cell.code}
        return self.cell.settings | own | classes

    def run_input(self, settings: Values) -> RunInput:
        """Return the run with these settings. It has no id, so it uses no checkpoint."""
        manifest, folder = self.results.manifest, self.results.folder
        phase: Phase = "evaluation" if self.is_reported else self.row["phase"]
        return RunInput(
            settings,
            ReplicateId(manifest.seed, phase, self.row["replicate"]),
            contents={k: folder.read(f"{INPUTS}/{name}") for k, name in self.cell.inputs.items()},
            searched=self._root.search.objectives if self._root.search else (),
            own_measures=self.cell.measures,
        )

    @property
    def _root(self) -> CellRecord:
        """Return the cell whose search gave the run's values, if it had one."""
        return self.results.roots[self.cell.cell_id]


def find_run(folder: Location, run_id: str) -> StoredRun:
    """Find the one run whose id starts with `run_id`, in `runs` or in `failures`."""
    results = Results(Folder(folder))
    matching = pc.starts_with(pc.field("run_id"), run_id.strip().lower())
    failed = results.arrow("failures", where=matching).sort_by("time").to_pylist()
    reported = results.arrow("runs", where=matching).slice(0, 2).to_pylist()
    rows = {row["run_id"]: row for row in (*failed, *reported)}
    for table in () if rows else (f"{SUPERSEDED}/runs", f"{SUPERSEDED}/failures"):
        if len(results.arrow(table, ["run_id"], matching)):
            raise InputError(
                f"The run '{run_id}' is in {results.folder.location(table)}, since its code or its "
                "study has changed. Only the runs of the folder's present study can be used."
            )
    if len(rows) != 1:
        raise InputError(
            f"{'Several runs start' if rows else 'No run starts'} with '{run_id}'. The ids are in "
            f"the run_id column of {results.folder.location('runs')}, and of `failures` beside it."
        )
    [row] = rows.values()
    cell = next(cell for cell in results.manifest.cells if cell.cell_id == row["cell_id"])
    return StoredRun(results, cell, row)


def split_by_run(rows: pa.Table) -> dict[str, Columns]:
    """Return by id the columns of each run, whose rows follow each other in a task's table."""
    ids = pc.run_end_encode(rows["run_id"].combine_chunks())
    names = [name for name in rows.column_names if name != "run_id"]
    columns = {name: rows[name].to_numpy() for name in names if rows[name].null_count < len(rows)}
    spans = pairwise([0, *ids.run_ends.to_pylist()])
    return {
        run_id: {name: values[start:stop] for name, values in columns.items()}
        for run_id, (start, stop) in zip(ids.values.to_pylist(), spans, strict=True)
    }
