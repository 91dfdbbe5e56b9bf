"""The posterior weight of each variable's parent sets."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.learners.model_averaging.categorical import fit_categorical
from metatransfer.tasks.graphs.learners.model_averaging.continuous import fit_continuous
from metatransfer.tasks.graphs.learners.model_averaging.mechanisms import (
    CHANGED,
    MechanismFit,
    VariableTerms,
)
from metatransfer.tasks.graphs.learners.model_averaging.tuning import TUNING
from metatransfer.tasks.graphs.learners.regression.environments import EnvironmentRows
from metatransfer.tasks.graphs.learners.regression.least_squares import Parents
from metatransfer.tasks.graphs.learners.regression.likelihoods import Softmax, StudentNoise
from metatransfer.tasks.graphs.learners.regression.network import new_network

_MAX_ENUMERATED = 3
_MAX_NETWORK_ROWS = 10_000


class NetworkTerm(NamedTuple):
    """A network's prediction is one more term, for what curves and products cannot fit.

    `optimism` is the nats that the network gains from having been fitted to the same rows.
    """

    parents: Parents
    variable: VariableTerms
    optimism: float


class ParentAverage(NamedTuple):
    """This is an average over the parent sets that an order allows.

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
class ParentSets:
    """This scores the possible parent sets of one variable, and fits each of them once.

    Attributes:
        state_priors: [environments, 3]. The log-priors of the mechanism's states.
        log_odds: The prior log-odds that each of the `variables` is a parent.
        required: The parents that it must have.
        prediction: A network's output, a further term for the sets that have all of its inputs.
        change_costs: [environments]. The nats that an order loses for each change that it needs.
    """

    child: int
    variables: Sequence[VariableTerms]
    environments: EnvironmentRows
    state_priors: Floats
    log_odds: Floats
    required: Parents = frozenset()
    prediction: NetworkTerm | None = None
    change_costs: Floats | float = 0.0
    _known: dict[Parents, tuple[float, Floats]] = field(default_factory=dict, init=False)
    _averages: dict[Parents, ParentAverage] = field(default_factory=dict, init=False)

    @property
    def fit_count(self) -> int:
        return len(self._known)

    def fit(self, parents: Parents) -> MechanismFit:
        heartbeat()
        child, optimism = self.variables[self.child], 0.0
        inputs = {parent: self.variables[parent] for parent in sorted(parents)}
        if self.prediction and self.prediction.parents <= parents:
            inputs |= {parent: inputs[parent].drop_curves() for parent in self.prediction.parents}
            inputs[self.child], optimism = self.prediction.variable, self.prediction.optimism
        model = fit_categorical if child.is_categorical else fit_continuous
        fit = model(child, list(inputs.values()), self.environments, self.state_priors)
        self._known[parents] = fit.evidence - optimism, fit.states[:, CHANGED].astype(np.float32)
        return fit

    def fit_network(
        self, parents: Parents, is_target: Flags, units: int, random: np.random.Generator
    ) -> NetworkTerm | None:
        """Fit a network where the child is no target. Return None if those rows are too few."""
        child, of_rows = self.variables[self.child], self.environments.of_rows
        rows = random.permutation(np.flatnonzero(~is_target[of_rows]))[:_MAX_NETWORK_ROWS]
        if len(rows) < TUNING.least_network_rows:
            return None
        terms = [self.variables[parent].linear for parent in sorted(parents)]
        inputs = np.concatenate([*terms, np.ones((1, len(of_rows)))], dtype=np.float32)
        likelihood = (
            Softmax(child.codes[rows])
            if child.is_categorical
            else StudentNoise(child.linear[0, rows], of_rows[rows])
        )
        network = new_network(inputs[:, rows], likelihood, units, random)
        outputs = network.forward(inputs).outputs
        variable = VariableTerms(outputs, outputs[:0], np.zeros(len(of_rows), np.int8), False)
        weight = self.environments.weights[of_rows[rows]].mean()
        return NetworkTerm(parents, variable, weight * network.parameters)

    def score(self, parents: Parents) -> float:
        """Return the logarithm of the prior times the marginal likelihood."""
        if parents not in self._known:
            self.fit(parents)
        return self._known[parents][0] + self.log_odds[list(parents)].sum()

    def average(self, allowed: Parents) -> ParentAverage:
        """Average over the subsets of `allowed`, which must include the required parents."""
        if allowed not in self._averages:
            self._averages[allowed] = self._average(allowed)
        return self._averages[allowed]

    def _average(self, allowed: Parents) -> ParentAverage:
        sets = self._likely_sets(allowed)
        scores = np.array([self.score(parents) for parents in sets])
        total = float(np.logaddexp.reduce(scores))
        weights = np.exp(scores - total)
        inclusion = {v: float(weights @ [v in parents for parents in sets]) for v in allowed}
        changed = weights @ np.array([self._known[parents][1] for parents in sets])
        costs = (changed * self.change_costs).sum() + TUNING.edge_cost * sum(inclusion.values())
        power = TUNING.order_rows / (TUNING.order_rows + self.environments.counts.sum())
        score = power * total - (1 - power) * costs
        return ParentAverage(score, sets[scores.argmax()], inclusion, changed)

    def _likely_sets(self, allowed: Parents) -> list[Parents]:
        """Return all sets if they are few, or else those that a climb from the largest meets."""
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
