"""What a cell's search amounts to: its scores on fresh SCMs, and which settings mattered."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.results.manifest import measure_column
from metatransfer.analysis.results.search_records import Choices, Constraint, Range, SearchRecord
from metatransfer.analysis.searches.edges import length_settings
from metatransfer.analysis.stats.estimates import Estimate, share
from metatransfer.analysis.stats.statistics import means
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import FAILED_STATUSES, Measure, TaskDescription, Value

_TRIALS_FOR_EACH_TERM = 3
"""Importances need this many trials for each coefficient of their model. Chosen by hand."""


def scored_values(search: SearchRecord, runs: CellResults, name: str) -> Floats:
    """Return what a search averages in each run: a measure, a time's log, or 1 for an outcome.

    A failed run has no value of a measure, and counts against a bound on a share of finished runs.
    """
    stored = runs.stored or runs
    constraint = search.constraints.get(name)
    if constraint and constraint.status:
        flags = stored.ended(constraint.status)
        if constraint.max is not None and constraint.status not in FAILED_STATUSES:
            flags |= stored.failed
        return flags.astype(float)
    values = stored.column(measure_column(runs.task, name))
    penalty = search.penalty_of(name)
    return np.where(stored.failed, np.nan, np.log(np.fmin(values, penalty)) if penalty else values)


def fresh_score(
    search: SearchRecord, runs: CellResults, name: str, repeat: int | None = None
) -> Estimate | None:
    """Score the winners' fresh runs as the search would. Return None if a run has no value."""
    values = scored_values(search, runs, name)
    if repeat is not None:
        values = values[runs.units.searches == repeat]
    if not len(values) or np.isnan(values).any():
        return None
    is_share = name not in (search.objective, *search.measures)
    if is_share or runs.task.measure(measure_column(runs.task, name)).kind == "bool":
        return share(values)
    estimate = mean_estimate(values)
    if not search.penalty_of(name):
        return estimate
    with np.errstate(over="ignore"):
        return Estimate(*np.exp([estimate.value, estimate.low, estimate.high]).tolist())


def mean_estimate(values: Floats) -> Estimate:
    """Return the mean, with Student's interval."""
    count, mean = len(values), float(values.mean())
    reach = stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5 if count > 1 else np.inf
    return Estimate(mean, float(mean - reach), float(mean + reach))


@dataclass(frozen=True)
class ConstraintCheck:
    """Checks one constraint on the fresh runs of a cell, or of a point of its front."""

    runs: CellResults
    name: str
    constraint: Constraint
    fresh: Estimate | None

    @property
    def held(self) -> bool:
        return self.fresh is not None and self.constraint.excess(self.fresh.value) <= 0

    @property
    def is_clear(self) -> bool:
        """Tell whether the whole interval lies on one side of each bound."""
        if self.fresh is None:
            return True
        low, high = self.fresh.low, self.fresh.high
        bounds = self.constraint.min, self.constraint.max
        return not any(bound is not None and low < bound < high for bound in bounds)


def constraint_checks(cell: CellResults) -> list[ConstraintCheck]:
    """Check each of a cell's constraints, once its search has ended and its winners have runs."""
    search = cell.record.search
    if not search or cell.is_tuning:
        return []
    return [
        ConstraintCheck(runs, name, constraint, fresh_score(search, runs, name))
        for runs in (cell, *cell.front)
        if runs.finished
        for name, constraint in search.constraints.items()
    ]


@dataclass(frozen=True)
class FrontPoint:
    """Holds a trial of one search's Pareto front, with both objectives on the fresh SCMs."""

    repeat: int
    number: int
    params: Mapping[str, Value]
    runs: CellResults
    scores: Sequence[Estimate | None]
    is_dominated: bool
    """A point is dominated if another is better in one objective and no worse in the other."""


def front_points(cell: CellResults) -> list[FrontPoint]:
    """Return the points of a cell's Pareto fronts. There are none without two objectives."""
    search = cell.record.search
    if not search or not search.second_objective:
        return []
    signs = [cell.task.measure(name).sign for name in search.objectives]
    points = []
    for repeat, selection in cell.selections.items():
        members = list(zip((cell, *cell.front), selection.outcome.winners, strict=False))
        scores = [
            [fresh_score(search, runs, name, repeat) for name in search.objectives]
            for runs, _ in members
        ]
        values = np.array([[s.value if s else np.nan for s in pair] for pair in scores])
        losses = np.where(np.isnan(values), np.inf, values * signs)
        for number, (runs, trial) in enumerate(members if selection.has_best else ()):
            beats = (losses <= losses[number]).all(axis=1) & (losses < losses[number]).any(axis=1)
            params = selection.trials[trial].params
            points.append(FrontPoint(repeat, number, params, runs, scores[number], beats.any()))
    return points


class Gap(NamedTuple):
    """Sets the winners' mean score on the tuning SCMs beside the same score on the fresh ones.

    For a time both are geometric means, with the search's penalty for not converging, and `change`
    is the fresh score over the tuning score. Otherwise it is their difference.
    """

    tuning: float
    fresh: Estimate
    change: Estimate


def tuning_gap(cell: CellResults) -> Gap | None:
    """Return the gap of a finished cell that has a winner, no failed run and its own rule."""
    search = cell.record.search
    if not search or cell.stored or cell.finished < cell.planned_runs or cell.is_tuning:
        return None
    if not cell.winners or cell.failed.any():
        return None
    values = cell.column(search.objective)
    tuning = float(np.mean(cell.winning_scores))
    if search.penalty:
        values = np.log(np.nan_to_num(values, nan=search.penalty))
    if not np.isfinite(np.append(values, tuning)).all():
        return None
    draws, design = means(values, cell.units), cell.units.design
    estimate = design.exp_estimate if search.penalty else design.estimate
    score = float(np.exp(tuning)) if search.penalty else tuning
    return Gap(score, estimate(draws), estimate(draws - tuning))


def importances(cell: CellResults) -> dict[str, float]:
    """Return the share of the variance in the trials' ranks that only each setting explains.

    The model adds a parabola for each range and a level for each choice, and its shares are
    adjusted for its size. It is empty with too few trials. Refused points are no trials here.
    """
    search = cell.record.search
    trials = cell.trials[cell.trials["refused"].isna()] if "refused" in cell.trials else cell.trials
    if not search or not len(trials):
        return {}
    points = [json.loads(text) for text in trials["params"]]
    values = pd.DataFrame(points)
    texts = pd.DataFrame([{k: repr(v) for k, v in point.items()} for point in points])
    terms = {
        name: _terms((texts if isinstance(span, Choices) else values)[name], span)
        for name, span in search.space.items()
        if name in values
    }
    ranks = _ranks(cell, trials)
    coefficients = 1 + sum(columns.shape[1] for columns in terms.values())
    if len(ranks) < _TRIALS_FOR_EACH_TERM * coefficients or not np.ptp(ranks):
        return {}
    full_model = _unexplained(ranks, list(terms.values()))
    return {
        name: max(0.0, _unexplained(ranks, [c for n, c in terms.items() if n != name]) - full_model)
        for name in terms
    }


def stopping_steps(trials: pd.DataFrame) -> Floats:
    """Return the step at which each trial was stopped early, and NaN for the other trials."""
    return trials.reindex(columns=["stopped_at_step"]).to_numpy(float, na_value=np.nan)[:, 0]


def _ranks(cell: CellResults, trials: pd.DataFrame) -> Floats:
    """Return the share of its search's trials that beat each, at the last rung that both reach."""
    search, scores = cell.record.search, trials["score"].astype(float)
    assert search
    losses = pd.DataFrame({"end": cell.task.measure(search.objective).sign * scores})
    if stop := search.early_stop:
        sign, is_stopped = -1 if stop.better == "higher" else 1, stopping_steps(trials) >= 0
        curves = map(json.loads, trials["rung_values"].fillna("[]"))
        rungs = [{n: sign * y for n, (_, y) in enumerate(each[: stop.rungs])} for each in curves]
        losses = pd.DataFrame(rungs, trials.index, dtype=float).join(losses[~is_stopped])
        losses[~is_stopped & np.isinf(scores) | losses.isna().all(axis=1)] = np.inf

    def net_defeats(values: pd.DataFrame) -> "pd.Series[float]":
        groups = values.groupby(trials["repeat"])
        return (groups.rank() - (groups.transform("count") + 1) / 2).sum(axis=1)

    going_on = losses.where(losses.shift(-1, axis=1).notna())
    sizes = scores.groupby(trials["repeat"]).transform("size")
    return np.asarray(0.5 + (net_defeats(losses) - net_defeats(going_on)) / sizes)


def steps_saved(cell: CellResults) -> float | None:
    """Return the share of the trials' steps that stopping saved, if full runs are equally long."""
    search, stops = cell.record.search, stopping_steps(cell.trials)
    if not search or not search.early_stop:
        return None
    ended = cell.trials.loc[np.isfinite(cell.trials["score"]), "rung_values"].dropna()
    lengths = {json.loads(text)[-1][0] for text in ended}
    if len(lengths) != 1 or len(ended) < 2 or not (steps := search.replicates * lengths.pop()):
        return None
    return float(np.nansum(1 - stops / steps) / cell.trials["refused"].isna().sum())


def _terms(values: "pd.Series[float]", span: Range | Choices) -> np.ndarray:
    """Return a setting's columns. They are centred, and 0 in the trials without the setting."""
    given = values.dropna()
    if isinstance(span, Choices):
        columns = pd.get_dummies(given, drop_first=True).to_numpy(float)
    else:
        numbers = given.to_numpy(float)
        scaled = np.log(numbers) if span.log else numbers / (span.high - span.low)
        columns = (scaled - scaled.mean())[:, None] ** [1, 2]
    terms = np.zeros((len(values), columns.shape[1]))
    terms[values.notna().to_numpy()] = columns - columns.mean(axis=0)
    return terms


def _unexplained(ranks: np.ndarray, terms: Sequence[np.ndarray]) -> float:
    """Return 1 less the adjusted R². The cap at 1 keeps useless terms from doing harm."""
    basis = np.column_stack([np.ones(len(ranks)), *terms])
    solution, _, rank, _ = np.linalg.lstsq(basis, ranks)
    variance = ((ranks - basis @ solution) ** 2).sum() / (len(ranks) - rank)
    return min(1.0, float(variance / ranks.var(ddof=1)))


def time_measures(task: TaskDescription) -> tuple[Measure, Measure] | None:
    """Return a task's time in steps, such as episodes, and in what they use, such as samples."""
    times = task.decision.times if task.decision else ()
    return (task.measure(times[0]), task.measure(times[1])) if len(times) > 1 else None


def trade_off(cell: CellResults, clocks: tuple[Measure, Measure]) -> pd.DataFrame:
    """Return both times, as `steps` and `spent`, of the trials in which every run converged.

    `front` marks the Pareto front: the trials that no other trial beats in both.
    """
    search = cell.record.search
    assert search is not None
    trials = cell.trials[cell.trials["converged"] == search.replicates]
    spent_per_step = trials[length_settings(cell.task)].astype(float).prod(axis=1)
    step_counts = np.exp(trials["score"].astype(float))
    if search.objective == clocks[1].name:
        step_counts /= spent_per_step
    points = pd.DataFrame({"steps": step_counts, "spent": step_counts * spent_per_step})
    points = points.sort_values(["steps", "spent"])
    return points.assign(front=points["spent"] <= points["spent"].cummin())
