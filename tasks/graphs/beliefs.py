"""Edge beliefs are listed by pair here, so that work on them need not grow with d²."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.graph_data import EdgeBeliefs


class PairBeliefs(NamedTuple):
    """This holds the beliefs in some ordered pairs of d variables. Any other has the belief 0.

    Attributes:
        pairs: The pairs' numbers, in ascending order. The edge from i to j has i · d + j.
    """

    pairs: Ints
    probability: Floats
    variables: int

    @classmethod
    def of(cls, beliefs: EdgeBeliefs) -> "PairBeliefs":
        """List the beliefs. A built-in learner's matrix may be a `coo_array`, sorted by row."""
        matrix, size = beliefs.probability, beliefs.probability.shape[0]
        if isinstance(matrix, coo_array):
            return cls(matrix.row.astype(int) * size + matrix.col, matrix.data, size)
        pairs = np.flatnonzero(matrix)
        return cls(pairs, matrix.take(pairs).astype(float), size)

    @property
    def edges(self) -> Ints:
        """Return the pairs that are edges of the learnt graph."""
        return self.pairs[self.probability > 0.5]

    @property
    def doubt(self) -> Floats:
        """Return, for each pair, the belief that the learnt graph is wrong about it."""
        return np.minimum(self.probability, 1 - self.probability)

    def at(self, pairs: Ints) -> Floats:
        if not len(self.pairs):
            return np.zeros(len(pairs))
        index = self.pairs.searchsorted(pairs).clip(max=len(self.pairs) - 1)
        return np.where(self.pairs[index] == pairs, self.probability[index], 0)

    def sum_by_source(self, values: Floats) -> Floats:
        """Sum a value for each pair over the edges out of each variable, which gives [d]."""
        return np.bincount(self.pairs // self.variables, values, self.variables).astype(float)


def as_dense(beliefs: EdgeBeliefs) -> EdgeBeliefs:
    if isinstance(beliefs.probability, coo_array):
        return replace(beliefs, probability=beliefs.probability.toarray())
    return beliefs
