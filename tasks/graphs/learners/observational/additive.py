"""CAM and GraN-DAG preselect and prune parents here, mostly by additive regression on B-splines."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.interpolate import BSpline
from scipy.linalg import cho_factor, cho_solve
from scipy.special import fdtrc

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Settings

_MIN_BASIS_SIZE = 4
_RIDGE = 1e-9
_AUTO_MIN_VARIABLES = 50
_MIN_IMPORTANCE = 0.75
"""A candidate needs this share of the mean importance, as in the code of GraN-DAG."""
_MIN_SHARE, _MAX_CHOSEN = 0.02, 10
"""Boosting keeps at most 10 variables, each picked in over 2% of the rounds, as CAM's code does."""
_ROUNDS, _LEARNING_RATE = 100, 0.1
"""The number of rounds of boosting, and its rate, were chosen by hand."""


class ParentSettings(Settings):
    preselection: Literal["auto", "always", "never"] = Field(
        "auto", description="whether candidate parents are chosen first; `auto` from 50 variables"
    )
    basis_size: int = Field(
        10, ge=_MIN_BASIS_SIZE, le=100, description="B-splines for each parent in a regression"
    )
    pruning_level: float = Field(
        0.001, gt=0, le=1, description="the p-value below which a parent is kept; 1 keeps all"
    )

    def preselects(self, variables: int) -> bool:
        if self.preselection == "auto":
            return variables >= _AUTO_MIN_VARIABLES
        return self.preselection == "always"


def basis(column: Floats, size: int) -> Floats:
    """Return `size` − 1 orthonormal, centred terms that span cubic splines, knots at quantiles.

    Where a column has too few distinct values for that, the rest are 0.
    """
    knots = np.unique(np.quantile(column, np.linspace(0, 1, size - 2)))
    splines = BSpline.design_matrix(column, np.pad(knots, 3, "edge"), 3).toarray()
    vectors, singular_values, _ = np.linalg.svd(splines - splines.mean(axis=0), full_matrices=False)
    kept = vectors[:, singular_values > 1e-7 * singular_values[0]]
    return np.pad(kept, ((0, 0), (0, size - 1 - kept.shape[1])))


class AdditiveModel:
    """This regresses any column on the splines of others, from cross-products alone.

    Each variable has `width` spline terms. `gram` [terms, terms] holds their inner products, and
    `cross` [terms, variables] their inner products with the centred columns.
    """

    def __init__(self, values: Floats, size: int) -> None:
        self.rows, self.width = len(values), size - 1
        centred = values - values.mean(axis=0)
        terms = np.hstack([basis(column, size) for column in values.T])
        self.gram, self.cross = terms.T @ terms, terms.T @ centred
        self.total_squares = (centred**2).sum(axis=0)
        self.ranks = self.gram.diagonal().reshape(-1, self.width).sum(axis=1).round()
        self.gram[np.diag_indices_from(self.gram)] += _RIDGE

    def term_indices(self, nodes: Sequence[int]) -> list[int]:
        return [node * self.width + k for node in nodes for k in range(self.width)]

    def residual_squares(self, child: int, parents: Sequence[int]) -> float:
        terms = self.term_indices(parents)
        cross, gram = self.cross[terms, child], self.gram[np.ix_(terms, terms)]
        explained = cross @ cho_solve(cho_factor(gram), cross) if terms else 0
        return float(max(self.total_squares[child] - explained, 1e-12 * self.total_squares[child]))


class AdditiveModels:
    """This gives additive regressions whose splines get coarser under 30 rows for a parent."""

    def __init__(self, values: Floats, size: int) -> None:
        self._values, self._size = values, size
        self._models: dict[int, AdditiveModel] = {}

    def model_for(self, count: int) -> AdditiveModel:
        affordable_size = math.ceil(len(self._values) / (3 * max(1, count)))
        size = max(_MIN_BASIS_SIZE, min(self._size, affordable_size))
        if size not in self._models:
            self._models[size] = AdditiveModel(self._values, size)
        return self._models[size]


def p_values(model: AdditiveModel, child: int, parents: Sequence[int]) -> Floats:
    """Return, for each parent, the p-value of the F-test that drops its terms."""
    ranks = model.ranks[list(parents)]
    residual_dof = model.rows - 1 - ranks.sum()
    full = model.residual_squares(child, parents)
    reduced = [model.residual_squares(child, [p for p in parents if p != q]) for q in parents]
    statistic = (np.array(reduced) - full).clip(0) / ranks / (full / max(1, residual_dof))
    return fdtrc(ranks, residual_dof, statistic)


def prune(values: Floats, edges: Flags, settings: ParentSettings) -> Flags:
    """Keep the parents whose terms are significant. A level of 1 keeps all."""
    models = AdditiveModels(values, settings.basis_size)
    kept = edges.copy()
    for child in np.flatnonzero(edges.any(axis=0) & (settings.pruning_level < 1)):
        heartbeat()
        parents = np.flatnonzero(edges[:, child]).tolist()
        model = models.model_for(len(parents))
        kept[parents, child] = p_values(model, int(child), parents) < settings.pruning_level
    return kept


def select_by_trees(values: Floats, random: np.random.Generator, trees: int) -> Flags:
    """Allow [parent, child] where its importance in extra-trees is not far below the mean."""
    from sklearn.ensemble import ExtraTreesRegressor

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
