"""The contract of a method: a score for the direction, from one episode's samples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tasks.backend import Array, Backend, Floats
from tasks.cpds.base import CPD, InnerLoop
from tasks.effort import Effort
from tasks.settings import Settings, Values


class Evidence(NamedTuple):
    """What episodes say, in nats.

    Attributes:
        delta: [models, episodes], in favour of variable 0 being the cause.
        gains: [models, episodes, 2]. Each hypothesis's online minus frozen log-likelihood, for a
            method whose Δ compares those.
    """

    delta: Floats
    gains: Floats | None = None


class Method(ABC):
    """Turns samples into evidence. It sees models and data, and never the SCM."""

    @classmethod
    def parts(cls, cpd: type[CPD]) -> list[type[Settings]]:
        """The settings that this method reads, or `SettingError` if it cannot work with `cpd`."""
        return []

    @classmethod
    def effort(cls, single: Effort, settings: Values) -> Effort:
        """This method's effort, from that of one inner loop an episode."""
        return single

    @classmethod
    @abstractmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Evidence:
        """Score episodes.

        There is one entry of `samples` and of `settings` for each model. Of the settings that a
        method reads, only `inner_lr` differs between them.
        """


def adapt(
    models: Sequence[CPD],
    samples: Sequence[Array],
    settings: Sequence[Values],
    backend: Backend,
    factor: float = 1.0,
) -> Floats:
    """The modules' gains [models, episodes, 2, 2] at `factor` times each run's rate."""
    inner = [InnerLoop.of(values) for values in settings]
    rates = [factor * loop.inner_lr for loop in inner]
    return type(models[0]).gains(models, samples, rates, inner[0], backend)


def compare(head_start: Floats, gains: Floats) -> Evidence:
    """The difference of online log-likelihoods, from the modules' gains [..., 2, 2]."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals = gains[..., 0] + gains[..., 1]
        return Evidence(head_start + (totals[..., 0] - totals[..., 1]), totals)
