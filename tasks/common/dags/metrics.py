"""Measures how far a learnt graph is from the true one."""

import gadjid
import numpy as np

from metatransfer.tasks.common.dags.cycles import edges_to_drop
from metatransfer.tasks.core.backend import Flags, Floats


def shd(truth: Flags, learnt: Flags) -> int:
    """Return the structural Hamming distance, in which a reversed edge counts once."""
    wrong = truth != learnt
    return int((wrong | wrong.T).sum()) // 2


def accuracy(truth: Flags, learnt: Flags) -> dict[str, int | float | None]:
    """Return the SHD, with the precision and recall of directed edges where those are defined."""
    hits = int((truth & learnt).sum())
    return {
        "shd": shd(truth, learnt),
        "precision": hits / int(learnt.sum()) if learnt.any() else None,
        "recall": hits / int(truth.sum()) if truth.any() else None,
    }


def f1(truth: Flags, learnt: Flags) -> float | None:
    """Return the harmonic mean of precision and recall. Give None if neither graph has an edge.

    As in those two, an undirected edge counts as two directed ones, of which at most one is right.
    """
    edges = int(truth.sum() + learnt.sum())
    return 2 * int((truth & learnt).sum()) / edges if edges else None


def skeleton_f1(truth: Flags, learnt: Flags) -> float | None:
    """Return the F1 score of the pairs that are joined, in whichever direction."""
    return f1(truth | truth.T, learnt | learnt.T)


def without_cycles(learnt: Flags, strengths: Floats) -> Flags:
    """Drop the weakest edge that lies on a cycle, until none does."""
    edges = learnt.copy()
    tails, heads = np.nonzero(learnt)
    edges[learnt] = ~edges_to_drop(tails, heads, strengths[learnt])
    return edges


def sid(truth: Flags, acyclic: Flags) -> int:
    """Count the ordered pairs whose causal effect is wrongly inferred from the learnt parents."""
    graphs = (np.ascontiguousarray(graph, np.int8) for graph in (truth, acyclic))
    return int(gadjid.sid(*graphs, edge_direction="from row to column")[1])


def auprc(truth: Flags, strengths: Floats) -> float | None:
    """Return the average precision over ordered pairs, ties together. Give None with no edges."""
    if not truth.any():
        return None
    thresholds = np.sort(strengths[truth])
    ranked = np.sort(strengths[~np.eye(len(truth), dtype=bool)])
    hits = len(thresholds) - thresholds.searchsorted(thresholds)
    predicted = len(ranked) - ranked.searchsorted(thresholds)
    return float((hits / predicted).mean())


def auroc(truth: Flags, strengths: Floats) -> float | None:
    """Return the chance that a true edge outranks another ordered pair. A tie counts as a half.

    It is None if there is no true edge.
    """
    edges = np.sort(strengths[truth])
    others = np.sort(strengths[~truth & ~np.eye(len(truth), dtype=bool)])
    if not len(edges) or not len(others):
        return None
    outranked = (others.searchsorted(edges, "left") + others.searchsorted(edges, "right")) / 2
    return float(outranked.mean() / len(others))


def varsortability(truth: Flags, variances: Floats) -> float | None:
    """Return the share of directed paths along which the variance rises. A tie counts as a half.

    Paths of one length between the same two nodes count once, as in Reisach et al. (2021).
    """
    log_ratios = np.log(variances / variances[:, None])
    rises = (1 + np.sign(log_ratios.round(9))) / 2
    count, rising = 0, 0.0
    paths = truth
    while paths.any():
        count += int(paths.sum())
        rising += float(rises[paths].sum())
        paths = paths.astype(np.float32) @ truth > 0
    return rising / count if count else None


def r2_sortability(truth: Flags, covariance: Floats) -> float | None:
    """Return `varsortability` for each variable's R² on all the others (Reisach et al. 2023).

    It is None if some variable is a linear function of the others.
    """
    stds = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(stds, stds)
    if np.linalg.matrix_rank(correlation, hermitian=True) < len(truth):
        return None
    return varsortability(truth, np.linalg.inv(correlation).diagonal())  # 1 / (1 − R²)
