"""The base class of observational data sources, and the dataset that they draw."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import VariableType
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Settings, Values

MIN_ROWS = 20


@dataclass(frozen=True)
class ObservationalDataset:
    """One replicate's data and true graph. A learner sees only `observed`.

    Attributes:
        rows: [samples, nodes].
        columns: The column of `observed` that holds each node.
        weights: The edges' coefficients, if the mechanisms are linear.
        states: Each node's number of categories, or 0 if it is continuous. None if all are.
    """

    id: str
    names: Sequence[str]
    rows: Floats
    edges: Flags
    columns: Ints
    weights: Floats | None = None
    states: Ints | None = None

    @property
    def observed(self) -> Floats:
        return np.ascontiguousarray(self.rows[:, self.columns.argsort()])


class ObservationalSource(Versioned, ABC):
    """An `scm` of the `observational` task."""

    settings_model: ClassVar[type[Settings]]
    """It must have the fields `variables` and `samples`."""
    variable_types: ClassVar[tuple[VariableType, ...]] = ("continuous",)

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> InputFiles:
        return InputFiles()

    @classmethod
    def cost(cls, settings: Values) -> Cost:
        """The cost of drawing one dataset."""
        return Cost(seconds=1e-3)

    @classmethod
    @abstractmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        """The replicate's rows and true graph."""
