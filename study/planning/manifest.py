"""The manifest of a planned study: its cells, and the columns of its tables."""

import platform
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.metadata import version

import metatransfer
from metatransfer.analysis.results.manifest import METRICS, Manifest
from metatransfer.errors import InputError
from metatransfer.schema import Kind, TaskDescription
from metatransfer.study.config.names import free_name, renamed_measures, with_renamed_measures
from metatransfer.study.config.resolve import Resolver
from metatransfer.study.config.spec import StudySpec
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.tasks.core.task import BatchedTask

_LIBRARIES = ("numpy", "scipy", "numba", "torch", "optuna", "ray", "pyarrow")
_Columns = dict[str, Kind]

_TRIAL_KEY: _Columns = {"cell_id": "str", "arm": "str", "repeat": "int", "trial": "int"}
_RUN: _Columns = {"run_id": "str", "scm_id": "str", "replicate": "int"}
_OUTCOME: _Columns = {"status": "str", "device": "str", "seconds": "float"}
_FAILED_RUNS: _Columns = {
    "failed": "int",
    "finished_score": "float",
    "failure": "str",
    "timed_out_after": "float",
}
_SCORE: _Columns = {
    "params": "str",
    "objective": "str",
    "score": "float",
    "first_score": "float",
    "pruned": "bool",
    "refused": "str",
    **_FAILED_RUNS,
    "converged": "int",
    "seconds": "float",
}
_FAILURE: _Columns = {
    "run_id": "str",
    "phase": "str",
    "stage": "int",
    "replicate": "int",
    "time": "str",
    "error": "str",
    "traceback": "str",
}
_RACE: _Columns = {
    "stage": "int",
    "replicates": "int",
    "params": "str",
    "score": "float",
    METRICS: "str",
    **_FAILED_RUNS,
    "converged": "int",
    "seconds": "float",
}
COMMON_COLUMNS = {
    "runs": _RUN | _TRIAL_KEY | _OUTCOME,
    "trials": _TRIAL_KEY | _SCORE,
    "races": _TRIAL_KEY | _RACE,
    "failures": _TRIAL_KEY | _FAILURE,
}
"""The columns that every study has."""
CONTROL = "control"
"""The column of `runs` that only a study with controls has."""
FRONT_POINT = "front_point"
"""The column of `runs` that only a study with two objectives has."""
OPTIONAL_COLUMNS: dict[str, _Columns] = {
    "runs": {CONTROL: "str", FRONT_POINT: "int"},
    "trials": {METRICS: "str"},
}


def manifest_of(spec: StudySpec, cells: Sequence[CellPlan], resolve: Resolver) -> Manifest:
    """The manifest of `cells`. `resolve` is the resolver that they were expanded with."""
    corners = {corner.parts: corner for cell in cells for corner in cell.corners}.values()
    setting_kinds = [pair for corner in corners for pair in corner.kinds.items()]
    settings = _columns("setting", setting_kinds, taken=_SCORE)
    declared = _task_descriptions(cells)
    renamed = renamed_measures(declared.values(), settings)
    tasks = {name: with_renamed_measures(task, renamed) for name, task in declared.items()}
    measures = _columns("measure", _measure_kinds(tasks), taken=settings)
    labels: _Columns = {}
    if any(cell.record.control for cell in cells):
        labels[free_name(CONTROL, settings | measures)] = "str"
    if any(cell.record.front_point is not None for cell in cells):
        labels[free_name(FRONT_POINT, settings | measures)] = "int"
    metrics: _Columns = {}
    if any(cell.record.search and cell.record.search.metrics for cell in cells):
        metrics[free_name(METRICS, settings)] = "str"
    tables = {
        "runs": {**_RUN, **_TRIAL_KEY, **labels, **settings, **_OUTCOME, **measures},
        "trials": {**_TRIAL_KEY, **settings, **_SCORE, **metrics},
        "races": COMMON_COLUMNS["races"],
        "failures": COMMON_COLUMNS["failures"],
    }
    for task in tasks.values():
        for name, columns in task.tables.items():
            tables.setdefault(name, {"run_id": "str"}).update(columns)
    searches = [cell.record.search for cell in cells if cell.record.search]
    versions = {
        "metatransfer": metatransfer.__version__,
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
        "generator": "Philox4x32-10",
        "sampler": ", ".join(sorted({SAMPLERS[search.sampler] for search in searches})) or "none",
    }
    return Manifest(
        name=spec.name,
        seed=spec.seed,
        replicates=spec.replicates,
        cells=tuple(cell.record for cell in cells),
        tasks=tasks,
        tables=tables,
        defaults=resolve.defaults,
        versions=(versions,),
        precision=spec.precision,
        folder_id=secrets.token_hex(8),
    )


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


def _measure_kinds(tasks: Mapping[str, TaskDescription]) -> list[tuple[str, Kind]]:
    """Tasks share a measure's column. It holds floats if one task counts and another does not."""
    declared = [(m.name, m.kind) for task in tasks.values() for m in task.measures]
    return [
        (name, "float" if kind == "int" and (name, "float") in declared else kind)
        for name, kind in declared
    ]


def _columns(what: str, declared: Iterable[tuple[str, Kind]], taken: Collection[str]) -> _Columns:
    """Collect columns. Users' classes add some, so a name may be taken or have two types."""
    columns: _Columns = {}
    reserved = {*COMMON_COLUMNS["runs"], *taken}
    for name, kind in declared:
        if name in reserved or columns.setdefault(name, kind) != kind:
            raise InputError(f"The {what} '{name}' clashes with another column. Rename it.")
    return columns
