"""These are the continuous SCMs of the DCDI benchmark (Brouillard et al. 2020), with its constants.

No mechanism uses a matrix product, whose rounding would depend on how many rows are drawn at once.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from metatransfer.tasks.common.dags.families import MAX_VARIABLES, DagSettings
from metatransfer.tasks.common.draws_numpy import (
    NOISE_QUANTILES,
    Noise,
    branch,
    normal,
    uniform,
    uniforms,
)
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.base import (
    NOISE_VARIANCES,
    BatchedGraphSCM,
    Sampler,
    ScaleSettings,
    nodes_of,
)
from metatransfer.tasks.graphs.scms.hidden import HiddenCauseSettings

_NOISE_SCALE, _INTERVENTION_MEAN, _LEAK = 0.4, 2.0, 0.25
_VARIANCES, _SIZES, _SIGNS, _HIDDEN, _HIDDEN_BIAS, _OUTPUT, _OUTPUT_BIAS = range(7)


class NoiseSettings(Settings):
    noise: Noise = Field(
        "gaussian",
        description="the [distribution](graphs.md#noise) of the noise. All have the same variance",
    )

    @property
    def id_tags(self) -> tuple[str, ...]:
        """Return what the noise adds to an SCM's id. It keys no draw, so noises are paired."""
        return () if self.noise == "gaussian" else (self.noise,)


class ContinuousGraphSettings(HiddenCauseSettings, NoiseSettings, DagSettings):
    draws_depend_on = ("graph", "variables")
    graph: str = Field("er1", description="the [family](graphs.md)")
    variables: int = Field(10, ge=2, le=MAX_VARIABLES, description="the number of variables")


class RedrawnNoiseSettings(Settings):
    redrawn_noise: bool = Field(
        False, description="whether every node's noise variance is drawn anew in each episode"
    )


class ContinuousGraph(BatchedGraphSCM):
    """Each node has a v from 1 to 2. A root's noise has the variance v, and other noise 0.16 v.

    A soft intervention shifts a mechanism's output weights. A hard one, and any on a root, draws
    the node from N(2, 1).
    """

    settings_model = ContinuousGraphSettings
    sampling_models = (ScaleSettings, RedrawnNoiseSettings)
    variable_types = ("continuous",)

    def __init__(self, settings: Values, replicate_id: ReplicateId, contents: Contents) -> None:
        options = ContinuousGraphSettings.of(settings)
        identity = ("graph", settings["scm"], options.draw_key())
        nodes = nodes_of(*options.draw(replicate_id), states=0)
        key = replicate_id.key("mechanisms", identity)
        self.variances = 1 + uniform(key, (len(nodes),), _VARIANCES)
        self.parameters = [
            self.draw_parameters(branch(key, index), len(node.parents)) if node.parents else {}
            for index, node in enumerate(nodes)
        ]
        self._redraws_noise = RedrawnNoiseSettings.of(settings).redrawn_noise
        self._noise_quantile = NOISE_QUANTILES[options.noise]
        self.build(identity, replicate_id, nodes, options.hidden_causes)
        self.id = replicate_id.digest(identity, *options.id_tags, *self._id_tags)

    @abstractmethod
    def draw_parameters(self, key: Key, parents: int) -> dict[str, Floats]:
        """Draw the parameters of a node that has parents. `weights` holds its output weights."""

    @abstractmethod
    def draw_shift(self, key: Key, size: int) -> Floats:
        """Draw what a soft intervention adds to the output weights."""

    @abstractmethod
    def evaluate(self, parameters: Mapping[str, Floats], parents: Floats, noise: Floats) -> Floats:
        """Compute the node's values [n] from its parents' [n, parents] and its noise [n]."""

    def sampler(self, index: int) -> Sampler:
        return self._sampler(self.parameters[index], self.variances[index])

    def _variances_in(self, episode: int) -> Floats:
        if not self._redraws_noise:
            return self.variances
        episodes = range(episode, episode + 1)
        return (
            1 + uniforms(self.key("episodes"), episodes, self.variances.shape, NOISE_VARIANCES)[0]
        )

    def drifted_samplers(self, episode: int) -> Mapping[int, Sampler]:
        if not self._redraws_noise:
            return {}
        return dict(enumerate(map(self._sampler, self.parameters, self._variances_in(episode))))

    def changed_samplers(self, episode: int, target: int, hard: bool) -> Mapping[int, Sampler]:
        key, variances = self.key("episodes"), self._variances_in(episode)
        samplers = dict(self.drifted_samplers(episode))
        if hard or not self.nodes[target].parents:
            return samplers | {target: lambda parents, noise: _INTERVENTION_MEAN + ndtri(noise)}
        weights = self.parameters[target]["weights"]
        shifted = {"weights": weights + self.draw_shift(branch(key, episode), len(weights))}
        samplers[target] = self._sampler(self.parameters[target] | shifted, variances[target])
        return samplers

    def _sampler(self, parameters: Mapping[str, Floats], variance: float) -> Sampler:
        def sample(parents: Floats, uniform_noise: Floats) -> Floats:
            noise = np.sqrt(variance) * self._noise_quantile(uniform_noise)
            return self.evaluate(parameters, parents, _NOISE_SCALE * noise) if parameters else noise

        return sample


class LinearGraph(ContinuousGraph):
    """A node with the parents x is w · x + noise."""

    def draw_parameters(self, key: Key, parents: int) -> dict[str, Floats]:
        return {"weights": _signed_uniform(key, parents, 0.25, 1)}

    def draw_shift(self, key: Key, size: int) -> Floats:
        return _signed_uniform(key, size, 2, 5)

    def evaluate(self, parameters: Mapping[str, Floats], parents: Floats, noise: Floats) -> Floats:
        return _affine(parents, parameters["weights"], noise)

    def fill_nodes(self, start: int, stop: int, noise: Floats, values: Floats) -> None:
        scales = [_NOISE_SCALE if each else 1 for each in self.parameters[start:stop]]
        deviations = np.sqrt(self.variances[start:stop]) * scales
        values[start:stop] = self._noise_quantile(noise[start:stop]) * deviations[:, None]
        for index in range(start, stop):
            for position, parent in enumerate(self.nodes[index].parents):
                values[index] += self.parameters[index]["weights"][position] * values[parent]


class NetworkGraph(ContinuousGraph):
    """Mechanisms have a hidden layer, standard normal weights, and biases within 1 / √fan-in."""

    hidden_units: ClassVar[int]
    noise_inputs: ClassVar[int]

    def draw_parameters(self, key: Key, parents: int) -> dict[str, Floats]:
        inputs, units = parents + self.noise_inputs, self.hidden_units
        return {
            "hidden": normal(key, (inputs, units, 1), _HIDDEN),
            "hidden_bias": (2 * uniform(key, (units, 1), _HIDDEN_BIAS) - 1) / np.sqrt(inputs),
            "weights": normal(key, (units,), _OUTPUT),
            "bias": (2 * uniform(key, (1,), _OUTPUT_BIAS) - 1) / np.sqrt(units),
        }

    def draw_shift(self, key: Key, size: int) -> Floats:
        return normal(key, (size,), _OUTPUT)


class AdditiveGraph(NetworkGraph):
    """A node with the parents x is f(x) + noise, where f has leaky rectifiers."""

    hidden_units, noise_inputs = 10, 0

    def evaluate(self, parameters: Mapping[str, Floats], parents: Floats, noise: Floats) -> Floats:
        hidden = _affine(parents, parameters["hidden"], parameters["hidden_bias"])
        rectified = np.maximum(hidden, _LEAK * hidden)
        return _affine(rectified.T, parameters["weights"], parameters["bias"]) + noise


class GeneralGraph(NetworkGraph):
    """A node with the parents x is f(x, noise), where f has tanh units."""

    hidden_units, noise_inputs = 20, 1

    def evaluate(self, parameters: Mapping[str, Floats], parents: Floats, noise: Floats) -> Floats:
        inputs = np.column_stack([parents, noise])
        hidden = _affine(inputs, parameters["hidden"], parameters["hidden_bias"])
        return _affine(np.tanh(hidden).T, parameters["weights"], parameters["bias"])


def _signed_uniform(key: Key, size: int, low: float, high: float) -> Floats:
    sizes = low + (high - low) * uniform(key, (size,), _SIZES)
    return np.copysign(sizes, uniform(key, (size,), _SIGNS) - 0.5)


def _affine(inputs: Floats, weights: Floats, offset: Floats) -> Floats:
    """Sum weighted inputs [n, k]. Weights [k] give [n], and [k, units, 1] give [units, n]."""
    return sum((weight * column for weight, column in zip(weights, inputs.T, strict=True)), offset)
