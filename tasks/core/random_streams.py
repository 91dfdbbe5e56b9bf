"""Counter-based random draws: a value depends on its key and counter, never on earlier draws.

A stream is a Philox key, hashed from the seed, phase, replicate and the stream's name. Within a
stream, the counter is (index, episode, purpose, attempt), and each counter gives four 32-bit words.
"""

from dataclasses import dataclass
from typing import Literal

from metatransfer.tasks.core.settings import digest

Phase = Literal["tuning", "evaluation"]
Stream = Literal["structure", "mechanisms", "pretraining", "episodes"]
Key = tuple[int, int]


@dataclass(frozen=True)
class ReplicateId:
    """Which replicate a run uses. Tuning and evaluation never share one."""

    seed: int
    phase: Phase
    replicate: int

    def digest(self, *tags: object) -> str:
        """Hash this replicate and `tags` into an id, such as that of its SCM."""
        return digest(self.seed, self.phase, self.replicate, *tags)

    def key(self, stream: Stream, *tags: object) -> Key:
        """Return the key of one stream. Streams that differ in `tags` are independent."""
        return divmod(int(self.digest(stream, *tags), 16), 2**32)

    def structure_key(self, graph: str, variables: int) -> Key:
        """Return the stream's key for the graph and its node order, which every task shares."""
        return self.key("structure", graph, variables)
