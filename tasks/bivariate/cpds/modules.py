"""Initialises, fits and adapts modules in PyTorch, on any device.

The first axis, `batch`, holds independent copies of a module. A minibatch is a group of samples.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from metatransfer.tasks.common.draws_torch import uniforms
from metatransfer.tasks.common.optimizers import Optimizer
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.gpu.cuda_graphs import repeat

LogDensity = Callable[[Sequence[Tensor], Tensor, Tensor], Tensor]
"""This maps parameters [batch, ...], parents and children [batch, n, ...] to scores [batch, n]."""


class Module(ABC):
    """Holds a batch of marginals or of conditionals. A marginal models the parents alone."""

    @abstractmethod
    def score(self, parents: Tensor, children: Tensor) -> Tensor:
        """Return each sample's log-likelihood [batch, n], without adapting."""

    @abstractmethod
    def step(self, parents: Tensor, children: Tensor) -> Tensor:
        """Score a minibatch, and then take one step up its mean log-likelihood."""

    def online(self, parents: Tensor, children: Tensor, batch_size: int) -> Tensor:
        """Adapt as in equation 3, and return each sample's score before its step: [batch, T]."""
        if parents.requires_grad or children.requires_grad:
            scored = map(self.step, parents.split(batch_size, 1), children.split(batch_size, 1))
            return torch.cat(list(scored), dim=1)
        full_steps, remainder = divmod(parents.shape[1], batch_size)
        indices = torch.arange(batch_size if full_steps else 0, device=parents.device)
        scores = torch.empty(parents.shape[:2], dtype=torch.float64, device=parents.device)

        def step() -> None:
            minibatch = parents.index_select(1, indices), children.index_select(1, indices)
            scores.index_copy_(1, indices, self.step(*minibatch).double())
            indices.add_(batch_size)

        repeat(step, full_steps, parents.device)
        if remainder:
            scores[:, -remainder:] = self.step(parents[:, -remainder:], children[:, -remainder:])
        return scores


class Differentiable(Module):
    """Adapts by autograd, in place.

    Batch elements share no parameter, so one backward pass serves all. If the data require
    gradients, they receive those of the summed log-likelihood.
    """

    def __init__(
        self,
        log_density: LogDensity,
        parameters: Sequence[Tensor],
        learning_rates: Tensor,
        optimizer: str,
    ) -> None:
        self.parameters = [parameter.requires_grad_() for parameter in parameters]
        self._log_density = log_density
        self._learning_rates = learning_rates.to(parameters[0].dtype)
        self._optimizer = Optimizer(self.parameters, optimizer)

    @torch.no_grad()
    def score(self, parents: Tensor, children: Tensor) -> Tensor:
        return self._log_density(self.parameters, parents, children)

    def step(self, parents: Tensor, children: Tensor) -> Tensor:
        scores = self._log_density(self.parameters, parents, children)
        data = [x for x in (parents, children) if x.requires_grad]
        gradients = torch.autograd.grad(
            scores.mean(dim=1).sum(), [*self.parameters, *data], materialize_grads=True
        )
        self._optimizer.step(gradients[: len(self.parameters)], self._learning_rates)
        if data:
            sum_gradients = [scores.shape[1] * g for g in gradients[len(self.parameters) :]]
            torch.autograd.backward(data, sum_gradients)
        return scores.detach()


def both_hypotheses(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the parents and children [2 runs, n] of each hypothesis, for samples [runs, 2, n]."""
    return samples.flatten(0, 1), samples.flip(1).flatten(0, 1)


def cycling_minibatches(
    parents: Tensor, children: Tensor, size: int
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Return a function from a step's number to its `size` samples, which wrap around."""
    offsets = torch.arange(size, device=parents.device)

    def minibatch(step: Tensor) -> tuple[Tensor, Tensor]:
        indices = (offsets + step * size) % parents.shape[1]
        return parents[:, indices], children[:, indices]

    return minibatch


def initial_layers(keys: Sequence[Key], widths: Sequence[int], backend: Backend) -> list[Tensor]:
    """Draw a weight [batch, in, out] and a bias [batch, 1, out] for each layer.

    Each key gives two batch elements. Values are uniform within ±1/√in, as in `torch.nn.Linear`.
    """
    parameters = []
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        draws = [uniforms(key, range(2), (inputs + 1) * outputs, layer, backend) for key in keys]
        values = (2 * torch.cat(draws).float().unflatten(1, (-1, outputs)) - 1) / math.sqrt(inputs)
        parameters += [values[:, 1:].clone(), values[:, :1].clone()]
    return parameters


def decayed(learning_rate: float, steps_done: Tensor, steps: int) -> Tensor:
    """Return the rate after `steps_done`, as it falls to 0 along a cosine."""
    return learning_rate * (1 + (math.pi / steps * steps_done).cos()) / 2


def fit(
    objective: Callable[[Tensor], Tensor],
    parameters: Sequence[Tensor],
    steps: int,
    learning_rate: float,
) -> None:
    """Maximise `objective(step)` [batch], in place, by Adam with a cosine decay."""
    optimizer = Optimizer([parameter.requires_grad_() for parameter in parameters], "adam")
    steps_done = parameters[0].new_zeros(1, dtype=torch.long)

    def step() -> None:
        total = objective(steps_done).sum()
        gradients = torch.autograd.grad(total, parameters, materialize_grads=True)
        optimizer.step(gradients, decayed(learning_rate, steps_done, steps))
        steps_done.add_(1)

    repeat(step, steps, steps_done.device)
    for parameter in parameters:
        parameter.requires_grad_(False)
