"""Implements the linear Gaussian CPDs of Appendix D.4, which adapt the Cholesky factor itself."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from metatransfer.tasks.bivariate.cpds.base import PretrainingSettings, TrainingData
from metatransfer.tasks.bivariate.cpds.parametric import Compiled
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.gaussian import DimensionSettings, GaussianJoint
from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE, InnerLoopSettings
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.kernels.cpu.networks import linear
from metatransfer.tasks.kernels.cpu.networks.optimizers import StepRule


class GaussianPretrainingSettings(DimensionSettings, PretrainingSettings):
    @model_validator(mode="after")
    def _full_rank(self) -> Self:
        if self.pretrain_samples is not None and self.pretrain_samples <= 2 * self.dimensions:
            raise ValueError("pretrain_samples must be above twice dimensions, to fit a covariance")
        return self


class GaussianInnerLoopSettings(InnerLoopSettings):
    inner_lr: float = Field(0.001, ge=0, le=MAX_LEARNING_RATE, description="α, the adaptation rate")


class LinearGaussian(Compiled):
    """Gives each module a bias [1, d] and a factor [d, d], and a conditional weights [d, d]."""

    settings_model = GaussianPretrainingSettings
    inner_model = GaussianInnerLoopSettings
    domain = "vectors"
    can_be_exact = True

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        size = DimensionSettings.of(settings).dimensions
        pretrain_samples = GaussianPretrainingSettings.of(settings).pretrain_samples or 0
        length = TransferSettings.of(settings).episode_length
        inner = InnerLoopSettings.of(settings)
        has_kernel = backend.compiled and inner.is_single_sample_sgd
        step_seconds = 1e-9 * size**2 if has_kernel else 8e-6 + 3e-8 * size**2
        return Cost(
            preparation_seconds=1e-3 + 1e-7 * size * (size + pretrain_samples),
            preparation_memory=200 * size**2 + 128 * size * pretrain_samples,
            retained_memory=96 * size**2 + 2**12,
            seconds=length * (step_seconds / inner.batch_size + 1e-9 * size * (size + 100)),
            memory=size * (16 * length if has_kernel else 200 * size + 128 * length),
        )

    @classmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        """Read both factorisations off the joint's Cholesky factor, taken in either order."""
        size = DimensionSettings.of(settings).dimensions
        joints = [_joint(training, backend) for training in data]
        # Rolling by `size` swaps the two variables.
        means = backend.stack([j.mean.roll(shift) for j in joints for shift in (0, size)])[:, None]
        covariances = [j.covariance.roll((s, s), dims=(0, 1)) for j in joints for s in (0, size)]
        factor = torch.linalg.cholesky_ex(backend.stack(covariances))[0]
        parent_factor, noise_factor = factor[:, :size, :size], factor[:, size:, size:]
        cross = factor[:, size:, :size]
        weights = torch.linalg.solve_triangular(parent_factor, cross, upper=False, left=False)
        parent_mean = means[..., :size]
        bias = means[..., size:] - parent_mean @ weights.mT
        entropies = _log_normaliser(parent_factor)[:, 0] + size / 2
        parameters = [[parent_mean, parent_factor], [bias, noise_factor, weights]]
        return cls.unstack(parameters, backend.to_numpy(entropies))

    def has_kernel(self, inner: InnerLoopSettings) -> bool:
        return inner.is_single_sample_sgd

    def pack(self, module: int, parameters: Sequence[Floats]) -> Floats:
        return linear.pack(*parameters)

    def likelihoods(
        self, packed: Floats, parents: Floats, children: Floats, rule: StepRule
    ) -> Floats:
        return linear.likelihoods(packed, parents, children, rule.lr)

    @staticmethod
    def marginal(parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        return _log_density(parents - parameters[0], parameters[1])

    @staticmethod
    def conditional(parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        bias, factor, weights = parameters
        return _log_density(children - bias - (weights @ parents.mT).mT, factor)


def _joint(training: TrainingData, backend: Backend) -> GaussianJoint:
    if training.samples is None:
        assert isinstance(training.exact, GaussianJoint)
        return training.exact
    columns = backend.tensor(training.samples).mT.flatten(0, 1)
    mean = columns.mean(dim=1)
    centred = columns - mean[:, None]
    return GaussianJoint(mean, centred @ centred.T / centred.shape[1])


def _log_normaliser(factor: Tensor) -> Tensor:
    diagonal = factor.diagonal(dim1=1, dim2=2)
    return (diagonal.abs().log() + math.log(math.tau) / 2).sum(dim=1, keepdim=True)


def _log_density(residuals: Tensor, factor: Tensor) -> Tensor:
    whitened = torch.linalg.solve_triangular(factor, residuals.mT, upper=False)
    return -whitened.square().sum(dim=1) / 2 - _log_normaliser(factor)
