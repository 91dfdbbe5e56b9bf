"""Makes the pretrained tables [2, N + 1, N] from a joint table, and scores samples by them."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel
from metatransfer.tasks.kernels.cpu.vectors import doubles
from metatransfer.tasks.kernels.cpu.vectors.simd import WIDTH, padded


def factorise(joint: NDArray[Any]) -> NDArray[Any]:
    """Return each hypothesis's marginal and conditional, from log-probabilities [N, N]."""
    size = len(joint)
    tables = np.empty((2, size + 1, size))
    tables[0, 1:], tables[1, 1:] = joint, joint.T
    _split_off_marginals(tables, np.empty(padded(size, WIDTH)))
    return tables


@kernel
def _split_off_marginals(tables: NDArray[Any], scratch: NDArray[Any]) -> None:
    for h, x in np.ndindex(2, tables.shape[2]):
        tables[h, 0, x] = doubles.normalise(tables[h, 1 + x], scratch)[0]


@kernel
def fill_scores(tables: NDArray[Any], samples: NDArray[Any], out: NDArray[Any]) -> None:
    """Write the log-likelihoods [episodes, 2, 2, T] of uint32 samples [episodes, 2, T].

    If the last axis of `out` has one entry, that gets their sum.
    """
    for e, h in np.ndindex(len(samples), 2):
        marginal = conditional = 0.0
        for t in range(samples.shape[2]):
            x, y = samples[e, h, t], samples[e, 1 - h, t]
            first, second = tables[h, 0, x], tables[h, uint64(1 + x), y]
            marginal, conditional = marginal + first, conditional + second
            if out.shape[3] > 1:
                out[e, h, 0, t], out[e, h, 1, t] = first, second
        if out.shape[3] == 1:
            out[e, h, 0, 0], out[e, h, 1, 0] = marginal, conditional
