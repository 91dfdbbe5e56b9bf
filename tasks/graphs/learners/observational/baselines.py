"""The other learners are compared with these trivial ones."""

import numpy as np

from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.graphs.learners.base import BuiltinLearner


class Empty(BuiltinLearner):
    variable_types = ("continuous", "categorical")
    interventions = "ignored"

    def fit(self, data: Data, random: np.random.Generator) -> None:
        self.beliefs = EdgeBeliefs(np.zeros((len(data.states),) * 2))


class Random(BuiltinLearner):
    """This draws a DAG in a random order, with an edge density that is uniform from 0 to 1."""

    variable_types = ("continuous", "categorical")
    interventions = "ignored"

    def fit(self, data: Data, random: np.random.Generator) -> None:
        size = len(data.states)
        order = random.permutation(size)
        kept = random.random((size, size)) < random.random()
        edges = kept & (order[:, None] < order)
        self.beliefs = EdgeBeliefs(edges)


class SortRegress(BuiltinLearner):
    """This sorts by variance, and fits an adaptive lasso in that order (Reisach et al. 2021)."""

    interventions = "ignored"

    def fit(self, data: Data, random: np.random.Generator) -> None:
        from sklearn.linear_model import LassoLarsIC

        values = data.values - data.values.mean(axis=0)
        order = np.log(values.var(axis=0)).round(9).argsort(stable=True)
        weights = np.zeros((len(order), len(order)))
        for position in range(1, len(order)):
            earlier, child = values[:, order[:position]], values[:, order[position]]
            scales = abs(np.linalg.lstsq(earlier, child)[0])
            lasso = LassoLarsIC("bic").fit(earlier * scales, child)
            weights[order[:position], order[position]] = lasso.coef_ * scales
        self.beliefs = EdgeBeliefs(weights != 0, weights)
