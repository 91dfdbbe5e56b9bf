"""Estimates the mutual information between a node and one parent that is randomised."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from metatransfer.tasks.core.backend import Floats

ROWS = 512
"""The other parents take their values from at most this many observational rows."""
_FEWEST_ROWS, _PROBABILITIES, _BINS = 16, 2**15, 24


def estimate_information(
    draw: Callable[..., NDArray[Any]],
    parents: NDArray[Any],
    position: int,
    source_states: int,
    states: int,
) -> float:
    """Return the nats that a node shares with column `position` of its `parents` [ROWS, k].

    `draw` is a categorical node's mechanism, or a continuous one's sampler. Every value of the
    source meets the same rows and the same noise.
    """
    quantiles = np.sort(parents[:, position])[(2 * np.arange(_BINS) + 1) * ROWS // (2 * _BINS)]
    sources = np.arange(source_states) if source_states else quantiles
    width = len(sources) * max(states, parents.shape[1] // 8, 1)
    in_half = max(_FEWEST_ROWS, min(ROWS, _PROBABILITIES // width)) // 2
    if states and parents.shape[1] == 1:
        in_half = 1
    grid = parents[: 2 * in_half].repeat(len(sources), axis=0)
    grid[:, position] = np.tile(sources, 2 * in_half)
    if states:
        pieces = in_half if 2 * in_half * width > _PROBABILITIES else 1
        parts: Iterable[NDArray[Any]] = map(draw, np.split(grid, pieces))
    else:
        drawn = draw(grid, (np.arange(2 * in_half).repeat(len(sources)) + 0.5) / (2 * in_half))
        bounds = np.sort(drawn)[np.arange(1, _BINS) * len(drawn) // _BINS]
        parts = [np.eye(_BINS, dtype=np.int16).take(bounds.searchsorted(drawn), axis=0)]
    sums = (part.reshape(-1, 2, len(sources), states or _BINS).sum(axis=0) for part in parts)
    halves = reduce(np.add, sums) / in_half
    # An average over few rows adds information in inverse proportion, which the jackknife removes.
    return max(0.0, 2 * _mutual_information(halves.mean(axis=0)) - _mutual_information(halves))


def _mutual_information(tables: Floats) -> float:
    """Return the mean information of tables [..., sources, states] whose source is uniform."""
    return float((entr(tables.mean(axis=-2)).mean() - entr(tables).mean()) * tables.shape[-1])
