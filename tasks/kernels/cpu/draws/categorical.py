"""Draws the episodes of a categorical pair, in O(T) time each.

T draws from a fresh Dirichlet-categorical distribution are a Pólya urn: with n earlier draws and a
total concentration c, a draw repeats an earlier one with probability n / (n + c), and is uniform
otherwise. All arithmetic is on integers, so the PyTorch path gives the very same samples.
"""

import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.draws.philox import integer_below, philox, philox_lanes
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    aligned,
    as_uint32,
    high_product,
    if_equal,
    if_less,
    minimum,
    padded,
    store,
    write,
    zeros_like,
)
from metatransfer.tasks.kernels.cpu.vectors.simd_wide import (
    LANES,
    gather,
    lane_numbers,
    read,
    read_twice,
)

SAMPLES, TARGET = 0, 1
"""These values of Philox's `purpose` counter keep an episode's two kinds of draw apart."""
NONE, CAUSE, EFFECT, EITHER = range(4)
_BLOCK_SAMPLES = 640  # chosen by hand


class _Block(NamedTuple):
    """Holds a few episodes, one after the other. Arrays are [samples], padded to whole vectors.

    Attributes:
        words: [4, samples]. The random words, two for the cause and two for the effect.
        positions, episodes: Each sample's place in its episode, and that episode's in the block.
        targets: The variable that each sample's episode intervenes on.
        sources: The sample whose value each one repeats, which may be itself.
    """

    words: NDArray[Any]
    positions: NDArray[Any]
    episodes: NDArray[Any]
    targets: NDArray[Any]
    sources: NDArray[Any]
    causes: NDArray[Any]
    effects: NDArray[Any]


def sample(
    key: tuple[int, int],
    episodes: range,
    length: int,
    alias: NDArray[Any],
    mass: int,
    intervention: int,
    hard: bool,
    cause: int,
) -> NDArray[np.int32]:
    """Draw samples [episodes, 2, T], with the cause at position `cause`.

    `alias` holds the cause's marginal in row 0 and the effect given a in row 1 + a. `mass` is the
    total concentration of a conditional's row; a marginal's is N.
    """
    count, rows = 2 * len(episodes) * length, np.empty((3, alias.shape[1]), np.int32)
    out = np.empty(count + LANES, np.uint32)
    in_block = max(1, min(len(episodes), _BLOCK_SAMPLES // length))
    block = _block(in_block, length, threading.get_ident())
    model = alias.ravel(), mass, intervention, hard, cause
    _fill(key, episodes.start, len(episodes), in_block, length, *model, rows, out, block)
    return out[:count].view(np.int32).reshape(-1, 2, length)


@lru_cache(maxsize=1)
def _block(episodes: int, length: int, thread: int) -> _Block:
    """Return the buffers of a block. They are reused, so each thread has its own."""
    size = padded(episodes * length, LANES) + LANES
    block = _Block(aligned((4, size), np.uint32), *aligned((6, size), np.uint32))
    block.episodes[:], block.positions[:] = np.divmod(np.arange(size), length)
    return block


@inline
def hits_effect(key: tuple[int, int], episode: Any) -> Any:
    """Return whether `intervention: either` picks the effect in `episode`."""
    return (philox(key, episode * 0, episode, TARGET, 0)[0] & 1) == 1


@inline
def _draw(
    variable: int, intervention: int, alias: NDArray[Any], size: int, count: int, block: _Block
) -> None:
    """Fill in one variable. Where it is the target, all its values come from one urn."""
    values = block.causes if variable == CAUSE else block.effects
    has_urn = intervention in (variable, EITHER)
    coins, picks = block.words[2 * (variable - CAUSE)], block.words[2 * (variable - CAUSE) + 1]
    for at in range(0, count, LANES):
        coin, column = read(coins, at), high_product(read(picks, at), size)
        target, position, value = read(block.targets, at), read(block.positions, at), column
        if intervention != variable:
            row = zeros_like(coin) if variable == CAUSE else read(block.causes, at) + 1
            cell = (row * size + column) * 2
            from_table = if_less(coin, gather(alias, 0, cell), column, gather(alias, 1, cell))
            value = if_equal(target, variable, column, from_table)
        write(values, at, value)
        if has_urn:
            back = position - minimum(high_product(coin, position + size), position)
            write(block.sources, at, lane_numbers() + at - if_equal(target, variable, back, 0))
    if has_urn:
        for at in range(uint64(count)):
            values[at] = values[block.sources[at]]


@inline
def _from_urn(
    history: NDArray[Any], start: int, count: int, mass: int, repeat: int, fresh: int
) -> int:
    """Draw from the urn that holds `history[start : start + count]`, and add the draw to it."""
    history[uint64(start + count)] = fresh
    # A negative offset repeats an earlier draw. Any other is clamped to 0, which gives `fresh`.
    offset = integer_below(repeat, mass + count) - count
    value = history[uint64(start + count + (offset & offset >> 63))]
    history[uint64(start + count)] = value
    return value


@inline
def _redraw_rows(
    repeats: NDArray[Any],
    picks: NDArray[Any],
    mass: int,
    history: NDArray[Any],
    rows: NDArray[Any],
    causes: NDArray[Any],
    effects: NDArray[Any],
) -> None:
    """Draw effects from one urn for each value of the cause. `rows` is [3, N] scratch."""
    urn_size, urn_start, drawn = rows[0], rows[1], rows[2]
    for cause in causes:
        urn_size[cause], drawn[cause] = 0, 0
    for cause in causes:
        urn_size[cause] += 1
    free = 0
    for t, cause in enumerate(causes):
        if drawn[cause] == 0:
            urn_start[cause] = free
            free += urn_size[cause]
        fresh = integer_below(int64(picks[t]), len(urn_size))
        effects[t] = _from_urn(
            history, urn_start[cause], drawn[cause], mass, int64(repeats[t]), fresh
        )
        drawn[cause] += 1


@kernel
def _fill(
    key: tuple[int, int],
    first: int,
    episode_count: int,
    in_block: int,
    length: int,
    alias: NDArray[Any],
    mass: int,
    intervention: int,
    hard: bool,
    cause: int,
    rows: NDArray[Any],
    out: NDArray[Any],
    block: _Block,
) -> None:
    words, positions, episodes, targets, sources, causes, effects = block
    size = rows.shape[1]
    variables = (effects, causes) if cause else (causes, effects)
    targets[:] = intervention
    for start in range(0, episode_count, in_block):
        count = min(in_block, episode_count - start) * length
        for at in range(0, count, 2 * LANES):
            numbers = read_twice(episodes, at) + (first + start)
            drawn = philox_lanes(key, read_twice(positions, at), numbers, SAMPLES)
            for word in range(4):
                store(words, word, at, as_uint32(drawn[word]))
        if intervention == EITHER:
            for e in range(in_block):
                target = EFFECT if hits_effect(key, first + start + e) else CAUSE
                targets[e * length : (e + 1) * length] = uint32(target)
        _draw(CAUSE, intervention, alias, size, count, block)
        _draw(EFFECT, intervention if hard else NONE, alias, size, count, block)
        to = 2 * start * length
        for at in range(0, count, length):
            if not hard and targets[uint64(at)] == EFFECT:
                parents = causes[at : at + length]
                _redraw_rows(
                    words[2, at:], words[3, at:], mass, sources, rows, parents, effects[at:]
                )
            # A copy may run past its end, into what is written next.
            for values in variables:
                for t in range(0, length, LANES):
                    write(out, to + t, read(values, at + t))
                to += length
