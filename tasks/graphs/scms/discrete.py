"""The built-in SCMs over categorical variables derive from these classes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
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
from metatransfer.tasks.kernels.cpu.draws.ancestral import fill_categories, fill_tabulated

Mechanism = Callable[[Ints], Floats]
"""A mechanism maps the parents' values [n, parents] to weights [n, states], to which the node's
probabilities are proportional."""
_MAX_TABULATED = 2**15


class HardInterventionSettings(Settings):
    hard_values: Literal["random", "uniform"] = Field(
        "random", description="the distribution that a hard intervention gives its target"
    )


class DiscreteGraph(BatchedGraphSCM):
    """All variables are categorical, and an intervention draws its target's mechanism anew."""

    variable_types = ("categorical",)
    sampling_models: ClassVar[tuple[type[Settings], ...]] = (HardInterventionSettings,)
    rows_at_once: ClassVar[int] = 256
    """A mechanism gets at most this many rows, whose weights then stay in the processor's cache."""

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
        weights = self._mechanisms[index](parents)
        return weights * (1 / np.einsum("ij->i", weights))[:, None]

    def make_samplers(self) -> None:
        """Tabulate each mechanism that has few probabilities, as `fill_tabulated` reads them."""
        self._mechanisms = [self.mechanism(index) for index in range(len(self.nodes))]
        super().make_samplers()
        tables = list(map(self._tabulate, self.nodes, self._mechanisms))
        self._packed = (
            np.cumsum([0, *(len(node.parents) for node in self.nodes)]),
            np.array([parent for node in self.nodes for parent in node.parents], int),
            self.states[self.columns],
            np.cumsum([0, *map(len, tables)]),
            np.concatenate(tables),
        )

    def _tabulate(self, node: Node, mechanism: Mechanism) -> Floats:
        sizes = self.parent_states(node)
        if (rows := math.prod(sizes)) * node.states > _MAX_TABULATED:
            return np.empty(0)
        return _cumulate(mechanism(np.indices(sizes).reshape(len(sizes), rows).T)).ravel()

    def fill_nodes(self, start: int, stop: int, noise: Floats, values: Ints) -> None:
        places = np.empty(noise.shape[1], int)
        while (index := fill_tabulated(start, stop, *self._packed, noise, values, places)) < stop:
            start = index + 1
            super().fill_nodes(index, start, noise, values)

    def sampler(self, index: int) -> Sampler:
        return partial(_invert, self.rows_at_once, self._mechanisms[index])

    def changed_samplers(self, episode: int, target: int, hard: bool) -> Mapping[int, Sampler]:
        mechanism = self.intervention(episode, target, hard)
        if self.nodes[target].parents and not hard:
            return {target: partial(_invert, self.rows_at_once, mechanism)}
        cumulative = _cumulate(mechanism(np.empty((1, 0), int)))[0]
        return {target: lambda parents, noise: cumulative.searchsorted(noise)}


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


def _invert(step: int, mechanism: Mechanism, parents: Ints, noise: Floats) -> Ints:
    values = np.empty(len(noise), np.int16)
    for rows in (slice(start, start + step) for start in range(0, len(noise), step)):
        fill_categories(mechanism(parents[rows]).ravel(), noise[rows], values[rows])
    return values


def _cumulate(weights: Floats) -> Floats:
    """Return the cumulative probabilities [n, states - 1], without the final 1."""
    sums = weights.cumsum(axis=1)
    return sums[:, :-1] / sums[:, -1:]
