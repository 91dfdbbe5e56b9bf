"""Repeating one stored run."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from metatransfer.analysis.results.folder import Location
from metatransfer.analysis.results.migrations import UPGRADE_STEPS
from metatransfer.errors import InputError, InputWarning
from metatransfer.schema import FAILED_STATUSES, Value
from metatransfer.study.commands.stored_code import NamedCode, load_for_replay
from metatransfer.study.commands.stored_run import StoredRun, find_run
from metatransfer.study.config.resolve import revisions_of, stored_settings, task_of
from metatransfer.study.config.spec import CHOICES, describe_errors
from metatransfer.study.planning.edits import changed_revisions
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.data_files import path_settings, read_data_file, with_copies
from metatransfer.tasks.core.inputs import fingerprint_sources
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult


@dataclass(frozen=True)
class Replay:
    """A stored run beside its repetition. `stored` and `replayed` hold its status and measures.

    Attributes:
        edited: Each of your classes and measures whose code differs from the stored one.
    """

    run_id: str
    settings: dict[str, Value]
    stored: dict[str, Value]
    replayed: dict[str, Value]
    tables: dict[str, pd.DataFrame]
    edited: list[str] = field(default_factory=list)

    @property
    def identical(self) -> bool:
        return self.stored == self.replayed


def replay(folder: Location, run_id: str, code: NamedCode = ()) -> Replay:
    """Repeat a run on the CPU, in this process, and write nothing. A unique prefix names a run.

    It may be a run that has failed, also in tuning. If it fails again, its error is raised.

    Args:
        code: Your own classes and measures, if the run used any, as they are now: files,
            `package.module:Class`, or the classes themselves. Nothing is run unless one is named.

    Examples:
        >>> run_id = metatransfer.load("results/demo")["run_id"][0]
        >>> metatransfer.replay("results/demo", run_id).identical
        True
    """
    run = find_run(folder, run_id)
    if run.cell.removed:
        raise InputError(f"This run cannot be repeated. {UPGRADE_STEPS[run.cell.removed]}")
    references, edited = load_for_replay(run, code)
    chosen = {k: references[v] for k in CHOICES if (v := str(run.settings.get(k))) in references}
    try:
        settings = stored_settings(run.settings | chosen)
    except ValidationError as error:
        raise InputError(f"The run's settings are refused: {describe_errors(error)}") from None
    revisions = revisions_of(settings)
    for change in changed_revisions(run.cell, revisions, revisions):
        warnings.warn(f"This run may differ: {change}.", InputWarning, stacklevel=2)
    run_input = _complete_input(run, settings, references)
    try:
        context = RunContext(Backend.on("cpu"), {}, debug=True)
        [result] = task_of(settings).run([run_input], context)
    except SystemExit as error:
        raise RuntimeError(f"The run called sys.exit({error.code!r}).") from error
    replayed = _comparable_measures(run, result)
    return Replay(
        run_id=run.row["run_id"],
        settings=settings,
        stored={"status": run.status} | {name: run.row.get(name) for name in replayed},
        replayed={"status": result.status} | replayed,
        tables={name: pd.DataFrame(dict(columns)) for name, columns in result.tables.items()},
        edited=edited,
    )


def _complete_input(run: StoredRun, settings: Values, references: Mapping[str, str]) -> RunInput:
    """Return the run with its measures and data files. A file that an edit has added is read."""
    stored = run.run_input(settings)
    added = (name for name in path_settings(settings) if name not in stored.contents)
    contents = {name: read_data_file(name, Path(str(settings[name]))) for name in added}
    measures = tuple(replace(m, reference=references[m.reference]) for m in run.cell.measures)
    return with_copies(
        replace(stored, contents={**stored.contents, **contents}, own_measures=measures)
    )


def _comparable_measures(run: StoredRun, result: RunResult) -> dict[str, Value]:
    """Return the new measures, without those that the stored run has not been given yet."""
    if run.status in FAILED_STATUSES:
        return dict(result.measures)
    # A built-in task may have gained a measure since other code began the folder.
    is_older = run.results.manifest.versions[0].get("sources") != fingerprint_sources()
    may_lack = is_older and run.settings["task"] not in run.cell.code
    return {
        name: value
        for name, value in result.measures.items()
        if name in run.row and name not in run.cell.lacks
        if not (may_lack and run.row[name] is None and value is not None)
    }
