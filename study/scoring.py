"""A trial's score, from its runs on the tuning SCMs."""

import math
from collections.abc import Sequence
from statistics import fmean

from analysis.manifest import Measure
from tasks.contract import Result
from tasks.settings import Values

_PENALTY = 10


def score(results: Sequence[Result], objective: Measure, corners: Sequence[Values]) -> float:
    """The mean of the objective, or of its logarithm if it is a time.

    A run that did not converge counts as ten times the largest budget at any of the `corners` of
    the search space, so it is worse than every run that did. For other objectives, one run without
    a value gives the worst score there is.
    """
    values = [result.measures[objective.name] for result in results]
    if objective.budget:
        budgets = (math.prod(float(at[name] or 0) for name in objective.budget) for at in corners)
        penalty = _PENALTY * max(budgets)
        return fmean(math.log(penalty if value is None else float(value)) for value in values)
    numbers = [math.nan if value is None else float(value) for value in values]
    if not all(map(math.isfinite, numbers)):
        return math.inf if objective.better == "lower" else -math.inf
    return fmean(numbers)
