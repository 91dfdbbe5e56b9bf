"""What a graph learner is given, and what it returns. These types are public."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.core.backend import Flags, Floats, Ints

VariableType = Literal["continuous", "categorical"]


@dataclass(frozen=True, eq=False)
class Data:
    """Rows of d variables, each from one environment.

    Attributes:
        values: [rows, d]. A category is a number from 0. Float64, or integers if every variable
            is categorical.
        states: [d]. Each variable's number of categories, or 0 if it is continuous.
        environment: [rows]. Each row's environment, in any order. In the data of `fit`, 0 is the
            observational one, or the baseline of `discover`.
        targets: [environments, d]. True where an environment is known to intervene on a variable.
        has_all_targets: Whether no other variable is intervened on.
        required, forbidden: [d, d] or None. The edges that the user of `discover` knows to be
            there, and not to be. A learner may ignore them.
    """

    values: NDArray[Any]
    states: Ints
    environment: Ints
    targets: Flags
    has_all_targets: bool = False
    required: Flags | None = None
    forbidden: Flags | None = None

    def by_environment(self) -> list[NDArray[Any]]:
        """Return the rows of each environment, in the order of `targets`."""
        sizes = np.bincount(self.environment, minlength=len(self.targets))
        return np.split(self.values[self.environment.argsort(stable=True)], sizes.cumsum()[:-1])


@dataclass(frozen=True, eq=False)
class EdgeBeliefs:
    """What a learner believes. Entry [i, j] of a matrix [d, d] is about the edge from i to j.

    Attributes:
        probability: [d, d], from 0 to 1, or true and false. The graph is `probability > 0.5`.
        weights: [d, d]. Each edge's strength on the learner's own scale, also if it was dropped.
        is_cpdag: Whether the graph is an equivalence class, whose undirected edges go both ways.
        adjacency: [d, d]. The probability of an edge either way.
        targets: The probability that each environment changes each variable's mechanism, in the
            shape of the `targets` of the data that the learner was last given.
        confounded: [d, d]. The probability that a pair has a hidden common cause, and no edge.
    """

    probability: NDArray[Any]
    weights: Floats | None = None
    is_cpdag: bool = False
    adjacency: Floats | None = None
    targets: Floats | None = None
    confounded: Floats | None = None

    @property
    def graph(self) -> Flags:
        return self.probability > 0.5


@dataclass(frozen=True, eq=False)
class Problem:
    """What a run was given, the right answer, and its own. All have the learner's order of columns.

    Attributes:
        data: The rows that the learner saw.
        truth: [d, d]. True at [i, j] if the true graph has the edge from i to j.
        beliefs: The learner's last `probability`, `weights` and `is_cpdag`. If it gave no
            weights, they are the probabilities. None if the run failed, timed out or diverged.
        names: Each column's name in the table `edges`.
    """

    data: Data
    truth: Flags
    beliefs: EdgeBeliefs | None
    names: tuple[str, ...]


def single_environment(values: NDArray[Any], states: Ints, targets: Flags | None) -> Data:
    """Make `Data` of rows from one environment. `targets` are [d], or None if they are unknown."""
    flags = np.zeros(len(states), bool) if targets is None else targets
    return Data(values, states, np.zeros(len(values), int), flags[None], targets is not None)
