"""Cells predict other sizes through an average over forms, each weighed by its evidence.

The cells are a form, plus a drift of its slope, plus scatter, plus their own noise. The drift is a
random walk of the slope away from the largest size. So cells far below that size count for less
where no form fits them all, and a prediction's doubt grows with its distance. Each form is
linearised on a grid of its bends, and the rates of drift and scatter are on a grid too. Every
combination is then a normal linear model, whose evidence and prediction are exact.

The work grows with the cube of the cells, so neighbours among very many are averaged first.
"""

from collections.abc import Collection, Iterator
from dataclasses import astuple, dataclass, replace
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr, softmax

from metatransfer.analysis.laws.fitting.forms import FORMS, Exponential, Form, Logarithmic, Sum
from metatransfer.analysis.laws.fitting.models import minimise, squared_errors
from metatransfer.analysis.laws.fitting.scale import Scale
from metatransfer.analysis.laws.fitting.single_runs import MAX_CELLS, boxes_of
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.survival import Floats

# These and the forms' priors were chosen by hand, on `python -m benchmarks.laws training`.
_LEVEL_DEVIATION, _SLOPE_DEVIATION = 5.0, 1.5
_DRIFTS = {0.0: 0.8, **dict.fromkeys(np.geomspace(0.002, 0.5, 8).tolist(), 0.2 / 8)}
"""The slope gains one of these deviations as the size grows e-fold. Each has its prior."""
_DRIFT_LENGTH = 1.2
_SCATTERS = np.geomspace(1e-4, 2, 18)
_NO_SCATTER_PRIOR = 0.8
_MAX_PARAMETERS = 6
_UNLIKELY_FORM, _UNLIKELY_COMPONENT = 0.005, 2e-6
_LARGEST_LOG = 700.0
_BOXES = 200
_TARGETS_AT_ONCE = 250
"""Targets go in batches of this many, since a mixture holds the covariance of all its targets."""


@dataclass(frozen=True)
class Observations:
    """A prediction starts from the logarithms of a measure at `points` [cells, axes].

    Attributes:
        variances: The variance of each one's noise, as far as it is known.
        weights: The unknown scatter's variance is divided by these.
    """

    points: Floats
    logs: Floats
    variances: Floats
    weights: Floats

    @classmethod
    def of(cls, points: Floats, logs: Floats, variance: float = 0.0) -> "Observations":
        """Make observations that are all equally noisy."""
        return cls(points, logs, np.full(len(logs), variance), np.ones(len(logs)))

    def __add__(self, other: "Observations") -> "Observations":
        return Observations(*map(np.concatenate, zip(astuple(self), astuple(other), strict=True)))

    @property
    def precisions(self) -> Floats:
        """Return each observation's rough weight in a fit, while the scatter is still unknown."""
        typical = max(float(np.median(self.variances)), 1e-4)
        return 1 / (self.variances + typical / self.weights)


@dataclass(frozen=True)
class Mixture:
    """The logarithm at each target follows a mixture of normal distributions.

    Attributes:
        weights: [components], the posterior probabilities.
        means, variances: [components, targets].
        covariance: [targets, targets], the covariance of the whole mixture, without the scatter.
        influence: [targets, cells], how far each cell moves the mean.
        scatter: The expected variance of a cell about the law, beyond its known noise.
    """

    weights: Floats
    means: Floats
    variances: Floats
    covariance: Floats
    influence: Floats
    scatter: float

    def estimates(self, scale: Scale, extra_variance: Floats | float = 0.0) -> list[Estimate]:
        """Return the median of the measure and its 95% interval, at each target."""
        quantiles = [self._quantile(level, extra_variance) for level in (0.5, 0.025, 0.975)]
        return [scale.estimate(Estimate(*column)) for column in np.transpose(quantiles)]

    def _quantile(self, level: float, extra_variance: Floats | float) -> Floats:
        deviations = np.sqrt(self.variances + extra_variance)
        low = (self.means - 6 * deviations).min(axis=0).clip(-_LARGEST_LOG, _LARGEST_LOG)
        high = (self.means + 6 * deviations).max(axis=0).clip(-_LARGEST_LOG, _LARGEST_LOG)
        for _ in range(40):
            middle = (low + high) / 2
            is_below = self.weights @ ndtr((middle - self.means) / deviations) < level
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return (low + high) / 2


def in_batches(targets: Floats) -> Iterator[Floats]:
    for start in range(0, len(targets), _TARGETS_AT_ONCE):
        yield targets[start : start + _TARGETS_AT_ONCE]


def estimates_at(
    seen: Observations, targets: Floats, forms: Collection[type[Form]] = FORMS
) -> list[Estimate]:
    mixtures = (extrapolate(seen, batch, forms) for batch in in_batches(targets))
    return [estimate for mixture in mixtures for estimate in mixture.estimates(Scale())]


def extrapolate(
    seen: Observations, targets: Floats, forms: Collection[type[Form]] = FORMS
) -> Mixture:
    """Return the distribution of a new cell's logarithm at each of `targets` [targets, axes]."""
    if len(seen.logs) <= MAX_CELLS:
        return _mixture(seen, targets, forms)
    box, precisions = boxes_of(seen.points, _BOXES), seen.precisions
    shares = precisions / np.bincount(box, precisions)[box]
    terms = shares * seen.logs, shares**2 * seen.variances, shares**2 / seen.weights
    sums = np.array([np.bincount(box, each) for each in (*terms, *shares * seen.points.T)], float)
    averaged = Observations(sums[3:].T, sums[0], sums[1], 1 / sums[2])
    mixture = _mixture(averaged, targets, forms)
    return replace(mixture, influence=mixture.influence[:, box] * shares)


def _mixture(seen: Observations, targets: Floats, forms: Collection[type[Form]]) -> Mixture:
    points = np.vstack([seen.points, targets])
    by_form = list(_components(seen, points, forms))
    log_priors, centres, bases = map(np.concatenate, zip(*by_form, strict=True))
    shape = _drift_covariance(points, seen.points)
    rates, log_weights = [], []
    for (drift, drift_prior), (scatter, scatter_prior) in product(_DRIFTS.items(), _scatters(seen)):
        rates.append((drift, scatter))
        fit = _CellLikelihood(seen, drift**2 * shape, scatter**2)
        log_evidence = fit.log_evidence(centres, bases)
        log_weights.append(log_evidence + log_priors + np.log(drift_prior * scatter_prior))
    posterior = softmax(log_weights)
    # An unlikely form moves no quantile, but far away it could swamp the variances.
    forms = np.repeat(np.arange(len(by_form)), [len(priors) for priors, _, _ in by_form])
    posterior *= np.bincount(forms, posterior.sum(axis=0))[forms] > _UNLIKELY_FORM
    posterior *= posterior > _UNLIKELY_COMPONENT
    posterior /= posterior.sum()

    covariance = np.zeros((len(targets), len(targets)))
    influence, scatter = np.zeros((len(targets), len(seen.logs))), 0.0
    parts = []
    for weights, (drift, deviation) in zip(posterior, rates, strict=True):
        if (kept := weights > 0).any():
            fit = _CellLikelihood(seen, drift**2 * shape, deviation**2)
            means, variances, part_covariance, part_influence = fit.predict(
                centres[kept], bases[kept], weights[kept]
            )
            parts.append((weights[kept], means, variances + fit.scatter))
            covariance += part_covariance
            influence += part_influence
            scatter += weights.sum() * fit.scatter
    weights, means, variances = map(np.concatenate, zip(*parts, strict=True))
    deviations = means - weights @ means
    covariance += (deviations.T * weights) @ deviations
    return Mixture(weights, means, variances, covariance, influence, scatter)


def _scatters(seen: Observations) -> list[tuple[float, float]]:
    """Return the scatter's possible deviations and their priors. It may be 0 if noise is known."""
    each = (1 - _NO_SCATTER_PRIOR if seen.variances.any() else 1) / len(_SCATTERS)
    # Far below the known noise, scatter is as good as absent.
    present = _SCATTERS[seen.variances.min() / 25 < _SCATTERS**2]
    priors = [(float(scatter), each) for scatter in present]
    return [(1e-5, 1 - each * len(present)), *priors] if seen.variances.any() else priors


def _drift_covariance(points: Floats, cells: Floats) -> Floats:
    """Return the covariance of the drift among `points`, at a rate of 1.

    Two axes have no one largest cell, and a slope there would rest on a few cells in a corner. So
    the drift among the cells is stationary (Matérn's, of order 3/2), and walks only beyond them.
    """
    if points.shape[1] == 1:
        return _walk_covariance(points - cells.max())
    scaled = np.linalg.norm(points[:, None] - points, axis=2) / _DRIFT_LENGTH
    among = _DRIFT_LENGTH**2 * (1 + scaled) * np.exp(-scaled)
    return among + _walk_covariance(points - points.clip(cells.min(axis=0), cells.max(axis=0)))


def _walk_covariance(offsets: Floats) -> Floats:
    """Return the covariance of an integrated Brownian motion on each axis, both ways from 0."""
    first, second = offsets[:, None], offsets[None]
    near, far = np.minimum(abs(first), abs(second)), np.maximum(abs(first), abs(second))
    return ((first * second > 0) * near**2 * (3 * far - near) / 6).sum(axis=-1)


def _components(
    seen: Observations, points: Floats, forms: Collection[type[Form]]
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Yield each form's linear models, whose coefficients are standard normal under the prior.

    They come as log priors [k], prior means [k, points] and bases [k, p, points].
    """
    axes = points.shape[1]
    loss = squared_errors(seen.logs, seen.precisions)
    for kind in forms:
        if kind is Sum and axes == 1:
            continue
        for order in ([0],) if axes == 1 else ([0, 1], [1, 0]):
            form = kind(seen.points[:, order])
            line = np.column_stack([np.ones(len(seen.logs)), form.points])
            exponents = np.linalg.lstsq(line, seen.logs)[0][1:]
            starts, steps = form.grid(seen.logs, exponents)
            parameters = minimise(form, starts, loss, 1.0, steps=20, fixed=list(steps))[0]
            logs, derivatives = form.linearise(parameters, points[:, order])
            prior_means, deviations = _prior(form, parameters, steps)
            centres = logs + np.einsum("kp,kpn->kn", prior_means - parameters, derivatives)
            bases = np.zeros((len(starts), _MAX_PARAMETERS, len(points)))
            bases[:, : len(deviations)] = derivatives * deviations[:, None]
            yield np.full(len(starts), np.log(kind.prior / len(starts))), centres, bases


def _prior(form: Form, parameters: Floats, steps: dict[int, float]) -> tuple[Floats, Floats]:
    """Return the prior's means [k, p] and deviations [p]. A gridded parameter stays by its node."""
    means, deviations = np.zeros(parameters.shape), np.full(parameters.shape[1], _SLOPE_DEVIATION)
    if isinstance(form, Logarithmic | Exponential):
        deviations[1] *= form.span
    for index, deviation in {0: 2 * _LEVEL_DEVIATION, **steps}.items():
        means[:, index], deviations[index] = parameters[:, index], deviation / 2
    return means, deviations


class _CellLikelihood:
    """Weighs and conditions any linear models on the cells, at one rate of drift and of scatter."""

    def __init__(self, seen: Observations, drift: Floats, scatter: float) -> None:
        cells = len(seen.logs)
        noise = np.diag(seen.variances + scatter / seen.weights)
        self.logs, self.drift, self.scatter = seen.logs, drift, scatter
        self.factor = np.linalg.cholesky(drift[:cells, :cells] + noise)

    def log_evidence(self, centres: Floats, bases: Floats) -> Floats:
        residuals, whitened, precision = self._whiten(centres, bases)
        coefficients = np.linalg.solve(precision, whitened @ residuals[..., None])[..., 0]
        errors = residuals - np.einsum("kp,kpn->kn", coefficients, whitened)
        misfit = (errors**2).sum(axis=1) + (coefficients**2).sum(axis=1)
        log_scale = np.log(self.factor.diagonal()).sum()
        evidence: Floats = -(misfit + np.linalg.slogdet(precision)[1]) / 2 - log_scale
        return evidence

    def predict(
        self, centres: Floats, bases: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return means and variances [k, targets], and the weighted covariance and influence."""
        cells = len(self.logs)
        residuals, whitened, precision = self._whiten(centres, bases)
        links = solve_triangular(self.factor, self.drift[:cells, cells:], lower=True)
        unexplained = bases[..., cells:] - whitened @ links
        gains = np.linalg.solve(precision, unexplained)
        coefficients = np.einsum("kpn,kn->kp", whitened, residuals)
        means = (
            centres[:, cells:] + residuals @ links + np.einsum("kp,kpt->kt", coefficients, gains)
        )
        shared = self.drift[cells:, cells:] - links.T @ links
        variances = shared.diagonal().clip(0) + (unexplained * gains).sum(axis=1)
        weighted, over_components = gains * weights[:, None, None], ((0, 1), (0, 1))
        covariance = weights.sum() * shared + np.tensordot(weighted, unexplained, over_components)
        smoother = weights.sum() * links + np.tensordot(whitened, weighted, over_components)
        influence = solve_triangular(self.factor, smoother, lower=True, trans="T").T
        return means, variances, covariance, influence

    def _whiten(self, centres: Floats, bases: Floats) -> tuple[Floats, Floats, Floats]:
        """Return residuals [k, cells] and bases [k, p, cells] in noise units, and precisions."""
        cells = len(self.logs)
        stacked = np.concatenate([self.logs - centres[:, None, :cells], bases[..., :cells]], axis=1)
        columns = stacked.reshape(-1, cells).T
        flat = solve_triangular(self.factor, columns, lower=True, check_finite=False)
        whitened = flat.T.reshape(stacked.shape)
        precision = np.eye(_MAX_PARAMETERS) + whitened[:, 1:] @ whitened[:, 1:].transpose(0, 2, 1)
        return whitened[:, 0], whitened[:, 1:], precision
