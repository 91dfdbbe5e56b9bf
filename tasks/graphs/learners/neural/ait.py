"""Active intervention targeting (Scherrer et al. 2021): where likely graphs disagree most."""

import numpy as np

from metatransfer.tasks.common.dags.cycles import depths, edges_to_drop
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.kernels.cpu.graphs.masked import make_scratch
from metatransfer.tasks.kernels.cpu.graphs.simulation import count_outcomes
from metatransfer.tasks.kernels.cpu.vectors.simd import width_of

_LEAST_VARIANCE = 1e-12


def discrepancy(
    weights: Floats, states: Ints, sources: Ints, margins: Floats, noise: Floats
) -> Floats:
    """For each target, the variance of its simulated outcomes between graphs over that within.

    Outcomes are one-hot, and the target's own is left out.

    Args:
        weights: [d, K + 1, N, hidden], of one run's masked MLPs.
        margins: [graphs, K, d]. A graph has the edges with a positive one, but for the smallest on
            each cycle.
        noise: Uniforms [rows, d], which all graphs and targets share.
    """
    size, blocks, categories, hidden = weights.shape
    graph, slot, child = np.nonzero((margins > 0) & (sources != np.arange(size)))
    # The graphs are taken together, as the components of one.
    tails, heads = graph * size + sources[slot, child], graph * size + child
    kept = ~edges_to_drop(tails, heads, margins[graph, slot, child])
    masks = np.zeros(margins.shape, bool)
    masks[graph, slot, child] = kept
    orders = depths(tails[kept], heads[kept], len(masks) * size).reshape(-1, size).argsort(axis=1)

    model = weights.reshape(size, -1, hidden), width_of(hidden), states, sources
    samples = np.zeros((2, *noise.shape), np.int16)
    scratch = make_scratch(blocks - 1, categories, hidden), samples, np.zeros(size, bool)
    noise = np.ascontiguousarray(noise)
    sums, squares = np.zeros((size, size, categories)), np.zeros(size)
    for mask, order in zip(masks, orders, strict=True):
        counts = np.zeros_like(sums)
        count_outcomes(*model, mask, order, noise, *scratch, counts)
        counts[np.arange(size), np.arange(size)] = 0
        sums += counts
        squares += np.einsum("tjn,tjn->t", counts, counts)
    graphs, rows = len(masks), len(noise)
    between = (squares - np.einsum("tjn,tjn->t", sums, sums) / graphs) / rows**2
    within = graphs * rows * (size - 1) - squares / rows
    return between / np.maximum(within, _LEAST_VARIANCE)
