"""Repeating one stored run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.manifest import INPUTS
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.schema import TaskDescription, Value
from metatransfer.study.config.resolve import stored_settings, task_of
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.inputs import fingerprint
from metatransfer.tasks.core.loader import install, read_source
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import SettingError, builtin_name
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult


@dataclass(frozen=True)
class Replay:
    """A stored run beside its repetition. `stored` and `replayed` hold its status and measures."""

    run_id: str
    settings: dict[str, Value]
    stored: dict[str, Value]
    replayed: dict[str, Value]
    tables: dict[str, pd.DataFrame]

    @property
    def identical(self) -> bool:
        return self.stored == self.replayed


def replay(folder: Location, run_id: str, code: Sequence[str | PathLike[str]] = ()) -> Replay:
    """Repeat a run on the CPU, in this process, and write nothing. A unique prefix names a run.

    Args:
        code: The files of your own classes, if the run used any. Nothing is run unless named here.
    """
    results = Results(Folder(folder))
    matching = pc.starts_with(pc.field("run_id"), run_id.strip().lower())
    rows = results.arrow("runs", where=matching).slice(0, 2).to_pylist()
    if len(rows) != 1:
        raise InputError(
            f"{'Several runs start' if rows else 'No run starts'} with '{run_id}'. The ids are in "
            f"the run_id column of {results.folder.location('runs')}."
        )
    [row] = rows
    manifest = results.manifest
    cell = next(cell for cell in manifest.cells if cell.cell_id == row["cell_id"])
    stored = {name: value for name, value in row.items() if value is not None}
    files = [code] if isinstance(code, str | PathLike) else code
    needed = {name: code_hash for name, code_hash in cell.code.items() if name in row.values()}
    _install(needed, files)
    settings = stored_settings({**cell.settings, **stored})
    contents = {key: results.folder.read(f"{INPUTS}/{name}") for key, name in cell.inputs.items()}
    replicate_id = ReplicateId(manifest.seed, "evaluation", row["replicate"])
    cells, origin = {other.cell_id: other for other in manifest.cells}, cell
    while origin.follows:
        origin = cells[origin.follows]
    searched = origin.search.objectives if origin.search else ()
    run_input = RunInput(settings, replicate_id, contents=contents, searched=searched)
    task = task_of(settings)
    try:
        [result] = task.run([run_input], RunContext(Backend.on("cpu"), {}))
    except SystemExit as error:
        raise RuntimeError(f"The run called sys.exit({error.code!r}).") from error
    replayed = _comparable(result, task.description, manifest.tasks[cell.task], row)
    return Replay(
        run_id=row["run_id"],
        settings=settings,
        stored={name: row[name] for name in replayed},
        replayed=replayed,
        tables={name: pd.DataFrame(dict(columns)) for name, columns in result.tables.items()},
    )


def _comparable(
    result: RunResult, declared: TaskDescription, stored: TaskDescription, row: Mapping[str, Value]
) -> dict[str, Value]:
    """The status and measures by their columns, without those that are newer than the run."""
    columns = {measure.name for measure in stored.measures}
    added = {measure.name for measure in declared.measures if measure.is_added}
    values: dict[str, Value] = {"status": result.status}
    for name, value in result.measures.items():
        column = builtin_name(name) if name in added and builtin_name(name) in columns else name
        is_newer = name in added and row.get(column) is None and value is not None
        if column in columns and not is_newer:
            values[column] = value
    return values


def _install(needed: Mapping[str, str], files: Sequence[str | PathLike[str]]) -> None:
    """Load each needed class from the one of `files` that has its stored fingerprint."""
    try:
        sources = {fingerprint(source): source for source in map(read_source, map(Path, files))}
        for reference, code_hash in needed.items():
            if code_hash not in sources:
                raise InputError(
                    f"This run used {reference}. Name that file, as it was then, with --code. The "
                    f"results folder has a copy in {INPUTS}/{code_hash}, if you trust it."
                )
            install(reference, sources[code_hash])
    except SettingError as error:
        raise InputError(str(error)) from error
