"""Observational rows from an SCM of the task `graph`."""

from functools import cache
from typing import ClassVar

import numpy as np
from pydantic import Field

from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.graphs.sources.base import (
    MIN_ROWS,
    ObservationalDataset,
    ObservationalSource,
)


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
        return ObservationalDataset(scm.id, names, rows, edges, order, states=scm.states[order])


@cache
def source_of(scm_class: type[BatchedGraphSCM]) -> type[ObservationalSource]:
    attributes = {
        "scm_class": scm_class,
        "settings_model": type("Settings", (SampleSettings, scm_class.settings_model), {}),
        "variable_types": scm_class.variable_types,
    }
    return type(scm_class.__name__, (SampledSource,), attributes)
