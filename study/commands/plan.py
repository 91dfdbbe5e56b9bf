"""Checking a study, and estimating its cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, geometric_mean
from typing import Any

from metatransfer.analysis.report.findings.searches import dropped_settings
from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.searches.selection import race_sizes, stage_replicates
from metatransfer.errors import InputError
from metatransfer.study.config.load import StudySource, base_folder, load_study
from metatransfer.study.config.spec import StudySpec
from metatransfer.study.planning.manifest import naming_upgrade_steps, plan_study
from metatransfer.study.planning.resume import Changes
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.storage.stored_manifest import stored_manifest
from metatransfer.study.workers.allowance import usable_cores, usable_memory
from metatransfer.study.workers.placement import Placement
from metatransfer.study.workers.runner import CACHE_BYTES
from metatransfer.study.workers.worker import BASE_BYTES
from metatransfer.tasks.core.cost import NO_REQUEST, Resources
from metatransfer.tasks.core.gpus import count_gpus

_DRIVER_SECONDS = 0.015
"""The driver itself takes about this long for a trial or a cell, as estimated by hand."""
_TRIAL_BYTES = 2000


@dataclass(frozen=True)
class Plan:
    """The size of a study. The costs are rough estimates for CPU workers.

    Attributes:
        cells: A label for each cell, controls included.
        tuning_runs: Those of the races included.
        runs: At most, if the study has a `precision` or two objectives.
        core_seconds: Time summed over all workers.
        memory: Peak bytes of one worker.
        disk: Bytes of the results.
        notes: Sentences on the searched settings that some cells drop, and on the folder.
        recomputed: By label, why each stored cell would be computed again.
    """

    name: str
    cells: tuple[str, ...]
    trials: int
    tuning_runs: int
    runs: int
    core_seconds: float
    memory: int
    disk: int
    notes: tuple[str, ...] = ()
    recomputed: dict[str, str] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        from metatransfer.analysis.report.notebook import notebook_html
        from metatransfer.analysis.tables.table import Table

        facts = [{"what": name, "forecast": text} for name, text in describe_plan(self).items()]
        cells = [{"cell": label} for label in self.cells]
        return notebook_html([], [Table("plan", "Plan", facts), Table("cells", "Cells", cells)], {})


def describe_plan(plan: Plan) -> dict[str, str]:
    """Put a plan's size and costs into words."""
    cores = usable_cores()
    return {
        "study": plan.name,
        "cells": f"{len(plan.cells):,}",
        "trials": f"{plan.trials:,}, with {plan.tuning_runs:,} tuning runs",
        "runs": f"{plan.runs:,}, on fresh SCMs",
        "time": f"roughly {format_duration(plan.core_seconds / cores)} on {cores} CPU cores, "
        "plus start-up and the report",
        "memory": f"up to {format_bytes(plan.memory)} for each worker",
        "disk": f"about {format_bytes(plan.disk)}",
        **({"notes": "\n".join(plan.notes)} if plan.notes else {}),
    }


def format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def plan(
    study: StudySource,
    out: Location | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    keep: bool = False,
) -> Plan:
    """Check a study and that one worker's share fits this machine, and estimate its cost.

    Args:
        study: A study file, the name of a preset, or a mapping with a study file's keys.
        out: A results folder, which is only read. The plan then says which of its cells `run`
            would compute again, and raises the error with which `run` would refuse the folder.
        overrides: Values by dotted key, as for `--set`.
        keep: Whether edits count as harmless, as for `run`.

    Examples:
        >>> forecast = metatransfer.plan({"replicates": 4, "sweep": {"categories": [3, 5]}})
        >>> forecast.cells, forecast.runs
        (('categories = 3', 'categories = 5'), 8)
    """
    folder = Folder(out) if out else None
    stored = stored_manifest(folder) if folder else None
    with naming_upgrade_steps():
        spec = load_study(study, overrides)
        planned = plan_study(spec, base_folder(study), stored, folder, keep)
    check_fits(planned.cells)
    requests = find_requests(planned.cells, Placement())
    check_requests({request._replace(gpu=None): cell for request, cell in requests.items()})
    forecast = _estimate(spec, planned.cells)
    try:
        check_requests(requests)
    except InputError as error:  # `run` may yet be told to use the CPU.
        forecast = replace(forecast, notes=(*forecast.notes, str(error)))
    if not folder:
        return forecast
    if not stored:
        return replace(forecast, notes=(*forecast.notes, f"{folder} holds no results yet."))
    changes = Changes(folder, planned)
    count = sum(not cell.follows for cell in planned.manifest.cells)
    share = f"Cells that go on from {folder}: {len(planned.continued):,} of {count:,}."
    notes = f"{share} The forecast is for the whole study.", *changes.describe()
    return replace(forecast, notes=(*forecast.notes, *notes), recomputed=changes.recomputed)


def find_requests(cells: Sequence[CellPlan], placement: Placement) -> dict[Resources, CellPlan]:
    """Return all that tasks ask for, at the corners of their searches too, each with a cell."""
    requests = {
        placement.overrule(cell.task.cost(corner.values).request): cell
        for cell in cells
        for corner in cell.corners
        if corner.code
    }
    return {request: cell for request, cell in requests.items() if request != NO_REQUEST}


def check_requests(requests: Mapping[Resources, CellPlan], any_cores: bool = False) -> None:
    """Refuse a request that this machine can never meet. With `any_cores`, those do not count."""
    for (cores, memory, gpu), cell in requests.items():
        if cores and cores > usable_cores() and not any_cores:
            wants, has, way = f"{cores} cores", str(usable_cores()), f"--cores {usable_cores()}"
        elif memory and memory > usable_memory():
            wants, has = f"{format_bytes(memory)} of memory", format_bytes(usable_memory())
            way = "less in `resources`"
        elif gpu and gpu > (count := count_gpus()):
            wants, has = f"{gpu:g} GPU{'s' * (gpu > 1)}", f"{count or 'none'} that PyTorch can use"
            way = "--device cpu"
        else:
            continue
        where = "" if cell.label == "all" else f" at {cell.label}"
        raise InputError(
            f"{cell.record.settings['task']} asks for {wants}{where}, and this machine has {has}. "
            f"Run it with {way}, or on a cluster by --address."
        )


def check_fits(cells: Sequence[CellPlan], workers: int = 1) -> None:
    """Refuse a run that this machine's memory cannot hold, once for each of `workers`."""
    total = usable_memory()
    for cell in cells:
        for corner in cell.corners:
            needed = BASE_BYTES + cell.task.cost(corner.values).memory
            if needed * workers <= total:
                continue
            sizes = _costly_settings(cell, corner.values)
            hint = f", or use --workers {total // needed}" if needed <= total else ""
            raise InputError(
                f"A run with {sizes} needs about {format_bytes(needed)} in each of {workers} "
                f"worker(s), and this machine has {format_bytes(total)} for them. "
                f"Make it smaller{hint}."
            )


def _costly_settings(cell: CellPlan, settings: Mapping[str, Any]) -> str:
    """Name the large integer settings whose halving would save over a tenth of a run's memory."""
    memory = cell.task.cost(settings).memory
    sizes = {name: value for name, value in settings.items() if type(value) is int and value > 100}
    costly = [
        f"{name} = {value}"
        for name, value in sizes.items()
        if _memory(cell, {**settings, name: value // 2}) < 0.9 * memory
    ]
    return ", ".join(costly) or cell.label


def _memory(cell: CellPlan, settings: Mapping[str, Any]) -> float:
    try:
        return cell.task.cost(settings).memory
    except ValueError:
        return float("inf")


def format_bytes(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _estimate(spec: StudySpec, cells: Sequence[CellPlan]) -> Plan:
    trials = tuning_runs = memory = requested = 0
    seconds = disk = 0.0
    for cell in cells:
        costs = [cell.task.cost(corner.values) for corner in cell.corners]
        run_seconds = geometric_mean(cost.seconds for cost in costs)
        preparation = fmean(cost.preparation_seconds for cost in costs)
        overhead = geometric_mean(cost.overhead + _DRIVER_SECONDS for cost in costs)
        if cell.record.follows:  # It shares its parent's prepared replicates.
            preparation = 0.0
        seconds += spec.replicates * (run_seconds + preparation) + overhead
        disk += spec.replicates * fmean(cost.disk for cost in costs)
        memory = max(memory, *(cost.memory for cost in costs))
        requested = max(requested, *((cost.request or NO_REQUEST).memory or 0 for cost in costs))
        if search := cell.record.search:
            cell_trials = search.trials * search.repeats
            stages = [search.trials, *race_sizes(search)]
            for stage, count in enumerate(stages):
                scms = search.repeats * len(stage_replicates(search, 0, stage))
                tuning_runs += count * scms
                seconds += count * (scms * run_seconds + search.repeats * overhead)
                seconds += scms * preparation
            trials += cell_trials
            disk += cell_trials * _TRIAL_BYTES
    searched_cells = [(cell.record, cell.label) for cell in cells if not cell.record.follows]
    return Plan(
        name=spec.name,
        cells=tuple(cell.label for cell in cells if not cell.record.front_point),
        trials=trials,
        tuning_runs=tuning_runs,
        runs=len(cells) * spec.replicates,
        core_seconds=seconds,
        memory=max(requested, BASE_BYTES + CACHE_BYTES + memory),
        disk=int(disk),
        notes=tuple(" ".join(note) for note in dropped_settings(searched_cells)),
    )
