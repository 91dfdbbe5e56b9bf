"""The base class of data sources with several environments, and the dataset that they draw."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Settings, Values

Domain = Literal["numbers", "images"]
Shape = tuple[int, int, int]
"""A shape counts the training environments, the rows in each, and the features."""


class Labelled(NamedTuple):
    """Labelled rows have features `x` [..., rows, features] and targets `y` [..., rows]."""

    x: Floats
    y: Floats


@dataclass(frozen=True)
class InvarianceDataset:
    """A dataset holds one replicate's rows. A method sees `training`, and `test`'s features.

    Attributes:
        training, validation: Separate rows of the same environments, along the first axis.
        causal_features: Maps all features to those that an oracle sees.
        weights: The target's true coefficients, if it is linear in features [rows, d] @ `unmixing`.
    """

    id: str
    training: Labelled
    validation: Labelled
    test: Labelled
    causal_features: Callable[[Floats], Floats]
    names: Sequence[str] = ()
    weights: Floats | None = None
    unmixing: Floats | None = None


class EnvironmentSource(Versioned, ABC):
    """A source draws the environments of the task `invariance`. The setting `scm` chooses one."""

    settings_model: ClassVar[type[Settings]]
    domain: ClassVar[Domain] = "numbers"

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> InputFiles:
        return InputFiles()

    @classmethod
    @abstractmethod
    def shape(cls, settings: Values) -> Shape:
        """Return the shape of the training features."""

    @classmethod
    @abstractmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> InvarianceDataset:
        """Draw the replicate's training, validation and test rows."""
