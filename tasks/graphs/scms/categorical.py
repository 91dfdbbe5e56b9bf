"""These mechanisms are tables whose rows are drawn from a Dirichlet distribution."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import softmax

from metatransfer.tasks.common.dags.families import FAMILIES
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.graphs.scms.discrete import (
    GeneratedGraph,
    GeneratedGraphSettings,
    Mechanism,
    row_numbers,
)
from metatransfer.tasks.kernels.cpu.draws.dirichlet import fill_log_gamma

MAX_TABLE = 10**9
_HASH_RADIX = 0x1E3779B97F4A7C15
"""The radix is odd, so that row numbers that overflow 64 bits still depend on every parent."""


class CategoricalGraphSettings(GeneratedGraphSettings):
    draws_depend_on = ("graph", "variables", "categories", "prior")
    prior: Literal["dense", "sparse"] = Field(
        "dense", description="the rows' Dirichlet concentration: `dense` is 1, and `sparse` 1/N"
    )

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        parents = _max_in_degree(self.graph, self.variables)
        if self.categories ** (parents + 1) > MAX_TABLE:
            raise ValueError(
                f"graph '{self.graph}' with {self.variables} variables gives a node {parents} "
                f"parents, whose table of {self.categories}^{parents + 1} probabilities is too "
                f"large: the limit is {MAX_TABLE:,} (8 GB of memory). Use scm: neural, or fewer "
                "variables or categories"
            )
        return self


@cache
def _max_in_degree(graph: str, variables: int) -> int:
    """Return the largest number of parents in the median graph of a family."""
    drawn = (FAMILIES[graph](variables, (0, seed)) for seed in range(5))
    return int(np.median([edges.sum(axis=0).max() for edges in drawn]))


class CategoricalGraph(GeneratedGraph):
    settings_model = CategoricalGraphSettings
    settings: CategoricalGraphSettings
    rows_at_once = 2**13  # A row of a table is drawn once for all the samples that share it.

    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        is_sparse = self.settings.prior == "sparse" and parent_states
        return dirichlet_table(key, states, 1 / states if is_sparse else 1.0)


def dirichlet_table(key: Key, states: int, concentration: float) -> Mechanism:
    """Make a table whose rows are drawn when they are asked for, and are the same each time."""

    def mechanism(values: Ints) -> Floats:
        numbers = row_numbers(values, [_HASH_RADIX] * values.shape[1])
        rows, inverse = np.unique(numbers, return_inverse=True)
        draws = np.empty((len(rows), states))
        fill_log_gamma(key, concentration, draws, rows)
        return softmax(draws, axis=1)[inverse]

    return mechanism
