"""A budget spreads a limited time over all cells. It changes the order of runs, and no result."""

import heapq
import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.workers.messages import Job

_TUNING_SHARE = 0.8
"""After this share of the time, chosen by hand, each search runs its best trial on fresh SCMs."""
_GROWTH = 0.25
_Key = tuple[str, int | None, str]
"""A turn goes to a cell, its repeat, and a phase."""


class Budget:
    """Holds the jobs of `runs` runs, and gives the next turn to the cell that has had fewest."""

    def __init__(self, scheduler: Scheduler, seconds: float) -> None:
        self.runs = 0
        self._scheduler, self._seconds = scheduler, seconds
        self._started: float | None = None
        self._has_leaders = False
        self._jobs: dict[_Key, deque[Job]] = {}
        self._given: Counter[_Key] = Counter()
        self._order: list[tuple[int, int, _Key]] = []
        self._tickets = itertools.count()
        least_first = sorted(
            scheduler.unstarted, key=lambda key: (scheduler.runs_so_far(key), key[1] or 0)
        )
        scheduler.unstarted = deque(least_first)

    @property
    def is_spent(self) -> bool:
        """Return whether time is up. It counts from the first turn, so a slow start costs none."""
        return self._spent_share() >= 1

    def __iter__(self) -> Iterator[Job]:
        return itertools.chain.from_iterable(self._jobs.values())

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            key = job.spec.cell_id, job.spec.repeat, job.spec.phase
            if key not in self._jobs:
                self._jobs[key] = deque()
                self._line_up(key)
            self._jobs[key].append(job)
            self.runs += len(job.replicates)

    def next_turn(self) -> list[Job]:
        """Return one trial, or some fresh runs: a quarter of as many as their cell has had."""
        if self._started is None:
            self._started = time.monotonic()
        if not self._has_leaders and self._spent_share() >= _TUNING_SHARE:
            self._has_leaders = True
            self.add(self._scheduler.evaluate_leaders())
        if self._scheduler.unstarted:
            self.add(self._scheduler.start())
        if not self._order:
            return []
        *_, key = heapq.heappop(self._order)
        turn = self._take(key)
        if self._jobs[key]:
            self._line_up(key)
        else:
            del self._jobs[key]
        return turn

    def _take(self, key: _Key) -> list[Job]:
        job = self._jobs[key].popleft()
        count = len(job.replicates)
        if not self._scheduler.is_wanted(job):
            self.runs -= count
            return []
        if job.spec.phase == "evaluation":
            worth_a_batch = job.cost.overhead / max(job.cost.seconds, 1e-6)
            count = min(count, max(1, math.ceil(max(worth_a_batch, _GROWTH * self._given[key]))))
        if count < len(job.replicates):
            self._jobs[key].appendleft(job.with_replicates(job.replicates[count:]))
        self.runs -= count
        self._given[key] += count
        return [job.as_whole(job.replicates[:count])]

    def _line_up(self, key: _Key) -> None:
        heapq.heappush(self._order, (self._given[key], next(self._tickets), key))

    def _spent_share(self) -> float:
        return 0 if self._started is None else (time.monotonic() - self._started) / self._seconds
