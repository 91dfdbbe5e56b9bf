"""The models of Magliacane et al. (2018): three variables, and two contexts that act on them.

There are three domains: no context, C2 alone, and C1 alone. The last is the test environment, and
C1 never acts on the target itself. The features are the other two variables, and C2.
"""

import numpy as np
from pydantic import Field

from metatransfer.tasks.common.dags.families import random_permutation
from metatransfer.tasks.common.draws_numpy import branch, normal, uniform
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.invariance.sources.base import (
    EnvironmentSource,
    InvarianceDataset,
    Labelled,
    Shape,
)

_NOISE_STD = 0.08
_TRAINING, _VALIDATION, _EDGES, _SIZES, _SIGNS, _PAIRS = range(10, 16)
_CONTEXTS = ((0, 0), (0, 1), (1, 0))


class ContextSettings(Settings):
    samples: int = Field(1000, ge=10, le=1_000_000, description="rows in each environment")
    shift: float = Field(1.0, ge=0, le=1000, description="the factor on both contexts' effects")


class ContextSource(EnvironmentSource):
    settings_model = ContextSettings

    @classmethod
    def shape(cls, settings: Values) -> Shape:
        return 2, ContextSettings.of(settings).samples, 3

    @classmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> InvarianceDataset:
        options = ContextSettings.of(settings)
        key = replicate_id.key("mechanisms", "context")
        *others, target = random_permutation(key, 3).tolist()
        # The rows are the three variables in causal order, C1, C2, and two hidden confounders.
        edges = uniform(key, (7, 3), _EDGES) < 0.5
        edges[:3] = np.triu(edges[:3], 1)
        edges[3, target] = False
        edges[5:] = edges[5:, :1] & (uniform(key, (2, 3), _PAIRS).argsort(axis=1) > 0)
        signs = np.where(uniform(key, edges.shape, _SIGNS) < 0.5, -1, 1)
        weights = np.where(edges, signs * (0.2 + 0.8 * normal(key, edges.shape, _SIZES)), 0.0)
        weights[3:5] *= options.shift

        def sample(purpose: int) -> tuple[Floats, Floats]:
            shape = options.samples, 5
            noise = np.stack([normal(branch(key, domain), shape, purpose) for domain in range(3)])
            contexts = np.broadcast_to(np.array(_CONTEXTS)[:, None], (3, options.samples, 2))
            confounded_noise = noise[..., :3] + noise[..., 3:] @ weights[5:]
            inputs = _NOISE_STD * confounded_noise + contexts @ weights[3:5]
            system = inputs @ np.linalg.inv(np.eye(3) - weights[:3])
            return np.concatenate([system[..., others], contexts[..., 1:]], -1), system[..., target]

        x, y = sample(_TRAINING)
        validation_x, validation_y = sample(_VALIDATION)
        true_weights = weights[[*others, 4], target]
        return InvarianceDataset(
            replicate_id.digest("context", options.shift),
            training=Labelled(x[:2], y[:2]),
            validation=Labelled(validation_x[:2], validation_y[:2]),
            test=Labelled(x[2], y[2]),
            causal_features=lambda x: x * (true_weights != 0),
            names=("x1", "x2", "c2"),
            weights=true_weights,
            unmixing=np.eye(3),
        )
