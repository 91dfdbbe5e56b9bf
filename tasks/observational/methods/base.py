"""The contract of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tasks.backend import Backend, Flags, Floats
from tasks.pulse import beat
from tasks.settings import Settings, Values


class Rows(NamedTuple):
    """All that a learner gets: values [samples, variables], and a generator of its own."""

    values: Floats
    random: np.random.Generator


@dataclass(frozen=True)
class Learnt:
    """A learnt graph.

    Attributes:
        weights: The method's own strength of each edge, also of those that it did not keep.
        is_class: Whether this is an equivalence class, with both directions where either will do.
    """

    edges: Flags
    weights: Floats
    is_class: bool = False


class Forecast(NamedTuple):
    """The seconds and bytes of a run, and the seconds of a group of any size."""

    seconds: float
    memory: int = 0
    overhead: float = 0.0


class Learner(ABC):
    settings_model: ClassVar[type[Settings]] = Settings

    @classmethod
    def forecast(cls, settings: Values, samples: int, variables: int) -> Forecast:
        return Forecast(1e-2)

    @classmethod
    @abstractmethod
    def learn_all(cls, data: Sequence[Rows], settings: Values, backend: Backend) -> list[Learnt]:
        """A graph for each replicate. None may affect another."""


class OneByOne(Learner):
    """A learner that works on the CPU, on one replicate at a time."""

    @classmethod
    @abstractmethod
    def learn(cls, rows: Rows, settings: Values) -> Learnt:
        """The graph of one replicate."""

    @classmethod
    def learn_all(cls, data: Sequence[Rows], settings: Values, backend: Backend) -> list[Learnt]:
        found = []
        for rows in data:
            beat()
            found.append(cls.learn(rows, settings))
        return found
