"""A pool of long-lived Ray actors grows and shrinks with the cluster and the backlog.

The waiting times and counts were chosen by hand.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import ActorUnavailableError, OutOfMemoryError, RayError

import metatransfer
from metatransfer.errors import InputError
from metatransfer.schema import Value
from metatransfer.study.workers.failures import Failure
from metatransfer.study.workers.messages import DEVICES, Batch, BatchResult, count_runs
from metatransfer.study.workers.pool import CompletedBatches, Offer
from metatransfer.study.workers.ray import actor
from metatransfer.study.workers.ray.cluster import Cluster
from metatransfer.study.workers.rows import Schemas
from metatransfer.study.workers.worker import Worker

IDLE_SECONDS = 60.0
"""An actor without work is released after this long, and so is the demand for more."""
_TICK_SECONDS = 0.25
_NOTICE_SECONDS = 20.0
_CLOSE_SECONDS = 10.0
_MAX_FAILED_STARTS = 8
_STALLED_CHECKS = 4
"""A stall is counted in checks and not in seconds, so a driver that was held up kills no actor."""
_OFFERS = {device: Offer(device) for device in DEVICES}

cloudpickle.register_pickle_by_value(actor)


@dataclass
class _ActorInfo:
    """Describes an actor. If its GPU does not work, it `holds_gpu` and its `device` is `cpu`."""

    handle: Any
    device: str
    holds_gpu: bool
    node_id: str = ""
    has_started: bool = False


class Watchdog:
    """Tells a hung actor from a slow one, by its heartbeats. It may stall for `timeout` seconds."""

    def __init__(self, actor: Any, batch: Batch, patience: float, now: float) -> None:
        self._actor = actor
        # A task that never reports progress still gets the time that its cost estimate asks for.
        run_seconds = max(job.cost.seconds + job.cost.preparation_seconds for job in batch)
        backoff = 2 ** min(len(batch[0].failures), 3)
        self.timeout = (patience + 3 * run_seconds) * backoff
        self._next_check = now + self.timeout / _STALLED_CHECKS
        self._request: Any = None
        self._heartbeats = -1
        self._stalled_checks = 0

    def check(self, now: float) -> Failure | None:
        """Return a failure if the actor has hung. This never waits for the actor."""
        if now < self._next_check:
            return None
        previous = self._heartbeats
        if self._request is not None and ray.wait([self._request], timeout=0)[0]:
            with suppress(RayError):
                self._heartbeats = ray.get(self._request)
            self._request = None
        self._stalled_checks = self._stalled_checks + 1 if self._heartbeats == previous else 0
        if self._stalled_checks >= _STALLED_CHECKS:
            detail = f"it made no progress for {self.timeout:.0f} s. --patience sets the limit."
            return Failure("A worker hung", f"A worker hung: {detail}", "lost")
        if self._request is None:  # an answer that comes late still counts
            self._request = self._actor.heartbeat_count.remote()
        self._next_check = now + self.timeout / _STALLED_CHECKS
        return None


class ActorPool:
    """Runs batches on actors, and retries nothing. The batch of a dead or hung actor fails."""

    def __init__(self, cluster: Cluster, schemas: Schemas, say: Callable[[str], None]) -> None:
        self._room = 1
        self._started: Counter[str] = Counter()
        """This counts the actors that are idle or at work, by device."""
        self.hardware: list[dict[str, Value]] = []
        self._cluster, self._schemas, self._say = cluster, schemas, say
        self._placement = cluster.placement
        self._actor_class: Any = ray.remote(actor.Actor)
        self._code = ray.put(actor.Code.at(Path(metatransfer.__file__).parent))
        self._worker_numbers = itertools.count()
        self._actors: dict[int, _ActorInfo] = {}
        # These two are keyed by the pending Ray call. A batch has a watchdog and a count of runs.
        self._starting: dict[Any, int] = {}
        self._running: dict[Any, tuple[int, Watchdog, int]] = {}
        self._idle_since: dict[int, float] = {}
        self._refused: Counter[str] = Counter()
        """Refused actors stay alive and keep their resources, so that Ray puts no other there."""
        self._departed: list[int] = []
        self._failed_starts = 0
        self._start_error = ""
        now = time.monotonic()
        self._last_with_worker = self._last_tick = now
        self._last_with_backlog = dict.fromkeys(DEVICES, now)
        self._last_without_backlog = dict.fromkeys(DEVICES, now)
        self._cpu_limit = 0

    @property
    def size(self) -> int:
        return max(1, self._room, self._started.total())

    def counts(self) -> Counter[str]:
        return +self._started

    def offer(self, worker: int) -> Offer:
        return _OFFERS[self._actors[worker].device]

    def idle(self) -> list[int]:
        """Return the idle actors. The longest idle come last, so that spare ones get released."""
        return list(reversed(self._idle_since))

    def submit(self, worker: int, batch: Batch) -> None:
        del self._idle_since[worker]
        handle = self._actors[worker].handle
        watchdog = Watchdog(handle, batch, self._placement.patience, time.monotonic())
        call = handle.run.remote([(job.spec, job.replicates) for job in batch], watchdog.timeout)
        self._running[call] = worker, watchdog, count_runs(batch)

    def wait(self, backlog: Mapping[str, int], block: bool) -> CompletedBatches:
        self._resize(backlog)
        ready = _ready_calls([*self._running, *self._starting], block)
        completed = [self._collect(call) for call in ready if call in self._running]
        for call in ready:
            if call in self._starting:
                self._admit(call)
                if backlog.get("cuda"):
                    # The actor may have taken a GPU's core, even on a node that is not known yet.
                    self._cluster.refresh(force=not self._cluster.gpu_capacity)
                    self._serve_gpus(backlog["cuda"])
        now = time.monotonic()
        if now - self._last_tick >= _TICK_SECONDS:
            self._last_tick = now
            completed += self._drop_hung(now)
            self._check_has_workers(now)
        return completed

    def finished(self) -> CompletedBatches:
        return [self._collect(call) for call in _ready_calls(list(self._running), block=False)]

    def departed(self) -> list[int]:
        departed, self._departed = self._departed, []
        return departed

    def close(self) -> None:
        """Kill the actors, and wait until Ray has seen them end."""
        handles = [info.handle for info in self._actors.values() if info.has_started]
        for worker in list(self._actors):
            self._drop(worker)
        calls = [handle.heartbeat_count.remote() for handle in handles]
        ray.wait(calls, num_returns=len(calls), timeout=_CLOSE_SECONDS)

    def _count(self, workers: Iterable[int]) -> Counter[str]:
        return Counter(self._actors[worker].device for worker in workers)

    def _resize(self, backlog: Mapping[str, int]) -> None:
        now = time.monotonic()
        self._cluster.refresh()
        for device in DEVICES:
            times = self._last_with_backlog if backlog.get(device) else self._last_without_backlog
            times[device] = now
        self._release(now)
        gpu_workers, refused = self._serve_gpus(backlog.get("cuda", 0)), self._refused.total()
        started, starting = self.counts(), self._count(self._starting.values())
        cpu_backlog = backlog.get("cpu", 0)
        for _ in range(min(cpu_backlog, self._cpu_limit - started["cpu"]) - starting["cpu"]):
            self._spawn("cpu")
        if cpu_backlog and not (self._cpu_limit or started["cpu"]) and self._idle_since:
            self._drop(next(iter(self._idle_since)))  # a GPU worker, which has the only core
        self._room = min(gpu_workers + self._cpu_limit, self._cluster.capacity - refused)

    def _serve_gpus(self, backlog: int) -> int:
        """Ask for GPU workers, and leave the others what remains. Return how many are asked for."""
        now = time.monotonic()
        waited = {device: now - since for device, since in self._last_without_backlog.items()}
        started, starting = self.counts()["cuda"], self._count(self._starting.values())["cuda"]
        infos = self._actors.values() if backlog else ()
        fallen_back = sum(info.holds_gpu and info.device == "cpu" for info in infos)
        limit = self._cluster.gpu_limit(waited["cuda"], self._refused["cuda"] + fallen_back)
        wanted = max(starting, min(backlog, limit - started))
        for _ in range(wanted - starting):
            self._spawn("cuda")
        refused = self._refused.total()
        self._cpu_limit = self._cluster.cpu_limit(waited["cpu"], refused, started + wanted)
        for worker in list(self._idle_since) if wanted else ():
            if self._is_in_the_way(worker):
                self._drop(worker)
        return started + wanted

    def _release(self, now: float) -> None:
        """Drop the actors that have had no work for long."""
        while now - next(iter(self._idle_since.values()), now) > IDLE_SECONDS:
            self._drop(next(iter(self._idle_since)))
        for call, worker in list(self._starting.items()):
            if now - self._last_with_backlog[self._actors[worker].device] > IDLE_SECONDS:
                del self._starting[call]
                self._drop(worker)

    def _spawn(self, device: str) -> None:
        worker = next(self._worker_numbers)
        fraction = self._placement.gpu_fraction if device == "cuda" else 1.0
        schemas, cores = self._schemas, self._cluster.cores
        make = partial(Worker, schemas=schemas, fraction=fraction, cores=cores, keeps_output=True)
        resources = self._cluster.resources(device)
        handle = self._actor_class.options(max_concurrency=2, **resources).remote()
        self._actors[worker] = _ActorInfo(handle, device, holds_gpu=device == "cuda")
        may_fall_back = self._placement.device == "auto"
        call = handle.start.remote(self._code, cloudpickle.dumps(make), may_fall_back)
        self._starting[call] = worker

    def _admit(self, call: Any) -> None:
        """Take the result of an actor's `start`: it died, was refused, or is ready for work."""
        worker = self._starting.pop(call)
        info = self._actors[worker]
        try:
            info.node_id, info.device, hardware, fault = ray.get(call)
        except RayError as error:
            self._drop(worker)
            self._failed_starts += 1
            is_hopeless = self._failed_starts >= _MAX_FAILED_STARTS
            self._report_failed_start(info.device, f"died as it started: {error}", is_hopeless)
            return
        if not hardware:
            self._refuse(info.device, fault)
            return
        if fault:
            self._say(f"The CPU is used in place of a GPU {fault}")
        if hardware not in self.hardware:
            self.hardware.append(hardware)
        info.has_started = True
        self._started[info.device] += 1
        self._idle_since[worker] = time.monotonic()

    def _refuse(self, device: str, fault: str) -> None:
        self._refused[device] += 1
        self._cluster.refresh(force=True)
        capacity, refused = self._cluster.capacity, self._refused.total()
        if device == "cuda" == self._placement.device:
            capacity, refused = self._cluster.gpu_capacity, self._refused[device]
        is_hopeless = refused >= min(capacity, self.size + _MAX_FAILED_STARTS)
        self._report_failed_start(device, f"was refused {fault}", is_hopeless)

    def _report_failed_start(self, device: str, reason: str, is_hopeless: bool) -> None:
        """Tell of an actor that did not start. Raise only if no working one is to be expected."""
        self._start_error = f"A {'GPU' if device == 'cuda' else 'CPU'} worker {reason}"
        is_required = device == self._placement.device
        working = [kind for kind in self.hardware if kind["device"] == device or not is_required]
        if is_hopeless and not working:
            raise InputError(self._start_error)
        self._say(self._start_error)

    def _collect(self, call: Any) -> tuple[int, BatchResult]:
        """Take the result of an actor's `run`, and make the actor idle if it is still of use."""
        worker, _, runs = self._running.pop(call)
        try:
            outcome = ray.get(call)
            is_broken = bool(outcome.failure and outcome.failure.cause == "lost")
        except RayError as error:
            outcome = BatchResult(failed=runs, failure=self._failure_of(error, worker))
            is_broken = True
        if is_broken or self._is_in_the_way(worker):
            self._drop(worker)
        else:
            self._idle_since[worker] = time.monotonic()
        return worker, outcome

    def _failure_of(self, error: RayError, worker: int) -> Failure:
        """Blame the machine for an actor's end, unless its runs took all of a node's memory."""
        if isinstance(error, OutOfMemoryError):
            return Failure("It took all of its node's memory", str(error), "died")
        is_gone = isinstance(error, ActorUnavailableError) or getattr(error, "preempted", False)
        is_gone = is_gone or not self._cluster.has_node(self._actors[worker].node_id)
        summary = "A worker's node went away" if is_gone else "A worker died"
        return Failure(summary, f"{summary}: {error}", "lost")

    def _is_in_the_way(self, worker: int) -> bool:
        """Return whether an actor without a GPU has a core that a GPU's actor is waiting for."""
        info = self._actors[worker]
        if info.holds_gpu or not any(self._actors[w].holds_gpu for w in self._starting.values()):
            return False
        nodes = [other.node_id for other in self._actors.values() if not other.holds_gpu]
        is_crowded = nodes.count(info.node_id) > self._cluster.spare_places(info.node_id)
        return is_crowded or sum(map(bool, nodes)) > self._cpu_limit

    def _drop_hung(self, now: float) -> CompletedBatches:
        failed: CompletedBatches = []
        for call, (worker, watchdog, runs) in list(self._running.items()):
            if failure := watchdog.check(now):
                del self._running[call]
                self._drop(worker)
                failed.append((worker, BatchResult(failed=runs, failure=failure)))
        return failed

    def _check_has_workers(self, now: float) -> None:
        # An idle worker is of no use to work that waits for another device.
        if self._running or (self._idle_since and not self._starting):
            self._last_with_worker = now
        elif now - self._last_with_worker > self._placement.wait:
            shortfall = self._describe_shortfall()
            raise InputError(
                f"No worker for {self._placement.wait:g} s: {shortfall}. Finished work is saved, "
                f"and --wait sets the deadline. {self._start_error}".strip()
            )
        elif now - self._last_with_worker > _NOTICE_SECONDS:
            self._say(f"Waiting for workers: {self._describe_shortfall()}.")

    def _describe_shortfall(self) -> str:
        [(device, count)] = self._count(self._starting.values()).most_common(1) or [("cpu", 1)]
        return self._cluster.describe_shortfall(count, device)

    def _drop(self, worker: int) -> None:
        self._idle_since.pop(worker, None)
        self._departed.append(worker)
        info = self._actors.pop(worker)
        self._started[info.device] -= info.has_started
        ray.kill(info.handle)


def _ready_calls(calls: list[Any], block: bool) -> list[Any]:
    if not calls:
        return []
    if not block:
        return ray.wait(calls, num_returns=len(calls), timeout=0)[0]
    # A wait costs time for each call, so a large pool collects several batches at once.
    return ray.wait(calls, num_returns=1 + len(calls) // 50, timeout=_TICK_SECONDS)[0]
