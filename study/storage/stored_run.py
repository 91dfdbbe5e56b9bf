"""One stored run is found by its id, with all that is needed to compute it again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow.compute as pc

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.manifest import INPUTS, SUPERSEDED, CellRecord, roots_of
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.schema import Value
from metatransfer.study.storage.index import run_ids
from metatransfer.study.storage.store import is_among
from metatransfer.study.workers.failures import TIMED_OUT
from metatransfer.tasks.core.random_streams import Phase, ReplicateId
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunInput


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

    @property
    def status(self) -> str:
        if self.is_reported:
            return str(self.row["status"])
        return "timed_out" if self.row["error"].startswith(TIMED_OUT) else "failed"

    @cached_property
    def settings(self) -> dict[str, Value]:
        """Return the settings as stored, among other columns. Reading them needs no class."""
        row = self.row if self.is_reported else {}
        # A null in a row may stand for a setting that the run did not have, so it is no value.
        settings = self.cell.settings | self._tuned()
        settings |= {name: value for name, value in row.items() if value is not None}
        # The cell knows where the file of a class has moved since the row was written.
        return settings | {k: v for k, v in self.cell.settings.items() if v in self.cell.code}

    def run_input(self, settings: Values) -> RunInput:
        """Return the run with these settings. It has no id, so it uses no checkpoint."""
        manifest, folder = self.results.manifest, self.results.folder
        phase: Phase = "evaluation" if self.is_reported else self.row["phase"]
        search = self._root.search
        return RunInput(
            settings,
            ReplicateId(manifest.seed, phase, self.row["replicate"]),
            contents={k: folder.read(f"{INPUTS}/{name}") for k, name in self.cell.inputs.items()},
            searched=search.objectives if search else (),
        )

    @property
    def _root(self) -> CellRecord:
        return roots_of(self.results.manifest.cells)[self.cell.cell_id]

    def _tuned(self) -> dict[str, Value]:
        """Return the values of the run's trial. Until that has a score, only `failures` does."""
        if not self.is_reported and (params := self.row.get("params")):
            return dict(json.loads(params))
        if self.row["trial"] is None:
            return {}
        key = self._root.cell_id, self.row["repeat"], self.row["trial"]
        where = is_among(["cell_id", "repeat", "trial"], [key])
        trials = self.results.arrow("trials", ["params"], where)["params"].to_pylist()
        tuned: dict[str, Value] = json.loads(trials[0]) if trials else {}
        if not self.is_reported:  # Its trial may have been set aside, and proposed anew.
            start = self.cell.cell_id, self.results.manifest.seed, self.row["phase"]
            if run_ids(*start, [self.row["replicate"]], tuned) != [self.row["run_id"]]:
                raise InputError("This run's trial has no stored values. Run the study with --pdb.")
        return tuned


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
