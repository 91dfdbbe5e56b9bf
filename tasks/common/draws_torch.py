"""Makes the counter-based random draws of `draws_numpy` as tensors on a backend's device."""

import math

import torch
from torch import Tensor

from metatransfer.tasks.common import draws_numpy
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws import normal
from metatransfer.tasks.kernels.cpu.draws.philox import philox, to_uniform
from metatransfer.tasks.kernels.gpu.fallback import run_with_fallback

NO_EPISODE = range(1)
"""Pass these episodes for a draw that belongs to no episode."""


def philox_words(key: Key, episodes: range, size: int, purpose: int, backend: Backend) -> Tensor:
    """Return Philox's four 32-bit words at each index below `size`: int64 [4, episodes, size]."""

    def with_triton(subset: slice) -> Tensor:
        from metatransfer.tasks.kernels.gpu.philox import words

        return words(key, episodes[subset], size, purpose, backend.device)

    def with_torch(subset: slice) -> Tensor:
        numbers = torch.arange(episodes[subset].start, episodes[subset].stop, device=backend.device)
        indices = torch.arange(size, device=backend.device)
        index, episode = torch.broadcast_tensors(indices, numbers[:, None])
        return torch.stack(philox(key, index, episode, purpose, 0))

    if backend.triton:
        return run_with_fallback("The Triton generator", None, with_triton, with_torch)
    return with_torch(slice(None))


def uniforms(key: Key, episodes: range, size: int, purpose: int, backend: Backend) -> Tensor:
    """Draw float64 [episodes, size] strictly inside (0, 1). A smaller size gives a prefix."""
    if backend.compiled:
        return torch.from_numpy(draws_numpy.uniforms(key, episodes, (size,), purpose))
    bits = philox_words(key, episodes, math.ceil(size / 4), purpose, backend)
    return to_uniform(bits.permute(1, 2, 0).flatten(1)[:, :size].double())


def normals(key: Key, episodes: range, size: int, purpose: int, backend: Backend) -> Tensor:
    """Draw standard normal float64 [episodes, size]. A smaller size gives a prefix."""
    if backend.compiled:
        return torch.from_numpy(normal.normals(key, episodes, size, purpose))
    first, second = uniforms(key, episodes, size + size % 2, purpose, backend).reshape(-1, 2).T
    radius = (-2 * first.log()).sqrt()
    angle = 2 * math.pi * second
    pairs = torch.stack((radius * angle.cos(), radius * angle.sin()), dim=1)
    return pairs.view(len(episodes), -1)[:, :size]
