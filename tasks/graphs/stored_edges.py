"""A run's graph and beliefs are read back here from its rows in the table `edges`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.graph_data import EdgeBeliefs
from metatransfer.tasks.core.registry import GRAPH_LEARNERS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import Columns

_WITH_WEIGHTS = ("notears", "gran_dag", "dag_gnn", "cam", "gsf", "sort_regress")
_WITH_CLASSES = ("gsf",)
"""These say what the built-in learners returned, for runs that were stored without that."""
_VARIATIONS = 8


class StoredEdges:
    """This holds one run's rows of `edges`, and gives their columns as matrices [d, d].

    A run from version 0.1 has no `is_cpdag`, and only one of `belief` and `weight`.
    """

    def __init__(self, row: Values, columns: Columns, names: Sequence[str] = ()) -> None:
        """Take the run's `row` of `runs`. Without `names`, the variables come in any order."""
        self._row, self._columns, self._size = row, columns, int(row["variables"] or 0)
        self._is_builtin = row["method"] in GRAPH_LEARNERS.paths
        ends = [list(columns.get(end, np.empty(0))) for end in ("source", "target")]
        index = {name: i for i, name in enumerate(names or dict.fromkeys(ends[0] + ends[1]))}
        self._pairs = tuple(np.fromiter(map(index.__getitem__, end), int) for end in ends)

    def matrix(self, column: str) -> Floats:
        """Return a column, with 0 for the pairs that are not listed, and NaN if it is null."""
        matrix = np.zeros((self._size, self._size))
        matrix[self._pairs] = self._columns.get(column, np.nan)
        return matrix

    def is_cpdag(self, graph: Flags) -> bool | None:
        """Tell whether the learnt `graph` is an equivalence class, or give None if unknown."""
        if (stored := self._row.get("is_cpdag")) is not None:
            return bool(stored)
        if self._is_builtin:
            return self._row["method"] in _WITH_CLASSES
        if self._row["cycles"]:  # A class keeps all its edges.
            return False
        return True if (graph & graph.T).any() else None

    def beliefs(self) -> tuple[EdgeBeliefs, list[str]]:
        """Return the beliefs, and the names of their attributes that could only be guessed."""
        probability, weights = self.matrix("belief"), self.matrix("weight")
        has_no_weights = self._is_builtin and self._row["method"] not in _WITH_WEIGHTS
        guessed: list[str] = []
        if np.isnan(weights).any():
            weights, guessed = probability.copy(), [] if has_no_weights else ["weights"]
        elif np.isnan(probability).any():
            probability, guessed = self._infer_probability(weights, has_no_weights)
        is_cpdag = self.is_cpdag(probability > 0.5)
        guessed += ["is_cpdag"] if is_cpdag is None else []
        return EdgeBeliefs(probability, weights, bool(is_cpdag)), guessed

    def _infer_probability(self, weights: Floats, has_no_weights: bool) -> tuple[Floats, list[str]]:
        """Infer it from `weight`, which holds it if there were no weights, and `learnt_edge`."""
        kept = self.matrix("learnt_edge")
        if has_no_weights or (np.array_equal(weights, kept) and not self._row["cycles"]):
            return weights.copy(), []
        if self._row["cycles"]:
            return kept, ["graph"]
        return kept, [] if self._is_builtin else ["probability"]


def vary_beliefs(beliefs: EdgeBeliefs, names: Collection[str]) -> Iterator[EdgeBeliefs]:
    """Yield the beliefs with other values of some attributes, to see if a measure reads those."""
    size, random = len(beliefs.probability), np.random.default_rng(0)
    for number in range(_VARIATIONS):
        noise = random.random((size, size)) * ~np.eye(size, dtype=bool)
        others: dict[str, Any] = {
            "probability": (beliefs.graph + noise) / 2,
            "weights": noise * random.choice([-10, 10], noise.shape),
            "is_cpdag": bool(number % 2),
        }
        yield replace(beliefs, **{name: others[name] for name in names})
