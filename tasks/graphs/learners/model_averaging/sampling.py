"""Gibbs sampling of causal orders."""

from collections.abc import Sequence

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.graphs.learners.model_averaging.families import ParentAverage, ParentSets
from metatransfer.tasks.graphs.learners.regression.least_squares import Parents, flagged_nodes

_FEW_NEIGHBOURS, _HOPELESS = 6, 30
"""A variable with more than a few neighbours moves no further once it has lost `_HOPELESS` nats."""


class OrderSampler:
    """This draws orders, as a position from 0 to 1 for each variable, by their parents' scores."""

    def __init__(
        self,
        families: Sequence[ParentSets],
        candidates: Flags,
        bonuses: Floats,
        order: Sequence[int],
    ) -> None:
        """`candidates` [d, d] are the possible edges, and the `order` allows all required ones.

        An order gains `bonuses[i, j]` nats if it allows that candidate.
        """
        self._families, self._bonuses = families, bonuses
        self._scores: dict[tuple[int, Parents], float] = {}
        self._candidates = [flagged_nodes(column) for column in candidates.T]
        self._neighbours = [np.flatnonzero(row).tolist() for row in candidates | candidates.T]
        self._positions: list[float] = ((np.argsort(order) + 0.5) / len(order)).tolist()

    @property
    def order(self) -> list[int]:
        return np.argsort(self._positions).tolist()

    def averages(self) -> list[ParentAverage]:
        return [f.average(self._allowed(f.child)) for f in self._families]

    def score(self) -> float:
        """Return the logarithm of the present order's weight."""
        return sum(self._score(f.child, self._allowed(f.child)) for f in self._families)

    def prepare(self, child: int) -> None:
        """Fit what the first sweep is sure to need. Threads may do so for different children."""
        allowed = self._allowed(child)
        for parent in sorted(self._candidates[child]):
            self._toggle(child, allowed, parent)

    def sweep(self, random: np.random.Generator) -> None:
        """Draw each position anew, given all others."""
        fresh = np.sort(random.random(len(self._positions)))
        self._positions = fresh[np.argsort(self.order)].tolist()
        for variable in random.permutation(len(fresh)).tolist():
            ends, gains = self._slots(variable)
            weights = (np.diff(ends) * np.exp(gains - gains.max())).cumsum()
            draw = random.random() * weights[-1]
            self._positions[variable] = float(np.interp(draw, [0, *weights], ends))

    def _allowed(self, child: int) -> Parents:
        positions = self._positions
        return Parents(v for v in self._candidates[child] if positions[v] < positions[child])

    def _score(self, child: int, allowed: Parents) -> float:
        if (child, allowed) not in self._scores:
            bonus = self._bonuses[list(allowed), child].sum()
            self._scores[child, allowed] = self._families[child].average(allowed).score + bonus
        return self._scores[child, allowed]

    def _slots(self, variable: int) -> tuple[list[float], Floats]:
        """Return the ends of the gaps between its neighbours, and the gain of a move to each."""
        neighbours = sorted(self._neighbours[variable], key=self._positions.__getitem__)
        ends = [self._positions[neighbour] for neighbour in neighbours]
        slot = sum(end < self._positions[variable] for end in ends)
        earlier = self._gains(variable, neighbours[:slot][::-1])
        later = self._gains(variable, neighbours[slot:])
        return [0, *ends, 1], np.array([*earlier[::-1], 0, *later])

    def _gains(self, variable: int, passed: list[int]) -> list[float]:
        """Return the total gain after `variable` has moved past each of `passed` in turn."""
        gains, gain, own = [-np.inf] * len(passed), 0.0, self._allowed(variable)
        is_cheap = len(self._neighbours[variable]) <= _FEW_NEIGHBOURS
        for step, other in enumerate(passed):
            own_gain, own = self._toggle(variable, own, other)
            gain += own_gain + self._toggle(other, self._allowed(other), variable)[0]
            gains[step] = gain
            if gain == -np.inf or (gain < -_HOPELESS and not is_cheap):
                break
        return gains

    def _toggle(self, child: int, allowed: Parents, parent: int) -> tuple[float, Parents]:
        """Return what the child gains as `parent` changes sides, and the parents then allowed."""
        if parent in self._families[child].required:
            return -np.inf, allowed
        if parent not in self._candidates[child]:
            return 0.0, allowed
        changed = allowed ^ {parent}
        return self._score(child, changed) - self._score(child, allowed), changed
