"""Adapts tabular modules by RMSprop or Adam on single samples, in float64.

As in `chains`, each SIMD lane follows the visits of one episode to one row. Between two visits the
moments decay, and Adam's momentum goes on moving the row. No lane reads another.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint32, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks.optimizers import (
    ADAM,
    BETA1,
    BETA2,
    EPSILON,
    RMSPROP_DECAY,
    StepRule,
)
from metatransfer.tasks.kernels.cpu.tabular.links import (
    CHAIN,
    SEQUENCE,
    Links,
    chain_length,
    link,
    make_links,
)
from metatransfer.tasks.kernels.cpu.vectors.doubles import exp_of_negative, log_of_normal
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    aligned,
    fma,
    if_equal,
    if_less,
    lane_max,
    maximum,
    sqrt,
    write,
    zeros_like,
)
from metatransfer.tasks.kernels.cpu.vectors.simd_wide import LANES, read

_LOGITS, _WEIGHTS, _MEANS, _SQUARES = range(0, 4 * LANES, LANES)
_OUTCOME, _TIME, _BASE = range(0, 3 * LANES, LANES)
_ENTRY, _VISIT = 4 * LANES, 3 * LANES
_MOMENTUM_STEPS = 420
"""After this many steps with no gradient, Adam's moves are below the rounding of their sum."""
_FRACTIONS = 24
"""This many moves are added as fractions, with one division. Their denominator stays in range."""
_MIN_LOGIT = -1e7
_BLOCK_SAMPLES = 4096  # chosen by hand


class _Lanes(NamedTuple):
    """Holds the chains that are being run. Each array is flat, with the lane as its last axis.

    Attributes:
        entries: [N, 4]. A row's logits, their exponentials, and the gradient's two moments.
        visits: [T, 3]. Each visit's outcome, its time, and the outcome's frozen logit. After the
            end of a chain, the time is 0.
        moves: [steps, 3]. A step moves by a · mean / (b · root mean square + c), for these a, b, c.
    """

    entries: NDArray[Any]
    visits: NDArray[Any]
    moves: NDArray[Any]
    gains: NDArray[Any]


def add_gains(
    tables: NDArray[Any], samples: NDArray[Any], rule: StepRule, out: NDArray[Any]
) -> None:
    """Add online minus frozen log-likelihood to [episodes, 2, 2], for samples [episodes, 2, T]."""
    size, length = tables.shape[2], samples.shape[2]
    block = min(2 * len(samples), max(LANES, _BLOCK_SAMPLES // (LANES * length) * LANES))
    sizes = _ENTRY * size, _VISIT * length, _VISIT * min(length, _MOMENTUM_STEPS), LANES
    lanes = _Lanes(*(aligned((each,), np.float64) for each in sizes))
    sequences = samples.view(np.uint32).reshape(-1, length)
    links = make_links(block, size, length)
    _fill_gains(
        tables, sequences, sequences.ravel(), rule, max(1, block), lanes, links, out.reshape(-1, 2)
    )


@inline
def _weigh(entries: NDArray[Any], top: Any) -> Any:
    """Store the exponentials of the logits less `top`, and return their sum."""
    mass = zeros_like(top)
    for at in range(0, len(entries), _ENTRY):
        weight = exp_of_negative(read(entries, at + _LOGITS) - top)
        write(entries, at + _WEIGHTS, weight)
        mass = mass + weight
    return mass


@inline
def _plan_moves(moves: NDArray[Any], time: Any, gap: Any, lr: float) -> int:
    """Fill in Adam's steps from `time` on, with their corrections, and return their number."""
    first, second = (
        exp_of_negative((time + 1) * math.log(BETA1)),
        exp_of_negative((time + 1) * math.log(BETA2)),
    )
    count, mean_share, square_share = min(int(lane_max(gap)), _MOMENTUM_STEPS), lr, 1.0
    for step in range(count):
        is_due = if_less(zeros_like(gap) + step, gap, 1.0, 0.0)
        weight = (1 - first) * is_due
        write(moves, step * _VISIT, is_due * mean_share)
        write(moves, step * _VISIT + LANES, sqrt(square_share / (1 - second)) * weight)
        write(moves, step * _VISIT + 2 * LANES, fma(weight, EPSILON, 1 - is_due))
        first, second = first * BETA1, second * BETA2
        mean_share, square_share = mean_share * BETA1, square_share * BETA2
    return count


@inline
def _adam_moves(moves: NDArray[Any], count: int, root: Any) -> Any:
    """Return how far `count` steps move a logit, for each unit of the gradient's mean."""
    if count == 1:  # This gives the same bits sooner, as for all steps of a marginal.
        return read(moves, 0) / fma(root, read(moves, LANES), read(moves, 2 * LANES))
    total = zeros_like(root)
    for first in range(0, count, _FRACTIONS):
        numerator, denominator = zeros_like(root), zeros_like(root) + 1
        for at in range(first * _VISIT, min(count, first + _FRACTIONS) * _VISIT, _VISIT):
            divisor = fma(root, read(moves, at + LANES), read(moves, at + 2 * LANES))
            numerator = fma(numerator, divisor, read(moves, at) * denominator)
            denominator = denominator * divisor
        total = total + numerator / denominator
    return total


@inline
def _run_chains(lanes: _Lanes, rule: StepRule, length: int) -> None:
    """Follow the chains that are laid out in `lanes`, the longest of which has this `length`."""
    entries, visits, moves, gains = lanes
    is_adam = rule.optimizer == ADAM
    beta2 = BETA2 if is_adam else RMSPROP_DECAY
    zeros = total = zeros_like(read(gains, 0))
    top = zeros - math.inf
    for at in range(0, len(entries), _ENTRY):
        top = maximum(top, read(entries, at + _LOGITS))
        write(entries, at + _MEANS, zeros)
        write(entries, at + _SQUARES, zeros)
    mass = _weigh(entries, top)
    frozen_normaliser, gap = top + log_of_normal(mass), zeros + 1
    for visit in range(0, (length - 1) * _VISIT, _VISIT):
        mean_decay = exp_of_negative(gap * math.log(BETA1)) if is_adam else zeros
        square_decay = exp_of_negative(gap * math.log(beta2))
        outcome, time = read(visits, visit + _OUTCOME), read(visits, visit + _TIME)
        next_outcome = read(visits, visit + _VISIT + _OUTCOME)
        gap = maximum(read(visits, visit + _VISIT + _TIME) - time, 0.0)
        count = _plan_moves(moves, time, gap, rule.lr) if is_adam else 0
        scale, top, observed, column = -1 / mass, zeros - math.inf, zeros, zeros
        for at in range(0, len(entries), _ENTRY):
            hit = if_equal(outcome, column, 1.0, 0.0)
            gradient = fma(read(entries, at + _WEIGHTS), scale, hit)
            square = gradient * gradient * (1 - beta2)
            square = fma(read(entries, at + _SQUARES), square_decay, square)
            write(entries, at + _SQUARES, square)
            logit = read(entries, at + _LOGITS)
            if is_adam:
                mean = fma(read(entries, at + _MEANS), mean_decay, gradient * (1 - BETA1))
                write(entries, at + _MEANS, mean)
                logit = fma(mean, _adam_moves(moves, count, sqrt(square)), logit)
            else:
                logit = fma(gradient / (sqrt(square) + EPSILON), rule.lr, logit)
            write(entries, at + _LOGITS, logit)
            top, observed = maximum(top, logit), if_equal(next_outcome, column, logit, observed)
            column = column + 1
        mass = _weigh(entries, top)
        gain = observed - read(visits, visit + _VISIT + _BASE)
        total = total + if_less(
            gap, 1.0, 0.0, gain - (top + log_of_normal(mass) - frozen_normaliser)
        )
    write(gains, 0, total)


@inline
def _lay_out_row(lanes: _Lanes, lane: Any, row: NDArray[Any]) -> None:
    for j in range(len(row)):
        lanes.entries[uint64(j * _ENTRY + lane)] = max(row[j], _MIN_LOGIT)


@inline
def _lay_out_visit(lanes: _Lanes, lane: Any, visit: int, outcome: Any, time: int) -> None:
    at = visit * _VISIT + lane
    lanes.visits[uint64(at + _OUTCOME)], lanes.visits[uint64(at + _TIME)] = outcome, time
    lanes.visits[uint64(at + _BASE)] = lanes.entries[uint64(outcome * _ENTRY + lane)]


@kernel
def _fill_gains(
    tables: NDArray[Any],
    sequences: NDArray[Any],
    flat: NDArray[Any],
    rule: StepRule,
    block: int,
    lanes: _Lanes,
    links: Links,
    out: NDArray[Any],
) -> None:
    length, zeros = sequences.shape[1], zeros_like(read(lanes.gains, 0))
    for first in range(0, len(sequences), block):
        values = sequences[first : first + block]
        # The marginals: each whole sequence is one chain.
        for start in range(0, len(values), LANES):
            used = min(LANES, len(values) - start)
            for lane in range(used):
                _lay_out_row(lanes, lane, tables[lane & 1, 0])
                for t in range(length):
                    _lay_out_visit(lanes, lane, t, values[uint64(start + lane), t], t)
            _run_chains(lanes, rule, length)
            for lane in range(used):
                out[first + start + lane, 0] += lanes.gains[lane]
        count = link(flat[first * length : (first + len(values)) * length], length, links)
        for start in range(0, count, LANES):
            used, longest = (
                min(LANES, count - start),
                int64(chain_length(links.chains[CHAIN, start])),
            )
            for visit in range(longest):
                write(lanes.visits, visit * _VISIT + _TIME, zeros)
            for lane in range(used):
                chain, sequence = (
                    links.chains[CHAIN, start + lane],
                    int64(links.chains[SEQUENCE, start + lane]),
                )
                t = int64(uint32(chain)) - sequence * length
                _lay_out_row(lanes, lane, tables[sequence & 1, 1 + values[sequence, t]])
                for visit in range(int64(chain_length(chain))):
                    _lay_out_visit(lanes, lane, visit, values[uint64(sequence ^ 1), uint64(t)], t)
                    t = links.next_visit[uint64(sequence * length + t)] - sequence * length
            _run_chains(lanes, rule, longest)
            for lane in range(used):
                out[first + int64(links.chains[SEQUENCE, start + lane]), 1] += lanes.gains[lane]
