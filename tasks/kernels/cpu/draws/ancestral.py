"""Draws the categorical nodes of a graph by inverting their cumulative probabilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel
from metatransfer.tasks.kernels.cpu.vectors.simd import WIDTH, lane_sum, read


@kernel
def fill_tabulated(
    start: int,
    stop: int,
    firsts: NDArray[Any],
    parents: NDArray[Any],
    states: NDArray[Any],
    offsets: NDArray[Any],
    tables: NDArray[Any],
    noise: NDArray[Any],
    values: NDArray[Any],
    places: NDArray[Any],
) -> int:
    """Draw from node `start` on by binary search. Return `stop`, or the first node with no table.

    Node j has the parents `parents[firsts[j] : firsts[j + 1]]`, and likewise a table from `offsets`
    whose rows are cumulative probabilities without the final 1. The uniform `noise` and `values`
    are [d, rows], and `places` [rows] is scratch.
    """
    for node in range(start, stop):
        if offsets[node] == offsets[node + 1]:
            return node
        size = states[node] - 1
        for row in range(len(places)):
            places[row] = values[node, row] = 0
        for at in range(firsts[node], firsts[node + 1]):
            parent, radix = parents[at], states[parents[at]]
            for row in range(len(places)):
                places[row] = places[row] * radix + values[parent, row] * size
        # All rows take each step together, and a sign bit replaces a branch, so none has to wait.
        while size:
            half = (size + 1) >> 1
            middle, size = offsets[node] + half - 1, size - half
            for row in range(len(places)):
                gap = tables[np.uint64(middle + places[row] + values[node, row])] - noise[node, row]
                values[node, row] += half & (np.float64(gap).view(np.int64) >> 63)
    return stop


@kernel
def fill_categories(weights: NDArray[Any], noise: NDArray[Any], out: NDArray[Any]) -> None:
    """Invert each row's cumulative weights at its uniform `noise`. `weights` [n, N] is flat."""
    size = len(weights) // len(out)
    for row in range(len(out)):
        at, end, total = row * size, (row + 1) * size, 0.0
        for block in range(at, end - WIDTH + 1, WIDTH):
            total += lane_sum(read(weights, block))
        for rest in range(end - size % WIDTH, end):
            total += weights[rest]
        left = noise[row] * total
        while at + WIDTH < end:
            mass = lane_sum(read(weights, at))
            if mass >= left:
                break
            at, left = at + WIDTH, left - mass
        while at + 1 < end and weights[at] < left:
            at, left = at + 1, left - weights[at]
        out[row] = at - row * size
