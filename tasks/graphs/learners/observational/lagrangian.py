"""An augmented Lagrangian enforces the acyclicity constraint h = 0 on a batch of problems."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.heartbeat import heartbeat

TOLERANCE = 1e-8
_SQUARINGS = 8
Solution = TypeVar("Solution")


def acyclicity(strengths: Any) -> tuple[Any, Any]:
    """Return h = tr exp(A) − d and its gradient off the diagonal, for arrays [..., d, d].

    A, in NumPy or PyTorch, must not be negative. The identity is left out of the series, so that no
    term cancels and a tiny h keeps its digits.
    """
    scaled = strengths * 2.0**-_SQUARINGS
    series = scaled + scaled @ (scaled / 2 + scaled @ (scaled / 6))
    for _ in range(_SQUARINGS):
        series = series @ series + series + series
    return series.diagonal(0, -2, -1).sum(-1), series.mT


class SubproblemState(NamedTuple):
    """Each problem reports h, whether its subproblem ended, and whether to accept it at any h."""

    h: Floats
    ended: Flags
    forced: Flags | bool = False


class BatchedProblem(ABC, Generic[Solution]):
    """The problems are independent, and each minimises loss + multiplier · h + penalty · h² / 2."""

    @abstractmethod
    def advance(self, penalty: Floats, multiplier: Floats) -> SubproblemState:
        """Take some steps on the current subproblems. Both arguments have the shape [batch]."""

    @abstractmethod
    def solution(self, index: int) -> Solution:
        """Return the current solution of one problem."""

    @abstractmethod
    def keep(self, indices: list[int]) -> None:
        """Keep only these problems in the batch."""


@dataclass(frozen=True)
class PenaltySchedule:
    """The penalty grows tenfold after a subproblem that leaves over `shrink` times the last h.

    Attributes:
        retries: Whether such a subproblem is then solved again, before the multiplier moves.
        max_advances: The limit on calls of `advance`.
        max_rounds: The limit on updates of the multiplier.
    """

    first_penalty: float
    max_penalty: float
    shrink: float
    retries: bool
    max_advances: int = 10**9
    max_rounds: int = 100


def solve(batch: BatchedProblem[Solution], count: int, schedule: PenaltySchedule) -> list[Solution]:
    """Solve `count` problems. Each moves through the schedule alone, and leaves when it is done."""
    solutions: dict[int, Solution] = {}
    active = np.arange(count)
    penalty, multiplier = np.full(count, schedule.first_penalty), np.zeros(count)
    last_h = np.full(count, np.inf)
    rounds = np.zeros(count)
    for advances in range(1, schedule.max_advances + 1):
        heartbeat()
        h, ended, forced = batch.advance(penalty, multiplier)
        stalled = ended & (h > schedule.shrink * last_h) & np.logical_not(forced)
        accepted = ended & ~(stalled & schedule.retries)
        multiplier = multiplier + np.where(accepted, penalty * h, 0)
        penalty = penalty * np.where(stalled, 10, 1)
        last_h = np.where(accepted, h, last_h)
        rounds = rounds + accepted
        running = ~(ended & (h <= TOLERANCE)) & np.isfinite(h) & (advances < schedule.max_advances)
        running &= (penalty < schedule.max_penalty) & (rounds < schedule.max_rounds)
        for index in np.flatnonzero(~running).tolist():
            solutions[int(active[index])] = batch.solution(index)
        if not running.any():
            break
        if not running.all():
            batch.keep(np.flatnonzero(running).tolist())
            active, rounds, last_h = active[running], rounds[running], last_h[running]
            penalty, multiplier = penalty[running], multiplier[running]
    return [solutions[index] for index in range(count)]
