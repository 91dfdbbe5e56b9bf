"""The outer loop of Algorithm 1: a scan of γ over episodes, in constant memory."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasks.kernels.compile import inline, kernel
from tasks.kernels.optimizers import ADAM, corrections, update

BAYES = -1
"""In place of an optimiser: add Δ to γ."""
UNDECIDED, FORWARD, BACKWARD, DIVERGED = 0, 1, -1, 2

STATE = np.dtype(
    [
        ("gamma", np.float64),
        ("gradient_mean", np.float64),
        ("gradient_square", np.float64),
        ("episodes", np.int64),
        ("finite", np.int64),  # episodes with a finite Δ, which the next two summarise
        ("delta_mean", np.float64),
        ("delta_scatter", np.float64),
        ("side", np.int64),  # the answer that the current stretch favours
        ("since", np.int64),  # the first episode of that stretch
        ("decision", np.int64),
    ]
)


class Rule(NamedTuple):
    """How γ moves, and when it has decided."""

    optimizer: int
    rate: float
    decay: float
    scale: float
    threshold: float
    hold: int


@inline
def sigmoid(x: float) -> float:
    """The belief at γ = x."""
    tail = math.exp(-abs(x))
    return (1.0 if x >= 0 else tail) / (1 + tail)


@inline
def regret_gradient(gamma: float, delta: float) -> float:
    """Equation 7, σ(γ) - σ(γ + Δ), taken on the side where the sigmoid keeps its precision."""
    sign = -1.0 if gamma > 0 or (gamma == 0 and delta > 0) else 1.0
    return sign * (sigmoid(sign * gamma) - sigmoid(sign * (gamma + delta)))


@inline
def _learn(state: Any, rule: Rule, delta: float) -> None:
    state["finite"] += 1
    surprise = delta - state["delta_mean"]
    state["delta_mean"] += surprise / state["finite"]
    state["delta_scatter"] += surprise * (delta - state["delta_mean"])
    if rule.optimizer == BAYES:
        state["gamma"] += rule.scale * delta
        return
    move, state["gradient_mean"], state["gradient_square"] = update(
        rule.optimizer,
        regret_gradient(state["gamma"], rule.scale * delta),
        state["gradient_mean"],
        state["gradient_square"],
        corrections(state["finite"]) if rule.optimizer == ADAM else (1.0, 1.0),
    )
    state["gamma"] -= move * (
        rule.rate / state["episodes"] ** rule.decay if rule.decay else rule.rate
    )


@inline
def _decide(state: Any, rule: Rule) -> None:
    side = UNDECIDED
    if sigmoid(abs(state["gamma"])) >= rule.threshold:
        side = FORWARD if state["gamma"] > 0 else BACKWARD
    if side != state["side"]:
        state["side"], state["since"] = side, state["episodes"]
    if state["episodes"] - state["since"] + 1 >= rule.hold:
        state["decision"] = side


@kernel
def scan(states: NDArray[Any], rule: Rule, deltas: NDArray[Any], gammas: NDArray[Any]) -> None:
    """Advance `states[0]` by one episode for each Δ, and write γ after each to `gammas`."""
    state = states[0]
    for k in range(len(deltas)):
        state["episodes"] += 1
        if math.isfinite(deltas[k]):
            _learn(state, rule, deltas[k])
        elif state["decision"] == UNDECIDED:
            state["decision"] = DIVERGED
        if state["decision"] == UNDECIDED:
            _decide(state, rule)
        gammas[k] = state["gamma"]


@kernel
def accumulate(totals: NDArray[Any], pairs: NDArray[Any]) -> None:
    """Add the finite `pairs` [episodes, 2] to `totals` in order, so that slices change no bit."""
    for k in range(len(pairs)):
        if math.isfinite(pairs[k, 0] - pairs[k, 1]):
            totals[0] += pairs[k, 0]
            totals[1] += pairs[k, 1]
