"""Where to run. It changes no id, and is never part of a study file."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from metatransfer.errors import InputError
from metatransfer.tasks.core.gpus import gpu_fault, has_nvidia_driver

DEVICES = ("auto", "cpu", "cuda")
WAIT_SECONDS = 900.0
PATIENCE_SECONDS = 300.0


@dataclass(frozen=True)
class Placement:
    """The options of `run` that say where to compute. Its docstring describes them."""

    workers: int | None = None
    address: str | None = None
    device: str = "auto"
    gpu_fraction: float = 1.0
    wait: float = WAIT_SECONDS
    patience: float = PATIENCE_SECONDS
    cores: int | None = None

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise InputError(f"--device must be one of {', '.join(DEVICES)}, not {self.device!r}.")
        if self.workers is not None and not 0 <= self.workers <= 10_000:
            raise InputError(f"--workers must be between 0 and 10,000, not {self.workers}.")
        if self.cores is not None and not 1 <= self.cores <= 1024:
            raise InputError(f"--cores must be between 1 and 1,024, not {self.cores}.")
        if self.workers == 0 and self.address:
            raise InputError("--workers 0 runs without Ray, so it cannot go with --address.")
        if not 0.01 <= self.gpu_fraction <= 1:
            raise InputError(f"--gpu-fraction must be from 0.01 to 1, not {self.gpu_fraction}.")
        if self.gpu_fraction < 1 and self.device == "cpu":
            raise InputError("--gpu-fraction cannot go with --device cpu.")
        for name in ("wait", "patience"):
            if not getattr(self, name) > 0:
                raise InputError(f"--{name} must be a number of seconds above 0.")

    @property
    def cluster(self) -> str | None:
        """The Ray to join: the one that is named, or the one that runs this process as a job."""
        in_job = self.workers != 0 and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        return self.address or (os.environ.get("RAY_ADDRESS", "auto") if in_job else None)

    def on_this_machine(self, say: Callable[[str], None]) -> "Placement":
        """With the device `cpu` in place of `auto`, unless there is a GPU that works."""
        if self.device == "cpu":
            return self
        fault = gpu_fault() if has_nvidia_driver() else ""
        if fault is None:
            return self
        if self.device == "cuda":
            raise InputError(f"--device cuda: {fault or 'PyTorch finds no usable GPU here'}.")
        if fault:
            say(f"The CPU is used in place of the GPU: {fault}.")
        return replace(self, device="cpu", gpu_fraction=1.0)
