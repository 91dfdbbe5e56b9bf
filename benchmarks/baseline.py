"""The yardstick: Algorithm 1 as a lean autograd loop, one episode at a time.

It has no modules, optimiser objects or data loaders, and both models share one backward pass.
"""

import torch
from torch.distributions import Dirichlet


class Baseline:
    def __init__(self, categories: int, length: int, rate: float) -> None:
        self._length, self._rate = length, rate
        self._prior = Dirichlet(torch.ones(categories))
        self._effect = self._prior.sample((categories,))
        joint = self._prior.sample()[:, None] * self._effect
        self._start = [
            table.log().contiguous()
            for side in (joint, joint.T)
            for table in (side.sum(1), side / side.sum(1, keepdim=True))
        ]
        self.gamma = torch.zeros(())

    def episode(self) -> None:
        causes = torch.multinomial(self._prior.sample(), self._length, replacement=True)
        effects = torch.multinomial(self._effect[causes], 1)[:, 0]
        tables = [table.clone().requires_grad_() for table in self._start]
        delta = 0.0
        for a, b in zip(causes.tolist(), effects.tolist(), strict=True):
            forward = tables[0].log_softmax(0)[a] + tables[1][a].log_softmax(0)[b]
            backward = tables[2].log_softmax(0)[b] + tables[3][b].log_softmax(0)[a]
            delta += forward.item() - backward.item()
            gradients = torch.autograd.grad(forward + backward, tables)
            with torch.no_grad():
                for table, gradient in zip(tables, gradients, strict=True):
                    table.add_(gradient, alpha=self._rate)
        self.gamma -= self.gamma.sigmoid() - (self.gamma + delta).sigmoid()
