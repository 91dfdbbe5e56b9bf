"""Greedy equivalence search (Chickering 2002) works under any score that is a sum over nodes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from metatransfer.tasks.common.dags.equivalence import consistent_extension, cpdag_of
from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.learners.regression.least_squares import flagged_nodes

Nodes = frozenset[int]
Score = Callable[[int, Nodes], float]
"""A score rates a child with a set of parents. Higher is better."""


class Move(NamedTuple):
    """A move inserts or deletes the edge from `source` to `target`."""

    gain: float
    source: int
    target: int
    oriented: Nodes
    """The move gives a direction to the edges between the target and these neighbours."""


def search(size: int, score: Score) -> Flags:
    """Insert edges while that raises the score, then delete edges, and return the CPDAG."""
    graph = np.zeros((size, size), bool)
    for moves, apply in ((_insertions, _insert), (_deletions, _delete)):
        while best := max(moves(graph, score), key=lambda move: move.gain, default=None):
            apply(graph, best)
            graph = cpdag_of(consistent_extension(graph))
    return graph


def _cliques(base: Nodes, extra: list[int], adjacent: Flags) -> Iterator[Nodes]:
    """Yield all cliques that extend the clique `base` by a subset of `extra`."""
    yield base
    for index, node in enumerate(extra):
        if adjacent[node, list(base)].all():
            yield from _cliques(base | {node}, extra[index + 1 :], adjacent)


def _is_clique(nodes: Nodes, adjacent: Flags) -> bool:
    return all(adjacent[a, b] for a in nodes for b in nodes if a < b)


def _reaches(graph: Flags, start: int, end: int, blocked: Nodes) -> bool:
    """Say whether a semi-directed path leads from `start` to `end` and avoids `blocked`."""
    frontier = np.arange(len(graph)) == start
    unvisited = np.ones(len(graph), bool)
    unvisited[list(blocked)] = False
    while frontier.any() and not frontier[end]:
        unvisited &= ~frontier
        frontier = graph[frontier].any(axis=0) & unvisited
    return bool(frontier[end])


def _insertions(graph: Flags, score: Score) -> Iterator[Move]:
    adjacent, undirected = graph | graph.T, graph & graph.T
    for target in range(len(graph)):
        heartbeat()
        parents = flagged_nodes(graph[:, target] & ~undirected[target])
        neighbours = flagged_nodes(undirected[target])
        for source in flagged_nodes(~adjacent[target]) - {target}:
            common = frozenset(node for node in neighbours if adjacent[source, node])
            if not _is_clique(common, adjacent):
                continue
            for clique in _cliques(common, sorted(neighbours - common), adjacent):
                if not _reaches(graph, target, source, clique):
                    before = parents | clique
                    gain = score(target, before | {source}) - score(target, before)
                    if gain > 0:
                        yield Move(gain, source, target, clique - common)


def _deletions(graph: Flags, score: Score) -> Iterator[Move]:
    adjacent, undirected = graph | graph.T, graph & graph.T
    for source, target in np.argwhere(graph).tolist():
        heartbeat()
        parents = flagged_nodes(graph[:, target] & ~undirected[target]) - {source}
        common = flagged_nodes(undirected[target] & adjacent[source])
        for clique in _cliques(frozenset(), sorted(common), adjacent):
            after = parents | clique
            gain = score(target, after) - score(target, after | {source})
            if gain > 0:
                yield Move(gain, source, target, common - clique)


def _insert(graph: Flags, move: Move) -> None:
    graph[move.source, move.target] = True
    graph[move.target, list(move.oriented)] = False


def _delete(graph: Flags, move: Move) -> None:
    graph[move.source, move.target] = graph[move.target, move.source] = False
    for node in move.oriented:
        graph[node, move.target] = False
        graph[node, move.source] &= not graph[move.source, node]
