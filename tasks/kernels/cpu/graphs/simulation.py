"""Samples masked MLPs along an acyclic graph, under an intervention on each node in turn."""

from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.graphs.masked import (
    TILE,
    MaskedMLPScratch,
    forward,
    select_inputs,
)
from metatransfer.tasks.kernels.cpu.vectors.simd import Width


@inline
def _draw_node(
    weights: NDArray[Any],
    width: Width,
    node: int,
    states: int,
    inputs: int,
    noise: NDArray[Any],
    scratch: MaskedMLPScratch,
    samples: NDArray[Any],
) -> None:
    """Fill the node's column of `samples`, given the inputs that have been selected."""
    for tile in range(0, len(samples), TILE):
        for s in range(TILE):
            scratch.rows[s] = tile + s
        forward(weights, width, samples, node, states, inputs, scratch)
        for s in range(TILE):
            remaining = 0.0
            for n in range(states):
                remaining += scratch.errors[n, s] * noise[tile + s, node]
            value = 0
            for n in range(states - 1):
                remaining -= scratch.errors[n, s]
                value += remaining > 0
            samples[tile + s, node] = value


@kernel
def count_outcomes(
    weights: NDArray[Any],
    width: Width,
    states: NDArray[Any],
    sources: NDArray[Any],
    mask: NDArray[Any],
    order: NDArray[Any],
    noise: NDArray[Any],
    scratch: MaskedMLPScratch,
    samples: NDArray[Any],
    moved: NDArray[Any],
    counts: NDArray[Any],
) -> None:
    """Add to `counts` [d, d, N] how often each node takes each value, for each target.

    A target is made uniform. All share the noise, so only its descendants are drawn again.

    Args:
        order: The nodes, each after its inputs.
        noise: Uniforms [rows, d], for a whole number of tiles.
        samples: [2, rows, d] zeros, for the rows without and with an intervention.
        moved: [d] scratch.
    """
    usual, changed = samples[0], samples[1]
    for node in order:
        inputs = select_inputs(mask, sources, node, scratch)
        _draw_node(weights[node], width, node, states[node], inputs, noise, scratch, usual)
    for target in order:
        for node in order:
            moved[node] = False
            for slot in range(len(mask)):
                moved[node] |= mask[slot, node] and moved[sources[slot, node]]
            if node == target:
                moved[node] = True
                for row in range(len(noise)):
                    changed[row, node] = int(noise[row, node] * states[node])
            elif moved[node]:
                inputs = select_inputs(mask, sources, node, scratch)
                _draw_node(
                    weights[node], width, node, states[node], inputs, noise, scratch, changed
                )
            else:
                for row in range(len(noise)):
                    changed[row, node] = usual[row, node]
            for row in range(len(noise)):
                counts[target, node, changed[row, node]] += 1
