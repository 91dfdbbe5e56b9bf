"""Draws ground-truth graphs by family, each with every edge from a lower to a higher node."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import Field, field_validator

from metatransfer.names import canonical_name, suggest
from metatransfer.tasks.common.draws_numpy import uniform
from metatransfer.tasks.core.backend import Flags, Ints
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings

MAX_VARIABLES = 1000
MAX_STATES = 1000
_EDGES, _ORDER = 1, 2
_DrawEdges = Callable[[int, Key], Flags]


def _fixed_family(rule: Callable[[Ints, Ints], Flags]) -> _DrawEdges:
    return lambda size, key: np.triu(np.fromfunction(rule, (size, size), dtype=int), 1)


def _erdos_renyi(degree: float, size: int, key: Key) -> Flags:
    """Draw independent edges, `degree` for each node on average where that many fit."""
    return np.triu(uniform(key, (size, size), _EDGES) < 2 * degree / (size - 1), 1)


def _scale_free(picks: int, size: int, key: Key) -> Flags:
    """Let each new node pick children, with replacement, by their number of parents plus one."""
    edges = np.zeros((size, size), bool)
    draws = uniform(key, (size, picks), _EDGES)
    weights = np.ones(size)
    for new in range(1, size):
        bounds = weights[:new].cumsum()
        edges[new, bounds.searchsorted(draws[new] * bounds[-1])] = True
        weights += edges[new]
    return edges[::-1, ::-1]


def _gran_dag_scale_free(picks: int, size: int, key: Key) -> Flags:
    """Follow Lachapelle et al. (2020), where a child picked twice gains twice the weight."""
    edges = np.zeros((size, size), bool)
    edges[1, 0] = True
    draws = uniform(key, (size, picks), _EDGES)
    weights = np.ones(size)
    for new in range(2, size):
        bounds = weights[:new].cumsum()
        children = bounds.searchsorted(draws[new] * bounds[-1])
        edges[new, children] = True
        weights += np.bincount(children, minlength=size)
    return edges[::-1, ::-1]


def _notears_scale_free(picks: int, size: int, key: Key) -> Flags:
    """Pick children as `_scale_free` does but without replacement, as the code of NOTEARS does."""
    edges = np.zeros((size, size), bool)
    waits = -np.log(uniform(key, (size, size), _EDGES))
    weights = np.ones(size)
    for new in range(1, size):
        edges[new, (waits[new, :new] / weights[:new]).argsort()[:picks]] = True
        weights += edges[new]
    return edges[::-1, ::-1]


_FIXED_FAMILIES = {
    "chain": _fixed_family(lambda i, j: j - i == 1),
    "bidiag": _fixed_family(lambda i, j: j - i <= 2),
    "collider": _fixed_family(lambda i, j: j == len(j) - 1),
    "full": _fixed_family(lambda i, j: i < j),
    "tree": _fixed_family(lambda i, j: (j - 1) // 2 == i),
    "jungle": _fixed_family(lambda i, j: ((j - 1) // 2 == i) | ((j - 3) // 4 == i)),
}
_RANDOM_FAMILIES: dict[str, Callable[..., Flags]] = {
    "er": _erdos_renyi,
    "sf": _scale_free,
    "gran_dag_sf": _gran_dag_scale_free,
    "notears_sf": _notears_scale_free,
}
"""The name of such a family ends in K, the number of edges for each node, as `er3` does."""


def _split_name(name: str) -> tuple[str, int | float]:
    """Return a random family's kind and its K, or refuse the name."""
    match = re.fullmatch(r"([a-z_]*?)_?([0-9]*\.?[0-9]+)?", name)
    kind, digits = match.groups("") if match else ("", "")
    if kind not in _RANDOM_FAMILIES or not digits:
        choices = [*_FIXED_FAMILIES, *(each + (digits or "1") for each in _RANDOM_FAMILIES)]
        raise ValueError(
            f"there is no such family. {suggest(name, choices)} The number, of edges for each "
            "variable, may be any other"
        )
    degree = float(digits)
    if not 0 < degree <= MAX_VARIABLES or not (degree.is_integer() or kind == "er"):
        number = "a number" if kind == "er" else "a whole number"
        raise ValueError(f"K in {kind}K must be {number} above 0, and at most {MAX_VARIABLES}")
    return kind, int(degree) if degree.is_integer() else degree


class _Families(dict[str, _DrawEdges]):
    """Holds the fixed families, and makes a random one from its name."""

    def __missing__(self, name: str) -> _DrawEdges:
        kind, degree = _split_name(name)
        return partial(_RANDOM_FAMILIES[kind], degree)


FAMILIES = _Families(_FIXED_FAMILIES)


class DagSettings(Settings):
    """Sets the family and the size of a random DAG."""

    graph: str = Field("chain", description="the [family](graphs.md) of the true graph")
    variables: int = Field(8, ge=2, le=MAX_VARIABLES, description="the number of variables")

    @field_validator("graph")
    @classmethod
    def _is_a_family(cls, value: str) -> str:
        """Give each family one spelling, since its name keys the draws."""
        if (name := canonical_name(value)) in _FIXED_FAMILIES:
            return name
        kind, degree = _split_name(name)
        return kind + np.format_float_positional(degree, trim="-")

    def draw(self, replicate_id: ReplicateId) -> tuple[Flags, Ints]:
        """Draw a replicate's edges in causal order, and the column where each node is observed."""
        key = replicate_id.structure_key(self.graph, self.variables)
        return FAMILIES[self.graph](self.variables, key), random_permutation(key, self.variables)


def random_permutation(key: Key, size: int) -> Ints:
    """Draw a permutation of `range(size)`."""
    return uniform(key, (size,), _ORDER).argsort()
