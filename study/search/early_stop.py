"""Under `search.early_stop`, a trial is judged at each rung by a forecast of how it will end.

A value in the middle of a run misleads where a schedule depends on the last step: a high rate looks
bad until it has decayed. So the earlier trials tell how much a curve gains from each rung to the
next, as a smooth function of the settings, and a forecast is the value less the gains to come.
The constants were tuned on small networks, with other seeds than `docs/early-stopping.md` reports.
"""

import json
import math
from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np

from metatransfer.analysis.results.search_records import SearchRecord
from metatransfer.analysis.searches.selection import Trial
from metatransfer.schema import Measure
from metatransfer.study.search.pruner import Pruner, Scale, rung_steps
from metatransfer.study.search.space import positions_of
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.core.settings import Values

_LATEST = 100
"""A regression or a rung takes account of at most this many trials, the latest."""
_NEARLY_DONE = 0.75
_EQUAL = 0.1
"""Runs count as equally long if the logarithms of their lengths differ by no more than this."""
_TREND, _LENGTH_SCALE = 4.0, 0.3
"""The kernel adds a linear trend of this variance to a smooth part of variance 1."""
_NOISES = (0.003, 0.03, 0.3, 3.0, 30.0)


class _Regression:
    """A Gaussian process over the settings, whose noise is the likeliest of a few."""

    def __init__(self, positions: Floats, targets: Mapping[int, float]) -> None:
        numbers = list(targets)[-_LATEST:]
        self._known, values = positions[numbers], np.array([targets[n] for n in numbers])
        self._mean = values.mean()
        variances, axes = np.linalg.eigh(_kernel(self._known, self._known))
        squares = (axes.T @ (values - self._mean)) ** 2

        def misfit(noise: float) -> float:
            spread = (squares / (variances + noise)).sum() + 1e-12
            return float(len(values) * math.log(spread) + np.log(variances + noise).sum())

        self._inverse = axes / (variances + min(_NOISES, key=misfit)) @ axes.T
        self._weights = self._inverse @ (values - self._mean)
        self._variance = (values - self._mean) @ self._weights / max(1, len(values) - 1)

    def expected(self, positions: Floats) -> Floats:
        return np.asarray(self._mean + _kernel(positions, self._known) @ self._weights)

    def upper(self, position: Floats) -> float:
        """Return the value that is one standard error above the expected one."""
        [near], [[own]] = (_kernel(position[None], each) for each in (self._known, position[None]))
        variance = self._variance * (own - near @ self._inverse @ near)
        return float(self._mean + near @ self._weights + math.sqrt(max(0.0, variance)))


def _kernel(first: Floats, second: Floats) -> Floats:
    squares = ((first[:, None] - second[None]) ** 2).sum(axis=2)
    trend = (first - 0.5) @ (second - 0.5).T + 1
    return np.asarray(np.exp(-squares / (2 * _LENGTH_SCALE**2)) + _TREND * trend)


class Forecasts:
    """Forecasts how a round's trials will end, from the curves of all trials before the round.

    Attributes:
        history: The earlier trials for the sampler. Their scores are on one scale, on which a
            trial that was stopped has its forecast.
    """

    def __init__(self, search: SearchRecord, objective: Measure, history: Sequence[Trial]) -> None:
        assert search.early_stop
        self._search, self._options, self.history = search, search.early_stop, history
        self._gains: list[_Regression] = []
        curves = {n: json.loads(t.rung_values) for n, t in enumerate(history) if t.rung_values}
        ended = [n for n in curves if math.isfinite(history[n].score)]
        lengths = {n: math.log1p(curves[n][-1][0]) for n in ended}
        # If the settings decide how many steps a run has, that must be learnt first.
        if not ended or (
            np.ptp([*lengths.values()]) > _EQUAL and len(ended) < len(search.space) + 2
        ):
            return
        positions = np.array([positions_of(search, trial.params) for trial in history])
        self._length = _Regression(positions, lengths)
        self._scale = self._choose_scale([x for curve in curves.values() for _, x in curve])
        rungs = self._options.rungs
        losses = {n: [self._scale.loss(x) for _, x in curve] for n, curve in curves.items()}
        # The objective decides which run ended best, also if the curve is of another measure.
        ends = sorted(losses[n][rungs] for n in ended)
        losses = {n: each[:rungs] for n, each in losses.items()}
        ended.sort(key=lambda n: objective.sign * history[n].score)
        for number, end in zip(ended, ends, strict=True):
            losses[number].append(end)
        for rung in range(rungs):
            gains = {n: x[rung] - x[rung + 1] for n, x in losses.items() if len(x) > rung + 1}
            self._gains.append(_Regression(positions, gains))
        to_come = _sum_from_each(
            [*(each.expected(positions) for each in self._gains), 0 * positions[:, 0]]
        )
        self._forecasts = {n: (x - to_come[: len(x), n]).tolist() for n, x in losses.items() if x}
        self.history = [
            trial._replace(score=objective.sign * self._forecasts[n][-1])
            if n in self._forecasts and not trial.failed
            else trial._replace(score=objective.sign * math.inf, finished_score=None)
            for n, trial in enumerate(history)
        ]

    def pruner(self, point: Values) -> Pruner:
        """Return a new trial's pruner. Where its length or its gains are in doubt, it hopes."""
        if not self._gains:
            return Pruner(self._options)
        position = positions_of(self._search, point)
        length = round(math.expm1(min(self._length.upper(position), 43)))
        gains = _sum_from_each([each.upper(position) for each in self._gains]).tolist()
        steps = rung_steps(self._options, length)
        return Pruner(
            self._options, self._scale, steps, _NEARLY_DONE * length, gains, self._rivals()
        )

    def _choose_scale(self, values: Sequence[float]) -> Scale:
        best, unit = (max(values), -1.0) if self._options.better == "higher" else (min(values), 1.0)
        others = [value - best for value in values if value != best]
        return Scale(best, median(others) / 2 if others else unit)

    def _rivals(self) -> list[list[float]]:
        """Halve the earlier trials anew, since the first ones went on only for want of rivals."""
        rivals: dict[int, list[float]] = {n: [] for n in list(self._forecasts)[-_LATEST:]}
        field = list(rivals)
        for rung in range(self._options.rungs):
            at_rung = {n: self._forecasts[n][rung] for n in field if len(self._forecasts[n]) > rung}
            for number, forecast in at_rung.items():
                rivals[number].append(forecast)
            places = max(1, len(at_rung) // self._options.reduction)
            field = sorted(at_rung, key=at_rung.__getitem__)[:places]
        return list(rivals.values())


def _sum_from_each(gains: Sequence[float] | Sequence[Floats]) -> Floats:
    """Add to each rung's gain those of the later rungs."""
    return np.cumsum(np.array(gains)[::-1], axis=0)[::-1]
