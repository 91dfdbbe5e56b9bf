"""Finds cycles, paths and orders in a graph. A listed edge goes from a tail to a head."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, shortest_path

from metatransfer.tasks.core.backend import Flags, Floats, Ints


def edges_to_drop(tails: Ints, heads: Ints, strengths: Floats) -> Flags:
    """Mark the weakest edge that lies on a cycle, again and again until no cycle is left."""
    dropped = np.zeros(len(tails), bool)
    suspects = strengths.argsort(stable=True)
    while len(suspects):
        graph = _matrix(tails[suspects], heads[suspects], 1 + max(tails.max(), heads.max()))
        _, component = connected_components(graph, connection="strong")
        suspects = suspects[component[tails[suspects]] == component[heads[suspects]]]
        _, weakest = np.unique(component[tails[suspects]], return_index=True)
        dropped[suspects[weakest]] = True
        suspects = np.delete(suspects, weakest)
    return dropped


def causal_order(graph: Flags) -> Ints:
    """Return the nodes in an order in which parents come first.

    Raises:
        ValueError: The graph has a cycle.
    """
    parents_left = graph.sum(axis=0)
    order = list(np.flatnonzero(parents_left == 0))
    for node in order:
        parents_left -= graph[node]
        order.extend(np.flatnonzero(graph[node] & (parents_left == 0)))
    if len(order) < len(graph):
        raise ValueError("the graph has a cycle")
    return np.array(order)


def depths(tails: Ints, heads: Ints, size: int) -> Ints:
    """Return the length of the longest path to each node of an acyclic graph."""
    depth = np.zeros(size, int)
    while (depth[heads] <= depth[tails]).any():
        np.maximum.at(depth, heads, depth[tails] + 1)
    return depth


def reachable(tails: Ints, heads: Ints, size: int) -> Flags:
    """Return whether a path, perhaps of no edges, leads from i to j: [d, d]."""
    return np.isfinite(shortest_path(_matrix(tails, heads, size), "D", unweighted=True))


def _matrix(tails: Ints, heads: Ints, size: int) -> csr_array:
    index = tails.astype(np.int32), heads.astype(np.int32)
    return csr_array((np.ones(len(tails)), index), (size, size))
