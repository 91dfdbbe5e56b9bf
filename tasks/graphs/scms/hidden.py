"""Hidden causes act on their children's noise, so they can confound any mechanism."""

import numpy as np
from pydantic import Field
from scipy.special import ndtr, ndtri

from metatransfer.tasks.common.dags.cycles import reachable
from metatransfer.tasks.common.dags.families import MAX_VARIABLES
from metatransfer.tasks.common.draws_numpy import uniform
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings

_SHARE = 0.8
"""A node's hidden parents together explain this share of its noise, as a normal's variance."""


class HiddenCauseSettings(Settings):
    hidden_causes: int = Field(
        0,
        ge=0,
        le=MAX_VARIABLES,
        description="the number of [unobserved variables](graphs.md#hidden-causes), each a parent "
        "of two observed ones",
    )


def draw_pairs(key: Key, edges: Flags, count: int) -> Ints:
    """Draw pairs [count, 2] of nodes, first those that no path joins. Each comes once in turn."""
    tails, heads = np.nonzero(edges)
    is_path = reachable(tails, heads, len(edges))
    first, second = np.triu_indices(len(edges), 1)
    ranks = (is_path | is_path.T)[first, second] + uniform(key, first.shape, 0)
    return np.column_stack([first, second])[np.resize(ranks.argsort(), count)]


def confound(noise: Floats, causes: Floats, children: Ints) -> Floats:
    """Mix uniform `causes` [n, k] into the noise [d, n] of their `children` [k, 2].

    The mixing is a Gaussian copula, so each node's noise stays uniform.
    """
    mixed, normals = noise.copy(), ndtri(causes)
    for child in np.unique(children):
        parents = normals[:, (children == child).any(axis=1)]
        shared = np.sqrt(_SHARE / parents.shape[1]) * parents.sum(axis=1)
        mixed[child] = ndtr(shared + np.sqrt(1 - _SHARE) * ndtri(noise[child]))
    return mixed
