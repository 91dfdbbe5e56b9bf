"""Defines the two kinds of method: a score that moves a belief, and a sequential test."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from metatransfer.tasks.bivariate.cpds.base import BatchedCPD, EpisodeBatch
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition


class Evidence(NamedTuple):
    """Holds a method's scores, in nats.

    Attributes:
        delta: [runs, episodes]. The evidence that variable 0 is the cause.
        gains: [runs, episodes, 2]. Each hypothesis's online minus frozen log-likelihood, for a
            method whose Δ compares those.
    """

    delta: Floats
    gains: Floats | None = None


class BatchedDirectionMethod(Versioned):
    """Turns samples into evidence. It sees models and data, and never the SCM."""

    @classmethod
    def parts(cls, cpd: type[BatchedCPD]) -> list[type[Settings]]:
        """Return the settings that this method reads. Raise if it cannot work with `cpd`."""
        return []

    @classmethod
    def pair_parts(cls, pair: Composition) -> Sequence[type[Settings]]:
        """Return the settings of the SCM and the CPD that apply under this method."""
        return pair.parts

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        """Estimate an episode's cost, from the cost of a `single` inner loop."""
        return single

    @classmethod
    def references(cls, settings: Values) -> int:
        """Return the fresh observational samples of an episode. Raise if too few are allowed."""
        return 0

    @classmethod
    def uses_gpu(cls, settings: Values) -> bool:
        """Return whether most of the method's work is on the backend's device."""
        return True

    @classmethod
    def is_fused(cls, settings: Values) -> bool:
        """Return whether `direction.fused` can run the method, for tables under plain SGD."""
        return False

    @classmethod
    def is_guaranteed(cls, settings: Values) -> bool:
        """Return whether the true direction is ever rejected with chance 1 − `threshold` at most.

        That assumes that one variable causes the other, and that they share no hidden cause.
        """
        return False


class ScoreMethod(BatchedDirectionMethod, ABC):
    """Gives each episode a score Δ, which moves a belief as in Algorithm 1."""

    @classmethod
    @abstractmethod
    def evidence(cls, batch: EpisodeBatch) -> Evidence:
        """Score every episode of every run."""


class SequentialTest(BatchedDirectionMethod, ABC):
    """Bets on e-values against each hypothesis, and decides once one is rejected.

    In `belief` and `delta`, arrays are [episodes, 2], and the results are in favour of the
    hypothesis that comes first.
    """

    stakes: ClassVar[tuple[float, ...]]
    """The wealth is split evenly between bettors who stake these shares on each episode."""
    rejection_is_final: ClassVar[bool] = False
    """If so, a run that rejects both hypotheses gives no direction. Else the first one counts."""

    @classmethod
    @abstractmethod
    def e_values(cls, batch: EpisodeBatch) -> list[Floats]:
        """Return each run's running e-values against each hypothesis: [episodes, 2, steps].

        There is a step for each sample, or a single one for the whole episode.
        """

    @staticmethod
    @abstractmethod
    def level(threshold: float) -> float:
        """Return the wealth at which a hypothesis is rejected."""

    @staticmethod
    @abstractmethod
    def belief(wealths: Floats, peaks: Floats) -> Floats:
        """Return a belief that reaches `threshold` as the wealth, or its peak, reaches `level`."""

    @staticmethod
    @abstractmethod
    def delta(log_e_values: Floats) -> Floats:
        """Return each episode's evidence, in nats."""


def evidence_from_gains(frozen_log_ratio: Floats, gains: Floats) -> Evidence:
    """Return the difference of the online log-likelihoods, from the modules' gains [..., 2, 2]."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals = gains[..., 0] + gains[..., 1]
        return Evidence(frozen_log_ratio + (totals[..., 0] - totals[..., 1]), totals)
