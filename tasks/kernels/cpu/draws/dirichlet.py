"""Draws random probability tables, and builds the alias tables that sample from them."""

import math
from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.draws.philox import philox, to_uniform


@inline
def _log_gamma(key: tuple[int, int], row: int, column: int, shape: float) -> float:
    """Return the logarithm of a Gamma(shape) draw, which stays finite for tiny shapes.

    Gamma(shape) is Gamma(shape + 1) times U^(1/shape). The first factor is drawn by Marsaglia and
    Tsang's rejection method, with the attempt as part of Philox's counter.
    """
    d = shape + 2 / 3
    attempt = 0
    while True:
        w0, w1, w2, w3 = philox(key, column, row, row >> 32, attempt)
        normal = math.sqrt(-2 * math.log(to_uniform(w0))) * math.cos(2 * math.pi * to_uniform(w1))
        v = (1 + normal / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(to_uniform(w2)) < normal**2 / 2 + d * (1 - v + math.log(v)):
            return math.log(d * v) + math.log(to_uniform(w3)) / shape
        attempt += 1


@kernel
def fill_log_gamma(
    key: tuple[int, int], shape: float, out: NDArray[Any], rows: NDArray[Any] | None = None
) -> None:
    """Fill [rows, N] with log Gamma(shape) draws. A row's log-softmax is a log Dirichlet draw.

    `rows` are the 64-bit numbers of the rows to draw, if those are not the first ones.
    """
    for index in range(out.shape[0]):
        row = index if rows is None else rows[index]
        for column in range(out.shape[1]):
            out[index, column] = _log_gamma(key, row, column, shape)


@kernel
def fill_alias(mass: NDArray[Any], stack: NDArray[Any], out: NDArray[Any]) -> None:
    """Build the tables of Walker's alias method, which draws a category in constant time.

    Args:
        mass: [rows, N] probabilities times N. They are overwritten.
        stack: [N] scratch. Columns of mass below 1 are stacked from its start, others from its end.
        out: uint32 [rows, N, 2]. A word below `out[r, j, 0]` keeps column j; any other gives
            column `out[r, j, 1]`.
    """
    size = mass.shape[1]
    for row in range(mass.shape[0]):
        light, heavy = 0, size
        for column in range(size):
            out[row, column, 0], out[row, column, 1] = 0, column
            if mass[row, column] < 1:
                stack[light] = column
                light += 1
            else:
                heavy -= 1
                stack[heavy] = column
        while light > 0 and heavy < size:
            light -= 1
            column, donor = stack[light], stack[heavy]
            out[row, column, 0], out[row, column, 1] = int(mass[row, column] * 2.0**32), donor
            mass[row, donor] -= 1 - mass[row, column]
            if mass[row, donor] < 1:
                heavy += 1
                stack[light] = donor
                light += 1
