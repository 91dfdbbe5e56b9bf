"""Computes equation 3 for an MLP with one ReLU layer and a softmax, a category in each lane.

A row of weights over the categories is cut into tiles of up to 128, and a tile is one vector. The
parameters are flat: a row for each hidden unit and one for the output's bias, the hidden bias, and
then a row of it for each value of the parent, if there is a parent.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int64, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks import optimizers
from metatransfer.tasks.kernels.cpu.networks.heads import shifted_exp
from metatransfer.tasks.kernels.cpu.networks.optimizers import GRADIENT, MEAN, WEIGHTS, StepRule
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    Width,
    aligned,
    fma,
    if_equal,
    lane_max,
    lane_sum,
    load_row,
    read,
    store_row,
    wide_partial_dot,
    width_of,
    write,
)

_TILES = (16, 32, 64, 128)
"""LLVM keeps a vector in registers only if its width is a power of two."""
_GROUP = 3
"""This many episodes (chosen by hand) take turns, to hide the latency of sums across lanes."""


class PackedMLP(NamedTuple):
    """Holds the flat parameters, one tile in each row of `weights`. A unit takes `tiles` rows."""

    weights: NDArray[Any]
    tiles: int
    hidden: int
    has_parent: bool


class _MLPScratch(NamedTuple):
    """Holds the buffers of one sample's forward and backward pass, for each episode of a group.

    Attributes:
        errors: [tiles, tile]. The logits, and then the gradient with respect to them.
        hidden, active, counts: The values, indices and number of the hidden units that are on.
        tops, masses: The largest logit, and the softmax's sum.
        products: The running product of the masses, which saves a logarithm for each sample.
    """

    errors: NDArray[Any]
    hidden: NDArray[Any]
    active: NDArray[Any]
    counts: NDArray[Any]
    tops: NDArray[Any]
    masses: NDArray[Any]
    products: NDArray[Any]


def pack_mlp(parameters: Sequence[NDArray[Any]]) -> PackedMLP:
    """Pack the parent's rows if there are any, the hidden bias, the output weights and bias."""
    *rows, hidden_bias, weight, output_bias = parameters
    hidden, size = weight.shape
    tile = next((width for width in _TILES if size <= width), _TILES[-2])
    tiles = math.ceil(size / tile)
    output = np.pad(np.vstack((weight, output_bias)), ((0, 0), (0, tiles * tile - size)))
    output[-1, size:] = -1e30
    flat = np.concatenate([part.ravel() for part in (output, hidden_bias, *rows)])
    weights = aligned((math.ceil(len(flat) / tile), tile))
    weights.flat[: len(flat)] = flat
    return PackedMLP(weights, tiles, hidden, bool(rows))


def mlp_likelihoods(
    mlp: PackedMLP,
    parents: NDArray[Any],
    children: NDArray[Any],
    rule: StepRule,
    logits: NDArray[Any] | None = None,
) -> NDArray[np.float64]:
    """Return each episode's online log-likelihood, for categories [episodes, T].

    `logits` [episodes, T, N padded to a multiple of 8] receives the logits that score each sample.
    """
    state, out = aligned((_GROUP, 4, *mlp.weights.shape)), np.zeros(len(parents))
    parents, children = (np.ascontiguousarray(side, np.uint32) for side in (parents, children))
    tile = mlp.weights.shape[1]
    categories = np.arange(mlp.tiles * tile, dtype=np.float32).reshape(-1, tile)
    scratch = _MLPScratch(
        aligned((_GROUP, *categories.shape)),
        *(np.empty((_GROUP, mlp.hidden), dtype) for dtype in (np.float32, np.uint64)),
        *(np.empty(_GROUP, dtype) for dtype in (np.uint64, np.float32, np.float32, float)),
    )
    flat = state.reshape(_GROUP, 4, -1), scratch.errors.reshape(_GROUP, -1)
    buffers = state, *flat, categories, scratch
    _fill_likelihoods(mlp, width_of(tile), parents, children, rule, *buffers, logits, out)
    return out


@inline
def _forward(
    mlp: PackedMLP,
    width: Width,
    weights: NDArray[Any],
    first_layer: NDArray[Any],
    parent: int,
    member: int,
    scratch: _MLPScratch,
) -> None:
    """Write the logits of one `member` of the group to `scratch`."""
    errors, hidden, active = scratch.errors[member], scratch.hidden[member], scratch.active[member]
    count, parent_at = uint64(0), uint64((1 + parent) * mlp.hidden)
    for unit in range(uint64(mlp.hidden)):
        value = first_layer[unit] + (
            first_layer[parent_at + unit] if mlp.has_parent else float32(0)
        )
        hidden[count], active[count] = value, unit
        count += uint64(not value <= 0)
    top = float32(-np.inf)
    for tile in range(mlp.tiles):
        logits = load_row(weights, mlp.hidden * mlp.tiles + tile, width)
        for k in range(count):
            row = int64(active[k]) * mlp.tiles + tile
            logits = fma(load_row(weights, row, width), hidden[k], logits)
        store_row(errors, tile, logits)
        top = max(top, lane_max(logits))
    scratch.counts[member], scratch.tops[member] = count, top


@inline
def _exponentiate(width: Width, top: Any, errors: NDArray[Any]) -> Any:
    """Turn logits into an unnormalised softmax, and return its sum."""
    mass = float32(0)
    for tile in range(len(errors)):
        exponentials = shifted_exp(load_row(errors, tile, width), top)
        store_row(errors, tile, exponentials)
        mass += lane_sum(exponentials)
    return mass


@inline
def _backward(
    mlp: PackedMLP,
    width: Width,
    weights: NDArray[Any],
    out: tuple[NDArray[Any], NDArray[Any]],
    lr: float,
    sample: tuple[int, int],
    categories: NDArray[Any],
    member: int,
    scratch: _MLPScratch,
) -> None:
    """Add `lr` times the gradient to `out`, which may be the weights and their first layer."""
    errors, hidden, active = scratch.errors[member], scratch.hidden[member], scratch.active[member]
    (rows, first_layer), (parent, child) = out, sample
    parent_at = uint64((1 + parent) * mlp.hidden)
    for tile in range(mlp.tiles):
        step = if_equal(load_row(categories, tile, width), float32(child), lr, 0.0)
        step = fma(load_row(errors, tile, width), -lr / scratch.masses[member], step)
        for k in range(scratch.counts[member]):
            row = int64(active[k]) * mlp.tiles + tile
            move = lane_sum(wide_partial_dot(load_row(weights, row, width), step))
            store_row(rows, row, fma(step, hidden[k], load_row(rows, row, width)))
            first_layer[active[k]] += move
            if mlp.has_parent:
                first_layer[parent_at + active[k]] += move
        row = mlp.hidden * mlp.tiles + tile
        store_row(rows, row, load_row(rows, row, width) + step)


@kernel
def _fill_likelihoods(
    mlp: PackedMLP,
    width: Width,
    parents: NDArray[Any],
    children: NDArray[Any],
    rule: StepRule,
    state: NDArray[Any],
    flat_state: NDArray[Any],
    flat_errors: NDArray[Any],
    categories: NDArray[Any],
    scratch: _MLPScratch,
    logits: Any,
    out: NDArray[Any],
) -> None:
    optimizer, lr, batch = rule
    episodes, length = parents.shape
    rows, products = range(state.shape[2]), scratch.products
    first_layers = flat_state[:, :, (mlp.hidden + 1) * categories.size :]
    adapted_samples = (length - 1) // batch * batch
    in_place = optimizer == optimizers.SGD and batch == 1
    moved, rate = (uint64(WEIGHTS), float32(lr)) if in_place else (uint64(GRADIENT), float32(1))
    for first in range(0, episodes, _GROUP):
        members, start = range(uint64(min(_GROUP, episodes - first))), uint64(first)
        for m in members:
            for row in rows:
                store_row(state[m, WEIGHTS], row, load_row(mlp.weights, row, width))
            if optimizer != optimizers.SGD:
                state[m, MEAN:] = 0
            products[m] = 1
        for t in range(length):
            for m in members:
                parent = parents[start + m, t]
                _forward(
                    mlp, width, state[m, WEIGHTS], first_layers[m, WEIGHTS], parent, m, scratch
                )
            for m in members:
                if logits is not None:
                    for at in range(0, logits.shape[2], WIDTH):
                        write(logits[start + m, t], at, read(flat_errors[m], at))
                out[start + m] += flat_errors[m, children[start + m, t]] - scratch.tops[m]
                scratch.masses[m] = _exponentiate(width, scratch.tops[m], scratch.errors[m])
                products[m] *= scratch.masses[m]
                if products[m] > 1e200 or t + 1 == length:
                    out[start + m] -= math.log(products[m])
                    products[m] = 1
            if t >= adapted_samples:
                continue
            for m in members:
                sample = parents[start + m, t], children[start + m, t]
                target = state[m, moved], first_layers[m, moved]
                weights = state[m, WEIGHTS]
                _backward(mlp, width, weights, target, rate, sample, categories, m, scratch)
                if not in_place and (t + 1) % batch == 0:
                    step = optimizers.Step(optimizer, lr, 0.0, batch, (t + 1) // batch)
                    optimizers.ascend_all(state[m], width, step)
