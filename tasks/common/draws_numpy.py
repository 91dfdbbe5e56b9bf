"""Draws counter-based random numbers as NumPy arrays, for code that runs without PyTorch.

A draw depends only on its key, episode, index and `purpose`, a number that tells uses apart.
"""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.special import ndtri

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws.philox import fill_uniforms, philox

Noise = Literal["gaussian", "exponential", "gumbel", "laplace", "uniform"]
NOISE_QUANTILES: dict[Noise, Callable[[Floats], Floats]] = {
    "gaussian": ndtri,
    "exponential": lambda u: -np.log1p(-u) - 1,
    "gumbel": lambda u: (-np.log(-np.log(u)) - np.euler_gamma) * np.sqrt(6) / np.pi,
    "laplace": lambda u: np.copysign(np.log(2 * np.minimum(u, 1 - u)), u - 0.5) / np.sqrt(2),
    "uniform": lambda u: (u - 0.5) * np.sqrt(12),
}
"""Each of these turns uniform draws into noise of mean 0 and variance 1."""


def uniforms(key: Key, episodes: range, shape: tuple[int, ...], purpose: int) -> Floats:
    """Draw [episodes, *shape] strictly inside (0, 1). A shorter first axis gives a prefix."""
    size = math.prod(shape)
    out = np.empty((len(episodes), size + -size % 4))
    fill_uniforms(key, episodes.start, purpose, out)
    return out[:, :size].reshape(len(episodes), *shape)


def uniform(key: Key, shape: tuple[int, ...], purpose: int) -> Floats:
    """Draw uniforms that belong to no episode."""
    return uniforms(key, range(1), shape, purpose)[0]


def normal(key: Key, shape: tuple[int, ...], purpose: int) -> Floats:
    return ndtri(uniform(key, shape, purpose))


def branch(key: Key, index: int) -> Key:
    """Return the key of an independent stream, a different one for each `index`."""
    return philox(key, index, 0, 0, 1)[:2]
