"""One search at work: its rounds and its race as jobs, and their results as rows."""

import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from metatransfer.analysis.results.manifest import METRICS
from metatransfer.analysis.searches.selection import Trial, stage_replicates
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.search.samplers import round_of
from metatransfer.study.search.scoring import refused_trial, scored_trial, worst_score
from metatransfer.study.search.search import Search
from metatransfer.study.search.sharing import Source
from metatransfer.study.workers import rows
from metatransfer.study.workers.jobs import JobMaker
from metatransfer.study.workers.messages import Job, RunSpec, TuningResult
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values

SEARCH_SECONDS = 3.0
"""A worker that runs a whole search starts no further round after so long."""


class Scored(NamedTuple):
    """A row of `trials` or of `races`."""

    table: str
    row: rows.Row


class SearchProgress(NamedTuple):
    """What a worker has added to a search's `finished` and `races`, and any winners."""

    finished: dict[int, Trial]
    races: dict[tuple[int, int], Trial]
    winners: Sequence[int]


class SearchSpec(NamedTuple):
    """A search for a worker to go on with. It then proposes the trials, and the driver does not."""

    tuning: "Tuning"
    sources: Sequence[Source]

    def run(
        self, compute: Callable[[list[Job]], Sequence[Sequence[TuningResult]]]
    ) -> tuple[SearchProgress, list[Scored]]:
        tuning, search, started = self.tuning, self.tuning.search, time.monotonic()
        known_trials, known_races = set(search.finished), set(search.races)
        scored: list[Scored] = []
        winners: Sequence[int] = ()
        while not winners and (not scored or time.monotonic() - started < SEARCH_SECONDS):
            jobs, refused = tuning.next_step(self.sources if search.needs_sources else [])
            scored += refused
            while jobs:
                results = list(map(tuning.add, jobs, compute(jobs)))
                scored += [result for result in results if isinstance(result, Scored)]
                jobs = [result for result in results if isinstance(result, Job)]
            winners = search.outcome().winners
        finished = {n: trial for n, trial in search.finished.items() if n not in known_trials}
        races = {key: trial for key, trial in search.races.items() if key not in known_races}
        return SearchProgress(finished, races, winners), scored


@dataclass
class Tuning:
    """One search of one cell.

    Attributes:
        unscored: The results so far, by trial and replicate.
        has_failed_whole: Whether a worker has failed to run it as a whole. Its trials are then jobs
            of their own, among which the failing runs can be found.
    """

    cell: CellPlan
    search: Search
    jobs: JobMaker
    metrics_column: str | None
    unscored: dict[int, dict[int, TuningResult]] = field(default_factory=dict)
    has_failed_whole: bool = False

    @cached_property
    def trial_seconds(self) -> float:
        """About what a trial takes on one core, if its runs spend their whole budget."""
        ends = self.cell.corners[0], self.cell.corners[-1]
        run_seconds = fmean(self.cell.task.cost(corner.values).seconds for corner in ends)
        return self.search.record.replicates * run_seconds

    @property
    def round_seconds(self) -> float:
        record, done = self.search.record, len(self.search.finished)
        return self.trial_seconds * min(record.trials, len(round_of(record, done)))

    def as_job(self, sources: Sequence[Source]) -> Job:
        """The next rounds as one job, which shares nothing that changes with this search."""
        cell, search = self.cell, copy(self.search)
        search.finished, search.races = dict(search.finished), dict(search.races)
        # A worker can read no class of the user's before it has installed it.
        plain_cell = replace(cell, corners=[replace(cell.corners[0], parts=())], points=[])
        whole = SearchSpec(Tuning(plain_cell, search, self.jobs, self.metrics_column), sources)
        code = {name: source for corner in cell.corners for name, source in corner.code.items()}
        spec = RunSpec(
            *(cell.id, cell.record.arm, search.repeat, None, {}, cell.corners[0].values, {}, code),
            seed=0,
            objective=search.record.objective,
            search=whole,
            max_group=1,
        )
        trials_left = max(1, search.record.trials - len(search.finished))
        cost = Cost(seconds=min(SEARCH_SECONDS, trials_left * self.trial_seconds))
        return Job(spec, np.arange(1), 1, f"{cell.id} {search.repeat}", cost)

    def next_step(self, sources: Sequence[Source]) -> tuple[list[Job], list[Scored]]:
        """The next round of trials or, after the last, the next stage of the race.

        Returns its jobs, and the rows of the trials that the settings refuse, which need none.
        """
        search, runs, refused = self.search, [], []
        if pending := search.outcome().pending:
            runs = [(trial, stage, search.finished[trial].params) for trial, stage in pending]
        else:
            for trial, params in search.ask(sources, self._refusal).items():
                if reason := self._refusal(params):
                    refused.append(self._refuse(trial, params, reason))
                else:
                    runs.append((trial, 0, params))
        self.unscored = {trial: {} for trial, _, _ in runs}
        jobs = []
        for trial, stage, params in runs:
            replicates = np.array(stage_replicates(search.record, search.repeat, stage))
            first = replicates if stage else replicates[: search.runs_before_pruning]
            jobs.append(self.jobs.tuning(self.cell, first, params, search.repeat, trial, stage))
        return jobs, refused

    def add(self, job: Job, new_results: Sequence[TuningResult]) -> Scored | Job | None:
        """Add results to a trial. Returns its row, or its further runs if it escapes pruning."""
        spec, search = job.spec, self.search
        assert spec.trial is not None
        by_replicate = self.unscored[spec.trial]
        by_replicate.update(zip(job.replicates.tolist(), new_results, strict=True))
        replicates = stage_replicates(search.record, search.repeat, spec.stage)
        is_complete = len(by_replicate) == len(replicates)
        if not is_complete and (spec.stage or len(by_replicate) != search.runs_before_pruning):
            return None
        results = [result for _, result in sorted(by_replicate.items())]
        if not is_complete and not search.should_prune(
            spec.trial, self._trial(spec, results).score
        ):
            remaining = np.array(replicates[len(results) :])
            return replace(job, failures=()).as_whole(remaining)
        del self.unscored[spec.trial]
        if spec.stage:
            return self._finish_stage(spec, results)
        return self._finish_trial(spec, results, is_pruned=not is_complete)

    def _refusal(self, params: Values) -> str | None:
        return self.jobs.refusal(self.cell, params)

    def _refuse(self, number: int, params: Values, reason: str) -> Scored:
        trial = refused_trial(self.search.record, self.search.objective, params, reason)
        return self._record(number, trial, {**self.cell.record.settings, **params}, [], False)

    def _finish_trial(
        self, spec: RunSpec, results: Sequence[TuningResult], is_pruned: bool
    ) -> Scored:
        assert spec.trial is not None
        search = self.search
        trial = self._trial(spec, results)
        if search.record.prune:
            first = self._trial(spec, results[: search.runs_before_pruning])
            trial = trial._replace(first_score=first.score)
        if is_pruned:
            trial = trial._replace(score=worst_score(search.objective), finished_score=None)
        return self._record(spec.trial, trial, spec.settings, results, is_pruned)

    def _record(
        self,
        number: int,
        trial: Trial,
        settings: Values,
        results: Sequence[TuningResult],
        is_pruned: bool,
    ) -> Scored:
        self.search.finished[number] = trial
        row = {
            **settings,
            **self._key(number),
            **rows.score_row(trial, results, self.metrics_column),
        }
        return Scored(
            "trials", row | {"objective": self.search.record.objective, "pruned": is_pruned}
        )

    def _finish_stage(self, spec: RunSpec, results: Sequence[TuningResult]) -> Scored:
        assert spec.trial is not None
        trial = self.search.races[spec.trial, spec.stage] = self._trial(spec, results)
        row = self._key(spec.trial) | rows.score_row(trial, results, METRICS)
        return Scored("races", row | {"stage": spec.stage, "replicates": len(results)})

    def _key(self, number: int) -> rows.Row:
        cell = self.cell.record
        return {
            "cell_id": cell.cell_id,
            "arm": cell.arm,
            "repeat": self.search.repeat,
            "trial": number,
        }

    def _trial(self, spec: RunSpec, results: Sequence[TuningResult]) -> Trial:
        values, statuses, _, measures, errors = zip(*results, strict=True)
        trial = scored_trial(
            self.search.record, self.search.objective, spec.tuned, values, statuses, measures
        )
        return trial._replace(
            failure=next(filter(None, errors), None),
            timed_out_after=spec.time_limit if "timed_out" in statuses else None,
        )
