"""A placement says where a study runs. It changes no id, and is never part of a study file."""

import math
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import NamedTuple

from metatransfer.errors import InputError
from metatransfer.tasks.core.cost import NO_REQUEST, Resources
from metatransfer.tasks.core.gpus import gpu_fault, has_nvidia_driver

WAIT_SECONDS = 900.0
PATIENCE_SECONDS = 300.0
_MAX_ACTORS_A_GPU, _GPU_BYTES_AN_ACTOR, _HOST_BYTES_AN_ACTOR = 16, 3_500_000_000, 2 * 10**9
_SMALL_GPU_BYTES = 16 * 10**9
"""A cluster's GPUs are taken to have this much memory. These four numbers were chosen by hand."""
IN_TERMINAL = ContextVar("IN_TERMINAL", default=False)
"""This says whether a command was typed in a terminal, and not called from Python."""


class Kind(NamedTuple):
    """A worker computes on one device, and only the runs that have made one request."""

    device: str = "cpu"
    request: Resources = NO_REQUEST


class Size(NamedTuple):
    """A worker holds, or a node has, this many GPUs, cores and bytes. GPUs weigh most in a sort."""

    gpus: float
    cores: int
    memory: int


@dataclass(frozen=True)
class Placement:
    """Holds the options of `run` that say where to compute. `metatransfer.run` describes them.

    Attributes:
        requests: What the study's tasks ask for, as far as that is known before it runs.
        is_mixed: Whether some cells compute on cores while others compute on GPUs.
        gpu_run_bytes: The forecast memory of the largest run on a GPU.
    """

    workers: int | None = None
    address: str | None = None
    device: str = "auto"
    gpu_fraction: float | None = None
    wait: float = WAIT_SECONDS
    patience: float = PATIENCE_SECONDS
    cores: int | None = None
    debug: bool = False
    requests: frozenset[Resources] = frozenset()
    is_mixed: bool = False
    gpu_run_bytes: int = 0

    def __post_init__(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise InputError(f"--device must be one of auto, cpu, cuda, not {self.device!r}.")
        if self.workers is not None and not 0 <= self.workers <= 10_000:
            raise InputError(f"--workers must be between 0 and 10,000, not {self.workers}.")
        if self.cores is not None and not 1 <= self.cores <= 1024:
            raise InputError(f"--cores must be between 1 and 1,024, not {self.cores}.")
        if self.debug:
            if self.workers or self.address:
                other = "--address" if self.address else f"--workers {self.workers}"
                raise InputError(f"--pdb computes in this process, so it cannot go with {other}.")
            object.__setattr__(self, "workers", 0)
        if self.workers == 0 and self.address:
            raise InputError("--workers 0 runs without Ray, so it cannot go with --address.")
        if self.gpu_fraction is not None and not 0.01 <= self.gpu_fraction <= 1:
            raise InputError(f"--gpu-fraction must be from 0.01 to 1, not {self.gpu_fraction}.")
        if (self.gpu_fraction or 1) < 1 and self.device == "cpu":
            raise InputError("--gpu-fraction cannot go with --device cpu.")
        for name in ("wait", "patience"):
            if not getattr(self, name) > 0:
                raise InputError(f"--{name} must be a number of seconds above 0.")

    @property
    def cluster(self) -> str | None:
        """Return the Ray to join: the one that is named, or the one whose job this process is."""
        in_job = self.workers != 0 and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        return self.address or (os.environ.get("RAY_ADDRESS", "auto") if in_job else None)

    def overrule(self, request: Resources | None) -> Resources:
        """Return a task's request, with the options that the user has given in its place."""
        if request is None:
            return NO_REQUEST
        gpu = request.gpu and (self.gpu_fraction if (self.gpu_fraction or 1) < 1 else request.gpu)
        gpu = None if self.device == "cpu" else gpu or None
        return Resources(self.cores or request.cores, request.memory, gpu)

    def size(self, kind: Kind) -> Size:
        """Return what a worker holds. The options fill in what its request leaves open."""
        cores, memory, gpu = kind.request
        gpus = (gpu or self.gpu_fraction or 1) if kind.device == "cuda" else 0
        return Size(gpus, cores or self.cores or 1, memory or 0)

    def sharing_gpus(self, nodes: Iterable[Size], gpu_bytes: int | None) -> "Placement":
        """Unless the user has chosen, give a GPU an actor for each core that can prepare its work.

        One core cannot keep a GPU busy, and processes, unlike threads, share out Python's part too.
        """
        if self.gpu_fraction or self.device == "cpu":
            return self
        with_gpus = [node for node in nodes if node.gpus]
        needed = _GPU_BYTES_AN_ACTOR + 4 * self.gpu_run_bytes  # PyTorch needs more than a kernel.
        limits = [_MAX_ACTORS_A_GPU, (gpu_bytes or _SMALL_GPU_BYTES) // needed]
        for gpus, cores, memory in with_gpus:
            actors = min(cores / (self.cores or 1), memory / _HOST_BYTES_AN_ACTOR)
            limits.append(math.ceil(actors / gpus / (1 + self.is_mixed)))
        if self.workers:  # Few workers are spread over all GPUs.
            gpus = sum(node.gpus for node in with_gpus) or self.workers
            limits.append(math.ceil(self.workers / gpus / (1 + self.is_mixed)))
        return replace(self, gpu_fraction=1 / max(1, min(limits)))

    def on_this_machine(self, say: Callable[[str], None]) -> "Placement":
        """Replace the device `auto` with `cpu`, unless this machine has a GPU that works."""
        if self.device == "cpu":
            return self
        fault = gpu_fault() if has_nvidia_driver() else ""
        if fault is None:
            return self
        if self.device == "cuda":
            raise InputError(f"--device cuda: {fault or 'PyTorch finds no usable GPU here'}.")
        if fault:
            say(f"The CPU is used in place of the GPU: {fault}.")
        return replace(self, device="cpu", gpu_fraction=None)
