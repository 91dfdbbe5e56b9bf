"""Runs the outer loop of Algorithm 1, which updates γ after each episode, in constant memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks.optimizers import ADAM, corrections, update

BAYES = -1
"""This code stands in place of an optimiser's, and means that Δ is added to γ."""
UNDECIDED, FORWARD, BACKWARD, DIVERGED = 0, 1, -1, 2

STATE = np.dtype(
    [
        ("gamma", np.float64),
        ("gradient_mean", np.float64),
        ("gradient_square", np.float64),
        ("episodes", np.int64),
        ("finite_episodes", np.int64),  # episodes with a finite Δ, which the next two summarise
        ("delta_mean", np.float64),
        ("delta_scatter", np.float64),  # the sum of squared deviations from the mean
        ("gain_0", np.float64),  # each hypothesis's summed gain
        ("gain_1", np.float64),
        ("side", np.int64),  # the direction whose belief is above the threshold, if any
        ("since", np.int64),  # the episode from which `side` has not changed
        ("decision", np.int64),
    ]
)
RULE = np.dtype(
    [
        ("optimizer", np.int64),
        ("lr", np.float64),
        ("lr_decay", np.float64),
        ("evidence_scale", np.float64),
        ("threshold", np.float64),
        ("hold", np.int64),
    ]
)
"""This record holds the outer loop's settings: how γ is updated, and when a run has converged."""
_INTERLEAVED_RUNS = 8
"""This many runs take turns, which hides the latency of the exponentials. It was chosen by hand."""


@inline
def sigmoid(x: float) -> float:
    """Return the belief at γ = x."""
    tail = math.exp(-abs(x))
    return (1.0 if x >= 0 else tail) / (1 + tail)


@inline
def regret_gradient(gamma: float, delta: float) -> float:
    """Return equation 7, σ(γ) - σ(γ + Δ), from the side where the sigmoid keeps its precision."""
    sign = -1.0 if gamma > 0 or (gamma == 0 and delta > 0) else 1.0
    return sign * (sigmoid(sign * gamma) - sigmoid(sign * (gamma + delta)))


@inline
def _update_gamma(state: Any, rule: Any, delta: float) -> None:
    """Update the running moments of Δ (Welford's method), and then γ."""
    state["finite_episodes"] += 1
    deviation = delta - state["delta_mean"]
    state["delta_mean"] += deviation / state["finite_episodes"]
    state["delta_scatter"] += deviation * (delta - state["delta_mean"])
    if rule["optimizer"] == BAYES:
        state["gamma"] += rule["evidence_scale"] * delta
        return
    move, state["gradient_mean"], state["gradient_square"] = update(
        rule["optimizer"],
        regret_gradient(state["gamma"], rule["evidence_scale"] * delta),
        state["gradient_mean"],
        state["gradient_square"],
        corrections(state["finite_episodes"]) if rule["optimizer"] == ADAM else (1.0, 1.0),
    )
    lr = rule["lr"] / state["episodes"] ** rule["lr_decay"] if rule["lr_decay"] else rule["lr"]
    state["gamma"] -= move * lr


@inline
def _decide(state: Any, rule: Any) -> None:
    """Decide once the belief has stayed above the threshold for `hold` episodes."""
    side = UNDECIDED
    if sigmoid(abs(state["gamma"])) >= rule["threshold"]:
        side = FORWARD if state["gamma"] > 0 else BACKWARD
    if side != state["side"]:
        state["side"], state["since"] = side, state["episodes"]
    if state["episodes"] - state["since"] + 1 >= rule["hold"]:
        state["decision"] = side


@kernel
def scan(
    states: NDArray[Any],
    rules: NDArray[Any],
    runs: NDArray[Any],
    deltas: NDArray[Any],
    gains: NDArray[Any],
    gammas: NDArray[Any],
) -> None:
    """Advance `runs` by one episode for each Δ [runs, episodes], and write γ after each.

    `gains` [runs, episodes, 2] may be empty. They are summed in order, so the result does not
    depend on how the episodes are split between calls.
    """
    for first in range(0, len(runs), _INTERLEAVED_RUNS):
        for episode in range(deltas.shape[1]):
            for index in range(first, min(first + _INTERLEAVED_RUNS, len(runs))):
                state, rule = states[runs[index]], rules[runs[index]]
                state["episodes"] += 1
                if math.isfinite(deltas[index, episode]):
                    _update_gamma(state, rule, deltas[index, episode])
                elif state["decision"] == UNDECIDED:
                    state["decision"] = DIVERGED
                if state["decision"] == UNDECIDED:
                    _decide(state, rule)
                gammas[index, episode] = state["gamma"]
                if len(gains) and math.isfinite(
                    gains[index, episode, 0] - gains[index, episode, 1]
                ):
                    state["gain_0"] += gains[index, episode, 0]
                    state["gain_1"] += gains[index, episode, 1]
