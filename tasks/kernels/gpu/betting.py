"""Bets on e-values as `cpu.decisions.betting` does, with a program for each run.

A run's `RULE` is the wealth that rejects, and then the stakes. Its state is `STOPPED`, then for
each hypothesis its rejection, its peak and its wealths, and then perhaps a history
[episodes, 2, 3]: the wealth, its peak and the e-value at each episode's end.
"""

import triton
import triton.language as tl
from torch import Tensor

from metatransfer.tasks.kernels.cpu.decisions import betting
from metatransfer.tasks.kernels.gpu.e_values import MAX_E_VALUE
from metatransfer.tasks.kernels.gpu.runs import LENGTH, MAY_STOP, RULE, STOPPED, is_running

_MAX_STAKES, _STEPS = tl.constexpr(4), tl.constexpr(128)
_LEVEL, _STAKES = (tl.constexpr(RULE.value + offset) for offset in range(2))
_REJECTION, _PEAK, _WEALTHS = map(tl.constexpr, range(3))
_KEPT_WEALTH, _KEPT_PEAK, _KEPT_E_VALUE = map(tl.constexpr, range(3))
_HYPOTHESIS = tl.constexpr(_WEALTHS.value + _MAX_STAKES.value)
_HISTORY = tl.constexpr(1 + 2 * _HYPOTHESIS.value)
_NEVER = tl.constexpr(float(betting.NEVER))
HISTORY, REJECTIONS = _HISTORY.value, [1, 1 + _HYPOTHESIS.value]
"""These columns of the state hold the start of the history, and the two rejections."""


def bet(e_values: Tensor, runs: Tensor, states: Tensor, episodes: range) -> None:
    shape = e_values.shape[1], e_values.shape[3], runs.shape[1], states.shape[1]
    bet_kernel[(len(runs),)](
        e_values, runs, states, episodes.start, len(episodes), *shape, num_warps=1
    )


@triton.jit
def _peak_and_crossing(e_values, length, kept, staked, level):
    """Return an episode's largest wealth, and the first step at which it reaches `level`."""
    peak, crossing = kept, length
    for start in range(0, length, _STEPS):
        steps = start + tl.arange(0, _STEPS)
        wealth = kept + staked * tl.load(e_values + steps, mask=steps < length, other=0.0)
        peak = tl.maximum(peak, tl.max(wealth))
        crossing = tl.minimum(crossing, tl.min(tl.where(wealth >= level, steps, length)))
    return peak, crossing


@triton.jit(do_not_specialize=["first", "count", "episodes", "span", "run_width", "state_width"])
def bet_kernel(e_values, runs, states, first, count, episodes, span, run_width, state_width):
    index = tl.program_id(0).to(tl.int64)
    run, state = runs + index * run_width, states + index * state_width
    if is_running(state, first):
        length, level = tl.load(run + LENGTH).to(tl.int32), tl.load(run + _LEVEL)
        bettors, stake_count = tl.arange(0, _MAX_STAKES), run_width - _STAKES
        is_bettor = bettors < stake_count
        stakes = tl.load(run + _STAKES + bettors, mask=is_bettor, other=0.0)
        earliest = level * 0 + _NEVER
        for h in tl.static_range(2):
            own = state + 1 + h * _HYPOTHESIS
            rejection = tl.where(first > 0, tl.load(own + _REJECTION), level * 0 + _NEVER)
            peak = tl.where(first > 0, tl.load(own + _PEAK), 1.0)
            stored = tl.load(own + _WEALTHS + bettors)
            wealths = tl.where(first > 0, stored, is_bettor.to(tl.float64))
            for episode in range(first, first + count):
                steps = e_values + (2 * (index * episodes + episode) + h) * span
                kept = tl.sum(wealths * (1 - stakes)) / stake_count
                staked = tl.sum(wealths * stakes) / stake_count
                highest, crossing = _peak_and_crossing(steps, length, kept, staked, level)
                peak, last = tl.maximum(peak, highest), tl.load(steps + length - 1)
                samples = (level * 0 + episode) * length + crossing + 1
                rejection = tl.where(crossing < length, tl.minimum(rejection, samples), rejection)
                wealths = tl.minimum(
                    wealths * (1 - stakes + stakes * last), stakes * 0 + MAX_E_VALUE
                )
                if state_width > _HISTORY:
                    history = state + _HISTORY + 3 * (2 * episode + h)
                    tl.store(history + _KEPT_WEALTH, tl.sum(wealths) / stake_count)
                    tl.store(history + _KEPT_PEAK, peak)
                    tl.store(history + _KEPT_E_VALUE, last)
            tl.store(own + _REJECTION, rejection)
            tl.store(own + _PEAK, peak)
            tl.store(own + _WEALTHS + bettors, wealths)
            earliest = tl.minimum(earliest, rejection)
        tl.store(state + STOPPED, tl.load(run + MAY_STOP) * (earliest < _NEVER).to(tl.float64))
