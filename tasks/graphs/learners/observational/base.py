"""The base of the observational learners that train all runs of a batch side by side."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner


class RunRows(NamedTuple):
    """One run's values [samples, variables], and its private random generator."""

    values: Floats
    random: np.random.Generator


class BatchedObservationalLearner(BatchedGraphLearner):
    interventions = "ignored"

    @abstractmethod
    def learn(self, data: Sequence[RunRows]) -> list[EdgeBeliefs]:
        """A graph for each run."""

    def fit(self, data: Sequence[Data]) -> None:
        pairs = zip(data, self.generators(len(data[0].targets) - 1), strict=True)
        self._beliefs = self.learn([RunRows(rows.values, random) for rows, random in pairs])

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        return self._beliefs
