"""Runs wait in a queue for a worker, and are cut into batches as they leave it.

The constants were chosen by hand. `benchmarks/driver.py` measures what a batch costs the driver.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from random import Random

import numpy as np
from cachetools import LRUCache

from metatransfer.study.workers.messages import Batch, Job, PreparationKey, count_runs
from metatransfer.study.workers.pool import Offer
from metatransfer.tasks.core.backend import Ints
from metatransfer.tasks.core.cost import Cost

BATCH_SECONDS = 5.0
"""A batch takes no further setting after this long, and no further run after twice as long."""
_MAX_PREPARATION_SECONDS = 120.0
_CHEAP_PREPARATION_SECONDS = 1.0
"""Preparing this much again is better than waiting for the worker that has it cached."""
_DISPATCH_SECONDS = 0.004
_BATCH_BYTES = 2**24
_MAX_GROWTH = 4.0
"""After each batch, a user's runs are taken to be at most this much faster than before it."""
_NOBODY = -1
_ANY_WORK = Offer()


class Speeds:
    """Corrects the cost estimates by measured times, alike for jobs that share a preparation.

    The estimate for a user's class is a mere guess, so each cell of one is timed by itself.
    """

    def __init__(self) -> None:
        self._speedups: LRUCache[Hashable, float] = LRUCache(10_000)

    def record(self, batch: Sequence[Job], seconds: float) -> None:
        key = _speed_key(batch[0])
        speedup = _estimate(batch) / max(seconds, 1e-3)
        if _is_guessed(batch[0]):
            speedup = min(speedup, _MAX_GROWTH * self._speedups.get(key, math.inf))
        elif key not in self._speedups:  # A first batch is also slowed by compiling and preparing.
            speedup = max(1.0, speedup)
        self._speedups[key] = speedup

    def speedup(self, job: Job) -> float:
        """Return how much faster such jobs have been than their estimates."""
        return self._speedups.get(_speed_key(job), 1.0)

    def is_unknown(self, job: Job) -> bool:
        """Return whether a run of the job may take any time, so that a batch must end with it."""
        return _is_guessed(job) and _speed_key(job) not in self._speedups

    def seconds(self, jobs: Iterable[Job]) -> float:
        """Return the expected seconds of the jobs, without preparation."""
        return sum(_estimate([job]) / self.speedup(job) for job in jobs)


class JobQueue:
    """Sends a replicate to its owner, the worker that has prepared it, unless waiting costs more.

    The driver calls `add` with new jobs, and `take` for each idle worker, which may make that
    worker an owner. It passes each batch's time to `speeds.record`, and calls `forget` when a
    worker is gone. `runs` and `jobs` count what is waiting.
    """

    def __init__(self) -> None:
        self.runs = self.jobs = 0
        self._jobs: defaultdict[int, dict[PreparationKey, list[Job]]] = defaultdict(dict)
        """The jobs are kept by the owner of their replicates, or `_NOBODY`. No entry is empty."""
        self._owners: LRUCache[PreparationKey, Ints] = LRUCache(2**27, lambda a: a.nbytes + 500)
        """Each array is indexed by replicate, and holds its owner."""
        self.speeds = Speeds()
        self._departed: set[int] = set()

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.runs += len(job.replicates)
            owners = self._owners.get(job.preparation_key)
            if owners is None or job.replicates[-1] >= len(owners):
                self._append(_NOBODY, job)
                continue
            job_owners = owners[job.replicates]
            for worker in set(job_owners.tolist()):
                owner = _NOBODY if worker in self._departed else worker
                self._append(owner, job.with_replicates(job.replicates[job_owners == worker]))

    def forget(self, worker: int) -> None:
        """Free the jobs that waited for a worker that is gone."""
        self._departed.add(worker)
        for key in list(self._jobs.get(worker, ())):
            self._disown(worker, key)

    def drop_evaluations(self) -> None:
        """Keep only the tuning runs."""
        for owner, jobs_by_key in list(self._jobs.items()):
            for key, jobs in list(jobs_by_key.items()):
                if jobs[0].spec.phase == "evaluation":
                    self.runs -= count_runs(jobs)
                    self._set_jobs(owner, key, [])

    def has_jobs_for(self, worker: int) -> bool:
        return worker in self._jobs

    def __iter__(self) -> Iterator[Job]:
        for jobs_by_key in self._jobs.values():
            for jobs in jobs_by_key.values():
                yield from jobs

    def take(
        self, worker: int, max_splits: int, steal: bool = False, offer: Offer = _ANY_WORK
    ) -> Batch:
        """Remove and return the next jobs for `worker`.

        One setting is split among at most `max_splits` workers. If `steal`, the worker may also
        take replicates that another owns, where that pays.
        """
        for key, jobs in list(self._jobs.get(worker, {}).items()):
            if self.suits(jobs[0], offer):
                return self._cut_batch(worker, key, 1, offer)
            self._disown(worker, key)
        for owner, key, jobs in self._candidates(steal):
            cost, total = jobs[0].cost, jobs[0].total_replicates
            if not self.suits(jobs[0], offer):
                continue
            # Work split k ways ends after work / k + k dispatches, which is least at this k.
            work = total * (len(jobs) * cost.seconds + cost.preparation_seconds)
            splits = min(max_splits, 1 + int(math.sqrt(work / _DISPATCH_SECONDS)))
            if not cost.preparation_seconds:
                return self._cut_batch(owner, key, splits, offer)
            if owner != _NOBODY and _is_worth_halving(jobs, cost):
                return self._cut_batch(owner, key, 2, offer)
            preparation_seconds = min(_MAX_PREPARATION_SECONDS, offer.max_seconds)
            max_prepared = max(1, math.ceil(preparation_seconds / cost.preparation_seconds))
            share = math.ceil(total / splits)
            count = min(share, max_prepared, self._runs_that_fit(jobs[0], offer, 0, 0))
            replicates = jobs[0].replicates[:count]
            if owner == _NOBODY or _is_worth_preparing_again(jobs, len(replicates)):
                self._reassign(owner, key, replicates, worker)
                return self._cut_batch(worker, key, 1, offer)
        return []

    def draw(self, random: Random) -> Batch:
        """Take one run at random. All cells that have any waiting are equally likely."""
        by_cell = defaultdict(list)
        for owner, jobs_by_key in self._jobs.items():
            for jobs in jobs_by_key.values():
                for job in jobs:
                    by_cell[job.spec.cell_id].append((owner, job))
        if not by_cell:
            return []
        owner, job = random.choice(random.choice(list(by_cell.values())))
        key = job.preparation_key
        self._set_jobs(owner, key, [other for other in self._jobs[owner][key] if other is not job])
        self.runs -= len(job.replicates)
        return self.add_all_but_one([job], random)

    def add_all_but_one(self, jobs: Sequence[Job], random: Random) -> Batch:
        """Add jobs, except for one run at random, which is returned."""
        job = random.choice(jobs)
        is_drawn = job.replicates == job.replicates[random.randrange(len(job.replicates))]
        self.add(other for other in jobs if other is not job)
        if not is_drawn.all():
            self.add([job.with_replicates(job.replicates[~is_drawn])])
        return [job.with_replicates(job.replicates[is_drawn])]

    def _candidates(self, steal: bool) -> Iterator[tuple[int, PreparationKey, list[Job]]]:
        for owner in (_NOBODY, *self._jobs) if steal else (_NOBODY,):
            for key, jobs in self._jobs.get(owner, {}).items():
                yield owner, key, jobs

    def _reassign(self, owner: int, key: PreparationKey, replicates: Ints, worker: int) -> None:
        """Make `worker` the owner of `replicates`, and move their waiting runs to it."""
        jobs = self._jobs[owner][key]
        owners = self._owners.get(key, np.empty(0, np.int32))
        padding = max(job.replicates[-1] for job in jobs) + 1 - len(owners)
        if padding > 0:
            owners = np.append(owners, np.full(padding, _NOBODY, np.int32))
            if owners.nbytes < self._owners.maxsize / 2:
                self._owners[key] = owners
        owners[replicates] = worker
        remaining = []
        for job in jobs:
            moves = owners[job.replicates] == worker
            if moves.any():
                self._append(worker, job.with_replicates(job.replicates[moves]))
            if not moves.all():
                remaining.append(job.with_replicates(job.replicates[~moves]))
        self._set_jobs(owner, key, remaining)

    def _cut_batch(self, owner: int, key: PreparationKey, splits: int, offer: Offer) -> Batch:
        """Take one setting at a time on several replicates, since those runs are vectorised."""
        jobs = self._jobs[owner][key]
        # Workers share out the settings where there are enough, and else the replicates.
        if len(jobs) >= splits:
            max_jobs, replicate_splits = len(jobs) // splits, 1
        else:
            max_jobs, replicate_splits = len(jobs), splits
        batch, remaining = [], []
        seconds, nbytes = 0.0, 0
        for job in jobs[:max_jobs]:
            if _speed_key(job) != _speed_key(jobs[0]) or not self.suits(job, offer):
                break
            share = math.ceil(job.total_replicates / replicate_splits)
            fitting = self._runs_that_fit(job, offer, seconds, nbytes)
            count = min(len(job.replicates), share, fitting)
            batch.append(job.with_replicates(job.replicates[:count]))
            if count < len(job.replicates):
                remaining.append(job.with_replicates(job.replicates[count:]))
            seconds += count * job.cost.seconds + job.cost.overhead
            nbytes += count * _result_bytes(job)
            if seconds > self._target_seconds(job, offer) or nbytes > _BATCH_BYTES:
                break
        self._set_jobs(owner, key, remaining + jobs[len(batch) :])
        self.runs -= count_runs(batch)
        return batch

    def suits(self, job: Job, offer: Offer) -> bool:
        """Return whether the worker may take the job, and would end a run of it in time."""
        if offer.kind != job.kind or (
            offer.builtin_only and (job.spec.is_isolated or job.spec.search)
        ):
            return False
        seconds = (job.cost.seconds + job.cost.overhead) / self.speeds.speedup(job)
        return seconds + job.cost.preparation_seconds <= offer.max_seconds

    def _target_seconds(self, job: Job, offer: Offer) -> float:
        """Return how long a batch of such jobs should be, in the seconds of their estimates."""
        speedup = self.speeds.speedup(job)
        usual = max(BATCH_SECONDS * max(1, speedup), 4 * job.cost.overhead)
        if _is_guessed(job):
            usual = 0 if self.speeds.is_unknown(job) else BATCH_SECONDS * speedup
        return min(usual, offer.max_seconds * speedup / 2)

    def _runs_that_fit(self, job: Job, offer: Offer, seconds: float, nbytes: int) -> int:
        """Return how many of a job's runs fit into a batch that has `seconds` and `nbytes`."""
        run_seconds = max(job.cost.seconds, 1e-6)
        by_time = (2 * self._target_seconds(job, offer) - seconds) / run_seconds
        by_size = (_BATCH_BYTES - nbytes) / _result_bytes(job)
        return max(1, math.ceil(min(by_time, by_size)))

    def _disown(self, worker: int, key: PreparationKey) -> None:
        for job in self._jobs[worker][key]:
            self._append(_NOBODY, job)
        self._set_jobs(worker, key, [])

    def _append(self, owner: int, job: Job) -> None:
        self.jobs += 1
        self._jobs[owner].setdefault(job.preparation_key, []).append(job)

    def _set_jobs(self, owner: int, key: PreparationKey, jobs: list[Job]) -> None:
        self.jobs += len(jobs) - len(self._jobs[owner][key])
        self._jobs[owner][key] = jobs
        if not jobs:
            del self._jobs[owner][key]
        if not self._jobs[owner]:
            del self._jobs[owner]


def _is_guessed(job: Job) -> bool:
    """Return whether a user's class computes the job's runs one by one, at a pace of its own."""
    return bool(job.spec.code) and job.spec.max_group == 1 and not job.spec.search


def _speed_key(job: Job) -> Hashable:
    return job.preparation_key, _is_guessed(job) and job.spec.cell_id


def _estimate(batch: Iterable[Job]) -> float:
    return sum(len(job.replicates) * job.cost.seconds + job.cost.overhead for job in batch) + 1e-9


def _result_bytes(job: Job) -> int:
    """Return the bytes that one run sends back. A tuning run sends no rows."""
    return 1 if job.spec.objective else max(1, job.cost.disk)


def _is_worth_halving(jobs: Sequence[Job], cost: Cost) -> bool:
    """Return whether half of an owner's jobs repay preparing their replicates on another worker.

    Cutting the replicates of many jobs instead would leave the driver with a great many small ones.
    """
    replicates = len(jobs[0].replicates)
    seconds = min(BATCH_SECONDS, len(jobs) // 2 * replicates * cost.seconds)
    return replicates * cost.preparation_seconds < 0.25 * seconds


def _is_worth_preparing_again(jobs: Sequence[Job], replicates: int) -> bool:
    """Return whether preparing replicates again is cheap, or small beside the runs on them."""
    preparation_seconds = jobs[0].cost.preparation_seconds
    is_cheap = replicates * preparation_seconds < _CHEAP_PREPARATION_SECONDS
    return is_cheap or preparation_seconds < 0.1 * sum(job.cost.seconds for job in jobs)
