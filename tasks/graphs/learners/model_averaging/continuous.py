"""The evidence for a continuous variable's parents, if each environment may change its mechanism.

An environment's likelihood is that of the deviations from its mean, times that of the mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.graphs.learners.model_averaging.mechanisms import (
    CHANGED,
    DRIFTED,
    UNCHANGED,
    MechanismFit,
    VariableTerms,
    gain_from_dropping,
    inverse_cholesky,
    is_given_target,
    ratios_for_dropping,
    terms_of,
)
from metatransfer.tasks.graphs.learners.model_averaging.tuning import TUNING
from metatransfer.tasks.graphs.learners.regression.environments import EnvironmentRows

_SAME, _DRIFT, _SHIFT, _RESCALED, _NO_PARENTS, _OWN_SLOPES, _OWN_CURVES = range(7)
"""An environment differs in one of these ways. The first four keep the shared coefficients."""
_STATE_OF_WAY = np.array([UNCHANGED, DRIFTED, *[CHANGED] * 5])
_WAYS_OF_STATE = np.eye(3)[_STATE_OF_WAY]
_LEAST_VARIANCE = 1e-9
_ROUGH_STEPS, _STEPS = 4, 6
_HOPELESS_RATIO = 1
"""Terms with more nats of evidence against them in a rough fit are left out of the careful one."""


class _SharedFit(NamedTuple):
    """This is one estimate of the mechanism that the environments share.

    Attributes:
        coefficients: The terms' coefficients, followed by -1 for the response.
        covariance: The posterior covariance of the terms' coefficients.
        variance: The variance of the noise.
        squares: [environments]. The sum of the squared errors, around their mean.
        offsets: [environments]. The mean of the prediction less the response.
        ways: [environments, ways]. The probability that an environment differs in each way.
    """

    coefficients: Floats
    covariance: Floats
    variance: float
    squares: Floats
    offsets: Floats
    ways: Floats
    evidence: float


def fit_continuous(
    child: VariableTerms,
    parents: Sequence[VariableTerms],
    environments: EnvironmentRows,
    log_priors: Floats,
) -> MechanismFit:
    """Fit a number on its parents. `log_priors` [environments, 3] are those of the states."""
    linear, nonlinear = terms_of(parents, len(child.codes))
    columns = np.concatenate([*linear, *nonlinear, child.linear], dtype=float)
    means, products = environments.moments(columns)
    products[:, -1, -1] += _LEAST_VARIANCE * np.maximum(environments.counts, 1)
    lengths, linear_terms = np.array(list(map(len, nonlinear)), int), sum(map(len, linear))
    rough = _rough_fit(means, products, environments.counts * ~is_given_target(log_priors))
    ratios = ratios_for_dropping(rough.coefficients[:-1], rough.covariance, lengths)
    is_promising = ratios < _HOPELESS_RATIO
    kept = np.flatnonzero([*[True] * linear_terms, *is_promising.repeat(lengths), True])
    products = products[:, kept[:, None], kept]
    model = _ChangingRegression(
        means[:, kept], products, environments, linear_terms, log_priors, rough
    )

    shared = model.fit(_SAME)
    if (shared.ways[~is_given_target(log_priors), _SHIFT:].sum(axis=1) > 0.1).any():
        shared = max(shared, model.fit(_RESCALED), key=lambda fit: fit.evidence)
    ratios = ratios_for_dropping(shared.coefficients[:-1], shared.covariance, lengths[is_promising])
    errors, deviations = model.errors(shared, columns[kept])
    residuals = errors / deviations[environments.of_rows]
    evidence = shared.evidence + gain_from_dropping(ratios)
    evidence += _shape_evidence(residuals, environments)
    return MechanismFit(evidence, shared.ways @ _WAYS_OF_STATE, residuals)


class _RoughFit(NamedTuple):
    """The fields are as in `_SharedFit`, but `squares` includes a little of the offset."""

    coefficients: Floats
    covariance: Floats
    variance: float
    squares: Floats


def _rough_fit(means: Floats, products: Floats, counts: Floats) -> _RoughFit:
    """Fit one regression, in which a badly fitted environment counts less.

    `counts` are 0 for the environments that should be left out.
    """
    is_used = counts > 0 if counts.any() else np.ones(len(counts), bool)
    counts, prior = counts.clip(min=1), TUNING.drift_degrees
    mean_rows, weights = counts.clip(max=1 / TUNING.drift_variance), 1.0 * is_used
    for _ in range(_ROUGH_STEPS):
        centred = means - np.average(means, axis=0, weights=weights * mean_rows)
        coefficients, inverse_root = _regression(products, weights, centred, weights * mean_rows)
        squares = abs(products @ coefficients @ coefficients)
        squares += mean_rows * (centred @ coefficients) ** 2
        variance = _weighted_median(squares / counts, counts * is_used) + _LEAST_VARIANCE
        weights = is_used * (counts + prior) / (squares + prior * variance)
    return _RoughFit(coefficients, inverse_root.T @ inverse_root, variance, squares)


def _regression(
    products: Floats, within: Floats, means: Floats, between: Floats
) -> tuple[Floats, Floats]:
    """Regress on weighted moments. Return the coefficients and their `inverse_cholesky`."""
    size = means.shape[1]
    pooled = (within @ products.reshape(-1, size * size)).reshape(size, size)
    pooled += means.T * between @ means
    inverse_root = inverse_cholesky(pooled[:-1, :-1] + np.eye(size - 1))
    return np.append(inverse_root.T @ (inverse_root @ pooled[:-1, -1]), -1), inverse_root


class _ChangingRegression:
    """This fits a regression by EM, while each environment may differ in one of the ways."""

    def __init__(
        self,
        means: Floats,
        products: Floats,
        environments: EnvironmentRows,
        linear_terms: int,
        log_priors: Floats,
        rough: _RoughFit,
    ) -> None:
        self._means, self._products, self._environments = means, products, environments
        self._counts = np.maximum(environments.counts, 1)
        self._degrees = self._counts - 1
        self._mean_variances = 1 / self._counts[:, None] + [0, TUNING.drift_variance]
        self._terms = means.shape[1] - 1
        self._log_priors = (log_priors - np.log(_WAYS_OF_STATE.sum(axis=0)))[:, _STATE_OF_WAY]
        # Started at the mean of all environments, EM often finds that none has the usual mean.
        self._starts_at_baseline = not is_given_target(log_priors)[0] and environments.sizes[0] > 0
        self._first_variance, self._first_squares = rough.variance, rough.squares
        self._own_terms = np.array([0, linear_terms, self._terms])
        self._ridged = products + np.diag([*[self._first_variance] * self._terms, 0])
        self._own = self._own_likelihoods()

    def _own_likelihoods(self) -> Floats:
        """Return log-likelihoods [environments, 3]: no parents, own slopes, own curves too."""
        roots = np.linalg.cholesky(self._ridged)
        later_squares = (roots[:, -1, ::-1] ** 2).cumsum(axis=1)[:, ::-1]
        diagonal = roots.diagonal(axis1=1, axis2=2)[:, :-1] / np.sqrt(self._first_variance)
        complexity = np.pad(np.log(diagonal).cumsum(axis=1), [(0, 0), (1, 0)])
        terms = self._own_terms
        deviations = _any_variance_density(later_squares[:, terms], self._degrees[:, None])
        return deviations - complexity[:, terms] + _any_mean_density(self._means[:, -1:])

    def fit(self, first_way: int) -> _SharedFit:
        """Run EM. At its start the environments differ in `first_way`, unless they must change."""
        variance, squares, none = self._first_variance, self._first_squares, np.zeros(0)
        ways = np.zeros(self._log_priors.shape)
        ways[:, first_way] = np.exp(self._log_priors[:, :_SHIFT]).sum(axis=1)
        if first_way == _SAME:
            expected = variance * (self._counts + TUNING.drift_degrees)
            ways[:, _SAME] /= np.maximum(squares / expected, 1)
        shared = _SharedFit(none, none, variance, squares, np.zeros(len(ways)), ways, -np.inf)
        for _ in range(_STEPS):
            previous, shared = shared, self._step(shared)
            if abs(shared.evidence - previous.evidence) < 0.1:
                break
        return shared

    def _step(self, last: _SharedFit) -> _SharedFit:
        """Fit with the weights that the last ways give, and then weigh the ways again."""
        within, between = self._precisions(last)
        centred = self._means - between @ self._means / (between.sum() + 1e-2)
        coefficients, inverse_root = _regression(self._products, within, centred, between)
        covariance = inverse_root.T @ inverse_root
        squares = self._products @ coefficients @ coefficients
        squares, offsets = np.maximum(squares, _LEAST_VARIANCE), centred @ coefficients
        if last.evidence == -np.inf or last.ways[0, :_SHIFT].sum() < 0.5:
            offsets -= offsets[0] * self._starts_at_baseline
        variance, rows = self._variance(last, squares, offsets, self._terms - covariance.trace())

        joint = self._likelihoods(variance, squares, offsets) + self._log_priors
        largest = joint.max(axis=1, keepdims=True)
        ways = np.exp(joint - largest)
        sums = ways.sum(axis=1, keepdims=True)
        # Laplace's approximation, for the coefficients, the intercept and the variance.
        complexity = (coefficients @ coefficients - 1) / 2 - np.log(inverse_root.diagonal()).sum()
        complexity += np.log1p(between.sum()) / 2
        complexity += np.log1p(rows * TUNING.log_variance_range**2 / (4 * np.pi)) / 2
        evidence = (largest + np.log(sums)).sum() - complexity
        ways /= sums
        return _SharedFit(coefficients, covariance, variance, squares, offsets, ways, evidence)

    def _precisions(self, last: _SharedFit) -> tuple[Floats, Floats]:
        """Return the expected precisions of each environment's deviations, and of its mean."""
        ways, variance, degrees = last.ways, last.variance, self._degrees
        near = (degrees + TUNING.drift_degrees) / (last.squares + TUNING.drift_degrees * variance)
        free = (degrees + 1) / (last.squares + variance)
        within = ways[:, _SAME] / variance + (ways[:, _DRIFT] + ways[:, _SHIFT]) * near
        between = (ways[:, :_SHIFT] / self._mean_variances).sum(axis=1) / variance
        between += (ways[:, _SHIFT] + ways[:, _RESCALED]) * 2 / (1 + last.offsets**2)
        return within + ways[:, _RESCALED] * free, between

    def _variance(
        self, last: _SharedFit, squares: Floats, offsets: Floats, fitted_terms: float
    ) -> tuple[float, float]:
        """Return the noise's variance, at first a median, and the rows that it rests on."""
        ways, degrees, same = last.ways, self._degrees, last.ways[:, _SAME]
        prior = TUNING.drift_degrees
        near = (ways[:, _DRIFT] + ways[:, _SHIFT]) * prior / (degrees + prior)
        rows = (same + near) @ degrees + same.sum()
        sharing = ways[:, :_NO_PARENTS].sum(axis=1) * degrees
        usual = last.variance
        if sharing.sum() > 3 * self._terms + 3:
            usual = _weighted_median(squares / np.maximum(degrees, 1), sharing)
        if last.evidence == -np.inf:
            return usual, rows
        unfitted = max(1 - (fitted_terms + 1) / (sharing.sum() + same.sum() + 1e-9), 0.2)
        errors = (same + near) @ squares + same @ (self._counts * offsets**2)
        return (errors + 0.1 * usual) / (unfitted * rows + 0.1), rows

    def _likelihoods(self, variance: float, squares: Floats, offsets: Floats) -> Floats:
        """Return the log-likelihood [environments, ways] of each way to differ."""
        same = -(self._degrees * np.log(2 * np.pi * variance) + squares / variance) / 2
        near = _near_variance_density(squares, self._degrees, variance)
        of_means = variance * self._mean_variances
        means = -(np.log(2 * np.pi * of_means) + offsets[:, None] ** 2 / of_means) / 2
        any_mean = _any_mean_density(offsets)
        rescaled = _any_variance_density(squares, self._degrees) + any_mean
        ways = [same + means[:, 0], near + means[:, 1], near + any_mean, rescaled, self._own]
        return np.column_stack(ways) * (self._environments.sizes > 0)[:, None]

    def errors(self, shared: _SharedFit, columns: Floats) -> tuple[Floats, Floats]:
        """Return the rows' errors, and each environment's noise level, under its likeliest way."""
        ways, environments = shared.ways.argmax(axis=1), self._environments
        coefficients = np.tile(shared.coefficients, (len(ways), 1))
        coefficients[ways >= _NO_PARENTS, :-1] = 0
        for way, terms in enumerate(self._own_terms[1:], _OWN_SLOPES):
            own = self._ridged[ways == way, :terms]
            solutions = np.linalg.solve(own[..., :terms], own[..., -1:])
            coefficients[ways == way, :terms] = solutions[..., 0]
        centres = (coefficients * self._means).sum(axis=1) - shared.offsets * (ways == _SAME)
        errors = centres[environments.of_rows] - environments.combine(columns, coefficients)
        own_variances = (environments.sums(errors**2) + shared.variance) / (environments.sizes + 1)
        variances = np.where(ways == _SAME, shared.variance, own_variances)
        return errors, np.sqrt(variances)


def _weighted_median(values: Floats, weights: Floats) -> float:
    order = values.argsort()
    cumulative = weights[order].cumsum()
    return float(values[order[cumulative.searchsorted(cumulative[-1] / 2)]])


def _any_mean_density(offsets: Floats) -> Floats:
    """Return Cauchy's log-density, in units of the variable's standard deviation over all rows."""
    return -np.log(np.pi * (1 + offsets**2))


def _any_variance_density(squares: Floats, degrees: Floats) -> Floats:
    """Return the log-likelihood of deviations whose log-variance has a flat prior."""
    halves = np.maximum(degrees, 1e-3) / 2
    integral = gammaln(halves) - halves * np.log(np.pi * squares)
    return (integral - np.log(TUNING.log_variance_range)) * (degrees > 0)


def _near_variance_density(squares: Floats, degrees: Floats, variance: float) -> Floats:
    """Return the log-likelihood of deviations under an inverse gamma prior around `variance`."""
    prior, posterior = TUNING.drift_degrees / 2, (TUNING.drift_degrees + degrees) / 2
    scale = TUNING.drift_degrees * variance
    constant = gammaln(posterior) - gammaln(prior) - degrees / 2 * np.log(np.pi * scale)
    return constant - posterior * np.log1p(squares / scale)


def _shape_evidence(residuals: Floats, environments: EnvironmentRows) -> float:
    """Return the nats gained if the noise need not be Gaussian, from Hyvärinen's negentropy."""
    is_large = environments.sizes >= TUNING.least_shape_rows
    weights = (environments.weights * is_large)[environments.of_rows]
    count = weights.sum()
    if not count:
        return 0.0
    bell = np.exp(-(residuals**2) / 2) * weights / count
    skew = 36 / (8 * 3**0.5 - 9) * (bell @ residuals) ** 2
    tails = 24 / (16 * 3**0.5 - 27) * (bell.sum() - 0.5**0.5) ** 2
    negentropy = np.log1p(4 * (skew + tails)) / 4
    return float(np.logaddexp(0, count * negentropy - np.log(count) / 2))
