"""The first trials of a search that starts from what smaller sizes found."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from metatransfer.analysis.results.manifest import Range, SearchRecord
from metatransfer.analysis.searches.selection import FAR, Selection, Trial, distance
from metatransfer.schema import TaskDescription
from metatransfer.study.search.space import point_at, positions_of
from metatransfer.tasks.core.settings import Values

SHARED_POINTS = 8
_SCATTER = 0.06
"""The standard deviation of the trials around an optimum, as a share of each range."""


class Source(NamedTuple):
    """A smaller cell's trials. `log_ratio` is the log of the searched size over that cell's."""

    log_ratio: float
    trials: Mapping[int, Trial]


class _Found(NamedTuple):
    """A source's best trial, and then the best that is far from it."""

    log_ratio: float
    optima: Sequence[Values]


def shared_trials(trials: int, sources: int) -> int:
    """All of `trials` after one smaller size, half after two, and a quarter after three.

    At least one round follows the shared points, so that errors do not grow from size to size.
    """
    return max(min(trials, 2 * SHARED_POINTS), math.ceil(trials / 2 ** (sources - 1)))


def first_points(
    search: SearchRecord, task: TaskDescription, sources: Sequence[Source], seed: int
) -> list[Values]:
    """The nearest size's optima: extrapolated, as they are, and then scattered at random."""
    found = [_Found(ratio, _optima(search, task, trials)) for ratio, trials in sources]
    found = [source for source in found if source.optima]
    if not found:
        return []
    optima = found[0].optima
    domains = [domain for _, domain in sorted(search.space.items())]
    is_number = np.array([isinstance(domain, Range) or domain.is_ordered for domain in domains])
    centres = [_extrapolated(search, optimum, found, is_number) for optimum in optima]
    points: list[Values] = [point_at(search, centre) for centre in centres]
    points += [optimum for optimum in optima if distance(search, optimum, points[0]) > 1e-9]
    random = np.random.default_rng(seed)
    while len(points) < SHARED_POINTS:
        centre = centres[len(points) % len(centres)]
        points.append(point_at(search, random.normal(centre, _SCATTER * is_number)))
    return points


def _optima(
    search: SearchRecord, task: TaskDescription, trials: Mapping[int, Trial]
) -> list[Values]:
    """Without the race, whose result would change if the source were made longer later."""
    selection = Selection(search.model_copy(update={"race": False}), task, trials, {})
    numbers = (selection.winner, selection.runner_up) if selection.has_best else ()
    return [trials[number].params for number in numbers if number is not None]


def _extrapolated(
    search: SearchRecord, optimum: Values, sources: Sequence[_Found], is_number: np.ndarray
) -> np.ndarray:
    """Where a line through this optimum's positions, against log size, is at the present size."""
    path = [(sources[0].log_ratio, optimum)]
    for source in sources[1:]:
        nearest = min(source.optima, key=lambda point: distance(search, point, path[-1][1]))
        if distance(search, nearest, path[-1][1]) < FAR:
            path.append((source.log_ratio, nearest))
    positions = np.array([positions_of(search, point) for _, point in path])
    if len(path) == 1:
        return positions[0]
    _, intercepts = np.polyfit([log_ratio for log_ratio, _ in path], positions, 1)
    return np.where(is_number, intercepts.clip(0, 1).round(9), positions[0])
