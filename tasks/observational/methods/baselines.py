"""What a learner has to beat."""

import numpy as np

from tasks.observational.methods.base import Learnt, OneByOne, Rows
from tasks.settings import Values


class Empty(OneByOne):
    @classmethod
    def learn(cls, rows: Rows, settings: Values) -> Learnt:
        weights = np.zeros((rows.values.shape[1],) * 2)
        return Learnt(weights > 0, weights)


class Random(OneByOne):
    """A random order, whose edges are each kept with one probability, itself uniform."""

    @classmethod
    def learn(cls, rows: Rows, settings: Values) -> Learnt:
        size, random = rows.values.shape[1], rows.random
        order, kept = random.permutation(size), random.random((size, size)) < random.random()
        edges = kept & (order[:, None] < order)
        return Learnt(edges, edges * 1.0)


class SortRegress(OneByOne):
    """Order by variance, then an adaptive lasso on the earlier variables (Reisach et al. 2021)."""

    @classmethod
    def learn(cls, rows: Rows, settings: Values) -> Learnt:
        from sklearn.linear_model import LassoLarsIC

        values = rows.values - rows.values.mean(axis=0)
        order = np.log(values.var(axis=0)).round(9).argsort(stable=True)
        weights = np.zeros((len(order), len(order)))
        for place in range(1, len(order)):
            inputs, child = values[:, order[:place]], values[:, order[place]]
            scales = abs(np.linalg.lstsq(inputs, child)[0])
            lasso = LassoLarsIC("bic").fit(inputs * scales, child)
            weights[order[:place], order[place]] = lasso.coef_ * scales
        return Learnt(weights != 0, weights)
