"""The contract of a family of CPDs for two variables.

Hypothesis h says that variable h is the cause. It has two modules: module 0 is the marginal of
variable h, and module 1 the other variable's conditional given it. Arrays of shape [..., 2, 2] are
indexed by hypothesis, then module.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar

from pydantic import Field

from metatransfer.tasks.bivariate.scms.base import Domain
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.kernels.cpu.networks.optimizers import CODES, StepRule

if TYPE_CHECKING:
    from metatransfer.tasks.bivariate.cpds.modules import Module

Model = TypeVar("Model", covariant=True)


class PretrainingSettings(Settings):
    """What the models are fitted on. A CPD subclasses this to add its own settings."""

    pretrain_samples: int | None = Field(
        None,
        ge=1,
        le=100_000_000,
        description="observational samples; unset means the exact distribution",
    )


class EpochSettings(Settings):
    inner_epochs: int = Field(
        1, ge=1, le=1000, description="how often the T samples are presented; every pass is scored"
    )
    """How often an episode's samples are presented. Every pass counts in the score."""


@dataclass(frozen=True)
class TrainingData:
    """All that a learner knows before the first episode: an exact distribution, or samples.

    Attributes:
        key: A stream for the learner's own draws, such as initial weights.
    """

    key: Key
    exact: object | None = None
    samples: Array | None = None


@dataclass(frozen=True)
class AdaptationStart(Generic[Model]):
    """One hypothesis of a model, and the learning rate at which it is to adapt."""

    model: Model
    hypothesis: int
    learning_rate: float


class BatchedCPD(Versioned, ABC):
    """Both hypotheses' models for one replicate, pretrained and never changed afterwards.

    Class methods work on many replicates at once. They take one array of samples
    [episodes, 2, T, ...] for each model, and no replicate may affect another's values.
    """

    settings_model: ClassVar[type[PretrainingSettings]]
    inner_model: ClassVar[type[InnerLoopSettings]] = InnerLoopSettings
    domain: ClassVar[Domain]
    categories: int
    """N, in the domain of categories."""
    entropies: Sequence[float]
    """Of the two variables under the training distribution, in nats."""

    @classmethod
    @abstractmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        """The cost of pretraining, and of adapting to one episode."""

    @classmethod
    @abstractmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        """Fit one pair of models to each replicate's data."""

    @classmethod
    @abstractmethod
    def modules(
        cls, starts: Sequence[AdaptationStart[Self]], copies: int, optimizer: str, backend: Backend
    ) -> list[Module]:
        """A marginal and a conditional that can adapt, with `copies` batch elements a start."""

    @classmethod
    def gains(
        cls,
        models: Sequence[Self],
        samples: Sequence[Array],
        learning_rates: Sequence[float],
        inner: InnerLoopSettings,
        backend: Backend,
    ) -> Floats:
        """Each module's online minus frozen log-likelihood in nats: [models, episodes, 2, 2].

        Every episode starts from the pretrained parameters.
        `learning_rates` has one for each model, and replaces `inner.inner_lr`.
        """
        from metatransfer.tasks.bivariate.cpds import batched

        return backend.to_numpy(batched.gains(models, samples, learning_rates, inner, backend))

    @classmethod
    def frozen_log_ratio(
        cls, models: Sequence[Self], samples: Sequence[Array], backend: Backend
    ) -> Floats:
        """The frozen log-likelihood of hypothesis 0 minus that of 1: [models, episodes]."""
        from metatransfer.tasks.bivariate.cpds import batched

        totals = batched.frozen_log_likelihoods(models, samples, backend).sum(dim=(3, 4))
        return backend.to_numpy(totals[..., 0] - totals[..., 1])

    @classmethod
    def is_exact(cls, settings: Values) -> bool:
        """Whether the frozen modules are the training distribution's own."""
        return False

    def frozen_log_tables(self, backend: Backend) -> Floats:
        """For categories: each hypothesis's marginal and conditional's rows, [2, N + 1, N]."""
        from metatransfer.tasks.bivariate.cpds import batched

        return backend.to_numpy(batched.frozen_log_tables(self, backend))

    @classmethod
    def online_logits(
        cls,
        models: Sequence[Self],
        samples: Sequence[Array],
        learning_rates: Sequence[float],
        inner: InnerLoopSettings,
        backend: Backend,
        out: Floats,
    ) -> None:
        """For categories, write the logits that each sample is scored with as the modules adapt.

        `out` is float32 [models, 2, 2, episodes, T, W], where W is N padded to whole SIMD vectors.
        """
        from metatransfer.tasks.bivariate.cpds import batched

        logits = batched.online_logits(models, samples, learning_rates, inner, backend)
        out[..., : logits.shape[-1]] = backend.to_numpy(logits)


class Refittable(BatchedCPD):
    """A family whose marginals can be fitted to an episode outright, instead of adapting."""

    @classmethod
    @abstractmethod
    def refit_gains(
        cls, models: Sequence[Self], samples: Sequence[Array], backend: Backend
    ) -> Floats:
        """Each marginal's refitted minus frozen log-likelihood: [models, episodes, 2].

        A marginal is scored on the very samples that it was fitted to.
        """


def step_rule(inner: InnerLoopSettings, learning_rate: float) -> StepRule:
    """Return the inner loop at one learning rate, in the form that the CPU's kernels take."""
    return StepRule(CODES[inner.inner_optimizer], float(learning_rate), inner.batch_size)
