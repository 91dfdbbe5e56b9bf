"""This module connects to a Ray cluster, and decides how many workers to ask of it."""

import logging
import math
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import ray

from metatransfer.errors import InputError
from metatransfer.study.workers.placement import Placement
from metatransfer.study.workers.ray import compat
from metatransfer.study.workers.ray.local_cluster import private_ray

GROWTH_SECONDS = 10.0
"""Once work has waited this long, more workers are asked for than the cluster has room for."""
_REFRESH_SECONDS = 1.0


class Cluster:
    """Knows the resources of a cluster's nodes, as of the last `refresh`.

    Attributes:
        cores: How many cores each worker has.
        capacity, gpu_capacity: How many workers the nodes have room for, in all and with a GPU.
    """

    def __init__(self, placement: Placement, can_grow: bool) -> None:
        self.placement, self.cores = placement, placement.cores or 1
        self._can_grow = can_grow
        self.refresh(force=True)

    def refresh(self, force: bool = False) -> None:
        """Read the nodes' resources again, at most once a second unless forced."""
        if not force and time.monotonic() < self._next_refresh:
            return
        workers_per_gpu = math.floor(1 / self.placement.gpu_fraction + 1e-9)
        self.capacity = self.gpu_capacity = 0
        self._spare_places: dict[str, int] = {}
        for node in (node for node in ray.nodes() if node["Alive"]):
            places = int(node["Resources"].get("CPU", 0) // self.cores)
            with_gpu = min(places, int(workers_per_gpu * node["Resources"].get("GPU", 0)))
            self.capacity += places
            self.gpu_capacity += with_gpu
            self._spare_places[node["NodeID"]] = places - with_gpu
        self._next_refresh: float = time.monotonic() + _REFRESH_SECONDS

    def spare_places(self, node_id: str) -> float:
        """Return how many workers a node has room for, beside those of its GPUs."""
        return self._spare_places.get(node_id, math.inf)

    def resources(self, device: str) -> dict[str, float]:
        """Return the resources that one worker asks Ray for."""
        gpus = self.placement.gpu_fraction if device == "cuda" else 0
        return {"num_cpus": self.cores, "num_gpus": gpus}

    def gpu_limit(self, backlog_seconds: float, unusable: int) -> int:
        """Return how many GPU workers to ask for, when work has waited for `backlog_seconds`."""
        places, is_required = max(0, self.gpu_capacity - unusable), self.placement.device == "cuda"
        if workers := self.placement.workers:
            return workers if is_required and self._can_grow else min(workers, places)
        return max(int(is_required), self._add_demand(places, backlog_seconds))

    def cpu_limit(self, backlog_seconds: float, unusable: int, gpu_workers: int) -> int:
        """Return how many CPU workers to ask for. Beside GPU workers they make no cluster grow."""
        places = self.placement.workers or max(0, self.capacity - unusable)
        if gpu_workers:
            return max(0, places - min(gpu_workers, max(1, self.gpu_capacity)))
        return self.placement.workers or max(1, self._add_demand(places, backlog_seconds))

    def _add_demand(self, places: int, backlog_seconds: float) -> int:
        """Ask for more than there is room for, if work waits. An autoscaler then adds nodes."""
        return 2 * places if self._can_grow and backlog_seconds >= GROWTH_SECONDS else places

    def describe_shortfall(self, workers: int, device: str) -> str:
        totals, free = ray.cluster_resources(), ray.available_resources()
        gpus = {"GPU": self.placement.gpu_fraction} if device == "cuda" else {}
        kinds = {**gpus, "CPU": self.cores}
        needs = " and ".join(f"{amount:g} {kind}" for kind, amount in kinds.items())
        has = " and ".join(f"{free.get(k, 0):g} of {totals.get(k, 0):g} {k}s" for k in kinds)
        return f"wanted {workers} with {needs} each, and the cluster has {has} available"

    @staticmethod
    def has_node(node_id: str) -> bool:
        return any(node["Alive"] and node["NodeID"] == node_id for node in ray.nodes())


@contextmanager
def connected(placement: Placement, say: Callable[[str], None]) -> Iterator[Cluster]:
    """Use this process's Ray if it has one, else join the named one, else start a private one."""
    is_private = not ray.is_initialized() and not placement.cluster
    with ExitStack() as stack:
        with _keeping_sigterm():
            if is_private:
                cpus = placement.workers and placement.workers * (placement.cores or 1)
                gpus = 0 if placement.device == "cpu" else None
                stack.enter_context(private_ray(cpus, gpus, say))
            elif not ray.is_initialized():
                stack.callback(ray.shutdown)
                _join(str(placement.cluster))
        cluster = Cluster(placement, can_grow=not is_private)
        workers = placement.workers or 1
        if is_private and workers > cluster.capacity:
            raise InputError(f"Too few cores here: {cluster.describe_shortfall(workers, 'cpu')}.")
        yield cluster


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Restore the SIGTERM handler, which Ray replaces when it starts."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _join(address: str) -> None:
    try:
        target = urlsplit(address if "//" in address else f"//{address}")
        if target.scheme.startswith("http"):
            raise ValueError("that is its dashboard. Give HOST:6379, or use `ray job submit`")
        if address == "local":
            raise ValueError("leave out --address to get a private Ray on this machine")
        if target.port:
            # Ray itself tries a closed port for many minutes.
            socket.create_connection((target.hostname, target.port), timeout=10).close()
        with compat.without_uv_hook():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
