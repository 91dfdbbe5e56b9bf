"""Which node an episode intervened on."""

import math

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.kernels.cpu.graphs.urn import fill_urn_likelihoods


def likeliest_target(
    samples: Ints, states: Ints, sources: Ints, graph: Flags, scores: Floats
) -> tuple[Ints, Floats]:
    """Each run's likeliest target, and its probability.

    A node is the target in so far as a freshly drawn mechanism explains its values better than its
    network does under any plausible inputs. The fresh one is a table, with the graph's inputs or
    with none. That no node has visibly changed is one more hypothesis.

    Args:
        scores: [runs, graphs, d]. Log-likelihoods under several graphs, plus their log-weights.
    """
    masks = graph, np.zeros_like(graph)
    fresh = [marginal_log_likelihoods(samples, states, sources, mask) for mask in masks]
    log_odds = np.logaddexp(*fresh) - math.log(2) - np.logaddexp.reduce(scores, axis=1)
    log_total = np.logaddexp.reduce(log_odds, axis=1, initial=0.0)
    return log_odds.argmax(axis=1), np.exp(log_odds.max(axis=1) - log_total)


def marginal_log_likelihoods(samples: Ints, states: Ints, sources: Ints, masks: Flags) -> Floats:
    """Each node's log-likelihood [runs, d] under a table with Dirichlet(1) rows."""
    length = samples.shape[1]
    scratch = np.empty(length, np.int64), np.empty((2, 2, 2 << length.bit_length()), np.int64)
    out = np.empty(states.shape)
    for run, rows in enumerate(samples):
        inputs = sources[run], masks[run].copy()
        fill_urn_likelihoods(np.ascontiguousarray(rows), states[run], *inputs, *scratch, out[run])
    return out
