"""Repeating one stored run."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.manifest import INPUTS, roots_of
from metatransfer.analysis.results.migrations import UPGRADE_STEPS
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError, InputWarning
from metatransfer.schema import Value
from metatransfer.study.config.resolve import revisions_of, stored_settings, task_of
from metatransfer.study.planning.matching import changed_revisions
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.inputs import fingerprint, fingerprint_sources
from metatransfer.tasks.core.loader import install, read_source
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.task import RunContext, RunInput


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

    Examples:
        >>> run_id = metatransfer.load("results/demo")["run_id"][0]
        >>> metatransfer.replay("results/demo", run_id).identical
        True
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
    if cell.removed:
        raise InputError(f"This run cannot be repeated. {UPGRADE_STEPS[cell.removed]}")
    stored = {name: value for name, value in row.items() if value is not None}
    # The cell knows where the file of a class has moved since the row was written.
    stored |= {name: value for name, value in cell.settings.items() if value in cell.code}
    needed = {
        name: next(iter(manifest.code[identity].files.values()))
        for name, identity in cell.code.items()
        if name in stored.values()
    }
    _install(needed, [code] if isinstance(code, str | PathLike) else code)
    settings = stored_settings({**cell.settings, **stored})
    revisions = revisions_of(settings)
    for change in changed_revisions(cell, revisions, revisions):
        warnings.warn(f"This run may differ: {change}.", InputWarning, stacklevel=2)
    contents = {key: results.folder.read(f"{INPUTS}/{name}") for key, name in cell.inputs.items()}
    replicate_id = ReplicateId(manifest.seed, "evaluation", row["replicate"])
    search = roots_of(manifest.cells)[cell.cell_id].search
    searched = search.objectives if search else ()
    run_input = RunInput(settings, replicate_id, contents=contents, searched=searched)
    task = task_of(settings)
    try:
        [result] = task.run([run_input], RunContext(Backend.on("cpu"), {}))
    except SystemExit as error:
        raise RuntimeError(f"The run called sys.exit({error.code!r}).") from error
    # A built-in task may have gained a measure since other code began the folder.
    is_older = manifest.versions[0].get("sources") != fingerprint_sources()
    may_lack = is_older and settings["task"] not in needed
    replayed: dict[str, Value] = {"status": result.status} | {
        name: value
        for name, value in result.measures.items()
        if name in row and not (may_lack and row[name] is None and value is not None)
    }
    return Replay(
        run_id=row["run_id"],
        settings=settings,
        stored={name: row[name] for name in replayed},
        replayed=replayed,
        tables={name: pd.DataFrame(dict(columns)) for name, columns in result.tables.items()},
    )


def _install(needed: Mapping[str, str], files: Sequence[str | PathLike[str]]) -> None:
    """Load each needed class from the one of `files` that has its stored fingerprint."""
    sources = {fingerprint(source): source for source in map(read_source, map(Path, files))}
    for reference, code_hash in needed.items():
        if code_hash not in sources:
            raise InputError(
                f"This run used {reference}. Name that file, as it was then, with --code. The "
                f"results folder has a copy in {INPUTS}/{code_hash}, if you trust it."
            )
        install(reference, Code({}, {reference: sources[code_hash]}))
