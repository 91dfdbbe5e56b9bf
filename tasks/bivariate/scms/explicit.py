"""Samples SCMs whose interventions are drawn as explicit mechanisms, with PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.common.draws_torch import NO_EPISODE, uniforms
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws.categorical import hits_effect
from metatransfer.tasks.kernels.cpu.draws.dirichlet import fill_log_gamma
from metatransfer.tasks.kernels.cpu.draws.philox import philox

CAUSE_NOISE, EFFECT_NOISE, NEW_CAUSE, NEW_EFFECT = range(2, 6)
"""These values of Philox's `purpose` follow those of `tasks.kernels.cpu.draws.categorical`."""
Parameters = Sequence[Tensor]
"""These are a mechanism's parameters. Their first axis is the episodes, or 1 if all share them."""
MechanismKind = Literal["cause", "effect", "hard"]


class Mechanisms(ABC):
    """Draws a family's mechanisms, and samples through them."""

    @abstractmethod
    def draw(self, kind: MechanismKind, key: Key, episodes: range, backend: Backend) -> Parameters:
        """Draw a mechanism for each episode. A `hard` one is an effect that ignores the cause."""

    @abstractmethod
    def cause(
        self, mechanism: Parameters, key: Key, episodes: range, length: int, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """Draw causes [episodes, T, ...], and return their log-densities [episodes, T] too."""

    @abstractmethod
    def effect(
        self, mechanism: Parameters, causes: Tensor, key: Key, episodes: range, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """Draw an effect for each of the `causes`, and return their log-densities too."""

    def initial(self, key: Key) -> tuple[Parameters, Parameters]:
        """Draw the training distribution's two mechanisms, on the CPU."""
        cpu = Backend.on("cpu")
        return self.draw("cause", key, NO_EPISODE, cpu), self.draw("effect", key, NO_EPISODE, cpu)

    def sample(
        self,
        trained: tuple[Parameters, Parameters],
        cause_index: int,
        key: Key,
        episodes: range,
        transfer: TransferSettings,
        backend: Backend,
    ) -> tuple[Tensor, Tensor]:
        """Intervene, and draw samples [episodes, 2, T, ...] and log-densities [episodes, T]."""
        on_cause, on_effect = intervention_masks(key, episodes, transfer, backend.device)
        is_mixed = transfer.intervention == "either"
        marginal, conditional = ([backend.tensor(p) for p in part] for part in trained)
        if transfer.intervention in ("cause", "either"):
            fresh = self.draw("cause", key, episodes, backend)
            marginal = _where(on_cause, fresh, marginal) if is_mixed else list(fresh)
        if transfer.intervention in ("effect", "either"):
            kind: MechanismKind = "hard" if transfer.intervention_kind == "hard" else "effect"
            fresh = self.draw(kind, key, episodes, backend)
            conditional = _where(on_effect, fresh, conditional) if is_mixed else list(fresh)
        length = transfer.episode_length
        causes, cause_density = self.cause(marginal, key, episodes, length, backend)
        effects, effect_density = self.effect(conditional, causes, key, episodes, backend)
        return in_observed_order(causes, effects, cause_index), cause_density + effect_density


class TableMechanisms(Mechanisms):
    """Samples from the tables of log-probabilities [episodes, rows, N] that a subclass draws."""

    def cause(
        self, mechanism: Parameters, key: Key, episodes: range, length: int, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        quantiles = uniforms(key, episodes, length, CAUSE_NOISE, backend)
        return _inverse_cdf(mechanism[0], torch.zeros_like(quantiles, dtype=torch.long), quantiles)

    def effect(
        self, mechanism: Parameters, causes: Tensor, key: Key, episodes: range, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        quantiles = uniforms(key, episodes, causes.shape[1], EFFECT_NOISE, backend)
        table = mechanism[0]
        return _inverse_cdf(table, causes % table.shape[1], quantiles)


class DirichletTables(TableMechanisms):
    """Draws tables from the categorical SCM's prior. `concentration` is that of a conditional."""

    def __init__(self, size: int, concentration: float) -> None:
        self._size, self._concentration = size, concentration

    def draw(self, kind: MechanismKind, key: Key, episodes: range, backend: Backend) -> Parameters:
        purpose = NEW_CAUSE if kind == "cause" else NEW_EFFECT
        draws = np.empty((len(episodes), self._size if kind == "effect" else 1, self._size))
        for table, episode in zip(draws, episodes, strict=True):
            episode_key = philox(key, 0, episode, purpose, 0)[:2]
            fill_log_gamma(episode_key, self._concentration if kind == "effect" else 1.0, table)
        return [backend.tensor(draws).log_softmax(dim=-1)]


def intervention_masks(
    key: Key, episodes: range, transfer: TransferSettings, device: str
) -> tuple[Tensor, Tensor]:
    """Return the masks [episodes] of the interventions on the cause, and of those on the effect."""
    numbers = torch.arange(episodes.start, episodes.stop, device=device)
    if transfer.intervention == "either":
        on_effect = hits_effect(key, numbers)
        return ~on_effect, on_effect
    on_cause = torch.full_like(numbers, transfer.intervention == "cause", dtype=torch.bool)
    on_effect = torch.full_like(numbers, transfer.intervention == "effect", dtype=torch.bool)
    return on_cause, on_effect


def in_observed_order(cause: Tensor, effect: Tensor, cause_index: int) -> Tensor:
    """Stack two variables [episodes, T, ...] into one array [episodes, 2, T, ...]."""
    return torch.stack((effect, cause) if cause_index else (cause, effect), dim=1)


def _where(mask: Tensor, fresh: Parameters, old: Parameters) -> list[Tensor]:
    """Take `fresh` in the episodes of `mask`, and `old` in the others."""
    return [
        new.where(mask.view(-1, *[1] * (new.dim() - 1)), kept)
        for new, kept in zip(fresh, old, strict=True)
    ]


def _inverse_cdf(table: Tensor, rows: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values at `quantiles` in the given rows of `table`, and their log-probabilities.

    One search serves all rows, since row r's cumulative probabilities are raised by r.
    """
    count, height, size = table.shape
    cumulative = table.exp().cumsum(dim=-1).clamp(max=1)
    cumulative += torch.arange(height, device=table.device)[:, None]
    cells = torch.searchsorted(
        cumulative.flatten(1), (rows + quantiles).contiguous().view(count, -1)
    )
    log_p = table.flatten(1).gather(1, cells)
    return (cells % size).view_as(rows), log_p.view_as(rows)
