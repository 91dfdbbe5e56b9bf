"""This repeats `GraphMetaTransfer.learn` and what it calls, step for step in PyTorch."""

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.graphs.learners.neural.captured import CapturedLearner, Inputs
from metatransfer.tasks.graphs.learners.neural.meta_transfer import GRAPHS, GraphMetaTransfer
from metatransfer.tasks.kernels.cpu.networks import optimizers

_TAYLOR_TERMS = 14


class CapturedMetaTransfer(CapturedLearner, GraphMetaTransfer):
    def move_state(self) -> None:
        self._moments = self.backend.stack([self._gamma, self._mean, self._square])

    def episode_inputs(self, episodes: range) -> dict[str, Floats]:
        settings, steps = self.settings, np.array(episodes) + 1
        draws = self.draw_steps(episodes, (settings.graphs, *self.pairs.shape), GRAPHS)
        return {
            "draws": draws.swapaxes(0, 1),
            "rate": settings.meta_lr / steps**settings.meta_lr_decay,
            "corrections": np.column_stack(optimizers.corrections(steps)),
        }

    def show(self, state: Floats) -> None:
        self._gamma = state

    def learn_on_device(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        settings, (gamma, mean, square) = self.settings, self._moments
        beliefs = gamma.sigmoid() * self.device_pairs
        graphs = inputs["draws"] < beliefs[:, None]
        scores = self.score_on_device(inputs["samples"], graphs)
        estimator = (
            _weighted_gradient if settings.estimator == "weighted" else _rao_blackwell_gradient
        )
        gradient = estimator(gamma, graphs, scores)
        if "targets" in inputs:
            columns = torch.arange(self.variables, device=gamma.device)
            is_target = inputs["targets"][:, None] == columns
            gradient = gradient.masked_fill(is_target[:, None], 0)
        cycles = 2 * beliefs * _exponential(beliefs**2).mT if settings.acyclicity else 0
        gradient += (settings.sparsity + settings.acyclicity * cycles) * beliefs * (1 - beliefs)
        optimizer = optimizers.CODES[settings.meta_optimizer]
        first, second = inputs["corrections"]
        move, *moments = optimizers.update(
            optimizer, gradient * self.device_pairs, mean, square, (first, second)
        )
        self._moments.copy_(torch.stack([gamma - inputs["rate"] * move, *moments]))
        return gamma, gamma.sigmoid() * self.device_pairs, self.device_runs


def _weighted_gradient(gamma: Tensor, graphs: Tensor, scores: Tensor) -> Tensor:
    return gamma.sigmoid() - (graphs * scores.softmax(dim=1)[:, :, None]).sum(dim=1)


def _rao_blackwell_gradient(gamma: Tensor, graphs: Tensor, scores: Tensor) -> Tensor:
    values = (scores - scores.amax(dim=1, keepdim=True)).exp()[:, :, None]
    present, absent = ((side * values).sum(dim=1) / side.sum(dim=1) for side in (graphs, ~graphs))
    delta = torch.where(graphs.any(dim=1) & ~graphs.all(dim=1), present.log() - absent.log(), 0)
    return gamma.sigmoid() - (gamma + delta).sigmoid()


def _exponential(matrices: Tensor) -> Tensor:
    """Exponentiate matrices with entries from 0 to 1. PyTorch's function waits for the device."""
    squarings = 1 + matrices.shape[-1].bit_length()
    scaled = matrices / 2**squarings
    result = identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    for term in range(_TAYLOR_TERMS, 0, -1):
        result = identity + scaled @ result / term
    for _ in range(squarings):
        result = result @ result
    return result
