"""Adapts tabular modules of any size by SGD, with one chain in each SIMD lane.

Rows share no parameter, so any chains (see `links`) can share a vector. That fills it at any N.
A step is a series step (see `series`) or, at rates that have no series, an exact one, which updates
the logits.
"""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int64, uint32, uint64
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.tabular.links import (
    CHAIN,
    SEQUENCE,
    Links,
    chain_length,
    link,
    make_links,
)
from metatransfer.tasks.kernels.cpu.tabular.series import decay, growth_factor
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    as_float64,
    exp2_of_negative,
    fma,
    if_positive,
    log2,
    maximum,
    padded,
    transpose,
    write,
)
from metatransfer.tasks.kernels.cpu.vectors.simd_wide import (
    LANES,
    gather,
    lane_numbers,
    read,
    scatter,
    splat,
)

_GROUP = 32
"""This many chains (chosen by hand) take turns, to hide the latency of a step on a short row."""
_CACHE_BYTES = 25_000
"""They take turns only if their rows fit into this much of the L1 cache, also chosen by hand."""
_BLOCK_SAMPLES = 2048  # chosen by hand


class _ChainScratch(NamedTuple):
    """Holds the chains that are being run, one in each SIMD lane.

    Attributes:
        state: W weights for each vector of lanes. Exact steps add W logits and their W changes.
        outcomes, bases: [visits, lanes], flat. Each outcome, and its pretrained probability or,
            for exact steps, its row's mass. A base is 0 after the end of its chain.
        masses, scores: [visits, lanes], flat. The mass before each step, and the outcome's weight.
            Exact steps store the change of the outcome's logit instead, and after the step that
            of the next outcome, less the largest logit.
        rows: Where each lane's row starts in the table.
        gain_bits: Each lane's gain, in bits.
    """

    state: NDArray[Any]
    outcomes: NDArray[Any]
    bases: NDArray[Any]
    masses: NDArray[Any]
    scores: NDArray[Any]
    rows: NDArray[Any]
    gain_bits: NDArray[Any]


def add_gains(
    table: NDArray[Any],
    row_masses: NDArray[Any],
    lr: float,
    series: Any,
    samples: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Add the modules' gains to `out`. `table` holds probabilities, or logits without `series`."""
    length, size = samples.shape[2], len(row_masses) // 2 - 1
    state_bytes = 4 * _GROUP * size * (3 if series is None else 1)
    lanes = _GROUP if state_bytes <= _CACHE_BYTES and length <= _BLOCK_SAMPLES else LANES
    scratch = _scratch(size, length, min(2 * len(samples), _GROUP), lanes, threading.get_ident())
    _fill_gains(table, row_masses, lr, series, samples.ravel(), length, out.ravel(), *scratch)


@lru_cache(maxsize=1)
def _scratch(size: int, length: int, min_block: int, lanes: int, thread: int) -> tuple[Any, ...]:
    """Return the sequences in a block, and its buffers. Each thread has its own, to reuse."""
    block = max(min_block, _BLOCK_SAMPLES // (_GROUP * length) * _GROUP)
    width = padded(size, WIDTH)
    state, outcomes, bases, masses, scores = (
        aligned((n * lanes,)) for n in (3 * width, length, length, length, length)
    )
    rows, gain_bits = np.zeros(lanes, np.int64), aligned((lanes,), float)
    scratch = _ChainScratch(state, outcomes.view(np.uint32), bases, masses, scores, rows, gain_bits)
    return block, scratch, make_links(block, size, length)


@inline
def _series_step(state: NDArray[Any], indices: range, inverse: Any, series: Any) -> Any:
    """Decay each weight, and return the new mass. Two partial sums hide the additions' latency."""
    even, odd = splat(0), splat(0)
    for at in range(indices.start, indices.stop, 2 * LANES):
        first = decay(read(state, at), inverse, series)
        second = decay(read(state, at + LANES), inverse, series)
        write(state, at, first)
        write(state, at + LANES, second)
        even, odd = even + first, odd + second
    return even + odd


@inline
def _exact_step(state: NDArray[Any], indices: range, stride: int, mass: Any, lr_bits: float) -> Any:
    """Lower each logit by lr · p, and recompute the weights. Return their mass and top logit."""
    scale = -lr_bits / mass
    top, mass = splat(-np.inf), splat(0)
    for at in indices:
        change = fma(scale, read(state, at), read(state, at + 2 * stride))
        write(state, at + 2 * stride, change)
        top = maximum(top, read(state, at + stride) + change)
    for at in indices:
        weight = exp2_of_negative(read(state, at + stride) + read(state, at + 2 * stride) - top)
        write(state, at, weight)
        mass = mass + weight
    return mass, top


@inline
def _run_chains(
    table: NDArray[Any],
    size: int,
    lr: float,
    series: Any,
    scratch: _ChainScratch,
    lanes: int,
    steps: int,
) -> None:
    """Run the chains that are laid out in `scratch`, and leave their gains in its `gain_bits`."""
    state, outcomes, bases, masses, scores, rows, gain_bits = scratch
    width = (size + WIDTH - 1) // WIDTH * WIDTH
    stride, max_lanes = width * LANES, len(rows)
    lane_size = 3 * width if series is None else width
    lr_bits, growth = float32(lr / math.log(2)), growth_factor(lr)
    for lane in range(0, lanes, LANES):
        start = lane * lane_size
        starts = to_fixed_tuple(rows[lane:], LANES)
        table_at = start + stride if series is None else start
        for j in range(0, size, WIDTH):
            transpose(table[j:], starts, state, table_at + LANES * j, LANES)
        if series is None:
            for at in range(start, start + LANES * size, LANES):
                write(state, at, exp2_of_negative(read(state, at + stride)))
                write(state, at + 2 * stride, splat(0))
        write(masses, lane, read(bases, lane) if series is None else splat(1))
        write(scores, lane, splat(0) if series is None else read(bases, lane))
    for step in range(steps):
        for lane in range(0, lanes, LANES):
            start, now = lane * lane_size, step * max_lanes + lane
            indices = range(start, start + LANES * size, LANES)
            outcome = read(outcomes, now) * LANES + lane_numbers()
            next_outcome = read(outcomes, now + max_lanes) * LANES + lane_numbers()
            mass, observed = read(masses, now), read(scores, now)
            if series is None:
                scatter(state, start + 2 * stride, outcome, observed + lr_bits)
                mass, top = _exact_step(state, indices, stride, mass, lr_bits)
                observed = gather(state, start + 2 * stride, next_outcome)
                write(scores, now, observed - top)
            else:
                inverse = 1.0 / mass
                observed = decay(observed, inverse, series)
                mass = _series_step(state, indices, inverse, series)
                mass = fma(observed, growth - float32(1), mass)
                scatter(state, start, outcome, observed * growth)
                observed = gather(state, start, next_outcome)
            write(masses, now + max_lanes, mass)
            write(scores, now + max_lanes, observed)
    for lane in range(0, lanes, LANES):
        total = as_float64(splat(0))
        for at in range(max_lanes + lane, (steps + 1) * max_lanes, max_lanes):
            base, mass = read(bases, at), read(masses, at)
            if series is None:
                gain = read(scores, at - max_lanes) + log2(base / mass)
            else:
                gain = log2(read(scores, at) / (base * mass))
            total = total + as_float64(if_positive(base, gain, 0))
        write(gain_bits, lane, total)


@kernel
def _fill_gains(
    table: NDArray[Any],
    row_masses: NDArray[Any],
    lr: float,
    series: Any,
    samples: NDArray[Any],
    length: int,
    out: NDArray[Any],
    block: int,
    scratch: _ChainScratch,
    links: Links,
) -> None:
    _, outcomes, bases, _, _, rows, gain_bits = scratch
    next_visit, chains, heads, _ = links
    max_lanes = len(rows)
    size = len(heads)
    width = uint64(len(table) // len(row_masses))
    one, span, table_rows = uint64(1), uint64(length), uint64(size + 1)
    for first in range(0, len(out) // 2, block):
        sequences = min(block, len(out) // 2 - first)
        values = samples[first * length : (first + sequences) * length]
        block_out = out[2 * first :]
        # The marginals: each whole sequence is one chain.
        for start in range(0, sequences, max_lanes):
            used = min(max_lanes, sequences - start)
            for lane in range(uint64(used)):
                sequence, index = uint64(start) + lane, lane
                row = (sequence & one) * table_rows
                rows[lane] = row * width
                for at in range(sequence * span, sequence * span + span):
                    outcome = values[at]
                    outcomes[index] = outcome
                    base = row_masses[row] if series is None else table[row * width + outcome]
                    bases[index] = base
                    index += uint64(max_lanes)
            _run_chains(table, size, lr, series, scratch, used, length - 1)
            for lane in range(used):
                block_out[uint64(2 * (start + lane))] += gain_bits[lane] * math.log(2)
        # The conditionals.
        count = link(values, length, links)
        for start in range(0, count, max_lanes):
            used = min(max_lanes, count - start)
            longest = int64(chain_length(chains[CHAIN, start]))
            for index in range(0, longest * max_lanes, LANES):
                write(bases, index, splat(0))
            for lane in range(uint64(used)):
                chain = chains[CHAIN, uint64(start) + lane]
                sequence = chains[SEQUENCE, uint64(start) + lane]
                at, index = uint32(chain), lane
                row = (sequence & one) * table_rows + one + values[at]
                to_child = ((sequence ^ one) - sequence) * span
                rows[lane] = row * width
                for _ in range(chain_length(chain)):
                    outcome = values[at + to_child]
                    outcomes[index] = outcome
                    base = row_masses[row] if series is None else table[row * width + outcome]
                    bases[index] = base
                    at, index = next_visit[at], index + uint64(max_lanes)
            _run_chains(table, size, lr, series, scratch, used, longest - 1)
            for lane in range(uint64(used)):
                sequence = chains[SEQUENCE, uint64(start) + lane]
                block_out[uint64(2) * sequence + one] += gain_bits[lane] * math.log(2)
