"""Computes equation 3 for a mixture density network. Each lane has an episode and its weights."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks import optimizers
from metatransfer.tasks.kernels.cpu.networks.dense import (
    BLOCK,
    COLUMNS,
    INPUTS,
    OUTPUTS,
    ROWS,
    START,
    UNITS,
    DenseNetwork,
)
from metatransfer.tasks.kernels.cpu.networks.heads import (
    activate,
    activation_gradient,
    mixture_head,
)
from metatransfer.tasks.kernels.cpu.networks.optimizers import GRADIENT, MEAN, WEIGHTS, StepRule
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    add_to,
    aligned,
    fma,
    read,
    splat,
    width_of,
    write,
)

_ROW_WIDTH = width_of(WIDTH)


class _MDNScratch(NamedTuple):
    """Holds the buffers of eight episodes. Each entry is a vector, and all but `state` are flat.

    Attributes:
        state: The weights, their gradient and two moments. `weights` and `gradient` view it.
        units, errors: The activations, and the gradient with respect to them.
        sample: The current parent and child.
    """

    state: NDArray[Any]
    weights: NDArray[Any]
    gradient: NDArray[Any]
    units: NDArray[Any]
    errors: NDArray[Any]
    log_joints: NDArray[Any]
    sample: NDArray[Any]


def mdn_likelihoods(
    network: DenseNetwork, parents: NDArray[Any], children: NDArray[Any], rule: StepRule
) -> NDArray[np.float64]:
    """Return each episode's online log-likelihood, for values [episodes, T]."""
    state = aligned((4, len(network.weights), WIDTH))
    out = np.zeros(len(parents) + WIDTH)
    buffers = aligned((4, network.units * WIDTH))
    scratch = _MDNScratch(state, state[WEIGHTS].ravel(), state[GRADIENT].ravel(), *buffers)
    parents, children = (np.ascontiguousarray(side, np.float32) for side in (parents, children))
    _fill_likelihoods(network.weights, network.layers, parents, children, rule, scratch, out)
    return out[: len(parents)]


@inline
def _forward(layers: NDArray[Any], scratch: _MDNScratch) -> Any:
    """Return the sample's log-likelihood, and overwrite the output `units` with their gradient."""
    weights, units = scratch.weights, scratch.units
    last = len(layers) - 1
    if layers[0, INPUTS]:
        write(units, 0, read(scratch.sample, 0))
    for layer in range(last):
        inputs, stride = layers[layer, INPUTS], WIDTH * layers[layer, COLUMNS]
        source, target = WIDTH * layers[layer, UNITS], WIDTH * layers[layer + 1, UNITS]
        for column in range(0, stride, WIDTH * BLOCK):
            at = WIDTH * layers[layer, START] + column
            bias = at + inputs * stride
            a, b = read(weights, bias), read(weights, bias + WIDTH)
            c, d = read(weights, bias + 2 * WIDTH), read(weights, bias + 3 * WIDTH)
            for i in range(inputs):
                x = read(units, source + WIDTH * i)
                row = at + i * stride
                a = fma(read(weights, row), x, a)
                b = fma(read(weights, row + WIDTH), x, b)
                c = fma(read(weights, row + 2 * WIDTH), x, c)
                d = fma(read(weights, row + 3 * WIDTH), x, d)
            write(units, target + column, a)
            write(units, target + column + WIDTH, b)
            write(units, target + column + 2 * WIDTH, c)
            write(units, target + column + 3 * WIDTH, d)
        if layer + 1 < last:
            for at in range(0, WIDTH * layers[layer, OUTPUTS], WIDTH):
                write(units, target + at, activate(read(units, target + at), True))
    at = WIDTH * layers[last, UNITS]
    count = layers[last, INPUTS] // 3
    return mixture_head(units, at, WIDTH, count, read(scratch.sample, WIDTH), scratch.log_joints)


@inline
def _backprop(
    weights: NDArray[Any], out: NDArray[Any], at: int, error: Any, step: Any, input_error: Any
) -> Any:
    """Add one weight's step to `out`, and its term to its input's error."""
    input_error = fma(read(weights, at), error, input_error)
    write(out, at, fma(step, error, read(out, at)))
    return input_error


@inline
def _backward(layers: NDArray[Any], scratch: _MDNScratch, out: NDArray[Any], lr: float) -> None:
    """Add `lr` times the gradient to `out`, which may be the weights themselves."""
    weights, units, errors = scratch.weights, scratch.units, scratch.errors
    last = len(layers) - 1
    outputs_at = WIDTH * layers[last, UNITS]
    for at in range(outputs_at, outputs_at + WIDTH * layers[last, ROWS], WIDTH):
        write(errors, at, read(units, at))
    for layer in range(last - 1, -1, -1):
        inputs, stride = layers[layer, INPUTS], WIDTH * layers[layer, COLUMNS]
        source, target = WIDTH * layers[layer, UNITS], WIDTH * layers[layer + 1, UNITS]
        start = WIDTH * layers[layer, START]
        bias = start + inputs * stride
        for at in range(bias, bias + stride, WIDTH):
            write(out, at, fma(read(errors, target + at - bias), lr, read(out, at)))
        for i in range(0, inputs - 1, 2):
            # Two rows at a time share their loads of the errors.
            x, y = read(units, source + WIDTH * i), read(units, source + WIDTH * i + WIDTH)
            row = start + i * stride
            a = b = c = d = splat(0)
            for at in range(0, stride, 2 * WIDTH):
                first, second = read(errors, target + at), read(errors, target + at + WIDTH)
                a = _backprop(weights, out, row + at, first, x * lr, a)
                b = _backprop(weights, out, row + at + WIDTH, second, x * lr, b)
                c = _backprop(weights, out, row + stride + at, first, y * lr, c)
                d = _backprop(weights, out, row + stride + at + WIDTH, second, y * lr, d)
            write(errors, source + WIDTH * i, (a + b) * activation_gradient(x, True))
            write(errors, source + WIDTH * i + WIDTH, (c + d) * activation_gradient(y, True))
        if inputs % 2:
            x = read(units, source + WIDTH * (inputs - 1))
            row = start + (inputs - 1) * stride
            a = splat(0)
            for at in range(0, stride, WIDTH):
                a = _backprop(weights, out, row + at, read(errors, target + at), x * lr, a)
            write(errors, source + WIDTH * (inputs - 1), a * activation_gradient(x, True))


@kernel
def _fill_likelihoods(
    pretrained: NDArray[Any],
    layers: NDArray[Any],
    parents: NDArray[Any],
    children: NDArray[Any],
    rule: StepRule,
    scratch: _MDNScratch,
    out: NDArray[Any],
) -> None:
    optimizer, lr, batch = rule
    episodes, length = parents.shape
    state = scratch.state
    in_place = optimizer == optimizers.SGD and batch == 1
    # The last batch's step would change no prediction.
    adapted_samples = (length - 1) // batch * batch if lr > 0 else 0
    for first in range(0, episodes, WIDTH):
        if adapted_samples or first == 0:
            for entry in range(len(pretrained)):
                write(scratch.weights, WIDTH * entry, splat(pretrained[entry]))
        if optimizer != optimizers.SGD:
            state[MEAN:] = 0
        for t in range(length):
            for lane in range(WIDTH):
                e = min(first + lane, episodes - 1)
                scratch.sample[lane], scratch.sample[WIDTH + lane] = parents[e, t], children[e, t]
            add_to(out, first, _forward(layers, scratch))
            if t >= adapted_samples:
                continue
            if in_place:
                _backward(layers, scratch, scratch.weights, lr)
                continue
            _backward(layers, scratch, scratch.gradient, 1.0)
            if (t + 1) % batch == 0:
                step = optimizers.Step(optimizer, lr, 0.0, batch, (t + 1) // batch)
                optimizers.ascend_all(state, _ROW_WIDTH, step)
