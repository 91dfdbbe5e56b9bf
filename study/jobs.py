"""The runs that wait for a worker, and how they are cut into batches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from study.cells import Cell
from tasks.contract import Cost, Item
from tasks.settings import Values
from tasks.streams import Address

_BATCH_SECONDS = 5.0
"""A batch takes no further setting after this long, and no further run after twice as long."""
_PREPARATION_SECONDS = 120.0
_BATCH_BYTES = 2**24


@dataclass(frozen=True)
class Job:
    """An item with its place in the study. `repeat` and `trial` are None without a search.

    Attributes:
        attempts: How many batches with this job have failed. After one, it runs alone.
    """

    cell: Cell
    item: Item
    tuned: Values
    repeat: int | None
    trial: int | None
    preparation: str
    cost: Cost
    attempts: int = 0

    @property
    def run_id(self) -> str:
        address = self.item.address
        return self.cell.run_id(address.seed, address.phase, address.replicate, self.tuned)

    @property
    def family(self) -> tuple[str, str, str]:
        """Only jobs of one family share a batch."""
        return self.cell.record.task, self.preparation, self.item.address.phase


@dataclass
class _Family:
    waiting: dict[Address, list[Job]] = field(default_factory=dict)
    peak: int = 0
    """The most replicates that have waited at once. A worker takes its share of these."""


class JobQueue:
    """Sends a replicate to the worker that has prepared it, unless waiting would cost more."""

    def __init__(self) -> None:
        self._families: dict[tuple[str, str, str], _Family] = {}
        self._retries: list[Job] = []
        self._holders: LRUCache[tuple[str, Address], int] = LRUCache(1_000_000)
        self._pace: LRUCache[tuple[str, str, str], float] = LRUCache(10_000)

    def __bool__(self) -> bool:
        return bool(self._families or self._retries)

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if job.attempts:
                self._retries.append(job)
                continue
            family = self._families.setdefault(job.family, _Family())
            family.waiting.setdefault(job.item.address, []).append(job)
            family.peak = max(family.peak, len(family.waiting))

    def observe(self, batch: Sequence[Job], seconds: float) -> None:
        """Learn how a family's forecasts, which are for one CPU core, compare with real time."""
        forecast = sum(job.cost.seconds for job in batch)
        self._pace[batch[0].family] = max(1.0, forecast / max(seconds, 1e-3))

    def take(self, worker: int, workers: int, alive: set[int]) -> list[Job]:
        """The next batch for `worker`. It is empty if others that are `alive` should do it all."""
        if self._retries:
            return [self._retries.pop()]
        for steal in (False, True):
            for key, family in self._families.items():
                if addresses := self._suitable(family, worker, alive, steal):
                    batch = self._cut(family, addresses, worker, workers)
                    family.waiting = {at: jobs for at, jobs in family.waiting.items() if jobs}
                    if not family.waiting:
                        del self._families[key]
                    return batch
        return []

    def _suitable(
        self, family: _Family, worker: int, alive: set[int], steal: bool
    ) -> list[Address]:
        own, free = [], []
        for address, jobs in family.waiting.items():
            holder = self._holders.get((jobs[0].preparation, address))
            if holder == worker:
                own.append(address)
            elif holder is None or (steal and (holder not in alive or _worth_repeating(jobs))):
                free.append(address)
        return own + free

    def _cut(
        self, family: _Family, addresses: Sequence[Address], worker: int, workers: int
    ) -> list[Job]:
        """Take one setting at a time on several replicates, since those runs go in lockstep."""
        first = family.waiting[addresses[0]]
        cost, depth, width = first[-1].cost, len(first), math.ceil(family.peak / workers)
        if not cost.preparation_seconds and depth >= workers:
            # With nothing to keep, workers share out the settings instead of the replicates.
            depth, width = depth // workers, len(addresses)
        limit = max(_BATCH_SECONDS * self._pace.get(first[-1].family, 1.0), 4 * cost.overhead)
        stacks = [family.waiting[address] for address in addresses[:width]]
        batch: list[Job] = []
        seconds = preparing = size = 0.0
        for _ in range(depth):
            for job in (jobs.pop() for jobs in stacks if jobs):
                batch.append(job)
                seconds += job.cost.seconds
                size += 0 if job.item.objective else job.cost.disk
                place = job.preparation, job.item.address
                if job.cost.preparation_seconds and self._holders.get(place) != worker:
                    preparing += job.cost.preparation_seconds
                    self._holders[place] = worker
                if seconds > 2 * limit or size > _BATCH_BYTES or preparing > _PREPARATION_SECONDS:
                    return batch
            if (seconds := seconds + batch[-1].cost.overhead) > limit:
                break
        return batch


def _worth_repeating(jobs: Sequence[Job]) -> bool:
    """Whether preparing a replicate on a second worker is small beside the runs that need it."""
    return jobs[0].cost.preparation_seconds < 0.1 * sum(job.cost.seconds for job in jobs)
