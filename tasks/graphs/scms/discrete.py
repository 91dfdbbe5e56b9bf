"""The built-in SCMs over categorical variables derive from these classes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from metatransfer.tasks.common.dags.families import MAX_STATES, DagSettings
from metatransfer.tasks.common.draws_numpy import branch
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM, Node, Sampler, nodes_of
from metatransfer.tasks.graphs.scms.hidden import HiddenCauseSettings

Mechanism = Callable[[Ints], Floats]
"""A mechanism maps the parents' values [n, parents] to the node's probabilities [n, states]."""
_MAX_TABULATED, _MAX_TABULATED_FOR_EPISODE = 2**15, 2**6


class HardInterventionSettings(Settings):
    hard_values: Literal["random", "uniform"] = Field(
        "random", description="the distribution that a hard intervention gives its target"
    )


class DiscreteGraph(BatchedGraphSCM):
    """All variables are categorical, and an intervention draws its target's mechanism anew."""

    variable_types = ("categorical",)
    sampling_models: ClassVar[tuple[type[Settings], ...]] = (HardInterventionSettings,)

    def __init__(self, settings: Values) -> None:
        self._is_hard_uniform = HardInterventionSettings.of(settings).hard_values == "uniform"

    @abstractmethod
    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        """Draw a mechanism for a node whose parents have these numbers of states."""

    def mechanism(self, index: int) -> Mechanism:
        """Return the mechanism of `nodes[index]` when nothing is intervened on."""
        node = self.nodes[index]
        key = branch(self.key("mechanisms"), index)
        return self.draw_mechanism(key, self.parent_states(node), node.states)

    def intervention(self, episode: int, index: int, hard: bool) -> Mechanism:
        """Return what replaces a node's mechanism in an episode that intervenes on it."""
        node = self.nodes[index]
        if hard and self._is_hard_uniform:
            return lambda parents: np.full((len(parents), node.states), 1 / node.states)
        key = branch(self.key("episodes"), episode)
        mechanism = self.draw_mechanism(key, () if hard else self.parent_states(node), node.states)
        return (lambda parents: mechanism(parents[:, :0])) if hard else mechanism

    def parent_states(self, node: Node) -> list[int]:
        return [self.nodes[parent].states for parent in node.parents]

    def probabilities(self, index: int, parents: Ints) -> Floats:
        return self.mechanism(index)(parents)

    def sampler(self, index: int) -> Sampler:
        return self._tabulate(self.mechanism(index), index, _MAX_TABULATED)

    def changed_samplers(self, episode: int, target: int, hard: bool) -> Mapping[int, Sampler]:
        mechanism = self.intervention(episode, target, hard)
        return {target: self._tabulate(mechanism, target, _MAX_TABULATED_FOR_EPISODE)}

    def _tabulate(self, mechanism: Mechanism, index: int, limit: int) -> Sampler:
        """Make a mechanism's sampler, from a table if it has at most `limit` probabilities."""
        node = self.nodes[index]
        sizes = self.parent_states(node)
        rows = math.prod(sizes)
        if rows * node.states > limit:
            return lambda parents, noise: _invert(_cdf(mechanism(parents)), noise)
        table = _cdf(mechanism(np.indices(sizes).reshape(len(sizes), rows).T))
        return lambda parents, noise: _invert(table.take(row_numbers(parents, sizes), 1), noise)


class GeneratedGraphSettings(HiddenCauseSettings, DagSettings):
    draws_depend_on: ClassVar[tuple[str, ...] | None] = ("graph", "variables", "categories")
    categories: int = Field(
        10,
        ge=2,
        le=MAX_STATES,
        description="N, the number of categories of a variable, or the most that any has",
    )


class GeneratedGraph(DiscreteGraph):
    """A subclass has a DAG that is drawn from the family `graph`, and draws its mechanisms."""

    settings_model: ClassVar[type[GeneratedGraphSettings]] = GeneratedGraphSettings

    def __init__(self, settings: Values, replicate_id: ReplicateId, contents: Contents) -> None:
        super().__init__(settings)
        self.settings = self.settings_model.of(settings)
        nodes = nodes_of(*self.settings.draw(replicate_id), self.settings.categories)
        identity = ("graph", settings["scm"], self.settings.draw_key())
        self.build(identity, replicate_id, nodes, self.settings.hidden_causes)


def row_numbers(parents: Ints, sizes: Sequence[int]) -> Ints:
    """Return a table's row for each of `parents` [n, parents]. The last parent varies fastest."""
    rows = np.zeros(len(parents), np.int64)
    for values, size in zip(parents.T, sizes, strict=True):
        rows = rows * size + values
    return rows


def _cdf(probabilities: Floats) -> Floats:
    """Return the cumulative probabilities [states - 1, n], without the final 1."""
    return probabilities.T[:-1].cumsum(axis=0)


def _invert(cdf: Floats, noise: Floats) -> Ints:
    return (noise > cdf).sum(axis=0, dtype=np.int16)
