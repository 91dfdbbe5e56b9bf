"""Running a study, or what is left of it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from analysis.manifest import MANIFEST, read_manifest
from study.agenda import Agenda
from study.cells import Cell, expand
from study.driver import drive
from study.extension import extend
from study.forecast import check_fits, cores
from study.layout import manifest_of
from study.pool import Placement
from study.progress import Progress
from study.resolve import Resolver
from study.source import Source, home_of, load_study
from study.spec import StudySpec
from study.status import Status, status
from study.store import Store, locked


def run(
    study: Source,
    out: str | PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "auto",
    report: bool = True,
    progress: bool = True,
) -> Status:
    """Run a study, or resume or extend it if `out` holds its results.

    Args:
        study: A study file, the name of a preset, or a mapping with a study file's keys.
        out: The results folder. The default is `results/NAME`.
        overrides: Values by dotted key, as for `--set`.
        workers: How many actors to use. 0 computes in this process, without Ray.
        address: A Ray cluster to join, instead of starting a private one.
        device: `auto`, `cpu` or `cuda`.
        report: Whether to write the report at the end.
        progress: Whether to show progress bars.

    Raises:
        InputError: The study, an option or the folder cannot be used.
    """
    placement = Placement(workers, address, device.casefold())
    spec = load_study(study, overrides)
    folder = Path(
        out or Path("results", re.sub(r"[^\w-]+", "-", spec.name)[:60].strip("-") or "study")
    )
    cells, resolve = _cells(spec, folder, home_of(study))
    if not address:
        on_cpu = placement.local_device() == "cpu"
        check_fits(cells, max(1, cores() if workers is None and on_cpu else workers or 1))
    with locked(folder):
        manifest = manifest_of(spec, cells, resolve)
        if (folder / MANIFEST).exists():
            manifest = extend(read_manifest(folder), manifest, folder)
        store = Store(folder, manifest)
        for cell in cells:
            for setting, name in cell.record.inputs.items():
                store.keep_input(name, cell.corners[0].inputs.contents[setting])
        drive(Agenda(cells, resolve, store), store, placement, Progress(spec.name, progress))
    if not report:
        return status(folder)
    from analysis.reporting.report import report as write_report

    return replace(status(folder), report=write_report(folder))


def _cells(spec: StudySpec, folder: Path, home: Path) -> tuple[list[Cell], Resolver]:
    """The study's cells, under the defaults that its folder began with."""
    stored = read_manifest(folder).defaults if (folder / MANIFEST).exists() else None
    resolve = Resolver(stored, home)
    return expand(spec, resolve), resolve
