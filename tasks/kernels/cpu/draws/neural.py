"""Draws categories from networks with one ReLU layer, by inverting cumulative probabilities."""

import math
from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel

HIDDEN = 8


@inline
def _inverse_cdf(cumulative: NDArray[Any], uniform: float) -> int:
    """Return the first category whose cumulative weight reaches `uniform` times the total."""
    threshold = uniform * cumulative[-1]
    category = 0
    for j in range(len(cumulative) - 1):
        category += cumulative[j] < threshold
    return category


@inline
def _fill_cumulative(network: NDArray[Any], parent: int, cumulative: NDArray[Any]) -> None:
    """Write the cumulative weights of a network's softmax. `parent` is -1 if there is none.

    `network` is the output's bias and weights, the hidden bias, and a row for each parent value.
    """
    size = len(cumulative)
    first_layer = network[(HIDDEN + 1) * size :]
    top, mass = -math.inf, 0.0
    for j in range(size):
        cumulative[j] = network[j]
    for unit in range(HIDDEN):
        hidden = first_layer[unit] + (
            first_layer[(1 + parent) * HIDDEN + unit] if parent >= 0 else 0
        )
        hidden *= math.sqrt(2 / size)
        if hidden > 0:
            row = network[(1 + unit) * size :]
            for j in range(size):
                cumulative[j] += hidden * row[j]
    for j in range(size):
        top = max(top, cumulative[j])
    for j in range(size):
        mass += math.exp((cumulative[j] - top) * math.sqrt(2 / HIDDEN))
        cumulative[j] = mass


@kernel
def fill_variable(
    trained: NDArray[Any],
    networks: NDArray[Any],
    redrawn: NDArray[Any],
    parents: NDArray[Any],
    uniforms: NDArray[Any],
    cumulative: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Draw one variable's values into `out` [episodes, T].

    Args:
        trained: Cumulative probabilities, with a row for each value of `parents`.
        networks: Standard normal weights, for the episodes that are `redrawn`.
        uniforms: [episodes, T], one for each draw.
        cumulative: [N] scratch.
    """
    has_parent = (
        networks.shape[1] >= (HIDDEN + 1) * len(cumulative) + (1 + len(cumulative)) * HIDDEN
    )
    for e in range(len(out)):
        for t in range(out.shape[1]):
            if redrawn[e] and (has_parent or t == 0):
                _fill_cumulative(networks[e], parents[e, t] if has_parent else -1, cumulative)
            out[e, t] = _inverse_cdf(
                cumulative if redrawn[e] else trained[parents[e, t]], uniforms[e, t]
            )
