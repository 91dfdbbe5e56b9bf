"""Implements the SCM of Appendix D.3: A is normal, and B is a random spline of A plus noise."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from scipy.interpolate import PPoly, make_interp_spline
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
from metatransfer.tasks.common.draws_torch import NO_EPISODE, normals, uniforms
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values

_KNOT_RANGE = 8.0
"""The knots' positions and heights lie within plus or minus this."""
_CAUSE_STD = 2.0
_LOG_ROOT_TAU = math.log(math.tau) / 2


class SplineSettings(Settings):
    draws_depend_on = ("spline_knots", "spline_degree", "spline_seed")
    spline_knots: int = Field(8, ge=2, le=100, description="the spline's knots, over [−8, 8]")
    spline_degree: int = Field(2, ge=1, le=5, description="the spline's degree")
    spline_seed: int | None = Field(
        None, ge=0, lt=2**32, description="fixes the spline, as this seed does in the authors' code"
    )

    @model_validator(mode="after")
    def _enough_knots(self) -> Self:
        if self.spline_knots <= self.spline_degree:
            raise ValueError("spline_knots must be above spline_degree")
        return self


class ShiftSettings(TransferSettings):
    shift: float = Field(
        default=1.0,
        ge=0,
        le=1000,
        description="an intervention draws the cause's mean within ± this",
    )


@dataclass(frozen=True)
class SplineMechanisms(Mechanisms):
    """The cause's mechanism is its mean, and the effect's is the heights of the knots."""

    starts: Floats
    basis: Floats
    shift: float = 0.0

    @classmethod
    def of(cls, settings: SplineSettings) -> Self:
        """Tabulate where the spline's pieces start, and each knot's polynomial on each piece."""
        knots = np.linspace(-_KNOT_RANGE, _KNOT_RANGE, settings.spline_knots)
        cardinal = [
            PPoly.from_spline(make_interp_spline(knots, heights, k=settings.spline_degree).tck)
            for heights in np.eye(len(knots))
        ]
        pieces = np.diff(cardinal[0].x) > 0
        basis = np.stack([spline.c[:, pieces] for spline in cardinal])
        return cls(cardinal[0].x[:-1][pieces], basis)

    def draw(self, kind: MechanismKind, key: Key, episodes: range, backend: Backend) -> Parameters:
        if kind == "cause":
            return [self.shift * (2 * uniforms(key, episodes, 1, NEW_CAUSE, backend) - 1)]
        draws = uniforms(key, episodes, len(self.basis), NEW_EFFECT, backend)
        heights = _KNOT_RANGE * (2 * draws - 1)
        return [heights[:, :1].expand_as(heights) if kind == "hard" else heights]

    def cause(
        self, mechanism: Parameters, key: Key, episodes: range, length: int, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        noise = normals(key, episodes, length, CAUSE_NOISE, backend)
        log_density = -(noise**2) / 2 - _LOG_ROOT_TAU - math.log(_CAUSE_STD)
        return mechanism[0] + _CAUSE_STD * noise, log_density

    def effect(
        self, mechanism: Parameters, causes: Tensor, key: Key, episodes: range, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        starts = backend.tensor(self.starts)
        # Beyond the knots, the first and last polynomials go on.
        piece = (torch.searchsorted(starts, causes.contiguous()) - 1).clamp(min=0)
        offset = causes - starts[piece]
        height = torch.zeros_like(causes)
        for coefficients in torch.einsum("ek,kcp->cep", mechanism[0], backend.tensor(self.basis)):
            height = height * offset + coefficients.expand(len(causes), -1).gather(1, piece)
        noise = normals(key, episodes, causes.shape[1], EFFECT_NOISE, backend)
        return height + noise, -(noise**2) / 2 - _LOG_ROOT_TAU


class SplinePair(BatchedSCM):
    """Draws a normal cause, and an effect that is a spline of it plus unit noise."""

    settings_model = SplineSettings
    transfer_model = ShiftSettings
    domain = "scalars"
    default_cpd = "mdn"

    def __init__(self, settings: Values, replicate_id: ReplicateId) -> None:
        super().__init__(settings, replicate_id)
        spline = SplineSettings.of(settings)
        self._family = SplineMechanisms.of(spline)
        self.trained = self._family.initial(self.key("mechanisms"))
        if spline.spline_seed is not None:  # with the generator of the authors' notebooks
            random = np.random.RandomState(spline.spline_seed)
            heights = random.uniform(-_KNOT_RANGE, _KNOT_RANGE, (1, spline.spline_knots))
            self.trained = self.trained[0], [torch.from_numpy(heights)]

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        length = TransferSettings.of(settings).episode_length
        return Cost(
            preparation_seconds=3e-3,
            preparation_memory=2**16,
            retained_memory=2**14,
            seconds=1e-7 * length,
            memory=128 * length,
        )

    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(transfer, ShiftSettings)
        family = replace(self._family, shift=transfer.shift)
        return family.sample(self.trained, self.cause, key, episodes, transfer, backend)

    def at_mean(self, mean: float, size: int) -> Tensor:
        """Draw samples [2, size] of the cause and then the effect, with the cause's mean given."""
        mechanisms = [torch.tensor([[mean]], dtype=torch.float64)], self.trained[1]
        transfer = ShiftSettings(episode_length=size, intervention="none")
        key, cpu = self.key("episodes", mean), Backend.on("cpu")
        return self._family.sample(mechanisms, 0, key, NO_EPISODE, transfer, cpu)[0][0]
