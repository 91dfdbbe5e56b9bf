"""Draws Philox's words in one launch, where PyTorch's operations would take a hundred."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from metatransfer.tasks.core.random_streams import Key

_BLOCK = 256


def words(key: Key, episodes: range, size: int, purpose: int, device: str) -> Tensor:
    """Return the four random words at each index of each episode: int64 [4, episodes, size]."""
    out = torch.empty((4, len(episodes), size), dtype=torch.int64, device=device)
    # The key goes in halves of one type, since Triton would choose a whole one's by its value.
    halves = (half - 2**31 for half in key)
    programs = triton.cdiv(len(episodes) * size, _BLOCK)
    words_kernel[(programs,)](
        out, *halves, episodes.start, len(episodes), size, purpose, BLOCK=_BLOCK
    )
    return out


@triton.jit(do_not_specialize=["low", "high", "first", "count", "size", "purpose"])
def words_kernel(out, low, high, first, count, size, purpose, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    total = count.to(tl.int64) * size
    key = (high.to(tl.int64) + 2**31) << 32 | (low.to(tl.int64) + 2**31)
    index, episode = (at % size).to(tl.int32), (first + at // size).to(tl.int32)
    drawn = tl.philox(key, index, episode, index * 0 + purpose, index * 0)
    for word in tl.static_range(4):
        tl.store(out + word * total + at, drawn[word].to(tl.int64), mask=at < total)
