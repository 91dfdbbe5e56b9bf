"""The evidence for a categorical variable's parents, if environments may change its mechanism."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, log_expit, logsumexp, xlogy

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.graphs.learners.model_averaging.mechanisms import (
    CHANGED,
    DRIFTED,
    UNCHANGED,
    MechanismFit,
    VariableTerms,
    gain_from_dropping,
    is_given_target,
    ratios_for_dropping,
    terms_of,
)
from metatransfer.tasks.graphs.learners.model_averaging.tuning import TUNING
from metatransfer.tasks.graphs.learners.regression.environments import EnvironmentRows

_SAME, _DRIFT, _SHIFT, _NO_PARENTS, _OWN_TABLE = range(5)
"""An environment differs in one of these ways. The first three keep the shared mechanism."""
_STATE_OF_WAY = np.array([UNCHANGED, DRIFTED, *[CHANGED] * 3])
_WAYS_OF_STATE = np.eye(3)[_STATE_OF_WAY]
_MAX_COUNTS = 2**21
_ROUNDS, _NEWTON_STEPS = 5, 12


class _PooledFit(NamedTuple):
    """This holds the probabilities [categories, rows], and the evidence of the pooled rows."""

    probabilities: Floats
    evidence: float


def fit_categorical(
    child: VariableTerms,
    parents: Sequence[VariableTerms],
    environments: EnvironmentRows,
    log_priors: Floats,
) -> MechanismFit:
    """Fit a table and a logistic regression, and keep the better. A table bins its numbers."""
    tables = _CountTables(child, parents, environments)
    models: list[Callable[[Flags], _PooledFit]] = [tables.fit_pooled]
    if len(parents) > 1 or not all(parent.is_categorical for parent in parents):
        models.append(_Logistic(child, parents, environments).fit_pooled)
    fit = partial(_fit_with_changes, child.codes, tables, environments, log_priors)
    return max(map(fit, models), key=lambda fit: fit.evidence)


def _fit_with_changes(
    codes: Ints,
    tables: "_CountTables",
    environments: EnvironmentRows,
    log_priors: Floats,
    fit_pooled: Callable[[Flags], _PooledFit],
) -> MechanismFit:
    """Fit to the environments that seem to share the mechanism, dropping the worst in rounds."""
    is_pooled = ~is_given_target(log_priors)
    log_priors = (log_priors - np.log(_WAYS_OF_STATE.sum(axis=0)))[:, _STATE_OF_WAY]
    rows, counts = np.arange(len(codes)), np.maximum(environments.counts, 1)
    for round_ in range(_ROUNDS):
        shared = fit_pooled(is_pooled)
        same = environments.weights * environments.sums(np.log(shared.probabilities[codes, rows]))
        expected = np.stack([environments.sums(p) for p in shared.probabilities], axis=1) + 1e-9
        expected /= expected.sum(axis=1, keepdims=True)
        as_expected = xlogy(tables.margins, expected).sum(axis=1)
        drift = _dirichlet_evidence(tables.margins, TUNING.drift_rows * expected) - as_expected
        shift = tables.without_parents - as_expected
        ways = [same, same + drift, same + shift, tables.without_parents, tables.own]
        joint = np.stack(ways, axis=1) + log_priors
        misfit = (joint[:, _SHIFT:].max(axis=1) - joint[:, :_SHIFT].max(axis=1)) / counts
        misfit[0] = 0  # the baseline defines the shared mechanism
        leaves = is_pooled & (misfit > max(0, misfit[is_pooled].max(initial=0) / 2))
        if not leaves.any() or round_ == _ROUNDS - 1:
            break
        is_pooled = is_pooled & ~leaves
    totals = logsumexp(joint, axis=1, keepdims=True)
    evidence = totals.sum() + shared.evidence - same[is_pooled].sum()
    errors = codes - np.arange(len(shared.probabilities)) @ shared.probabilities
    states = np.exp(joint - totals) @ _WAYS_OF_STATE
    errors -= (environments.sums(errors) / np.maximum(environments.sizes, 1))[environments.of_rows]
    return MechanismFit(float(evidence), states, errors)


class _CountTables:
    """This counts the child for each combination of parents, or for none if they are too many."""

    def __init__(
        self, child: VariableTerms, parents: Sequence[VariableTerms], environments: EnvironmentRows
    ) -> None:
        categories = len(child.linear) + 1
        self._cells, cell_count = np.zeros(len(child.codes), int), 1
        levels = [int(parent.codes.max()) + 1 for parent in parents]
        if np.prod(levels, dtype=float) * categories * len(environments) <= _MAX_COUNTS:
            for parent, count in zip(parents, levels, strict=True):
                self._cells, cell_count = self._cells * count + parent.codes, cell_count * count
        shape = (len(environments), cell_count, categories)
        index = np.ravel_multi_index((environments.of_rows, self._cells, child.codes), shape)
        counts = np.bincount(index, minlength=np.prod(shape)).reshape(shape)
        self._counts = counts * environments.weights[:, None, None]
        self._prior = np.full(categories, TUNING.table_rows / cell_count / categories)
        self.margins = self._counts.sum(axis=1)
        self.without_parents = _dirichlet_evidence(self.margins, self._prior * cell_count)
        self.own = _dirichlet_evidence(self._counts, self._prior).sum(axis=1)

    def fit_pooled(self, is_pooled: Flags) -> _PooledFit:
        counts = self._counts[is_pooled].sum(axis=0)
        table = (counts + self._prior) / (counts + self._prior).sum(axis=1, keepdims=True)
        return _PooledFit(table[self._cells].T, _dirichlet_evidence(counts, self._prior).sum())


def _dirichlet_evidence(counts: Floats, prior: Floats) -> Floats:
    """Return the log marginal likelihood of the counts along the last axis."""
    total = prior.sum(axis=-1)
    each = (gammaln(counts + prior) - gammaln(prior)).sum(axis=-1)
    return each + gammaln(total) - gammaln(counts.sum(axis=-1) + total)


class _Logistic:
    """This fits a logistic regression for each category but the last, against all later ones."""

    def __init__(
        self, child: VariableTerms, parents: Sequence[VariableTerms], environments: EnvironmentRows
    ) -> None:
        linear, nonlinear = terms_of(parents, len(child.codes))
        ones = np.ones((1, len(child.codes)))
        self._terms = TUNING.logit_scale * np.concatenate([ones, *linear, *nonlinear], dtype=float)
        self._blocks = [len(block) for block in nonlinear]
        self._codes, self._environments = child.codes, environments
        self._coefficients = np.zeros((len(child.linear), len(self._terms)))

    def fit_pooled(self, is_pooled: Flags) -> _PooledFit:
        weights = (is_pooled * self._environments.weights)[self._environments.of_rows]
        evidence = sum(self._fit(category, weights) for category in range(len(self._coefficients)))
        chances = expit(self._coefficients @ self._terms).clip(1e-9, 1 - 1e-9)
        reached = np.pad((1 - chances).cumprod(axis=0), [(1, 0), (0, 0)], constant_values=1)
        return _PooledFit(reached * np.pad(chances, [(0, 1), (0, 0)], constant_values=1), evidence)

    def _fit(self, category: int, weights: Floats) -> float:
        """Run Newton's method from the last fit, and return Laplace's estimate of the evidence."""
        used = (self._codes >= category) & (weights > 0)
        signed = self._terms[:, used] * np.where(self._codes[used] == category, 1, -1)
        weights, coefficients = weights[used], self._coefficients[category]

        def log_posterior(point: Floats) -> float:
            return float(weights @ log_expit(point @ signed) - point @ point / 2)

        value = log_posterior(coefficients)
        for _ in range(_NEWTON_STEPS):
            errors = expit(-coefficients @ signed)
            gradient = signed @ (weights * errors) - coefficients
            precision = signed * (weights * errors * (1 - errors)) @ signed.T + np.eye(len(signed))
            step = np.linalg.solve(precision, gradient)
            if step @ gradient < 0.05:
                break
            while (trial := log_posterior(coefficients + step)) < value - 1e-9:
                step /= 2
            coefficients, value = coefficients + step, trial
        self._coefficients[category] = coefficients
        ratios = ratios_for_dropping(coefficients, np.linalg.inv(precision), self._blocks)
        return value - np.linalg.slogdet(precision)[1] / 2 + gain_from_dropping(ratios)
