"""These are the random MLPs of SDI's code (Ke et al. 2019), which it draws anew in each round."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field
from scipy.special import softmax

from metatransfer.tasks.common.draws_numpy import normal, uniform
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.discrete import GeneratedGraph, Mechanism
from metatransfer.tasks.graphs.scms.neural import GAIN, LEAK, orthogonal

_BIAS = 1.1


class RedrawSettings(Settings):
    redraw_every: int = Field(
        0,
        ge=0,
        le=1_000_000_000,
        description="episodes after which all mechanisms and observations are drawn anew on the "
        "same graph, or 0 for never. Only `sdi` can follow",
    )


class SDINeuralGraph(GeneratedGraph):
    """A network has an input for every variable's one-hot value. All but its parents' are 0."""

    sampling_models = (*GeneratedGraph.sampling_models, RedrawSettings)

    def __init__(self, settings: Values, replicate_id: ReplicateId, contents: Contents) -> None:
        self._variables = self.settings_model.of(settings).variables
        super().__init__(settings, replicate_id, contents)

    @classmethod
    def redraw_every(cls, settings: Values) -> int:
        return RedrawSettings.of(settings).redraw_every

    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        hidden_units = 4 * max(self._variables, states)
        first = GAIN * orthogonal(normal(key, (self._variables * states, hidden_units), 0))
        second = GAIN * orthogonal(normal(key, (hidden_units, states), 1))
        biases = _BIAS * (2 * uniform(key, (hidden_units + states,), 2) - 1)
        offsets = states * np.arange(len(parent_states))

        def mechanism(values: Ints) -> Floats:
            hidden = first[values + offsets].sum(axis=1) + biases[:hidden_units]
            return softmax(np.maximum(hidden, LEAK * hidden) @ second + biases[hidden_units:], 1)

        return mechanism
