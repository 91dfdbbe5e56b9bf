"""A pool of long-lived Ray actors grows and shrinks with the cluster and the backlog.

The waiting times and counts were chosen by hand.
"""

import itertools
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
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
from metatransfer.study.workers.messages import Batch, BatchResult, count_runs
from metatransfer.study.workers.placement import Kind
from metatransfer.study.workers.pool import CompletedBatches, Offer
from metatransfer.study.workers.ray import actor
from metatransfer.study.workers.ray.cluster import Cluster, Room
from metatransfer.study.workers.rows import Schemas
from metatransfer.study.workers.worker import Worker
from metatransfer.tasks.core.gpus import NO_GRAPHS

IDLE_SECONDS = 60.0
"""An actor without work is released after this long, and so is the demand for more."""
GROWTH_SECONDS = 10.0
"""Once work has waited this long, more workers are asked for than the cluster has room for."""
_YIELD_SECONDS = 1.0
"""An actor without work leaves its room to smaller kinds after this long."""
_TICK_SECONDS = 0.25
_NOTICE_SECONDS = 20.0
_CLOSE_SECONDS = 10.0
_MAX_FAILED_STARTS = 8
_STALLED_CHECKS = 4
"""A stall is counted in checks and not in seconds, so a driver that was held up kills no actor."""

cloudpickle.register_pickle_by_value(actor)


@dataclass
class _ActorInfo:
    """Describes an actor that is starting, idle, at work or refused."""

    handle: Any
    kind: Kind
    node_id: str = ""
    has_started: bool = False
    is_in_the_way: bool = False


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
        self._refused: list[_ActorInfo] = []
        """Refused actors stay alive and keep their resources, so that Ray puts no other there."""
        self._departed: list[int] = []
        self._variables = {name: os.environ[name] for name in {NO_GRAPHS} & os.environ.keys()}
        self._failed_starts = 0
        self._start_error = ""
        now = time.monotonic()
        self._last_with_worker = self._last_tick = now
        self._next_resize = now
        self._last_with_backlog: dict[Kind, float] = {}
        self._backlog_since: dict[Kind, float] = {}

    @property
    def size(self) -> int:
        return max(1, self._room, self._started.total())

    def counts(self) -> Counter[str]:
        return +self._started

    def offer(self, worker: int) -> Offer:
        kind = self._actors[worker].kind
        return Offer(kind.device, request=kind.request)

    def idle(self) -> list[int]:
        """Return the idle actors. The longest idle come last, so that spare ones get released."""
        return list(reversed(self._idle_since))

    def submit(self, worker: int, batch: Batch) -> None:
        del self._idle_since[worker]
        handle = self._actors[worker].handle
        watchdog = Watchdog(handle, batch, self._placement.patience, time.monotonic())
        call = handle.run.remote([(job.spec, job.replicates) for job in batch], watchdog.timeout)
        self._running[call] = worker, watchdog, count_runs(batch)

    def wait(self, backlog: Mapping[Kind, int], block: bool) -> CompletedBatches:
        backlog, now = dict(backlog), time.monotonic()
        self._last_with_backlog |= dict.fromkeys(backlog, now)
        self._backlog_since = {kind: self._backlog_since.get(kind, now) for kind in backlog}
        if now >= self._next_resize or not self._running:
            self._resize(backlog)
        ready = _ready_calls([*self._running, *self._starting], block)
        completed = [self._collect(call) for call in ready if call in self._running]
        if started := [call for call in ready if call in self._starting]:
            for call in started:
                if backlog.get(kind := self._actors[self._starting[call]].kind):
                    backlog[kind] -= 1
                self._admit(call)
            if len(backlog) > 1:
                # An actor may have taken a larger one's room, even on a node that is not known yet.
                self._cluster.refresh(force=True)
                self._resize(backlog)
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

    def _resize(self, backlog: Mapping[Kind, int]) -> None:
        """Ask for the actors that `_share_out` wants, and drop those that are not needed."""
        now = time.monotonic()
        self._next_resize = now + _TICK_SECONDS
        self._cluster.refresh()
        starting = defaultdict(list)
        for call, worker in self._starting.items():
            starting[self._actors[worker].kind].append(call)
        demand = dict(backlog)
        for kind, calls in starting.items():
            if self._keeps_room(now - self._last_with_backlog[kind]):
                demand[kind] = max(demand.get(kind, 0), len(calls))
        wanted = self._share_out(demand, now)
        for worker, since in list(self._idle_since.items()):
            if self._actors[worker].is_in_the_way or now - since > IDLE_SECONDS:
                self._drop(worker)
        for kind, calls in starting.items():
            is_stale = now - self._last_with_backlog[kind] > IDLE_SECONDS
            if is_stale or wanted.total() > wanted[kind]:
                for call in calls[0 if is_stale else wanted[kind] :]:
                    self._drop(self._starting.pop(call))
        lacking = (kind for kind in wanted for _ in range(wanted[kind] - len(starting[kind])))
        for kind in lacking:
            if len(self._actors) - len(self._refused) < (self._placement.workers or math.inf):
                self._spawn(kind)
        usable = self._cluster.capacity(Kind()) - len(self._refused)
        self._room = min(usable, self._placement.workers or usable)

    def _keeps_room(self, idle_seconds: float) -> bool:
        """Return whether an actor without work still counts as wanted."""
        return bool(self._running or self._starting) and idle_seconds < _YIELD_SECONDS

    def _share_out(self, demand: Mapping[Kind, int], now: float) -> Counter[Kind]:
        """Fit the actors onto the nodes, and return how many more of each kind to ask for.

        The largest kind goes first, since it would never find room beside ever new small ones. An
        actor for which no room is left `is_in_the_way`, and goes once its batch has ended.
        """
        size, room = self._placement.size, Room(self._cluster.nodes)
        places: float = self._placement.workers or math.inf
        for info in self._refused:
            room.take(size(info.kind), 1, info.node_id)
        in_use: defaultdict[Kind, list[_ActorInfo]] = defaultdict(list)
        spare: list[_ActorInfo] = []
        for worker, info in self._actors.items():
            if info.has_started:
                since = self._idle_since.get(worker)
                is_used = since is None or self._keeps_room(now - since)
                is_used = is_used or info.kind in demand
                (in_use[info.kind] if is_used else spare).append(info)

        def keep(infos: list[_ActorInfo]) -> None:
            nonlocal places
            for info in infos:
                info.is_in_the_way = not (places and room.take(size(info.kind), 1, info.node_id))
                places -= not info.is_in_the_way

        wanted: Counter[Kind] = Counter()
        kinds = sorted({*demand, *in_use}, key=lambda kind: (size(kind), str(kind)), reverse=True)
        for kind in kinds:
            keep(in_use[kind])
            wanted[kind] = room.take(size(kind), min(places, demand.get(kind, 0)))
            places -= wanted[kind]
        for kind in filter(demand.get, kinds):
            if kind == Kind() and (self._started["cuda"] or wanted[Kind("cuda")]):
                break  # Beside GPU workers, those on cores make no cluster of GPUs grow.
            usable = self._cluster.capacity(kind) - sum(info.kind == kind for info in self._refused)
            more = min(places, demand[kind] - wanted[kind], self._excess(kind, usable, now))
            wanted[kind], places = wanted[kind] + int(more), places - more
            if usable > 0:  # Smaller actors that wait would take the room that is made for these.
                break
        keep(spare)
        return wanted

    def _excess(self, kind: Kind, usable: int, now: float) -> float:
        """Return how many actors to ask for beyond the room. An autoscaler then adds nodes."""
        if not self._cluster.can_grow:
            if not self._cluster.capacity(kind):
                shortfall = self._cluster.describe_shortfall(1, kind)
                raise InputError(f"This machine is too small: {shortfall}.")
            return 0
        if self._placement.workers:
            return math.inf
        if usable <= 0:
            return 1
        return usable if now - self._backlog_since.get(kind, now) >= GROWTH_SECONDS else 0

    def _spawn(self, kind: Kind) -> None:
        worker, (gpus, cores, memory) = next(self._worker_numbers), self._placement.size(kind)
        schemas, fraction = self._schemas, min(gpus or 1.0, 1.0)
        make = partial(Worker, schemas=schemas, fraction=fraction, cores=cores, keeps_output=True)
        handle = self._actor_class.options(
            max_concurrency=2, num_cpus=cores, num_gpus=gpus, memory=memory or None
        ).remote()
        self._actors[worker], threads = _ActorInfo(handle, kind), kind.request.cores or 1
        call = handle.start.remote(self._code, cloudpickle.dumps(make), threads, self._variables)
        self._starting[call] = worker

    def _admit(self, call: Any) -> None:
        """Take the result of an actor's `start`: it died, was refused, or is ready for work."""
        worker = self._starting.pop(call)
        info = self._actors[worker]
        try:
            info.node_id, hardware, fault = ray.get(call)
        except RayError as error:
            self._drop(worker)
            self._failed_starts += 1
            is_hopeless = self._failed_starts >= _MAX_FAILED_STARTS
            self._report_failed_start(info.kind, f"died as it started: {error}", is_hopeless)
            return
        if not hardware:
            self._refuse(info, fault)
            return
        if hardware not in self.hardware:
            self.hardware.append(hardware)
        info.has_started = True
        self._started[info.kind.device] += 1
        self._idle_since[worker] = time.monotonic()

    def _refuse(self, info: _ActorInfo, fault: str) -> None:
        self._refused.append(info)
        self._cluster.refresh(force=True)
        kind = info.kind
        refused = sum(kind.device in ("cpu", other.kind.device) for other in self._refused)
        is_hopeless = refused >= min(self._cluster.capacity(kind), self.size + _MAX_FAILED_STARTS)
        self._report_failed_start(info.kind, f"was refused {fault}", is_hopeless)

    def _report_failed_start(self, kind: Kind, reason: str, is_hopeless: bool) -> None:
        """Tell of an actor that did not start. Raise only if no working one is to be expected."""
        device = kind.device
        self._start_error = f"A {'GPU' if device == 'cuda' else 'CPU'} worker {reason}"
        is_required = device in ("cuda", self._placement.device)
        working = [each for each in self.hardware if each["device"] == device or not is_required]
        if is_hopeless and not working:
            raise InputError(self._start_error)
        self._say(self._start_error)

    def _collect(self, call: Any) -> tuple[int, BatchResult]:
        """Take the result of an actor's `run`, and make the actor idle if it is still of use."""
        worker, _, runs = self._running.pop(call)
        try:
            outcome = ray.get(call)
            is_broken = bool(outcome.failure and outcome.failure.cause == "lost")
            if outcome.is_spoilt:
                is_broken, self._variables[NO_GRAPHS] = True, "1"
        except RayError as error:
            outcome = BatchResult(failed=runs, failure=self._failure_of(error, worker))
            is_broken = True
        if is_broken or self._actors[worker].is_in_the_way:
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

    def _drop_hung(self, now: float) -> CompletedBatches:
        failed: CompletedBatches = []
        for call, (worker, watchdog, runs) in list(self._running.items()):
            if failure := watchdog.check(now):
                del self._running[call]
                self._drop(worker)
                failed.append((worker, BatchResult(failed=runs, failure=failure)))
        return failed

    def _check_has_workers(self, now: float) -> None:
        # An idle worker is of no use to work that waits for another kind.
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
        kinds = Counter(self._actors[worker].kind for worker in self._starting.values())
        [(kind, count)] = kinds.most_common(1) or [(Kind(), 1)]
        return self._cluster.describe_shortfall(count, kind)

    def _drop(self, worker: int) -> None:
        self._idle_since.pop(worker, None)
        self._departed.append(worker)
        info = self._actors.pop(worker)
        self._next_resize = 0.0
        self._started[info.kind.device] -= info.has_started
        ray.kill(info.handle)


def _ready_calls(calls: list[Any], block: bool) -> list[Any]:
    if not calls:
        return []
    if not block:
        return ray.wait(calls, num_returns=len(calls), timeout=0)[0]
    # A wait costs time for each call, so a large pool collects several batches at once.
    return ray.wait(calls, num_returns=1 + len(calls) // 50, timeout=_TICK_SECONDS)[0]
