"""Whether a search's range was too narrow: its winner is on an edge, and not on a plateau."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from metatransfer.analysis.results.manifest import Range
from metatransfer.analysis.searches.selection import Selection
from metatransfer.schema import Value

if TYPE_CHECKING:
    from metatransfer.analysis.cells.cells import CellResults

_WELL_INSIDE = 0.15
"""This share of a range away from the winner, a trial is no longer its neighbour."""
_AS_GOOD = 0.02
_MOST_RUNS = 0.75


def edge_settings(cell: CellResults) -> list[str]:
    space = cell.record.search.space if cell.record.search else {}
    searches = [search for search in cell.selections.values() if search.has_best]
    return [
        name
        for name, span in space.items()
        if isinstance(span, Range) and any(_is_cut_off(cell, each, name, span) for each in searches)
    ]


def _is_cut_off(cell: CellResults, search: Selection, name: str, span: Range) -> bool:
    value = search.trials[search.winner].params.get(name)
    if not isinstance(value, int | float) or not span.is_edge(value):
        return False
    places = [
        _place(span, other)
        for params in _as_good_as_winner(cell, search)
        if isinstance(other := params.get(name), int | float)
    ]
    is_matched_inside = any(abs(place - _place(span, value)) >= _WELL_INSIDE for place in places)
    return not (is_matched_inside or _ends_within_an_episode(cell, name, span, value))


def _ends_within_an_episode(cell: CellResults, name: str, span: Range, value: float) -> bool:
    """Whether this is the longest episode, and most runs decide before the first one is over.

    A sequential test that has decided by then would do just the same in any longer episode.
    """
    decision = cell.task.decision
    if decision is None or cell.has_hold or not cell.finished or _place(span, value) < 0.5:
        return False
    in_episodes, in_samples = (cell.task.measure(time) for time in decision.times[:2])
    is_length = name in in_samples.budget and name not in in_episodes.budget
    return is_length and bool((cell.column(in_samples.name) < value).mean() >= _MOST_RUNS)


def _as_good_as_winner(cell: CellResults, search: Selection) -> list[Mapping[str, Value]]:
    """The trials within 2% of it for a time, and otherwise within 2% of the way to the median."""
    best = search.trials[search.winner].score
    if not math.isfinite(best):
        return []
    trials = [trial for trial in search.trials.values() if math.isfinite(trial.score)]
    scale = 1.0
    if not cell.task.measure(search.search.objective).budget:
        scale = abs(float(np.median([trial.score for trial in trials])) - best)
    return [trial.params for trial in trials if abs(trial.score - best) <= _AS_GOOD * scale]


def _place(span: Range, value: float) -> float:
    """From 0 at the low end of a range to 1 at the high end, on its own scale."""
    low, high, value = (math.log(x) if span.log else x for x in (span.low, span.high, value))
    return (value - low) / (high - low)
