"""Implements the ground truth of `run_mlp.py` in the first repository of the paper's authors."""

import math

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from metatransfer.tasks.bivariate.scms.explicit import MechanismKind, Parameters
from metatransfer.tasks.bivariate.scms.neural import NeuralMechanisms, NeuralPair
from metatransfer.tasks.common.draws_torch import NO_EPISODE
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws.neural import HIDDEN

_TRAINED_BIAS, _REDRAWN_BIAS = 1.0, 0.1
"""Biases are uniform within these bounds, before an intervention and after one."""


class LeakyMechanisms(NeuralMechanisms):
    """Each layer's weights have the variance 2 / its outputs, where `neural` has 2 / its inputs."""

    def draw(self, kind: MechanismKind, key: Key, episodes: range, backend: Backend) -> Parameters:
        bound = _TRAINED_BIAS if episodes is NO_EPISODE else _REDRAWN_BIAS
        output_layer, hidden_layer = self.layers(kind, key, episodes, backend)
        hidden = bound * _as_uniform(hidden_layer[:, :1])
        if kind == "effect":
            hidden = hidden + hidden_layer[:, 1:] * math.sqrt(2 / HIDDEN)
        weights = output_layer[:, 1:] * math.sqrt(2 / output_layer.shape[2])
        logits = leaky_relu(hidden) @ weights + bound * _as_uniform(output_layer[:, :1])
        return [logits.log_softmax(dim=-1)]


def _as_uniform(normals: Tensor) -> Tensor:
    """Turn standard normals into uniforms within ±1."""
    return torch.erf(normals / math.sqrt(2))


class LeakyNeuralPair(NeuralPair):
    """Draws from leaky networks in plain PyTorch, since it has no compiled sampler."""

    default_cpd = "leaky_mlp"
    mechanisms = LeakyMechanisms
    has_kernel = False
