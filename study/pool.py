"""Where batches go: the contract of a pool of workers, and the pool without Ray."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from analysis.errors import InputError
from study.worker import Failure, Success, Worker
from tasks.contract import Item
from tasks.settings import Value

DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class Placement:
    """Where to run. It changes no id, and is never part of a study file."""

    workers: int | None = None
    address: str | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise InputError(f"--device must be one of {', '.join(DEVICES)}, not {self.device!r}.")
        if self.workers is not None and not 0 <= self.workers <= 10_000:
            raise InputError(f"--workers must be between 0 and 10,000, not {self.workers}.")
        if self.workers == 0 and self.address:
            raise InputError("--workers 0 runs without Ray, so it cannot go with --address.")

    def local_device(self) -> str:
        """The device to use on this machine."""
        usable = self.device != "cpu" and _cuda_is_usable()
        if self.device == "cuda" and not usable:
            raise InputError("--device cuda: PyTorch finds no usable GPU on this machine.")
        return "cuda" if usable else "cpu"


class Pool(Protocol):
    """Workers, known by number. One that is replaced gets a new number."""

    size: int
    hardware: list[dict[str, Value]]
    """The kinds of worker that have started."""

    def idle(self) -> list[int]:
        """The workers that can take a batch now."""

    def submit(self, worker: int, items: Sequence[Item]) -> None:
        """Hand a batch to an idle worker."""

    def wait(self) -> list[tuple[int, Success | Failure]]:
        """Block until a batch ends or a worker starts. Returns the batches that ended."""


class LocalPool:
    """One worker in this process."""

    def __init__(self, device: str) -> None:
        self._worker = Worker(device)
        self._waiting: Sequence[Item] = ()
        self.size = 1
        self.hardware = [self._worker.hardware()]

    def idle(self) -> list[int]:
        return [] if self._waiting else [0]

    def submit(self, worker: int, items: Sequence[Item]) -> None:
        self._waiting = items

    def wait(self) -> list[tuple[int, Success | Failure]]:
        items, self._waiting = self._waiting, ()
        return [(0, self._worker.run(items))]


@contextmanager
def open_pool(placement: Placement) -> Iterator[Pool]:
    if placement.workers == 0:
        yield LocalPool(placement.local_device())
        return
    from study.actors import actor_pool

    with actor_pool(placement) as pool:
        yield pool


def _cuda_is_usable() -> bool:
    # Importing PyTorch takes seconds, and without NVIDIA's driver its answer is known.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
