"""These sources add noise to mechanisms on a graph from one of the families."""

import numpy as np
from pydantic import Field
from scipy.linalg import cholesky
from scipy.spatial.distance import cdist

from metatransfer.tasks.common.dags.families import DagSettings
from metatransfer.tasks.common.draws_numpy import NOISE_QUANTILES, branch, normal, uniform
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.scms.continuous import NoiseSettings
from metatransfer.tasks.graphs.sources.base import (
    MIN_ROWS,
    ObservationalDataset,
    ObservationalSource,
    SampleSettings,
)

_NOISE, _FUNCTION, _VARIANCE, _SIZE, _SIGN = range(5)
_JITTER = 1e-8


class AdditiveNoiseSettings(NoiseSettings, SampleSettings, DagSettings):
    graph: str = Field("er1", description="the [family](graphs.md)")
    variables: int = Field(10, ge=2, le=200, description="the number of variables")


class GaussANMSettings(AdditiveNoiseSettings):
    samples: int = Field(1000, ge=MIN_ROWS, le=5000, description="the number of rows")


class GaussANM(ObservationalSource):
    """Each mechanism is one draw of a Gaussian process over all of its parents together."""

    settings_model = GaussANMSettings

    @classmethod
    def cost(cls, settings: Values) -> Cost:
        options = GaussANMSettings.of(settings)
        return Cost(
            seconds=options.variables * options.samples**2 * (1e-8 + 1e-11 * options.samples)
        )

    @classmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        options = GaussANMSettings.of(settings)
        edges, columns = options.draw(replicate_id)
        tags = ("gp", options.graph, options.variables)
        graph_key = replicate_id.key("mechanisms", *tags)
        rows = np.empty((options.samples, options.variables))
        for node in range(options.variables):
            heartbeat()
            key = branch(graph_key, node)
            parents = rows[:, edges[:, node]]
            variance = (1 + uniform(key, (1,), _VARIANCE)) * (0.04 if parents.size else 1)
            noise = NOISE_QUANTILES[options.noise](uniform(key, (options.samples,), _NOISE))
            rows[:, node] = np.sqrt(variance) * noise
            if parents.size:
                kernel = np.exp(-cdist(parents, parents, "sqeuclidean") / 2)
                kernel[np.diag_indices(options.samples)] += _JITTER
                root = cholesky(kernel, lower=True, overwrite_a=True, check_finite=False)
                rows[:, node] += root @ normal(key, (options.samples,), _FUNCTION)
        names = [f"x{column}" for column in columns]
        scm_id = replicate_id.digest(*tags, *options.id_tags)
        return ObservationalDataset(scm_id, names, rows, edges, columns)


class LinearANM(ObservationalSource):
    """Mechanisms are linear, with weights of either sign from 0.5 to 2 in size, and unit noise."""

    settings_model = AdditiveNoiseSettings

    @classmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        options = AdditiveNoiseSettings.of(settings)
        edges, columns = options.draw(replicate_id)
        tags = ("linear", options.graph, options.variables)
        key = replicate_id.key("mechanisms", *tags)
        sizes, signs = (uniform(key, edges.shape, purpose) for purpose in (_SIZE, _SIGN))
        weights = np.where(edges, np.copysign(0.5 + 1.5 * sizes, signs - 0.5), 0.0)
        rows = NOISE_QUANTILES[options.noise](uniform(key, (options.samples, len(edges)), _NOISE))
        for node in range(options.variables):
            rows[:, node] += rows @ weights[:, node]
        names = [f"x{column}" for column in columns]
        scm_id = replicate_id.digest(*tags, *options.id_tags)
        return ObservationalDataset(scm_id, names, rows, edges, columns, weights)
