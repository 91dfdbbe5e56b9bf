"""Reading a results folder."""

import warnings
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import (
    CellRecord,
    Manifest,
    measure_column,
    read_manifest,
    roots_of,
)
from metatransfer.analysis.results.migrations import STATUS
from metatransfer.analysis.results.parts import Parts, describe_stray, in_threads
from metatransfer.errors import InputError, InputWarning
from metatransfer.schema import FAILED_STATUSES

OUTCOMES = ("converged", "wrong", "censored", "done", *FAILED_STATUSES)
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


class Results:
    """A results folder, which may still be growing.

    Opening it reads and migrates the manifest. `read` and `arrow` then give any part of a table,
    and `runs`, `trials`, `races` and `failures` keep what the analysis needs of those.
    """

    def __init__(
        self, folder: Folder, manifest: Manifest | None = None, brief: bool = False
    ) -> None:
        """Open a folder. With `brief`, `runs` holds only what the summary of the cells needs."""
        self._brief = brief
        self.folder = folder
        self.manifest = manifest or read_manifest(folder)
        self.parts = Parts(folder, self.manifest)
        self._columns: dict[str, np.ndarray] = {}
        for file in () if manifest else self.parts.strays():
            warnings.warn(describe_stray(folder, file), InputWarning, stacklevel=3)

    def arrow(
        self, table: str, columns: Sequence[str] | None = None, where: ds.Expression | None = None
    ) -> pa.Table:
        """Read part of a table into Arrow, and try again if the driver merges its files away."""
        schema = self.manifest.arrow_schema(table)
        names = schema.names if columns is None else list(columns)
        fields = {name: ds.field(name) for name in names}
        if "status" in fields and "method" in schema.names and table.rpartition("/")[2] == "runs":
            fields["status"] = STATUS

        def read(file: str) -> pa.Table:
            with self.parts.open(file) as content:
                fragment = ds.ParquetFileFormat().make_fragment(content)
                return fragment.to_table(schema, fields, where, use_threads=False)

        while True:
            files = self.parts.current(table)
            try:
                return pa.concat_tables(
                    [schema.empty_table().select(names), *in_threads(read, files)]
                )
            except InputError:
                if set(files) <= set(self.parts.current(table)):
                    raise

    def read(
        self, table: str, columns: Sequence[str] | None = None, where: ds.Expression | None = None
    ) -> pd.DataFrame:
        """Read part of a table. Integer columns stay integers where they have nulls."""
        rows = self.arrow(table, columns, where)
        return rows.to_pandas(types_mapper=_NULLABLE.get, split_blocks=True, self_destruct=True)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Read `runs` by cell and replicate, with only the settings that bound a measure."""
        wanted = {"cell_id", "replicate", "repeat", "status"}
        if not self._brief:
            wanted |= {"run_id", "scm_id", "seconds"}
        searches = [cell.search for cell in self.manifest.cells if cell.search]
        searched = {name for search in searches for name in (search.objective, *search.measures)}
        for task in self.manifest.tasks.values():
            summarised = {task.headline.name, *task.shown}
            summarised |= {task.lead.measure, task.lead.flag or ""} if task.lead else set()
            summarised |= {control.false_count or "" for control in task.controls}
            summarised |= {task.decision.value} if task.decision else set()
            summarised |= {measure_column(task, name) for name in searched}
            summarised |= {task.reported_as(name) for name in searched}
            measures = [
                m for m in task.measures if m.name in summarised or m.warning or not self._brief
            ]
            wanted |= {name for m in measures for name in (m.name, m.floor or m.name, *m.budget)}
            if task.decision:
                wanted |= {task.decision.threshold, task.decision.hold}
        pa.default_memory_pool().release_unused()
        runs = self.read("runs", [name for name in self.manifest.tables["runs"] if name in wanted])
        runs["status"] = pd.Categorical(runs["status"], OUTCOMES)
        runs["cell_id"] = runs["cell_id"].astype("category")
        return runs.sort_values(["cell_id", "replicate"], ignore_index=True)

    def column(self, name: str) -> np.ndarray:
        """Return a column of `runs` as floats: null is NaN, and a status its index in OUTCOMES."""
        if name not in self.runs:
            return np.full(len(self.runs), np.nan)
        if name not in self._columns:
            values = self.runs[name].cat.codes if name == "status" else self.runs[name]
            self._columns[name] = values.to_numpy(float, na_value=np.nan)
        return self._columns[name]

    @cached_property
    def roots(self) -> dict[str, CellRecord]:
        """Return by id the cell whose winners each cell runs."""
        return roots_of(self.manifest.cells)

    @cached_property
    def run_index(self) -> pd.Index:
        return pd.Index(self.runs["run_id"], dtype=object)

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self.read("trials").sort_values(["cell_id", "repeat", "trial"], ignore_index=True)

    @cached_property
    def races(self) -> pd.DataFrame:
        """Return the table `races` in order, which is empty for a folder that has no such table."""
        if "races" not in self.manifest.tables:
            return pd.DataFrame(columns=["cell_id", "repeat", "trial", "stage"])
        order = ["cell_id", "repeat", "stage", "trial"]
        return self.read("races").sort_values(order, ignore_index=True)

    def races_of(self, cell_id: str) -> pd.DataFrame | None:
        rows = self._race_rows.get(cell_id)
        return None if rows is None else self.races.iloc[rows]

    @cached_property
    def _race_rows(self) -> dict[Hashable, Any]:
        return self.races.groupby("cell_id").indices

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Return the latest error of each reported run that has failed, and of each unsettled run.

        A run is settled once it has a row in `runs`, or once its trial has a score.
        """
        failures = self.read("failures").sort_values("time")
        if failures.empty:
            return failures.assign(is_reported=False)
        failures = failures.drop_duplicates("run_id", keep="last")
        scored = _is_in(failures, self.trials, ["cell_id", "repeat", "trial"])
        has_row = _is_in(failures, self.runs, ["cell_id", "replicate"])
        is_settled = np.where(failures["phase"] == "tuning", scored, has_row)
        if "stage" in failures:
            raced = _is_in(failures, self.races, ["cell_id", "repeat", "trial", "stage"])
            is_settled = np.where(failures["stage"].notna(), raced, is_settled)
        failed = self.read("runs", ["run_id"], ds.field("status") == "failed")["run_id"]
        failures["is_reported"] = failures["run_id"].isin(failed)
        return failures[failures["is_reported"] | ~is_settled]

    @cached_property
    def failed_cells(self) -> set[str]:
        return set(self.failures["cell_id"])


def _is_in(rows: pd.DataFrame, table: pd.DataFrame, key: list[str]) -> np.ndarray:
    return pd.MultiIndex.from_frame(rows[key]).isin(pd.MultiIndex.from_frame(table[key]))
