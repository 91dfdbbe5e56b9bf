"""The contract of a family of CPDs for two variables.

Hypothesis h says that variable h is the cause. It has two modules: module 0 is the marginal of
variable h, and module 1 the other variable's conditional given it. Arrays of shape [..., 2, 2] are
indexed by hypothesis, then module.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field

from tasks.backend import Array, Backend, Floats
from tasks.effort import Effort
from tasks.scms.base import Domain
from tasks.settings import Settings, Values
from tasks.streams import Key

if TYPE_CHECKING:
    from tasks.cpds.modules import Module

MAX_RATE = 1e6
Model = TypeVar("Model", covariant=True)


class Pretraining(Settings):
    """What the models are fitted on. A CPD subclasses this to add its own settings."""

    pretrain_samples: int | None = Field(None, ge=1, le=100_000_000)


class InnerLoop(Settings):
    """The adaptation of equation 3. A CPD may subclass this to change the defaults."""

    inner_lr: float = Field(0.1, ge=0, le=MAX_RATE)
    inner_optimizer: Literal["sgd", "rmsprop", "adam"] = "sgd"
    batch_size: int = Field(1, ge=1, le=1_000_000)

    @property
    def is_plain(self) -> bool:
        """Whether this is SGD on one sample at a time."""
        return self.inner_optimizer == "sgd" and self.batch_size == 1


class Epochs(Settings):
    inner_epochs: int = Field(1, ge=1, le=1000)
    """How often an episode's samples are presented. Every pass counts in the score."""


@dataclass(frozen=True)
class Training:
    """All that a learner knows before the first episode: an exact distribution, or samples.

    Attributes:
        key: A stream for the learner's own draws, such as initial weights.
    """

    key: Key
    exact: object | None = None
    samples: Array | None = None


@dataclass(frozen=True)
class Start(Generic[Model]):
    """One hypothesis of a model, and the rate at which it is to adapt."""

    model: Model
    hypothesis: int
    rate: float


class CPD(ABC):
    """Both hypotheses' models for one replicate, pretrained and never changed afterwards.

    Class methods work on many replicates at once. They take one array of samples
    [episodes, 2, T, ...] for each model, and no replicate may affect another's values.
    """

    settings_model: ClassVar[type[Pretraining]]
    inner_model: ClassVar[type[InnerLoop]] = InnerLoop
    domain: ClassVar[Domain]
    entropies: Sequence[float]
    """Of the two variables under the training distribution, in nats."""

    @classmethod
    @abstractmethod
    def effort(cls, settings: Values, backend: Backend) -> Effort:
        """Forecast the work for `settings`."""

    @classmethod
    @abstractmethod
    def pretrain(cls, data: Sequence[Training], settings: Values, backend: Backend) -> list[Self]:
        """Fit one pair of models to each replicate's data."""

    @classmethod
    @abstractmethod
    def modules(
        cls, starts: Sequence[Start[Self]], copies: int, optimizer: str, backend: Backend
    ) -> list[Module]:
        """A marginal and a conditional that can adapt, with `copies` lanes for each start."""

    @classmethod
    def gains(
        cls,
        models: Sequence[Self],
        samples: Sequence[Array],
        rates: Sequence[float],
        inner: InnerLoop,
        backend: Backend,
    ) -> Floats:
        """Each module's online minus frozen log-likelihood in nats: [models, episodes, 2, 2].

        Every episode starts from the pretrained parameters. `rates` replaces `inner.inner_lr`.
        """
        from tasks.cpds import lockstep

        return backend.host(lockstep.gains(models, samples, rates, inner, backend))

    @classmethod
    def head_start(
        cls, models: Sequence[Self], samples: Sequence[Array], backend: Backend
    ) -> Floats:
        """The frozen log-likelihood of hypothesis 0 minus that of 1: [models, episodes]."""
        from tasks.cpds import lockstep

        totals = lockstep.frozen(models, samples, backend).sum(dim=(3, 4))
        return backend.host(totals[..., 0] - totals[..., 1])


class Refittable(CPD):
    """A family whose marginals can be fitted to an episode outright, instead of adapting."""

    @classmethod
    @abstractmethod
    def refit_gains(
        cls, models: Sequence[Self], samples: Sequence[Array], backend: Backend
    ) -> Floats:
        """Each marginal's refitted minus frozen log-likelihood: [models, episodes, 2].

        A marginal is scored on the very samples that it was fitted to.
        """
