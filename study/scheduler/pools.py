"""The pool of workers is chosen here: this process alone, or Ray actors."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial

from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.workers.allowance import usable_cores
from metatransfer.study.workers.messages import DEVICES
from metatransfer.study.workers.placement import Placement
from metatransfer.study.workers.pool import LocalPool, Pool
from metatransfer.study.workers.rows import Schemas
from metatransfer.study.workers.starting_pool import StartingPool
from metatransfer.study.workers.worker import Worker


def runs_here(placement: Placement) -> bool:
    """Return whether all workers will be on this machine."""
    ray = sys.modules.get("ray")
    return placement.workers == 0 or not (placement.cluster or (ray and ray.is_initialized()))


def with_spare_cores(placement: Placement, runs: float) -> Placement:
    """Share this machine's cores among `runs`, if those are fewer and the user has not chosen."""
    if placement.cores or placement.workers or not runs_here(placement):
        return placement
    actors = 1 if placement.workers == 0 else min(max(1, runs), usable_cores())
    return replace(placement, cores=usable_cores() // int(actors))


def open_pool(
    placement: Placement, scheduler: Scheduler, say: Callable[[str], None]
) -> AbstractContextManager[Pool]:
    schemas, cores = scheduler.schemas, placement.cores or 1
    if placement.workers == 0:
        devices = ["cpu"] if placement.device == "cpu" else DEVICES
        return closing(LocalPool([Worker(device, schemas, cores=cores) for device in devices]))
    open_actors = partial(_open_actors, placement, schemas, say)
    is_default = not placement.workers and placement.device == "cpu" and cores <= usable_cores()
    if not (is_default and runs_here(placement)):
        return open_actors()
    local = LocalPool([Worker("cpu", schemas, cores=cores)])
    return closing(StartingPool(local, open_actors, lambda: scheduler.runs_left))


@contextmanager
def _open_actors(
    placement: Placement, schemas: Schemas, say: Callable[[str], None]
) -> Iterator[Pool]:
    from metatransfer.study.workers.ray.cluster import connected
    from metatransfer.study.workers.ray.pool import ActorPool

    with connected(placement, say) as cluster, closing(ActorPool(cluster, schemas, say)) as pool:
        yield pool
