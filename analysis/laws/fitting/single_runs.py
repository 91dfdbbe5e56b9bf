"""Runs that stand alone become cells of one run, which only their scatter about a law weighs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from metatransfer.analysis.laws.fitting.forms import POWER, Form, candidate_forms
from metatransfer.analysis.laws.fitting.likelihood import censored_terms
from metatransfer.analysis.laws.fitting.models import Loss, best_fit, squared_errors
from metatransfer.analysis.stats.bootstrap import BootstrapDesign, Ints
from metatransfer.analysis.stats.log_moments import LogMoments
from metatransfer.analysis.stats.survival import Floats

MAX_CELLS = 400
"""More cells or single runs than this are averaged with their neighbours, to bound the work."""
MIN_ROBUST = 30
"""This many runs can tell an outlier from a bend in the law. It was chosen by hand."""
_CAUCHY = 2.385 / 0.6745
"""Cauchy's weights are 95% efficient at this scale, in median absolute residuals."""
_ROUNDS, _CENSORED_ROUNDS = 15, 4
_MIN_SCATTER, _MAX_SCATTER = 1e-5, 100.0


@dataclass(frozen=True)
class _FormFit:
    """A form's best fit has a deviance of twice its negative log-likelihood, up to a constant."""

    form: Form
    parameters: Floats
    spread: float
    deviance: float


def of_single_runs(
    logs: Floats, points: Floats, wanted: str | None = None, counts: Ints | int = 1
) -> LogMoments:
    """Make each run a cell, from its `logs` and its `points` [runs, axes].

    With many runs, each gets Cauchy's weight by its distance from the `wanted` form, or else from
    the best. A logarithm may be the mean of `counts` runs.
    """
    precisions = counts * np.ones(len(logs))

    def fit(form: Form, starts: Floats) -> _FormFit:
        loss = squared_errors(logs, precisions)
        parameters, squares = best_fit(form, starts, loss, _MIN_SCATTER**2)
        deviance = len(logs) * np.log(squares + _MIN_SCATTER**2)
        return _FormFit(form, parameters, (squares / len(logs)) ** 0.5, deviance)

    best = _best_form(logs, points, len(logs), wanted if len(logs) >= MIN_ROBUST else POWER, fit)
    form, parameters, weights = best.form, best.parameters, np.ones(len(logs))
    for _ in range(_ROUNDS if len(logs) >= MIN_ROBUST else 0):
        residuals = (logs - form.logs(parameters)) * precisions**0.5
        scale = _CAUCHY * max(float(np.median(abs(residuals))), _MIN_SCATTER)
        weights = 1 / (1 + (residuals / scale) ** 2)
        loss = squared_errors(logs, weights * precisions)
        parameters = best_fit(form, parameters[None], loss, scale**2 / 100)[0]
    sample = _sample(logs, np.zeros(len(logs), bool), weights * precisions, best)
    if weights.min() == 1:
        return sample
    # This is Huber's variance of the estimate, over the one that fixed weights would give.
    sandwich = np.mean(weights * (1 - weights)) / np.mean(weights * (2 * weights - 1)) ** 2
    return replace(sample, inflation=float(sandwich * weights.mean() / (1 - weights.mean())))


def of_censored_runs(
    logs: Floats, points: Floats, censored: np.ndarray, wanted: str | None = None
) -> LogMoments:
    """Make each run a cell with normal noise, where the `censored` ones exceed their `logs`."""

    def deviance(log_spread: float, centres: Floats) -> float:
        loss = _censored_errors(logs, censored, np.exp(log_spread))
        return float(loss(centres[None], np.zeros(1, int))[0][0] + 2 * observed * log_spread)

    def fit(form: Form, starts: Floats) -> _FormFit:
        loss = squared_errors(logs, np.where(censored, 0.01, 1))
        parameters = best_fit(form, starts, loss, _MIN_SCATTER**2)[0]
        ends = np.log(_MIN_SCATTER), np.log(_MAX_SCATTER)
        for _ in range(_CENSORED_ROUNDS):
            centres = form.logs(parameters)
            spread = np.exp(minimize_scalar(deviance, bounds=ends, args=(centres,)).x)
            loss = _censored_errors(logs, censored, spread)
            parameters = best_fit(form, parameters[None], loss, 1.0)[0]
        return _FormFit(form, parameters, spread, deviance(np.log(spread), form.logs(parameters)))

    observed = int((~censored).sum())
    best = _best_form(logs, points, observed, wanted, fit)
    return _sample(logs, censored, np.ones(len(logs)), best)


def _censored_errors(logs: Floats, censored: np.ndarray, spread: float) -> Loss:
    of_observed = squared_errors(logs, ~censored / spread**2)

    def loss(centres: Floats, fits: Ints) -> tuple[Floats, Floats, Floats]:
        squares, slopes, curvatures = of_observed(centres, fits)
        terms, pulls, bends = (censored * part for part in censored_terms(logs, centres, spread))
        return squares + 2 * terms.sum(axis=1), slopes + pulls, curvatures + bends

    return loss


def _best_form(
    logs: Floats,
    points: Floats,
    observed: int,
    wanted: str | None,
    fit: Callable[[Form, Floats], _FormFit],
) -> _FormFit:
    """Return the fit of the `wanted` form, or the best by the small-sample Akaike criterion."""
    exponents = np.linalg.lstsq(np.column_stack([np.ones(len(logs)), points]), logs)[0][1:]
    fits, scores = {}, {}
    forms = candidate_forms(points, points)
    for form in [form for form in forms if form.name == wanted == POWER] or forms:
        starts = form.starts(logs, exponents)
        size = starts.shape[1]
        if observed > size + 1 or form.name == POWER:
            fits[form.name] = fit(form, starts)
            penalty = 2 * size * observed / max(1, observed - size - 1)
            scores[form.name] = fits[form.name].deviance + penalty
    return fits.get(wanted or "") or fits[min(scores, key=scores.__getitem__)]


def _sample(logs: Floats, censored: np.ndarray, weights: Floats, best: _FormFit) -> LogMoments:
    """Give each run the spread about the `best` form, corrected for its number of parameters."""
    observed = int((~censored).sum())
    dof = max(0, observed - len(best.parameters))
    spread = max(best.spread * np.sqrt(observed / max(1, dof)), _MIN_SCATTER)
    counts = (weights * ~censored)[None]
    groups = np.ones((1, censored.sum())), logs[censored], np.flatnonzero(censored)
    design = BootstrapDesign(dof + 1, pooled=True)
    return LogMoments(design, counts, counts * logs, counts * (logs**2 + spread**2), *groups)


def boxes_of(points: Floats, most: int) -> Ints:
    """Number each of `points` [n, axes] by its box in a grid of at most `most` boxes."""
    bins = int(most ** (1 / points.shape[1]))
    places = (bins - 1) * (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-300)
    return np.unique(np.rint(places), axis=0, return_inverse=True)[1]
