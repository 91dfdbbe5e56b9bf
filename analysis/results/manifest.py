"""`manifest.json`: all that is needed to understand a results folder without the code."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import BaseModel, StringConstraints

from metatransfer.analysis.results.folder import MANIFEST as MANIFEST
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.migrations import FORMAT, migrate, stored_column
from metatransfer.analysis.results.part_files import is_ours
from metatransfer.analysis.results.search_records import SearchRecord
from metatransfer.errors import DamageError, InputError
from metatransfer.schema import REPORTED_NAME, Kind, Name, OwnMeasure, TaskDescription, Value

SPARE_MANIFEST = ".manifest.json"
"""This file is a copy of the manifest, from which `run` restores it."""
CURVES, TRIAL_CURVES = "curves", "trial_curves"
CURVE_TABLES = {
    CURVES: ("run_id",),
    TRIAL_CURVES: ("cell_id", "arm", "repeat", "trial", "stage", "replicate"),
}
"""The tables of what users' classes report, each with the columns that name a run."""
INDEPENDENT_TABLES = (TRIAL_CURVES, "trials", "races", "failures")
"""Each of these tables is committed alone. The others are committed together with `runs`."""
INPUTS = "inputs"
SUPERSEDED = "superseded"
"""The folder of the rows that others have replaced. It has a folder for each table."""
METRICS = "metrics"
"""The column of `trials` that only a study with constraints or two objectives has."""

_Fingerprint = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]+$")]
_Column = Annotated[str, StringConstraints(pattern=f"^({REPORTED_NAME}|[a-z][a-z0-9_]*)$")]
ARROW_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}


class CodeRecord(BaseModel, frozen=True):
    """A user's class or function, as it was when it ran.

    Attributes:
        parts: What its identity is made of: a hash of its own code and of each local module, and
            each library's version.
        files: By name, the copy in `inputs` of each file that it needs. The first is its own.
    """

    parts: dict[str, str]
    files: dict[str, _Fingerprint]


class KeptEdit(BaseModel, frozen=True):
    """An edit that the user has declared harmless, with the identities on either side of it."""

    edit: str
    time: str
    before: dict[str, str]
    after: dict[str, str]


class CellRecord(BaseModel, frozen=True):
    """One point of the sweep. `settings` leaves out what the search chooses."""

    cell_id: str
    arm: str | None
    task: Name
    settings: dict[Name, Value]
    swept: tuple[Name, ...]
    search: SearchRecord | None
    inputs: dict[Name, _Fingerprint] = {}
    """For each setting that names a file, the copy of its content in the folder `inputs`."""
    code: dict[str, _Fingerprint] = {}
    """The identity of each of the user's classes, which is a key of the manifest's `code`."""
    measures: tuple[OwnMeasure, ...] = ()
    """The user's measures that its runs have."""
    lacks: tuple[Name, ...] = ()
    """The measures that are still to be filled in for its stored runs."""
    control: str | None = None
    control_of: str | None = None
    """A control has its name in the task, and the id of the cell whose winners it runs."""
    front_point: int | None = None
    front_of: str | None = None
    """A further point of a Pareto front has the id of the searched cell, which is point 0."""
    dropped: tuple[Name, ...] = ()
    """The settings of the study's search that this cell does not use."""
    time_limit: float | None = None
    """The seconds that each run may take."""
    revisions: dict[str, int] = {}
    """The revision of each component, by a name such as `method: enco`, says which code ran."""
    removed: str | None = None
    """If the cell used something that is now gone, this is its key in `UPGRADE_STEPS`."""
    replicates: int | None = None
    """A cell that can no longer be run keeps the number of replicates that its study then had."""
    kept: tuple[KeptEdit, ...] = ()
    is_stale: bool = False
    """Whether a stored run of its classes gave another result when it was repeated."""

    @property
    def trials(self) -> int:
        return self.search.trials if self.search else 0

    @property
    def follows(self) -> str | None:
        """Return the id of the cell whose winners a control or a point of a front runs."""
        return self.control_of or self.front_of


class SupersededCell(CellRecord, frozen=True):
    """A cell that has left the study. Its rows are in `superseded`, and return with it.

    Attributes:
        change: The number of the change to the folder in which it left, which names its files.
        stored_replicates, stored_trials: Its rows have replicates and trials below these.
        measure_names, table_names: Its task had these measures and tables.
    """

    change: int
    stored_replicates: int
    stored_trials: int
    measure_names: tuple[Name, ...]
    table_names: tuple[Name, ...]

    @property
    def key(self) -> tuple[int, str]:
        """Return what tells it from the others, since a cell may leave more than once."""
        return self.change, self.cell_id


def roots_of(cells: Iterable[CellRecord]) -> dict[str, CellRecord]:
    """Return by id the cell whose winners each cell runs. That is itself, unless it follows one."""
    roots: dict[str, CellRecord] = {}
    for cell in cells:  # A cell comes before those that follow it.
        roots[cell.cell_id] = roots[cell.follows] if cell.follows else cell
    return roots


class Manifest(BaseModel, frozen=True):
    """A study as resolved, and how it was run.

    Attributes:
        superseded: The cells that have left the study, or whose code has since changed.
        superseded_tables: The columns of a table's superseded rows, where they differ from its own.
        leaving, returning: The cells whose rows are being moved to `superseded`, and back.
        unrepeatable: By the identities of a run's classes, the values that vary between repeats.
        repeated: By a run's id, a hash of the result of a repetition that was taken for an edit.
        code: Each of the user's classes and measures, by its identity.
        versions: Each combination of our code and its libraries that has computed for this folder.
        has_checksums: False for an old folder that `run` has not yet migrated. Its parts have no
            checksums, and a commit has no part in a table that it gave no rows.
        defaults: The defaults in force when the study began, for each way in which its cells
            choose their task, SCM, CPD and method.
        repeats_searches: Whether the cells of a swept size have several searches by default.
        precision: If set, a cell takes only as many of the `replicates` as this needs.
        hardware: Each kind of worker that has computed for this folder.
        devices: By its id, the device of each cell that could have had a GPU. A resume keeps it.
        folder_id: Drawn at random when the folder was begun. It ties checkpoints to the folder.
    """

    format: int = FORMAT
    name: str
    seed: int
    replicates: int
    cells: tuple[CellRecord, ...]
    tasks: dict[Name, TaskDescription]
    tables: dict[Name, dict[_Column, Kind]]
    defaults: dict[str, dict[Name, Value]]
    versions: tuple[dict[str, str], ...]
    hardware: tuple[dict[str, Value], ...] = ()
    devices: dict[str, Literal["cpu", "cuda"]] = {}
    precision: float | None = None
    folder_id: str = ""
    superseded: tuple[SupersededCell, ...] = ()
    superseded_tables: dict[Name, dict[_Column, Kind]] = {}
    leaving: tuple[SupersededCell, ...] = ()
    returning: tuple[SupersededCell, ...] = ()
    unrepeatable: dict[str, tuple[str, ...]] = {}
    repeated: dict[str, str] = {}
    code: dict[_Fingerprint, CodeRecord] = {}
    has_checksums: bool = True
    repeats_searches: bool = True

    @property
    def metrics_column(self) -> str | None:
        """Return the column of `trials` that holds `METRICS`. None if no search has any."""
        has_metrics = any(cell.search and cell.search.metrics for cell in self.cells)
        return stored_column(METRICS, self.tables["trials"]) if has_metrics else None

    @property
    def task_tables(self) -> list[str]:
        """Name the tables that have many rows for each run, such as `traces`."""
        return [name for name in self.tables if name not in ("runs", *INDEPENDENT_TABLES)]

    def as_json(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    def settled(self) -> "Manifest":
        """Return the manifest that holds once the rows that are being moved have arrived."""
        gone = {cell.cell_id for cell in self.leaving}
        cells = tuple(cell for cell in self.cells if cell.cell_id not in gone)
        changes = {"cells": cells, "superseded": (*self.superseded, *self.leaving)}
        return self.model_copy(update=changes | {"leaving": (), "returning": ()})

    def columns(self, table: str) -> dict[str, Kind]:
        """Return the columns of a table such as `runs` or `superseded/runs`, if there is one."""
        name = table.removeprefix(f"{SUPERSEDED}/")
        return (name != table and self.superseded_tables.get(name)) or self.tables.get(name, {})

    def arrow_schema(self, table: str) -> pa.Schema:
        return pa.schema(
            (column, ARROW_TYPES[kind]) for column, kind in self.columns(table).items()
        )


def widen(old: Mapping[str, Kind], new: Mapping[str, Kind]) -> dict[str, Kind]:
    """Return all columns of both, each with a type that holds the values of both."""
    columns = {**new, **old}
    for name in old.keys() & new.keys():
        if old[name] != new[name]:
            columns[name] = "float" if {old[name], new[name]} == {"int", "float"} else "str"
    return columns


def measure_column(task: TaskDescription, name: str) -> str:
    """Return the column of `runs` that holds a measure which a search names."""
    return stored_column(name, [measure.name for measure in task.measures])


def holds_results(folder: Folder) -> bool:
    """Tell whether a folder has our tables, whatever has become of its manifest."""
    names = (name for table in ("runs", "trials") for name in folder.entries(table))
    return folder.has(SPARE_MANIFEST) or any(map(is_ours, names))


def read_manifest(folder: Folder, name: str = MANIFEST) -> Manifest:
    def lost(fault: str, detail: str) -> InputError:
        if not holds_results(folder):
            return InputError(f"{folder} is not a results folder: {detail}.")
        return DamageError(
            f"{folder.location(name)} {fault}. Run the study again with --out {folder}, which "
            "rebuilds it.",
            fault,
        )

    if not folder.has(name):
        raise lost("is missing", f"it has no {name}")
    text = folder.read(name)
    try:
        version, manifest = _parse(text)
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise lost("is damaged", f"its {name} is damaged, or another program's") from error
    if manifest is None:
        raise InputError(
            f"{folder} has results format {version}, and this release reads up to {FORMAT}. "
            "Upgrade metatransfer."
        )
    return manifest


@lru_cache(maxsize=1)
def _parse(text: bytes) -> tuple[int, Manifest | None]:
    """Return the stored format and, unless that is newer than ours, the migrated manifest."""
    content = json.loads(text)
    version = int(content["format"])
    return version, Manifest.model_validate(migrate(content)) if version <= FORMAT else None
