"""A study as planned for one results folder: its cells, its manifest, and what changes there."""

import platform
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import metatransfer
from metatransfer.analysis.results.manifest import CodeRecord, Manifest
from metatransfer.analysis.results.migrations import UPGRADE_STEPS
from metatransfer.errors import InputError
from metatransfer.schema import TaskDescription
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.config.spec import StudySpec
from metatransfer.study.planning.columns import tables_of
from metatransfer.study.planning.matching import StoredCells
from metatransfer.study.planning.sweep import CellPlan, expand
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.inputs import fingerprint, fingerprint_sources
from metatransfer.tasks.core.task import BatchedTask

_LIBRARIES = ("numpy", "scipy", "numba", "torch", "optuna", "ray", "pyarrow")


@dataclass(frozen=True)
class PlannedStudy:
    """A study's cells, each with the id of the stored cell that it continues, if there is one.

    Attributes:
        cells: The cells that can be run. The manifest also has any that used removed code.
        manifest: Of the study alone. `resume.extend` joins it with a folder's manifest.
        changed: By id, why each stored cell must be computed again.
    """

    cells: Sequence[CellPlan]
    resolve: Resolver
    manifest: Manifest
    changed: Mapping[str, str]


def plan_study(
    spec: StudySpec, home: Path = Path(), stored: Manifest | None = None
) -> PlannedStudy:
    """Plan a study whose paths are relative to `home`, for a folder that may hold results."""
    resolve = Resolver(stored.defaults if stored else None, home)
    stored_cells = StoredCells(stored.cells if stored else ())
    cells = expand(spec, resolve, stored_cells)
    tasks = _task_descriptions(cells)
    manifest = Manifest(
        name=spec.name,
        seed=spec.seed,
        replicates=spec.replicates,
        cells=tuple(cell.record for cell in cells),
        tasks=tasks,
        tables=tables_of(cells, tasks),
        defaults=resolve.defaults,
        versions=(_versions(cells),),
        code={code.identity: _code_record(code) for code in used_code(cells)},
        precision=spec.precision,
        folder_id=secrets.token_hex(8),
    )
    runnable = [cell for cell in cells if not cell.record.removed]
    return PlannedStudy(runnable, resolve, manifest, stored_cells.changed)


@contextmanager
def naming_upgrade_steps() -> Iterator[None]:
    """Add the upgrade step to an error that quotes something which has been removed."""
    try:
        yield
    except InputError as error:
        for word, step in UPGRADE_STEPS.items():
            if re.search(f"(?<!arm )'{word}", str(error)):
                raise InputError(f"{error}\n{step}") from error
        raise


def used_code(cells: Sequence[CellPlan]) -> Iterable[Code]:
    """Return each of the user's classes that the cells use."""
    corners = (corner for cell in cells for corner in cell.corners)
    return {code.identity: code for corner in corners for code in corner.code.values()}.values()


def _code_record(code: Code) -> CodeRecord:
    files = {name: fingerprint(content) for name, content in code.files.items()}
    return CodeRecord(parts=dict(code.parts), files=files)


def _versions(cells: Sequence[CellPlan]) -> dict[str, str]:
    used = {cell.record.search.sampler for cell in cells if cell.record.search}
    labels = sorted(SAMPLERS[name].label if name in SAMPLERS else name for name in used)
    return {
        "metatransfer": metatransfer.__version__,
        "sources": fingerprint_sources(),
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
        "generator": "Philox4x32-10",
        "sampler": ", ".join(labels) or "none",
    }


def _task_descriptions(cells: Sequence[CellPlan]) -> dict[str, TaskDescription]:
    tasks: dict[str, BatchedTask] = {}
    for cell in cells:
        if tasks.setdefault(cell.record.task, cell.task).description != cell.task.description:
            raise InputError(
                f"Two tasks called {type(cell.task).__name__} have different measures. Rename one."
            )
    return {
        name: task.describe(
            [corner.values for cell in cells if cell.record.task == name for corner in cell.corners]
        )
        for name, task in tasks.items()
    }
