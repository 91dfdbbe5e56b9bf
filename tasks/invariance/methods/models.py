"""The predictors that are trained by gradient descent, batched over runs."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.invariance.methods.base import MethodInput, Predictor
from metatransfer.tasks.invariance.sources.base import Shape


class FitSettings(Settings):
    fit_steps: int = Field(50_000, ge=1, le=10_000_000, description="steps of full-batch Adam")
    fit_lr: float = Field(1e-3, gt=0, le=10, description="the learning rate of Adam")
    weight_decay: float = Field(0.0, ge=0, le=1e6, description="the weight of the L2 penalty")


class NetworkFitSettings(FitSettings):
    fit_steps: int = Field(300, ge=1, le=10_000_000, description="steps of full-batch Adam")
    fit_lr: float = Field(1e-2, gt=0, le=10, description="the learning rate of Adam")
    weight_decay: float = Field(2e-3, ge=0, le=1e6, description="the weight of the L2 penalty")
    hidden_units: int = Field(16, ge=1, le=4096, description="units in each hidden layer")


class BatchedModel(ABC):
    """A model holds one predictor for each run, along the first axis of every parameter."""

    settings_model: ClassVar[type[FitSettings]]
    parameters: list[Tensor]

    @abstractmethod
    def __init__(self, runs: Sequence[MethodInput], backend: Backend) -> None:
        """Take the training rows, and draw the initial parameters."""

    @classmethod
    @abstractmethod
    def step_seconds(cls, settings: Values, shape: Shape) -> float:
        """Return the expected seconds of one training step of one run."""

    @abstractmethod
    def risks(self) -> tuple[Tensor, Callable[[], Tensor]]:
        """Return the risks [runs, environments], and a function for their IRM penalties.

        A penalty is the squared gradient with respect to the fixed classifier of equation 17.
        """

    @abstractmethod
    def predictor(self, index: int) -> Predictor:
        """Return the trained predictor of one run."""


class LinearMap(BatchedModel):
    """A square matrix, which starts as the identity, feeds a fixed classifier of ones.

    The squared error needs each environment's second moments alone, so a step's cost does not
    grow with the rows.
    """

    settings_model = FitSettings

    def __init__(self, runs: Sequence[MethodInput], backend: Backend) -> None:
        rows = [np.concatenate([run.training.x, run.training.y[..., None]], -1) for run in runs]
        self._centres = [xy.mean(axis=(0, 1)) for xy in rows]
        centred = (xy - centre for xy, centre in zip(rows, self._centres, strict=True))
        moments = backend.stack([xy.mT @ xy / xy.shape[1] for xy in centred])
        self._xx = moments[..., :-1, :-1].flatten(1, 2)
        self._xy, self._yy = moments[..., :-1, -1], moments[..., -1, -1]
        self.parameters = [backend.stack([np.eye(moments.shape[-1] - 1)] * len(runs))]

    @classmethod
    def step_seconds(cls, settings: Values, shape: Shape) -> float:
        return 2e-6 + 4e-9 * (4 + shape[0]) * shape[2] ** 2

    def risks(self) -> tuple[Tensor, Callable[[], Tensor]]:
        weights = self.parameters[0].sum(dim=2, keepdim=True)
        half_gradient = (self._xx @ weights).view_as(self._xy) - self._xy
        risks = ((half_gradient - self._xy) @ weights)[..., 0] + self._yy
        return risks, lambda: (2 * half_gradient @ self.parameters[0]).square().mean(dim=2)

    def predictor(self, index: int) -> Predictor:
        weights = Backend.to_numpy(self.parameters[0][index].sum(dim=1))
        centre = self._centres[index]
        return lambda x: (x - centre[:-1]) @ weights + centre[-1]


class NetworkModel(BatchedModel):
    """Two ReLU layers give the label's log-odds, under a fixed classifier of 1."""

    settings_model = NetworkFitSettings

    def __init__(self, runs: Sequence[MethodInput], backend: Backend) -> None:
        self._x = backend.stack([run.training.x for run in runs]).flatten(1, 2)
        self._y = backend.stack([run.training.y for run in runs])
        hidden = NetworkFitSettings.of(runs[0].settings).hidden_units
        self.parameters = []
        for fan_in, fan_out in itertools.pairwise((self._x.shape[2], hidden, hidden, 1)):
            bound = np.sqrt(6 / (fan_in + fan_out))
            draws = [run.random.uniform(-bound, bound, (fan_out, fan_in)) for run in runs]
            biases = self._x.new_zeros(len(runs), fan_out, 1)
            self.parameters += [backend.stack(draws).float(), biases]

    @classmethod
    def step_seconds(cls, settings: Values, shape: Shape) -> float:
        hidden = NetworkFitSettings.of(settings).hidden_units
        return 6e-11 * shape[0] * shape[1] * (8 + hidden) * (shape[2] + 2 * hidden)

    def risks(self) -> tuple[Tensor, Callable[[], Tensor]]:
        logits = _forward(self.parameters, self._x).view_as(self._y)
        risks = (softplus(logits) - self._y * logits).mean(dim=2)
        return risks, lambda: ((logits.sigmoid() - self._y) * logits).mean(dim=2).square()

    def predictor(self, index: int) -> Predictor:
        parameters = [parameter[index, None].detach().cpu() for parameter in self.parameters]

        def predict(x: Floats) -> Floats:
            rows = torch.tensor(x).view(1, -1, x.shape[-1])
            return _forward(parameters, rows).view(x.shape[:-1]).numpy()

        return predict


def _forward(parameters: Sequence[Tensor], x: Tensor) -> Tensor:
    """Run the network with rows on the last axis, so that narrow layers fill vector registers."""
    x = x.mT
    for layer in range(0, len(parameters), 2):
        x = torch.baddbmm(parameters[layer + 1], parameters[layer], x.relu() if layer else x)
    return x


MODELS: dict[str, type[BatchedModel]] = {"numbers": LinearMap, "images": NetworkModel}
