"""The loop that keeps the workers busy until the agenda is empty."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from study import rows
from study.agenda import Agenda
from study.jobs import Job, JobQueue
from study.pool import Placement, Pool, open_pool
from study.progress import Progress
from study.store import Store
from study.worker import Failure

_ATTEMPTS = 2
"""Once in its batch, and once alone, so that one bad run fails no other."""


def drive(agenda: Agenda, store: Store, placement: Placement, progress: Progress) -> None:
    """Compute what is missing. No pool is started if nothing is."""
    openings = filter(None, agenda.openings())
    if (first := next(openings, None)) is None:
        return
    with progress.showing(agenda), open_pool(placement) as pool:
        _Driver(agenda, store, pool, progress, itertools.chain([first], openings)).run()


class _Driver:
    def __init__(
        self,
        agenda: Agenda,
        store: Store,
        pool: Pool,
        progress: Progress,
        openings: Iterator[list[Job]],
    ) -> None:
        self._agenda, self._store, self._pool = agenda, store, pool
        self._progress, self._openings = progress, openings
        self._queue = JobQueue()
        self._running: dict[int, list[Job]] = {}

    def run(self) -> None:
        while self._dispatch():
            ended = [(self._running.pop(worker), result) for worker, result in self._pool.wait()]
            self._note_hardware()
            for batch, outcome in ended:
                if isinstance(outcome, Failure):
                    self._retry(batch, outcome)
                else:
                    self._queue.observe(batch, outcome.seconds)
                    self._queue.add(self._agenda.record(batch, outcome))
            self._progress.update(self._agenda)

    def _dispatch(self) -> bool:
        """Give every idle worker a batch. Returns whether any work is left."""
        idle = self._pool.idle()
        alive = {*idle, *self._running}
        for worker in idle:
            while not (batch := self._queue.take(worker, self._pool.size, alive)) and self._open():
                pass
            if batch:
                self._pool.submit(worker, [job.item for job in batch])
                self._running[worker] = batch
        return bool(self._running or self._queue or self._open())

    def _open(self) -> bool:
        """Begin the next cell or search, if there is one."""
        jobs = next(self._openings, [])
        self._queue.add(jobs)
        return bool(jobs)

    def _retry(self, batch: Sequence[Job], outcome: Failure) -> None:
        self._progress.failed(outcome)
        if batch[0].attempts + 1 < _ATTEMPTS:
            self._queue.add(replace(job, attempts=job.attempts + 1) for job in batch)
        else:
            failures = [rows.failure(job, outcome) for job in batch]
            self._store.append({"failures": rows.table(failures, self._store.manifest, "failures")})

    def _note_hardware(self) -> None:
        manifest = self._store.manifest
        if new := [kind for kind in self._pool.hardware if kind not in manifest.hardware]:
            hardware = (*manifest.hardware, *new)
            self._store.write_manifest(manifest.model_copy(update={"hardware": hardware}))
