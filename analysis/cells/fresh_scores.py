"""What a search scored and constrained, measured again on the fresh SCMs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from metatransfer.analysis.cells.caveats import failures
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.results.manifest import Constraint, SearchRecord, measure_column
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.estimates import Estimate, share
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import FAILED_STATUSES, Value


def scored_values(search: SearchRecord, runs: CellResults, name: str) -> Floats:
    """Return what a search averages in each run: a measure, a time's log, or 1 for an outcome.

    A failed run has no value of a measure, and counts against a bound on a share of finished runs.
    """
    stored = runs.stored or runs
    constraint = search.constraints.get(name)
    if constraint and constraint.status:
        flags = stored.column("status") == OUTCOMES.index(constraint.status)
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
        bounds = (
            bound for bound in (self.constraint.min, self.constraint.max) if bound is not None
        )
        return not any(self.fresh.low < bound < self.fresh.high for bound in bounds)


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
    runs: int
    caveat: str
    scores: Sequence[Estimate | None]
    is_dominated: bool
    """Whether another point is better in one objective on the fresh SCMs, and no worse in both."""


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
            count = int((runs.units.searches == repeat).sum())
            params = selection.trials[trial].params
            points.append(
                FrontPoint(
                    repeat, number, params, count, failures([runs]), scores[number], beats.any()
                )
            )
    return points
