"""The base class of invariance methods, with their input and output."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.invariance.sources.base import Domain, Labelled, Shape

Predictor = Callable[[Floats], Floats]


@dataclass(frozen=True)
class MethodInput:
    """A method gets only these inputs for one run.

    Attributes:
        training: The training rows, with the environments along the first axis.
        unlabelled: The features of the test environment.
    """

    training: Labelled
    unlabelled: Floats
    settings: Values
    random: np.random.Generator


@dataclass(frozen=True)
class FitResult:
    """A fit gives a predictor of the target or its log-odds, or none if the method abstains.

    Attributes:
        chosen: The features that the predictor uses, if the method selects features.
    """

    predict: Predictor | None
    chosen: Sequence[int] | None = None
    abstained: bool = False


class InvarianceMethod(Versioned, ABC):
    """A method of the task `invariance` fits predictors to the training environments."""

    scms: ClassVar[Sequence[str]] = ()
    """The method works only on these sources, or on all if there are none."""
    max_features: ClassVar[float] = math.inf
    is_oracle: ClassVar[bool] = False
    """An oracle is given only the causal features."""

    @classmethod
    def parts(cls, domain: Domain) -> list[type[Settings]]:
        """Return the settings models that the method adds to the task."""
        return []

    @classmethod
    def uses_gpu(cls, domain: Domain) -> bool:
        return False

    @classmethod
    def cost(cls, settings: Values, domain: Domain, shape: Shape) -> Cost:
        return Cost(seconds=1e-2)

    @classmethod
    @abstractmethod
    def fit(cls, runs: Sequence[MethodInput], domain: Domain, backend: Backend) -> list[FitResult]:
        """Fit a predictor for each run. No run may affect another."""


def least_squares(rows: Labelled, chosen: Sequence[int]) -> Predictor:
    """Regress the target on the chosen features and a constant, over all environments."""
    x, y = rows.x.reshape(rows.y.size, -1)[:, list(chosen)], rows.y.ravel()
    x_mean, y_mean = x.mean(axis=0), y.mean()
    weights = np.linalg.lstsq(x - x_mean, y - y_mean)[0]
    return lambda new: (new[..., list(chosen)] - x_mean) @ weights + y_mean
