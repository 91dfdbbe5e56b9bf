"""Defines what follows a group of runs from their evidence to their decisions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from metatransfer.schema import Value
from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.settings import Settings
from metatransfer.tasks.core.task import Status

CONVERGENCE_TIMES = ("episodes_to_converge", "samples_to_converge")
"""A tuning run with one of these as its objective ends once it is decided."""


class DecisionSettings(Settings):
    """Sets a run's budget, when it has decided, and what is kept of it."""

    episodes: int = Field(1000, ge=1, le=1_000_000_000, description="a run's budget, in episodes")
    threshold: float = Field(
        0.95, gt=0.5, lt=1, description="the belief that [decides](method.md#outcomes) a run"
    )
    trace_every: int = Field(
        1, ge=0, le=1_000_000_000, description="keeps episodes k, 2k, ... in `traces`; 0 keeps none"
    )


class Tracker(ABC):
    """Holds the state of a group of runs. `causes` only orient the results towards the truth."""

    def __init__(self, settings: Sequence[DecisionSettings], causes: Sequence[int]) -> None:
        self._strides = np.array([run.trace_every for run in settings])
        self._causes = np.array(causes)
        self._traces: list[list[tuple[Floats, Floats]]] = [[] for _ in settings]
        self._episodes_done = 0

    @property
    @abstractmethod
    def decided(self) -> Flags:
        """Return whether each run has its final status."""

    @property
    @abstractmethod
    def rules(self) -> Floats:
        """Return the outer loop's settings as a GPU's kernel takes them: [runs, settings]."""

    def episodes_needed(self, budget: int) -> int:
        """Return how many of the first episodes the results need in full, and not as a summary."""
        return budget

    @abstractmethod
    def advance(self, runs: Ints, batch: EpisodeBatch) -> None:
        """Take in the next episodes. A run that is left out once is left out from then on."""

    @abstractmethod
    def results(
        self, lengths: Ints, objectives: Sequence[str | None]
    ) -> list[tuple[Status, dict[str, Value]]]:
        """Return each run's status and measures. `lengths` are the samples in its episodes."""

    def samples_used(self, run: int) -> int | None:
        """Return the transfer samples after which a run needed no more references, or None."""
        return None

    def trace(self, run: int) -> dict[str, np.ndarray]:
        """Return the belief in the truth and Δ in its favour, at every `trace_every`-th episode."""
        parts = self._traces[run] or [(np.empty(0), np.empty(0))]
        beliefs, deltas = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        stride = self._strides[run]
        episodes = np.arange(stride, (len(beliefs) + 1) * stride, stride)
        return {"episode": episodes, "belief": beliefs, "delta": deltas}

    def _traced_episodes(self, run: int) -> slice:
        """Return which of the next episodes a traced run keeps."""
        stride = int(self._strides[run])
        return slice((-self._episodes_done - 1) % stride, None, stride)


def delta_columns(mean: Floats, std: Floats, lengths: Ints | int) -> dict[str, Floats]:
    """Return the measures that follow from the mean and standard deviation of each run's Δ."""
    return {
        "mean_delta": mean,
        "delta_std": std,
        "evidence_per_sample": mean / lengths,
        "signal_to_noise": np.where(std < np.inf, mean / std / np.sqrt(lengths), np.nan),
    }


def as_rows(columns: Mapping[str, Floats]) -> list[dict[str, Value]]:
    """Turn columns into each run's measures, with None for values that are not finite."""
    values = ([x if math.isfinite(x) else None for x in c.tolist()] for c in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
