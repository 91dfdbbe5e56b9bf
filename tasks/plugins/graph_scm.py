"""The adapter from a user's `metatransfer.GraphSCM` to `BatchedGraphSCM`."""

import warnings
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch.distributions import Categorical, Distribution

from metatransfer.errors import InputWarning, SettingError
from metatransfer.tasks.common.dags.families import (
    MAX_STATES,
    MAX_VARIABLES,
    DagSettings,
    random_permutation,
)
from metatransfer.tasks.common.draws_numpy import branch, uniform
from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM, Node, Sampler, ScaleSettings
from metatransfer.tasks.plugins.adapters import join_settings
from metatransfer.tasks.plugins.declarations import variable_types_of
from metatransfer.tasks.plugins.distributions import count_states, inverse_cdf
from metatransfer.tasks.plugins.returns import ContractError, as_floats, wrong_return

_PROBE_ROWS, _PROBE_EPISODES = 64, 24
"""A mechanism is first tried on this many rows, and an intervention in up to so many episodes."""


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
        variable_types = variable_types_of(user_class)
        draws_graph = user_class.graph is not public.GraphSCM.graph
        models: list[type[Settings]] = [SizeSettings if draws_graph else DagSettings]
        if variable_types == ("categorical",):
            models.append(StatesSettings)
        return {
            "settings_model": join_settings(user_class.Settings, *models),
            "sampling_models": (ScaleSettings,) if "continuous" in variable_types else (),
            "variable_types": variable_types,
            "draws_graph": draws_graph,
        }

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> InputFiles:
        """Refuse a class without interventions, since only the task `graph` calls this."""
        if cls.user_class.observational:
            raise SettingError(
                f"scm: {cls.__name__}.observational is True, and the task graph needs "
                "interventions. Use task: observational."
            )
        return InputFiles()

    def __init__(self, settings: Values, replicate_id: ReplicateId, contents: Contents) -> None:
        self._name, scm_settings = self.user_class.__name__, self.settings_model.of(settings)
        self._user_scm, self._method = self.user_class(scm_settings), f"{self._name}.mechanism"
        identity = ("own_graph", self._name, scm_settings.draw_key())
        self._mechanisms_key = replicate_id.key("mechanisms", identity)
        edges, columns = self._graph(settings, replicate_id)
        parents = [np.flatnonzero(column).tolist() for column in edges.T]
        try:
            self._order = list(TopologicalSorter(dict(enumerate(parents))).static_order())
        except CycleError as error:
            raise ContractError(f"{self._name}.graph has the cycle {error.args[1]}.") from None
        # A node's distribution tells its type, and needs values that its parents can have.
        rows = uniform(self._mechanisms_key, (_PROBE_ROWS, len(parents)), 0)
        nodes = []
        for node in self._order:
            dist = self._distribution(
                branch(self._mechanisms_key, node), node, rows[:, parents[node]]
            )
            states = self._count_states(dist, _PROBE_ROWS)
            rows[:, node] = self._draw_values(dist, node, rows[:, node].copy())
            parent_indices = tuple(map(self._order.index, parents[node]))
            nodes.append(Node(f"x{node}", columns[node], states, parent_indices))
        self.build(identity, replicate_id, nodes)
        self._unchecked_rows: Floats | None = rows[:, self._order]

    def intervene(self, episodes: range, targets: Ints, length: int, hard: bool) -> NDArray[Any]:
        """Draw the episodes. Before the first, warn if some would have no intervention."""
        rows, self._unchecked_rows = self._unchecked_rows, None
        if rows is not None and (fault := describe_idle_intervention(self, rows, hard)):
            warnings.warn(fault, InputWarning, stacklevel=2)
        return super().intervene(episodes, targets, length, hard)

    def draw_controls(self, episodes: range, length: int) -> NDArray[Any]:
        """Draw the controls. Before the first, refuse a mechanism that would make them unfair."""
        if episodes.start == 0:
            self._require_independent_rows()
        return super().draw_controls(episodes, length)

    def _require_independent_rows(self) -> None:
        """Draw some rows among others, and again alone. Rounding may change a single category."""
        values = self._draw_in_order((0, 0), range(1), 4 * _PROBE_ROWS, [{}])
        noise, last = uniform((0, 1), (len(values.T),), 0), slice(-_PROBE_ROWS, None)
        for index, node in enumerate(self.nodes):
            parents, sample = values[list(node.parents)].T, self.sampler(index)
            among, alone = sample(parents, noise)[last], sample(parents[last], noise[last])
            if (~np.isclose(among, alone, atol=1e-4 * np.ptp(among))).sum() > 1:
                raise ContractError(
                    f"Under {self._method}, a row of {node.name} depends on the other rows or on "
                    "earlier calls, which voids the certified test's guarantee. Draw only "
                    "parameters, from `random` alone, and use no statistic of all the `parents`."
                )

    def sampler(self, index: int) -> Sampler:
        return self._sampler(branch(self._mechanisms_key, self._order[index]), index, hard=False)

    def changed_samplers(self, episode: int, target: int, hard: bool) -> Mapping[int, Sampler]:
        return {target: self._sampler(branch(self.key("episodes"), episode), target, hard)}

    def probabilities(self, index: int, parents: NDArray[Any]) -> Floats:
        node = self._order[index]
        dist = self._distribution(branch(self._mechanisms_key, node), node, parents)
        assert isinstance(dist, Categorical)
        return dist.probs.double().expand(len(parents), -1).numpy(force=True)

    def edge_information(self) -> Floats:
        """Return NaN for the edges if a mechanism refuses parents that never occur together."""
        try:
            return super().edge_information()
        except (ValueError, ContractError):
            return np.where(self.edges, np.nan, 0)

    def _graph(self, settings: Values, replicate_id: ReplicateId) -> tuple[Flags, Ints]:
        """Return the edges between the user's nodes, and each node's column."""
        if not self.draws_graph:
            return DagSettings.of(settings).draw(replicate_id)
        size = self._user_scm.settings.variables
        key = replicate_id.structure_key(f"own_{self._name}", size)
        drawn = self._user_scm.graph(np.random.default_rng(key))
        expected = f"a matrix of the shape {(size, size)}, since the setting `variables` is {size}"
        edges = as_floats(drawn, (size, size), f"{self._name}.graph", expected) != 0
        return edges, random_permutation(key, size)

    def _sampler(self, key: Key, index: int, hard: bool) -> Sampler:
        node = self._order[index]

        def sample(parents: NDArray[Any], noise: Floats) -> NDArray[Any]:
            heartbeat()
            if not len(noise):  # PyTorch refuses a Categorical for no rows.
                return noise
            try:
                dist = self._distribution(key, node, parents[:, :0] if hard else parents)
            except Exception as error:
                if hard:
                    error.add_note(f"A hard intervention gives {self._method} no parents.")
                raise
            if self._count_states(dist, len(noise)) != self.nodes[index].states:
                expected = f"the same type and number of categories for node {node} in every call"
                raise wrong_return(self._method, expected, dist)
            return self._draw_values(dist, node, noise)

        return sample

    def _distribution(self, key: Key, node: int, parents: NDArray[Any]) -> Distribution:
        dtype = torch.float64 if "continuous" in self.variable_types else torch.int64
        random = np.random.default_rng(key)
        return self._user_scm.mechanism(random, node, torch.tensor(parents, dtype=dtype))

    def _draw_values(self, dist: Distribution, node: int, noise: Floats) -> NDArray[Any]:
        values = inverse_cdf(dist, torch.from_numpy(noise), self._method).numpy(force=True)
        if not np.isfinite(values).all():
            odd = values[~np.isfinite(values)][0]
            raise ContractError(
                f"{self._method} gave node {node} the value {odd}, which is not finite."
            )
        return values

    def _count_states(self, dist: Distribution, rows: int) -> int:
        """Count a distribution's categories, 0 if it is continuous, and check its declared type."""
        states = count_states(dist, rows, self._method)
        if ("categorical" if states else "continuous") not in self.variable_types:
            hint = f"But its variable_types are {self.variable_types}."
            raise wrong_return(self._method, f"a {self.variable_types[0]} distribution", dist, hint)
        is_mixed = "continuous" in self.variable_types
        limit = MAX_STATES if is_mixed else self._user_scm.settings.categories
        if states == 1 or states > limit:
            raise wrong_return(self._method, f"a Categorical over 2 to {limit} values", dist)
        return states


def describe_idle_intervention(scm: BatchedGraphSCM, rows: NDArray[Any], hard: bool) -> str | None:
    """Say which interventions change nothing, if any. The columns of `rows` are in causal order."""
    noise = uniform((0, 0), (len(rows),), 0)
    for index, node in enumerate(scm.nodes):
        parents = rows[:, list(node.parents)]
        before = scm.sampler(index)(parents, noise)
        changes = (scm.changed_samplers(each, index, hard) for each in range(_PROBE_EPISODES))
        if all((samplers[index](parents, noise) == before).all() for samplers in changes):
            kind, has = "hard" if hard else "soft", "with" if node.parents else "without"
            return (
                f"{type(scm).__name__}.mechanism leaves a node {has} parents as it was under a "
                f"{kind} intervention, so some episodes of the task graph have no intervention. "
                "Draw a parameter of every mechanism from `random`, or declare "
                "`observational = True` and use the task observational."
            )
    return None
