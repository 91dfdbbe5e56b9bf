"""Implements the linear Gaussian SCM of Appendix D.4, whose two variables are vectors."""

import math
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor

from metatransfer.tasks.bivariate.scms.base import BatchedSCM, TransferSettings
from metatransfer.tasks.bivariate.scms.explicit import (
    CAUSE_NOISE,
    EFFECT_NOISE,
    NEW_CAUSE,
    NEW_EFFECT,
    MechanismKind,
    Mechanisms,
    Parameters,
)
from metatransfer.tasks.common.draws_torch import normals
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.kernels.cpu.vectors.cholesky import scatter_roots

_BLOCK_VALUES = 75_000


class DimensionSettings(Settings):
    """Sets d for every component that works on vectors."""

    dimensions: int = Field(100, ge=1, le=2000, description="d, the length of each variable")


class GaussianSettings(DimensionSettings):
    draws_depend_on = ("dimensions", "coupling")
    coupling: float = Field(
        1.0, ge=0, le=100, description="the standard deviation of the effect's weights, times √d"
    )


@dataclass(frozen=True)
class GaussianJoint:
    """Holds an exact joint distribution: mean [2d] and covariance [2d, 2d], variable 0 first."""

    mean: Tensor
    covariance: Tensor


class LinearMechanisms(Mechanisms):
    """A mechanism is an offset, the Cholesky factor of the noise's precision, and any weights.

    Offsets are standard normal. Covariances are inverse Wishart with 2d + 2 degrees of freedom,
    scaled so that their mean is the identity.
    """

    def __init__(self, settings: GaussianSettings) -> None:
        self._size, self._coupling = settings.dimensions, settings.coupling

    def draw(self, kind: MechanismKind, key: Key, episodes: range, backend: Backend) -> Parameters:
        size = self._size
        purpose = NEW_CAUSE if kind == "cause" else NEW_EFFECT
        rows = [1, 2 * size + 2, 0 if kind == "cause" else size]
        draws = normals(key, episodes, sum(rows) * size, purpose, backend).unflatten(1, (-1, size))
        offset, scatter, weights = draws.split(rows, dim=1)
        if backend.compiled:
            upper = scatter_roots(draws.numpy(), range(1, 1 + rows[1]), 1 / (size + 1))
            root = torch.from_numpy(upper).mT
        else:
            root = torch.linalg.cholesky_ex(scatter.mT @ scatter / (size + 1))[0]
        coupling = self._coupling if kind == "effect" else 0.0
        return [offset, root, weights * coupling / math.sqrt(size)]

    def cause(
        self, mechanism: Parameters, key: Key, episodes: range, length: int, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        draws = normals(key, episodes, length * self._size, CAUSE_NOISE, backend)
        return self._noise(mechanism, draws)

    def effect(
        self, mechanism: Parameters, causes: Tensor, key: Key, episodes: range, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        draws = normals(key, episodes, causes.shape[1] * self._size, EFFECT_NOISE, backend)
        noise, log_density = self._noise(mechanism, draws)
        return causes @ mechanism[2].mT + noise, log_density

    def _noise(self, mechanism: Parameters, draws: Tensor) -> tuple[Tensor, Tensor]:
        offset, root, _ = mechanism
        white = draws.unflatten(1, (-1, self._size))
        log_det = root.diagonal(dim1=1, dim2=2).log().sum(dim=1, keepdim=True)
        log_density = log_det - (white.square().sum(dim=2) + self._size * math.log(math.tau)) / 2
        noise = torch.linalg.solve_triangular(root, white, upper=False, left=False)
        return offset + noise, log_density


class GaussianPair(BatchedSCM):
    """Draws a cause and an effect of d dimensions each, linear and Gaussian."""

    settings_model = GaussianSettings
    domain = "vectors"
    default_cpd = "gaussian"

    def __init__(self, settings: Values, replicate_id: ReplicateId) -> None:
        super().__init__(settings, replicate_id)
        self._size = DimensionSettings.of(settings).dimensions
        self._family = LinearMechanisms(GaussianSettings.of(settings))
        self._trained = self._family.initial(self.key("mechanisms"))

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        size = DimensionSettings.of(settings).dimensions
        samples = 2 * size * TransferSettings.of(settings).episode_length
        values = 3 * size**2 + samples
        return Cost(
            preparation_seconds=2e-3 + 3e-7 * size**2,
            preparation_memory=300 * size**2,
            retained_memory=32 * size**2,
            seconds=1e-8 * values,
            memory=48 * (samples if backend.compiled else values),
        )

    def exact(self) -> GaussianJoint:
        marginal, conditional = ([p[0] for p in mechanism] for mechanism in self._trained)
        cause_mean, cause_root, _ = marginal
        offset, noise_root, weights = conditional
        cause_covariance = torch.cholesky_inverse(cause_root)
        cross = weights @ cause_covariance
        effect_covariance = cross @ weights.T + torch.cholesky_inverse(noise_root)
        rows = torch.cat((cause_covariance, cross.T), 1), torch.cat((cross, effect_covariance), 1)
        mean = torch.cat((cause_mean[0], weights @ cause_mean[0] + offset[0]))
        shift = self.cause * len(weights)  # to observed order
        return GaussianJoint(mean.roll(shift), torch.cat(rows).roll((shift, shift), dims=(0, 1)))

    def sample(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> Tensor:
        """Draw samples. The CPU takes a few episodes at a time, to keep them in its cache."""
        count = 1 + _BLOCK_VALUES // self._size**2 if backend.compiled else len(episodes)
        blocks = (episodes[first : first + count] for first in range(0, len(episodes), count))
        return torch.cat([self.sample_with_density(key, b, transfer, backend)[0] for b in blocks])

    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        return self._family.sample(self._trained, self.cause, key, episodes, transfer, backend)
