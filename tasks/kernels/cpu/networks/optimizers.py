"""SGD, RMSprop and Adam with the defaults of `torch.optim`, for numbers and for tensors."""

from typing import Any

from metatransfer.tasks.kernels.cpu.compile import inline

SGD, RMSPROP, ADAM = range(3)
CODES = {"sgd": SGD, "rmsprop": RMSPROP, "adam": ADAM}
EPSILON = 1e-8
RMSPROP_DECAY = 0.99
BETA1, BETA2 = 0.9, 0.999


@inline
def corrections(step: Any, betas: tuple[float, float] = (BETA1, BETA2)) -> tuple[Any, Any]:
    """Adam's two bias corrections at `step`, which counts from 1 and may be an array."""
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
    """The move at a learning rate of 1, then the gradient's new running mean and mean square."""
    if optimizer == SGD:
        return gradient, mean, square
    if optimizer == RMSPROP:
        square = RMSPROP_DECAY * square + (1 - RMSPROP_DECAY) * gradient * gradient
        return gradient / (square**0.5 + EPSILON), mean, square
    beta1, beta2 = betas
    mean = beta1 * mean + (1 - beta1) * gradient
    square = beta2 * square + (1 - beta2) * gradient * gradient
    return correction[0] * mean / ((correction[1] * square) ** 0.5 + EPSILON), mean, square
