"""These functions count the points of a search space, place them, and find untried ones."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from metatransfer.analysis.results.search_records import (
    Choices,
    Domains,
    Range,
    SearchRecord,
    in_force,
)
from metatransfer.schema import Value
from metatransfer.tasks.core.settings import Values

_ATTEMPTS = 60
_FIRST_RADIUS = 0.02
_RADIUS_GROWTH = 1.08
_MAX_REFUSED = 300
"""At most this many points are looked at, to find one that the settings accept."""


def grid_size(search: SearchRecord) -> float:
    """Return the number of combinations of values, which may be infinite."""
    return math.prod(domain.size for domain in search.space.values())


def grid_point(search: SearchRecord, number: int) -> Values:
    """Return the combination of a finite space that has this number."""
    point = {}
    for name, domain in sorted(search.space.items()):
        number, index = divmod(number, int(domain.size))
        point[name] = domain.value_at(index)
    return point


def is_inside(point: Values, space: Domains) -> bool:
    return all(
        point[name] in domain.choices
        if isinstance(domain, Choices)
        else domain.nearest(float(point[name] or 0)) == point[name]
        for name, domain in space.items()
        if name in point
    )


def count_points(search: SearchRecord) -> float:
    """Count the points that differ in a setting that they use. There may be infinitely many."""
    if not (search.ignored or search.when):
        return grid_size(search)
    ranges = {name: span.size for name, span in search.space.items() if isinstance(span, Range)}
    listed = {name: d.choices for name, d in search.space.items() if isinstance(d, Choices)}
    sizes = {}
    for values in itertools.product(*listed.values()):
        used = search.effective(dict.fromkeys(ranges) | dict(zip(listed, values, strict=True)))
        sizes[tuple(used.items())] = math.prod(ranges.get(name, 1) for name in used)
    return sum(sizes.values())


def are_numbers(search: SearchRecord) -> np.ndarray:
    """Return whether each setting's values have an order, in the order of the settings' names."""
    return np.array([isinstance(d, Range) or d.is_ordered for _, d in sorted(search.space.items())])


def real_ends(span: Range) -> tuple[float, float]:
    """Return the ends of the reals that round to a range's values, giving each an equal share."""
    half = (span.stride or 0) / 2
    return span.low - half, span.nearest(span.high) + half


def point_at(search: SearchRecord, positions: Iterable[float]) -> dict[str, Value]:
    """Return the point at a position from 0 to 1 for each setting, in the order of their names."""
    point: dict[str, Value] = {}
    for (name, domain), position in zip(sorted(search.space.items()), positions, strict=True):
        inside = min(max(float(position), 0.0), 1.0)
        if isinstance(domain, Choices):
            point[name] = domain.value_at(min(int(inside * domain.size), len(domain.choices) - 1))
            continue
        low, high = real_ends(domain)
        number = low * (high / low) ** inside if domain.log else low + inside * (high - low)
        point[name] = domain.nearest(number)
    return point


def positions_of(search: SearchRecord, point: Values) -> np.ndarray:
    """Return a point's position from 0 to 1 for each setting. This is the inverse of `point_at`.

    A setting whose condition fails is in the middle, so that it sets no two such points apart.
    """
    positions, point = [], in_force(point, search.conditions) if search.when else point
    for name, domain in sorted(search.space.items()):
        if name not in point:
            positions.append(0.5)
        elif isinstance(domain, Choices):
            positions.append((domain.values.index(point[name]) + 0.5) / domain.size)
        else:
            low, high = real_ends(domain)
            reals = Range(low=low, high=high, log=domain.log)
            positions.append(reals.position(float(point[name] or 0)))
    return np.array(positions)


class Untried:
    """Hands out each point of a space once. A refused point comes only if no other is found."""

    def __init__(
        self,
        search: SearchRecord,
        tried: Sequence[Values],
        is_refused: Callable[[Values], object] | None = None,
    ) -> None:
        self._search, self._is_refused = search, is_refused
        self._tried = set(map(self._key, tried))

    def take(self, proposal: Values, seed: int) -> Values:
        """Return `proposal` if it is new, else a new point near it, else the first new point."""
        point = next(self._new(proposal, seed))
        if self._is_refused and self._is_refused(point):
            others = itertools.islice(self._new(proposal, seed), _MAX_REFUSED)
            point = next(itertools.filterfalse(self._is_refused, others), point)
        self._tried.add(self._key(point))
        return point

    def _new(self, proposal: Values, seed: int) -> Iterator[Values]:
        candidates = itertools.chain([proposal], self._near(proposal, seed), self._all_points())
        conditions = self._search.conditions
        return (in_force(p, conditions) for p in candidates if self._key(p) not in self._tried)

    def _key(self, point: Values) -> frozenset[tuple[str, Value]]:
        """Points that differ by rounding alone have one key."""
        return frozenset(
            (name, f"{value:.10g}" if isinstance(value, float) else value)
            for name, value in self._search.effective(point).items()
        )

    def _near(self, point: Values, seed: int) -> Iterator[Values]:
        """Yield random points ever further away, and without end if some range is continuous."""
        random = np.random.default_rng(seed)
        centre = positions_of(self._search, point)
        for attempt in range(_ATTEMPTS):
            radius = _FIRST_RADIUS * _RADIUS_GROWTH**attempt
            yield point_at(self._search, random.normal(centre, radius))
        while grid_size(self._search) == math.inf:
            yield point_at(self._search, random.random(len(centre)))

    def _all_points(self) -> Iterator[Values]:
        for number in range(int(grid_size(self._search))):
            yield grid_point(self._search, number)
