"""Defines the CPDs that are two differentiable log-densities, and so can adapt by autograd."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from metatransfer.tasks.bivariate.cpds.base import AdaptationStart, BatchedCPD
from metatransfer.tasks.bivariate.cpds.modules import Differentiable, Module
from metatransfer.tasks.core.backend import Backend, Floats


class Parametric(BatchedCPD):
    """Holds a list of `parameters` for each module, whose first axis is the hypothesis."""

    def __init__(self, parameters: Sequence[Sequence[Tensor]], entropies: Sequence[float]) -> None:
        self.parameters = parameters
        self.entropies = entropies

    @abstractmethod
    def marginal(self, parameters: Sequence[Tensor], parents: Tensor, children: Tensor) -> Tensor:
        """Return the log-density [batch, n] of the parents, the hypothesis's cause."""

    @abstractmethod
    def conditional(
        self, parameters: Sequence[Tensor], parents: Tensor, children: Tensor
    ) -> Tensor:
        """Return the log-density [batch, n] of the children given the parents."""

    @classmethod
    def unstack(cls, parameters: Sequence[Sequence[Tensor]], entropies: Floats) -> list[Self]:
        """Split a batch, which has two elements for each replicate, into models."""
        models = []
        for first in range(0, len(entropies), 2):
            pair = slice(first, first + 2)
            copies = [[p[pair].clone() for p in module] for module in parameters]
            models.append(cls(copies, entropies[pair].tolist()))
        return models

    @classmethod
    def modules(
        cls, starts: Sequence[AdaptationStart[Self]], copies: int, optimizer: str, backend: Backend
    ) -> list[Module]:
        learning_rates = backend.tensor([start.learning_rate for start in starts], torch.float64)
        learning_rates = learning_rates.repeat_interleave(copies)
        model = starts[0].model
        modules: list[Module] = []
        for index, log_density in enumerate((model.marginal, model.conditional)):
            by_start = [[p[s.hypothesis] for p in s.model.parameters[index]] for s in starts]
            stacked = map(backend.stack, zip(*by_start, strict=True))
            parameters = [p.repeat_interleave(copies, 0) for p in stacked]
            modules.append(Differentiable(log_density, parameters, learning_rates, optimizer))
        return modules
