"""Implements the CPDs of `run_mlp.py` in the paper's first repository, in plain PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field
from scipy.special import entr

from metatransfer.tasks.bivariate.cpds.base import TrainingData
from metatransfer.tasks.bivariate.cpds.mlp import MLP, MLPSettings
from metatransfer.tasks.bivariate.cpds.modules import Differentiable, both_hypotheses
from metatransfer.tasks.bivariate.cpds.tabular import log_joint
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.common.draws_numpy import branch, normal, uniform, uniforms
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Values

_PRETRAIN_BATCH = 256
_STEPS_AT_ONCE = 50


class LeakyMLPSettings(MLPSettings):
    pretrain_lr: float = Field(0.001, gt=0, le=100, description="the constant rate of pretraining")


class LeakyMLP(MLP):
    """Differs from `mlp` by its leaky ReLU, its initial weights, and pretraining on batches."""

    settings_model = LeakyMLPSettings
    has_logit_kernel = False
    leak = 0.01

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        cost = MLP.cost(settings, replace(backend, compiled=False))
        size = CategorySettings.of(settings).categories
        steps = MLPSettings.of(settings).pretrain_steps
        return replace(
            cost,
            seconds=10 * cost.seconds,
            preparation_seconds=steps * (1e-4 + 1e-5 * size),
            preparation_memory=cost.preparation_memory + _PRETRAIN_BATCH * (4000 + 64 * size),
        )

    @classmethod
    def pretrain(
        cls, data: Sequence[TrainingData], settings: Values, backend: Backend
    ) -> list[Self]:
        """Fit by Adam at a constant rate, on batches drawn from the exact or counted joint."""
        mlp, size = LeakyMLPSettings.of(settings), CategorySettings.of(settings).categories
        joints = [np.exp(log_joint(training, settings, backend)) for training in data]
        rate = backend.tensor([mlp.pretrain_lr])
        modules = []
        for module, log_density in enumerate((cls.marginal, cls.conditional)):
            keys = [branch(training.key, 2 * h + module) for training in data for h in (0, 1)]
            drawn = zip(*(_initial(key, size, mlp.hidden_units) for key in keys), strict=True)
            parameters = [backend.stack(arrays).float() for arrays in drawn]
            modules.append(Differentiable(log_density, parameters[1 - module :], rate, "adam"))
        for first in range(0, mlp.pretrain_steps, _STEPS_AT_ONCE):
            heartbeat()
            steps = range(first, min(first + _STEPS_AT_ONCE, mlp.pretrain_steps))
            pairs = zip(joints, data, strict=True)
            samples = backend.stack(
                [_draw(joint, training.key, steps) for joint, training in pairs]
            )
            for fitted in modules:
                fitted.online(*both_hypotheses(samples), _PRETRAIN_BATCH)
        marginals = np.array([joint.sum(axis=axis) for joint in joints for axis in (1, 0)])
        trained = [[parameter.detach() for parameter in fitted.parameters] for fitted in modules]
        return cls.unstack(trained, entr(marginals).sum(axis=1))


def _initial(key: Key, size: int, hidden: int) -> list[Floats]:
    """Draw both layers' weights and biases, as the SCM `leaky_neural` draws its own."""
    parameters = []
    for layer, (inputs, outputs) in enumerate(((size, hidden), (hidden, size))):
        parameters.append(normal(key, (inputs, outputs), 2 * layer) * math.sqrt(2 / outputs))
        parameters.append(2 * uniform(key, (1, outputs), 2 * layer + 1) - 1)
    return parameters


def _draw(joint: Floats, key: Key, steps: range) -> Floats:
    """Draw the batches of some `steps`, one after the other: [2, samples]."""
    cumulative = joint.cumsum()
    cells = cumulative.searchsorted(uniforms(key, steps, (_PRETRAIN_BATCH,), 0) * cumulative[-1])
    return np.stack(np.divmod(cells.ravel(), len(joint)))
