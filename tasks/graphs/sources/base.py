"""A source draws the datasets of the task `observational`. Any graph SCM can serve as one."""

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
    """This holds one replicate's data and true graph. A learner sees only `observed`.

    Attributes:
        rows: The values [samples, nodes], in the order of `names` and `edges`.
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
    """A subclass is an `scm` of the task `observational`, which calls `load` and then `draw`."""

    settings_model: ClassVar[type[Settings]]
    """The settings must include `variables` and `samples`."""
    variable_types: ClassVar[tuple[VariableType, ...]] = ("continuous",)

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> InputFiles:
        return InputFiles()

    @classmethod
    def cost(cls, settings: Values) -> Cost:
        """Return the cost of drawing one dataset."""
        return Cost(seconds=1e-3)

    @classmethod
    @abstractmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        """Return the replicate's rows and its true graph."""

    @classmethod
    def draw_graph(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        """Return the replicate for its graph alone, with few rows if that saves time."""
        return cls.draw({**settings, "samples": MIN_ROWS}, replicate_id, contents)


class SampleSettings(Settings):
    samples: int = Field(1000, ge=MIN_ROWS, le=1_000_000, description="the number of rows")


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

    @classmethod
    def draw_graph(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> ObservationalDataset:
        """Draw all rows, since a user's SCM may read `samples`."""
        return cls.draw(settings, replicate_id, contents)


@cache
def source_of(scm_class: type[BatchedGraphSCM]) -> type[ObservationalSource]:
    """Make the source whose rows are the observational samples of an SCM of the task `graph`."""
    attributes = {
        "scm_class": scm_class,
        "settings_model": type("Settings", (SampleSettings, scm_class.settings_model), {}),
        "variable_types": scm_class.variable_types,
    }
    return type(scm_class.__name__, (SampledSource,), attributes)
