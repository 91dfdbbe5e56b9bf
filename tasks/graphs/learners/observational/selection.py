"""Choosing the variables that may be each node's parents, before a graph is learnt."""

from typing import Literal

import numpy as np
from pydantic import Field

from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Settings
from metatransfer.tasks.graphs.learners.observational.additive import AdditiveModel
from metatransfer.tasks.graphs.learners.observational.base import RunRows

_AUTO_MIN_VARIABLES = 50
_MIN_IMPORTANCE = 0.75
_ROUNDS, _LEARNING_RATE = 100, 0.1
_MIN_SHARE, _MAX_CHOSEN = 0.02, 10


class PreselectionSettings(Settings):
    preselection: Literal["auto", "always", "never"] = Field(
        "auto",
        description="whether each node's candidate parents are chosen first; `auto` does so "
        "from 50 variables on",
    )

    def preselects(self, variables: int) -> bool:
        if self.preselection == "auto":
            return variables >= _AUTO_MIN_VARIABLES
        return self.preselection == "always"


def select_by_trees(observations: RunRows, trees: int) -> Flags:
    """Allow [parent, child] where its importance in extra-trees is not far below the mean."""
    from sklearn.ensemble import ExtraTreesRegressor

    values, random = observations
    size = values.shape[1]
    allowed = np.zeros((size, size), bool)
    for child in range(size):
        heartbeat()
        others = np.arange(size) != child
        forest = ExtraTreesRegressor(trees, random_state=random.integers(2**31))
        importances = forest.fit(values[:, others], values[:, child]).feature_importances_
        allowed[others, child] = importances >= _MIN_IMPORTANCE * importances.sum() / size
    return allowed


def select_by_boosting(model: AdditiveModel) -> Flags:
    """Allow [parent, child] where boosting, with one spline in each round, picks it most often."""
    size = len(model.total_squares)
    cross, picks = model.cross.copy(), np.zeros((size, size))
    for _ in range(_ROUNDS):
        gains = (cross**2).reshape(size, model.width, size).sum(axis=1)
        np.fill_diagonal(gains, -1)
        for child, parent in enumerate(gains.argmax(axis=0)):
            terms = model.term_indices([parent])
            cross[:, child] -= _LEARNING_RATE * model.gram[:, terms] @ cross[terms, child]
            picks[parent, child] += 1
    ranks = (-picks).argsort(axis=0, stable=True).argsort(axis=0)
    return (picks > _MIN_SHARE * _ROUNDS) & (ranks < _MAX_CHOSEN)
