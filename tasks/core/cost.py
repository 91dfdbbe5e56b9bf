"""The expected time and memory of some work, by which runs are batched and studies are planned."""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Resources(NamedTuple):
    """What a run asks for: cores, bytes of memory, and GPUs or part of one. None leaves it open."""

    cores: int | None = None
    memory: int | None = None
    gpu: float | None = None


NO_REQUEST = Resources()


@dataclass(frozen=True, kw_only=True)
class Cost:
    """A rough estimate for one CPU core, in seconds and bytes.

    The unit of work is one episode for an SCM, a CPD or a direction method. For a task or a learner
    it is one run that spends its whole budget.

    Attributes:
        seconds: The time of one unit of work, once its replicate is prepared.
        memory: The peak memory of one unit of work.
        preparation_seconds: The time to draw and pretrain the replicate.
        preparation_memory: The peak memory of that preparation.
        retained_memory: The memory that the prepared replicate keeps.
        disk: The size of the stored rows.
        overhead: The seconds that a group of runs takes however small it is.
        request: What a user's task asks for, even if that is nothing. Other work has None.
    """

    seconds: float
    memory: int = 0
    preparation_seconds: float = 0.0
    preparation_memory: int = 0
    retained_memory: int = 0
    disk: int = 0
    overhead: float = 0.0
    request: Resources | None = None

    def __add__(self, other: "Cost") -> "Cost":
        names = vars(self).keys() - {"request"}
        return replace(self, **{name: vars(self)[name] + vars(other)[name] for name in names})

    def scaled(self, seconds: float, memory: int) -> "Cost":
        """Multiply the time and the memory of a unit of work by these factors."""
        return replace(self, seconds=seconds * self.seconds, memory=memory * self.memory)

    def on_gpu(self, speedup: float = 10.0, overhead: float = 0.05) -> "Cost":
        """Guess the cost on a GPU, by default for PyTorch. The driver corrects it as it goes."""
        return replace(self, seconds=self.seconds / speedup, overhead=self.overhead + overhead)

    def peak(self, episodes: int = 1) -> int:
        """Return the memory to prepare a replicate and to run `episodes` episodes at once."""
        return self.retained_memory + max(self.preparation_memory, episodes * self.memory)
