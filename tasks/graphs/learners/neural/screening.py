"""Screening finds the variables that a node's inputs lack: those on which its errors depend."""

import numpy as np
from scipy.sparse import csc_array
from scipy.special import softmax

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.threads import in_threads, shares
from metatransfer.tasks.kernels.cpu.graphs.masked import LEAK

_NODES_AT_ONCE = 8


def screening_bytes(rows: int, variables: int, states: int) -> int:
    """Return the memory that one thread of `dependence` needs, with its results."""
    sums = variables * states * _NODES_AT_ONCE * states
    return 12 * sums + 12 * rows * (variables + _NODES_AT_ONCE * states) + 64 * variables**2


def dependence(
    weights: Floats, states: Ints, sources: Ints, mask: Flags, samples: Ints, intervened: Ints
) -> tuple[Floats, Floats]:
    """Return two z-scores [d, d] of how the errors of node j's network depend on variable i.

    The first is of Pearson's χ² of the errors, summed over the rows with each value of i. The
    second is of their excess size in the rows that intervene on i. Only that one shows a parent
    for which another variable stands in.

    Args:
        weights: The weights of one run's masked MLPs [d, K + 1, N, hidden].
        mask: [K, d]. The inputs that the networks get.
        intervened: Each sample's target, whose error is left out.
    """
    (rows, size), categories = samples.shape, weights.shape[2]
    values = (samples + categories * np.arange(size, dtype=np.int32)).ravel()
    starts = np.arange(0, rows * size + 1, size, dtype=np.int32)
    indicators = csc_array(
        (np.ones(len(values), np.float32), values, starts), (size * categories, rows)
    )
    counts: Floats = indicators.sum(axis=1)
    levels = (counts.reshape(size, categories) > 0).sum(axis=1)
    chi_squares, excesses = np.empty((2, size, size))

    def centred_errors(node: int) -> Floats:
        inputs = {slot: sources[slot, node] for slot in np.flatnonzero(mask[:, node])}
        errors = _errors(weights[node], states[node], inputs, samples, node)
        counted = intervened != node
        excesses[:, node] = _excess((errors[counted] ** 2).sum(axis=1), intervened[counted], size)
        return (errors - counted @ errors / max(1, counted.sum())) * counted[:, None]

    def fill(share: slice) -> None:
        for start in range(share.start, share.stop, _NODES_AT_ONCE):
            heartbeat()
            nodes = range(start, min(start + _NODES_AT_ONCE, share.stop))
            errors = np.hstack([centred_errors(node) for node in nodes], dtype=np.float32)
            # The 1 keeps a rare pair of values from deciding the sum.
            variances = counts[:, None] * (errors**2).mean(axis=0) + 1
            terms = ((indicators @ errors) ** 2 / variances).reshape(size, categories, -1)
            firsts = states[nodes].cumsum() - states[nodes]
            chi_squares[:, nodes] = np.add.reduceat(terms.sum(axis=1), firsts, axis=1)

    in_threads(fill, shares(size, _NODES_AT_ONCE))
    degrees = np.maximum(1, np.outer(levels - 1, levels))
    return (chi_squares - degrees) / np.sqrt(2 * degrees), excesses


def _excess(losses: Floats, targets: Ints, size: int) -> Floats:
    """Return the losses' z-score under each target [d]. The 1 keeps one row from deciding it."""
    counts = np.bincount(targets + 1, minlength=size + 1)[1:]
    sums = np.bincount(targets + 1, losses - losses.mean(), size + 1)[1:]
    return sums / np.sqrt(counts * losses.var() + 1)


def _errors(
    weights: Floats, states: int, inputs: dict[np.intp, int], samples: Ints, node: int
) -> Floats:
    """Return the node's one-hot values less its network's probabilities [rows, states]."""
    hidden = np.tile(weights[0, 0], (len(samples), 1))
    for slot, source in inputs.items():
        hidden += weights[slot].take(samples[:, source], axis=0)
    logits = weights[-1, :states] @ np.maximum(hidden, LEAK * hidden).T
    errors = -softmax(logits, axis=0).T
    errors[np.arange(len(samples)), samples[:, node]] += 1
    return errors
