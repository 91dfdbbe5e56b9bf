"""The sequential test of one run. It sees rows and their targets, and never the SCM.

The limits here were chosen by hand. They change how long the test takes, and not its error rate.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.graphs.learners.certified.bets import (
    HardWealth,
    Models,
    SoftWealth,
    Urn,
    Wealth,
)
from metatransfer.tasks.graphs.learners.certified.models import Categories, Regression, Tables
from metatransfer.tasks.graphs.learners.certified.proposals import (
    MAX_FAMILY,
    Proposals,
    family_hypotheses,
)
from metatransfer.tasks.graphs.learners.certified.statements import Hypothesis, Statements

_URN_ROWS = 64
"""A longer episode is cut into several urns, since an urn's cost is the square of its size."""
_FIRST_SHARE = 0.75
"""The first hypotheses get this share of the error rate, and the rest is kept for later ones."""
_MAX_FITTED_VALUES, _MAX_FITTED_ROWS = 2**25, 2**17
_MIN_VISITS, _MAX_SHIFT, _CLEAR_SHIFT = 4, 3, 4.5
"""A variable has moved if its z-scores, capped in each episode, pool to a clear one."""
_HOPELESS_LOG_WEALTH, _HOPEFUL_LOG_WEALTH = -4, 2
_WEAK_NATS, _UNKNOWN_NATS, _AMPLE_NATS = 0.01, 0.02, 0.25
_ODDS_OF_NO_EFFECT, _IDLE_PRIORITY = 0.3, 1e-3


def max_fitted_rows(variables: int) -> int:
    """Return the most observational rows on which the models are fitted."""
    return min(_MAX_FITTED_ROWS, _MAX_FITTED_VALUES // variables)


@dataclass
class _Test:
    """A test rejects when its log-wealth reaches `level`.

    Attributes:
        nats: What the policy expects a row to bring it.
        is_expected: Whether the models proposed it, and promise it more than a weak gain.
        rows: The rows on which it has bet.
    """

    wealth: Wealth
    level: float
    nats: float = 0.0
    is_expected: bool = False
    rows: int = 0

    @property
    def is_open(self) -> bool:
        """Tell whether the test is worth waiting for. It must gain a little with every row."""
        due = self.rows * _WEAK_NATS / 2
        is_on_course = self.is_expected and self.wealth.logs[0].max() > due + _HOPELESS_LOG_WEALTH
        return is_on_course or self.wealth.log > due + _HOPEFUL_LOG_WEALTH


class Certifier:
    """This bets against many hypotheses, each on a share of the error rate of its own.

    A hypothesis is tested only on rows that come after it was proposed. Used controls join the
    rows on which the models are fitted, which happens again whenever those have doubled.

    Attributes:
        visits: [d]. The episodes that have intervened on each variable.
    """

    def __init__(
        self, rows: NDArray[Any], states: Ints, is_hard: bool, error_rate: float, rate: float
    ) -> None:
        size = len(states)
        self._is_hard, self._error_rate, self._rate = is_hard, error_rate, rate
        self._is_continuous = not states.any()
        self._max_rows = max_fitted_rows(size)
        self._observed = [rows[: self._max_rows]]
        self._categories = Categories(self._observed[0], states)
        self.statements, self.visits = Statements(size), np.zeros(size, int)
        self._tests: list[dict[Hypothesis, _Test]] = [{} for _ in range(size)]
        self._proposed: set[Hypothesis] = set()
        self._later_count = 0
        # For each pair, the highest log-wealth and nats among its tests, and the sum of z-scores.
        self._evidence, self._nats, self._shifts = np.zeros((3, size, size))
        self._is_open, self._is_edge, self._was_candidate = np.zeros((3, size, size), bool)
        hypotheses = self._fit()
        self._first_share: float | None = _FIRST_SHARE / max(1, len(hypotheses))
        self._open(hypotheses)
        self._first_share = None

    def _fit(self) -> list[Hypothesis]:
        """Fit the models on the observational rows, and return what they suggest."""
        rows = np.concatenate(self._observed)
        self._observed, self._unfitted = [rows], 0
        tables = Tables(self._categories.encode(rows), self._categories.states)
        self._models = Models(tables, Regression(rows) if self._is_continuous else None)
        self._proposals = Proposals(self._models.regression or tables)
        return [*self._proposals.for_pairs(self._is_hard), *self._families(range(len(rows.T)))]

    def _families(self, effects: Iterable[int]) -> list[Hypothesis]:
        affects = self.statements.affects
        return [each for j in effects for each in self._proposals.for_family(j, affects[j])]

    def _take_share(self) -> float:
        """Return a new test's share of the error rate. The later ones add up to what was kept."""
        if self._first_share:
            return self._first_share
        place = len(self.visits) + self._later_count
        self._later_count += 1
        return (1 - _FIRST_SHARE) * len(self.visits) / (place * (place + 1))

    def _open(self, hypotheses: Iterable[Hypothesis], nats: float = 0) -> None:
        """Start the tests that are new. Any that no model proposed get `nats` at least."""
        tables, regression = self._models
        bets_on_tables = not (regression and self._is_hard)
        for each in hypotheses:
            cause, effect, given, _ = each
            is_too_large = bets_on_tables and not tables.can_fit((*given, cause))
            if is_too_large or self.statements.is_idle(each):
                continue
            if each not in self._proposed:
                self._proposed.add(each)
                level = -math.log(self._error_rate * self._take_share())
                wealth = (HardWealth if self._is_hard else SoftWealth)(each, self._rate)
                self._tests[cause][each] = _Test(wealth, level)
                self._evidence[cause, effect] = max(self._evidence[cause, effect], 0)
            if (test := self._tests[cause].get(each)) and test.wealth.log > _HOPELESS_LOG_WEALTH:
                gain = (regression or tables).gain(effect, given, cause)
                test.nats = max(nats, gain, 1 / tables.rows)
                test.is_expected |= not nats and gain >= _WEAK_NATS
                self._is_open[cause, effect] |= test.is_open
                self._nats[cause, effect] = max(self._nats[cause, effect], test.nats)
        is_likely = self._proposals.is_joined | self._proposals.in_family
        self._pairs = np.nonzero((self._nats > 0) | is_likely | self._is_edge)
        self._is_likely = is_likely[self._pairs]

    def steer(self, graph: Flags) -> None:
        """Test another learner's edges, each alone and given the other parents."""
        hypotheses = [Hypothesis(cause, effect) for cause, effect in np.argwhere(graph).tolist()]
        for effect, column in enumerate(graph.T):
            if len(parents := np.flatnonzero(column).tolist()) <= MAX_FAMILY:
                hypotheses += family_hypotheses(tuple(parents), effect)
        self._open(hypotheses, nats=_WEAK_NATS)

    def add_episode(self, target: int, rows: NDArray[Any], controls: NDArray[Any]) -> None:
        """Bet on an episode's rows, against observational `controls` that nothing has seen."""
        count = math.ceil(len(rows) / _URN_ROWS)
        urns = []
        for own, others in zip(*(np.array_split(x, count) for x in (rows, controls)), strict=True):
            values = np.concatenate([own, others])
            urns.append(Urn(values, self._categories.encode(values), len(own)))
        self.visits[target] += 1
        certified = len(self.statements.added)
        self._bet(target, urns)
        if len(self.statements.added) > certified:
            has_descendant = (self._proposals.in_family.T & self.statements.affects).any(axis=1)
            if has_descendant.any():
                self._open(self._families(np.flatnonzero(has_descendant).tolist()))
        self._open_overlooked(target, np.hstack([urn.codes[:, : urn.rows] for urn in urns]))
        if 2 * (fitted := self._models.tables.rows) <= self._max_rows:
            self._observed.append(controls[: self._max_rows - fitted - self._unfitted])
            self._unfitted += len(controls)
            if self._unfitted >= fitted:
                self._open(self._fit())

    def _bet(self, target: int, urns: list[Urn]) -> None:
        tests, evidence, nats = self._tests[target], self._evidence[target], self._nats[target]
        evidence[:], nats[:], self._is_open[target] = -math.inf, 0, False
        for each, test in list(tests.items()):
            if self.statements.is_idle(each):
                del tests[each]
                continue
            test.wealth.bet(urns, self._models)
            test.rows += sum(urn.rows for urn in urns)
            log = test.wealth.log
            evidence[each.effect] = max(evidence[each.effect], log)
            if log >= test.level:
                del tests[each]
                self.statements.add_rejected(each)
            elif log > _HOPELESS_LOG_WEALTH:
                nats[each.effect] = max(nats[each.effect], test.nats)
                self._is_open[target, each.effect] |= test.is_open

    def _open_overlooked(self, target: int, codes: NDArray[np.uint16]) -> None:
        """Test what a much visited target seems to move, and what was only thought explained."""
        shifts, visits = self._shifts[target], self.visits[target]
        shifts += self._models.tables.shift_scores(codes).clip(max=_MAX_SHIFT)
        if visits >= _MIN_VISITS and int(visits).bit_count() == 1:
            moved = np.flatnonzero(shifts > _CLEAR_SHIFT * math.sqrt(visits)).tolist()
            effects = (*moved, *self._proposals.dependents[target])
            self._open((Hypothesis(target, j) for j in effects if j != target), _UNKNOWN_NATS)

    def list_pairs(self) -> tuple[Ints, Ints, Floats]:
        """Return causes, effects and beliefs: 1 in a likely edge that is certified, 1/2 if open.

        A pair is open if neither direction is certified, and one of its tests has a fair chance.
        """
        (causes, effects), affects = self._pairs, self.statements.affects
        is_certified = affects[self._pairs]
        is_candidate = is_certified & self._is_likely
        for effect in np.unique(effects[is_candidate & ~self._was_candidate[self._pairs]]).tolist():
            ancestors = causes[is_candidate & (effects == effect)].tolist()
            self._was_candidate[ancestors, effect], self._is_edge[:, effect] = True, False
            self._is_edge[self._proposals.choose_parents(effect, ancestors), effect] = True
        is_open = ~affects[effects, causes] & self._is_open[self._pairs]
        return causes, effects, np.where(is_certified, self._is_edge[self._pairs], is_open / 2)

    def priorities(self) -> Floats:
        """Return how much an episode on each variable promises, over the root of its visits."""
        (causes, effects), affects = self._pairs, self.statements.affects
        ours, theirs = np.exp(self._evidence[[causes, effects], [effects, causes]].clip(-30, 30))
        chance = ours / (ours + theirs + _ODDS_OF_NO_EFFECT)
        is_undecided = ~(affects[causes, effects] | affects[effects, causes])
        promise = is_undecided * chance * self._nats[self._pairs].clip(max=_AMPLE_NATS)
        total = np.bincount(causes, promise, len(affects))
        return (total + _IDLE_PRIORITY) / np.sqrt(0.5 + self.visits)
