"""A trial's score, from its runs on the tuning SCMs."""

import math
from collections.abc import Sequence
from statistics import fmean

from metatransfer.analysis.results.manifest import SearchRecord
from metatransfer.analysis.searches.selection import Trial, mean_score, metric
from metatransfer.schema import FAILED_STATUSES, Measure, Value
from metatransfer.tasks.core.settings import Values

_PENALTY_FACTOR = 10


def penalty_of(budget: Sequence[str], corners: Sequence[Values]) -> float | None:
    """Ten times the largest budget at any corner of a search space. None if there is no budget."""
    budgets = (math.prod(float(corner[name] or 0) for name in budget) for corner in corners)
    return _PENALTY_FACTOR * max(budgets) if budget else None


def scored_trial(
    search: SearchRecord,
    objective: Measure,
    params: Values,
    values: Sequence[Value],
    statuses: Sequence[str],
    measures: Sequence[Values],
) -> Trial:
    """A trial from each run's objective, status and other measures.

    Its score is the mean of the objective, or of its logarithm if it is a time. A run that did not
    converge counts as the search's penalty, so it is worse than every run that did. One run that
    failed, or that has no value of another objective, gives the worst score there is.
    """
    finished = [run for run, status in enumerate(statuses) if status not in FAILED_STATUSES]
    mean = mean_score([values[run] for run in finished], search.penalty)
    failed = len(values) - len(finished)
    return Trial(
        params,
        score=worst_score(objective) if failed or mean is None else mean,
        metrics=_metrics(search, statuses, [measures[run] for run in finished]),
        failed=failed,
        finished_score=mean if failed else None,
    )


def refused_trial(search: SearchRecord, objective: Measure, params: Values, reason: str) -> Trial:
    """A trial at a point that the settings refuse, which has no runs."""
    worst = worst_score(objective)
    first_score = worst if search.prune else None
    return Trial(params, worst, first_score, dict.fromkeys(search.metrics), refused=reason)


def _metrics(
    search: SearchRecord, statuses: Sequence[str], measures: Sequence[Values]
) -> dict[str, float | None]:
    """The second objective and the constrained quantities, each in its own unit.

    `measures` are those of the runs that finished, since trials rank by their failures first.
    """
    metrics: dict[str, float | None] = {}
    for name in search.metrics:
        if name in search.measures:
            metrics[name] = metric([run[name] for run in measures], search.penalties.get(name))
        else:
            metrics[name] = fmean(status == search.constraints[name].status for status in statuses)
    return metrics


def worst_score(objective: Measure) -> float:
    return math.inf if objective.better == "lower" else -math.inf
