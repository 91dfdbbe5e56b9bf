"""Finds the chains of some episodes. A chain is the visits of one episode to one row, in order.

A sequence is the T values of one variable in one episode, and its sample t has the index
sequence · T + t. A chain is one uint64: its length times 2^32, plus the index of its first sample.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline

CHAIN, SEQUENCE, _FOUND_CHAIN, _FOUND_SEQUENCE = range(4)
"""These are the rows of `Links.chains`."""


class Links(NamedTuple):
    """Holds the chains that `link` finds in a block of sequences.

    Attributes:
        next_visit: Each sample's next visit to its row.
        chains: The chains, the longest first, and the sequence of each. Both are also there as
            they were found, before sorting.
        heads: [N] scratch for each row's chain. It is all zeros between calls.
        counts: [T + 1] scratch for the counting sort by length.
    """

    next_visit: NDArray[Any]
    chains: NDArray[Any]
    heads: NDArray[Any]
    counts: NDArray[Any]


def make_links(block: int, size: int, length: int) -> Links:
    """Return the buffers for a `block` of sequences."""
    chains = np.zeros((4, block * min(size, length // 2) + 1), np.uint64)
    heads, counts = np.zeros(size, np.uint64), np.zeros(length + 1, np.uint64)
    return Links(np.zeros(block * length, np.uint32), chains, heads, counts)


@inline
def chain_length(chain: Any) -> Any:
    return chain >> uint64(32)


@inline
def link(samples: NDArray[Any], length: int, links: Links) -> int:
    """Find the chains in flat `samples`, and return their number. A single visit makes none."""
    next_visit, chains, heads, counts = links
    chain_count = uint64(0)
    span = uint64(length)
    one = uint64(1)
    for sequence in range(uint64(len(samples)) // span):
        first = sequence * span
        for back in range(span):
            at = first + span - one - back
            row = samples[at]
            later = heads[row]
            next_visit[at] = later
            heads[row] = (chain_length(later) + one) << uint64(32) | at
        for index in range(min(span, uint64(len(heads)))):
            row = uint32(samples[first + index] if length < len(heads) else index)
            chain = heads[row]
            heads[row] = 0
            chains[_FOUND_CHAIN, chain_count], chains[_FOUND_SEQUENCE, chain_count] = (
                chain,
                sequence,
            )
            chain_count += uint64(chain_length(chain) > one)
    counts[:] = 0
    position = uint64(0)
    for index in range(chain_count):
        counts[chain_length(chains[_FOUND_CHAIN, index])] += one
    for visits in range(length, 1, -1):
        counts[visits], position = position, position + counts[visits]
    for index in range(chain_count):
        chain = chains[_FOUND_CHAIN, index]
        position = counts[chain_length(chain)]
        chains[CHAIN, position] = chain
        chains[SEQUENCE, position] = chains[_FOUND_SEQUENCE, index]
        counts[chain_length(chain)] = position + one
    return np.int64(chain_count)  # type: ignore[return-value]
