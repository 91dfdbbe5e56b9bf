"""The belief of one run, and its outcome."""

import math
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import expit

from tasks.backend import Floats
from tasks.contract import Status, finite
from tasks.direction.resting import resting_belief
from tasks.kernels import belief, optimizers
from tasks.settings import Settings, Value

_OPTIMIZERS = {**optimizers.CODES, "bayes": belief.BAYES}
_RESTING_EPISODES = 100_000
_PERFECT = np.full(4096, 1e30)


class OuterLoop(Settings):
    """How the belief moves, when it has decided, and what is kept of it."""

    episodes: int = Field(1000, ge=1, le=1_000_000_000)
    meta_optimizer: Literal["sgd", "rmsprop", "adam", "bayes"] = "sgd"
    meta_lr: float = Field(1.0, ge=0, le=1e6)
    meta_lr_decay: float = Field(0.0, ge=0, le=10)
    evidence_scale: float = Field(1.0, ge=1e-12, le=1e6)
    """Multiplies Δ where it moves γ. The stored Δ stays in nats."""
    threshold: float = Field(0.95, gt=0.5, lt=1)
    hold: int = Field(10, ge=1)
    trace_every: int = Field(1, ge=0, le=1_000_000_000)

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if self.hold > self.episodes:
            raise ValueError(
                f"hold ({self.hold}) is above episodes ({self.episodes}), so no run could converge"
            )
        return self


class Belief:
    """Follows γ, the log-odds that variable 0 is the cause, through the episodes.

    The scan knows nothing of the truth. `cause` only turns its answers into the reported ones.
    """

    def __init__(self, outer: OuterLoop, cause: int) -> None:
        self.outer = outer
        self._sign = -1 if cause else 1
        self._states = np.zeros(1, belief.STATE)
        self._rule = belief.Rule(
            _OPTIMIZERS[outer.meta_optimizer],
            outer.meta_lr,
            outer.meta_lr_decay,
            outer.evidence_scale,
            outer.threshold,
            outer.hold,
        )
        self._kept: list[tuple[Floats, Floats]] = [(np.empty(0), np.empty(0))]
        self._early: list[Floats] = []
        self._gains: Floats | None = None

    @property
    def decided(self) -> bool:
        return bool(self._states[0]["decision"] != belief.UNDECIDED)

    @property
    def status(self) -> Status:
        decision = self._states[0]["decision"]
        if decision == belief.DIVERGED:
            return "diverged"
        if decision == belief.UNDECIDED:
            return "censored"
        return "converged" if decision == self._sign else "wrong"

    @property
    def time(self) -> int | None:
        """The first episode of the deciding stretch, if the run converged."""
        return int(self._states[0]["since"]) if self.status == "converged" else None

    def update(self, deltas: Floats, gains: Floats | None = None) -> None:
        """Take one step for each Δ. `gains` [episodes, 2] are only averaged."""
        done, every = int(self._states[0]["episodes"]), self.outer.trace_every
        gammas = np.empty(len(deltas))
        belief.scan(self._states, self._rule, np.ascontiguousarray(deltas, np.float64), gammas)
        if done < _RESTING_EPISODES:
            self._early.append(self._sign * deltas[: _RESTING_EPISODES - done])
        if gains is not None:
            self._gains = np.zeros(2) if self._gains is None else self._gains
            belief.accumulate(self._gains, np.ascontiguousarray(gains))
        if every and (first := (-done - 1) % every) < len(deltas):
            kept = slice(first, None, every)
            self._kept.append((expit(self._sign * gammas[kept]), self._sign * deltas[kept]))

    def summary(self, length: int) -> dict[str, Value]:
        """The final belief in the truth, and the moments of the finite Δ of `length` samples."""
        state = self._states[0]
        count, lost = int(state["finite"]), self.status == "diverged"
        gains = (
            [math.nan] * 2 if lost or self._gains is None else self._gains[:: self._sign] / count
        )
        mean = math.nan if lost else self._sign * state["delta_mean"]
        spread = math.nan if lost or count < 2 else math.sqrt(state["delta_scatter"] / (count - 1))
        return {
            "final_belief": None if lost else float(expit(self._sign * state["gamma"])),
            "mean_delta": finite(mean),
            "delta_std": finite(spread),
            "evidence_per_sample": finite(mean / length),
            "signal_to_noise": finite(mean / spread / length**0.5)
            if 0 < spread < math.inf
            else None,
            "mean_gain": finite(gains[0]),
            "mean_rival_gain": finite(gains[1]),
            "nonfinite_episodes": int(state["episodes"]) - count,
        }

    def resting(self) -> float | None:
        """Where a decaying rate would take the belief in the truth, judged by the early Δ."""
        deltas = self.outer.evidence_scale * np.concatenate(self._early)
        return None if self.status == "diverged" else resting_belief(deltas[np.isfinite(deltas)])

    def trace(self) -> dict[str, np.ndarray]:
        """The kept episodes."""
        beliefs, deltas = (np.concatenate(column) for column in zip(*self._kept, strict=True))
        episodes = np.arange(1, len(beliefs) + 1) * self.outer.trace_every
        return {"episode": episodes, "belief": beliefs, "delta": deltas}


@lru_cache(maxsize=256)
def floor(outer: OuterLoop) -> int | None:
    """Episodes to converge under perfect evidence. None if even that exceeds the budget."""
    ideal = Belief(outer.model_copy(update={"trace_every": 0}), cause=0)
    for start in range(0, outer.episodes, len(_PERFECT)):
        ideal.update(_PERFECT[: outer.episodes - start])
        if ideal.decided:
            break
    return ideal.time
