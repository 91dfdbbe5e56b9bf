"""Computes `cpu.decisions.e_values` for exact tables under SGD, a program for each episode."""

import math

import triton
import triton.language as tl
from torch import Tensor

from metatransfer.tasks.kernels.cpu.decisions import e_values
from metatransfer.tasks.kernels.gpu.runs import WARP, is_running
from metatransfer.tasks.kernels.gpu.tabular import (
    SIZES,
    conditional_gain,
    launch_episodes,
    pick,
    read_run,
    start_row,
    step_row,
)

MAX_E_VALUE = tl.constexpr(e_values.MAX_E_VALUE)
_LEAST_LOG, _MOST_LOG = (tl.constexpr(bits * math.log(2)) for bits in (-80, 40))
"""Ratios have the limits that they have on the CPU."""


def fill_e_values(
    tables: Tensor,
    samples: Tensor,
    runs: Tensor,
    states: Tensor,
    episodes: range,
    out: Tensor,
    conditional_only: bool,
) -> None:
    """Write the e-values against each hypothesis to float64 [runs, all episodes, 2, longest T]."""
    outputs = int(conditional_only), tables.new_empty(out.shape), out
    launch_episodes(e_values_kernel, tables, samples, runs, states, episodes, *outputs)


@triton.jit
def _ratio(log_ratio):
    return tl.exp(tl.minimum(tl.maximum(log_ratio, _LEAST_LOG), _MOST_LOG))


@triton.jit
def _times(product, factor):
    product *= factor.to(tl.float64)
    return tl.where(product >= 0, tl.minimum(product, product * 0 + MAX_E_VALUE), 0.0)


@triton.jit
def _observe(table, own, other, x, y, conditional_log_ratio, scores, size, WIDTH: tl.constexpr):
    """Multiply in one sample's four scores. `own` and `other` are the marginals' ratios."""
    values, which = tl.arange(0, WIDTH), tl.arange(0, 4)
    row = tl.load(table + (1 + x) * size + values, mask=values < size, other=-1e30)
    induced = tl.sum(tl.where(values < size, _ratio(row) * other, 0.0))
    of_marginal = tl.where(which == 0, pick(own, x, WIDTH), induced)
    induced_y = pick(other, y, WIDTH) / induced
    of_conditional = tl.where(which == 2, _ratio(conditional_log_ratio), induced_y)
    return _times(scores, tl.where(which < 2, of_marginal, of_conditional))


@triton.jit
def _e_value(scores, conditional_only):
    is_marginal = tl.arange(0, 4) < 2
    marginal = tl.sum(tl.where(is_marginal, scores, 0.0)) / 2
    conditional = tl.sum(tl.where(is_marginal, 0.0, scores)) / 2
    return tl.where(conditional_only != 0, conditional, tl.minimum(marginal, conditional))


@triton.jit(do_not_specialize=[*SIZES, "conditional_only"])
def e_values_kernel(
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
    conditional_only,
    log_ratios,
    out,
    WIDTH: tl.constexpr,
):
    run, episode = (tl.program_id(0) // count).to(tl.int64), first + tl.program_id(0) % count
    if is_running(states + run * state_width, first):
        scm, length, lr = read_run(runs + run * run_width)
        table_0 = tables + 2 * scm * (size + 1) * size
        table_1 = table_0 + (size + 1) * size
        values_0 = samples + 2 * (scm * episodes + episode) * span
        values_1 = values_0 + span
        at = 2 * (run * episodes + episode) * span
        # The conditionals go first, row by row, and leave each sample's ratio behind.
        for start in range(0, 2 * span, WARP):
            times = start + tl.arange(0, WARP)
            tl.store(log_ratios + at + times, 0.0, mask=times < 2 * span)
        tl.debug_barrier()
        conditional_gain(table_0, values_0, values_1, length, lr, size, log_ratios + at, WIDTH)
        conditional_gain(
            table_1, values_1, values_0, length, lr, size, log_ratios + at + span, WIDTH
        )
        tl.debug_barrier()
        frozen_0, weights_0, start_0 = start_row(table_0, size, WIDTH)
        frozen_1, weights_1, start_1 = start_row(table_1, size, WIDTH)
        mass_0, mass_1 = start_0, start_1
        change_0, change_1 = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
        ratios_0, ratios_1 = change_0 + 1, change_1 + 1
        scores_0, scores_1 = tl.full((4,), 1, tl.float64), tl.full((4,), 1, tl.float64)
        for t in range(length):
            x, y = tl.load(values_0 + t), tl.load(values_1 + t)
            gain_0, gain_1 = tl.load(log_ratios + at + t), tl.load(log_ratios + at + span + t)
            scores_0 = _observe(table_0, ratios_0, ratios_1, x, y, gain_0, scores_0, size, WIDTH)
            scores_1 = _observe(table_1, ratios_1, ratios_0, y, x, gain_1, scores_1, size, WIDTH)
            tl.store(out + at + t, _e_value(scores_0, conditional_only))
            tl.store(out + at + span + t, _e_value(scores_1, conditional_only))
            change_0, top_0, weights_0, mass_0 = step_row(
                frozen_0, change_0, weights_0, mass_0, x, lr, WIDTH
            )
            change_1, top_1, weights_1, mass_1 = step_row(
                frozen_1, change_1, weights_1, mass_1, y, lr, WIDTH
            )
            ratios_0 = _ratio(change_0 - top_0) * (start_0 / mass_0)
            ratios_1 = _ratio(change_1 - top_1) * (start_1 / mass_1)
