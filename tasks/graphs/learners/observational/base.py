"""GraN-DAG and DAG-GNN use these classes to train all runs of a batch side by side, in PyTorch."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner
from metatransfer.tasks.kernels.cpu.networks import optimizers


class RunRows(NamedTuple):
    """This holds one run's values [samples, variables], and its private random generator."""

    values: Floats
    random: np.random.Generator


class BatchedObservationalLearner(BatchedGraphLearner):
    interventions = "ignored"
    uses_gpu = True

    @abstractmethod
    def learn(self, data: Sequence[RunRows]) -> list[EdgeBeliefs]:
        """Learn a graph for each run."""

    def fit(self, data: Sequence[Data]) -> None:
        pairs = zip(data, self.generators(len(data[0].targets) - 1), strict=True)
        self._beliefs = self.learn([RunRows(rows.values, random) for rows, random in pairs])

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        return self._beliefs


class PackedParameters:
    """This packs a batch of models into flat tensors, so that a step takes few operations.

    `values` and `gradients` are contiguous views [batch, ...] of `flat` and `flat_gradient`.
    """

    def __init__(self, models: Sequence[Sequence[Floats]], backend: Backend) -> None:
        """Pack `models`, which holds each model's list of initial parameters."""
        self._pack([backend.tensor(np.stack(part)) for part in zip(*models, strict=True)])
        self.mean, self.mean_square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self._steps: Any = self.flat.new_zeros(())

    def _pack(self, tensors: Sequence[Tensor]) -> None:
        self._shapes = [tensor.shape for tensor in tensors]
        self.flat = torch.cat([tensor.flatten() for tensor in tensors])
        self.flat_gradient = torch.zeros_like(self.flat)
        self.values, self.gradients = self.views(self.flat), self.views(self.flat_gradient)

    def views(self, flat: Tensor) -> list[Tensor]:
        """Split a tensor that is laid out like `self.flat` into the parameters' shapes."""
        parts = flat.split([math.prod(shape) for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def descend(self, optimizer: int, learning_rate: Tensor) -> None:
        """Take one optimiser step. It works in place, so that a CUDA graph can replay it."""
        is_adam = optimizer == optimizers.ADAM
        correction = optimizers.corrections(self._steps.add_(1)) if is_adam else (1.0, 1.0)
        move, mean, mean_square = optimizers.update(
            optimizer, self.flat_gradient, self.mean, self.mean_square, correction
        )
        self.flat.addcmul_(learning_rate, move, value=-1)
        self.mean.copy_(mean)
        self.mean_square.copy_(mean_square)

    def keep(self, indices: list[int]) -> None:
        """Keep only these models of the batch."""
        self.mean, self.mean_square = (
            torch.cat([part[indices].flatten() for part in self.views(moment)])
            for moment in (self.mean, self.mean_square)
        )
        self._pack([value[indices] for value in self.values])
