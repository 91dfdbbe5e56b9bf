"""What an actor does, and what `--workers 0` does in the driver's own process."""

import platform
import time
import traceback
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import psutil
from cachetools import LRUCache

from study.resolve import task_of
from tasks.backend import Backend
from tasks.contract import Context, Item, Result
from tasks.settings import Value

CACHE_BYTES = 400 * 2**20
BASE_BYTES = 350 * 2**20
"""A worker's memory before it has any work."""


@dataclass(frozen=True)
class Success:
    results: list[Result]
    device: str
    seconds: float


@dataclass(frozen=True)
class Failure:
    error: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        summary = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        return cls(summary, "".join(traceback.format_exception(error)))


class _Cache(LRUCache[Hashable, Any]):
    """Keeps what fits, and lets an entry that is larger than the whole cache pass."""

    def __setitem__(self, key: Hashable, value: Any) -> None:
        if value.nbytes <= self.maxsize:
            super().__setitem__(key, value)


class Worker:
    """One device, and a bounded cache of the replicates prepared on it."""

    def __init__(self, device: str) -> None:
        backend = Backend.on(device)
        cache = _Cache(max(CACHE_BYTES, backend.workspace), lambda entry: entry.nbytes)
        self._context = Context(backend, cache)

    def hardware(self) -> dict[str, Value]:
        from llvmlite.binding import get_host_cpu_name

        found: dict[str, Value] = {
            "device": self._context.backend.device,
            "system": platform.system(),
            "cpu": f"{platform.machine()} {get_host_cpu_name()}",
            "cores": psutil.cpu_count(),
        }
        if self._context.backend.device != "cpu":
            import torch

            found["gpu"] = torch.cuda.get_device_name()
        return found

    def run(self, items: Sequence[Item]) -> Success | Failure:
        """Compute a batch, whose items share a task."""
        started = time.perf_counter()
        try:
            results = task_of(items[0].settings).run(items, self._context)
        except Exception as error:
            return Failure.of(error)
        return Success(results, self._context.backend.device, time.perf_counter() - started)
