"""Scores and fits masked MLPs, one node and one tile of eight samples at a time.

A node has K slots for inputs, and `sources` [K, d] has the variable in each. Its weights are a
matrix of K + 1 blocks of N rows, each row as wide as the hidden layer. Row v of a slot's block is
what its variable adds to the hidden layer when it has value v. The node is no input to itself, so
the first slot that names it holds the bias in row 0, and any other is empty. Block K is the output
layer.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks.optimizers import ADAM, SGD, Step, StepRule, ascend
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    Width,
    aligned,
    exp2_of_negative,
    fma,
    group_sums,
    if_positive,
    load,
    load_row,
    maximum,
    partial_dot,
    splat,
    store,
    store_row,
    width_of,
    zeros_like,
)

LEAK = 0.1
TILE = WIDTH
_LOG2E = math.log2(math.e)
_PARTIAL_WIDTH = width_of(TILE * WIDTH)
COUNTED, _TOP, _NORMALISER = range(3)
"""These are the rows of `MaskedMLPScratch.stats`."""


class MaskedMLPScratch(NamedTuple):
    """Holds the buffers that `score` and `fit` reuse for every node.

    Attributes:
        blocks: The slots in use, then the bias and the output layer.
        variables: The variable in each of those slots.
        touched: Whether each block has been used in this step of `fit`.
        rows: The samples of the tile.
        summands: [inputs, tile]. The rows of weights that each sample's hidden layer adds up.
        stats: [3, tile]. Whether each sample counts, its largest logit, and its normaliser.
        partial: [N, tile · 8]. Eight partial sums of each logit.
        errors: [N, tile]. The logits, then their softmax, then their gradient.
        gradient: The gradient of one node's weights. It is all zeros between steps.
        adapted, mean, square: The copy of those weights that `score` adapts, and its moments.
    """

    blocks: NDArray[Any]
    variables: NDArray[Any]
    touched: NDArray[Any]
    rows: NDArray[Any]
    summands: NDArray[Any]
    stats: NDArray[Any]
    hidden: NDArray[Any]
    partial: NDArray[Any]
    errors: NDArray[Any]
    gradient: NDArray[Any]
    adapted: NDArray[Any]
    mean: NDArray[Any]
    square: NDArray[Any]


def make_scratch(slots: int, size: int, hidden: int) -> MaskedMLPScratch:
    """Allocate the buffers for nodes with this many input slots, values and hidden units."""
    shapes = [(3, TILE), (TILE, hidden), (size, TILE * WIDTH), (size, TILE)]
    shapes += [((slots + 1) * size, hidden)] * 4
    return MaskedMLPScratch(
        *(np.zeros(shape, np.int64) for shape in (slots + 1, slots, slots + 1, TILE)),
        np.zeros((slots, TILE), np.int64),
        *(aligned(shape) for shape in shapes),  # type: ignore[call-arg]
    )


@inline
def select_inputs(
    mask: NDArray[Any], sources: NDArray[Any], node: int, scratch: MaskedMLPScratch
) -> int:
    """Fill `blocks` and `variables`, and return the number of inputs."""
    count, bias = 0, len(mask)
    for slot in range(len(mask)):
        source = sources[slot, node]
        if source == node:
            bias = min(bias, slot)
        else:
            scratch.blocks[count], scratch.variables[count] = slot, source
            count += mask[slot, node]
    scratch.blocks[count], scratch.blocks[count + 1] = bias, len(mask)
    return count


@inline
def _leaky(x: Any) -> Any:
    return maximum(x, x * LEAK)


@inline
def forward(
    weights: NDArray[Any],
    width: Width,
    samples: NDArray[Any],
    node: int,
    states: int,
    inputs: int,
    scratch: MaskedMLPScratch,
) -> float:
    """Return the tile's log-likelihood, and leave the unnormalised softmax in `errors`."""
    size, errors, stats = len(scratch.errors), scratch.errors, scratch.stats
    output = len(weights) - size
    for index in range(inputs):
        start, variable = scratch.blocks[index] * size, uint64(scratch.variables[index])
        for s in range(TILE):
            scratch.summands[index, s] = start + samples[uint64(scratch.rows[s]), variable]
    # Four samples at a time stay in registers.
    for s in range(0, TILE, 4):
        a = b = c = d = load_row(weights, scratch.blocks[inputs] * size, width)
        for index in range(inputs):
            rows = scratch.summands[index]
            a, b = a + load_row(weights, rows[s], width), b + load_row(weights, rows[s + 1], width)
            c, d = (
                c + load_row(weights, rows[s + 2], width),
                d + load_row(weights, rows[s + 3], width),
            )
        hidden = _leaky(a), _leaky(b), _leaky(c), _leaky(d)
        for k in range(4):
            store_row(scratch.hidden, s + k, hidden[k])
        for n in range(states):
            row = load_row(weights, output + n, width)
            for k in range(4):
                store(scratch.partial, n, (s + k) * WIDTH, partial_dot(hidden[k], row))
    top = splat(-np.inf)
    for n in range(states):
        logits = group_sums(load_row(scratch.partial, n, _PARTIAL_WIDTH))
        store(errors, n, 0, logits)
        top = maximum(top, logits)
    store(stats, _TOP, 0, top)
    log_likelihood = 0.0
    for s in range(TILE):
        outcome = uint64(samples[uint64(scratch.rows[s]), uint64(node)])
        log_likelihood += stats[COUNTED, s] * (errors[outcome, s] - stats[_TOP, s])
    normaliser = splat(0)
    for n in range(states):
        mass = exp2_of_negative((load(errors, n, 0) - top) * _LOG2E)
        store(errors, n, 0, mass)
        normaliser = normaliser + mass
    store(stats, _NORMALISER, 0, if_positive(load(stats, COUNTED, 0), normaliser, 1.0))
    product = 1.0
    for s in range(TILE):
        product *= stats[_NORMALISER, s]
    return log_likelihood - math.log(product)


@inline
def backward(
    weights: NDArray[Any],
    width: Width,
    samples: NDArray[Any],
    node: int,
    states: int,
    inputs: int,
    rate: Any,
    out: NDArray[Any],
    scratch: MaskedMLPScratch,
) -> None:
    """Add `rate` times the gradient of the tile's log-likelihood to `out`, or to the weights."""
    size, errors, hidden = len(scratch.errors), scratch.errors, scratch.hidden
    output, bias = len(weights) - size, scratch.blocks[inputs] * size
    scale = load(scratch.stats, COUNTED, 0) / load(scratch.stats, _NORMALISER, 0) * -rate
    for n in range(states):
        store(errors, n, 0, load(errors, n, 0) * scale)
    for s in range(TILE):
        outcome = uint64(samples[uint64(scratch.rows[s]), uint64(node)])
        errors[outcome, s] += rate * scratch.stats[COUNTED, s]
    for s in range(0, TILE, 4):
        row, e = load_row(weights, output, width), errors[0]
        a, b, c, d = row * e[s], row * e[s + 1], row * e[s + 2], row * e[s + 3]
        for n in range(1, states):
            row, e = load_row(weights, output + n, width), errors[n]
            a, b = fma(row, e[s], a), fma(row, e[s + 1], b)
            c, d = fma(row, e[s + 2], c), fma(row, e[s + 3], d)
        a = a * if_positive(load_row(hidden, s, width), 1.0, LEAK)
        b = b * if_positive(load_row(hidden, s + 1, width), 1.0, LEAK)
        c = c * if_positive(load_row(hidden, s + 2, width), 1.0, LEAK)
        d = d * if_positive(load_row(hidden, s + 3, width), 1.0, LEAK)
        store_row(out, bias, load_row(out, bias, width) + a + b + c + d)
        for index in range(inputs):
            for k, hidden_error in enumerate((a, b, c, d)):
                summand = scratch.summands[index, s + k]
                store_row(out, summand, load_row(out, summand, width) + hidden_error)
    for n in range(states):
        row = load_row(out, output + n, width)
        for s in range(TILE):
            row = fma(load_row(hidden, s, width), errors[n, s], row)
        store_row(out, output + n, row)


@inline
def used_rows(
    block: int, node: int, sources: NDArray[Any], states: NDArray[Any], size: int
) -> range:
    """Return the rows of a block of weights that are in use."""
    used = states[node]
    if block < len(sources):
        used = 1 if sources[block, node] == node else states[sources[block, node]]
    return range(block * size, block * size + used)


@inline
def _first_duplicate(masks: NDArray[Any], graph: int, node: int, hashes: NDArray[Any]) -> int:
    """Return the first graph that gives `node` the same inputs as `graph` does."""
    hashes[graph] = 0
    for slot in range(masks.shape[1]):
        hashes[graph] = hashes[graph] * 3 + masks[graph, slot, node]
    for other in range(graph):
        if hashes[other] != hashes[graph]:
            continue
        same = True
        for slot in range(masks.shape[1]):
            same &= masks[other, slot, node] == masks[graph, slot, node]
        if same:
            return other
    return graph


@kernel
def score(
    weights: NDArray[Any],
    width: Width,
    states: NDArray[Any],
    sources: NDArray[Any],
    samples: NDArray[Any],
    masks: NDArray[Any],
    rule: StepRule,
    hashes: NDArray[Any],
    out: NDArray[Any],
    nodes: NDArray[Any],
    scratch: MaskedMLPScratch,
) -> None:
    """Fill [graphs, `nodes`] with the online log-likelihood of `samples` [T, d] under each mask.

    Args:
        hashes: int64 [d, graphs] scratch.
    """
    optimizer, lr, batch = rule
    length, size = len(samples), len(scratch.errors)
    adapting = lr > 0 and batch < length
    batch = batch if adapting else length
    # A step of SGD on a single tile goes straight to the weights.
    in_place = optimizer == SGD and batch <= TILE
    rate, moved = (
        (float32(lr / batch), scratch.adapted) if in_place else (float32(1), scratch.gradient)
    )
    for node in nodes:
        for graph in range(len(masks)):
            duplicate = _first_duplicate(masks, graph, node, hashes[node])
            if duplicate < graph:
                out[graph, node] = out[duplicate, node]
                continue
            inputs = select_inputs(masks[graph], sources, node, scratch)
            current, used = weights[node], states[node]
            log_likelihood = 0.0
            if adapting:
                for index in range(inputs + 2):
                    for row in used_rows(scratch.blocks[index], node, sources, states, size):
                        value = load_row(current, row, width)
                        store_row(scratch.adapted, row, value)
                        if optimizer != SGD:
                            store_row(scratch.mean, row, zeros_like(value))
                            store_row(scratch.square, row, zeros_like(value))
                current = scratch.adapted
            for start in range(0, length, batch):
                end = min(start + batch, length)
                for tile in range(start, end, TILE):
                    for s in range(TILE):
                        scratch.rows[s] = min(tile + s, end - 1)
                        scratch.stats[COUNTED, s] = tile + s < end
                    log_likelihood += forward(current, width, samples, node, used, inputs, scratch)
                    if end < length:
                        backward(current, width, samples, node, used, inputs, rate, moved, scratch)
                if end == length or in_place:
                    continue
                step = Step(optimizer, lr, 0.0, batch, end // batch)
                state = current, scratch.mean, scratch.square
                for index in range(inputs + 2):
                    rows = used_rows(scratch.blocks[index], node, sources, states, size)
                    ascend(state, scratch.gradient, width, rows, step)
            out[graph, node] = log_likelihood


@kernel
def fit(
    state: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    counts: NDArray[Any],
    width: Width,
    states: NDArray[Any],
    sources: NDArray[Any],
    samples: NDArray[Any],
    intervened: NDArray[Any],
    masks: NDArray[Any],
    lrs: NDArray[Any],
    block_decay_steps: float,
    decay: float,
    nodes: NDArray[Any],
    scratch: MaskedMLPScratch,
) -> None:
    """Take Adam steps on the `nodes`' weights. A block moves only in the steps that use it.

    Args:
        state: The weights, and the running mean and mean square of their gradient.
        counts: [d, K + 1] steps that each block has taken.
        samples: [steps, batch, d], where the batch is a whole number of tiles.
        intervened: [steps, batch]. The node that must not learn from a sample, or -1.
        masks: [steps, graphs, K, d]. The graphs share out the tiles of a batch.
        block_decay_steps: A block's rate is divided by sqrt(1 + its steps / this).
    """
    batch, size, one = samples.shape[1], len(scratch.errors), float32(1)
    all_weights, means, squares = state
    for node in nodes:
        weights, used = all_weights[node], states[node]
        node_state = weights, means[node], squares[node]
        for step in range(len(samples)):
            graph, inputs, rows = -1, 0, samples[step]
            for tile in range(0, batch, TILE):
                if graph != tile * masks.shape[1] // batch:
                    graph = tile * masks.shape[1] // batch
                    inputs = select_inputs(masks[step, graph], sources, node, scratch)
                    for index in range(inputs + 2):
                        scratch.touched[scratch.blocks[index]] = 1
                for s in range(TILE):
                    scratch.rows[s] = tile + s
                    scratch.stats[COUNTED, s] = intervened[step, tile + s] != node
                forward(weights, width, rows, node, used, inputs, scratch)
                backward(weights, width, rows, node, used, inputs, one, scratch.gradient, scratch)
            for block in range(len(sources) + 1):
                if scratch.touched[block]:
                    scratch.touched[block] = 0
                    counts[node, block] += 1
                    lr = lrs[step] / math.sqrt(1 + counts[node, block] / block_decay_steps)
                    adam = Step(ADAM, lr, decay, batch, counts[node, block])
                    moved = used_rows(block, node, sources, states, size)
                    ascend(node_state, scratch.gradient, width, moved, adam)
