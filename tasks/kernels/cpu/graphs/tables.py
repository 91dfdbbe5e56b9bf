"""Counts categorical rows into tables, and judges how well a table predicts rows left out of it."""

import math
from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel


@kernel
def fill_collisions(
    codes: NDArray[Any],
    first: int,
    weights: NDArray[Any],
    table: NDArray[Any],
    sums: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Fill `out` [d] with the sum of n (n − 1) v w over each later variable's table with the first.

    Args:
        codes: [d, rows].
        weights: [d, N]. They give a cell's v by its row, and w by its column.
        table, sums: int32 [N, N] zeros, and [N] zeros, as scratch.
    """
    ours, size = codes[first], len(table)
    for second in range(first + 1, len(codes)):
        theirs = codes[second]
        for row in range(len(ours)):
            table[ours[row], theirs[row]] += 1
        for a in range(size):
            counts, weight = table[a], weights[first, a]
            for b in range(size):
                sums[b] += counts[b] * (counts[b] - 1.0) * weight
                counts[b] = 0
        for b in range(size):
            out[second] += sums[b] * weights[second, b]
            sums[b] = 0


@kernel
def count_rows(
    codes: NDArray[Any], variables: NDArray[Any], states: NDArray[Any], counts: NDArray[Any]
) -> None:
    """Add the rows `codes` [d, rows] to a flat table of some variables, the last the fastest."""
    for row in range(codes.shape[1]):
        cell = 0
        for variable in variables:
            cell = cell * states[variable] + codes[variable, row]
        counts[cell] += 1


@kernel
def left_out_gain(counts: NDArray[Any], prior: NDArray[Any], weight: float) -> float:
    """Return the nats that all rows gain over a prior from the table of the other rows.

    Args:
        counts: [contexts, causes, effects].
        prior: [contexts, effects]. The probability of a row that is left out, without its cause.
        weight: The rows that the prior is worth.
    """
    gain = 0.0
    for context in range(len(counts)):
        for cause in range(counts.shape[1]):
            seen, rows = counts[context, cause], 0.0
            for effect in range(len(seen)):
                if seen[effect]:
                    rows += seen[effect]
                if seen[effect] > 1:
                    others = (seen[effect] - 1) / prior[context, effect]
                    gain += seen[effect] * math.log(1 + others / weight)
            if rows:
                gain -= rows * math.log(1 + (rows - 1) / weight)
    return gain
