"""These mechanisms give an edge the same information at every number of categories."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field
from scipy.special import entr, ndtri, softmax

from metatransfer.tasks.common.draws_numpy import branch, uniform
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.graphs.scms.discrete import (
    GeneratedGraph,
    GeneratedGraphSettings,
    Mechanism,
)

_SHARED_NATS = 0.25
"""Each of k independent parents can tell a binary node this divided by k, and little more."""
_CALIBRATION_VALUES, _MAX_SCALE, _HALVINGS = 2**14, 16.0, 16


class EqualStrengthSettings(GeneratedGraphSettings):
    draws_depend_on = ("graph", "variables", "categories", "edge_nats")
    edge_nats: float = Field(
        0.2,
        ge=0.001,
        le=0.69,
        description="the [information](graphs.md#equal-strength) of an edge, which two categories "
        "limit to log 2. Each of k > 1 parents carries at most 0.25 / k",
    )


class EqualStrengthGraph(GeneratedGraph):
    """Probabilities are proportional to a product of one random Latin square for each parent."""

    settings_model = EqualStrengthSettings
    settings: EqualStrengthSettings

    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        parents = len(parent_states)
        if not parents:
            marginal = -np.log(uniform(key, (1, states), 0))
            return lambda values: marginal.repeat(len(values), axis=0)
        orders, shifts = uniform(key, (2, parents, states), 1).argsort()
        entries = _find_entries(states, parents, self.settings.edge_nats)[orders]
        squares = sliding_window_view(np.hstack([entries, entries]), states, axis=1)

        def mechanism(values: Ints) -> Floats:
            weights = squares[0, shifts[0, values[:, 0]]]
            for parent in range(1, parents):
                weights *= squares[parent, shifts[parent, values[:, parent]]]
            return weights

        return mechanism

    def intervention(self, episode: int, index: int, hard: bool) -> Mechanism:
        """Multiply new squares by a root's distribution, or an even marginal would stay even."""
        redrawn, node = super().intervention(episode, index, hard), self.nodes[index]
        if hard or not node.parents:
            return redrawn
        tilt = self.draw_mechanism(branch(self.key("episodes"), episode), (), node.states)
        return lambda values: redrawn(values) * tilt(values[:1])


@cache
def _find_entries(states: int, parents: int, edge_nats: float) -> Floats:
    """Return the entries of a square's row, by bisection on the scale of their logarithms.

    The information is that of one parent when all are uniform and independent.
    """
    nats = min(edge_nats, _SHARED_NATS / parents) if parents > 1 else edge_nats
    logits = ndtri((np.arange(states) + 0.5) / states)
    others = np.zeros((_CALIBRATION_VALUES // states, states))
    for parent in range(1, parents):
        others += logits[uniform((0, 0), others.shape, parent).argsort()]
    low, high = 0.0, _MAX_SCALE
    for _ in range(_HALVINGS):
        scale = (low + high) / 2
        given = softmax(scale * (logits + others), axis=1).mean(axis=0)
        is_weak = math.log(states) - entr(given).sum() < nats
        low, high = (scale, high) if is_weak else (low, scale)
    return np.exp(scale * logits)
