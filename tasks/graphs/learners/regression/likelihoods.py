"""The distribution of a variable around a network's outputs [outputs, rows]."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import log_softmax, softmax

from metatransfer.tasks.core.backend import Floats, Ints

_DEGREES, _PRIOR_ROWS = 8, 10
"""The noise has this many degrees of freedom, and an environment's scale is drawn towards the
others' as if by this many rows. Both were chosen by hand."""
_LEAST_VARIANCE = 1e-13


class Likelihood(ABC):
    outputs: int

    @abstractmethod
    def adjust(self, outputs: Floats) -> "Likelihood":
        """Return this likelihood with its own parameters, if any, fitted to `outputs`."""

    @abstractmethod
    def loss(self, outputs: Floats) -> float:
        """Return minus the mean log-likelihood, up to a constant."""

    @abstractmethod
    def slopes(self, outputs: Floats) -> tuple[Floats, Floats]:
        """Return each row's gradient of the log-likelihood, and a root of its curvature."""


class StudentNoise(Likelihood):
    """The noise is Student's t with a scale for each environment, so outliers decide no fit."""

    outputs = 1

    def __init__(self, values: Floats, environment: Ints, variances: Floats | None = None) -> None:
        self._values, self._environment = values.astype(np.float32), environment
        self._variances = np.ones_like(self._values) if variances is None else variances

    def adjust(self, outputs: Floats) -> "StudentNoise":
        squares = (self._values - outputs[0]).astype(float) ** 2 + _LEAST_VARIANCE
        sizes = np.bincount(self._environment)
        variances = np.bincount(self._environment, squares) / np.maximum(sizes, 1)
        for _ in range(3):
            weights = (_DEGREES + 1) / (_DEGREES + squares / variances[self._environment])
            sums = np.bincount(self._environment, weights * squares)
            usual = np.exp(
                np.log(sums[sizes > 0] / sizes[sizes > 0]) @ sizes[sizes > 0] / len(squares)
            )
            variances = (sums + _PRIOR_ROWS * usual) / (sizes + _PRIOR_ROWS)
        of_rows = variances.astype(np.float32)[self._environment]
        return StudentNoise(self._values, self._environment, of_rows)

    def loss(self, outputs: Floats) -> float:
        scaled = (self._values - outputs[0]) ** 2 / (_DEGREES * self._variances)
        losses = (_DEGREES + 1) * np.log1p(scaled) + np.log(self._variances)
        return float(losses.mean(dtype=float)) / 2

    def slopes(self, outputs: Floats) -> tuple[Floats, Floats]:
        errors = self._values - outputs
        weights = (_DEGREES + 1) / (_DEGREES * self._variances + errors**2)
        return weights * errors, np.sqrt(weights)


class Softmax(Likelihood):
    """The variable is a category, and the outputs are its logits."""

    def __init__(self, values: Floats) -> None:
        self._indicators = np.unique(values)[:, None] == values
        self.outputs = len(self._indicators)

    def adjust(self, outputs: Floats) -> "Softmax":
        return self

    def loss(self, outputs: Floats) -> float:
        return -float(log_softmax(outputs, axis=0)[self._indicators].mean(dtype=float))

    def slopes(self, outputs: Floats) -> tuple[Floats, Floats]:
        """Return the gradient twice, since the mean of its square is the curvature."""
        gradients = self._indicators - softmax(outputs, axis=0)
        return gradients, gradients
