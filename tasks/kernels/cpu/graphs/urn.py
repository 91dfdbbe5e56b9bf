"""Scores samples under a table that has just been redrawn, with a Pólya urn for each row."""

import math
from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel

_HASH_MULTIPLIER = 0x1E3779B97F4A7C15


@inline
def _count(table: NDArray[Any], code: int) -> int:
    """Count `code` in a hash table [2, 2^k] of codes and counts, and return its earlier count."""
    last = table.shape[1] - 1
    slot = (code * _HASH_MULTIPLIER >> 32) & last
    while table[1, slot] and table[0, slot] != code:
        slot = (slot + 1) & last
    table[0, slot] = code
    table[1, slot] += 1
    return table[1, slot] - 1


@kernel
def fill_urn_likelihoods(
    samples: NDArray[Any],
    states: NDArray[Any],
    sources: NDArray[Any],
    mask: NDArray[Any],
    codes: NDArray[Any],
    tables: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Fill [d] with each node's log-likelihood given its inputs, under Dirichlet(1) rows.

    Args:
        sources, mask: [K, d]. The variable in each of a node's slots, and whether it is an input.
        codes: int64 [T] scratch, for a hash of each sample's inputs.
        tables: int64 [2, 2, a power of two above T] scratch.
    """
    for node in range(len(states)):
        codes[:], tables[:] = 0, 0
        log_likelihood = 0.0
        for slot in range(len(mask)):
            if mask[slot, node]:
                source = sources[slot, node]
                for t in range(len(samples)):
                    codes[t] = (codes[t] + samples[t, source]) * _HASH_MULTIPLIER
        for t in range(len(samples)):
            value_count = _count(tables[0], codes[t] + samples[t, node])
            row_count = _count(tables[1], codes[t])
            log_likelihood += math.log((1 + value_count) / (states[node] + row_count))
        out[node] = log_likelihood
