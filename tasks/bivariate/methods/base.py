"""The contracts of a method: a score that moves a belief, or a sequential test."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from metatransfer.tasks.bivariate.cpds.base import BatchedCPD
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition
from metatransfer.tasks.kernels.cpu.vectors.simd import WIDTH, padded


@dataclass(frozen=True)
class EpisodeBatch:
    """What a method scores. Each sequence has one entry for each run.

    Attributes:
        samples: Arrays [episodes, 2, T, ...].
        settings: Of those that a method reads, only `inner_lr` differs between the runs.
        references: Fresh observational samples [episodes, 2, k T], if the method asks for any.
    """

    models: Sequence[BatchedCPD]
    samples: Sequence[Array]
    settings: Sequence[Values]
    backend: Backend
    references: Sequence[Array] = ()

    def frozen_log_ratio(self) -> Floats:
        """The frozen log-likelihood of hypothesis 0 minus that of 1: [runs, episodes]."""
        return type(self.models[0]).frozen_log_ratio(self.models, self.samples, self.backend)

    def adapt(self, lr_factor: float = 1.0) -> Floats:
        """The modules' gains [runs, episodes, 2, 2] at `lr_factor` times each run's `inner_lr`."""
        learning_rates = [lr_factor * rate for rate in self.learning_rates]
        inner = InnerLoopSettings.of(self.settings[0])
        return self.models[0].gains(self.models, self.samples, learning_rates, inner, self.backend)

    def online_logits(self) -> Floats:
        """The logits that each categorical sample is scored with: [runs, 2, 2, episodes, T, W]."""
        episodes, _, length = self.samples[0].shape
        width = padded(self.models[0].categories, WIDTH)
        logits = np.zeros((len(self.models), 2, 2, episodes, length, width), np.float32)
        inner = InnerLoopSettings.of(self.settings[0])
        self.models[0].online_logits(
            self.models, self.samples, self.learning_rates, inner, self.backend, logits
        )
        return logits

    @property
    def learning_rates(self) -> list[float]:
        return [InnerLoopSettings.of(values).inner_lr for values in self.settings]


class Evidence(NamedTuple):
    """A method's scores, in nats.

    Attributes:
        delta: [runs, episodes], in favour of variable 0 being the cause.
        gains: [runs, episodes, 2]. Each hypothesis's online minus frozen log-likelihood, for a
            method whose Δ compares those.
    """

    delta: Floats
    gains: Floats | None = None


class BatchedDirectionMethod(Versioned):
    """Turns samples into evidence. It sees models and data, and never the SCM."""

    @classmethod
    def parts(cls, cpd: type[BatchedCPD]) -> list[type[Settings]]:
        """The settings that this method reads, or `SettingError` if it cannot work with `cpd`."""
        return []

    @classmethod
    def pair_parts(cls, pair: Composition) -> Sequence[type[Settings]]:
        """Those settings of the SCM and the CPD that apply under this method."""
        return pair.parts

    @classmethod
    def cost(cls, single: Cost, settings: Values, backend: Backend) -> Cost:
        """This method's cost, from that of one inner loop an episode."""
        return single

    @classmethod
    def references(cls, settings: Values) -> int:
        """How many fresh observational samples it needs with each transfer sample."""
        return 0

    @classmethod
    def uses_gpu(cls, settings: Values) -> bool:
        """Whether most of its work is on the backend's device."""
        return True

    @classmethod
    def is_fused(cls, settings: Values) -> bool:
        """Whether `direction/fused.py` computes it, for tables under SGD on single samples."""
        return False

    @classmethod
    def is_guaranteed(cls, settings: Values) -> bool:
        """Whether the chance of ever deciding wrongly is at most 1 − `threshold`."""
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

    @classmethod
    @abstractmethod
    def e_values(cls, batch: EpisodeBatch) -> list[Floats]:
        """For each run, an episode's e-value so far against each hypothesis: [episodes, 2, steps].

        There is a step for each sample, or a single one for the whole episode.
        """

    @staticmethod
    @abstractmethod
    def level(threshold: float) -> float:
        """The wealth at which a hypothesis is rejected."""

    @staticmethod
    @abstractmethod
    def belief(wealths: Floats, peaks: Floats) -> Floats:
        """A belief that reaches `threshold` as the wealth, or its peak so far, reaches `level`."""

    @staticmethod
    @abstractmethod
    def delta(log_e_values: Floats) -> Floats:
        """Each episode's evidence in nats."""


def evidence_from_gains(frozen_log_ratio: Floats, gains: Floats) -> Evidence:
    """The difference of online log-likelihoods, from the modules' gains [..., 2, 2]."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals = gains[..., 0] + gains[..., 1]
        return Evidence(frozen_log_ratio + (totals[..., 0] - totals[..., 1]), totals)
