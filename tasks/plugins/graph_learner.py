"""The adapter from a user's `metatransfer.GraphLearner` to `BatchedGraphLearner`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import ClassVar

import numpy as np

from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.reporting import current_curve
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.base import SequentialLearner
from metatransfer.tasks.plugins.declarations import variable_types_of
from metatransfer.tasks.plugins.returns import as_floats, wrong_return

_ROUNDING = 1e-6
"""How far a probability may be outside [0, 1]."""


class GraphLearnerAdapter(SequentialLearner):
    """Gives the user's class copies of the data, and checks and copies what it returns."""

    setting = "method"
    user_class: ClassVar[type[public.GraphLearner]]

    @staticmethod
    def declarations(user_class: type[public.GraphLearner]) -> dict[str, object]:
        variable_types = variable_types_of(user_class)
        return SequentialLearner.declarations(user_class) | {"variable_types": variable_types}

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        """Guess a run's cost, which serves until some runs have been timed."""
        seconds = 0.01 * variables**2 + 1e-6 * rows * variables
        return Cost(seconds=seconds, memory=2**22 + 32 * rows * variables)

    def fit(self, data: Sequence[Data]) -> None:
        self._targets_shape = data[0].targets.shape
        if self.run_settings[0].get("task") == "graph":  # Its first environment is no episode.
            current_curve().restart_steps(len(data[0].targets) - 1)
        super().fit(deepcopy(data))

    def update(self, episode: int, data: Sequence[Data]) -> None:
        self._targets_shape = data[0].targets.shape
        current_curve().restart_steps(episode + 1)
        super().update(episode, deepcopy(data))

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        return [self._check_beliefs(beliefs) for beliefs in super().edge_beliefs()]

    def propose_targets(self, episode: int) -> Sequence[int | None]:
        return [self._check_target(target) for target in super().propose_targets(episode)]

    def _check_target(self, target: object) -> int | None:
        if target is None:
            return None
        method, size = f"{type(self).__name__}.propose_target", self._targets_shape[1]
        expected = f"None or an integer from 0 to {size - 1}"
        column = float(as_floats(target, (), method, expected))
        if column not in range(size):
            raise wrong_return(method, expected, int(column) if column.is_integer() else column)
        return int(column)

    def _check_beliefs(self, beliefs: object) -> EdgeBeliefs:
        """Check the beliefs, and copy them into arrays of floats with an empty diagonal."""
        method = f"{type(self).__name__}.edge_beliefs"
        if not isinstance(beliefs, EdgeBeliefs):
            raise wrong_return(method, "a metatransfer.EdgeBeliefs(matrix)", beliefs)
        size = self._targets_shape[1]
        arrays: dict[str, Floats] = {}
        for name in ("probability", "weights", "adjacency", "targets", "confounded"):
            if name == "probability" or getattr(beliefs, name) is not None:
                shape = self._targets_shape if name == "targets" else (size, size)
                arrays[name] = _check_matrix(getattr(beliefs, name), shape, method, name)
        if np.ndim(beliefs.is_cpdag):
            raise wrong_return(method, "True or False as `is_cpdag`", beliefs.is_cpdag)
        return EdgeBeliefs(is_cpdag=bool(beliefs.is_cpdag), **arrays)


def _check_matrix(given: object, shape: tuple[int, ...], method: str, name: str) -> Floats:
    array = as_floats(given, shape, method, f"a matrix of the shape {shape} as `{name}`")
    if name != "targets":
        np.fill_diagonal(array, 0)
    if name == "weights":
        return array
    array[np.isinf(array)] = np.nan  # Either makes the run diverge.
    if (outside := array[abs(array - 0.5) > 0.5 + _ROUNDING]).size:
        hint = "Strengths on another scale go into `weights`."
        raise wrong_return(method, f"numbers from 0 to 1 as `{name}`", float(outside[0]), hint)
    return array.clip(0, 1)
