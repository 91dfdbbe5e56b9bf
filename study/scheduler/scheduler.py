"""The scheduler knows which runs of a study come next, and what follows from each result."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.manifest import CURVES, roots_of
from metatransfer.analysis.results.part_files import decode
from metatransfer.analysis.results.reader import Results
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.scheduler.fresh_runs import FreshRuns, Ledger, Repeat, Winner
from metatransfer.study.search.sharing import Source
from metatransfer.study.search.tuning import Scored, Search
from metatransfer.study.storage.index import StoredRaces, StoredRuns, StoredTrials, needs_rerun
from metatransfer.study.storage.writer import Writer
from metatransfer.study.workers import rows
from metatransfer.study.workers.failures import Failure
from metatransfer.study.workers.jobs import JobMaker, SearchJobs
from metatransfer.study.workers.messages import BatchResult, Job

_Key = tuple[str, Repeat]
"""A search is known by its cell's id and its repeat."""
_PROPOSAL_SECONDS = 0.03
"""A round of trials is taken to cost the driver this long. The value was chosen by hand."""
_MAX_WHOLE_ROUND_SECONDS = 10.0


class Scheduler:
    """Turns stored and arriving results into the jobs that are still needed.

    The driver calls `start` for a cell's first jobs, and `record` with each finished batch, or
    `give_up` for a run that keeps failing. That may end a round of a search, and while
    `can_advance`, `advance` gives the next round, the race, or the winners' runs on fresh SCMs.

    Attributes:
        unstarted: Each (cell id, repeat) that can begin its work and has not. A cell's work
            includes that of its controls and of its front.
        searching_workers: How many workers may be given whole searches. The driver sets it.
    """

    def __init__(
        self, cells: Sequence[CellPlan], jobs: JobMaker, results: Results, writer: Writer
    ) -> None:
        self._writer = writer
        self.manifest = results.manifest
        self.schemas = {name: self.manifest.arrow_schema(name) for name in self.manifest.tables}
        self._cells = {cell.id: cell for cell in cells}
        self._trials, self._races = StoredTrials(results), StoredRaces(results)
        is_rerun = needs_rerun(self.manifest)
        stored, reruns = StoredRuns(results, ~is_rerun), StoredRuns(results, is_rerun)
        self._ledger = Ledger(self.manifest, stored, reruns, writer, jobs, done=stored.count)
        searches = [cell.record.search for cell in cells if cell.record.search]
        self.trials_done = self._trials.count
        self.trials_planned = sum(search.trials * search.repeats for search in searches)
        self._runs_per_trial = max((search.replicates for search in searches), default=0)
        self.searching_workers = 0
        self._devices = cache(lambda cell_id: self._cells[cell_id].devices)
        self._source_ids = {cell_id for search in searches for cell_id in search.starts_from}
        self._fresh: dict[str, FreshRuns] = {}
        """A cell, its controls and its front share one entry, under the id of each."""
        self._tunings: dict[_Key, SearchJobs] = {}
        """These searches have no winner yet."""
        self._shared: dict[_Key, Search] = {}
        """Other searches start from these."""
        self._waiting_for: defaultdict[_Key, list[_Key]] = defaultdict(list)
        self._between_steps: deque[_Key] = deque()
        self._unpruned_jobs: list[Job] = []
        self.unstarted: deque[_Key] = deque()
        for key in [key for family in _families(cells) for key in self._load(family)]:
            self._start_or_wait(key)

    @property
    def runs_done(self) -> int:
        return self._ledger.done

    @property
    def runs_planned(self) -> int:
        """Count the runs on fresh SCMs. A front or a precision may add more as the study goes."""
        return self._ledger.planned

    @property
    def max_runs_left(self) -> float:
        """Return how many runs are left, or infinity if a search or a precision may add some."""
        if self._tunings or self.manifest.precision:
            return math.inf
        return self.runs_planned - self.runs_done

    @property
    def runs_left(self) -> int:
        """Estimate how many runs are left, with those of the trials."""
        tuning_runs = (self.trials_planned - self.trials_done) * self._runs_per_trial
        return tuning_runs + self.runs_planned - self.runs_done

    @property
    def growing_cells(self) -> set[str]:
        """Return the ids of the cells that have work left, before any of it has begun."""
        return {cell_id for cell_id, _ in (*self.unstarted, *self._tunings)}

    def upcoming_devices(self, count: int) -> set[str]:
        """Return the devices that may run the first `count` entries of `unstarted`."""
        keys = itertools.islice(self.unstarted, count)
        return {device for cell_id, _ in keys for device in self._devices(cell_id)}

    @property
    def is_finished(self) -> bool:
        return not self._tunings and self.runs_done >= self.runs_planned

    @property
    def can_advance(self) -> bool:
        return bool(self._between_steps or self._unpruned_jobs)

    def runs_so_far(self, key: _Key) -> int:
        """Count the finished runs of a search or, once that has a winner, of its cell."""
        if tuning := self._tunings.get(key):
            return len(tuning.search.finished) * tuning.search.record.replicates
        return self._fresh[key[0]].finished

    def start(self, index: int = 0) -> list[Job]:
        """Remove an entry from `unstarted`, and return its first jobs."""
        key = self.unstarted[index]
        del self.unstarted[index]
        return self._next_jobs(key)

    def advance(self) -> list[Job]:
        """Return the further runs of trials that were not pruned, or one cell's next step."""
        if self._unpruned_jobs:
            jobs, self._unpruned_jobs = self._unpruned_jobs, []
            return jobs
        while self._between_steps:
            if jobs := self._next_jobs(self._between_steps.popleft()):
                return jobs
        return []

    def evaluate_leaders(self) -> list[Job]:
        """Return fresh runs of the best trial so far, for each search that has no winner yet."""
        jobs = []
        for (cell_id, repeat), tuning in self._tunings.items():
            if leaders := tuning.search.leaders():
                self._fresh[cell_id].choose(repeat, _winners(tuning.search, leaders), False)
                jobs += self._fresh[cell_id].take_jobs()
        return jobs

    def is_wanted(self, job: Job) -> bool:
        """Return False for the fresh runs of a leader that has lost its search since."""
        return bool(job.spec.objective) or self._fresh[job.spec.cell_id].is_wanted(job.spec)

    def record(self, batch: Sequence[Job], outcome: BatchResult) -> None:
        """Store the finished runs of a batch, and the scores that they complete."""
        tables, parts = rows.unpack(outcome.tables, self.schemas), outcome.parts
        curves = outcome.curves
        evaluations = [job for job in batch if not job.spec.objective]
        if unwanted := [job for job in evaluations if not self.is_wanted(job)]:
            tables |= {name: decode(part) for name, part in parts.items()}
            is_wanted = ~pc.field("run_id").isin(_run_ids(unwanted))
            tables, parts = {name: table.filter(is_wanted) for name, table in tables.items()}, {}
            curves = [(n, each.filter(is_wanted) if n == CURVES else each) for n, each in curves]
        wanted = [job for job in evaluations if job not in unwanted]
        self._count_evaluations(wanted, tables)
        scored, ended_steps = self._add_tuning_results(batch, outcome)
        for name, score_rows in rows.tables_of(scored, self.schemas).items():
            tables[name] = pa.concat_tables([tables.get(name, score_rows[:0]), score_rows])
        self.trials_done += len(tables.get("trials", ()))
        if tables or curves:
            unencoded = {name: tables[name] for name in tables.keys() - parts.keys()}
            replaced = _run_ids(job for job in wanted if job.is_rerun)
            self._writer.add(unencoded, parts, replaced, curves, outcome.files)
        for key, winners in ended_steps:
            self._end_step(key, winners)

    def _add_tuning_results(
        self, batch: Sequence[Job], outcome: BatchResult
    ) -> tuple[list[Scored], list[tuple[_Key, Sequence[int]]]]:
        """Return the new scores, and each search that has ended a step, with any winners."""
        scored, ended_steps, searches = [], [], iter(outcome.searches)
        for job, results in zip(batch, outcome.tuning_results, strict=False):
            if not job.spec.objective:
                continue
            key = job.spec.cell_id, job.spec.repeat
            tuning = self._tunings[key]
            if job.spec.search:
                progress = next(searches)
                tuning.search.finished |= progress.finished
                tuning.search.races |= progress.races
                ended_steps.append((key, progress.winners))
                continue
            further, new_scores = tuning.add(job, results)
            self._unpruned_jobs += further
            scored += new_scores
            if not tuning.search.unscored:
                ended_steps.append((key, tuning.search.outcome().winners))
        return scored, ended_steps

    def take_back_searches(self, failed: Sequence[Job]) -> list[Job]:
        """Go on trial by trial with the whole searches of a failed batch. Return its other jobs."""
        for job in failed:
            if job.spec.search:
                key = job.spec.cell_id, job.spec.repeat
                self._tunings[key].has_failed_whole = True
                self._between_steps.append(key)
        return [job for job in failed if not job.spec.search]

    def give_up(self, job: Job, failure: Failure) -> None:
        """Count a run as failed or timed out. Its cell or its search then goes on."""
        self.record([job], rows.result_of_failure(job, failure, job.device, self.schemas))

    def record_probes(self, probes: Iterable[tuple[Job, Failure]]) -> None:
        """Store the errors for which a study stops early."""
        failures = (rows.failure_row(job, failure) for job, failure in probes)
        self._writer.add(rows.tables_of(failures, self.schemas))

    def _load(self, family: Sequence[CellPlan]) -> list[_Key]:
        """Take up what is stored of a cell and its followers. Return the repeats with work left."""
        cell = family[0]
        fresh = FreshRuns(family, self._ledger)
        self._fresh |= {member.id: fresh for member in family}
        for repeat in fresh.repeats:
            if repeat is None:
                fresh.choose(repeat, [Winner(None, {})])
                continue
            stored = self._trials.of(cell.id, repeat), self._races.of(cell.id, repeat)
            search = Search(self.manifest, cell.record, repeat, *stored)
            if cell.id in self._source_ids:
                self._shared[cell.id, repeat] = search
            if winners := search.outcome().winners:
                fresh.choose(repeat, _winners(search, winners))
            else:
                self._tunings[cell.id, repeat] = SearchJobs(cell, search, self._ledger.jobs)
        keys = [(cell.id, repeat) for repeat in fresh.repeats]
        return [key for key in keys if key in self._tunings or fresh.has_missing(key[1])]

    def _start_or_wait(self, key: _Key) -> None:
        """List a repeat as unstarted, unless it must wait for the trials that it starts from."""
        tuning = self._tunings.get(key)
        if tuning and tuning.search.needs_sources:
            for cell_id, trials in self._starts_from(tuning.search).items():
                if self._shared[cell_id, key[1]].consecutive_scored < trials:
                    self._waiting_for[cell_id, key[1]].append(key)
                    return
        self.unstarted.append(key)

    def _starts_from(self, search: Search) -> dict[str, int]:
        """Return the trials that a search starts from, by cell, as far as the study has them."""
        sources = search.record.starts_from.items()
        return {k: min(n, self._cells[k].record.trials) for k, n in sources if k in self._cells}

    def _sources(self, tuning: SearchJobs) -> list[Source]:
        search = tuning.search
        if not search.needs_sources:
            return []
        sources = []
        for cell_id, count in self._starts_from(search).items():
            size, smaller = (
                float(cell.record.settings[search.record.share_axis or ""] or 0)
                for cell in (tuning.cell, self._cells[cell_id])
            )
            trials = self._shared[cell_id, search.repeat].finished
            sources.append(Source(math.log(size / smaller), {n: trials[n] for n in range(count)}))
        return sources

    def _next_jobs(self, key: _Key) -> list[Job]:
        if tuning := self._tunings.get(key):
            sources = self._sources(tuning)
            if self._goes_whole(tuning):
                return [tuning.as_job(sources)]
            jobs, refused = tuning.next_step(sources)
            if refused:
                self.trials_done += len(refused)
                self._writer.add(rows.tables_of(refused, self.schemas))
            if not jobs:
                self._end_step(key, tuning.search.outcome().winners)
            return jobs
        return self._fresh[key[0]].take_jobs()

    def _goes_whole(self, tuning: SearchJobs) -> bool:
        """Return whether one worker is to run a search's next rounds, rather than many its next.

        That is sooner if all have a search, or if the round would end before the driver's turn.
        """
        searches = len(self._tunings)
        if self.searching_workers < 2 or searches < 2 or tuning.has_failed_whole:
            return False
        if tuning.cell.record.time_limit:  # A run that timed out would be tried again.
            return False
        if len(self._devices(tuning.cell.id)) > 1:
            return False
        limit = math.inf if searches >= self.searching_workers else searches * _PROPOSAL_SECONDS
        return tuning.round_seconds <= min(limit, _MAX_WHOLE_ROUND_SECONDS)

    def _end_step(self, key: _Key, winners: Sequence[int]) -> None:
        """Line up what follows a round of trials or a stage of a race, and wake what waited."""
        search = self._tunings[key].search
        if winners:
            del self._tunings[key]
            self._fresh[key[0]].choose(search.repeat, _winners(search, winners))
        self._between_steps.append(key)
        for waiting in self._waiting_for.pop(key, ()):
            self._start_or_wait(waiting)

    def _count_evaluations(self, jobs: Sequence[Job], tables: dict[str, pa.Table]) -> None:
        for job in jobs:
            self._fresh[job.spec.cell_id].count(job)
        if self.manifest.precision:
            for key in dict.fromkeys((job.spec.cell_id, job.spec.repeat) for job in jobs):
                self._follow_precision(key, tables["runs"])

    def _follow_precision(self, key: _Key, runs: pa.Table) -> None:
        cell_id, repeat = key
        record = self._cells[cell_id].record
        if record.follows:
            return
        is_own = pc.field("cell_id") == cell_id
        own = runs.filter(is_own if repeat is None else is_own & (pc.field("repeat") == repeat))
        values = own[self.manifest.tasks[record.task].headline.name].cast(pa.float64()).to_numpy()
        if self._fresh[cell_id].add_headlines(repeat, own["replicate"].to_numpy(), values):
            self._between_steps.append((cell_id, None))


def _run_ids(jobs: Iterable[Job]) -> list[str]:
    return [job.spec.run_id(number) for job in jobs for number in job.replicates.tolist()]


def _families(cells: Sequence[CellPlan]) -> Iterable[list[CellPlan]]:
    """Group each cell with those that run its winners: its controls, its front, and theirs."""
    families, roots = defaultdict(list), roots_of(cell.record for cell in cells)
    for cell in cells:
        families[roots[cell.id].cell_id].append(cell)
    return families.values()


def _winners(search: Search, numbers: Sequence[int]) -> list[Winner]:
    return [Winner(number, search.finished[number].params) for number in numbers]
