"""Categorical mechanisms as explicit tables of log-probabilities: [episodes, rows, N]."""

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.explicit import (
    CAUSE_NOISE,
    EFFECT_NOISE,
    NEW_CAUSE,
    NEW_EFFECT,
    MechanismKind,
    Mechanisms,
    Parameters,
)
from metatransfer.tasks.common.draws_torch import uniforms
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws.dirichlet import fill_log_gamma
from metatransfer.tasks.kernels.cpu.draws.philox import philox


class TableMechanisms(Mechanisms):
    """Samples by inverting the cumulative probabilities. Subclasses draw the tables."""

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
    """Tables from the categorical SCM's prior. `concentration` is that of a conditional's rows."""

    def __init__(self, size: int, concentration: float) -> None:
        self._size, self._concentration = size, concentration

    def draw(
        self,
        kind: MechanismKind,
        key: Key,
        episodes: range,
        transfer: TransferSettings,
        backend: Backend,
    ) -> Parameters:
        purpose = NEW_CAUSE if kind == "cause" else NEW_EFFECT
        draws = np.empty((len(episodes), self._size if kind == "effect" else 1, self._size))
        for table, episode in zip(draws, episodes, strict=True):
            episode_key = philox(key, 0, episode, purpose, 0)[:2]
            fill_log_gamma(episode_key, self._concentration if kind == "effect" else 1.0, table)
        return [backend.tensor(draws).log_softmax(dim=-1)]


def _inverse_cdf(table: Tensor, rows: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """The values at `quantiles` in the given rows of `table`, and their log-probabilities.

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
