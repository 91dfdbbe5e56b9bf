"""An episode's visits to the rows of a table, as one linked list for each row.

Rows share no parameter, so the tabular kernels follow each row on its own, from its first visit to
its last, with a single row of scratch memory. A row that is visited once gains nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline


class Visits(NamedTuple):
    """The linked lists, as sample indices. T marks the end of a list.

    Attributes:
        next_visit: [2, T]. The next visit to the same row, of the marginal and of the conditional.
        starts: The first visit of each row that is visited again, or of every row.
        head: [N]. Each row's earliest visit so far while linking, and otherwise T.
    """

    next_visit: NDArray[Any]
    starts: NDArray[Any]
    head: NDArray[Any]

    @classmethod
    def empty(cls, size: int, length: int) -> "Visits":
        next_visit = np.tile(np.arange(1, length + 1, dtype=np.uint32), (2, 1))
        return cls(next_visit, np.empty(length, np.uint32), np.full(size, length, np.uint32))


@inline
def link(visits: Visits, parents: NDArray[Any], every_row: bool) -> int:
    """Link the conditional's visits. Returns the number of `starts`."""
    length = len(parents)
    count = 0
    for t in range(length - 1, -1, -1):
        row = uint64(parents[t])
        visits.next_visit[1, t] = visits.head[row]
        visits.head[row] = t
    for t in range(length):
        visits.starts[count] = t
        is_first = visits.head[uint64(parents[t])] == t
        count += is_first & (every_row | (visits.next_visit[1, t] < length))
    for t in range(length):
        visits.head[uint64(parents[t])] = length
    return count
