"""The base class of observational data sources, and the dataset that they draw."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from pydantic import Field

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import VariableType
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM

MIN_ROWS = 20


@dataclass(frozen=True)
class ObservationalDataset:
    """One replicate's data and true graph. A learner sees only `observed`.

    Attributes:
        rows: [samples, nodes].
        columns: The column of `observed` that holds each node.
        weights: The edges' coefficients, if the mechanisms are linear.
        categories: Each node's number of categories. None if all nodes are continuous.
    """

    id: str
    names: Sequence[str]
    rows: Floats
    edges: Flags
    columns: Ints
    weights: Floats | None = None
    categories: Ints | None = None

    @property
    def states(self) -> Ints:
        """Return each node's number of categories, or 0 if it is continuous."""
        return np.zeros(len(self.names), int) if self.categories is None else self.categories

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


class SampleSettings(Settings):
    samples: int = Field(
        1000, ge=MIN_ROWS, le=1_000_000, description="rows; for `file`, read from it"
    )


class SampledSource(ObservationalSource):
    scm_class: ClassVar[type[BatchedGraphSCM]]

    @classmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        scm = cls.scm_class(settings, replicate_id, contents)
        order = scm.columns
        rows = scm.observe(SampleSettings.of(settings).samples)[:, order]
        names = [node.name for node in scm.nodes]
        edges = scm.edges[np.ix_(order, order)]
        return ObservationalDataset(scm.id, names, rows, edges, order, categories=scm.states[order])


@cache
def source_of(scm_class: type[BatchedGraphSCM]) -> type[ObservationalSource]:
    attributes = {
        "scm_class": scm_class,
        "settings_model": type("Settings", (SampleSettings, scm_class.settings_model), {}),
        "variable_types": scm_class.variable_types,
    }
    return type(scm_class.__name__, (SampledSource,), attributes)
