"""The contract of a two-variable SCM."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key, ReplicateId, Stream
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.kernels.cpu.draws.philox import philox

if TYPE_CHECKING:
    from torch import Tensor

Domain = Literal["categories", "scalars", "vectors"]


class TransferSettings(Settings):
    """How the data of an episode are drawn. An SCM may subclass this to add settings."""

    episode_length: int = Field(
        default=20, ge=1, le=1_000_000, description="T, in samples; for `adaptation`, its budget"
    )
    intervention: Literal["cause", "effect", "either", "none"] = Field(
        default="cause",
        description="which mechanism an episode changes; `either` is drawn anew each time",
    )
    intervention_kind: Literal["soft", "hard"] = Field(
        default="soft",
        description="`soft` redraws the mechanism; `hard` also cuts it from its parents",
    )


@dataclass(frozen=True)
class CategoricalJoint:
    """An exact distribution of two categorical variables: log-probabilities [N, N]."""

    log_probabilities: Floats


class BatchedSCM(Versioned, ABC):
    """One replicate's ground truth.

    Data leave an SCM in observed order, in which the cause is variable `cause`. Learners get those
    data and never the SCM.
    """

    settings_model: ClassVar[type[Settings]]
    """The settings that define the SCM. They are part of its identity."""
    transfer_model: ClassVar[type[TransferSettings]] = TransferSettings
    domain: ClassVar[Domain]
    default_cpd: ClassVar[str]

    def __init__(self, settings: Values, replicate_id: ReplicateId) -> None:
        self._replicate_id = replicate_id
        self._keys: dict[object, Key] = {}
        name = str(settings["scm"]).rpartition(":")[2]  # a user's file may move
        self._identity = (name, self.settings_model.of(settings).draw_key())
        self.id = replicate_id.digest(*self._identity)
        self.cause: int = philox(replicate_id.structure_key("chain", 2), 0, 0, 0, 0)[0] & 1

    def key(self, stream: Stream, *labels: object) -> Key:
        """The key of one of this SCM's streams."""
        if (stream, labels) not in self._keys:
            self._keys[stream, labels] = self._replicate_id.key(stream, *self._identity, *labels)
        return self._keys[stream, labels]

    def observe(self, size: int, backend: Backend) -> Array:
        """The first `size` observational samples: [2, size, ...]."""
        transfer = self.transfer_model.model_construct(episode_length=size, intervention="none")
        return self.sample(self.key("pretraining"), range(1), transfer, backend)[0]

    def exact(self) -> object | None:
        """The training distribution in observed order, if it has a closed form."""
        return None

    def sample(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> Array:
        """Samples alone. An SCM may override this with a faster way to the same distribution."""
        return self.sample_with_density(key, episodes, transfer, backend)[0]

    @classmethod
    @abstractmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        """The cost of drawing the SCM, and of one episode's samples."""

    @abstractmethod
    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """Samples [episodes, 2, T, ...], each episode under a fresh intervention, and their
        log-densities [episodes, T] under it.

        A sample must depend on `key`, its episode and its position alone, so that any slice of the
        episodes, and any shorter T, gives the same values.
        """
