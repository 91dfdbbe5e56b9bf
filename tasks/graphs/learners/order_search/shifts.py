"""How far each environment moves each variable, in nats, and which targets that points to."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy
from scipy.stats import rankdata

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.graph_data import Data
from metatransfer.tasks.graphs.learners.order_search.tuning import TUNING
from metatransfer.tasks.graphs.learners.regression.environments import EnvironmentRows
from metatransfer.tasks.graphs.learners.regression.features import Features
from metatransfer.tasks.graphs.learners.regression.least_squares import Parents, solve_ridge

_RIDGE = 1e-8


def marginal_shifts(data: Data, group: Ints, groups: int, unmoved: Flags | None = None) -> Floats:
    """Return the log-likelihood ratio [groups, d] of each histogram against a baseline's.

    A variable's baseline is group 0, and the other groups in which it is `unmoved`, [groups, d].
    What chance could give is subtracted, down to 0.
    """
    bins = int(np.clip(np.sqrt(_usual_rows(group) / 2), 3, 16))
    shifts = np.empty((groups, len(data.states)))
    in_baseline = np.zeros(shifts.shape, bool) if unmoved is None else unmoved.copy()
    in_baseline[0] = True
    for variable, (column, states) in enumerate(zip(data.values.T, data.states, strict=True)):
        binned = column if states else (rankdata(column, "min") - 1) * bins // len(column)
        levels, codes = np.unique(binned, return_inverse=True)
        counts = np.zeros((groups, len(levels)))
        np.add.at(counts, (group, codes), 1)
        baseline_counts = counts * in_baseline[:, variable, None]
        others = baseline_counts.sum(axis=0) - baseline_counts
        ratio = _entropy(counts + others) - _entropy(counts) - _entropy(others)
        by_chance = (len(levels) - 1) / 2
        shifts[:, variable] = ratio - by_chance - TUNING.chance_deviations * np.sqrt(by_chance)
    return np.maximum(shifts, 0)


def precedence(data: Data, targets: Flags) -> Floats:
    """Return how far j has moved where i is the only target, [d, d]. Only descendants can move.

    All are 0 if the baseline has a target too, since its descendants would seem to move everywhere.
    """
    size = len(data.states)
    if targets[0].any():
        return np.zeros((size, size))
    group = np.where(targets.sum(axis=1) == 1, 1 + targets.argmax(axis=1), size + 1)
    group[0] = 0
    group_of_rows = group[data.environment]
    shifts = marginal_shifts(data, group_of_rows, size + 2)
    if (group_of_rows == 0).sum() < _usual_rows(group_of_rows):
        # So few observational rows would cap the evidence, however many others there are.
        shifts = marginal_shifts(data, group_of_rows, size + 2, unmoved=shifts == 0)
    return shifts[1:-1] * ~np.eye(size, dtype=bool)


def _usual_rows(group: Ints) -> float:
    """Return the median size of the groups that have rows."""
    return float(np.median(np.unique(group, return_counts=True)[1]))


def _entropy(counts: Floats) -> Floats:
    """Return minus the log-likelihood of each row of counts under its own shares."""
    totals = counts.sum(axis=1)
    return xlogy(totals, totals) - xlogy(counts, counts).sum(axis=1)


def mechanism_shifts(
    features: Features,
    environments: EnvironmentRows,
    parents: Sequence[Parents],
    changed: Flags,
    is_hard: bool,
    is_categorical: Flags,
) -> Floats:
    """Return what each environment gains [environments, d] from a mechanism of its own.

    The shared mechanism is fitted to the rows that are not `changed`. An environment's own is a
    Gaussian that has no parents if `is_hard`, and is otherwise linear in them.
    """
    shifts = []
    for child, rows in enumerate(changed.T):
        response = features.response(child)
        inputs = np.column_stack([features.inputs(parents[child]), np.ones(len(rows))])
        kept = inputs[~rows]
        slopes = solve_ridge(kept.T @ kept, kept.T @ response[~rows], _RIDGE * len(kept))
        own = environments.variances(response)
        if not is_hard:
            own = np.minimum(own, _own_variances(features, environments, child, parents[child]))
        floor = TUNING.indicator_noise if is_categorical[child] else _RIDGE
        errors = environments.means((response - inputs @ slopes) ** 2) + floor
        usual = np.median(errors[environments.of_rows], axis=0)
        noise = np.minimum(errors, TUNING.noise_ratio * usual)
        per_row = np.log(noise) + errors / noise - 1 - np.log(own + floor)
        shifts.append(environments.sizes / 2 * per_row.sum(axis=1))
    return np.transpose(shifts)


def still_depend(
    features: Features, environments: EnvironmentRows, parents: Sequence[Parents], targets: Flags
) -> bool:
    """Say whether most targets that have parents still depend on them, as if changed softly."""
    votes: list[bool] = []
    for child, is_target in enumerate(targets.T):
        if parents[child] and is_target.any():
            marginal = environments.variances(features.response(child)) + _RIDGE
            conditional = _own_variances(features, environments, child, parents[child]) + _RIDGE
            votes.extend(row.any() for row in (conditional < marginal)[is_target])
    return 2 * sum(votes) > len(votes)


def _own_variances(
    features: Features, environments: EnvironmentRows, child: int, parents: Parents
) -> Floats:
    """Return the residual variances of a linear regression in each environment, raised by a BIC."""
    blocks = [features.response(variable) for variable in (*sorted(parents), child)]
    columns, sizes = np.column_stack(blocks).T, environments.sizes[:, None]
    covariances = environments.moments(columns)[1] / np.maximum(sizes, 1)[:, None]
    count = len(columns) - features.responses[child]
    gram, cross = covariances[:, :count, :count], covariances[:, :count, count:]
    explained = (cross * solve_ridge(gram, cross, _RIDGE)).sum(axis=1)
    residual = covariances.diagonal(axis1=1, axis2=2)[:, count:] - explained
    raised = np.maximum(residual, 0) * np.maximum(sizes, 1) ** (count / np.maximum(sizes, 1))
    return np.where(sizes > 3 * count, raised, np.inf)


def guess_targets(data: Data, marginal: Floats) -> Flags:
    """Guess, without a graph, that a target is the shifted variable that others shift least.

    Whatever shifts a variable also tends to shift its descendants, but not the reverse.
    """
    totals = marginal.sum(axis=0)
    shares = marginal / np.where(totals > 0, totals, 1)
    return _leading_targets(data, shares * np.sqrt(marginal), 1, np.zeros(len(data.targets)))


def choose_targets(data: Data, marginal: Floats, mechanism: Floats, max_targets: int) -> Flags:
    """Choose as targets the variables whose histogram and mechanism have both shifted most."""
    sizes = np.bincount(data.environment, minlength=len(data.targets))
    scores = np.minimum(marginal, mechanism)
    return _leading_targets(data, scores, max_targets, TUNING.further_target * sizes)


def _leading_targets(data: Data, scores: Floats, count: int, further_score: Floats) -> Flags:
    """Return the known targets, then the highest positive scores, up to `count` an environment."""
    if data.has_all_targets:
        return data.targets
    ranks = np.where(data.targets, -np.inf, -scores).argsort(axis=1, stable=True).argsort(axis=1)
    least = np.where(ranks == 0, 0, further_score[:, None])
    return data.targets | ((ranks < count) & (scores > least))
