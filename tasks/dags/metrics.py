"""How far a learnt graph is from the true one."""

import gadjid
import numpy as np
from scipy.sparse.csgraph import connected_components

from tasks.backend import Flags, Floats


def mistaken_pairs(truth: Flags, learnt: Flags) -> Flags:
    """A symmetric matrix of the pairs that are joined differently. Half its sum is the SHD."""
    wrong = truth != learnt
    return wrong | wrong.mT


def shd(truth: Flags, learnt: Flags) -> int:
    """The structural Hamming distance, in which a reversed edge counts once."""
    return int(mistaken_pairs(truth, learnt).sum()) // 2


def without_cycles(learnt: Flags, strengths: Floats) -> Flags:
    """Drop the weakest edge that lies on a cycle, until none does."""
    edges = learnt.copy()
    while True:
        _, parts = connected_components(edges, connection="strong")
        cyclic = edges & (parts[:, None] == parts)
        if not cyclic.any():
            return edges
        edges.flat[np.where(cyclic, strengths, np.inf).argmin()] = False


def sid(truth: Flags, acyclic: Flags) -> int:
    """The ordered pairs whose causal effect is wrongly inferred from the learnt parents."""
    graphs = (np.ascontiguousarray(graph, np.int8) for graph in (truth, acyclic))
    return int(gadjid.sid(*graphs, edge_direction="from row to column")[1])


def auprc(truth: Flags, strengths: Floats) -> float | None:
    """The average precision over ordered pairs, with ties ranked together. None with no edges."""
    pairs = ~np.eye(len(truth), dtype=bool)
    everything, true = np.sort(strengths[pairs]), np.sort(strengths[truth])
    if not len(true):
        return None
    hits, chosen = (len(ranked) - ranked.searchsorted(true) for ranked in (true, everything))
    return float((hits / chosen).mean())
