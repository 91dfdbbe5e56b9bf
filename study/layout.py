"""The manifest of a planned study: its cells, and the columns of its tables."""

import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

import metatransfer
from analysis.manifest import Kind, Manifest, TaskRecord
from study.cells import Cell
from study.resolve import Resolver
from study.search import SAMPLER
from study.spec import StudySpec

_LIBRARIES = ("numpy", "scipy", "numba", "torch", "optuna", "ray", "pyarrow")
_Columns = dict[str, Kind]

_PLACE: _Columns = {"cell_id": "str", "arm": "str", "repeat": "int", "trial": "int"}
_RUN: _Columns = {"run_id": "str", "scm_id": "str", "replicate": "int"}
_OUTCOME: _Columns = {"status": "str", "device": "str", "seconds": "float"}
_SCORE: _Columns = {
    "params": "str",
    "objective": "str",
    "score": "float",
    "first_score": "float",
    "pruned": "bool",
    "converged": "int",
    "seconds": "float",
}
_FAILURE: _Columns = {
    "run_id": "str",
    "phase": "str",
    "replicate": "int",
    "time": "str",
    "error": "str",
    "traceback": "str",
}


def manifest_of(spec: StudySpec, cells: Sequence[Cell], resolve: Resolver) -> Manifest:
    tasks = {cell.record.task: cell.task for cell in cells}
    records = {name: TaskRecord(**asdict(task.description)) for name, task in tasks.items()}
    settings: _Columns = {}
    for corner in {corner.parts: corner for cell in cells for corner in cell.corners}.values():
        settings |= corner.kinds
    measures = {m.name: m.kind for record in records.values() for m in record.measures}
    tables = {
        "runs": {**_RUN, **_PLACE, **settings, **_OUTCOME, **measures},
        "trials": {**_PLACE, **settings, **_SCORE},
        "failures": {**_PLACE, **_FAILURE},
    }
    for record in records.values():
        for name, columns in record.tables.items():
            tables.setdefault(name, {"run_id": "str"}).update(columns)
    versions = {
        "metatransfer": metatransfer.__version__,
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
        "generator": "Philox4x32-10",
        "sampler": SAMPLER,
    }
    return Manifest(
        name=spec.name,
        seed=spec.seed,
        replicates=spec.replicates,
        cells=tuple(cell.record for cell in cells),
        tasks=records,
        tables=tables,
        defaults=resolve.defaults,
        versions=(versions,),
    )
