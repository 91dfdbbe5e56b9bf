"""Observational rows suggest which pairs are joined, and which parents uncover each other.

The limits here were chosen by hand. They change how long the test takes, and not its error rate.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.learners.certified.models import Model, Variables
from metatransfer.tasks.graphs.learners.certified.statements import Hypothesis

_FALSE_NEIGHBOURS = 0.02
"""A variable has about this many neighbours by chance."""
_MIN_NATS = 5
"""A gain counts if all the rows together have this many nats of it."""
_MAX_NEIGHBOURS, _MAX_CONTEXTS = 24, 3
_PAIRED, _CANDIDATES, MAX_FAMILY = 6, 10, 4
"""A family begins with two of the most dependent candidates, and may grow by any of the others."""


class Proposals:
    """This suggests what to test.

    Attributes:
        dependents: For each variable, the others that depend on it most.
        is_joined: [d, d]. Whether a pair is dependent, and no variables between them explain that.
        in_family: [d, d]. Whether i is in the latest family that was proposed for j.
    """

    def __init__(self, model: Model) -> None:
        strength, self._chance = model.dependences()
        np.fill_diagonal(self._chance, np.inf)
        is_dependent = self._chance < _FALSE_NEIGHBOURS / len(strength)
        self._model, self._strength = model, np.where(is_dependent, strength, 0)
        self.dependents = [_strongest(row, _MAX_NEIGHBOURS) for row in self._strength]
        self.is_joined = self._find_neighbours()
        self.in_family = np.zeros_like(self.is_joined)
        self._is_candidate = (self.is_joined | ~is_dependent) & np.isfinite(self._chance)

    def _find_neighbours(self) -> Flags:
        pairs = {(min(i, j), max(i, j)) for i, others in enumerate(self.dependents) for j in others}
        is_joined = np.zeros(self._strength.shape, bool)
        for pair in pairs:
            heartbeat()
            is_joined[pair, pair[::-1]] = not self._is_explained(*pair)
        return is_joined

    def _is_explained(self, first: int, second: int) -> bool:
        """Tell whether neither of a pair predicts the other, given a mediator or its neighbours."""
        ends, adjusted = ((first, second), (second, first)), self._model.max_adjusted
        between = np.minimum(self._strength[first], self._strength[second])
        mediators = [int(between.argmax())] if between.max() > self._strength[first, second] else []
        return all(self._is_needless(i, j, mediators) for i, j in ends) or all(
            self._is_needless(i, j, self.dependents[i][:adjusted]) for i, j in ends
        )

    def _is_needless(self, effect: int, cause: int, others: Sequence[int]) -> bool:
        given = tuple(each for each in others if each != cause)
        return bool(given) and self._model.rows * self._model.gain(effect, given, cause) < _MIN_NATS

    def choose_parents(self, effect: int, ancestors: Sequence[int]) -> list[int]:
        """Return those of some ancestors that still predict the effect, given the others."""
        kept = sorted(ancestors, key=lambda each: -self._strength[each, effect])
        for cause in reversed(kept[:]):
            if self._is_needless(effect, cause, kept[: self._model.max_adjusted]):
                kept.remove(cause)
        return kept

    def for_pairs(self, is_hard: bool) -> Iterator[Hypothesis]:
        """Yield each joined pair both ways. Unless `is_hard`, add the cause's other neighbours."""
        for cause, row in enumerate(self._strength * self.is_joined):
            contexts = () if is_hard else _strongest(row, _MAX_CONTEXTS)
            for effect in np.flatnonzero(row).tolist():
                yield Hypothesis(cause, effect)
                yield from (Hypothesis(cause, effect, (), (c,)) for c in contexts if c != effect)

    def for_family(self, effect: int, is_descendant: Flags) -> Iterator[Hypothesis]:
        """Yield growing sets of variables, each of which says more about the effect given the rest.

        Independent parents do so, and a mediator does not.
        """
        model = self._model
        order = np.lexsort((-self._strength[effect], self._chance[effect]))
        candidates = order[(self._is_candidate[effect] & ~is_descendant)[order]][:_CANDIDATES]

        @cache
        def gain_alone(cause: int) -> float:
            return max(0.0, model.gain(effect, (), cause))

        def gain_from_others(family: Variables) -> float:
            gain = model.gain(effect, family[:-1], family[-1])
            return gain - gain_alone(family[-1]) if gain > 0 else 0

        self.in_family[:, effect] = False
        paired = candidates[self._chance[effect, candidates] < 1 / len(order)][:_PAIRED]
        families: list[Variables] = list(combinations(paired.tolist(), 2))
        while families and len(families[0]) <= MAX_FAMILY:
            heartbeat()
            gain, best = max((gain_from_others(family), family) for family in families)
            if model.rows * gain < _MIN_NATS:
                return
            self.in_family[best, effect] = True
            yield from family_hypotheses(best, effect)
            families = [(*best, other) for other in candidates.tolist() if other not in best]


def family_hypotheses(parents: Variables, effect: int) -> list[Hypothesis]:
    """Return a hypothesis for each of some possible parents, given the others."""
    return [Hypothesis(cause, effect, tuple(sorted({*parents} - {cause}))) for cause in parents]


def _strongest(strengths: Floats, count: int) -> Variables:
    positive = np.flatnonzero(strengths > 0)
    return tuple(positive[np.argsort(-strengths[positive], stable=True)[:count]].tolist())
