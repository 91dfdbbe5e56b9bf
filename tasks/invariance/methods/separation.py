"""Inferring which feature sets separate the target from C1, from the tests that the data allow.

The target is never seen where C1 = 1, so that separation cannot be tested. Instead every mixed
graph that the assumptions allow is charged for the test results that it contradicts.
"""

import itertools
from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy.special import log_ndtr

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.invariance.methods.icp import subsets

X1, X2, C2, Y, C1 = range(5)
"""The features come first, in the order of their columns."""
FEATURE_SETS = list(subsets(3))
Query = tuple[int, int, tuple[int, ...]]
"""A query asks whether two variables are independent, given a set of others."""
_SYSTEM = (X1, X2, Y)


def _testable_queries() -> list[Query]:
    """List the queries. One about the target conditions on C1, since only the sources test it."""
    queries = []
    for a, b in itertools.combinations(range(5), 2):
        others = [node for node in range(5) if node not in (a, b)]
        for subset in subsets(3):
            conditioning = tuple(others[index] for index in subset)
            if (a, b) != (C2, C1) and (Y not in (a, b, *conditioning) or C1 in conditioning):
                queries.append((a, b, conditioning))
    return queries


QUERIES = _testable_queries()


def graphs() -> Flags:
    """Return edges [graphs, 9, 9]. Nodes 5 to 7 may confound a pair, and 8 joins the contexts."""
    pairs = list(itertools.combinations(_SYSTEM, 2))
    optional = [[(c, node)] for c in (C1, C2) for node in _SYSTEM if (c, node) != (C1, Y)]
    optional += [[(hidden, a), (hidden, b)] for hidden, (a, b) in enumerate(pairs, start=5)]
    dags = {
        tuple(sorted(itertools.compress(itertools.combinations(order, 2), kept)))
        for order in itertools.permutations(_SYSTEM)
        for kept in itertools.product((0, 1), repeat=3)
    }
    choices = list(itertools.product(sorted(dags), itertools.product((0, 1), repeat=len(optional))))
    all_edges = np.zeros((len(choices), 9, 9), bool)
    for edges, (dag, kept) in zip(all_edges, choices, strict=True):
        for edge in (*dag, (8, C1), (8, C2), *itertools.chain(*itertools.compress(optional, kept))):
            edges[edge] = True
    return all_edges


def is_separated(edges: Flags, query: Query) -> Flags:
    """Test d-separation in each graph: the conditioning set cuts the ancestral moral graph."""
    a, b, conditioning = query
    identity = np.eye(edges.shape[1], dtype=np.float32)
    ancestors = np.asarray(_closure(edges + identity)[:, :, [a, b, *conditioning]].any(axis=2))
    families = (edges + identity) * ancestors[:, None]
    families[:, list(conditioning)] = 0
    return ~_closure(families @ families.mT)[:, a, b]


def _closure(steps: Floats) -> Flags:
    """Return the transitive closure of reflexive graphs of up to 9 nodes."""
    for _ in range(3):
        steps = np.minimum(steps @ steps, 1)
    return steps > 0


@cache
def _separations() -> dict[Query, Flags]:
    edges = graphs()
    queries = [*QUERIES, *((Y, C1, subset) for subset in FEATURE_SETS)]
    return {query: is_separated(edges, query) for query in queries}


def confidences(evidence: Mapping[Query, float]) -> Floats:
    """Return by how much the best graph in which each set separates beats the best other graph.

    Args:
        evidence: Each test's weight, positive for independence and negative for dependence.
    """
    separations = _separations()
    losses = np.sum([abs(w) * (separations[q] != (w > 0)) for q, w in evidence.items()], axis=0)
    masks = (separations[Y, C1, subset] for subset in FEATURE_SETS)
    return np.array([losses[~m].min(initial=np.inf) - losses[m].min(initial=np.inf) for m in masks])


def independence_evidence(source: Floats, target: Floats, level: float) -> dict[Query, float]:
    """Return each query's log(p / level), from rows (X1, X2, C2, Y) and rows (X1, X2, C2)."""
    pooled = np.zeros((len(source) + len(target), 5))
    pooled[: len(source), :4] = source
    pooled[len(source) :, :3] = target
    pooled[len(source) :, C1] = 1
    evidence = {}
    for a, b, conditioning in QUERIES:
        has_target = Y in (a, b, *conditioning)
        nodes = [a, b, *(node for node in conditioning if not (has_target and node == C1))]
        rows = (source if has_target else pooled)[:, nodes]
        precision = np.linalg.inv(np.corrcoef(rows.T))
        correlation = abs(precision[0, 1]) / np.sqrt(precision[0, 0] * precision[1, 1])
        z = np.arctanh(min(correlation, 1 - 1e-15)) * np.sqrt(len(rows) - len(nodes) - 1)
        evidence[a, b, conditioning] = float(np.log(2 / level) + log_ndtr(-z))
    return evidence
