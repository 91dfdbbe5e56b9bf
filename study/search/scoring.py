"""A trial is scored by its runs on the tuning SCMs."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from metatransfer.analysis.results.search_records import SearchRecord
from metatransfer.analysis.searches.selection import Trial, mean_score, metric
from metatransfer.schema import FAILED_STATUSES, Measure, Value
from metatransfer.tasks.core.settings import Values

PRUNING_SHARE = 4
"""Pruning judges a trial on the first 1 / PRUNING_SHARE of its SCMs."""
_PENALTY_FACTOR = 10


class TuningResult(NamedTuple):
    """A search needs only this of a tuning run: its objective's `value`, and other `measures`."""

    value: Value
    status: str
    seconds: float
    measures: Values
    error: str | None = None
    rung_values: str | None = None
    stopped_at_step: int | None = None


def penalty_of(budget: Sequence[str], corners: Sequence[Values]) -> float | None:
    """Return ten times the largest budget at any corner of a space, if settings give a budget."""
    budgets = (math.prod(float(corner[name] or 0) for name in budget) for corner in corners)
    return _PENALTY_FACTOR * max(budgets) if budget and budget[0] in corners[0] else None


def score_trial(
    search: SearchRecord, objective: Measure, params: Values, results: Sequence[TuningResult]
) -> Trial:
    """Score a trial by its runs.

    Its score is the mean of the objective, or of its logarithm if it is a time. A run that did not
    converge counts as the search's penalty, so it is worse than every run that did. One run that
    failed, or that has no value of another objective, gives the worst score there is.
    """
    finished = [run for run in results if run.status not in FAILED_STATUSES]
    mean = mean_score([run.value for run in finished], search.penalty)
    failed = len(results) - len(finished)
    return Trial(
        params,
        score=worst_score(objective) if failed or mean is None else mean,
        metrics={name: _metric(search, name, results) for name in search.metrics},
        failed=failed,
        finished_score=mean if failed else None,
        failure=next((run.error for run in results if run.error), None),
        stopped_at_step=results[0].stopped_at_step,
        rung_values=results[0].rung_values,
    )


def refused_trial(search: SearchRecord, objective: Measure, params: Values, reason: str) -> Trial:
    """Return the trial of a point that the settings refuse. It has no runs, and the worst score."""
    worst = worst_score(objective)
    first_score = worst if search.prune else None
    return Trial(params, worst, first_score, dict.fromkeys(search.metrics), refused=reason)


def _metric(search: SearchRecord, name: str, results: Sequence[TuningResult]) -> float | None:
    """Return the second objective or a constrained quantity, in its own unit.

    A measure counts only the runs that finished, since trials rank by their failures first.
    """
    if name not in search.measures:
        return fmean(run.status == search.constraints[name].status for run in results)
    values = [run.measures[name] for run in results if run.status not in FAILED_STATUSES]
    return metric(values, search.penalties.get(name))


def worst_score(objective: Measure) -> float:
    return math.inf if objective.better == "lower" else -math.inf
