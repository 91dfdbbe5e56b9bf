"""The driver's loop keeps the workers busy until the scheduler has no jobs left.

The constants were chosen by hand. `benchmarks/driver.py` measures what a batch costs the driver.
"""

import itertools
import math
import time
from collections import Counter
from dataclasses import replace
from random import Random

from metatransfer.study.scheduler.budget import Budget
from metatransfer.study.scheduler.progress import Progress
from metatransfer.study.scheduler.queue import BATCH_SECONDS, JobQueue
from metatransfer.study.scheduler.retries import MAX_FAILED_PROBES, RetryPolicy
from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.storage.store import Store
from metatransfer.study.storage.writer import LOGS, Writer
from metatransfer.study.workers.messages import Batch, BatchResult, split_batch
from metatransfer.study.workers.placement import Kind
from metatransfer.study.workers.pool import Offer, Pool

_SERVICE_SECONDS = 0.005
"""A batch lasts at least this long for each worker, so that the driver can serve them all."""
_ADVANCE_SECONDS = 0.02
_LOOK_AHEAD = 64
"""This many jobs or cells are searched for work that suits a device."""


class Driver:
    """Sends the scheduler's jobs to the pool in batches, and passes the outcomes back.

    `run` repeats one step. It gives each idle worker a retry or a batch from the `JobQueue`, which
    `Scheduler.start` fills. It queues what `Scheduler.advance` proposes. Then it waits for the
    pool, and hands results to `Scheduler.record` and failures to the `RetryPolicy`.
    `has_requests` says whether any task asks for resources of its own.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        writer: Writer,
        pool: Pool,
        progress: Progress,
        budget_seconds: float | None = None,
        has_requests: bool = False,
    ) -> None:
        self._has_requests = has_requests
        self._scheduler, self._store, self._writer = scheduler, store, writer
        self._pool, self._progress = pool, progress
        self._queue = JobQueue()
        self._retries = RetryPolicy()
        self._random = Random()
        self._running: dict[int, Batch] = {}
        self._probing_workers: set[int] = set()
        self._budget = Budget(scheduler, budget_seconds) if budget_seconds else None

    def run(self) -> None:
        try:
            while self._step():
                pass
        except KeyboardInterrupt:
            for worker, outcome in self._pool.finished():
                if worker in self._running:
                    self._record_finished(self._running[worker], outcome)
            raise

    def _step(self) -> bool:
        """Dispatch batches, and collect the completed ones. Return whether any work is left."""
        scheduler = self._scheduler
        is_stopping = self._retries.has_common_fault
        if is_stopping and not self._running:
            scheduler.record_probes(self._retries.failed_probes.values())
            self._progress.say(
                f"Stopped early: {MAX_FAILED_PROBES} runs drawn from all that is left failed "
                "in a row."
            )
            return False
        if self._budget and self._budget.is_spent:
            self._queue.drop_evaluations()  # A trial that has begun goes on, so that none is lost.
        is_by_trial = self._budget or self._retries.wants_probes
        scheduler.searching_workers = 0 if is_by_trial else self._pool.size
        with_idle = set() if is_stopping else self._dispatch()
        # Optuna is asked after the workers have been served, and only for a moment in each step.
        is_advancing, until = scheduler.can_advance, time.monotonic() + _ADVANCE_SECONDS
        while scheduler.can_advance:
            (self._budget or self._queue).add(scheduler.advance())
            if self._pool.size == 1 or time.monotonic() > until:
                break
        waiting_runs = self._queue.runs + self._retries.runs + self._unqueued_runs()
        if not (waiting_runs or self._running):
            if self._budget and self._budget.is_spent and not scheduler.is_finished:
                self._progress.say("The budget is spent. Run the same command again to go on.")
            return False
        if not is_advancing or (self._running and not with_idle):
            wanted = {} if is_stopping else self._wanted_workers(waiting_runs)
            backlog = {kind: runs for kind, runs in wanted.items() if kind not in with_idle}
            for worker, outcome in self._pool.wait(backlog, block=not is_advancing):
                self._handle_outcome(worker, outcome)
        for worker in self._pool.departed():
            self._queue.forget(worker)
        self._store.add_provenance("hardware", self._pool.hardware)
        self._writer.check()
        self._progress.update(scheduler, len(self._running))
        return True

    def _unqueued_runs(self) -> int:
        """Estimate how many runs could be put in the queue now."""
        unstarted = len(self._scheduler.unstarted) * self._scheduler.manifest.replicates
        if not self._budget:
            return unstarted
        return 0 if self._budget.is_spent else unstarted + self._budget.runs

    def _refill(self) -> bool:
        """Queue the next cell's jobs, or a budget's next turn. Return whether there was one."""
        if not self._unqueued_runs():
            return False
        self._queue.add(self._budget.next_turn() if self._budget else self._scheduler.start())
        return True

    def _has_room_in_queue(self) -> bool:
        """Return whether to queue more work, though some waits for other kinds of worker."""
        if self._budget and self._has_requests:  # A queued trial is run even after the budget.
            return self._queue.runs < self._pool.size
        return self._queue.jobs < _LOOK_AHEAD * self._pool.size

    def _wanted_workers(self, waiting_runs: int) -> dict[Kind, int]:
        """Return how many runs of the next work each kind of worker might take."""
        wanted = Counter(dict.fromkeys(self._retries.kinds, self._retries.runs))
        if self._has_requests:  # Only a job tells what it asks for, since a search may vary that.
            while self._has_room_in_queue() and self._refill():
                pass
            for job in self._queue:
                wanted[job.kind] += len(job.replicates)
            return wanted
        waiting = itertools.islice(itertools.chain(self._queue, self._budget or ()), _LOOK_AHEAD)
        kinds = set(map(Kind, self._scheduler.upcoming_devices(_LOOK_AHEAD)))
        return dict.fromkeys(kinds.union(wanted, (job.kind for job in waiting)), waiting_runs)

    def _dispatch(self) -> set[Kind]:
        """Give every idle worker a batch, and return the kinds that are left idle."""
        pool = self._pool
        idle, counts = pool.idle(), pool.counts()
        retrying = [*idle, *self._running] if self._retries.runs else []
        alive = {worker: pool.offer(worker).kind for worker in retrying}
        with_idle: set[Kind] = set()
        for worker in idle:
            if len(with_idle) == len(counts) and not (self._queue.runs or self._retries.runs):
                break
            offer = pool.offer(worker)
            if self._retries.wants_probes and (batch := self._probe_for(offer)):
                self._probing_workers.add(worker)
            else:
                batch = self._retries.take(worker, alive)
            if not batch and (offer.kind not in with_idle or self._queue.has_jobs_for(worker)):
                batch = self._build_batch(worker, offer, counts)
            if batch:
                self._running[worker] = batch
                self._pool.submit(worker, batch)
            else:
                with_idle.add(offer.kind)
        return with_idle

    def _build_batch(self, worker: int, offer: Offer, counts: Counter[str]) -> Batch:
        min_seconds = min(BATCH_SECONDS, _SERVICE_SECONDS * self._pool.size)
        batch: Batch = []
        seconds = 0.0
        while seconds < min_seconds and (jobs := self._take_jobs(worker, offer, counts, not batch)):
            batch += jobs
            seconds += self._queue.speeds.seconds(jobs)
            if self._queue.speeds.is_unknown(jobs[-1]):
                break
        return batch

    def _take_jobs(self, worker: int, offer: Offer, counts: Counter[str], steal: bool) -> Batch:
        """Take jobs that are waiting, or else those of the next cell."""
        peers = counts[offer.device] if len(counts) > 1 else self._pool.size
        # While there are cells enough for all workers, none need be split.
        max_splits = math.ceil(peers / (1 + len(self._scheduler.unstarted) / 4))
        jobs = self._queue.take(worker, max_splits, False, offer)
        while not jobs:
            # The queue stays short though no cell suits this worker.
            is_refilled = self._has_room_in_queue() and self._refill()
            jobs = self._queue.take(worker, max_splits, steal, offer)
            if not (is_refilled and steal):
                break
        return jobs

    def _probe_for(self, offer: Offer) -> Batch:
        probe = self._draw_probe()
        if probe and not self._queue.suits(probe[0], offer):
            self._queue.add(probe)
            return []
        return probe

    def _draw_probe(self) -> Batch:
        """Take one run at random from all that has not been tried."""
        if self._budget:
            self._refill()
            return self._queue.draw(self._random)
        unstarted_cells = len(self._scheduler.unstarted)
        queued_cells = math.ceil(self._queue.runs / self._scheduler.manifest.replicates)
        index = self._random.randrange(max(1, unstarted_cells + queued_cells))
        if index < unstarted_cells and (jobs := self._scheduler.start(index)):
            return self._queue.add_all_but_one(jobs, self._random)
        return self._queue.draw(self._random)

    def _handle_outcome(self, worker: int, outcome: BatchResult) -> None:
        batch = self._running.pop(worker)
        is_probe = worker in self._probing_workers
        self._probing_workers.discard(worker)
        failed, unbegun = split_batch(self._record_finished(batch, outcome), outcome.failed)
        self._queue.add(replace(job, failures=()) for job in unbegun)
        if not (failure := outcome.failure):
            return
        if failure.exception:
            self._progress.say(f"A run of {failed[0].spec.label} failed, and is not stored.")
            raise failure.exception
        self._progress.show_failure(failure, failed)
        failed = self._scheduler.take_back_searches(failed)
        if failed and (job := self._retries.add_failure(failed, failure, worker, is_probe)):
            self._scheduler.give_up(job, failure)
            self._progress.show_how_to_debug(
                job, str(self._store.folder), failure.cause == "timed_out"
            )

    def _record_finished(self, batch: Batch, outcome: BatchResult) -> Batch:
        """Store the finished runs of a batch, and return the others."""
        finished, others = split_batch(batch, outcome.finished)
        if finished:
            self._scheduler.record(finished, outcome)
            self._queue.speeds.record(finished, outcome.seconds)
            self._retries.add_success(finished)
        for notice in outcome.notices:
            self._progress.say(notice)
        if outcome.output:
            self._writer.log(outcome.output)
            self._progress.say(f"What your classes print is in {self._store.folder.location(LOGS)}")
        return others
