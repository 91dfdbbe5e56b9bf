"""The SCM of Appendix D.3: A is normal, and B is a random spline of A plus unit noise."""

import math
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from scipy.interpolate import PPoly, make_interp_spline
from torch import Tensor

from tasks.backend import Backend
from tasks.draws import ONCE, normals, uniforms
from tasks.effort import Effort
from tasks.scms.base import SCM, Transfer
from tasks.scms.explicit import (
    CAUSE_NOISE,
    EFFECT_NOISE,
    NEW_CAUSE,
    NEW_EFFECT,
    Mechanisms,
    Parameters,
    Redraw,
)
from tasks.settings import Settings, Values
from tasks.streams import Address, Key

REACH, CAUSE_STD = 8.0, 2.0
_LOG_ROOT_TAU = math.log(math.tau) / 2


class SplineSettings(Settings):
    spline_knots: int = Field(8, ge=2, le=100)
    spline_degree: int = Field(2, ge=1, le=5)

    @model_validator(mode="after")
    def _enough_knots(self) -> Self:
        if self.spline_knots <= self.spline_degree:
            raise ValueError("spline_knots must be above spline_degree")
        return self


class Shifts(Transfer):
    shift: float = Field(default=1.0, ge=0, le=1000)
    """An intervention draws the cause's mean uniformly from [-shift, shift]."""


class Splines(Mechanisms):
    """The cause's mechanism is its mean, and the effect's is the heights of the knots."""

    def __init__(self, settings: SplineSettings) -> None:
        places = np.linspace(-REACH, REACH, settings.spline_knots)
        cardinal = [
            PPoly.from_spline(make_interp_spline(places, heights, k=settings.spline_degree).tck)
            for heights in np.eye(len(places))
        ]
        pieces = np.diff(cardinal[0].x) > 0
        self._starts = cardinal[0].x[:-1][pieces]
        self._basis = np.stack([spline.c[:, pieces] for spline in cardinal])

    def draw(
        self, what: Redraw, key: Key, episodes: range, transfer: Transfer, backend: Backend
    ) -> Parameters:
        assert isinstance(transfer, Shifts)
        if what == "cause":
            return [transfer.shift * (2 * uniforms(key, episodes, 1, NEW_CAUSE, backend) - 1)]
        heights = REACH * (2 * uniforms(key, episodes, len(self._basis), NEW_EFFECT, backend) - 1)
        return [heights[:, :1].expand_as(heights) if what == "hard" else heights]

    def cause(
        self, mechanism: Parameters, key: Key, episodes: range, length: int, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        noise = normals(key, episodes, length, CAUSE_NOISE, backend)
        return mechanism[0] + CAUSE_STD * noise, -(noise**2) / 2 - _LOG_ROOT_TAU - math.log(
            CAUSE_STD
        )

    def effect(
        self, mechanism: Parameters, causes: Tensor, key: Key, episodes: range, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        starts = backend.tensor(self._starts)
        # Beyond the knots, the first and last polynomials go on.
        piece = (torch.searchsorted(starts, causes.contiguous()) - 1).clamp(min=0)
        offset, height = causes - starts[piece], torch.zeros_like(causes)
        for row in torch.einsum("ek,kcp->cep", mechanism[0], backend.tensor(self._basis)):
            height = height * offset + row.expand(len(causes), -1).gather(1, piece)
        noise = normals(key, episodes, causes.shape[1], EFFECT_NOISE, backend)
        return height + noise, -(noise**2) / 2 - _LOG_ROOT_TAU


class Spline(SCM):
    settings_model = SplineSettings
    transfer_model = Shifts
    domain = "scalars"
    default_cpd = "mdn"

    def __init__(self, settings: Values, address: Address) -> None:
        super().__init__(settings, address)
        self._family = Splines(SplineSettings.of(settings))
        self.trained = self._family.initial(self.key("mechanisms"), Shifts(shift=0))

    @classmethod
    def effort(cls, settings: Values, backend: Backend) -> Effort:
        length = Transfer.of(settings).episode_length
        return Effort(3e-3, 2**16, 2**14, 1e-7 * length, 128 * length)

    def sample_with_density(
        self, key: Key, episodes: range, transfer: Transfer, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        return self._family.run(self.trained, self.cause, key, episodes, transfer, backend)

    def at_mean(self, mean: float, size: int) -> Tensor:
        """Samples [2, size] of the cause and then the effect, with the cause's mean given."""
        mechanisms = [torch.tensor([[mean]], dtype=torch.float64)], self.trained[1]
        transfer = Shifts(episode_length=size, intervention="none")
        key, cpu = self.key("episodes", mean), Backend.on("cpu")
        return self._family.run(mechanisms, 0, key, ONCE, transfer, cpu)[0][0]
