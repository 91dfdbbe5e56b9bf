"""CAM (Bühlmann et al. 2014) adds the edge that explains most until none is allowed, and prunes."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.base import BuiltinLearner
from metatransfer.tasks.graphs.learners.observational.additive import (
    AdditiveModel,
    AdditiveModels,
    ParentSettings,
    prune,
    select_by_boosting,
)

_ROWS_PER_PARENT = 20
"""A node may have one parent for this many rows, as in the authors' code."""


def gains(model: AdditiveModel, child: int, parents: list[int]) -> Floats:
    """Return how much each variable, as one more parent, lowers the log residual variance."""
    size = len(model.total_squares)
    blocks = np.einsum("iaib->iab", model.gram.reshape(size, model.width, size, model.width))
    cross = model.cross[:, child].reshape(size, -1)
    if parents:  # project their terms out of every candidate's
        terms = model.term_indices(parents)
        root = cholesky(model.gram[np.ix_(terms, terms)], lower=True)
        projections = solve_triangular(root, model.gram[terms], lower=True)
        overlap = projections.T.reshape(size, model.width, -1)
        cross = cross - overlap @ solve_triangular(root, model.cross[terms, child], lower=True)
        blocks = blocks - overlap @ overlap.mT + 1e-9 * np.eye(model.width)
    explained = (cross * np.linalg.solve(blocks, cross[..., None])[..., 0]).sum(axis=1)
    return -np.log((1 - explained / model.residual_squares(child, parents)).clip(1e-12))


class Cam(BuiltinLearner):
    Settings = ParentSettings
    settings: ParentSettings
    interventions = "ignored"

    @classmethod
    def cost(cls, settings: Values, samples: int, variables: int) -> Cost:
        terms = ParentSettings.of(settings).basis_size * variables
        return Cost(
            seconds=0.05 + 1e-3 * variables**2 + 1e-10 * samples * terms**2,
            memory=32 * terms * (samples + terms),
        )

    def fit(self, data: Data, random: np.random.Generator) -> None:
        options = self.settings
        samples, size = data.values.shape
        models = AdditiveModels(data.values, options.basis_size)
        one_parent = models.model_for(1)
        reaches = np.eye(size, dtype=bool)
        allowed = select_by_boosting(one_parent) if options.preselects(size) else ~reaches
        edge_gains = np.transpose([gains(one_parent, child, []) for child in range(size)])
        edges, weights = np.zeros_like(allowed), np.zeros((size, size))
        while allowed.any():
            heartbeat()
            parent, child = divmod(int(np.where(allowed, edge_gains, -np.inf).argmax()), size)
            edges[parent, child] = True
            weights[parent, child] = edge_gains[parent, child]
            reaches |= reaches[:, parent, None] & reaches[child]
            allowed &= ~edges & ~reaches.T
            parents = np.flatnonzero(edges[:, child]).tolist()
            allowed[:, child] &= len(parents) < round(samples / _ROWS_PER_PARENT)
            if allowed[:, child].any():
                edge_gains[:, child] = gains(models.model_for(len(parents) + 1), child, parents)
        self.beliefs = EdgeBeliefs(prune(data.values, edges, options), weights)
