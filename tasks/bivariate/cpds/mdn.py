"""Implements the CPDs of Appendix D.3: mixture density networks, with mixtures as marginals."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from metatransfer.tasks.bivariate.cpds import mixtures
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch, PretrainingSettings, TrainingData
from metatransfer.tasks.bivariate.cpds.modules import (
    both_hypotheses,
    cycling_minibatches,
    fit,
    initial_layers,
)
from metatransfer.tasks.bivariate.cpds.parametric import Compiled, train
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE, InnerLoopSettings
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.kernels.cpu.networks.dense import BLOCK, DenseNetwork, Trainer
from metatransfer.tasks.kernels.cpu.networks.mdn import mdn_likelihoods
from metatransfer.tasks.kernels.cpu.networks.optimizers import StepRule

_PRETRAIN_BATCH = 256
_EM_ROUNDS = 100  # chosen by hand
_REFIT_ROUNDS = 10
_MAX_KERNEL_PARAMETERS = 250_000
"""A larger network is left to PyTorch, since the kernel holds 32 copies."""


class MDNShapeSettings(Settings):
    """Sets the networks' size. The defaults give the 2,110 parameters of the paper's Table D.3."""

    hidden_layers: int = Field(2, ge=1, le=8, description="hidden layers in each network")
    hidden_units: int = Field(32, ge=1, le=4096, description="units in each hidden layer")
    components: int = Field(10, ge=1, le=1000, description="Gaussians in each mixture")

    @property
    def widths(self) -> list[int]:
        return [1, *[self.hidden_units] * self.hidden_layers, 3 * self.components]

    @property
    def parameter_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))


class MDNSettings(MDNShapeSettings, PretrainingSettings):
    pretrain_samples: int = Field(10_000, ge=2, le=100_000_000, description="training samples")
    pretrain_steps: int = Field(1500, ge=0, le=10_000_000, description="Adam steps of pretraining")
    pretrain_lr: float = Field(0.01, gt=0, le=100, description="the initial rate of pretraining")


class MDNInnerLoopSettings(InnerLoopSettings):
    inner_lr: float = Field(0.01, ge=0, le=MAX_LEARNING_RATE, description="α, the adaptation rate")


class MDN(Compiled):
    """Models a marginal by a Gaussian mixture, and a conditional by a network that outputs one."""

    settings_model = MDNSettings
    inner_model = MDNInnerLoopSettings
    domain = "scalars"
    can_refit = True

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        mdn, inner = MDNSettings.of(settings), InnerLoopSettings.of(settings)
        length = TransferSettings.of(settings).episode_length
        units, weights = sum(mdn.widths), mdn.parameter_count
        adam_seconds = mdn.pretrain_steps * _PRETRAIN_BATCH * (3e-9 * units + 2e-10 * weights)
        em_seconds = 1e-9 * _EM_ROUNDS * mdn.components * mdn.pretrain_samples
        has_kernel = backend.compiled and weights <= _MAX_KERNEL_PARAMETERS
        torch_memory = 40 * weights + units * (8 * length + 24 * min(length, inner.batch_size))
        return Cost(
            preparation_seconds=adam_seconds + em_seconds,
            preparation_memory=mdn.pretrain_samples * (64 + 24 * mdn.components) + 64 * weights,
            retained_memory=16 * weights + 2**12,
            seconds=length * (5e-9 * units + 4e-10 * weights),
            memory=32 * length * mdn.components if has_kernel else torch_memory,
        )

    @classmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        """Fit marginals by EM, and conditionals by Adam on batches that cycle through the data."""
        mdn = MDNSettings.of(settings)
        keys = [training.key for training in data]
        samples = backend.stack([t.samples for t in data if t.samples is not None]).float()
        parents, children = both_hypotheses(samples)
        start, conditional = initial_modules(keys, mdn, parents, children, backend)
        marginal = mixtures.expectation_maximisation(start, parents, _EM_ROUNDS, backend.compiled)
        minibatch = cycling_minibatches(parents, children, _PRETRAIN_BATCH)

        def log_likelihood(step: Tensor) -> Tensor:
            return cls.conditional(conditional, *minibatch(step)).mean(dim=1)

        if backend.compiled:
            for index, (x, y) in enumerate(zip(parents.numpy(), children.numpy(), strict=True)):
                _train([p[index].numpy() for p in conditional], x, y, mdn)
        else:
            fit(log_likelihood, conditional, mdn.pretrain_steps, mdn.pretrain_lr)
        entropies = -cls.marginal(marginal, parents, children).mean(dim=1)
        return cls.unstack([marginal, conditional], backend.to_numpy(entropies))

    @classmethod
    def refit_gains(cls, batch: EpisodeBatch) -> Floats:
        backend, episode_gains = batch.backend, []
        for model, episodes in zip(cast(Sequence[Self], batch.models), batch.samples, strict=True):
            values = backend.tensor(episodes).flatten(0, 1).float()
            before = [p.repeat(len(episodes), 1, 1) for p in model.parameters[0]]
            start = mixtures.initial_mixture(values, before[0].shape[1])
            after = mixtures.expectation_maximisation(
                start, values, _REFIT_ROUNDS, backend.compiled
            )
            gains = cls.marginal(after, values, values) - cls.marginal(before, values, values)
            episode_gains.append(gains.double().sum(dim=1).view(-1, 2))
        return backend.to_numpy(torch.stack(episode_gains))

    def has_kernel(self, inner: InnerLoopSettings) -> bool:
        return sum(p[0].numel() for p in self.parameters[1]) <= _MAX_KERNEL_PARAMETERS

    def pack(self, module: int, parameters: Sequence[Floats]) -> DenseNetwork:
        """Lay out a module as a network. A marginal becomes a network of biases alone."""
        matrices = _matrices(parameters) if module else [np.vstack(parameters).T]
        return DenseNetwork.of(matrices, BLOCK)

    def likelihoods(
        self, packed: DenseNetwork, parents: Floats, children: Floats, rule: StepRule
    ) -> Floats:
        return mdn_likelihoods(packed, parents, children, rule)

    @staticmethod
    def marginal(parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        logits, means, log_stds = parameters
        return mixtures.log_density(logits, means, log_stds, parents.to(means.dtype))

    @staticmethod
    def conditional(parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        """Return the children's log-density under the mixture that the network outputs."""
        first, bias, *rest = parameters  # weights are [batch, out, in]
        activations = torch.addcmul(bias, first, parents[:, None].to(first.dtype))
        for weight, bias in zip(rest[::2], rest[1::2], strict=True):
            activations = torch.baddbmm(bias, weight, activations.tanh())
        logits, means, log_stds = activations.chunk(3, dim=1)
        return mixtures.log_density(logits, means, log_stds, children.to(first.dtype))


def _matrices(parameters: Sequence[Floats]) -> list[Floats]:
    """Return each layer as one matrix [in + 1, out], whose last row is the bias."""
    return [np.hstack(layer).T for layer in zip(parameters[::2], parameters[1::2], strict=True)]


def _train(parameters: list[Floats], parents: Floats, children: Floats, mdn: MDNSettings) -> None:
    """Fit one conditional in place, with the kernel."""
    trainer = Trainer(_matrices(parameters), parents[None], children[None], _PRETRAIN_BATCH)
    for layer, matrix in enumerate(train(trainer, mdn.pretrain_steps, mdn.pretrain_lr)):
        parameters[2 * layer][:] = matrix[:-1].T
        parameters[2 * layer + 1][:] = matrix[-1:].T


def initial_modules(
    keys: Sequence[Key],
    shape: MDNShapeSettings,
    parents: Tensor,
    children: Tensor,
    backend: Backend,
) -> tuple[list[Tensor], list[Tensor]]:
    """Return both modules before training, with components spread over the samples [batch, n]."""
    conditional = [p.mT.contiguous() for p in initial_layers(keys, shape.widths, backend)]
    conditional[-1] = torch.cat(mixtures.initial_mixture(children, shape.components), dim=1)
    return mixtures.initial_mixture(parents, shape.components), conditional
