"""Runs a tabular episode under SGD in one Triton kernel: both hypotheses, and all T steps.

A program is one episode. It holds one row of logits at a time in registers, and follows that row
from its first visit to its last, so nothing but the four gains is ever written.
"""

import triton
import triton.language as tl
from torch import Tensor

from metatransfer.tasks.kernels.gpu.runs import LENGTH, RATE, SCM, WARP, is_running, row_options


def fill_gains(
    tables: Tensor, samples: Tensor, runs: Tensor, states: Tensor, episodes: range, out: Tensor
) -> None:
    """Write online minus frozen log-likelihood to float32 [runs, all episodes, 2, 2]."""
    launch_episodes(gains_kernel, tables, samples, runs, states, episodes, out)


def launch_episodes(
    kernel: triton.JITFunction,
    tables: Tensor,
    samples: Tensor,
    runs: Tensor,
    states: Tensor,
    episodes: range,
    *outputs: Tensor | int,
) -> None:
    """Start a program for each of these episodes of each run."""
    shape = samples.shape[1], samples.shape[3], tables.shape[3], runs.shape[1], states.shape[1]
    kernel[(len(runs) * len(episodes),)](
        *(tables, samples, runs, states, episodes.start, len(episodes), *shape, *outputs),
        **row_options(tables.shape[3]),
    )


SIZES = ["first", "count", "episodes", "span", "size", "run_width", "state_width"]
"""These arguments of the episodes' kernels change from launch to launch."""


@triton.jit
def start_row(row, size, WIDTH: tl.constexpr):
    """Return a row's logits, shifted to a maximum of 0, their exponentials and their sum."""
    categories = tl.arange(0, WIDTH)
    frozen = tl.load(row + categories, mask=categories < size, other=-1e30)
    frozen -= tl.max(frozen)
    weights = tl.exp(frozen)
    return frozen, weights, tl.sum(weights)


@triton.jit
def step_row(frozen, change, weights, mass, outcome, lr, WIDTH: tl.constexpr):
    """Take a step. Return the logits' `change`, the largest logit, the weights and their sum."""
    change += lr * ((tl.arange(0, WIDTH) == outcome).to(tl.float32) - weights / mass)
    top = tl.max(frozen + change)
    weights = tl.exp(frozen + change - top)
    return change, top, weights, tl.sum(weights)


@triton.jit
def pick(entries, index, WIDTH: tl.constexpr):
    return tl.sum(tl.where(tl.arange(0, WIDTH) == index, entries, 0))


@triton.jit
def _next_visit(parents, value, after, length):
    found, start = length, after + 1
    while (found == length) & (start < length):
        times = start + tl.arange(0, WARP)
        values = tl.load(parents + times, mask=times < length, other=-1)
        found = tl.min(tl.where(values == value, times, length))
        start += WARP
    return found


@triton.jit
def _row_gain(row, parents, value, visits, outcomes, length, lr, size, each, WIDTH: tl.constexpr):
    """Sum a row's gain over the samples with the parent's `value`, or all without `parents`."""
    frozen, weights, frozen_mass = start_row(row, size, WIDTH)
    change, mass, gain = tl.zeros((WIDTH,), tl.float32), frozen_mass, frozen_mass * 0
    t = length * 0 if parents is None else _next_visit(parents, value, length * 0 - 1, length)
    for _ in range(visits - 1):
        outcome = tl.load(outcomes + t)
        change, top, weights, mass = step_row(frozen, change, weights, mass, outcome, lr, WIDTH)
        t = t + 1 if parents is None else _next_visit(parents, value, t, length)
        log_ratio = pick(change, tl.load(outcomes + t), WIDTH) - top - tl.log(mass / frozen_mass)
        if each is not None:
            tl.store(each + t, log_ratio)
        gain += log_ratio
    return tl.where(lr > 0, gain, 0.0)


@triton.jit
def conditional_gain(table, parents, children, length, lr, size, each, WIDTH: tl.constexpr):
    """Return a conditional's gain. `each` [T], if given, gets that of every repeated visit."""
    rows, visits = tl.arange(0, WIDTH), tl.zeros((WIDTH,), tl.int32)
    for t in range(length):
        visits += (rows == tl.load(parents + t)).to(tl.int32)
    # Each pass takes the lowest row that is left. One that is visited once gains nothing.
    row, gain = tl.min(tl.where(visits > 1, rows, size)), lr * 0
    while row < size:
        logits, count = table + (1 + row) * size, pick(visits, row, WIDTH)
        gain += _row_gain(logits, parents, row, count, children, length, lr, size, each, WIDTH)
        row = tl.min(tl.where((visits > 1) & (rows > row), rows, size))
    return gain


@triton.jit
def read_run(run):
    """Return a run's SCM, T and learning rate."""
    scm, length = tl.load(run + SCM).to(tl.int64), tl.load(run + LENGTH).to(tl.int32)
    return scm, length, tl.load(run + RATE).to(tl.float32)


@triton.jit(do_not_specialize=SIZES)
def gains_kernel(
    tables,
    samples,
    runs,
    states,
    first,
    count,
    episodes,
    span,
    size,
    run_width,
    state_width,
    out,
    WIDTH: tl.constexpr,
):
    run, episode = (tl.program_id(0) // count).to(tl.int64), first + tl.program_id(0) % count
    if is_running(states + run * state_width, first):
        scm, length, lr = read_run(runs + run * run_width)
        for h in tl.static_range(2):
            table = tables + (2 * scm + h) * (size + 1) * size
            parents = samples + (2 * (scm * episodes + episode) + h) * span
            children = parents + (1 - 2 * h) * span
            gains = out + 4 * (run * episodes + episode) + 2 * h
            tl.store(
                gains, _row_gain(table, None, 0, length, parents, length, lr, size, None, WIDTH)
            )
            gain = conditional_gain(table, parents, children, length, lr, size, None, WIDTH)
            tl.store(gains + 1, gain)
