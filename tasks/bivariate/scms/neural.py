"""Implements the SCM of Appendix D.2: categorical variables whose mechanisms are random MLPs."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from metatransfer.tasks.bivariate.scms.base import BatchedSCM, TransferSettings
from metatransfer.tasks.bivariate.scms.categorical import CategorySettings
from metatransfer.tasks.bivariate.scms.explicit import (
    CAUSE_NOISE,
    EFFECT_NOISE,
    NEW_CAUSE,
    NEW_EFFECT,
    MechanismKind,
    Parameters,
    TableMechanisms,
    intervention_masks,
)
from metatransfer.tasks.common.draws_torch import NO_EPISODE, normals, uniforms
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.kernels.cpu.draws.neural import HIDDEN, fill_variable

_BLOCK_DRAWS = 2**16
_TRAINED_BIAS, _REDRAWN_BIAS = 1.0, 0.1
"""A leaky network's biases are uniform within these bounds, before and after an intervention."""


class NeuralMechanisms(TableMechanisms):
    """Draws tables from He-initialised networks with one ReLU layer.

    A bias is drawn like the weights of its layer. With zero biases MLP(0) would be uniform, and an
    intervention on the cause would change nothing.
    """

    def __init__(self, size: int) -> None:
        self._size = size

    def weights(self, kind: MechanismKind, key: Key, episodes: range, backend: Backend) -> Tensor:
        """Draw standard normals for each episode: the output layer, and then the hidden one."""
        inputs = self._size if kind == "effect" else 0
        count = (HIDDEN + 1) * self._size + (1 + inputs) * HIDDEN
        return normals(key, episodes, count, NEW_CAUSE if kind == "cause" else NEW_EFFECT, backend)

    def layers(
        self, kind: MechanismKind, key: Key, episodes: range, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """Draw the `weights` as two matrices for each episode, with the bias in the first row."""
        weights = self.weights(kind, key, episodes, backend)
        output_layer, hidden_layer = weights.tensor_split([(HIDDEN + 1) * self._size], dim=1)
        return output_layer.unflatten(1, (-1, self._size)), hidden_layer.unflatten(1, (-1, HIDDEN))

    def draw(self, kind: MechanismKind, key: Key, episodes: range, backend: Backend) -> Parameters:
        output_layer, hidden_layer = self.layers(kind, key, episodes, backend)
        output_layer = output_layer * math.sqrt(2 / HIDDEN)
        hidden_layer = hidden_layer * math.sqrt(2 / self._size)
        hidden = hidden_layer[:, :1] + hidden_layer[:, 1:] if kind == "effect" else hidden_layer
        logits = hidden.relu() @ output_layer[:, 1:] + output_layer[:, :1]
        return [logits.log_softmax(dim=-1)]


class NeuralPair(BatchedSCM):
    """Draws a cause and an effect with N values each, through random networks."""

    settings_model = CategorySettings
    domain = "categories"
    default_cpd = "mlp"
    mechanisms = NeuralMechanisms
    has_kernel = True

    def __init__(self, settings: Values, replicate_id: ReplicateId) -> None:
        super().__init__(settings, replicate_id)
        self._family = self.mechanisms(CategorySettings.of(settings).categories)
        self._trained = self._family.initial(self.key("mechanisms"))
        self._cumulative = [table[0].exp().cumsum(dim=1).numpy() for [table] in self._trained]

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        size, transfer = CategorySettings.of(settings).categories, TransferSettings.of(settings)
        rows = size if transfer.intervention in ("effect", "either") else 1
        values = (rows + 4 * HIDDEN) * size + 4 * transfer.episode_length
        memory = 40 * (transfer.episode_length if backend.compiled and cls.has_kernel else values)
        return Cost(
            preparation_seconds=1e-3 + 3e-8 * size**2,
            preparation_memory=32 * size**2,
            retained_memory=16 * size**2,
            seconds=3e-9 * values,
            memory=memory,
        )

    def exact(self) -> Floats:
        [marginal], [conditional] = self._trained
        joint = (marginal[0].T + conditional[0]).numpy()
        return joint.T if self.cause else joint

    def sample(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> Array:
        if not (backend.compiled and self.has_kernel):
            return super().sample(key, episodes, transfer, backend)
        length, size = transfer.episode_length, self._cumulative[0].shape[1]
        masks = intervention_masks(key, episodes, transfer, "cpu")
        effect_kind: MechanismKind = "hard" if transfer.intervention_kind == "hard" else "effect"
        kinds: list[MechanismKind] = ["cause", effect_kind]
        # Zeros, the cause and the effect: each is the parent of the next.
        chain = np.zeros((3, len(episodes), length), np.int32)
        block = 1 + _BLOCK_DRAWS // ((HIDDEN + 1) * size + length)
        scratch = np.empty(size)
        for variable, noise in enumerate((CAUSE_NOISE, EFFECT_NOISE)):
            cumulative = self._cumulative[variable]
            quantiles = np.ascontiguousarray(uniforms(key, episodes, length, noise, backend))
            for start in range(0, len(episodes), block):
                rows = slice(start, start + block)
                redrawn = masks[variable].numpy()[rows]
                networks = np.empty((0, 0))
                if redrawn.any():
                    drawn = self._family.weights(kinds[variable], key, episodes[rows], backend)
                    networks = np.ascontiguousarray(drawn)
                parents, out = chain[variable, rows], chain[variable + 1, rows]
                fill_variable(cumulative, networks, redrawn, parents, quantiles[rows], scratch, out)
        _, cause, effect = chain
        return np.stack((effect, cause) if self.cause else (cause, effect), axis=1)

    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        return self._family.sample(self._trained, self.cause, key, episodes, transfer, backend)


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
    """Draws the ground truth of `run_mlp.py` in the authors' first repository, in plain PyTorch."""

    default_cpd = "leaky_mlp"
    mechanisms = LeakyMechanisms
    has_kernel = False
