"""The driver sees its workers as a `Pool`. `LocalPool` is the one that needs no Ray."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from metatransfer.schema import Value
from metatransfer.study.workers.messages import Batch, BatchResult
from metatransfer.study.workers.placement import Kind
from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.core.cost import NO_REQUEST, Resources
from metatransfer.tasks.core.threads import using_library_threads

CompletedBatches = list[tuple[int, BatchResult]]
"""Each completed batch comes as its worker's number and its result."""


@dataclass(frozen=True)
class Offer:
    """Says which work an idle worker will take.

    Attributes:
        max_seconds: The longest that its batch may be expected to take.
        builtin_only: Whether it refuses whole searches, and runs that need a child process.
        request: What its runs must have asked for.
    """

    device: str = "cpu"
    max_seconds: float = math.inf
    builtin_only: bool = False
    request: Resources = NO_REQUEST

    @property
    def kind(self) -> Kind:
        return Kind(self.device, self.request)


class Pool(Protocol):
    """Gives the driver its workers, by number. A worker that is replaced gets a new number."""

    @property
    def size(self) -> int:
        """Return how many workers there are, or soon will be."""

    @property
    def hardware(self) -> list[dict[str, Value]]:
        """Describe each kind of worker that has started."""

    def counts(self) -> Counter[str]:
        """Return how many workers each device has now."""

    def idle(self) -> list[int]:
        """Return the workers that can take a batch now."""

    def offer(self, worker: int) -> Offer:
        """Return which work a worker will take."""

    def submit(self, worker: int, batch: Batch) -> None:
        """Hand a batch to an idle worker."""

    def wait(self, backlog: Mapping[Kind, int], block: bool) -> CompletedBatches:
        """Return the batches that have ended. If none has and `block` is set, wait a little.

        `backlog` says how many more workers of each kind could be given work now.
        """

    def finished(self) -> CompletedBatches:
        """Return the batches that have ended, with no further work or waiting."""

    def departed(self) -> list[int]:
        """Return the workers that have gone since the last call."""


class LocalPool:
    """Keeps a worker for each device in this process. They compute one at a time, in `wait`.

    They are made anew, by `make_workers`, once all the work that waits has another request.
    """

    def __init__(self, make_workers: Callable[[Resources], Sequence[Worker]]) -> None:
        self._make_workers, self._request = make_workers, NO_REQUEST
        self._workers = make_workers(NO_REQUEST)
        self._waiting: dict[int, Batch] = {}
        self._described: set[Kind] = set()
        self.size = 1
        self.hardware: list[dict[str, Value]] = []

    def counts(self) -> Counter[str]:
        return Counter(worker.device for worker in self._workers)

    def idle(self) -> list[int]:
        return [] if self._waiting else list(range(len(self._workers)))

    def offer(self, worker: int) -> Offer:
        return Offer(self._workers[worker].device, request=self._request)

    def submit(self, worker: int, batch: Batch) -> None:
        self._waiting[worker] = batch
        if (kind := self.offer(worker).kind) not in self._described:
            self._described.add(kind)
            if (hardware := self._workers[worker].hardware()) not in self.hardware:
                self.hardware.append(hardware)

    def wait(self, backlog: Mapping[Kind, int], block: bool) -> CompletedBatches:
        if not self._waiting:
            if others := [kind.request for kind in backlog if kind.request != self._request]:
                self.close()
                self._request, self._workers = others[0], self._make_workers(others[0])
            return []
        worker, batch = self._waiting.popitem()
        specs = [(job.spec, job.replicates.tolist()) for job in batch]
        with using_library_threads(self._request.cores):
            return [(worker, self._workers[worker].run(specs))]

    def finished(self) -> CompletedBatches:
        return []

    def departed(self) -> list[int]:
        return []

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
