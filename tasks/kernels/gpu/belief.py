"""Updates γ over episodes as `cpu.decisions.belief` does, with a thread for each run.

A run's `RULE` has the fields of the CPU's. Its state is `STOPPED`, then the fields of the CPU's
`STATE`, and then Δ and γ after each of as many episodes as there is room for.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from metatransfer.tasks.kernels.cpu.decisions import belief
from metatransfer.tasks.kernels.cpu.networks import optimizers
from metatransfer.tasks.kernels.gpu.runs import MAY_STOP, RULE, STOPPED, WARP, is_running

HISTORY = 1 + belief.STATE.itemsize // 8
"""Δ and γ begin at this column of the state. The columns before it are named below."""
_GAMMA, _MEAN, _SQUARE, _EPISODES, _FINITE, _DELTA_MEAN = map(tl.constexpr, range(1, 7))
_SCATTER, _GAIN_0, _GAIN_1, _SIDE, _SINCE, _DECISION = map(tl.constexpr, range(7, HISTORY))
_OPTIMIZER, _LR, _LR_DECAY, _SCALE, _THRESHOLD, _HOLD = map(tl.constexpr, range(6))
_HISTORY, _BAYES, _DIVERGED = map(tl.constexpr, (HISTORY, belief.BAYES, belief.DIVERGED))
_RMSPROP, _ADAM, _EPSILON, _RMSPROP_DECAY, _BETA1, _BETA2 = (
    tl.constexpr(getattr(optimizers, name))
    for name in ("RMSPROP", "ADAM", "EPSILON", "RMSPROP_DECAY", "BETA1", "BETA2")
)
_LOG_BETA1, _LOG_BETA2 = (tl.constexpr(math.log(beta.value)) for beta in (_BETA1, _BETA2))


def scan(gains: Tensor, runs: Tensor, states: Tensor, episodes: range) -> None:
    """Take a step for each of these episodes, whose Δ is a difference of the `gains`."""
    shape = len(runs), gains.shape[1], runs.shape[1], states.shape[1]
    programs = triton.cdiv(len(runs), WARP.value)
    scan_kernel[(programs,)](
        gains, runs, states, episodes.start, len(episodes), *shape, num_warps=1
    )


@triton.jit
def _sigmoid(x):
    tail = tl.exp(-tl.abs(x))
    return tl.where(x >= 0, 1.0, tail) / (1 + tail)


@triton.jit
def _regret_gradient(gamma, delta):
    sign = tl.where((gamma > 0) | ((gamma == 0) & (delta > 0)), -1, 1)
    return sign * (_sigmoid(sign * gamma) - _sigmoid(sign * (gamma + delta)))


@triton.jit
def _adaptive_move(optimizer, gradient, mean, square, step):
    """Return the move and the new moments, as `optimizers.update` does."""
    is_adam = optimizer == _ADAM
    decay = tl.where(is_adam, gradient * 0 + _BETA2, gradient * 0 + _RMSPROP_DECAY)
    mean = _BETA1 * mean + (1 - _BETA1) * gradient
    square = decay * square + (1 - decay) * gradient * gradient
    numerator = tl.where(is_adam, mean / (1 - tl.exp(step * _LOG_BETA1)), gradient)
    corrected = tl.where(is_adam, square / (1 - tl.exp(step * _LOG_BETA2)), square)
    move = numerator / (tl.sqrt(corrected) + _EPSILON)
    return tl.where(optimizer >= _RMSPROP, move, gradient), mean, square


@triton.jit(
    do_not_specialize=["first", "count", "run_count", "episodes", "run_width", "state_width"]
)
def scan_kernel(gains, runs, states, first, count, run_count, episodes, run_width, state_width):
    # Spare threads repeat the last run, and store nothing.
    thread = tl.program_id(0) * WARP + tl.arange(0, WARP)
    index = tl.minimum(thread, run_count - 1).to(tl.int64)
    run, state = runs + index * run_width, states + index * state_width
    is_active = (thread < run_count) & is_running(state, first + thread * 0)
    rule = run + RULE
    optimizer, hold = tl.load(rule + _OPTIMIZER), tl.load(rule + _HOLD)
    lr, lr_decay = tl.load(rule + _LR), tl.load(rule + _LR_DECAY)
    scale, threshold = tl.load(rule + _SCALE), tl.load(rule + _THRESHOLD)
    is_adaptive, has_decay = tl.max(optimizer) >= _RMSPROP, tl.max(lr_decay) > 0
    room = thread * 0 + (state_width - _HISTORY) // 2
    has_state = is_active & (first + thread * 0 > 0)
    gamma = tl.load(state + _GAMMA, mask=has_state, other=0.0)
    mean = tl.load(state + _MEAN, mask=has_state, other=0.0)
    square = tl.load(state + _SQUARE, mask=has_state, other=0.0)
    done = tl.load(state + _EPISODES, mask=has_state, other=0.0)
    finite = tl.load(state + _FINITE, mask=has_state, other=0.0)
    delta_mean = tl.load(state + _DELTA_MEAN, mask=has_state, other=0.0)
    scatter = tl.load(state + _SCATTER, mask=has_state, other=0.0)
    total_0 = tl.load(state + _GAIN_0, mask=has_state, other=0.0)
    total_1 = tl.load(state + _GAIN_1, mask=has_state, other=0.0)
    side = tl.load(state + _SIDE, mask=has_state, other=0.0)
    since = tl.load(state + _SINCE, mask=has_state, other=0.0)
    decision = tl.load(state + _DECISION, mask=has_state, other=0.0)
    for episode in range(first, first + count * tl.max(is_active.to(tl.int32))):
        own = gains + 4 * (index * episodes + episode)
        gain_0 = tl.load(own).to(tl.float64) + tl.load(own + 1)
        gain_1 = tl.load(own + 2).to(tl.float64) + tl.load(own + 3)
        delta = gain_0 - gain_1
        is_finite = tl.abs(delta) < math.inf
        done += 1
        finite += is_finite
        usable = tl.where(is_finite, delta, delta_mean)
        deviation = usable - delta_mean
        delta_mean += deviation / tl.maximum(finite, 1.0)
        scatter += deviation * (usable - delta_mean)
        total_0 += tl.where(is_finite, gain_0, 0.0)
        total_1 += tl.where(is_finite, gain_1, 0.0)
        move, rate = _regret_gradient(gamma, scale * usable), lr
        if is_adaptive:
            move, new_mean, new_square = _adaptive_move(optimizer, move, mean, square, finite)
            mean, square = (
                tl.where(is_finite, new_mean, mean),
                tl.where(is_finite, new_square, square),
            )
        if has_decay:
            rate = lr * tl.exp(-lr_decay * tl.log(done))
        moved = tl.where(optimizer == _BAYES, gamma + scale * usable, gamma - move * rate)
        gamma = tl.where(is_finite, moved, gamma)
        decision = tl.where(is_finite | (decision != 0), decision, _DIVERGED)
        now = tl.where(_sigmoid(tl.abs(gamma)) >= threshold, tl.where(gamma > 0, 1, -1), 0)
        has_turned = (decision == 0) & (now != side)
        side, since = tl.where(has_turned, now, side), tl.where(has_turned, done, since)
        decision = tl.where((decision == 0) & (done - since + 1 >= hold), side, decision)
        is_kept = is_active & (episode < room)
        tl.store(state + _HISTORY + 2 * episode, delta, mask=is_kept)
        tl.store(state + _HISTORY + 2 * episode + 1, gamma, mask=is_kept)
    stopped = tl.load(run + MAY_STOP) * (decision != 0).to(tl.float64)
    tl.store(state + STOPPED, stopped, mask=is_active)
    fields = (
        gamma,
        mean,
        square,
        done,
        finite,
        delta_mean,
        scatter,
        total_0,
        total_1,
        side,
        since,
        decision,
    )
    for field in tl.static_range(_HISTORY - 1):
        tl.store(state + _GAMMA + field, fields[field], mask=is_active)
