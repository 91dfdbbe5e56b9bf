"""A pool of long-lived Ray actors: one for each GPU, or else one for each core."""

import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray.exceptions import RayError

from analysis.errors import InputError
from study.pool import Placement
from study.private_ray import private_ray
from study.worker import Failure, Success
from tasks.contract import Item
from tasks.settings import Value

STARTUP_SECONDS = 900
"""How long to wait while no actor at all is ready. A cloud node can take ten minutes."""


def _actor_class() -> Any:
    # A local class travels by value. One of `study` would be imported by name on the worker, where
    # the user's own study.py may come first on the path.
    class Actor:
        def start(self) -> dict[str, Any]:
            import os

            for library in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
                os.environ[f"{library}_NUM_THREADS"] = "1"
            import metatransfer

            metatransfer._load_packages()
            from study.worker import Worker

            self.worker = Worker("cuda" if ray.get_gpu_ids() else "cpu")
            return self.worker.hardware() | {"threads": 1}

        def run(self, items: Any) -> Any:
            return self.worker.run(items)

    return ray.remote(Actor)


class ActorPool:
    """Ray retries nothing. A dead actor is replaced here, and its batch is reported as failed."""

    def __init__(self, size: int, gpu: bool) -> None:
        self.size = size
        self.hardware: list[dict[str, Value]] = []
        self._resource = "GPU" if gpu else "CPU"
        self._factory = _actor_class().options(num_cpus=1, num_gpus=int(gpu))
        self._numbers = itertools.count()
        self._actors: dict[int, Any] = {}
        self._starting: dict[Any, int] = {}
        self._running: dict[Any, int] = {}
        self._progressed = time.monotonic()
        for _ in range(size):
            self._spawn()

    def idle(self) -> list[int]:
        busy = {*self._starting.values(), *self._running.values()}
        return [worker for worker in self._actors if worker not in busy]

    def submit(self, worker: int, items: Sequence[Item]) -> None:
        self._running[self._actors[worker].run.remote(items)] = worker

    def wait(self) -> list[tuple[int, Success | Failure]]:
        while not (ready := ray.wait([*self._running, *self._starting], timeout=1)[0]):
            if not self._running and time.monotonic() - self._progressed > STARTUP_SECONDS:
                available = ray.available_resources().get(self._resource, 0)
                raise InputError(
                    f"No worker started within {STARTUP_SECONDS} s: wanted {self.size} "
                    f"{self._resource}s, and the cluster has {available:g} available."
                )
        self._progressed = time.monotonic()
        if ready[0] in self._starting:
            self._admit(ready[0])
            return []
        worker = self._running.pop(ready[0])
        try:
            return [(worker, ray.get(ready[0]))]
        except RayError as error:
            ray.kill(self._actors.pop(worker))
            self._spawn()
            return [(worker, Failure.of(error))]

    def close(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)

    def _spawn(self) -> None:
        worker = next(self._numbers)
        self._actors[worker] = self._factory.remote()
        self._starting[self._actors[worker].start.remote()] = worker

    def _admit(self, call: Any) -> None:
        del self._starting[call]
        try:
            hardware = ray.get(call)
        except RayError as error:
            cause = getattr(error, "cause", None) or error
            raise InputError(f"A {self._resource} worker could not start: {cause}") from error
        if hardware not in self.hardware:
            self.hardware.append(hardware)


@contextmanager
def actor_pool(placement: Placement) -> Iterator[ActorPool]:
    """Actors on the Ray of this process if it has one, else at the address, else on our own."""
    with ExitStack() as stack:
        own = not ray.is_initialized() and not placement.address
        if own:
            on_cpu = placement.local_device() == "cpu"
            stack.enter_context(private_ray(placement.workers, 0 if on_cpu else None))
        elif not ray.is_initialized():
            stack.callback(ray.shutdown)
            _join(str(placement.address))
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        gpu = placement.device == "cuda" or (placement.device == "auto" and gpus > 0)
        size = placement.workers or (gpus if gpu else int(resources.get("CPU", 0)))
        if own and gpu and size > gpus:
            raise InputError(f"--workers {size} needs as many GPUs, and this machine has {gpus}.")
        if not size:
            raise InputError(
                f"The cluster has no {'GPU' if gpu else 'CPU'} yet. If it autoscales, say what to "
                "ask it for, as in --workers 4 --device cuda."
            )
        pool = ActorPool(size, gpu)
        stack.callback(pool.close)
        yield pool


def _join(address: str) -> None:
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
