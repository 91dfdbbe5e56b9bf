"""Lays out the float64 table that tells the tabular kernels what to compute, a row for each run.

Runs may differ in all of its columns, so a whole round of trials shares each launch. They read
`samples` [SCMs, episodes, 2, the longest T] and log-probabilities `tables` [SCMs, 2, N + 1, N].
Each run also has a row of float64 `states`, which no kernel reads before its first episodes.
"""

import triton
import triton.language as tl

SCM, LENGTH, RATE, MAY_STOP, RULE = map(tl.constexpr, range(5))
"""These are the table's columns. The outer loop's settings begin at `RULE`."""
STOPPED = tl.constexpr(0)
"""This first column of `states` says whether the run needs no more episodes."""
WARP = tl.constexpr(32)


def row_options(size: int) -> dict[str, int]:
    """Return the launch options of a kernel that holds a row of `size` entries in registers."""
    width = max(WARP.value, triton.next_power_of_2(size))
    return {"WIDTH": width, "num_warps": max(1, width // 512)}


@triton.jit
def is_running(state, first):
    """Return whether a run still needs the episodes from `first` on."""
    return tl.load(state + STOPPED, mask=first > 0, other=0.0) == 0
