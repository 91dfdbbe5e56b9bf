"""Computes a network's activations and output heads on one SIMD vector.

Unit k of a layer is at `at + k · stride` in a flat array. A head returns the log-likelihood, and
overwrites its inputs with their gradient.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    exp2,
    exp2_of_negative,
    fma,
    if_positive,
    log2,
    maximum,
    read,
    splat,
    write,
)

_LOG2E, _LN2 = math.log2(math.e), math.log(2)
_NEGLIGIBLE = -40.0
_MIN_LOG_STD = -40 * _LN2
"""`exp2` is clamped below this log deviation. A mixture that narrow has diverged."""


@inline
def activate(x: Any, is_tanh: bool) -> Any:
    """Apply tanh if `is_tanh`, and otherwise ReLU."""
    return 1.0 - 2.0 / (exp2(x * (2 * _LOG2E)) + 1.0) if is_tanh else maximum(0.0, x)


@inline
def activation_gradient(activation: Any, is_tanh: bool) -> Any:
    """Return the derivative of `activate`, given its output."""
    return 1.0 - activation * activation if is_tanh else if_positive(activation, 1.0, 0.0)


@inline
def shifted_exp(x: Any, top: Any) -> Any:
    """Return exp(x - top), cut off so that its products do not become subnormal."""
    return exp2_of_negative(maximum(x - top, _NEGLIGIBLE) * _LOG2E)


@inline
def softmax(units: NDArray[Any], at: int, stride: int, count: int, weight: Any) -> Any:
    """Overwrite `count` logits with -`weight` times their softmax. Return their log-normaliser."""
    indices = range(at, at + count * stride, stride)
    top, mass = splat(-np.inf), splat(0)
    for index in indices:
        top = maximum(top, read(units, index))
    for index in indices:
        exponential = shifted_exp(read(units, index), top)
        write(units, index, exponential)
        mass = mass + exponential
    scale = weight / mass * -1.0
    for index in indices:
        write(units, index, read(units, index) * scale)
    return fma(log2(mass), _LN2, top)


@inline
def mixture_head(
    units: NDArray[Any], at: int, stride: int, count: int, value: Any, log_joints: NDArray[Any]
) -> Any:
    """Return the log-density of `value`, from the logits, means and log deviations of a mixture.

    The mixture has `count` Gaussians, and `log_joints` is scratch. A lane with a non-finite term
    gets NaN as its result and gradient.
    """
    block = count * stride
    nan_or_zero = splat(0)
    for k in range(count):
        logit_at = at + k * stride
        mean_at, log_std_at = logit_at + block, logit_at + 2 * block
        log_std = read(units, log_std_at)
        inverse_std = if_positive(log_std - _MIN_LOG_STD, exp2(log_std * -_LOG2E), np.inf)
        distance = (value - read(units, mean_at)) * inverse_std
        joint = fma(distance * -0.5, distance, read(units, logit_at) - log_std)
        write(log_joints, WIDTH * k, joint)
        write(units, mean_at, distance * inverse_std)
        write(units, log_std_at, fma(distance, distance, -1.0))
        nan_or_zero = nan_or_zero + (joint - joint)
    log_density = softmax(log_joints, 0, WIDTH, count, -1.0) - softmax(
        units, at, stride, count, 1.0
    )
    for k in range(count):
        responsibility = read(log_joints, WIDTH * k) + nan_or_zero
        index = at + k * stride
        write(units, index, read(units, index) + responsibility)
        write(units, index + block, read(units, index + block) * responsibility)
        write(units, index + 2 * block, read(units, index + 2 * block) * responsibility)
    return log_density + nan_or_zero - math.log(math.tau) / 2
