"""Modules that adapt in many independent lanes at once, on any device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tasks.kernels import optimizers
from tasks.pulse import beat

LogDensity = Callable[[Sequence[Tensor], Tensor, Tensor], Tensor]
"""From parameters [lanes, ...], parents and children [lanes, n, ...] to [lanes, n]."""


class Module(ABC):
    """One marginal or conditional in each lane. A marginal ignores the parents."""

    @abstractmethod
    def score(self, parents: Tensor, children: Tensor) -> Tensor:
        """Log-likelihoods [lanes, n]."""

    @abstractmethod
    def step(self, parents: Tensor, children: Tensor) -> Tensor:
        """Score a batch, and then take one step up its mean log-likelihood."""

    def online(self, parents: Tensor, children: Tensor, batch_size: int) -> Tensor:
        """Equation 3: each sample's log-likelihood before the step that uses it, [lanes, T]."""
        batches = zip(parents.split(batch_size, 1), children.split(batch_size, 1), strict=True)
        return torch.cat([self.step(*batch) for batch in batches], dim=1)


class Ascent:
    """An optimiser's state for tensors whose first axis is the lanes, each with its own rate."""

    def __init__(self, parameters: Sequence[Tensor], optimizer: str) -> None:
        self.parameters = parameters
        self._optimizer = optimizers.CODES[optimizer]
        self._moments = [(p.new_zeros(()), p.new_zeros(())) for p in parameters]
        self._steps = 0

    @torch.no_grad()
    def climb(self, gradients: Sequence[Tensor], rates: Tensor) -> None:
        self._steps += 1
        beat()
        correction = optimizers.corrections(self._steps)
        for index, (value, gradient) in enumerate(zip(self.parameters, gradients, strict=True)):
            mean, square = self._moments[index]
            move, mean, square = optimizers.update(
                self._optimizer, gradient, mean, square, correction
            )
            self._moments[index] = mean, square
            value.addcmul_(rates.view(-1, *[1] * (value.dim() - 1)), move)


class Differentiable(Module):
    """Adapts by autograd, in place. Lanes share no parameter, so one backward pass serves all.

    If the data require gradients, they receive those of the summed log-likelihood.
    """

    def __init__(
        self, log_density: LogDensity, parameters: Sequence[Tensor], rates: Tensor, optimizer: str
    ) -> None:
        self.parameters = [parameter.requires_grad_() for parameter in parameters]
        self._log_density, self._rates = log_density, rates.to(parameters[0].dtype)
        self._ascent = Ascent(self.parameters, optimizer)

    @torch.no_grad()
    def score(self, parents: Tensor, children: Tensor) -> Tensor:
        return self._log_density(self.parameters, parents, children)

    def step(self, parents: Tensor, children: Tensor) -> Tensor:
        scores = self._log_density(self.parameters, parents, children)
        size, data = scores.shape[1], [x for x in (parents, children) if x.requires_grad]
        gradients = torch.autograd.grad(
            scores.mean(dim=1).sum(), [*self.parameters, *data], materialize_grads=True
        )
        self._ascent.climb(gradients[: len(self.parameters)], self._rates)
        if data:
            torch.autograd.backward(data, [size * g for g in gradients[len(self.parameters) :]])
        return scores.detach()


def fit(
    objective: Callable[[int], Tensor], parameters: Sequence[Tensor], steps: int, rate: float
) -> None:
    """Maximise `objective(step)`, a value for each lane, by Adam with a cosine decay. In place."""
    ascent = Ascent([parameter.requires_grad_() for parameter in parameters], "adam")
    rates = parameters[0].new_tensor([rate])
    for step in range(steps):
        gradients = torch.autograd.grad(objective(step).sum(), parameters)
        ascent.climb(gradients, rates * (1 + math.cos(math.pi * step / steps)) / 2)
    for parameter in parameters:
        parameter.requires_grad_(False)
