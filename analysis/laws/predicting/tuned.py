"""Predict the best settings at sizes that were not run."""

import math
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.series import Series, log_points
from metatransfer.analysis.laws.predicting.extrapolation import Observations, estimates_at
from metatransfer.analysis.results.manifest import Range
from metatransfer.analysis.searches.selection import FAR, Selection, distance
from metatransfer.analysis.stats.estimates import Estimate
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import Value

_LEADING_SHARE = 0.25
"""This share of a search's trials, chosen by hand, locates its optimum. One winner is noisy."""


@dataclass(frozen=True)
class BestSetting:
    """A predicted `value` lies in the search's range. A positive number has an `estimate` too."""

    value: Value
    estimate: Estimate | None = None
    is_clipped: bool = False


def best_settings(series: Series, targets: Floats) -> list[dict[str, BestSetting]]:
    """Predict each searched setting at each target. Only positive numbers follow a law.

    Any other setting is that of the nearest cell's winner.
    """
    cells = [cell for cell in series.cells if cell.winners]
    if not cells or not (search := cells[0].record.search):
        return [{} for _ in targets]
    points = log_points(cells, series.axes)
    nearest = [np.linalg.norm(points - target, axis=1).argmin() for target in targets]
    winners = [search.effective(cells[index].winners[0]) for index in nearest]
    settings = [{name: BestSetting(value) for name, value in w.items()} for w in winners]
    for name, span in search.space.items():
        is_everywhere = all(name in winner for cell in cells for winner in cell.winners)
        if not isinstance(span, Range) or span.low <= 0 or not is_everywhere or len(cells) < 2:
            continue
        logs = np.array([_log_optimum(cell, name) for cell in cells])
        estimates = estimates_at(Observations.of(points, logs), targets)
        for chosen, estimate in zip(settings, estimates, strict=True):
            if name in chosen:
                value = span.nearest(float(f"{estimate.value:.3g}"))
                is_clipped = not span.low / 1.01 <= estimate.value <= span.high * 1.01
                chosen[name] = BestSetting(value, estimate, is_clipped)
    return settings


def _log_optimum(cell: CellResults, name: str) -> float:
    """Return the logarithm of a setting's optimum, as the median over the cell's searches."""
    return median(
        fmean(math.log(float(point[name] or 0)) for point in _near_winner(selection))
        for selection in cell.selections.values()
        if selection.has_best
    )


def _near_winner(selection: Selection) -> list[dict[str, Value]]:
    """Return the winner's settings, and those of the leading trials at the same optimum."""
    search, trials = selection.search, selection.trials
    sign = -1 if selection.task.measure(search.objective).better == "higher" else 1
    allowed = [
        n
        for n in trials
        if not (trials[n].failed or trials[n].refused or selection.violation(n, 0))
    ]
    ranked = sorted(allowed, key=lambda number: sign * trials[number].score)
    leading = {selection.winner, *ranked[: math.ceil(_LEADING_SHARE * len(trials))]}
    winner = trials[selection.winner].params
    points = [dict(trials[number].params) for number in sorted(leading)]
    return [point for point in points if distance(search, point, winner) < FAR]
