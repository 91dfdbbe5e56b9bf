"""Under `search.early_stop`, a trial is judged at each rung by a forecast of how it will end.

A value in the middle of a run misleads where a schedule depends on the last step: a high rate looks
bad until it has decayed. So the earlier trials tell how much a curve gains from each rung to the
next, as a smooth function of the settings, and a forecast is the value plus the gains to come.
"""

import json
import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import numpy as np

from metatransfer.analysis.results.search_records import EarlyStop, SearchRecord
from metatransfer.analysis.searches.selection import Trial
from metatransfer.schema import Measure
from metatransfer.study.config.resolve import ResolvedSettings
from metatransfer.study.config.spec import SearchSpec
from metatransfer.study.search.pruner import Pruner, Scale, rung_of
from metatransfer.study.search.space import positions_of
from metatransfer.tasks.core.settings import Values

FIRST, LAST = 1 / 32, 0.7
LINEAR, LOCAL, LENGTH, NOISE, KAPPA, UNIT = 4.0, 1.0, 0.3, 0.3, 0.0, 0.5
STEER = True
SYNC, KEEP, RED = True, 1, 2
_END = math.inf


def early_stop_record(
    spec: SearchSpec, objective: Measure, corners: Sequence[ResolvedSettings]
) -> EarlyStop | None:
    if not spec.early_stop:
        return None
    return EarlyStop(**{"measure": objective.name} | spec.early_stop.model_dump(exclude_none=True))


class Forecasts:
    def __init__(self, search: SearchRecord, objective: Measure, history: Sequence[Trial]) -> None:
        assert search.early_stop
        self._search, self._options, self._history = search, search.early_stop, history
        self._sign = sign = objective.sign
        curves = [{int(k): v for k, v in json.loads(t.rung_values or "{}").items()} for t in history]
        ended = [n for n, t in enumerate(history) if curves[n] and math.isfinite(t.score)]
        self._rungs = []
        if not ended:
            return
        values = [sign * v for curve in curves for v in curve.values()]
        self._scale = Scale(sign * min(values), sign * (UNIT * (median(values) - min(values)) or 1.0))
        loss = self._scale.loss
        self._losses = [{} for _ in history]
        for losses, curve in zip(self._losses, curves):
            for step, value in curve.items():
                losses.setdefault(rung_of(self._options, step), loss(value))
        ends = sorted(loss(curves[n][max(curves[n])]) for n in ended)
        for n, end in zip(sorted(ended, key=lambda n: sign * history[n].score), ends):
            self._losses[n][_END] = end
        length = median(max(curves[n]) for n in ended)
        self._last = LAST * length
        first = self._options.first_step or FIRST * length
        self._rungs = sorted({r for n in ended for r in self._losses[n] if first <= r <= self._last})
        self._x = np.array([positions_of(search, t.params) for t in history])
        self._fits = []
        for a, b in pairwise([*self._rungs, _END]):
            gains = {n: ls[a] - ls[min(r for r in ls if r >= b)] for n, ls in enumerate(self._losses) if a in ls and max(ls) >= b and (b in ls or _END in ls)}
            x, y = self._x[list(gains)], np.array(list(gains.values()))
            inverse = np.linalg.inv(_kernel(x, x) + _noise(x, y - y.mean()) * np.eye(len(x)))
            self._fits.append((x, y.mean(), inverse @ (y - y.mean()), inverse, y - y.mean()))
        corrections = self._corrections(self._x)
        self._forecasts = [
            {r: ls[r] + c for r, c in zip(self._rungs, row) if r in ls}
            for ls, row in zip(self._losses, corrections)
        ]

    def _corrections(self, points, kappa=0.0):
        gains = np.array([mean + _kernel(points, x) @ w for x, mean, w, *_ in self._fits]).T.reshape(len(points), -1)
        if kappa and self._fits:
            sd = []
            for x, _, w, inverse, y in self._fits:
                k = _kernel(points, x)
                variance = np.diag(_kernel(points, points)) - np.einsum("ij,jk,ik->i", k, inverse, k)
                sd.append(np.sqrt(np.maximum(variance, 0) * (y @ w) / max(1, len(y) - 1)))
            gains = gains + kappa * np.array(sd).T
        return -np.cumsum(gains[:, ::-1], axis=1)[:, ::-1]

    def pruner(self, point: Values) -> Pruner:
        if not self._rungs:
            return Pruner(self._options)
        [row] = self._corrections(positions_of(self._search, point)[None], KAPPA)
        earlier = [each for each in self._forecasts if each]
        if SYNC:
            field, kept = list(range(len(earlier))), [{} for _ in earlier]
            for r in self._rungs:
                field = sorted((n for n in field if r in earlier[n]), key=lambda n: earlier[n][r])
                for n in field:
                    kept[n][r] = earlier[n][r]
                field = field[: max(KEEP, int(len(field) / RED))]
            earlier = kept
        return Pruner(self._options, self._scale, dict(zip(self._rungs, row.tolist())), earlier, self._last)

    def history(self) -> list[Trial]:
        if not self._rungs or not STEER:
            return list(self._history)
        out = []
        for t, ls, fs in zip(self._history, self._losses, self._forecasts):
            if _END in ls:
                t = t._replace(score=self._sign * ls[_END])
            elif t.stopped_at_step and fs:
                t = t._replace(score=self._sign * fs[max(fs)])
            out.append(t)
        return out


def _noise(x, y):
    if not isinstance(NOISE, tuple):
        return NOISE
    d, u = np.linalg.eigh(_kernel(x, x))
    s = (u.T @ y) ** 2
    return min(NOISE, key=lambda n: len(y) * np.log((s / (d + n)).sum() + 1e-12) + np.log(d + n).sum())


def _kernel(a, b):
    squares = ((a[:, None] - b[None]) ** 2).sum(axis=2)
    return LOCAL * np.exp(-squares / (2 * LENGTH**2)) + LINEAR * ((a - 0.5) @ (b - 0.5).T + 1)
