"""A block of episodes as chains: the visits of one episode to one row of a table, in order.

Rows share no parameter, so chains are independent, and any of them can share a SIMD vector. A
sequence is the T values of one variable in one episode, and its sample t has the index
sequence · T + t. A chain is one uint64: its length times 2^32, plus the index of its first sample.
"""

from typing import Any

import numpy as np
from numba import uint32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline


def link_scratch(size: int, length: int, sequences: int) -> tuple[NDArray[Any], ...]:
    """The four buffers that `link` takes after the samples and their length."""
    max_chains = sequences * min(size, length // 2) + 1
    chains = np.zeros((4, max_chains), np.uint64)
    heads = np.zeros(size, np.uint64)
    return np.zeros(sequences * length, np.uint32), chains, heads, np.zeros(length + 1, np.uint64)


@inline
def chain_length(chain: Any) -> Any:
    return chain >> uint64(32)


@inline
def link(
    samples: NDArray[Any],
    length: int,
    next_visit: NDArray[Any],
    chains: NDArray[Any],
    heads: NDArray[Any],
    counts: NDArray[Any],
) -> int:
    """Find the chains in flat `samples`, and return their number. A single visit makes none.

    Args:
        next_visit: Gets each sample's next visit to its row.
        chains: Gets the chains, the longest first, in row 0, and their sequences in row 1.
            Rows 2 and 3 hold the same before sorting.
        heads: [N] scratch for each row's chain. All zeros between calls.
        counts: [T + 1] scratch for the counting sort by length.
    """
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
            chains[2, chain_count], chains[3, chain_count] = chain, sequence
            chain_count += uint64(chain_length(chain) > one)
    counts[:] = 0
    position = uint64(0)
    for index in range(chain_count):
        counts[chain_length(chains[2, index])] += one
    for visits in range(length, 1, -1):
        counts[visits], position = position, position + counts[visits]
    for index in range(chain_count):
        chain = chains[2, index]
        position = counts[chain_length(chain)]
        chains[0, position], chains[1, position] = chain, chains[3, index]
        counts[chain_length(chain)] = position + one
    return np.int64(chain_count)  # type: ignore[return-value]
