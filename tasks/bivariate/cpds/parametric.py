"""Defines the CPDs that are two log-densities, which adapt by autograd or in a CPU kernel."""

import weakref
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.bivariate.cpds.base import (
    AdaptationStart,
    BatchedCPD,
    EpisodeBatch,
    step_rule,
)
from metatransfer.tasks.bivariate.cpds.modules import Differentiable, Module
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.kernels.cpu.networks.dense import Trainer
from metatransfer.tasks.kernels.cpu.networks.optimizers import SGD, StepRule

_STEPS_PER_HEARTBEAT = 200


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


class Compiled(Parametric):
    """Adapts with its kernel where the backend and the inner loop allow, and else by autograd."""

    @abstractmethod
    def has_kernel(self, inner: InnerLoopSettings) -> bool:
        """Return whether `likelihoods` can run this inner loop."""

    @abstractmethod
    def pack(self, module: int, parameters: Sequence[Floats]) -> Any:
        """Lay out one hypothesis's module as its kernel takes it."""

    @abstractmethod
    def likelihoods(self, packed: Any, parents: Floats, children: Floats, rule: StepRule) -> Floats:
        """Return a module's online log-likelihood [episodes]. A marginal has children = parents."""

    def frozen(self, samples: Floats) -> Floats:
        """Return each module's log-likelihood without adaptation: [episodes, 2, 2]."""
        return self._online(samples, StepRule(SGD, 0.0, 1))

    @classmethod
    def gains(cls, batch: EpisodeBatch, lr_factor: float = 1.0) -> Floats:
        models, inner = cast(Sequence[Self], batch.models), batch.inner
        if not cls._uses_kernels(batch, inner):
            return super().gains(batch, lr_factor)
        gains = np.zeros((len(models), len(batch.samples[0]), 2, 2))
        for run, rate in enumerate(batch.learning_rates(lr_factor)):
            model, episodes = models[run], batch.samples[run]
            if rate and inner.batch_size < episodes.shape[2]:
                online = model._online(episodes, step_rule(inner, rate))
                with np.errstate(invalid="ignore"):
                    gains[run] = online - model._cached_frozen(episodes)
        return gains

    @classmethod
    def frozen_totals(cls, batch: EpisodeBatch) -> Floats:
        if not cls._uses_kernels(batch, InnerLoopSettings.of({})):
            return super().frozen_totals(batch)
        pairs = zip(cast(Sequence[Self], batch.models), batch.samples, strict=True)
        return np.stack([model._cached_frozen(samples) for model, samples in pairs])

    @classmethod
    def _uses_kernels(cls, batch: EpisodeBatch, inner: InnerLoopSettings) -> bool:
        models = cast(Sequence[Self], batch.models)
        return batch.backend.compiled and all(model.has_kernel(inner) for model in models)

    @cached_property
    def _packed_modules(self) -> dict[tuple[int, int], Any]:
        return {
            (h, module): self.pack(module, [p[h].numpy() for p in self.parameters[module]])
            for h, module in np.ndindex(2, 2)
        }

    @cached_property
    def _frozen_by_samples_id(self) -> dict[int, Floats]:
        return {}

    def _cached_frozen(self, samples: Array) -> Floats:
        """Return `frozen`, and keep it while `samples` live, since every learning rate needs it."""
        cache = self._frozen_by_samples_id
        if id(samples) not in cache:
            cache[id(samples)] = self.frozen(Backend.to_numpy(samples))
            weakref.finalize(samples, cache.pop, id(samples))
        return cache[id(samples)]

    def _online(self, samples: Array, rule: StepRule) -> Floats:
        heartbeat()
        data = Backend.to_numpy(samples)
        scores = np.empty((len(samples), 2, 2))
        for (hypothesis, module), packed in self._packed_modules.items():
            parents, children = data[:, hypothesis], data[:, hypothesis ^ module]
            scores[:, hypothesis, module] = self.likelihoods(packed, parents, children, rule)
        return scores


def train(trainer: Trainer, steps: int, learning_rate: float) -> list[Floats]:
    """Train a network, and return its matrices."""
    for first in range(0, steps, _STEPS_PER_HEARTBEAT):
        heartbeat()
        trainer.advance(
            range(first, min(first + _STEPS_PER_HEARTBEAT, steps)), steps, float(learning_rate)
        )
    return trainer.network.matrices()
