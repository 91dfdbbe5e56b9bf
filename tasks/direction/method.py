"""The contract of a method: a score for the direction, from one episode's samples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from tasks.backend import Array, Backend, Floats
from tasks.cpds.base import CPD
from tasks.settings import Settings, Values


class Method(ABC):
    """Turns samples into evidence. It sees models and data, and never the SCM."""

    passes: ClassVar[float] = 1
    """How many inner loops an episode costs."""

    @classmethod
    @abstractmethod
    def parts(cls, cpd: type[CPD]) -> list[type[Settings]]:
        """The settings that this method reads, or `SettingError` if it cannot work with `cpd`."""

    @classmethod
    @abstractmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Floats:
        """Δ in favour of variable 0 being the cause, in nats: [models, episodes].

        There is one entry of `samples` and of `settings` for each model. Of the settings that a
        method reads, only `inner_lr` differs between them.
        """
