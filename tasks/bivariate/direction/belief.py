"""Moves the beliefs of a group of runs by their evidence, and reads off their outcomes."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Annotated, Literal, Self, cast

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from pydantic import Field, model_validator
from scipy.special import expit

from metatransfer.schema import Value
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.direction.tracker import (
    DecisionSettings,
    Tracker,
    as_rows,
    delta_columns,
)
from metatransfer.tasks.bivariate.methods.base import ScoreMethod
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.registry import DIRECTION_METHODS
from metatransfer.tasks.core.task import Status
from metatransfer.tasks.kernels.cpu.decisions import belief
from metatransfer.tasks.kernels.cpu.networks import optimizers

_OPTIMIZERS = {**optimizers.CODES, "bayes": belief.BAYES}
_FAILURES: dict[int, Status] = {belief.DIVERGED: "diverged", belief.UNDECIDED: "censored"}
_RESTING_EPISODES = 100_000
_MAX_GAMMA, _GAMMA_TOLERANCE = 40.0, 1e-9
_PERFECT_DELTAS = np.full((1, 4096), 1e30)
_NO_GAINS = np.empty((0, 0, 2))
_MIXTURE = Field(
    description="what the regret mixes: the `likelihoods` of equation 5, or the exponentials of "
    "the `losses`, as two of [the authors' "
    "notebooks](replication/meta-transfer.md#figure-d2-authors) do"
)
Mixture = Annotated[Literal["likelihoods", "losses"], _MIXTURE]


class OuterLoopSettings(DecisionSettings):
    """Says how the belief moves, and how long it must stay past the threshold."""

    meta_optimizer: Literal["sgd", "rmsprop", "adam", "bayes"] = Field(
        "sgd", description="the optimiser of γ; `bayes` adds Δ to γ, and has no rate"
    )
    meta_lr: float = Field(1.0, ge=0, le=1e6, description="the learning rate of γ")
    meta_lr_decay: float = Field(
        0.0, ge=0, le=10, description="the rate at episode k is `meta_lr` / k to this power"
    )
    evidence_scale: float = Field(
        1.0,
        ge=1e-12,
        le=1e6,
        description="multiplies Δ where it moves γ; the stored Δ stays in nats",
    )
    mixture: Mixture = "likelihoods"
    hold: int = Field(10, ge=1, description="episodes that a belief must stay past `threshold`")

    @property
    def mixes_losses(self) -> bool:
        return self.mixture == "losses" and self.meta_optimizer != "bayes"

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if self.hold > self.episodes:
            raise ValueError(
                f"hold ({self.hold}) is above episodes ({self.episodes}), so no run could converge"
            )
        return self


class DirectionBeliefs(Tracker):
    """Follows each run's γ, the log-odds that variable 0 is the cause, through the episodes."""

    def __init__(self, outer_loops: Sequence[OuterLoopSettings], causes: Sequence[int]) -> None:
        super().__init__(outer_loops, causes)
        self.outer_loops = outer_loops
        self._signs = 1 - 2 * self._causes
        self._states = np.zeros(len(outer_loops), belief.STATE)
        self._rules = np.array([_rule(outer) for outer in outer_loops], belief.RULE)
        self._early_deltas: list[tuple[Ints, Floats]] = []
        self._has_gains = False

    @property
    def decided(self) -> Flags:
        return self._states["decision"] != belief.UNDECIDED

    @property
    def rules(self) -> Floats:
        return structured_to_unstructured(self._rules, np.dtype(float))

    def episodes_needed(self, budget: int) -> int:
        return budget if self._strides.any() else min(budget, _RESTING_EPISODES)

    def take_over(self, states: Floats, deltas: Floats, gammas: Floats) -> None:
        """Take the final states of a scan on a GPU, with Δ and γ of the `episodes_needed`."""
        self._states, self._has_gains = unstructured_to_structured(states, belief.STATE), True
        self._record(np.arange(len(states)), deltas, gammas)

    def advance(self, runs: Ints, batch: EpisodeBatch) -> None:
        method = cast(type[ScoreMethod], DIRECTION_METHODS.load(batch.settings[0]))
        self.update(runs, *method.evidence(batch))

    def update(self, runs: Ints, deltas: Floats, gains: Floats | None = None) -> None:
        """Take one step for each Δ [runs, episodes]. `gains` [..., 2] are only averaged."""
        self._has_gains = gains is not None
        deltas = np.ascontiguousarray(deltas, float)
        gains = np.ascontiguousarray(_NO_GAINS if gains is None else gains, float)
        gammas = np.empty(deltas.shape)
        belief.scan(self._states, self._rules, runs, deltas, gains, gammas)
        self._record(runs, deltas, gammas)

    def _record(self, runs: Ints, deltas: Floats, gammas: Floats) -> None:
        still_needed = _RESTING_EPISODES - self._episodes_done
        if still_needed > 0:
            self._early_deltas.append((runs, deltas[:, :still_needed].copy()))
        for row in np.flatnonzero(self._strides[runs]):
            run = runs[row]
            kept = self._traced_episodes(run)
            if kept.start < deltas.shape[1]:
                gamma = self._signs[run] * gammas[row, kept]
                delta = self._signs[run] * deltas[row, kept]
                self._traces[run].append((expit(gamma, out=gamma), delta))
        self._episodes_done += deltas.shape[1]

    def outcomes(self) -> list[tuple[Status, int | None]]:
        """Return each run's status, and the first episode of its deciding stretch if converged."""
        decisions, onsets = self._states["decision"].tolist(), self._states["since"].tolist()
        return [
            ("converged", onset) if decision == sign else (_FAILURES.get(decision, "wrong"), None)
            for decision, onset, sign in zip(decisions, onsets, self._signs.tolist(), strict=True)
        ]

    def summaries(self, lengths: Ints | int) -> list[dict[str, Value]]:
        """Return each run's final belief in the truth, and the moments of its finite Δ."""
        states, signs = self._states, self._signs
        count = states["finite_episodes"]
        nan_if_diverged = np.where(states["decision"] == belief.DIVERGED, np.nan, 1)
        with np.errstate(all="ignore"):
            mean = nan_if_diverged * signs * states["delta_mean"]
            std = nan_if_diverged * np.sqrt(states["delta_scatter"] / np.maximum(count - 1, 0))
            gains = np.stack([states["gain_0"], states["gain_1"]]) / count
            gains *= nan_if_diverged if self._has_gains else np.nan
            true_gain, reversed_gain = np.where(signs > 0, gains, gains[::-1])
            columns = {
                "final_belief": nan_if_diverged * expit(signs * states["gamma"]),
                **delta_columns(mean, std, lengths),
                "mean_gain": true_gain,
                "mean_rival_gain": reversed_gain,
                "nonfinite_episodes": states["episodes"] - count,
            }
        return as_rows(columns)

    def results(
        self, lengths: Ints, objectives: Sequence[str | None]
    ) -> list[tuple[Status, dict[str, Value]]]:
        results = []
        summaries = self.summaries(lengths)
        for run, (status, episodes) in enumerate(self.outcomes()):
            floor, length = convergence_floor(self.outer_loops[run]), int(lengths[run])
            needs_resting_belief = objectives[run] in (None, "resting_belief")
            measures: dict[str, Value] = {
                "episodes_to_converge": episodes,
                "samples_to_converge": None if episodes is None else episodes * length,
                "episodes_floor": floor,
                "samples_floor": None if floor is None else floor * length,
                **summaries[run],
                "resting_belief": self.resting_belief(run) if needs_resting_belief else None,
            }
            results.append((status, measures))
        return results

    def resting_belief(self, run: int) -> float | None:
        """Return where a decaying `meta_lr` would take the belief in the truth, by the early Δ."""
        if self._states[run]["decision"] == belief.DIVERGED or self.outer_loops[run].mixes_losses:
            return None
        deltas = np.concatenate([part[runs.searchsorted(run)] for runs, part in self._early_deltas])
        deltas *= self._signs[run] * self.outer_loops[run].evidence_scale
        return resting_belief(deltas[np.isfinite(deltas)])


def _rule(outer: OuterLoopSettings) -> tuple[float, ...]:
    """Return the fields of the kernel's `RULE` record."""
    optimizer = _OPTIMIZERS[outer.meta_optimizer]
    # Mixing the losses takes the opposite step to the one that −Δ would give.
    sign = -1 if outer.mixes_losses else 1
    step_size = sign * outer.meta_lr, outer.meta_lr_decay, sign * outer.evidence_scale
    return optimizer, *step_size, outer.threshold, outer.hold


@lru_cache(maxsize=256)
def convergence_floor(outer: OuterLoopSettings) -> int | None:
    """Return the episodes to converge under perfect evidence, or None if beyond the budget."""
    ideal = DirectionBeliefs([outer.model_copy(update={"trace_every": 0})], [0])
    for start in range(0, outer.episodes, _PERFECT_DELTAS.size):
        ideal.update(np.arange(1), _PERFECT_DELTAS[:, : outer.episodes - start])
        if ideal.decided[0]:
            break
    return ideal.outcomes()[0][1]


def resting_belief(deltas: Floats) -> float | None:
    """Return the belief p that minimises the mean regret -log(p exp(Δ) + 1 - p) over `deltas`.

    The regret is convex in p. Its minimum is at 1 if the mean of exp(-Δ) is at most 1, at 0 if the
    mean of exp(Δ) is, and strictly between otherwise. With no evidence there is none.
    """
    if not deltas.any():
        return None
    with np.errstate(over="ignore"):
        for certain, sign in ((1.0, -1), (0.0, 1)):
            if np.exp(sign * deltas).sum() <= len(deltas):
                return certain
    from scipy.optimize import brentq

    @cache
    def drift(gamma: float) -> float:
        """Return minus the mean of equation 7, relative to the smaller of the two beliefs."""
        side = -1 if gamma > 0 else 1
        return side * (expit(side * (gamma + deltas)).mean() / expit(side * gamma) - 1)

    if drift(_MAX_GAMMA) >= 0 or drift(-_MAX_GAMMA) <= 0:
        return float(drift(_MAX_GAMMA) >= 0)
    return float(expit(brentq(drift, -_MAX_GAMMA, _MAX_GAMMA, xtol=_GAMMA_TOLERANCE)))
