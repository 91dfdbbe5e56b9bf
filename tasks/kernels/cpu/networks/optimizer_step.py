"""An optimiser's step on rows of float32 weights."""

from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline
from metatransfer.tasks.kernels.cpu.networks import optimizers
from metatransfer.tasks.kernels.cpu.vectors.simd import fma, load_row, sqrt, store_row, zeros_like

_TINY = 1e-15
"""Added to gradients, so that the moments of an idle weight never become subnormal."""
_CORRECTED_STEPS = 40_000
"""From then on Adam's corrections round to 1, and their powers underflow slowly."""
Width = tuple[int, ...]


@inline
def ascend(
    state: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    gradients: NDArray[Any],
    width: Width,
    rows: range,
    rule: tuple[int, float, float, int, int],
) -> None:
    """Take a gradient ascent step on `rows` of the weights, and clear their gradient.

    Args:
        state: The weights, and the running mean and mean square of their gradient.
        gradients: Summed over the batch.
        rule: The optimiser, the learning rate, the weight decay, the batch size, the step's number.
    """
    weights, means, squares = state
    optimizer, lr, decay, batch, step = rule
    if optimizer == optimizers.SGD:
        for row in rows:
            gradient = load_row(gradients, row, width)
            store_row(weights, row, fma(gradient, lr / batch, load_row(weights, row, width)))
            store_row(gradients, row, zeros_like(gradient))
        return
    beta1, beta2 = 0.0, optimizers.RMSPROP_DECAY
    correction = 1.0, 1.0
    if optimizer == optimizers.ADAM:
        beta1, beta2 = optimizers.BETA1, optimizers.BETA2
        if step < _CORRECTED_STEPS:
            correction = optimizers.corrections(step)
    for row in rows:
        gradient = load_row(gradients, row, width)
        weight = load_row(weights, row, width)
        store_row(gradients, row, zeros_like(gradient))
        gradient = fma(gradient, 1 / batch, fma(weight, -decay, _TINY))
        mean = fma(load_row(means, row, width), beta1, gradient * (1 - beta1))
        square = fma(load_row(squares, row, width), beta2, gradient * gradient * (1 - beta2))
        store_row(means, row, mean)
        store_row(squares, row, square)
        move = mean / (sqrt(square * correction[1]) + optimizers.EPSILON)
        store_row(weights, row, fma(move, lr * correction[0], weight))
