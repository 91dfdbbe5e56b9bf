"""The posterior weight of each variable's parent sets."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.learners.model_averaging.categorical import fit_categorical
from metatransfer.tasks.graphs.learners.model_averaging.continuous import fit_continuous
from metatransfer.tasks.graphs.learners.model_averaging.environments import Environments
from metatransfer.tasks.graphs.learners.model_averaging.mechanisms import CHANGED, Fit, Variable
from metatransfer.tasks.graphs.learners.model_averaging.networks import Prediction
from metatransfer.tasks.graphs.learners.order_search.regression import Parents

_MAX_ENUMERATED = 3
_ORDER_ROWS = 200
"""An order is judged by the likelihood as if there were at most so many rows."""
_EDGE_COST = 3
"""The nats that an order loses instead for each edge that it needs."""


class Average(NamedTuple):
    """Over the parent sets that an order allows.

    Attributes:
        score: What this variable adds to the logarithm of the order's weight.
        best: The likeliest set.
        inclusion: The probability that each allowed variable is a parent.
        changed: [environments]. The probability that the mechanism has changed.
    """

    score: float
    best: Parents
    inclusion: dict[int, float]
    changed: Floats


@dataclass(frozen=True, eq=False)
class Family:
    """One variable and its possible parents. Each set of them is fitted once.

    Attributes:
        state_priors: [environments, 3], as logarithms.
        log_odds: For each of the `variables`, that it is a parent, before the data are seen.
        required: The parents that it must have.
        prediction: A network's, which serves the sets that have all of its inputs.
        change_costs: [environments]. The nats that an order loses for each change that it needs.
    """

    child: int
    variables: Sequence[Variable]
    environments: Environments
    state_priors: Floats
    log_odds: Floats
    required: Parents = frozenset()
    prediction: Prediction | None = None
    change_costs: Floats | float = 0.0
    _known: dict[Parents, tuple[float, Floats]] = field(default_factory=dict, init=False)
    _averages: dict[Parents, Average] = field(default_factory=dict, init=False)

    @property
    def fits(self) -> int:
        return len(self._known)

    def fit(self, parents: Parents) -> Fit:
        heartbeat()
        child, optimism = self.variables[self.child], 0.0
        inputs = {parent: self.variables[parent] for parent in sorted(parents)}
        if self.prediction and self.prediction.parents <= parents:
            inputs |= {parent: inputs[parent].straight() for parent in self.prediction.parents}
            inputs[self.child], optimism = self.prediction.variable, self.prediction.optimism
        model = fit_categorical if child.is_categorical else fit_continuous
        fit = model(child, list(inputs.values()), self.environments, self.state_priors)
        self._known[parents] = fit.evidence - optimism, fit.states[:, CHANGED].astype(np.float32)
        return fit

    def score(self, parents: Parents) -> float:
        """The logarithm of the prior times the marginal likelihood."""
        if parents not in self._known:
            self.fit(parents)
        return self._known[parents][0] + self.log_odds[list(parents)].sum()

    def average(self, allowed: Parents) -> Average:
        """`allowed` includes the required parents."""
        if allowed not in self._averages:
            self._averages[allowed] = self._average(allowed)
        return self._averages[allowed]

    def _average(self, allowed: Parents) -> Average:
        sets = self._likely_sets(allowed)
        scores = np.array([self.score(parents) for parents in sets])
        total = float(np.logaddexp.reduce(scores))
        weights = np.exp(scores - total)
        inclusion = {v: float(weights @ [v in parents for parents in sets]) for v in allowed}
        changed = weights @ np.array([self._known[parents][1] for parents in sets])
        costs = (changed * self.change_costs).sum() + _EDGE_COST * sum(inclusion.values())
        power = _ORDER_ROWS / (_ORDER_ROWS + self.environments.counts.sum())
        score = power * total - (1 - power) * costs
        return Average(score, sets[scores.argmax()], inclusion, changed)

    def _likely_sets(self, allowed: Parents) -> list[Parents]:
        """All of them if they are few. Else those that a climb from the largest one meets."""
        optional = sorted(allowed - self.required)
        if len(optional) <= _MAX_ENUMERATED:
            subsets = (itertools.combinations(optional, k) for k in range(len(optional) + 1))
            return [self.required.union(subset) for subset in itertools.chain(*subsets)]
        met, current = {allowed: None}, allowed
        while True:
            met |= dict.fromkeys(current ^ {variable} for variable in optional)
            helpful = {v for v in optional if self.score(current ^ {v}) > self.score(current)}
            met[current ^ helpful] = None
            previous, current = current, max(met, key=self.score)
            if current == previous:
                return list(met)
