"""The adapter from a user's `metatransfer.GraphLearner` to `BatchedGraphLearner`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import ClassVar

import numpy as np

from metatransfer.tasks.core import public
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.base import SequentialLearner
from metatransfer.tasks.plugins.declarations import refuse_truth, require_option, variable_types_of

_TRUTH = ("scm", "graph", "network", "reference")
_ROUNDING = 1e-6
"""How far a probability may be outside [0, 1]."""


class GraphLearnerAdapter(SequentialLearner):
    """Gives the user's class copies of the data, and checks and copies what it returns."""

    setting = "method"
    user_class: ClassVar[type[public.GraphLearner]]

    @staticmethod
    def declarations(user_class: type[public.GraphLearner]) -> dict[str, object]:
        require_option(user_class, "interventions", "ignored", "optional", "required")
        require_option(user_class, "needs_targets", True, False)
        refuse_truth(user_class, _TRUTH)
        variable_types = variable_types_of(user_class)
        return SequentialLearner.declarations(user_class) | {"variable_types": variable_types}

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        """Guess a run's cost, which serves until some runs have been timed."""
        seconds = 0.01 * variables**2 + 1e-6 * rows * variables
        return Cost(seconds=seconds, memory=2**22 + 32 * rows * variables)

    def fit(self, data: Sequence[Data]) -> None:
        self._targets_shape = data[0].targets.shape
        super().fit(deepcopy(data))

    def update(self, episode: int, data: Sequence[Data]) -> None:
        self._targets_shape = data[0].targets.shape
        super().update(episode, deepcopy(data))

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        return [self._check_beliefs(beliefs) for beliefs in super().edge_beliefs()]

    def propose_targets(self, episode: int) -> Sequence[int | None]:
        proposals, size = super().propose_targets(episode), self._targets_shape[1]
        for proposal in proposals:
            is_column = isinstance(proposal, int | np.integer) and 0 <= proposal < size
            if proposal is not None and not is_column:
                raise ValueError(
                    f"{type(self).__name__}.propose_target must return None or an integer from 0 "
                    f"to {size - 1}, and it returned {proposal!r:.100}."
                )
        return proposals

    def _check_beliefs(self, beliefs: object) -> EdgeBeliefs:
        """Check the beliefs, and copy them into arrays of floats with an empty diagonal."""
        if not isinstance(beliefs, EdgeBeliefs):
            raise TypeError(
                f"{type(self).__name__}.edge_beliefs must return a metatransfer.EdgeBeliefs, and "
                f"it returned {beliefs!r:.100}."
            )
        size = self._targets_shape[1]
        arrays: dict[str, Floats] = {}
        for name in ("probability", "weights", "adjacency", "targets", "confounded"):
            if name == "probability" or getattr(beliefs, name) is not None:
                shape = self._targets_shape if name == "targets" else (size, size)
                arrays[name] = self._array(name, getattr(beliefs, name), shape)
        return EdgeBeliefs(is_cpdag=bool(beliefs.is_cpdag), **arrays)

    def _array(self, name: str, given: object, shape: tuple[int, ...]) -> Floats:
        array, what = np.asarray(given, float).copy(), f"The {name} of {type(self).__name__}"
        if array.shape != shape:
            raise ValueError(f"{what} must have the shape {shape}, not {array.shape}.")
        if name != "targets":
            np.fill_diagonal(array, 0)
        if name == "weights":
            return array
        array[np.isinf(array)] = np.nan  # Either makes the run diverge.
        if (abs(array - 0.5) > 0.5 + _ROUNDING).any():
            raise ValueError(
                f"{what} must be from 0 to 1, and it runs from {np.nanmin(array):g} to "
                f"{np.nanmax(array):g}. Strengths on another scale go into `weights`."
            )
        return array.clip(0, 1)
