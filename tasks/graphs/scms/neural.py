"""These mechanisms are random MLPs, drawn as in the code of ENCO or of SDI."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field
from scipy.special import softmax

from metatransfer.tasks.common.draws_numpy import normal, uniform
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.discrete import GeneratedGraph, Mechanism

_EMBEDDING, _HIDDEN, _GAIN, _LEAK = 4, 48, 2.5, 0.1
_SDI_BIAS = 1.1


class NeuralGraph(GeneratedGraph):
    """The networks have the sizes and the draws of Lippe et al. (2022)."""

    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        parents = len(parent_states)
        if not parents:
            marginal = np.exp(normal(key, (1, states), 0))
            return lambda values: marginal.repeat(len(values), axis=0)
        embeddings = normal(key, (parents * max(parent_states), _EMBEDDING), 0)
        first = _GAIN * orthogonal(normal(key, (parents * _EMBEDDING, _HIDDEN), 1))
        bias = uniform(key, (_HIDDEN,), 2) - 0.5
        second = _GAIN * orthogonal(normal(key, (_HIDDEN, states), 3))
        offsets = max(parent_states) * np.arange(parents)

        def mechanism(values: Ints) -> Floats:
            hidden = embeddings.take(values + offsets, axis=0).reshape(len(values), -1) @ first
            hidden += bias
            # Orthogonal weights keep the logits far too small to overflow.
            logits = np.maximum(hidden, _LEAK * hidden, out=hidden) @ second
            return np.exp(logits, out=logits)

        return mechanism


class RedrawSettings(Settings):
    redraw_every: int = Field(
        0,
        ge=0,
        le=1_000_000_000,
        description="episodes after which all mechanisms and observations are drawn anew on the "
        "same graph, or 0 for never. Only `sdi` can follow",
    )


class SDINeuralGraph(GeneratedGraph):
    """The networks are those of SDI's code (Ke et al. 2019), which draws them anew in each round.

    A network has an input for every variable's one-hot value. All but its parents' are 0.
    """

    sampling_models = (*GeneratedGraph.sampling_models, RedrawSettings)

    @classmethod
    def redraw_every(cls, settings: Values) -> int:
        return RedrawSettings.of(settings).redraw_every

    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        hidden_units = 4 * max(self.settings.variables, states)
        first = _GAIN * orthogonal(normal(key, (self.settings.variables * states, hidden_units), 0))
        second = _GAIN * orthogonal(normal(key, (hidden_units, states), 1))
        biases = _SDI_BIAS * (2 * uniform(key, (hidden_units + states,), 2) - 1)
        offsets = states * np.arange(len(parent_states))
        first = first[: states * len(parent_states)].copy()

        def mechanism(values: Ints) -> Floats:
            hidden = first[values + offsets].sum(axis=1) + biases[:hidden_units]
            return softmax(np.maximum(hidden, _LEAK * hidden) @ second + biases[hidden_units:], 1)

        return mechanism


def orthogonal(normals: Floats) -> Floats:
    """Turn normals into a uniformly random matrix with orthonormal columns, or else rows."""
    if normals.shape[0] < normals.shape[1]:
        return orthogonal(normals.T).T
    q, r = np.linalg.qr(normals)
    return q * np.sign(r.diagonal())
