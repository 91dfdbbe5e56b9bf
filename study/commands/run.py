"""Running a study, or what is left of it."""

import gc
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.manifest import Manifest
from metatransfer.analysis.results.parts import Parts, describe_stray
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import DamageError, InputError, Stopped
from metatransfer.study.commands.plan import check_fits
from metatransfer.study.commands.status import Status, status_of
from metatransfer.study.config.load import StudySource, base_folder, load_study
from metatransfer.study.config.spec import parse_budget
from metatransfer.study.planning.manifest import (
    PlannedStudy,
    naming_upgrade_steps,
    plan_study,
    used_code,
)
from metatransfer.study.planning.resume import describe_changes, extend
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.scheduler.driver import Driver
from metatransfer.study.scheduler.pools import open_pool, runs_here, with_spare_cores
from metatransfer.study.scheduler.progress import Progress
from metatransfer.study.scheduler.reopening import reopen_searches
from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.storage.damage import mend
from metatransfer.study.storage.locks import locked
from metatransfer.study.storage.optuna_journal import write_journal
from metatransfer.study.storage.store import Store
from metatransfer.study.storage.stored_manifest import (
    refuse_mixed_rows,
    restore_manifest,
    stored_manifest,
)
from metatransfer.study.storage.writer import Writer
from metatransfer.study.workers.allowance import usable_cores
from metatransfer.study.workers.jobs import JobMaker
from metatransfer.study.workers.placement import PATIENCE_SECONDS, WAIT_SECONDS, Placement
from metatransfer.tasks.core.inputs import fingerprint

_MAX_PASSES = 4
"""Work starts before all files are checked. A further pass makes again what was damaged."""


def run(
    study: StudySource,
    out: Location | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "auto",
    cores: int | None = None,
    gpu_fraction: float = 1.0,
    wait: float = WAIT_SECONDS,
    patience: float = PATIENCE_SECONDS,
    report: bool = True,
    progress: bool = True,
    budget: float | str | None = None,
    keep: bool = False,
    debug: bool = False,
) -> Status:
    """Run a study, or resume or extend it if `out` holds its results.

    Stored cells whose built-in code has changed are computed again. Their old rows move to
    `superseded`.

    Args:
        study: A study file, the name of a preset, or a mapping with a study file's keys.
        out: The results folder, as a path or an object store's URI. The default is `results/NAME`.
        overrides: Values by dotted key, as for `--set`.
        workers: The most actors to use. 0 computes without Ray.
        address: A Ray cluster to join, instead of starting a private one.
        device: `auto`, `cpu`, or `cuda` for a GPU in all work that has a path for one.
        cores: The cores that each actor takes, and that one large run can use.
        gpu_fraction: The part of a GPU that each actor takes.
        wait: Seconds without any worker, after which the run ends with an error.
        patience: Seconds without progress, after which an actor counts as hung.
        report: Whether to write the report at the end.
        progress: Whether to show progress.
        budget: How long to compute, in seconds or as in `10m`. The time is spread over all cells.

    Raises:
        InputError: The study, an option, the cluster or the folder cannot be used.

    Examples:
        >>> study = {"replicates": 4, "settings": {"episodes": 50}, "sweep": {"categories": [3, 5]}}
        >>> status = metatransfer.run(study, "results/small", report=False, progress=False)
        >>> status.finished, status.runs
        (True, 8)
    """
    placement = Placement(
        workers, address, device.casefold(), gpu_fraction, wait, patience, cores, debug
    )
    seconds = None if budget is None else parse_budget(budget)
    with _stoppable():
        with naming_upgrade_steps(), _without_garbage_collection():
            spec = load_study(study, overrides)
            name = re.sub(r"[^\w-]+", "-", spec.name)[:60].strip("-") or "study"
            folder = Folder(out or Path("results", name))
            planned = plan_study(spec, base_folder(study), stored_manifest(folder))
        shown = Progress(spec.name, progress)
        if runs_here(placement):
            placement = placement.on_this_machine(shown.say)
            check_fits(planned.cells, usable_cores() if workers is None else workers or 1)
        if folder.local and "working_dir_files" in folder.local.resolve().parts:
            shown.say(f"{folder} is in this job's working directory, which Ray deletes. Use --out.")
        with locked(folder):
            manifest = _complete(folder, planned, placement, shown, seconds)
            results = Results(folder, manifest, brief=not report)
            status = replace(status_of(results), running=False)
            if not report:
                return status
            from metatransfer.analysis.report.build import write_report

            return replace(status, report=write_report([results]))


def _complete(
    folder: Folder,
    planned: PlannedStudy,
    placement: Placement,
    progress: Progress,
    budget: float | None,
) -> Manifest:
    """Compute and store what a locked folder lacks, and return its manifest."""
    for _ in range(_MAX_PASSES):
        try:
            store = _open_store(folder, planned, progress.say)
            _compute(store, planned, placement, progress, budget)
        except DamageError:
            mend(folder, progress.say)
            continue
        if not mend(folder, progress.say, store.manifest, store.written):
            return store.manifest
    raise InputError(f"Files in {folder} are damaged again and again. Use another disk.")


@contextmanager
def _stoppable() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `Stopped`, unless the program handles or ignores them.

    Within the block they are treated like Ctrl-C, so that the driver saves what is done.
    """
    caught: list[int] = []

    def stop(number: int, _: object) -> None:
        if not caught:
            caught.append(number)
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if in_main_thread else ()
    unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, stop)
    try:
        yield
    except KeyboardInterrupt:
        if caught:
            raise Stopped(128 + caught[0]) from None
        raise
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause garbage collection, since a large study's cells are many objects and no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _open_store(folder: Folder, planned: PlannedStudy, say: Callable[[str], None]) -> Store:
    """Bring a locked folder in line with a study. Nothing changes if the study is refused."""
    stored = restore_manifest(folder, planned.manifest, say)
    if not stored:
        return Store(folder, planned.manifest)
    manifest = extend(stored, planned.manifest, planned.changed, folder)
    for stray in Parts(folder, manifest).strays():
        say(describe_stray(folder, stray))
    replaced = {cell.cell_id for cell in stored.cells} - {cell.cell_id for cell in manifest.cells}
    refuse_mixed_rows(folder, stored if replaced else manifest)
    for sentence in describe_changes(stored, manifest, planned.changed):
        say(sentence)
    if replaced:
        # The rows move under the stored manifest, so that a kill leaves a folder that opens.
        store = Store(folder, stored, stored)
        store.supersede_cells(replaced)
        stored = store.manifest
    return Store(folder, manifest, stored)


def _compute(
    store: Store,
    planned: PlannedStudy,
    placement: Placement,
    progress: Progress,
    budget: float | None,
) -> None:
    cells, jobs = planned.cells, JobMaker(planned.resolve, store.manifest, placement.device)
    store.keep_inputs(_input_files(cells))
    if count := reopen_searches(store):
        progress.say(
            f"{count:,} trials are run again: they failed or timed out, or came after one."
        )
    with Writer(store) as writer:
        with _without_garbage_collection():
            scheduler = Scheduler(cells, jobs, Results(store.folder, store.manifest), writer)
        if scheduler.unstarted:
            store.add_provenance("versions", planned.manifest.versions)
            placement = with_spare_cores(placement, scheduler.max_runs_left)
            pool_context = open_pool(placement, scheduler, progress.say)
            with progress.showing(scheduler), pool_context as pool:
                Driver(scheduler, store, writer, pool, progress, budget).run()
    store.compact()
    write_journal(store)


def _input_files(cells: Sequence[CellPlan]) -> dict[str, bytes]:
    """Return the data and code that the cells read from files, by fingerprint."""
    contents = {
        content
        for cell in cells
        for corner in cell.corners
        for content in corner.inputs.contents.values()
    }
    contents |= {content for code in used_code(cells) for content in code.files.values()}
    return {fingerprint(content): content for content in contents}
