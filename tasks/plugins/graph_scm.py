"""The adapter from a user's `metatransfer.GraphSCM` to `BatchedGraphSCM`."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch.distributions import Categorical, Distribution

from metatransfer.tasks.common.dags.families import (
    MAX_STATES,
    MAX_VARIABLES,
    DagSettings,
    random_permutation,
)
from metatransfer.tasks.common.draws_numpy import branch
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM, Node, Sampler, ScaleSettings
from metatransfer.tasks.plugins.declarations import variable_types_of
from metatransfer.tasks.plugins.scm import inverse_cdf, require_icdf


class SizeSettings(Settings):
    variables: int = Field(8, ge=2, le=MAX_VARIABLES)


class StatesSettings(Settings):
    categories: int = Field(10, ge=2, le=MAX_STATES)


class GraphSCMAdapter(BatchedGraphSCM):
    """Fits a user's `GraphSCM` to the task. Its node k is named xk, wherever it stands."""

    setting = "scm"
    user_class: ClassVar[type[public.GraphSCM]]
    draws_graph: ClassVar[bool]

    @staticmethod
    def declarations(user_class: type[public.GraphSCM]) -> dict[str, object]:
        """Return the class attributes of the adapter for `user_class`."""
        variable_types = variable_types_of(user_class)
        draws_graph = user_class.graph is not public.GraphSCM.graph
        models: list[type[Settings]] = [SizeSettings if draws_graph else DagSettings]
        if user_class.Settings is not Settings:
            models.insert(0, user_class.Settings)
        if variable_types == ("categorical",):
            models.append(StatesSettings)
        return {
            "settings_model": type("Settings", tuple(models), {"draws_depend_on": None}),
            "sampling_models": (ScaleSettings,) if "continuous" in variable_types else (),
            "variable_types": variable_types,
            "draws_graph": draws_graph,
        }

    def __init__(self, settings: Values, replicate_id: ReplicateId, contents: Contents) -> None:
        self._name, scm_settings = self.user_class.__name__, self.settings_model.of(settings)
        self._user_scm = self.user_class(scm_settings)
        identity = ("own_graph", self._name, scm_settings.draw_key())
        self._mechanisms_key = replicate_id.key("mechanisms", identity)
        edges, columns = self._graph(settings, replicate_id)
        parents = [np.flatnonzero(column).tolist() for column in edges.T]
        try:
            self._order = list(TopologicalSorter(dict(enumerate(parents))).static_order())
        except CycleError as error:
            raise ValueError(f"{self._name}.graph has the cycle {error.args[1]}") from None
        nodes = []
        for node in self._order:
            key = branch(self._mechanisms_key, node)
            states = self._states(self._distribution(key, node, np.zeros((2, len(parents[node])))))
            parent_indices = tuple(map(self._order.index, parents[node]))
            nodes.append(Node(f"x{node}", columns[node], states, parent_indices))
        self.build(identity, replicate_id, nodes)

    def sampler(self, index: int) -> Sampler:
        return self._sampler(branch(self._mechanisms_key, self._order[index]), index, hard=False)

    def changed_samplers(self, episode: int, target: int, hard: bool) -> Mapping[int, Sampler]:
        return {target: self._sampler(branch(self.key("episodes"), episode), target, hard)}

    def _graph(self, settings: Values, replicate_id: ReplicateId) -> tuple[Flags, Ints]:
        """Return the edges between the user's nodes, and each node's column."""
        if not self.draws_graph:
            return DagSettings.of(settings).draw(replicate_id)
        size = self._user_scm.settings.variables
        key = replicate_id.structure_key(f"own_{self._name}", size)
        edges = np.asarray(self._user_scm.graph(np.random.default_rng(key))) != 0
        if edges.shape != (size, size):
            raise ValueError(
                f"{self._name}.graph must have the shape {(size, size)}, since the setting "
                f"`variables` is {size}, and it has {edges.shape}"
            )
        return edges, random_permutation(key, size)

    def _sampler(self, key: Key, index: int, hard: bool) -> Sampler:
        node = self._order[index]

        def sample(parents: NDArray[Any], noise: Floats) -> NDArray[Any]:
            heartbeat()
            dist = self._distribution(key, node, parents[:, :0] if hard else parents)
            if self._states(dist) != self.nodes[index].states:
                raise TypeError(f"{self._name} must keep the type and categories of node {node}")
            values = inverse_cdf(dist, torch.from_numpy(noise), self._name).numpy(force=True)
            if not np.isfinite(values).all():
                raise ValueError(f"{self._name} gave node {node} a value that is not finite")
            return values

        return sample

    def _distribution(self, key: Key, node: int, parents: NDArray[Any]) -> Distribution:
        dtype = torch.float64 if "continuous" in self.variable_types else torch.int64
        random = np.random.default_rng(key)
        return self._user_scm.mechanism(random, node, torch.tensor(parents, dtype=dtype))

    def _states(self, dist: Distribution) -> int:
        """Count a distribution's categories, 0 if it is continuous, and check its declared type."""
        variable_type = "categorical" if isinstance(dist, Categorical) else "continuous"
        if variable_type not in self.variable_types:
            raise TypeError(
                f"{self._name} gave {dist!r:.100}, but its variable_types are {self.variable_types}"
            )
        if not isinstance(dist, Categorical):
            require_icdf(dist, self._name)
            return 0
        is_mixed = "continuous" in self.variable_types
        limit = MAX_STATES if is_mixed else self._user_scm.settings.categories
        if not 2 <= dist.param_shape[-1] <= limit:
            raise ValueError(f"{self._name} must give a Categorical over 2 to {limit} values")
        return dist.param_shape[-1]
