"""A DataFrame of runs, presented as a results folder, so that one analysis serves both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from pydantic import BaseModel, ValidationError

from metatransfer.analysis.results.frame_cells import (
    CELL,
    METHODS,
    SEEDS,
    constant_columns,
    few_valued,
    first_named,
    group_our_runs,
    group_plain_runs,
    number_groups,
    separating_columns,
)
from metatransfer.analysis.results.manifest import CellRecord, Manifest
from metatransfer.analysis.results.migrations import stored_column
from metatransfer.analysis.results.parts import Parts
from metatransfer.analysis.results.reader import OUTCOMES, Results
from metatransfer.analysis.results.search_records import SearchRecord
from metatransfer.errors import InputError
from metatransfer.names import canonical_name, match_name, quoted_list
from metatransfer.reading import Reading
from metatransfer.schema import FAILED_STATUSES, Kind, Measure, TaskDescription
from metatransfer.statuses import OUTCOME_OF, find_statuses

Tasks = Mapping[str, TaskDescription]
_ATTRIBUTE = "metatransfer"
_ROLES = ("study", "arm", "status")
_BOOKKEEPING = ("run_id", "scm_id", "cell_id", "replicate", "repeat", "trial", "device")


class _Origin(BaseModel):
    """Holds what the manifest knows of some runs, and their columns do not say.

    `pandas.concat` keeps attributes only if they are equal, so this names no ordinary cell or arm.

    Attributes:
        tasks: Each task's name and description, by the value in the column `task`.
        searches: By cell, the searches that are oracles or have an objective of their own.
    """

    seed: int = 0
    swept: list[str] = []
    tasks: dict[str, tuple[str, TaskDescription]] = {}
    searches: dict[str, SearchRecord] = {}


def frame_attributes(manifest: Manifest) -> dict[Any, str]:
    """Return the `attrs` of a folder's runs. They are one text, which pandas copies for free."""
    origin = _Origin(seed=manifest.seed)
    for cell in manifest.cells:
        task, search = manifest.tasks[cell.task], cell.search
        origin.tasks[str(cell.settings.get("task", cell.task))] = cell.task, task
        origin.swept += [name for name in cell.swept if name not in origin.swept]
        if search and (
            search.oracle or search.names_objective or search.objective != task.objective
        ):
            no_trials = {"trials": 0, "repeats": 0, "space": {}, "starts_from": {}, "earlier": ()}
            origin.searches[cell.cell_id] = search.model_copy(update=no_trials)
    return {_ATTRIBUTE: origin.model_dump_json()}


def described_measures(frame: pd.DataFrame) -> set[str]:
    """Return the columns that are measures, if a frame has the runs of `load` and their ids."""
    tasks = _origin(frame).tasks.values() if {"cell_id", "replicate", "task"} <= {*frame} else ()
    names = {name for _, task in tasks for name in ("seconds", *(m.name for m in task.measures))}
    return names & set(frame.columns)


def _origin(frame: pd.DataFrame) -> _Origin:
    with suppress(ValidationError):
        return _Origin.model_validate_json(frame.attrs.get(_ATTRIBUTE, "{}"))
    return _Origin()


class FrameResults(Results):
    """Holds runs under a manifest that was made up for them. It has no other table."""

    def __init__(self, runs: pd.DataFrame, manifest: Manifest) -> None:
        self.manifest, self._columns = manifest, {}
        self.runs = runs.sort_values(["cell_id", "replicate"], ignore_index=True)
        self.trials = pd.DataFrame({"cell_id": []})

    @cached_property
    def parts(self) -> Parts:  # type: ignore[override]
        self.arrow()

    def arrow(self, *_: object, **__: object) -> NoReturn:
        raise InputError("A DataFrame of runs has no curves. Give the results folder instead.")


def open_frame(
    frame: pd.DataFrame,
    name: str,
    builtin_tasks: Callable[[], Tasks],
    measures: Sequence[str] = (),
    by: Sequence[str] = (),
    apart: Sequence[str] = (),
) -> list[Results]:
    """Present a table with a row for each run as results: one for each value of a column `study`.

    Args:
        builtin_tasks: Describes the built-in measures. It is called if the frame's `attrs` do not.
        measures: Columns that are measures, besides the known ones. Other names are ignored.
        by: The columns that make a cell. By default they are found from the rows.
        apart: Columns that tell cells apart, besides those that are found.
    """
    runs = _Runs(frame, builtin_tasks, measures)
    keys = runs.group(by, apart)
    table, tasks = runs.as_stored(), runs.describe_tasks()
    tables = {"runs": dict.fromkeys(table.columns, "float")}
    blank: dict[str, Any] = {"replicates": 0, "tables": tables, "defaults": {}, "versions": ()}
    return [
        FrameResults(
            table[table["cell_id"].isin([cell.cell_id for cell in cells])],
            Manifest.model_construct(
                name=study or name, seed=runs.origin.seed, cells=tuple(cells), tasks=tasks, **blank
            ),
        )
        for study, cells in runs.records(keys, table["cell_id"]).items()
    ]


def spell(name: str, valid: Iterable[str]) -> str:
    """Spell the name of a measure or a setting as its column does, however it was typed."""
    if not isinstance(name, str):
        raise InputError(f"Expected the name of a measure or a setting, not {name!r:.60}.")
    alike = [each for each in valid if canonical_name(each) == canonical_name(name)]
    return name if name in alike else next(iter(alike), canonical_name(name))


class _Runs:
    """Holds a tidy copy of a DataFrame of runs, and knows the role of each of its columns."""

    def __init__(
        self, frame: pd.DataFrame, builtin_tasks: Callable[[], Tasks], measures: Sequence[str]
    ) -> None:
        self.table = table = _tidy(frame)
        self.origin = _origin(frame)
        ids = table.reindex(columns=["cell_id", "replicate", "task"])
        self.is_ours = bool(ids.notna().to_numpy().all())
        self.task_of_row = table["task"] if self.is_ours else pd.Series("", table.index)
        self.known = dict(self.origin.tasks)
        tasks = set(self.task_of_row)
        if not self.known or (self.is_ours and not tasks <= self.known.keys()):
            self.known = {key: (key, task) for key, task in builtin_tasks().items()} | self.known
        described = [t for key, (_, t) in self.known.items() if key in tasks or not self.is_ours]
        self.described = {measure.name: measure for task in described for measure in task.measures}
        self.asked = self._columns_among(measures)
        for name in self.asked:  # A user's column may hold a placeholder for a failed run.
            is_void = table["status"].isin(FAILED_STATUSES) & (name not in self.described)
            table[name] = _as_numbers(table[name].mask(is_void))
        # In a user's table, a name of ours is a measure for sure only if it has a direction.
        sure = [m.name for m in self.described.values() if m.better or self.is_ours]
        self.measures = [
            name
            for name in self._columns_among([*self.asked, *sure, "seconds"])
            if self.is_ours or is_numeric_dtype(table[name])
        ]
        taken = (*self.measures, *_ROLES, *(_BOOKKEEPING if self.is_ours else ()))
        self.settings = [name for name in table.columns if name not in taken]

    def group(self, by: Sequence[str], apart: Sequence[str]) -> list[str]:
        """Number the cells in the column `CELL`, and return the columns that label them."""
        columns = list(self.table.columns)
        keys = [match_name(n if n in columns else spell(n, columns), columns, "column") for n in by]
        apart = [name for name in self._columns_among(apart) if name not in self.measures]
        keys = keys or ["study", "arm", *self.origin.swept, *apart]
        keys = self._columns_among([*keys, *["task"] * self.is_ours])
        for name, own in {"control": "", "front_point": 0}.items() if self.is_ours else ():
            column = stored_column(name, columns)
            if column in columns and column not in keys:  # These runs only follow a cell's own.
                is_own = self.table[column].isna() | self.table[column].isin([own])
                self.table = self.table[is_own] if is_own.any() else self.table
        if by:
            self.table[CELL] = number_groups(self.table, keys)
            return keys
        find = group_our_runs if self.is_ours else group_plain_runs
        return find(self.table, keys, self.settings)

    def as_stored(self) -> pd.DataFrame:
        """Return the rows as `Results.runs` has them. Rivals of one `scm_id` are paired."""
        table, seed = self.table, first_named(self.table, SEEDS)
        runs = table.select_dtypes(["number", "boolean"]).drop(columns=CELL)
        runs["cell_id"] = table[CELL].astype(str)
        if self.is_ours and constant_columns(table, ["cell_id"], CELL):
            copy = table.groupby("cell_id")[CELL].rank(method="dense").astype(int)
            runs["cell_id"] = table["cell_id"] + (" " + copy.astype(str)).where(copy > 1, "")
        runs["status"] = pd.Categorical(table["status"], OUTCOMES)
        runs["repeat"] = table.get("repeat") if self.is_ours else None
        pooled = few_valued(table, ["study", "arm", *self.settings])
        unit = [seed, *separating_columns(table, [CELL, seed], pooled)] if seed else [CELL]
        runs["scm_id"] = table.get("scm_id", pd.util.hash_pandas_object(table[unit], index=False))
        # Pooled runs of one SCM are not independent, so a sign test must not count each.
        repeats_scm = len(unit) > 1 and runs[["cell_id", "scm_id"]].dropna().duplicated().any()
        if not seed or repeats_scm or table.duplicated([CELL, *unit]).any():
            runs["replicate"] = range(len(runs))
            del runs["scm_id"]
        elif not (self.is_ours and unit == [seed]):
            runs["replicate"] = table.groupby(unit, dropna=False).ngroup()
        return runs

    def describe_tasks(self) -> dict[str, TaskDescription]:
        """Describe each task by those of its measures that are columns, and by any further ones."""
        table, seed = self.table, first_named(self.table, SEEDS)
        numbers = [n for n in self.settings if is_numeric_dtype(table[n]) and n != seed]
        free = [n for n in numbers if n not in constant_columns(table, [n], CELL)]
        tasks = {}
        for key, rows in table.groupby(self.task_of_row, sort=False):
            name, task = self.known.get(str(key), (str(key), None))
            if task is None:
                names = [n for n in free if rows[n].notna().any()]
                names = [*([] if self.is_ours else self.measures), *names]
                names = names or self._columns_among(["seconds"])
                rivals = tuple(filter(None, [first_named(table, METHODS)]))
                task = TaskDescription(tuple(map(self._measure, names)), None, rivals=rivals)
            own = [*(m.name for m in task.measures), *self.described, "seconds"]
            added = [self._measure(n) for n in self.asked if n not in own]
            tasks[name] = _restrict(task, rows, added)
        return tasks

    def records(self, keys: Sequence[str], ids: "pd.Series[str]") -> dict[Any, list[CellRecord]]:
        """Make up the record of each cell, by the name of its study."""
        table, sizes = self.table, self.table[CELL].value_counts()
        fixed = [*keys, *constant_columns(table, self.settings, CELL)]
        names = [n for n in dict.fromkeys([*keys, *self.settings]) if n not in ("study", "arm")]
        first_rows = table.drop_duplicates(CELL).sort_values(  # Texts stay as they first appear.
            list(keys), key=lambda c: c if is_numeric_dtype(c) else pd.Series(c.factorize()[0])
        )
        records: dict[Any, list[CellRecord]] = {}
        for index, row in zip(first_rows.index, first_rows.to_dict("records"), strict=True):
            task, cell_id = self.task_of_row[index], ids[index]
            name, description = self.known.get(task, (task, None))
            settings = {n: row[n] if n in fixed else None for n in names if row[n] is not None}
            is_own = ":" in task and (not description or description.headline.name in table)
            record = CellRecord.model_construct(
                cell_id=cell_id,
                arm=row["arm"] if "arm" in keys else None,
                task=name,
                settings=settings,
                swept=tuple(n for n in keys if n in settings and not (task and n == "task")),
                search=self.origin.searches.get(row.get("cell_id", "")),
                code={task: ""} if is_own else {},
                replicates=int(sizes[row[CELL]]),
            )
            records.setdefault(row["study"] if "study" in keys else None, []).append(record)
        return records

    def _columns_among(self, names: Iterable[str]) -> list[str]:
        spelt = (spell(name, self.table.columns) for name in names)
        return [name for name in dict.fromkeys(spelt) if name in self.table]

    def _measure(self, name: str) -> Measure:
        """Describe a column as the built-in measure of its name, or else as having no direction."""
        kind: Kind = "bool" if is_bool_dtype(self.table[name]) else "float"
        builtin = None if self.is_ours else self.described.get(canonical_name(name))
        return replace(builtin or Measure(name, kind, ""), name=name, kind=kind, warning=None)


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy a frame with columns of numbers, flags or text, among them `_ROLES`."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    table = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    table.attrs = {}
    table.columns = [
        canonical_name(name) if canonical_name(name) in _ROLES else name
        for name in map(str, table.columns)
    ]
    if table.empty:
        raise InputError("The DataFrame has no runs.")
    if twice := list(table.columns[table.columns.duplicated()]):
        raise InputError(f"The DataFrame has several columns named {quoted_list(twice)}.")
    categories = dict.fromkeys(table.select_dtypes("category"), object)
    with np.errstate(invalid="ignore"):
        table = table.astype(categories).convert_dtypes()
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, *_ROLES])))
    texts = [name for name in table.columns if name in _ROLES or not is_numeric_dtype(table[name])]
    table = table.astype(dict.fromkeys(texts, "string"))
    numbers = table.select_dtypes(["number", "boolean"]).columns  # These may be measures.
    statuses = find_statuses(table, Reading(), data=list(numbers))
    outcomes = pd.Series("done", table.index)
    for name, words in statuses.items():
        meanings = words.fillna("done").map(OUTCOME_OF)
        if unknown := list(table[name][~meanings.isin(OUTCOMES)].unique().astype(str)):
            raise InputError(
                f"The column '{name}' holds {quoted_list(unknown)}. Leave out the runs that have "
                f"not ended, and write each other status as one of {', '.join(OUTCOMES)}."
            )
        outcomes = outcomes.where(outcomes != "done", meanings)
    return table.drop(columns=statuses.columns.drop("status", "ignore")).assign(status=outcomes)


def _as_numbers(column: "pd.Series[Any]") -> "pd.Series[Any]":
    try:
        return column if is_numeric_dtype(column) else pd.to_numeric(column)
    except ValueError as error:
        raise InputError(f"The column '{column.name}' is no measure: {error}.") from None


def _restrict(task: TaskDescription, rows: pd.DataFrame, added: list[Measure]) -> TaskDescription:
    """Keep the measures that are columns. If no run that is done has the objective, drop that."""
    times = task.decision.times if task.decision else ()
    measures = [m for m in task.measures if m.name in rows or m.name in times[:1]] + added
    if not measures:
        raise InputError(f"Name the measure. The columns are {quoted_list(rows.columns[:-1])}.")
    done = rows[rows["status"] == "done"]
    names = (n for n in (task.objective, *task.shown, *(m.name for m in measures)) if n in rows)
    headline = next((name for name in names if done.empty or done[name].notna().any()), None)
    return replace(task, measures=tuple(measures), objective=task.objective and headline)
