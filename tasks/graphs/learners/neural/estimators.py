"""Gradients are estimated from drawn graphs [runs, graphs, d, d] and their nodes' scores."""

import numpy as np
from scipy.special import expit, softmax

from metatransfer.tasks.core.backend import Flags, Floats


def weighted_gradient(gamma: Floats, graphs: Flags, scores: Floats) -> Floats:
    """Estimate the regret's gradient by Proposition 6 of the meta-transfer paper."""
    return expit(gamma) - (graphs * softmax(scores, axis=1)[:, :, None]).sum(axis=1)


def rao_blackwell_gradient(gamma: Floats, graphs: Flags, scores: Floats) -> Floats:
    """Estimate the regret's gradient by its Proposition 7. It is 0 where all graphs agree."""
    relative = scores - scores.max(axis=1, keepdims=True)
    present, absent, both = split_means(graphs, np.exp(relative))
    with np.errstate(divide="ignore", invalid="ignore"):
        delta = np.where(both, np.log(present) - np.log(absent), 0)
    return expit(gamma) - expit(gamma + delta)


def split_means(graphs: Flags, values: Floats) -> tuple[Floats, Floats, Flags]:
    """Return node j's mean value over graphs with edge (i, j) and without, and if both occur."""
    present = graphs.sum(axis=1)
    absent = graphs.shape[1] - present
    mean_present = np.einsum("rkij,rkj->rij", graphs, values) / np.maximum(present, 1)
    mean_absent = np.einsum("rkij,rkj->rij", ~graphs, values) / np.maximum(absent, 1)
    return mean_present, mean_absent, (present > 0) & (absent > 0)
