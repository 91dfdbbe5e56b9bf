"""Draws the samples of `cpu.draws.categorical` in a Triton kernel, a thread for each episode.

It is apart from the episode's kernel because trials share samples, and no learner may see an SCM.
"""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.kernels.cpu.draws import categorical
from metatransfer.tasks.kernels.gpu.urns import urn_draws

_BLOCK, _SORTED_AT_ONCE = 128, 2**20
_CAUSE, _EFFECT, _EITHER, _SAMPLES, _TARGET = (
    tl.constexpr(getattr(categorical, name))
    for name in ("CAUSE", "EFFECT", "EITHER", "SAMPLES", "TARGET")
)


def streams(keys: Sequence[Key], causes: Sequence[int]) -> NDArray[np.int64]:
    """Return each SCM's key as one number, and the position of its cause: [SCMs, 2]."""
    seeds = np.array([high << 32 | low for low, high in keys], np.uint64).view(np.int64)
    return np.column_stack([seeds, causes])


def sample(
    streams: Tensor,
    episodes: range,
    length: int,
    alias: Tensor,
    mass: int,
    intervention: int,
    hard: bool,
) -> Tensor:
    """Draw samples [SCMs, episodes, 2, T] as the CPU does. `alias` has each SCM's int32 tables.

    A soft intervention on the effect needs an urn for each value of the cause, which one thread
    could only search. So the kernel draws the new values, and sorting finds those that are repeats.
    """
    out = alias.new_empty((len(alias), len(episodes), 2, length))
    has_row_urns = intervention >= categorical.EFFECT and not hard
    repeats = torch.empty_like(out[:, :, 0]) if has_row_urns else out
    programs = len(alias) * triton.cdiv(len(episodes), _BLOCK)
    model = alias.shape[2], mass, intervention, int(hard)
    sample_kernel[(programs,)](
        streams, alias, out, repeats, episodes.start, len(episodes), length, *model, BLOCK=_BLOCK
    )
    if has_row_urns:
        is_first = (streams[:, 1:] == 0).expand(out.shape[:2]).reshape(-1, 1)
        parts = (
            each.split(1 + _SORTED_AT_ONCE // length)
            for each in (out.flatten(0, 1), repeats.flatten(0, 1), is_first)
        )
        for samples, words, cause_is_first in zip(*parts, strict=True):
            first, second = samples.unbind(1)
            causes, fresh = first.where(cause_is_first, second), second.where(cause_is_first, first)
            effects = urn_draws(causes, mass, words.long() & 0xFFFFFFFF, fresh)
            first.copy_(causes.where(cause_is_first, effects))
            second.copy_(effects.where(cause_is_first, causes))
    return out


@triton.jit
def _below(word, bound):
    return ((word.to(tl.int64) * bound) >> 32).to(tl.int32)


@triton.jit
def _from_table(alias, row, size, keep, pick):
    column = _below(pick, size)
    cell = alias + 2 * (row * size + column)
    return tl.where(keep < tl.load(cell).to(tl.uint32, bitcast=True), column, tl.load(cell + 1))


@triton.jit
def _from_urn(history, t, size, repeat, pick, in_range):
    source = _below(repeat, size + t)
    return tl.load(history + source, mask=in_range & (source < t), other=_below(pick, size))


@triton.jit(do_not_specialize=["first", "count", "length", "size", "mass", "intervention", "hard"])
def sample_kernel(
    streams,
    aliases,
    out,
    repeats,
    first,
    count,
    length,
    size,
    mass,
    intervention,
    hard,
    BLOCK: tl.constexpr,
):
    blocks = tl.cdiv(count, BLOCK)
    scm = (tl.program_id(0) // blocks).to(tl.int64)
    index = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    key, cause = tl.load(streams + 2 * scm), tl.load(streams + 2 * scm + 1)
    alias = aliases + 2 * scm * (size + 1) * size
    in_range = index < count
    episode = first + index
    zero = index * 0
    causes = out + (2 * (scm * count + index) + cause) * length
    effects = out + (2 * (scm * count + index) + 1 - cause) * length
    target = zero + intervention
    if intervention == _EITHER:
        coin, _c1, _c2, _c3 = tl.philox(key, zero, episode, zero + _TARGET, zero)
        target = tl.where((coin & 1) == 1, _EFFECT, _CAUSE)
    for t in range(length):
        w0, w1, w2, w3 = tl.philox(key, zero + t, episode, zero + _SAMPLES, zero)
        cause_value = tl.where(
            target == _CAUSE,
            _from_urn(causes, t, size, w0, w1, in_range),
            _from_table(alias, zero, size, w0, w1),
        )
        effect_value = _from_table(alias, 1 + cause_value, size, w2, w3)
        if intervention >= _EFFECT:
            if hard != 0:
                redrawn = _from_urn(effects, t, size, w2, w3, in_range)
            else:
                redrawn = _below(w3, size)
                # With all its bits set, the word of another episode repeats nothing.
                word = tl.where(target == _EFFECT, w2.to(tl.int32, bitcast=True), -1)
                tl.store(repeats + (scm * count + index) * length + t, word, mask=in_range)
            effect_value = tl.where(target == _EFFECT, redrawn, effect_value)
        tl.store(causes + t, cause_value, mask=in_range)
        tl.store(effects + t, effect_value, mask=in_range)
        tl.debug_barrier()
