"""What an SCM or a CPD costs."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Effort:
    """A rough forecast for one replicate on one core, in seconds and bytes.

    Attributes:
        preparation_memory: Needed while the replicate is drawn and pretrained.
        held_memory: Kept afterwards.
    """

    preparation_seconds: float
    preparation_memory: int
    held_memory: int
    episode_seconds: float
    episode_memory: int

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def scaled(self, seconds: float, memory: int) -> "Effort":
        """The effort of episodes that take so many times as much."""
        return replace(
            self,
            episode_seconds=seconds * self.episode_seconds,
            episode_memory=memory * self.episode_memory,
        )

    def peak(self, episodes: int = 1) -> int:
        """The bytes needed to run so many episodes at once."""
        return self.held_memory + max(self.preparation_memory, episodes * self.episode_memory)
