"""GSF (Huang et al. 2018) is greedy equivalence search with a cross-validated kernel score."""

from functools import cache, lru_cache

import numpy as np
from pydantic import Field
from scipy.spatial.distance import pdist

from metatransfer.tasks.common.dags.equivalence import consistent_extension
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.learners.base import BuiltinLearner
from metatransfer.tasks.graphs.learners.observational import ges
from metatransfer.tasks.graphs.learners.regression.least_squares import flagged_nodes

_FOLDS = 10
_BANDWIDTH_ROWS = 1000
_CHILD_TOLERANCE, _PARENT_TOLERANCE = 1e-6, 1e-4
"""A low-rank factor may leave out these shares, chosen by hand, of a kernel's mean diagonal."""


class GsfSettings(Settings):
    kernel_ridge: float = Field(0.01, gt=0, le=1e6, description="λ, the kernel score's ridge")
    kernel_noise: float = Field(0.01, gt=0, le=1e6, description="γ, the kernel score's noise")
    kernel_rank: int = Field(
        100, ge=1, le=5000, description="the highest rank of a kernel's factor"
    )


def features(points: Floats, rank: int, tolerance: float) -> Floats:
    """Return centred F [n, r] with F F' near the centred Gaussian kernel, by pivoted Cholesky."""
    factor = np.empty((min(rank, len(points)), len(points)))
    residual = np.ones(len(points))  # the part of the kernel's diagonal that is still left out
    half_norms = (points**2).sum(axis=1) / 2
    r = 0
    while r < len(factor) and residual.mean() > tolerance:
        pivot = residual.argmax()
        column = np.exp(points @ points[pivot] - half_norms - half_norms[pivot])
        factor[r] = (column - factor[:r, pivot] @ factor[:r]) / np.sqrt(residual[pivot])
        residual = residual - factor[r] ** 2
        r += 1
    return (factor[:r] - factor[:r].mean(axis=1, keepdims=True)).T


def _bandwidth(column: Floats) -> float:
    """Return the kernel's width by the median heuristic."""
    squares = pdist(column[:_BANDWIDTH_ROWS, None], "sqeuclidean")
    return 2 * np.sqrt(np.median(squares[squares > 0]) / 2) if squares.any() else 1.0


class KernelScore:
    """The score is the held-out likelihood of a kernel ridge regression on the parents."""

    def __init__(self, values: Floats, settings: GsfSettings) -> None:
        self._settings = settings
        self.points = (values - values.mean(axis=0)) / [_bandwidth(column) for column in values.T]
        self.folds = [slice(f[0], f[-1] + 1) for f in np.array_split(range(len(values)), _FOLDS)]
        self._child_features = [
            features(c[:, None], settings.kernel_rank, _CHILD_TOLERANCE) for c in self.points.T
        ]
        self._parent_features = lru_cache(maxsize=64)(self._joint_features)

    def _joint_features(self, parents: ges.Nodes) -> Floats:
        points = self.points[:, sorted(parents)]
        return features(points, self._settings.kernel_rank, _PARENT_TOLERANCE)

    def __call__(self, child: int, parents: ges.Nodes) -> float:
        regressors = self._parent_features(parents)
        rank = regressors.shape[1]
        stacked = np.hstack([regressors, self._child_features[child]])
        z, x = slice(rank), slice(rank, None)  # the parents' columns, and the child's
        test_gram = np.stack([stacked[fold].T @ stacked[fold] for fold in self.folds])
        train_gram = test_gram.sum(axis=0) - test_gram
        test_rows = np.array([fold.stop - fold.start for fold in self.folds])
        train_rows = (len(stacked) - test_rows)[:, None, None]
        ridge = train_rows * self._settings.kernel_ridge * np.eye(rank)
        weights = np.linalg.solve(train_gram[:, z, z] + ridge, train_gram[:, z, x])
        identity = np.broadcast_to(np.eye(weights.shape[2]), train_gram[:, x, x].shape)
        to_residual = np.concatenate([-weights, identity], axis=1)
        noise = self._settings.kernel_noise
        covariance = identity + to_residual.mT @ train_gram @ to_residual / (train_rows * noise)
        test_scatter = to_residual.mT @ test_gram @ to_residual
        misfit = np.linalg.solve(covariance, test_scatter).trace(axis1=1, axis2=2)
        log_determinant = np.linalg.slogdet(covariance)[1]
        return -float(np.mean(test_rows / 2 * log_determinant + misfit / noise)) / 2


class Gsf(BuiltinLearner):
    Settings = GsfSettings
    settings: GsfSettings
    interventions = "ignored"

    @classmethod
    def cost(cls, settings: Values, samples: int, variables: int) -> Cost:
        rank = GsfSettings.of(settings).kernel_rank
        return Cost(
            seconds=3e-7 * samples * rank * variables**2, memory=600 * samples * rank + 2**23
        )

    def fit(self, data: Data, random: np.random.Generator) -> None:
        """Search, and weigh each edge by what a DAG of the class would lose without it."""
        shuffled = random.permutation(data.values)
        score = cache(KernelScore(shuffled, self.settings))
        graph = ges.search(shuffled.shape[1], score)
        dag = consistent_extension(graph)
        weights = np.zeros(graph.shape)
        for parent, child in np.argwhere(dag).tolist():
            parents = flagged_nodes(dag[:, child])
            weights[parent, child] = score(child, parents) - score(child, parents - {parent})
        self.beliefs = EdgeBeliefs(graph, (weights + weights.T) * graph, is_cpdag=True)
