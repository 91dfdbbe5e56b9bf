"""Plants the samples on which the tabular kernels are checked at first use.

At a large N, an SCM's own samples rarely visit a row twice, and a kernel that ignores the
conditional would pass on them. These revisit a few rows, which lie across the whole width, over
more steps than a warp has threads.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from metatransfer.tasks.core.backend import Backend, Floats, Ints

LENGTH, RATES = 150, (0.05, 1.0)
_EPISODES = 2


def samples(size: int) -> Ints:
    """Return int32 samples [episodes, 2, T]. The last value comes only first and last."""
    values = np.linspace(0, size - 1, 6).round().astype(np.int32)
    drawn = np.random.default_rng(0).choice(values[:-1], (_EPISODES, 2, LENGTH))
    drawn[..., [0, -1]] = values[-1]
    return drawn


def launch(
    fill: Callable[..., None],
    tables: Tensor,
    planted: Ints,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    backend: Backend,
) -> Floats:
    """Return what a kernel writes at each of the `RATES`: [rates, episodes, 2, *shape].

    Each episode is a launch of its own, so that a later one starts from a state.
    """
    runs = backend.tensor(np.array([(0, LENGTH, rate) for rate in RATES]))
    out = tables.new_zeros((len(runs), _EPISODES, 2, *shape), dtype=dtype)
    inputs = tables.float()[None], backend.tensor(planted)[None], runs, torch.zeros_like(runs)
    for episode in range(_EPISODES):
        fill(*inputs, range(episode, episode + 1), out)
    return backend.to_numpy(out)
