"""Cells and searches become jobs here. The constants were chosen by hand."""

import math
import time
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import numpy as np

from metatransfer.analysis.results.manifest import Manifest
from metatransfer.errors import InputError
from metatransfer.study.config.resolve import ResolvedSettings, Resolver
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.search.rounds import round_of
from metatransfer.study.search.scoring import TuningResult
from metatransfer.study.search.sharing import Source
from metatransfer.study.search.tuning import Scored, Search, TrialRuns
from metatransfer.study.workers.messages import Compute, Job, RunSpec, SearchProgress
from metatransfer.study.workers.placement import Placement
from metatransfer.tasks.core.backend import Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values

SEARCH_SECONDS = 3.0
"""A worker that runs a whole search starts no further round after this long."""
_GROUP_SHARE = 0.1
"""Runs share one time limit only as far as they are forecast to need this share of it."""


class JobMaker:
    """Makes the jobs of one study, under the user's choice of device, cores and GPU share."""

    def __init__(
        self,
        resolve: Resolver,
        manifest: Manifest,
        device: str,
        folder: str = "",
        cores: int | None = None,
        gpu_fraction: float | None = None,
    ) -> None:
        self._resolve, self._folder = resolve, folder
        self._placement = Placement(device=device, cores=cores, gpu_fraction=gpu_fraction)
        self._seed, self._folder_id = manifest.seed, manifest.folder_id

    def evaluation(
        self, cell: CellPlan, replicates: Ints, tuned: Values, repeat: int | None, trial: int | None
    ) -> Job:
        labels = {"control": cell.record.control, "front_point": cell.record.front_point}
        return self._job(
            cell, replicates, tuned, repeat=repeat, trial=trial, objective=None, **labels
        )

    def tuning(self, cell: CellPlan, repeat: int, runs: TrialRuns) -> Job:
        search, decision = cell.record.search, cell.task.description.decision
        assert search
        unsettled = {search.objective, *search.measures} - set(decision.times if decision else ())
        return self._job(
            cell,
            np.array(runs.replicates),
            runs.params,
            repeat=repeat,
            trial=runs.trial,
            stage=runs.stage,
            objective=search.objective,
            measures=search.measures,
            pruner=runs.pruner,
            runs_to_end=bool(search.measures and unsettled),
        )

    def refusal(self, cell: CellPlan, tuned: Values) -> str | None:
        """Return why the settings refuse a point of the cell's search, or None if they do not."""
        try:
            self._resolve_point(cell, tuned)
        except InputError as error:
            return str(error)
        return None

    def _resolve_point(self, cell: CellPlan, tuned: Values) -> ResolvedSettings:
        if not tuned:
            return cell.corners[0]
        return self._resolve({**cell.specified, **tuned, **cell.forced}, cell.corners[0].inputs)

    def _job(self, cell: CellPlan, replicates: Ints, tuned: Values, **fields: Any) -> Job:
        resolved, task, limit = self._resolve_point(cell, tuned), cell.task, cell.record.time_limit
        cost = task.cost(resolved.values)
        max_group = None
        if resolved.code and (limit or not task.is_vectorised(resolved.values)):
            max_group = 1
        elif limit:
            seconds = max(cost.seconds + cost.preparation_seconds, 1e-6)
            max_group = 2 ** int(math.log2(max(1, min(_GROUP_SHARE * limit / seconds, 2**30))))
        scored = {fields["objective"], *fields.get("measures", ())}
        own = tuple(m for m in resolved.measures if not fields["objective"] or m.name in scored)
        code = resolved.code | {m.reference: resolved.measure_code[m.reference] for m in own}
        spec = RunSpec(
            cell_id=cell.id,
            arm=cell.record.arm,
            tuned=tuned,
            settings=resolved.values,
            contents=resolved.inputs.contents,
            code=code,
            seed=self._seed,
            searched=cell.objectives,
            cell_label="the study" if cell.label == "all" else cell.label,
            folder_id=self._folder_id,
            folder=self._folder,
            time_limit=limit,
            is_isolated=bool(code or limit),
            max_group=max_group,
            own_measures=own,
            **fields,
        )
        preparation, request = (
            task.preparation(spec.settings),
            self._placement.overrule(cost.request),
        )
        gpu_cost = task.gpu_cost(spec.settings) if request.gpu or cell.device == "cuda" else None
        cost, device = (gpu_cost, "cuda") if gpu_cost else (cost, "cpu")
        if cost.request:  # The queue keeps jobs by preparation, so it keeps requests apart too.
            if gpu_cost and not request.gpu:  # Nothing tells how much of a GPU the task will fill.
                request = request._replace(gpu=self._placement.gpu_fraction or 1)
            preparation, cost = f"{preparation} {request}", replace(cost, request=request)
        return Job(spec, replicates, len(replicates), preparation, cost, device)


@dataclass
class SearchJobs:
    """Turns one search into jobs: one for each trial, or one in which a worker runs it whole.

    Attributes:
        has_failed_whole: Whether a worker has failed to run it as a whole. Its trials are then jobs
            of their own, among which the failing runs can be found.
    """

    cell: CellPlan
    search: Search
    maker: JobMaker
    has_failed_whole: bool = False

    @cached_property
    def trial_seconds(self) -> float:
        """Estimate a trial's seconds on one core, if its runs spend their whole budget.

        A user's class that computes its runs one by one may take any time, so that gives infinity.
        """
        task = self.cell.task
        if any(each.code and not task.is_vectorised(each.values) for each in self.cell.corners):
            return math.inf
        ends = self.cell.corners[0], self.cell.corners[-1]
        run_seconds = fmean(task.cost(corner.values).seconds for corner in ends)
        return self.search.record.replicates * run_seconds

    @property
    def round_seconds(self) -> float:
        record, done = self.search.record, len(self.search.finished)
        return self.trial_seconds * min(record.trials, len(round_of(record, done)))

    def next_step(self, sources: Sequence[Source]) -> tuple[list[Job], list[Scored]]:
        """Return what `Search.next_step` does, with a job for each trial's runs."""
        runs, scored = self.search.next_step(sources, partial(self.maker.refusal, self.cell))
        return [self.maker.tuning(self.cell, self.search.repeat, each) for each in runs], scored

    def add(self, job: Job, results: Sequence[TuningResult]) -> tuple[list[Job], list[Scored]]:
        """Pass a job's results to `Search.add`, and return any further job and any new row."""
        spec = job.spec
        assert spec.trial is not None
        runs = TrialRuns(spec.trial, spec.stage, spec.tuned, job.replicates.tolist())
        further, scored = self.search.add(runs, spec.settings, results)
        job = replace(job, spec=replace(spec, pruner=None), failures=())
        return [job.as_whole(np.array(each.replicates)) for each in further], scored

    def as_job(self, sources: Sequence[Source]) -> Job:
        """Return the next rounds as one job, which shares nothing that changes with this search."""
        cell, search = self.cell, copy(self.search)
        search.finished, search.races = dict(search.finished), dict(search.races)
        # A worker can read no class of the user's before it has installed it.
        plain_cell = replace(cell, corners=[replace(cell.corners[0], parts=())], points=[])
        code = {name: source for corner in cell.corners for name, source in corner.code.items()}
        spec = RunSpec(
            *(cell.id, cell.record.arm, search.repeat, None, {}, cell.corners[0].values, {}, code),
            seed=0,
            objective=search.record.objective,
            search=partial(SearchJobs(plain_cell, search, self.maker).run_rounds, sources),
            max_group=1,
        )
        trials_left = max(1, search.record.trials - len(search.finished))
        cost = Cost(seconds=min(SEARCH_SECONDS, trials_left * self.trial_seconds))
        return Job(spec, np.arange(1), 1, f"{cell.id} {search.repeat}", cost, cell.device)

    def run_rounds(
        self, sources: Sequence[Source], compute: Compute
    ) -> tuple[SearchProgress, list[Scored]]:
        """Go on with the search on a worker, which then proposes the trials too."""
        search, started = self.search, time.monotonic()
        known_trials, known_races = set(search.finished), set(search.races)
        scored: list[Scored] = []
        winners: Sequence[int] = ()
        while not winners and (not scored or time.monotonic() - started < SEARCH_SECONDS):
            jobs, refused = self.next_step(sources if search.needs_sources else [])
            scored += refused
            while jobs:
                added = list(map(self.add, jobs, compute(jobs)))
                jobs = [job for further, _ in added for job in further]
                scored += [row for _, rows in added for row in rows]
            winners = search.outcome().winners
        finished = {n: trial for n, trial in search.finished.items() if n not in known_trials}
        races = {key: trial for key, trial in search.races.items() if key not in known_races}
        return SearchProgress(finished, races, winners), scored
