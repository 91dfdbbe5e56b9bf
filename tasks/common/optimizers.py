"""Runs SGD, RMSprop and Adam on batched tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.kernels.cpu.networks import optimizers


class Optimizer:
    """Ascends the gradient of tensors whose first axis is the batch."""

    def __init__(self, parameters: Sequence[Tensor], optimizer: str) -> None:
        self.parameters = parameters
        self._code = optimizers.CODES[optimizer]
        # The running mean and mean square. One that the optimiser does not use is a scalar.
        in_use = self._code == optimizers.ADAM, self._code != optimizers.SGD
        self._moments = [
            [p.new_zeros(p.shape if is_used else ()) for is_used in in_use] for p in parameters
        ]
        self._steps = parameters[0].new_zeros((), dtype=torch.float64)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rates: Tensor) -> None:
        """Take a step at each batch element's learning rate, in place as CUDA graphs need."""
        heartbeat()
        is_adam = self._code == optimizers.ADAM
        correction = optimizers.corrections(self._steps.add_(1)) if is_adam else (1.0, 1.0)
        for value, gradient, moments in zip(self.parameters, gradients, self._moments, strict=True):
            mean, square = moments
            move, *new_moments = optimizers.update(self._code, gradient, mean, square, correction)
            value.addcmul_(learning_rates.view(-1, *[1] * (value.dim() - 1)), move)
            for moment, new_moment in zip(moments, new_moments, strict=True):
                if moment is not new_moment:
                    moment.copy_(new_moment)
