"""SCMs whose interventions are drawn as explicit mechanisms, with PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.common.draws_torch import NO_EPISODE
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws.categorical import hits_effect

CAUSE_NOISE, EFFECT_NOISE, NEW_CAUSE, NEW_EFFECT = range(2, 6)
"""Purposes within a stream, after those of `tasks.kernels.cpu.draws.categorical`."""
Parameters = Sequence[Tensor]
"""A mechanism's parameters. Their first axis is the episodes, or 1 where all share them."""
MechanismKind = Literal["cause", "effect", "hard"]


class Mechanisms(ABC):
    """How to draw a family's mechanisms, and how to sample through them."""

    @abstractmethod
    def draw(
        self,
        kind: MechanismKind,
        key: Key,
        episodes: range,
        transfer: TransferSettings,
        backend: Backend,
    ) -> Parameters:
        """A fresh mechanism for each episode. A `hard` one is an effect that ignores the cause."""

    @abstractmethod
    def cause(
        self, mechanism: Parameters, key: Key, episodes: range, length: int, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """Samples [episodes, T, ...] and their log-densities [episodes, T]."""

    @abstractmethod
    def effect(
        self, mechanism: Parameters, causes: Tensor, key: Key, episodes: range, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """The same for the effect, given the causes."""

    def initial(self, key: Key, transfer: TransferSettings) -> tuple[Parameters, Parameters]:
        """The training distribution's two mechanisms, on the CPU."""
        cpu = Backend.on("cpu")
        marginal = self.draw("cause", key, NO_EPISODE, transfer, cpu)
        return marginal, self.draw("effect", key, NO_EPISODE, transfer, cpu)

    def sample(
        self,
        trained: tuple[Parameters, Parameters],
        cause_index: int,
        key: Key,
        episodes: range,
        transfer: TransferSettings,
        backend: Backend,
    ) -> tuple[Tensor, Tensor]:
        """Samples [episodes, 2, T, ...] and their log-densities [episodes, T]."""
        on_cause, on_effect = intervention_masks(key, episodes, transfer, backend.device)
        is_mixed = transfer.intervention == "either"
        marginal, conditional = ([backend.tensor(p) for p in part] for part in trained)
        if transfer.intervention in ("cause", "either"):
            fresh = self.draw("cause", key, episodes, transfer, backend)
            marginal = _where(on_cause, fresh, marginal) if is_mixed else list(fresh)
        if transfer.intervention in ("effect", "either"):
            kind: MechanismKind = "hard" if transfer.intervention_kind == "hard" else "effect"
            fresh = self.draw(kind, key, episodes, transfer, backend)
            conditional = _where(on_effect, fresh, conditional) if is_mixed else list(fresh)
        length = transfer.episode_length
        causes, cause_density = self.cause(marginal, key, episodes, length, backend)
        effects, effect_density = self.effect(conditional, causes, key, episodes, backend)
        return in_observed_order(causes, effects, cause_index), cause_density + effect_density


def intervention_masks(
    key: Key, episodes: range, transfer: TransferSettings, device: str
) -> tuple[Tensor, Tensor]:
    """Two masks [episodes]: the cause is intervened on, and the effect is."""
    numbers = torch.arange(episodes.start, episodes.stop, device=device)
    if transfer.intervention == "either":
        on_effect = hits_effect(key, numbers)
        return ~on_effect, on_effect
    on_cause = torch.full_like(numbers, transfer.intervention == "cause", dtype=torch.bool)
    on_effect = torch.full_like(numbers, transfer.intervention == "effect", dtype=torch.bool)
    return on_cause, on_effect


def in_observed_order(cause: Tensor, effect: Tensor, cause_index: int) -> Tensor:
    """Two variables [episodes, T, ...] as one array [episodes, 2, T, ...]."""
    return torch.stack((effect, cause) if cause_index else (cause, effect), dim=1)


def _where(mask: Tensor, fresh: Parameters, old: Parameters) -> list[Tensor]:
    """`fresh` in the episodes of `mask`, and `old` in the others."""
    return [
        new.where(mask.view(-1, *[1] * (new.dim() - 1)), kept)
        for new, kept in zip(fresh, old, strict=True)
    ]
