"""Cells predict other sizes through an average over shapes, each weighed by its evidence.

Each shape is linearised at many values of its parameters, and the cells' departures from it have
sizes on a grid. Every combination is then a normal linear model, whose evidence and prediction are
exact. The work grows with the cube of the cells, so neighbours among many are averaged first.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, softmax

from metatransfer.analysis.laws.fitting.forms import differentiate
from metatransfer.analysis.laws.fitting.scale import Scale
from metatransfer.analysis.laws.fitting.single_runs import boxes_of
from metatransfer.analysis.laws.predicting.departures import Departures, Observations
from metatransfer.analysis.laws.predicting.shapes import GROWING, IMPROVING, Shape, Weights, shapes
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.survival import Floats

_SURPRISE, _SURPRISE_OF_SHARES = 0.08, 0.2
"""However well the cells fit, the change over an e-fold step beyond them is in doubt by this share
of itself. These were chosen on the rows of `benchmarks/outside.py` that are not held out."""
_LEVEL = 3.0
"""This deviation stands in for that of a level of which nothing is known."""
_STEPS, _PARAMETERS, _COMPONENTS = 3, 6, 400
_LARGEST_LOG = 700.0
_MAX_CELLS = 100
_TARGETS_AT_ONCE = 100
"""Targets go in batches of this many, since a mixture holds the covariance of all its targets."""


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
    seen: Observations, targets: Floats, weights: Weights | None = None
) -> list[Estimate]:
    mixtures = (extrapolate(seen, batch, Scale(), weights) for batch in in_batches(targets))
    return [estimate for mixture in mixtures for estimate in mixture.estimates(Scale())]


def extrapolate(
    seen: Observations, targets: Floats, scale: Scale, weights: Weights | None = None
) -> Mixture:
    """Return the distribution of a new cell's logarithm at each of `targets` [targets, axes].

    Without `weights`, the shapes have those of what improves or of what grows, as the cells do.
    """
    if len(seen.logs) <= _MAX_CELLS:
        return _mixture(seen, targets, scale, weights)
    box, precisions = boxes_of(seen.points, _MAX_CELLS), seen.precisions
    shares = precisions / np.bincount(box, precisions)[box]
    terms = shares * seen.logs, shares**2 * seen.variances, shares**2 / seen.weights
    sums = np.array([np.bincount(box, each) for each in (*terms, *shares * seen.points.T)], float)
    averaged = Observations(sums[3:].T, sums[0], sums[1], 1 / sums[2])
    mixture = _mixture(averaged, targets, scale, weights)
    return replace(mixture, influence=mixture.influence[:, box] * shares)


def is_share(scale: Scale) -> bool:
    """Tell whether the logarithms are of the odds between two bounds."""
    return scale.has_odds and scale.low > -np.inf


def _mixture(seen: Observations, targets: Floats, scale: Scale, weights: Weights | None) -> Mixture:
    """Weigh every combination, and condition a systematic sample of them on the cells."""
    offsets, cells = np.vstack([seen.points, targets]) - seen.points.max(axis=0), len(seen.logs)
    departures, roots = Departures(seen, offsets), seen.precisions**0.5
    line = np.column_stack([roots, roots[:, None] * offsets[:cells]])
    slopes = np.linalg.lstsq(line, roots * seen.logs)[0][1:]
    weights = weights or (IMPROVING if scale.has_odds or slopes.sum() < 0 else GROWING)
    whiten = np.linalg.inv(np.linalg.cholesky(departures.typical)).T
    surprise = _SURPRISE_OF_SHARES if is_share(scale) else _SURPRISE
    every = shapes(offsets[:cells], slopes, weights, is_share(scale))
    linear = [_linearise(s, seen.logs, offsets, whiten, surprise) for s in every if s.weight]
    log_priors, centres, bases = map(np.concatenate, zip(*linear, strict=True))
    rows = np.hstack([bases[:, :-1, :cells], seen.logs - centres[:, None, :cells]])
    logs = departures.log_posterior(lambda c: log_priors + _log_evidence(rows, c), len(rows))

    posterior = softmax(logs).transpose(1, 3, 0, 2)
    places = np.searchsorted(posterior.cumsum(), (np.arange(_COMPONENTS) + 0.5) / _COMPONENTS)
    places, counts = np.unique(places, return_counts=True)
    drifts, models, kinds, scatters = np.unravel_index(places, posterior.shape)
    grid = kinds, drifts, scatters
    return _condition(seen.logs, departures, grid, centres[models], bases[models], counts)


def _linearise(
    shape: Shape, logs: Floats, offsets: Floats, whiten: Floats, surprise: float
) -> tuple[Floats, Floats, Floats]:
    """Make a shape linear near each node, where a few Gauss-Newton steps towards `logs` lead.

    Return log priors [k], prior means [k, points] and bases [k, p, points], whose coefficients are
    standard normal under the prior. The last basis is the surprise, which is 0 at the cells.
    """
    cells, count = offsets[: len(logs)], len(shape.means)

    def expand(standard: Floats, at: Floats) -> tuple[Floats, Floats]:
        parameters = shape.means + standard * shape.deviations
        values, slopes = differentiate(lambda nearby: shape.logs(nearby, at), parameters)
        slopes *= shape.deviations[..., None]
        fitted = (logs - values[:, : len(logs)]).mean(axis=1, keepdims=True)
        level, deviation = shape.level or (fitted, _LEVEL)
        bases = np.hstack([slopes, np.full((count, 1, len(at)), deviation)])
        return level + values - np.einsum("kp,kpn->kn", standard, slopes), bases

    standard, misfit = np.zeros(shape.means.shape), np.ones((count, 1, 1))
    for _ in range(_STEPS):
        centres, bases = expand(standard, cells)
        bases, residuals = bases @ whiten, (logs - centres)[:, None] @ whiten
        precision = bases @ bases.swapaxes(1, 2) + misfit * np.eye(bases.shape[1])
        best = np.linalg.solve(precision, bases @ residuals.swapaxes(1, 2)).swapaxes(1, 2)
        misfit = ((residuals - best @ bases) ** 2).mean(axis=2, keepdims=True).clip(1)
        standard += (best[:, 0, :-1] - standard).clip(-1.5, 1.5)
    centres, bases = expand(standard, offsets)

    parameters, edge = shape.means + standard * shape.deviations, offsets.clip(cells.min(axis=0), 0)
    change = shape.logs(parameters, offsets) - shape.logs(parameters, edge)
    bases = np.pad(bases, ((0, 0), (0, _PARAMETERS + 1 - bases.shape[1]), (0, 0)))
    bases[:, -1] = surprise * change / np.sqrt(abs(offsets - edge).sum(axis=1) + 1e-9)
    # A level that is known should not win merely because the other has a wide stand-in.
    weight = shape.weight / count * (1.65 * shape.level[1] / _LEVEL if shape.level else 1)
    return np.full(count, np.log(weight)), centres, bases


def _log_evidence(rows: Floats, covariances: Floats) -> Floats:
    """Return it up to a constant, as [covariances, k].

    `rows` [k, p + 1, cells] hold each linear model's bases, and then its residuals.
    """
    factors = np.linalg.cholesky(covariances)
    whitened = rows.reshape(-1, rows.shape[-1]) @ np.linalg.inv(factors).swapaxes(1, 2)
    whitened = whitened.reshape(-1, *rows.shape)
    products = whitened @ whitened.swapaxes(2, 3)
    products += np.eye(rows.shape[1]) * (1 + 1e-13 * products)
    # The last pivot's square is 1 plus the misfit. The others give the precision's determinant.
    pivots = np.linalg.cholesky(products).diagonal(0, 2, 3)
    log_scales = np.log(factors.diagonal(0, 1, 2)).sum(axis=1, keepdims=True)
    evidence: Floats = -(pivots[..., -1] ** 2) / 2 - np.log(pivots[..., :-1]).sum(axis=2)
    return evidence - log_scales


def _condition(
    logs: Floats,
    departures: Departures,
    grid: tuple[np.ndarray, np.ndarray, np.ndarray],
    centres: Floats,
    bases: Floats,
    counts: np.ndarray,
) -> Mixture:
    """Mix linear models that have seen `logs`, each with the departures at its place of `grid`."""
    cells, kinds, weights = len(logs), grid[0], counts / counts.sum()
    drifts, scatters = departures.drifts[grid[1], None], departures.scatters[grid[2], None]
    at_cells, at_targets = bases[..., :cells], bases[..., cells:]
    among = departures.among_cells(*grid) + at_cells.swapaxes(1, 2) @ at_cells
    links = drifts[..., None] * departures.walks[kinds, :cells, cells:]
    links += at_cells.swapaxes(1, 2) @ at_targets
    gains, walks = np.linalg.solve(among, links), departures.walks[:, cells:, cells:]
    means = centres[:, cells:] + np.einsum("kn,knt->kt", logs - centres[:, :cells], gains)
    variances = drifts * walks.diagonal(0, 1, 2)[kinds] + (at_targets**2).sum(axis=1)
    variances = (variances - (links * gains).sum(axis=1)).clip(0)
    variances += scatters * departures.spreads[kinds, cells:]

    deviations, each, both = means - weights @ means, weights[:, None, None], ((0, 1), (0, 1))
    rates = np.bincount(kinds, weights * drifts[:, 0], len(walks))
    covariance: Floats = np.tensordot(rates.astype(float), walks, 1)
    covariance += np.tensordot(each * at_targets, at_targets, both)
    covariance += (deviations.T * weights) @ deviations - np.tensordot(each * links, gains, both)
    influence, scatter = (each * gains).sum(axis=0).T, float(weights @ scatters[:, 0])
    return Mixture(weights, means, variances, covariance, influence, scatter)
