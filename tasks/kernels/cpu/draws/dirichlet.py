"""Draws random probability tables, and builds the alias tables that sample from them."""

import math
from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.draws.philox import philox, to_uniform
from metatransfer.tasks.kernels.cpu.vectors import doubles
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    as_float64,
    as_uint32,
    as_uint64,
    if_less,
    if_positive,
    padded,
    sqrt,
    write,
    zeros_like,
)
from metatransfer.tasks.kernels.cpu.vectors.simd_wide import LANES, read, read_twice

_ROWS = 4
"""This many alias tables are built in turns, since each step of one waits for its last."""


def fill_log_gamma(
    key: tuple[int, int], shape: float, out: NDArray[Any], rows: NDArray[Any] | None = None
) -> None:
    """Fill [rows, N] with log Gamma(shape) draws. A row's log-softmax is a log Dirichlet draw.

    `rows` are the 64-bit numbers of the rows to draw, if those are not the first ones.
    """
    numbers = np.arange(len(out)) if rows is None else np.asarray(rows).astype(np.int64)
    width = padded(out.shape[1], LANES)
    _fill_log_gamma(key, float(shape), numbers, np.zeros(width, np.uint32), np.empty(width), out)


def draw_tables(
    key: tuple[int, int], size: int, concentration: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Draw a marginal and a conditional: log-probabilities [N + 1, N], and their alias tables.

    Those are uint32 [N + 1, N, 2], by which Walker's method draws a category in constant time. A
    word below `alias[r, j, 0]` keeps column j; any other gives column `alias[r, j, 1]`.
    """
    tables, alias = np.empty((size + 1, size)), np.empty((size + 1, size, 2), np.uint32)
    fill_log_gamma(key, concentration, tables)
    if concentration != 1:
        fill_log_gamma(key, 1.0, tables[:1])
    masses, stacks = np.empty((_ROWS, padded(size, WIDTH))), np.empty((_ROWS, size), np.uint32)
    _fill_alias(tables, masses, stacks, np.empty((_ROWS, 2), np.int64), alias)
    return tables, alias


@inline
def _attempt(key: tuple[int, int], row: int, columns: Any, attempt: int, shape: float) -> Any:
    """Return logarithms of Gamma(shape) draws, which stay finite for tiny shapes, or NaN.

    Gamma(shape) is Gamma(shape + 1) times U^(1/shape). The first factor is drawn by Marsaglia and
    Tsang's rejection method, with the attempt as part of Philox's counter. NaN is a rejection.
    """
    d, zeros = shape + 2 / 3, zeros_like(as_uint64(columns))
    w0, w1, w2, w3 = philox(
        key, as_uint64(columns), zeros + row, zeros + (row >> 32), zeros + attempt
    )
    radius = sqrt(doubles.log_of_normal(_uniform(w0)) * -2)
    normal = radius * doubles.sine(_uniform(w1) * math.tau, 0.5)
    root = normal * (1 / math.sqrt(9 * d)) + 1
    v = root * root * root
    log_v = doubles.log_of_normal(v)
    value = log_v + math.log(d) + doubles.log_of_normal(_uniform(w3)) * (1 / shape)
    bound = normal * normal * 0.5 + (1 - v + log_v) * d
    return if_less(_uniform(w2), if_positive(v, doubles.exp(bound), 0.0), value, math.nan)


@inline
def _uniform(words: Any) -> Any:
    return to_uniform(as_float64(as_uint32(words)))


@kernel
def _fill_log_gamma(
    key: tuple[int, int],
    shape: float,
    rows: NDArray[Any],
    columns: NDArray[Any],
    drawn: NDArray[Any],
    out: NDArray[Any],
) -> None:
    for index in range(len(rows)):
        waiting, attempt = out.shape[1], 0
        for column in range(waiting):
            columns[column] = column
        while waiting:
            in_pairs = waiting - waiting % (2 * LANES)
            for at in range(0, in_pairs, 2 * LANES):
                write(
                    drawn, at, _attempt(key, rows[index], read_twice(columns, at), attempt, shape)
                )
            for at in range(in_pairs, waiting, LANES):
                write(drawn, at, _attempt(key, rows[index], read(columns, at), attempt, shape))
            rejected = 0
            for at in range(waiting):
                out[index, columns[at]], columns[uint64(rejected)] = drawn[at], columns[at]
                rejected += math.isnan(drawn[at])
            waiting, attempt = rejected, attempt + 1


@kernel
def _fill_alias(
    tables: NDArray[Any],
    masses: NDArray[Any],
    stacks: NDArray[Any],
    tops: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Normalise the tables in place, and build their alias tables.

    Columns of mass below 1 are stacked from the start of a row's stack, and others from its end.
    """
    size = tables.shape[1]
    for first in range(0, len(tables), _ROWS):
        count = min(_ROWS, len(tables) - first)
        for row in range(count):
            mass, stack, alias = masses[row], stacks[row], out[first + row]
            scale, light, heavy = size / doubles.normalise(tables[first + row], mass)[1], 0, size
            for column in range(size):
                mass[column] *= scale
                alias[column, 0], alias[column, 1] = 0, column
            for column in range(size):
                is_light = mass[column] < 1
                stack[uint64(light)] = stack[uint64(heavy - 1)] = column
                light, heavy = light + is_light, heavy + is_light - 1
            tops[row, 0], tops[row, 1] = light, heavy
        for _ in range(size):
            for row in range(count):
                light, heavy = tops[row, 0], tops[row, 1]
                if light > 0 and heavy < size:
                    column, donor = stacks[row, uint64(light - 1)], stacks[row, uint64(heavy)]
                    kept = masses[row, column]
                    left = masses[row, donor] = masses[row, donor] - (1 - kept)
                    out[uint64(first + row), column, 0] = int(kept * 2.0**32)
                    # The donor stays on top of the light columns only if it has become one.
                    out[uint64(first + row), column, 1] = stacks[row, uint64(light - 1)] = donor
                    tops[row, 0], tops[row, 1] = light + (left < 1) - 1, heavy + (left < 1)
