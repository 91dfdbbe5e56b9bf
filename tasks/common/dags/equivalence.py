"""Handles Markov equivalence classes as CPDAGs. An undirected edge is true in both directions."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.sparse.csgraph import connected_components

from metatransfer.tasks.common.dags.cycles import causal_order
from metatransfer.tasks.common.dags.metrics import shd, sid
from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.core.heartbeat import heartbeat

MAX_MEMBERS = 50_000  # chosen by hand, to bound the time of `sid_range`


def cpdag_of(dag: Flags) -> Flags:
    """Return a DAG's CPDAG, in which only v-structures and the edges they force stay directed.

    This is the algorithm of Chickering (1995), which labels the edges into each node in turn.

    Raises:
        ValueError: The graph has a cycle.
    """
    order = causal_order(dag)
    position = order.argsort()
    parents = np.ascontiguousarray(dag.T)
    compelled = parents.copy()
    for node in order[parents[order].any(axis=1)]:
        last = np.where(parents[node], position, -1).argmax()
        has_v_structure = np.count_nonzero(parents[node] & ~parents[last]) > 1
        if not has_v_structure and not (compelled[last] & ~parents[node]).any():
            compelled[node] = compelled[last]
    return dag | (parents & ~compelled)


def shd_cpdag(truth: Flags, learnt: Flags, is_cpdag: bool) -> int:
    """Return the SHD between the class of the true DAG and that of the learnt graph.

    A partly directed graph stands for the class of the DAGs that extend it. A graph with a cycle,
    or one that no DAG extends, has no class and is compared as it stands.
    """
    with suppress(ValueError):
        learnt = cpdag_of(consistent_extension(learnt) if is_cpdag else learnt)
    return shd(cpdag_of(truth), learnt)


def consistent_extension(graph: Flags) -> Flags:
    """Orient a partly directed graph into a DAG with no new v-structure (Dor and Tarsi).

    Raises:
        ValueError: There is no such DAG, so the graph is no equivalence class.
    """
    dag = graph & ~graph.T
    edges, adjacent = graph.copy(), _adjacent_or_same(graph)
    children = dag.sum(axis=1)
    untried = np.ones(len(graph), bool)  # A node is tried again once it has lost a neighbour.
    while len(sinks := np.flatnonzero(untried & (children == 0))):
        sink = sinks[0]
        if (adjacent[edges[sink]] | ~adjacent[sink]).all():
            children -= edges[:, sink] & ~edges[sink]
            dag[:, sink] |= edges[:, sink]
            untried |= adjacent[sink]
            edges[sink] = edges[:, sink] = adjacent[sink] = adjacent[:, sink] = False
        untried[sink] = False
    if adjacent.any():
        raise ValueError("no DAG has these edges without a new v-structure")
    return dag


def members(graph: Flags, within: Flags) -> Iterator[Flags]:
    """Yield every way to orient a CPDAG's undirected edges among the nodes `within`."""
    undirected = np.argwhere(graph & graph.T & within & within[:, None])
    if not len(undirected):
        yield graph
        return
    for source, target in (undirected[0], undirected[0][::-1]):
        oriented = graph.copy()
        oriented[target, source] = False
        yield from members(_apply_meek_rules(oriented), within)


def sid_range(truth: Flags, graph: Flags) -> tuple[int, int] | None:
    """Return the lowest and highest SID of a CPDAG's members. Give None for none or too many.

    SID is a sum over the nodes' parent sets, so each undirected component is oriented separately.
    """
    try:
        dag = consistent_extension(graph)
    except ValueError:
        return None
    graph = _apply_meek_rules(graph)  # A learner may have left edges open that are not.
    lowest = highest = base = sid(truth, dag)
    _, components = connected_components(graph & graph.T)
    for component in np.flatnonzero(np.bincount(components) > 1):
        within = components == component
        changes = []
        for member in itertools.islice(members(graph, within), MAX_MEMBERS + 1):
            heartbeat()
            changes.append(sid(truth, np.where(within & within[:, None], member, dag)) - base)
        if len(changes) > MAX_MEMBERS:
            return None
        lowest += min(changes)
        highest += max(changes)
    return lowest, highest


def _adjacent_or_same(graph: Flags) -> Flags:
    return graph | graph.T | np.eye(len(graph), dtype=bool)


def _compose(first: Flags, second: Flags) -> Flags:
    """Return a matrix that is true at [i, j] if some k has first[i, k] and second[k, j]."""
    return (first.astype(np.float32) @ second) > 0


def _apply_meek_rules(graph: Flags) -> Flags:
    """Orient edges by Meek's four rules, until none applies."""
    nonadjacent = ~_adjacent_or_same(graph)
    while True:
        directed, undirected = graph & ~graph.T, graph & graph.T
        forced = undirected & (_compose(directed.T, nonadjacent) | _compose(directed, directed))
        if not forced.any():  # rules 3 and 4 are slower than 1 and 2
            for a, b in np.argwhere(undirected):
                parents = directed[:, b] & ~nonadjacent[a]
                middles = parents & undirected[a]
                starts = undirected[a] & nonadjacent[b]
                rule_3 = nonadjacent[middles][:, middles].any()
                forced[a, b] = rule_3 or directed[starts][:, parents].any()
        if not forced.any():
            return graph
        graph = graph & ~forced.T
