"""Implements SGD, RMSprop and Adam with the defaults of `torch.optim`.

`update` serves single numbers and tensors, and `ascend` the rows of a kernel's float32 weights.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    Width,
    fma,
    load_row,
    sqrt,
    store_row,
    zeros_like,
)

SGD, RMSPROP, ADAM = range(3)
CODES = {"sgd": SGD, "rmsprop": RMSPROP, "adam": ADAM}
EPSILON = 1e-8
RMSPROP_DECAY = 0.99
BETA1, BETA2 = 0.9, 0.999
WEIGHTS, GRADIENT, MEAN, SQUARE = range(4)
"""These index a network's `state`: its weights, their gradient, and the gradient's two moments."""
_TINY = 1e-15
"""This is added to gradients, so that the moments of an idle weight never become subnormal."""
_CORRECTED_STEPS = 40_000
"""After this many steps Adam's corrections round to 1, and their powers would underflow slowly."""


class StepRule(NamedTuple):
    """Says how a module adapts within an episode. `optimizer` is one of the `CODES`."""

    optimizer: int
    lr: float
    batch_size: int


class Step(NamedTuple):
    """Describes one step of an optimiser. Its `number` counts from 1."""

    optimizer: int
    lr: float
    weight_decay: float
    batch_size: int
    number: int


@inline
def corrections(step: Any, betas: tuple[float, float] = (BETA1, BETA2)) -> tuple[Any, Any]:
    """Return Adam's two bias corrections at `step`, which counts from 1 and may be an array."""
    return 1 / (1 - betas[0] ** step), 1 / (1 - betas[1] ** step)


@inline
def update(
    optimizer: int,
    gradient: Any,
    mean: Any,
    square: Any,
    correction: tuple[Any, Any],
    betas: tuple[float, float] = (BETA1, BETA2),
) -> tuple[Any, Any, Any]:
    """Return the move at a learning rate of 1, and the gradient's new mean and mean square."""
    if optimizer == SGD:
        return gradient, mean, square
    if optimizer == RMSPROP:
        square = RMSPROP_DECAY * square + (1 - RMSPROP_DECAY) * gradient * gradient
        return gradient / (square**0.5 + EPSILON), mean, square
    beta1, beta2 = betas
    mean = beta1 * mean + (1 - beta1) * gradient
    square = beta2 * square + (1 - beta2) * gradient * gradient
    return correction[0] * mean / ((correction[1] * square) ** 0.5 + EPSILON), mean, square


@inline
def ascend(
    state: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    gradients: NDArray[Any],
    width: Width,
    rows: range,
    step: Step,
) -> None:
    """Take a gradient ascent step on `rows` of the weights, and clear their gradient.

    Args:
        state: The weights, and the running mean and mean square of their gradient.
        gradients: The weights' gradient, summed over the batch.
    """
    weights, means, squares = state
    optimizer, lr, decay, batch, number = step
    if optimizer == SGD:
        for row in rows:
            gradient = load_row(gradients, row, width)
            store_row(weights, row, fma(gradient, lr / batch, load_row(weights, row, width)))
            store_row(gradients, row, zeros_like(gradient))
        return
    beta1, beta2 = 0.0, RMSPROP_DECAY
    correction = 1.0, 1.0
    if optimizer == ADAM:
        beta1, beta2 = BETA1, BETA2
        if number < _CORRECTED_STEPS:
            correction = corrections(number)
    for row in rows:
        gradient = load_row(gradients, row, width)
        weight = load_row(weights, row, width)
        store_row(gradients, row, zeros_like(gradient))
        gradient = fma(gradient, 1 / batch, fma(weight, -decay, _TINY))
        mean = fma(load_row(means, row, width), beta1, gradient * (1 - beta1))
        square = fma(load_row(squares, row, width), beta2, gradient * gradient * (1 - beta2))
        store_row(means, row, mean)
        store_row(squares, row, square)
        move = mean / (sqrt(square * correction[1]) + EPSILON)
        store_row(weights, row, fma(move, lr * correction[0], weight))


@inline
def ascend_all(state: NDArray[Any], width: Width, step: Step) -> None:
    """Take a step on all the weights of a network's `state` [4, rows, width]."""
    adapting = state[WEIGHTS], state[MEAN], state[SQUARE]
    ascend(adapting, state[GRADIENT], width, range(state.shape[1]), step)
