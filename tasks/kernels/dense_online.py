"""Equation 3 for a small network, with one episode, and its own copy of the weights, in each lane.

A categorical network has ReLU units, a softmax, and a table whose row for the parent is added to
its first layer. A continuous one has tanh units and a mixture of Gaussians.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasks.kernels import optimizers
from tasks.kernels.ascent import ascend
from tasks.kernels.compile import inline, kernel
from tasks.kernels.dense import BLOCK, COLUMNS, INPUTS, OUTPUTS, ROWS, START, UNITS, Network
from tasks.kernels.heads import activate, mixture, slope_at, softmax
from tasks.kernels.lanes import WIDTH, add_to, aligned, fma, gather, read, scatter, splat, write


class _Work(NamedTuple):
    """All but `state` are flat, with a vector for each entry.

    Attributes:
        state: The weights, their gradient and the optimiser's two moments, each [entries, lanes].
        sample, offsets: The parent and then the child: as numbers, and as places of categories.
    """

    state: NDArray[Any]
    weights: NDArray[Any]
    gradient: NDArray[Any]
    units: NDArray[Any]
    errors: NDArray[Any]
    spare: NDArray[Any]
    sample: NDArray[Any]
    offsets: NDArray[Any]


def likelihoods(
    network: Network,
    table: NDArray[Any] | None,
    parents: NDArray[Any],
    children: NDArray[Any],
    rule: tuple[int, float, int],
) -> NDArray[np.float64]:
    """Each episode's online log-likelihood, for values [episodes, T].

    Args:
        table: [N, first layer], with no rows for a marginal. None for a continuous network.
        rule: The optimiser, its rate, and the samples in a step.
    """
    start = network.weights if table is None else np.append(network.weights, table)
    state, (units, errors, spare) = (
        aligned((4, len(start), WIDTH)),
        aligned((3, network.units * WIDTH)),
    )
    sample, offsets = aligned((2 * WIDTH,)), np.zeros(2 * WIDTH, np.uint32)
    work = _Work(state, state[0].ravel(), state[1].ravel(), units, errors, spare, sample, offsets)
    parents, children = (np.ascontiguousarray(side, np.float32) for side in (parents, children))
    out = np.zeros(len(parents) + WIDTH)
    _fill(start, network.layers, table is None, parents, children, rule, work, out)
    return out[: len(parents)]


@inline
def _forward(layers: NDArray[Any], continuous: bool, tabled: bool, work: _Work) -> Any:
    weights, units, last = work.weights, work.units, len(layers) - 1
    if layers[0, INPUTS]:
        write(units, 0, read(work.sample, 0))
    for layer in range(last):
        inputs, gap = layers[layer, INPUTS], WIDTH * layers[layer, COLUMNS]
        source, target = WIDTH * layers[layer, UNITS], WIDTH * layers[layer + 1, UNITS]
        for column in range(0, gap, WIDTH * BLOCK):
            at = WIDTH * layers[layer, START] + column
            bias = at + inputs * gap
            a, b = read(weights, bias), read(weights, bias + WIDTH)
            c, d = read(weights, bias + 2 * WIDTH), read(weights, bias + 3 * WIDTH)
            for i in range(inputs):
                x, row = read(units, source + WIDTH * i), at + i * gap
                a, b = fma(read(weights, row), x, a), fma(read(weights, row + WIDTH), x, b)
                c = fma(read(weights, row + 2 * WIDTH), x, c)
                d = fma(read(weights, row + 3 * WIDTH), x, d)
            write(units, target + column, a)
            write(units, target + column + WIDTH, b)
            write(units, target + column + 2 * WIDTH, c)
            write(units, target + column + 3 * WIDTH, d)
        for at in range(0, WIDTH * layers[layer, OUTPUTS] * (layer + 1 < last), WIDTH):
            x = read(units, target + at)
            if tabled and layer == 0:
                x = x + gather(weights, WIDTH * layers[last, START] + at, work.offsets, 0)
            write(units, target + at, activate(x, continuous))
    at, count = WIDTH * layers[last, UNITS], layers[last, INPUTS]
    if continuous:
        return mixture(units, at, WIDTH, count // 3, read(work.sample, WIDTH), work.spare)
    found = gather(units, at, work.offsets, WIDTH) - softmax(units, at, WIDTH, count, 1.0)
    scatter(units, at, work.offsets, WIDTH, gather(units, at, work.offsets, WIDTH) + 1.0)
    return found


@inline
def _backward(
    layers: NDArray[Any],
    continuous: bool,
    tabled: bool,
    work: _Work,
    out: NDArray[Any],
    rate: float,
) -> None:
    """Add `rate` times the gradient to `out`, which may be the weights themselves."""
    weights, units, errors, last = work.weights, work.units, work.errors, len(layers) - 1
    top = WIDTH * layers[last, UNITS]
    for at in range(top, top + WIDTH * layers[last, ROWS], WIDTH):
        write(errors, at, read(units, at))
    for layer in range(last - 1, -1, -1):
        inputs, gap = layers[layer, INPUTS], WIDTH * layers[layer, COLUMNS]
        source, target = WIDTH * layers[layer, UNITS], WIDTH * layers[layer + 1, UNITS]
        for i in range(inputs + 1):
            x = read(units, source + WIDTH * i) if i < inputs else splat(1)
            row, step, even, odd = (
                WIDTH * layers[layer, START] + i * gap,
                x * rate,
                splat(0),
                splat(0),
            )
            for at in range(0, gap, 2 * WIDTH):
                first, second = read(errors, target + at), read(errors, target + at + WIDTH)
                even = fma(read(weights, row + at), first, even)
                odd = fma(read(weights, row + at + WIDTH), second, odd)
                write(out, row + at, fma(step, first, read(out, row + at)))
                write(out, row + at + WIDTH, fma(step, second, read(out, row + at + WIDTH)))
            if i < inputs:
                write(errors, source + WIDTH * i, (even + odd) * slope_at(x, continuous))
    for at in range(0, WIDTH * layers[0, OUTPUTS] * tabled, WIDTH):
        place, error = WIDTH * layers[last, START] + at, read(errors, WIDTH * layers[1, UNITS] + at)
        scatter(out, place, work.offsets, 0, fma(error, rate, gather(out, place, work.offsets, 0)))


@kernel
def _fill(
    start: NDArray[Any],
    layers: NDArray[Any],
    continuous: bool,
    parents: NDArray[Any],
    children: NDArray[Any],
    rule: tuple[int, float, int],
    work: _Work,
    out: NDArray[Any],
) -> None:
    (optimizer, rate, batch), (episodes, length), state = rule, parents.shape, work.state
    tabled, direct = len(start) > layers[-1, START], optimizer == optimizers.SGD and batch == 1
    adapting = (length - 1) // batch * batch * (rate > 0)
    for first in range(0, episodes, WIDTH):
        for entry in range(len(start) if adapting or first == 0 else 0):
            write(work.weights, WIDTH * entry, splat(start[entry]))
        if optimizer != optimizers.SGD:
            state[2:] = 0
        for t in range(length):
            for lane in range(WIDTH):
                e = min(first + lane, episodes - 1)
                work.sample[lane], work.sample[WIDTH + lane] = parents[e, t], children[e, t]
                if not continuous:
                    work.offsets[lane] = int(parents[e, t]) * WIDTH * layers[0, OUTPUTS]
                    work.offsets[WIDTH + lane] = int(children[e, t]) * WIDTH
            add_to(out, first, _forward(layers, continuous, tabled, work))
            if t >= adapting:
                continue
            target, scale = (work.weights, rate) if direct else (work.gradient, 1.0)
            _backward(layers, continuous, tabled, work, target, scale)
            if not direct and (t + 1) % batch == 0:
                step = (optimizer, rate, 0.0, batch, (t + 1) // batch)
                ascend((state[0], state[2], state[3]), state[1], (0,), range(len(start)), step)
