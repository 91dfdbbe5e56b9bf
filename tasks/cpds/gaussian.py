"""The CPDs of Appendix D.4: linear Gaussians whose parameter is the Cholesky factor itself."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from tasks.backend import Backend, Floats
from tasks.cpds.base import MAX_RATE, InnerLoop, Pretraining, Training
from tasks.cpds.compiled import Compiled, Rule
from tasks.effort import Effort
from tasks.kernels import linear_sgd
from tasks.scms.base import Transfer
from tasks.scms.gaussian import Dimensions, Normal
from tasks.settings import Values


class GaussianPretraining(Dimensions, Pretraining):
    @model_validator(mode="after")
    def _full_rank(self) -> Self:
        if self.pretrain_samples is not None and self.pretrain_samples <= 2 * self.dimensions:
            raise ValueError("pretrain_samples must be above twice dimensions, to fit a covariance")
        return self


class GaussianInnerLoop(InnerLoop):
    inner_lr: float = Field(0.001, ge=0, le=MAX_RATE)


class LinearGaussian(Compiled):
    """A module is a bias [1, d] and a factor [d, d], and a conditional has weights [d, d] too."""

    settings_model = GaussianPretraining
    inner_model = GaussianInnerLoop
    domain = "vectors"

    @classmethod
    def effort(cls, settings: Values, backend: Backend) -> Effort:
        own, inner = GaussianPretraining.of(settings), InnerLoop.of(settings)
        size, length = own.dimensions, Transfer.of(settings).episode_length
        has_kernel = backend.compiled and inner.is_plain
        step = 1e-9 * size**2 if has_kernel else 8e-6 + 3e-8 * size**2
        return Effort(
            preparation_seconds=1e-3 + 1e-7 * size * (size + (own.pretrain_samples or 0)),
            preparation_memory=200 * size**2 + 128 * size * (own.pretrain_samples or 0),
            held_memory=96 * size**2 + 2**12,
            episode_seconds=length * (step / inner.batch_size + 1e-9 * size * (size + 100)),
            episode_memory=size * (16 * length if has_kernel else 200 * size + 128 * length),
        )

    @classmethod
    def pretrain(cls, data: Sequence[Training], settings: Values, backend: Backend) -> list[Self]:
        """Both factorisations of the joint, read off its Cholesky factor in either order."""
        size, joints = Dimensions.of(settings).dimensions, [_joint(t, backend) for t in data]
        means = backend.stack([j.mean.roll(turn) for j in joints for turn in (0, size)])[:, None]
        covariances = [j.covariance.roll((t, t), dims=(0, 1)) for j in joints for t in (0, size)]
        factor = torch.linalg.cholesky_ex(backend.stack(covariances))[0]
        own, cross, noise = (
            factor[:, :size, :size],
            factor[:, size:, :size],
            factor[:, size:, size:],
        )
        weights = torch.linalg.solve_triangular(own, cross, upper=False, left=False)
        centre = means[..., :size]
        bias = means[..., size:] - centre @ weights.mT
        entropies = _log_volume(own)[:, 0] + size / 2
        return cls.unstack([[centre, own], [bias, noise, weights]], backend.host(entropies))

    def has_kernel(self, inner: InnerLoop) -> bool:
        return inner.is_plain

    def laid_out(self, module: int, parameters: Sequence[Floats]) -> Floats:
        return np.ascontiguousarray(np.vstack([parameters[0], *(p.T for p in parameters[1:])]))

    def likelihoods(self, start: Floats, parents: Floats, children: Floats, rule: Rule) -> Floats:
        return linear_sgd.likelihoods(start, parents, children, rule[1])

    @staticmethod
    def marginal(parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        return _log_density(parents - parameters[0], parameters[1])

    @staticmethod
    def conditional(parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        bias, factor, weights = parameters
        return _log_density(children - bias - (weights @ parents.mT).mT, factor)


def _joint(training: Training, backend: Backend) -> Normal:
    if training.samples is None:
        assert isinstance(training.exact, Normal)
        return training.exact
    columns = backend.tensor(training.samples).mT.flatten(0, 1)
    mean = columns.mean(dim=1)
    centred = columns - mean[:, None]
    return Normal(mean, centred @ centred.T / centred.shape[1])


def _log_volume(factor: Tensor) -> Tensor:
    diagonal = factor.diagonal(dim1=1, dim2=2)
    return (diagonal.abs().log() + math.log(math.tau) / 2).sum(dim=1, keepdim=True)


def _log_density(residuals: Tensor, factor: Tensor) -> Tensor:
    white = torch.linalg.solve_triangular(factor, residuals.mT, upper=False)
    return -white.square().sum(dim=1) / 2 - _log_volume(factor)
