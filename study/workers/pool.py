"""The driver sees its workers as a `Pool`. `LocalPool` is the one that needs no Ray."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from metatransfer.schema import Value
from metatransfer.study.workers.messages import Batch, BatchResult
from metatransfer.study.workers.worker import Worker

CompletedBatches = list[tuple[int, BatchResult]]
"""Each completed batch comes as its worker's number and its result."""


@dataclass(frozen=True)
class Offer:
    """Says which work an idle worker will take.

    Attributes:
        max_seconds: The longest that its batch may be expected to take.
        deadline: When the other device would end the jobs that both may run, in seconds from now.
        builtin_only: Whether it refuses whole searches, and runs that need a child process.
    """

    device: str = "cpu"
    max_seconds: float = math.inf
    deadline: float = math.inf
    builtin_only: bool = False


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

    def wait(self, backlog: Mapping[str, int], block: bool) -> CompletedBatches:
        """Return the batches that have ended. If none has and `block` is set, wait a little.

        `backlog` says how many more workers of each device could be given work now.
        """

    def finished(self) -> CompletedBatches:
        """Return the batches that have ended, with no further work or waiting."""

    def departed(self) -> list[int]:
        """Return the workers that have gone since the last call."""


class LocalPool:
    """Keeps a worker for each device in this process. They compute one at a time, in `wait`."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self._waiting: dict[int, Batch] = {}
        self.size = 1
        self.hardware: list[dict[str, Value]] = []

    def counts(self) -> Counter[str]:
        return Counter(worker.device for worker in self._workers)

    def idle(self) -> list[int]:
        return [] if self._waiting else list(range(len(self._workers)))

    def offer(self, worker: int) -> Offer:
        return Offer(self._workers[worker].device)

    def submit(self, worker: int, batch: Batch) -> None:
        self._waiting[worker] = batch
        if all(kind["device"] != self._workers[worker].device for kind in self.hardware):
            self.hardware.append(self._workers[worker].hardware())

    def wait(self, backlog: Mapping[str, int], block: bool) -> CompletedBatches:
        if not self._waiting:
            return []
        worker, batch = self._waiting.popitem()
        specs = [(job.spec, job.replicates.tolist()) for job in batch]
        return [(worker, self._workers[worker].run(specs))]

    def finished(self) -> CompletedBatches:
        return []

    def departed(self) -> list[int]:
        return []

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
