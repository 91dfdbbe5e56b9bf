"""Whether a search's range was too narrow: its winner is on an edge, and not on a plateau.

The three tolerances were chosen by hand.
"""

import math

import numpy as np

from metatransfer.analysis.results.search_records import Range
from metatransfer.analysis.searches.selection import Selection, Trial
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import TaskDescription

_WELL_INSIDE = 0.15
"""A trial is well inside a range if it is this share of the range away from the winner."""
_AS_GOOD = 0.02
_MOST_RUNS = 0.75


def is_cut_off(selection: Selection, name: str, decided_at: Floats | None) -> bool:
    """Tell whether a wider range may hold a better value of a setting than the winner's.

    Args:
        decided_at: For a sequential test, the samples at which the fresh runs decided. One that
            decides within its first episode would do just the same in any longer episode.
    """
    span, value = selection.search.space[name], selection.trials[selection.winner].params.get(name)
    if not (isinstance(span, Range) and isinstance(value, int | float) and span.is_edge(value)):
        return False
    place = span.position(value)
    others = (trial.params.get(name) for trial in _as_good_as_winner(selection))
    places = [span.position(other) for other in others if isinstance(other, int | float)]
    if any(abs(other - place) >= _WELL_INSIDE for other in places):
        return False
    if decided_at is None or place < 0.5 or name not in length_settings(selection.task):
        return True
    return bool((decided_at < value).mean() < _MOST_RUNS)


def length_settings(task: TaskDescription) -> list[str]:
    """Return the settings whose product is the number of samples in one episode."""
    times = [task.measure(name) for name in task.decision.times] if task.decision else []
    return [name for time in times[1:2] for name in time.budget if name not in times[0].budget]


def _as_good_as_winner(selection: Selection) -> list[Trial]:
    """Return the trials within 2% of the winner's time, or 2% of the way to the median score."""
    best = selection.trials[selection.winner].score
    if not math.isfinite(best):
        return []
    trials = [trial for trial in selection.trials.values() if math.isfinite(trial.score)]
    scale = 1.0
    if not selection.task.measure(selection.search.objective).budget:
        scale = abs(float(np.median([trial.score for trial in trials])) - best)
    return [trial for trial in trials if abs(trial.score - best) <= _AS_GOOD * scale]
