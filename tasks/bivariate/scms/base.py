"""Defines an SCM of two variables, and the interventions on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from metatransfer.tasks.core.backend import Array, Backend
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key, ReplicateId, Stream
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import RunContext
from metatransfer.tasks.kernels.cpu.draws.categorical import CAUSE, EFFECT, EITHER, NONE
from metatransfer.tasks.kernels.cpu.draws.philox import philox

if TYPE_CHECKING:
    from torch import Tensor

Domain = Literal["categories", "scalars", "vectors"]
_TARGET_CODES = {"none": NONE, "cause": CAUSE, "effect": EFFECT, "either": EITHER}


class TransferSettings(Settings):
    """Says how the data of an episode are drawn. An SCM may subclass this to add settings."""

    episode_length: int = Field(
        default=20, ge=1, le=1_000_000, description="T, the samples in an episode"
    )
    intervention: Literal["cause", "effect", "either", "none"] = Field(
        default="cause", description="the mechanism an episode changes; `either` picks at random"
    )
    intervention_kind: Literal["soft", "hard"] = Field(
        default="soft",
        description="`soft` redraws a mechanism; `hard` also cuts it from its parents",
    )

    @property
    def kernel_codes(self) -> tuple[int, bool]:
        """Return the intervention as the samplers take it: its target, and whether it is hard."""
        return _TARGET_CODES[self.intervention], self.intervention_kind == "hard"


class BatchedSCM(Versioned, ABC):
    """Holds one replicate's ground truth, and draws its data.

    A task asks for the `cost`, and constructs the SCM, which draws its mechanisms. For pretraining
    it calls `exact` or `observe` once. It then calls `sample`, or `sample_with_density`, for each
    slice of the episodes, with a `key` of this SCM.

    Data leave an SCM in observed order, in which the cause is variable `cause`. Learners get those
    data and never the SCM.
    """

    settings_model: ClassVar[type[Settings]]
    """These settings define the SCM, and are part of its identity."""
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
        """Return the key of one of this SCM's random streams."""
        if (stream, labels) not in self._keys:
            self._keys[stream, labels] = self._replicate_id.key(stream, *self._identity, *labels)
        return self._keys[stream, labels]

    def observe(self, size: int, backend: Backend) -> Array:
        """Draw the first `size` observational samples: [2, size, ...]."""
        transfer = self.transfer_model.model_construct(episode_length=size, intervention="none")
        return self.sample(self.key("pretraining"), range(1), transfer, backend)[0]

    def exact(self) -> object | None:
        """Return the training distribution in observed order, or None if it has no closed form.

        Categories give the joint's log-probabilities [N, N], and vectors a `GaussianJoint`.
        """
        return None

    def sample(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> Array:
        """Draw samples without densities. An SCM may have a faster way to the same distribution."""
        return self.sample_with_density(key, episodes, transfer, backend)[0]

    def sample_once(
        self,
        key: Key,
        episodes: range,
        transfer: TransferSettings,
        budget: int,
        context: RunContext,
    ) -> Array:
        """Return what `sample` does, for a run of at most `budget` episodes.

        An SCM that draws slowly may draw ahead, and keep its samples for later trials.
        """
        return self.sample(key, episodes, transfer, context.backend)

    @classmethod
    @abstractmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        """Estimate the cost of drawing the SCM, and of one episode's samples."""

    @abstractmethod
    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """Draw samples [episodes, 2, T, ...] and their log-densities [episodes, T].

        Each episode has a fresh intervention. A sample must depend on `key`, its episode and its
        position alone, so that any slice of the episodes, and any shorter T, gives the same values.
        """
