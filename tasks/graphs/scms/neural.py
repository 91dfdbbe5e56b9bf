"""These mechanisms are random MLPs, with the sizes and the draws of Lippe et al. (2022)."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from metatransfer.tasks.common.draws_numpy import normal, uniform
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.graphs.scms.discrete import GeneratedGraph, Mechanism

_EMBEDDING, _HIDDEN, GAIN, LEAK = 4, 48, 2.5, 0.1


class NeuralGraph(GeneratedGraph):
    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        parents = len(parent_states)
        if not parents:
            marginal = softmax(normal(key, (states,), 0))
            return lambda values: np.broadcast_to(marginal, (len(values), states))
        embeddings = normal(key, (parents, max(parent_states), _EMBEDDING), 0)
        first = GAIN * orthogonal(normal(key, (parents * _EMBEDDING, _HIDDEN), 1))
        bias = uniform(key, (_HIDDEN,), 2) - 0.5
        second = GAIN * orthogonal(normal(key, (_HIDDEN, states), 3))

        def mechanism(values: Ints) -> Floats:
            inputs = embeddings[np.arange(parents), values].reshape(len(values), -1)
            hidden = inputs @ first + bias
            return softmax(second.T @ np.maximum(hidden, LEAK * hidden).T, axis=0).T

        return mechanism


def orthogonal(normals: Floats) -> Floats:
    """Turn normals into a uniformly random matrix with orthonormal columns, or else rows."""
    if normals.shape[0] < normals.shape[1]:
        return orthogonal(normals.T).T
    q, r = np.linalg.qr(normals)
    return q * np.sign(r.diagonal())
