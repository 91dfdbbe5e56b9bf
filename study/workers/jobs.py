"""From a cell and its tuned values to a job."""

import math
from typing import Any

from metatransfer.analysis.results.manifest import Manifest
from metatransfer.errors import InputError
from metatransfer.study.config.resolve import ResolvedSettings, Resolver
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.workers.messages import Job, RunSpec
from metatransfer.tasks.core.backend import Ints
from metatransfer.tasks.core.settings import Values

_GROUP_SHARE = 0.1
"""Runs share one time limit only as far as they are forecast to need this share of it."""


class JobMaker:
    """Makes the jobs of one study. `device` is as in `Placement`."""

    def __init__(self, resolve: Resolver, manifest: Manifest, device: str) -> None:
        self._resolve, self._device = resolve, device
        self._seed, self._folder_id = manifest.seed, manifest.folder_id

    @property
    def needs_gpus(self) -> bool:
        """Whether work that has a GPU path must take it."""
        return self._device == "cuda"

    def devices(self, cell: CellPlan) -> set[str]:
        """Those that may run some job of the cell."""
        if self._device == "cpu":
            return {"cpu"}
        have_paths = (bool(cell.task.gpu_cost(corner.values)) for corner in cell.corners)
        if self.needs_gpus:
            return {"cuda" if has_path else "cpu" for has_path in have_paths}
        return {"cpu", "cuda"} if any(have_paths) else {"cpu"}

    def evaluation(
        self, cell: CellPlan, replicates: Ints, tuned: Values, repeat: int | None, trial: int | None
    ) -> Job:
        labels = {"control": cell.record.control, "front_point": cell.record.front_point}
        return self._job(
            cell, replicates, tuned, repeat=repeat, trial=trial, objective=None, **labels
        )

    def tuning(
        self, cell: CellPlan, replicates: Ints, tuned: Values, repeat: int, trial: int, stage: int
    ) -> Job:
        search, decision = cell.record.search, cell.task.description.decision
        assert search
        settled_together = {search.objective, *search.measures} <= set(
            decision.times if decision else ()
        )
        return self._job(
            cell,
            replicates,
            tuned,
            repeat=repeat,
            trial=trial,
            stage=stage,
            objective=search.objective,
            measures=search.measures,
            runs_to_end=bool(search.measures) and not settled_together,
        )

    def refusal(self, cell: CellPlan, tuned: Values) -> str | None:
        """Why the settings refuse a point of the cell's search, or None if they do not."""
        try:
            self._resolved(cell, tuned)
        except InputError as error:
            return str(error)
        return None

    def _resolved(self, cell: CellPlan, tuned: Values) -> ResolvedSettings:
        if not tuned:
            return cell.corners[0]
        return self._resolve({**cell.specified, **tuned, **cell.forced}, cell.corners[0].inputs)

    def _job(self, cell: CellPlan, replicates: Ints, tuned: Values, **fields: Any) -> Job:
        resolved, task, limit = self._resolved(cell, tuned), cell.task, cell.record.time_limit
        cost = task.cost(resolved.values)
        max_group = None
        if resolved.code and (limit or not task.is_vectorised(resolved.values)):
            max_group = 1
        elif limit:
            seconds = max(cost.seconds + cost.preparation_seconds, 1e-6)
            max_group = 2 ** int(math.log2(max(1, min(_GROUP_SHARE * limit / seconds, 2**30))))
        spec = RunSpec(
            cell_id=cell.id,
            arm=cell.record.arm,
            tuned=tuned,
            settings=resolved.values,
            contents=resolved.inputs.contents,
            code=resolved.code,
            seed=self._seed,
            searched=cell.objectives,
            cell_label="the study" if cell.label == "all" else cell.label,
            folder_id=self._folder_id,
            time_limit=limit,
            is_isolated=bool(resolved.code or limit),
            max_group=max_group,
            **fields,
        )
        gpu_cost = None if self._device == "cpu" else task.gpu_cost(spec.settings)
        costs = cost, gpu_cost, self.needs_gpus and bool(gpu_cost)
        return Job(spec, replicates, len(replicates), task.preparation(spec.settings), *costs)
