"""Episodes of a categorical pair, in O(T) each.

T draws from a fresh Dirichlet-categorical distribution are a Pólya urn: with n earlier draws and a
total concentration c, a draw repeats an earlier one with probability n / (n + c), and is uniform
otherwise. All arithmetic is on integers, so the PyTorch path gives the very same samples.
"""

from typing import Any

from numba import int64
from numpy.typing import NDArray

from tasks.kernels.compile import inline, kernel
from tasks.kernels.philox import below, philox

SAMPLES, TARGET = 0, 1
"""Purposes within the episodes stream."""
NONE, CAUSE, EFFECT, EITHER = range(4)


@inline
def hits_effect(key: tuple[int, int], episode: Any) -> Any:
    """Whether `intervention: either` picks the effect in `episode`."""
    return (philox(key, episode * 0, episode, TARGET, 0)[0] & 1) == 1


@inline
def _from_table(alias: NDArray[Any], row: int, keep: int, pick: int) -> int:
    column = below(pick, alias.shape[1])
    other = int64(alias[row, column, 1])
    return column if keep < alias[row, column, 0] else other


@inline
def _from_urn(
    history: NDArray[Any], start: int, count: int, mass: int, repeat: int, fresh: int
) -> int:
    """Draw from the urn that holds `history[start : start + count]`, and add the draw to it."""
    history[start + count] = fresh
    value = history[start + min(below(repeat, mass + count), count)]
    history[start + count] = value
    return value


@inline
def _redraw_rows(
    words: NDArray[Any],
    mass: int,
    history: NDArray[Any],
    rows: NDArray[Any],
    causes: NDArray[Any],
    effects: NDArray[Any],
) -> None:
    """Draw effects from one urn for each value of the cause. `rows` is [3, N] scratch."""
    size, start, seen = rows[0], rows[1], rows[2]
    for a in causes:
        size[a], seen[a] = 0, 0
    for a in causes:
        size[a] += 1
    free = 0
    for t, a in enumerate(causes):
        if seen[a] == 0:
            start[a] = free
            free += size[a]
        fresh = below(int64(words[3, t]), len(size))
        effects[t] = _from_urn(history, start[a], seen[a], mass, int64(words[2, t]), fresh)
        seen[a] += 1


@kernel
def fill_episodes(
    key: tuple[int, int],
    first: int,
    alias: NDArray[Any],
    mass: int,
    intervention: int,
    hard: bool,
    cause: int,
    words: NDArray[Any],
    history: NDArray[Any],
    rows: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Fill `out` [episodes, 2, T] from episode `first` on, with the cause at position `cause`.

    `alias` holds the cause's marginal in row 0 and the effect given a in row 1 + a. `mass` is the
    total concentration of a conditional's row; a marginal's is N. `words` [4, T], `history` [T] and
    `rows` are scratch.
    """
    size, length = alias.shape[1], out.shape[2]
    for e in range(out.shape[0]):
        target = intervention
        if target == EITHER:
            target = EFFECT if hits_effect(key, first + e) else CAUSE
        for t in range(words.shape[1]):
            words[0, t], words[1, t], words[2, t], words[3, t] = philox(
                key, t, first + e, SAMPLES, 0
            )
        causes, effects = out[e, cause], out[e, 1 - cause]
        for t in range(length):
            w0, w1 = int64(words[0, t]), int64(words[1, t])
            if target == CAUSE:
                _from_urn(causes, 0, t, size, w0, below(w1, size))
            else:
                causes[t] = _from_table(alias, 0, w0, w1)
        if target == EFFECT and not hard:
            _redraw_rows(words, mass, history, rows, causes, effects)
            continue
        for t in range(length):
            w2, w3 = int64(words[2, t]), int64(words[3, t])
            if target == EFFECT:
                _from_urn(effects, 0, t, size, w2, below(w3, size))
            else:
                effects[t] = _from_table(alias, 1 + causes[t], w2, w3)
