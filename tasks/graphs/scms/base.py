"""Every ground-truth SCM over many variables has this base, which draws its samples."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from metatransfer.tasks.common.draws_numpy import uniforms
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.graph_data import VariableType
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate
from metatransfer.tasks.core.random_streams import Key, ReplicateId, Stream
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.hidden import confound, draw_pairs
from metatransfer.tasks.graphs.scms.information import ROWS, estimate_information

Sampler = Callable[[NDArray[Any], Floats], NDArray[Any]]
"""A sampler maps the parents' values [n, parents] and uniform noise [n] to the node's [n]."""
_Changes = Sequence[Mapping[int, Sampler]]
RANDOM_TARGET, _NOISE, TARGET_ORDER, NOISE_VARIANCES, _HIDDEN_CAUSES = range(5)
"""These number the purposes of the draws in the stream `episodes`."""
_SLICE = 2**13
"""Observational samples are drawn in slices of this many rows."""
_UNSEEN = 2**31
"""No run reaches this episode."""


class ScaleSettings(Settings):
    standardised: bool = Field(
        True,
        description="whether each continuous variable is [scaled](graphs.md#continuous-variables) "
        "to mean 0 and variance 1",
    )


@dataclass(frozen=True)
class Node:
    """A node's `parents` are indices in the causal order, and learners see it in `column`.

    `states` is its number of categories, or 0 if it is continuous.
    """

    name: str
    column: int
    states: int
    parents: tuple[int, ...]


def nodes_of(edges: Flags, columns: Ints, states: int) -> list[Node]:
    """Return the nodes of a DAG whose edges are in causal order, each named after its column."""
    return [
        Node(f"x{column}", column, states, tuple(np.flatnonzero(parents).tolist()))
        for column, parents in zip(columns, edges.T, strict=True)
    ]


class BatchedGraphSCM(Versioned, ABC):
    """An instance is one replicate's ground truth. Learners get its samples, and never the SCM.

    A subclass's `__init__` ends with `build`, which asks `sampler` for each node. The task may then
    call `standardise`. It calls `observe` for the observational rows, and `intervene` for the
    episodes, which asks `changed_samplers` for each. With `redraw_every`, `redraw` comes between.

    Attributes:
        settings_model: The settings that define the SCM, and so are part of its identity.
        sampling_models: The settings that change its samples, but not its mechanisms.
        confounded: The two children [hidden causes, 2] of each hidden cause, as indices of `nodes`.
    """

    settings_model: ClassVar[type[Settings]]
    sampling_models: ClassVar[tuple[type[Settings], ...]] = ()
    variable_types: ClassVar[tuple[VariableType, ...]]

    @abstractmethod
    def __init__(self, settings: Values, replicate_id: ReplicateId, contents: Contents) -> None:
        """Make the replicate at `replicate_id`, and finish by calling `build`."""

    def build(
        self, identity: object, replicate_id: ReplicateId, nodes: Sequence[Node], hidden: int = 0
    ) -> None:
        """Set up `nodes`, in causal order, with `hidden` causes. `identity` keys the draws."""
        self._replicate_id, self._identity, self.nodes = replicate_id, identity, nodes
        self._id_tags = ("hidden_causes", hidden) if hidden else ()
        self.id = replicate_id.digest(identity, *self._id_tags)
        self.columns = np.array([node.column for node in nodes])
        self.states = np.array([node.states for node in nodes])[self.columns.argsort()]
        self.edges = np.zeros((len(nodes), len(nodes)), bool)
        for node in nodes:
            self.edges[self.columns[list(node.parents)], node.column] = True
        self.confounded = np.empty((0, 2), int)
        if hidden:
            key = replicate_id.structure_key("hidden_causes", len(nodes))
            in_order = self.edges[np.ix_(self.columns, self.columns)]
            self.confounded = draw_pairs(key, in_order, hidden)
        self._draw = 0
        self._keys: dict[object, Key] = {}
        self.make_samplers()
        self._moments: tuple[Floats, Floats] | None = None

    def standardise(self, hard: bool) -> None:
        """From now on, scale continuous variables to mean 0 and variance 1 over all environments.

        The constants come from rows that no learner sees, and do not depend on a budget: equally
        many from no intervention and from one on each node. Observational constants would not do,
        since a late node moves under more interventions, so pooled variances would sort the nodes.
        """
        if self.states.all():
            return
        count = len(self.nodes)
        changes = [self.changed_samplers(_UNSEEN + index, index, hard) for index in range(count)]
        key, length = self.key("pretraining", "moments"), _SLICE // (count + 1)
        cut = range(count if hard else 0)
        rows = self._sample(key, range(count + 1), length, [*changes, {}], cut).reshape(-1, count)
        is_scaled = (self.states == 0) & (np.ptp(rows, axis=0) > 0)
        powers = np.frexp(abs(rows).max(axis=0))[1]  # These keep the squares within range.
        deviations = np.ldexp(np.ldexp(rows, -powers).std(axis=0), powers)
        self._moments = rows.mean(axis=0) * is_scaled, np.where(is_scaled, deviations, 1)

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> InputFiles:
        """Read the files that `settings` name."""
        return InputFiles()

    @classmethod
    def redraw_every(cls, settings: Values) -> int:
        """Return after how many episodes all mechanisms are drawn anew, or 0 for never."""
        return 0

    def redraw(self, number: int) -> None:
        """Switch to this draw of the mechanisms and of the samples. The first is number 0."""
        if number != self._draw:
            self._draw, self._keys = number, {}
            self.make_samplers()

    def make_samplers(self) -> None:
        """Prepare all that `fill_nodes` needs of the present mechanisms."""
        self._samplers = [self.sampler(index) for index in range(len(self.nodes))]

    def fill_nodes(self, start: int, stop: int, noise: Floats, values: NDArray[Any]) -> None:
        """Draw `values[start:stop]` from `noise`, both [d, rows], with no intervention."""
        for index in range(start, stop):
            parents = values.take(self.nodes[index].parents, axis=0).T
            values[index] = self._samplers[index](parents, noise[index])

    @abstractmethod
    def sampler(self, index: int) -> Sampler:
        """Return the sampler of `nodes[index]` when nothing is intervened on."""

    @abstractmethod
    def changed_samplers(self, episode: int, target: int, hard: bool) -> Mapping[int, Sampler]:
        """Return, by index, the samplers that an intervention on `nodes[target]` changes."""

    def drifted_samplers(self, episode: int) -> Mapping[int, Sampler]:
        """Return, by index, the samplers that differ in an episode whatever its target is."""
        return {}

    def probabilities(self, index: int, parents: NDArray[Any]) -> Floats:
        """Return a categorical node's probabilities [n, states], given `parents` [n, parents]."""
        raise NotImplementedError

    def edge_information(self) -> Floats:
        """Return the nats [d, d] that one row carries about each edge, and 0 where there is none.

        They are the mutual information between the edge's ends when the source is drawn apart from
        the target's other parents: uniformly if it is categorical, and else as it is observed.
        """
        information = np.zeros(self.edges.shape)
        values = self._draw_in_order(self.key("pretraining", "information"), range(1), ROWS, [{}])
        for index, node in enumerate(self.nodes):
            heartbeat()
            draw = partial(self.probabilities, index) if node.states else self._samplers[index]
            parents = values[list(node.parents)].T
            for position, source in enumerate(self.nodes[parent] for parent in node.parents):
                nats = estimate_information(draw, parents, position, source.states, node.states)
                information[source.column, node.column] = nats
        return information

    def key(self, stream: Stream, *about: object) -> Key:
        if (name := (stream, *about)) not in self._keys:
            later = ("draw", self._draw) if self._draw else ()
            self._keys[name] = self._replicate_id.key(stream, self._identity, *about, *later)
        return self._keys[name]

    def observe(self, size: int) -> NDArray[Any]:
        """Return the first `size` observational samples [size, d]."""
        key = self.key("pretraining")
        slices = [
            self._sample(key, range(number, number + 1), min(_SLICE, size - start), [{}])[0]
            for number, start in enumerate(range(0, size, _SLICE))
        ]
        return np.concatenate(slices)

    def intervene(self, episodes: range, targets: Ints, length: int, hard: bool) -> NDArray[Any]:
        """Draw samples [episodes, T, d]. Each episode intervenes on its column in `targets`."""
        indices = self.columns.argsort()[targets].tolist()
        changes = [
            self.changed_samplers(episode, index, hard)
            for episode, index in zip(episodes, indices, strict=True)
        ]
        cut = indices if hard else ()
        return self._sample(self.key("episodes"), episodes, length, changes, cut)

    def draw_controls(self, episodes: range, length: int) -> NDArray[Any]:
        """Draw fresh rows [episodes, length, d] that lack only each episode's intervention."""
        drifts = list(map(self.drifted_samplers, episodes))
        return self._sample(self.key("episodes", "controls"), episodes, length, drifts)

    def _sample(
        self, key: Key, episodes: range, length: int, changes: _Changes, cut: Sequence[int] = ()
    ) -> NDArray[Any]:
        """Draw what learners see, [episodes, length, d]."""
        values = self._draw_in_order(key, episodes, length, changes, cut)
        observed: NDArray[Any] = np.ascontiguousarray(values[self.columns.argsort()].T)
        if self._moments:
            mean, std = self._moments
            observed = (observed - mean) / std
        return observed.reshape(len(episodes), length, len(self.nodes))

    def _draw_in_order(
        self, key: Key, episodes: range, length: int, changes: _Changes, cut: Sequence[int] = ()
    ) -> NDArray[Any]:
        """Draw the nodes' values [d, rows], with each episode's changed samplers.

        `cut` has, for each episode, the node that a hard intervention cuts from hidden parents.
        """
        count = len(self.nodes)
        changes_by_node: dict[int, list[tuple[slice, Sampler]]] = defaultdict(list)
        for offset, samplers in enumerate(changes):
            rows = slice(offset * length, (offset + 1) * length)
            for index, sampler in samplers.items():
                changes_by_node[index].append((rows, sampler))
        noise = uniforms(key, episodes, (length, count), _NOISE).reshape(-1, count).T.copy()
        if hidden := len(self.confounded):
            causes = uniforms(key, episodes, (length, hidden), _HIDDEN_CAUSES).reshape(-1, hidden)
            own, noise = noise, confound(noise, causes, self.confounded)
            targets = np.array(cut, int).repeat(length), np.arange(len(cut) * length)
            noise[targets] = own[targets]
        values = np.empty(noise.shape, np.int16 if self.states.all() else np.float64)
        start = 0
        for index in sorted(changes_by_node):
            self.fill_nodes(start, index + 1, noise, values)
            start, parents = index + 1, list(self.nodes[index].parents)
            for rows, sampler in changes_by_node[index]:
                values[index, rows] = sampler(values[parents, rows].T, noise[index, rows])
        self.fill_nodes(start, count, noise, values)
        return values
