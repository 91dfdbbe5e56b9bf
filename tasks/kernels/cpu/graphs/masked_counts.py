"""Does the work of `masked` faster for few variables with few values, whose rows repeat.

A row is known by its code, which is its place among all possible rows. A node sees only itself and
its inputs, so rows that agree on those are passed through it once, with their count as a weight.
"""

from typing import Any

import numpy as np
from numba import float32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel
from metatransfer.tasks.kernels.cpu.graphs.masked import (
    COUNTED,
    TILE,
    MaskedMLPScratch,
    backward,
    forward,
    select_inputs,
    used_rows,
)
from metatransfer.tasks.kernels.cpu.networks.optimizers import ADAM, Step, ascend
from metatransfer.tasks.kernels.cpu.vectors.simd import Width


@kernel
def fit(
    state: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    steps_taken: NDArray[Any],
    width: Width,
    states: NDArray[Any],
    sources: NDArray[Any],
    tables: tuple[NDArray[Any], NDArray[Any]],
    observed: NDArray[Any],
    draws: NDArray[Any],
    masks: NDArray[Any],
    lr: float,
    decay: float,
    work: NDArray[Any],
    scratch: MaskedMLPScratch,
) -> None:
    """Take Adam steps on all nodes, with one mask for each step.

    Args:
        tables: All possible rows [codes, d], and for each subset of the variables [2^d, codes] the
            code that a row has once the others are set to 0.
        observed: The codes of the rows to draw from.
        draws: [steps, batch] uniforms, which choose among the observed rows.
        masks: [steps, d, d].
        decay: The weight decay.
        work: int64 [4, codes + 1], all 0 in its first two rows.
    """
    (all_weights, means, squares), (rows, projections) = state, tables
    size, batch = len(scratch.errors), draws.shape[1]
    counts, node_counts, present, node_present = work[0], work[1], work[2], work[3]
    for step in range(len(draws)):
        distinct = 0
        for s in range(batch):
            code = uint64(observed[uint64(np.int64(draws[step, s] * len(observed)))])
            present[uint64(distinct)] = code
            distinct += counts[code] == 0
            counts[code] += 1
        for node in range(len(states)):
            inputs = select_inputs(masks[step], sources, node, scratch)
            subset = 1 << node
            for index in range(inputs):
                subset |= 1 << scratch.variables[index]
            seen = 0
            for index in range(distinct):
                code = uint64(projections[subset, uint64(present[index])])
                node_present[uint64(seen)] = code
                seen += node_counts[code] == 0
                node_counts[code] += counts[uint64(present[index])]
            weights = all_weights[node]
            for tile in range(0, seen, TILE):
                for s in range(TILE):
                    code = uint64(node_present[min(tile + s, seen - 1)])
                    scratch.rows[s], scratch.stats[COUNTED, s] = code, node_counts[code]
                    node_counts[code] = 0
                forward(weights, width, rows, node, states[node], inputs, scratch)
                gradient, one = scratch.gradient, float32(1)
                backward(weights, width, rows, node, states[node], inputs, one, gradient, scratch)
            node_state = weights, means[node], squares[node]
            for index in range(inputs + 2):
                block = scratch.blocks[index]
                steps_taken[node, block] += 1
                adam = Step(ADAM, lr, decay, batch, steps_taken[node, block])
                moved = used_rows(block, node, sources, states, size)
                ascend(node_state, scratch.gradient, width, moved, adam)
        for index in range(distinct):
            counts[uint64(present[index])] = 0


@kernel
def score(
    table: NDArray[Any],
    samples: NDArray[Any],
    place_values: NDArray[Any],
    batches: NDArray[Any],
    masks: NDArray[Any],
    work: NDArray[Any],
    known: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Fill [batches, graphs, d] with each node's log-likelihood of each batch under its masks.

    Args:
        table: [d, sets of inputs, codes] log-probabilities. A set's number has a bit for each other
            variable, in order.
        batches: [batches, size] indices into `samples` [T, d].
        masks: [batches, graphs, d, d].
        work: int64 [2, codes + 1], all 0. `known` is scratch with an entry for each set.
    """
    counts, present = work[0], work[1]
    variables = len(place_values)
    for k in range(len(batches)):
        distinct = 0
        for s in range(batches.shape[1]):
            code = 0
            for variable in range(variables):
                code += samples[uint64(batches[k, s]), variable] * place_values[variable]
            present[uint64(distinct)] = code
            distinct += counts[uint64(code)] == 0
            counts[uint64(code)] += 1
        for node in range(variables):
            known[:] = 1.0  # which no log-likelihood is
            for graph in range(masks.shape[1]):
                inputs = 0
                for other in range(variables - 1):
                    inputs |= masks[k, graph, other + (other >= node), node] << other
                if known[inputs] > 0:
                    total = 0.0
                    for index in range(distinct):
                        row = uint64(present[index])
                        total += counts[row] * np.float64(table[node, inputs, row])
                    known[inputs] = total
                out[k, graph, node] = known[inputs]
        for index in range(distinct):
            counts[uint64(present[index])] = 0
