"""Defines a family of CPDs for two variables, and scores any such family with PyTorch.

Hypothesis h says that variable h is the cause. It has two modules: module 0 is the marginal of
variable h, and module 1 the other variable's conditional given it. Arrays of shape [..., 2, 2] are
indexed by hypothesis, then module.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar

import numpy as np
from pydantic import Field

from metatransfer.tasks.bivariate.scms.base import Domain
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Array, Backend, Floats, Ints
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.kernels.cpu.networks.optimizers import CODES, StepRule
from metatransfer.tasks.kernels.cpu.vectors.simd import WIDTH, padded

if TYPE_CHECKING:
    from torch import Tensor

    from metatransfer.tasks.bivariate.cpds.modules import Module

Model = TypeVar("Model", covariant=True)
MODULES = ("marginal", "conditional")


class PretrainingSettings(Settings):
    """Says what the models are fitted on. A CPD subclasses this to add its own settings."""

    pretrain_samples: int | None = Field(
        None,
        ge=1,
        le=100_000_000,
        description="training samples; unset means the exact distribution",
    )


class EpochSettings(Settings):
    inner_epochs: int = Field(
        1, ge=1, le=1000, description="passes over an episode's samples; every pass is scored"
    )


@dataclass(frozen=True)
class TrainingData:
    """Holds all that a learner knows before the first episode: an exact distribution, or samples.

    Attributes:
        key: The stream for the learner's own draws, such as initial weights.
    """

    key: Key
    exact: object | None = None
    samples: Array | None = None


@dataclass(frozen=True)
class AdaptationStart(Generic[Model]):
    """Names one hypothesis of a model, and the learning rate at which it is to adapt."""

    model: Model
    hypothesis: int
    learning_rate: float


@dataclass(frozen=True)
class EpisodeBatch:
    """Holds the episodes that a method scores. Each sequence has one entry for each run.

    Attributes:
        samples: Arrays [episodes, 2, T, ...].
        settings: The runs' settings. A method reads none that differs, except `inner_lr`.
        references: Fresh observational samples [episodes, 2, n, ...], if the method asks for any.
        first_episode: How many episodes the runs have had before these.
    """

    models: Sequence[BatchedCPD]
    samples: Sequence[Array]
    settings: Sequence[Values]
    backend: Backend
    references: Sequence[Array] = ()
    first_episode: int = 0

    @property
    def cpd(self) -> type[BatchedCPD]:
        """Return the family of the models, whose class methods score this batch."""
        return type(self.models[0])

    @property
    def inner(self) -> InnerLoopSettings:
        """Return the inner loop that the runs share, apart from their `learning_rates`."""
        return InnerLoopSettings.of(self.settings[0])

    def learning_rates(self, factor: float = 1.0) -> list[float]:
        return [factor * InnerLoopSettings.of(values).inner_lr for values in self.settings]


class BatchedCPD(Versioned, ABC):
    """Holds both hypotheses' models for one replicate, pretrained and never changed afterwards.

    A task asks for the `cost`, and calls `pretrain` once for each replicate. On every slice of the
    episodes, a method then calls `gains`, `frozen_log_ratio` or `online_logits`. By default these
    work on fresh copies from `modules`. A family with a kernel overrides them.

    Class methods work on many replicates at once, and no replicate may affect another's values.
    """

    settings_model: ClassVar[type[PretrainingSettings]]
    inner_model: ClassVar[type[InnerLoopSettings]] = InnerLoopSettings
    domain: ClassVar[Domain]
    has_logit_kernel: ClassVar[bool] = False
    can_refit: ClassVar[bool] = False
    can_be_exact: ClassVar[bool] = False
    categories: int
    """This is N, the number of values of each variable, if they are categorical."""
    entropies: Sequence[float]
    """These are the two variables' entropies under the training distribution, in nats."""

    @classmethod
    @abstractmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        """Estimate the cost of pretraining, and of adapting to one episode."""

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
        """Return a marginal and a conditional that can adapt, with `copies` of each start."""

    @classmethod
    def gains(cls, batch: EpisodeBatch, lr_factor: float = 1.0) -> Floats:
        """Return each module's online minus frozen log-likelihood: [runs, episodes, 2, 2].

        Every episode starts from the pretrained parameters, at `lr_factor` times `inner_lr`.
        """
        import torch

        modules, parents, children = _adapting(batch, lr_factor)
        scores = [module.online(parents, children, batch.inner.batch_size) for module in modules]
        online = torch.stack(scores, 1).view(len(batch.models), 2, len(batch.samples[0]), 2, -1)
        frozen = frozen_log_likelihoods(batch.models, batch.samples, batch.backend)
        return batch.backend.to_numpy((online.transpose(1, 2) - frozen).sum(dim=-1))

    @classmethod
    def frozen_scores(cls, batch: EpisodeBatch) -> Array:
        """Return each sample's pretrained log-likelihood: float64 [runs, episodes, 2, 2, T]."""
        return frozen_log_likelihoods(batch.models, batch.samples, batch.backend)

    @classmethod
    def frozen_totals(cls, batch: EpisodeBatch) -> Floats:
        """Return the sums of `frozen_scores` over each episode: [runs, episodes, 2, 2]."""
        return batch.backend.to_numpy(cls.frozen_scores(batch).sum(4))

    @classmethod
    def frozen_log_ratio(cls, batch: EpisodeBatch) -> Floats:
        """Return hypothesis 0's frozen log-likelihood minus hypothesis 1's: [runs, episodes]."""
        totals = cls.frozen_totals(batch)
        with np.errstate(invalid="ignore", over="ignore"):
            return (totals[..., 0, 0] + totals[..., 0, 1]) - (totals[..., 1, 0] + totals[..., 1, 1])

    @classmethod
    def is_exact(cls, settings: Values) -> bool:
        """Return whether the frozen modules are exactly those of the training distribution."""
        return cls.can_be_exact and PretrainingSettings.of(settings).pretrain_samples is None

    def frozen_log_tables(self, backend: Backend) -> Floats:
        """Return the log-probabilities of a categorical marginal and conditional: [2, N + 1, N]."""
        starts = [AdaptationStart(self, hypothesis, 0.0) for hypothesis in (0, 1)]
        marginal, conditional = self.modules(starts, 1, "sgd", backend)
        values = backend.tensor(np.arange(self.categories)).expand(2, -1)
        rows = marginal.score(values, values)[:, None], _rows_given(conditional, values, values)
        return np.concatenate([backend.to_numpy(part) for part in rows], axis=1, dtype=float)

    @classmethod
    def online_logits(cls, batch: EpisodeBatch) -> Floats:
        """Return the logits that score each categorical sample while the modules adapt.

        They are float32 [runs, 2, 2, episodes, T, W], where W is N padded to whole SIMD vectors.
        """
        models, inner, backend = batch.models, batch.inner, batch.backend
        (episodes, _, length), size = batch.samples[0].shape, models[0].categories
        out = np.zeros((len(models), 2, 2, episodes, length, padded(size, WIDTH)), np.float32)
        if backend.compiled and cls.has_logit_kernel:
            for run, rate in enumerate(batch.learning_rates()):
                samples = backend.to_numpy(batch.samples[run])
                models[run].fill_logits(samples, step_rule(inner, rate), out[run])
            return out
        import torch

        (marginal, conditional), parents, children = _adapting(batch)
        values = backend.tensor(np.arange(size)).expand(len(parents), -1)
        logits = torch.empty(2, *parents.shape, size, device=backend.device)
        for first in range(0, parents.shape[1], inner.batch_size):
            minibatch = slice(first, first + inner.batch_size)
            logits[0, :, minibatch] = marginal.score(values, values)[:, None]
            logits[1, :, minibatch] = _rows_given(conditional, parents[:, minibatch], values)
            for module in (marginal, conditional):
                module.step(parents[:, minibatch], children[:, minibatch])
        out[..., :size] = backend.to_numpy(logits.unflatten(1, (len(models), 2, -1)).movedim(0, 2))
        return out

    def fill_logits(self, samples: Ints, rule: StepRule, out: Floats) -> None:
        """Write one model's `online_logits` with its CPU kernel, if it `has_logit_kernel`."""
        raise NotImplementedError

    @classmethod
    def refit_gains(cls, batch: EpisodeBatch) -> Floats:
        """Return each marginal's refitted minus frozen log-likelihood: [runs, episodes, 2].

        A family that `can_refit` fits a marginal to an episode outright, instead of adapting it.
        The marginal is scored on the very samples that it was fitted to.
        """
        raise NotImplementedError


def step_rule(inner: InnerLoopSettings, learning_rate: float) -> StepRule:
    """Return the inner loop at one learning rate, in the form that the CPU's kernels take."""
    return StepRule(CODES[inner.inner_optimizer], float(learning_rate), inner.batch_size)


def frozen_log_likelihoods(
    models: Sequence[BatchedCPD], samples: Sequence[Array], backend: Backend
) -> Tensor:
    """Return each sample's pretrained log-likelihood: float64 [models, episodes, 2, 2, T]."""
    import torch

    data = backend.stack(samples).transpose(1, 2)
    starts = [AdaptationStart(model, hypothesis, 0.0) for model in models for hypothesis in (0, 1)]
    parents, children = (side.flatten(2, 3).flatten(0, 1) for side in (data, data.flip(1)))
    modules = models[0].modules(starts, 1, "sgd", backend)
    scores = torch.stack([module.score(parents, children) for module in modules], dim=1)
    return scores.view(len(models), 2, 2, *data.shape[2:4]).permute(0, 3, 1, 2, 4).double()


def _adapting(batch: EpisodeBatch, lr_factor: float = 1.0) -> tuple[list[Module], Tensor, Tensor]:
    """Return fresh modules, parents and children, batched over runs, hypotheses and episodes."""
    data = batch.backend.stack(batch.samples).transpose(1, 2)
    pairs = zip(batch.models, batch.learning_rates(lr_factor), strict=True)
    starts = [AdaptationStart(model, h, rate) for model, rate in pairs for h in (0, 1)]
    modules = batch.cpd.modules(starts, data.shape[2], batch.inner.inner_optimizer, batch.backend)
    return modules, data.flatten(0, 2), data.flip(1).flatten(0, 2)


def _rows_given(conditional: Module, parents: Tensor, values: Tensor) -> Tensor:
    """Return log-probabilities [batch, n, N] of `values` [batch, N] given `parents` [batch, n]."""
    count, size = parents.shape[1], values.shape[1]
    scores = conditional.score(parents.repeat_interleave(size, dim=1), values.repeat(1, count))
    return scores.view(-1, count, size)
