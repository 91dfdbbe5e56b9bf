"""A pruner goes with a tuning run to its worker, and there decides whether to stop it early.

It holds all that it needs of the earlier rounds, so its answer is the same wherever it runs.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from metatransfer.analysis.results.search_records import EarlyStop
from metatransfer.tasks.core.task import Columns

if TYPE_CHECKING:
    from optuna import Trial

_SMOOTHED_SHARE = 0.2
"""The value at a step is the mean of those reported in this last share of the steps up to it."""


class Scale(NamedTuple):
    """Turns a reported value into a loss that grows like a logarithm, far from the best value."""

    best: float = 0.0
    unit: float = 1.0

    def loss(self, value: float) -> float:
        return math.asinh((value - self.best) / self.unit)


@dataclass(frozen=True)
class Pruner:
    """Asks Optuna at each rung whether a trial's forecast is good enough for it to go on.

    Attributes:
        corrections: For each rung that judges, what turns this trial's loss there into a forecast.
        earlier: Each earlier trial's forecasts, by rung.
        last_step: A run that has come further than this is left to finish.
    """

    options: EarlyStop
    scale: Scale = field(default_factory=Scale)
    corrections: Mapping[int, float] = field(default_factory=dict)
    earlier: Sequence[Mapping[int, float]] = ()
    last_step: float = 0.0

    def start(self) -> StopCheck:
        """Return the rule for one attempt at the run."""
        return StopCheck(self)

    def read(self, curve: Columns) -> str:
        """Return a curve's values at its rungs and at its end, as JSON by the step."""
        rungs, values = _Rungs(self.options), {}
        points = zip(curve.get("step", ()), curve.get(self.options.measure, ()), strict=False)
        for step, value in points:
            if not math.isnan(value) and rungs.add(int(step), float(value)):
                values[rungs.step] = rungs.value
        if rungs.step:
            values[rungs.step] = rungs.value
        return json.dumps({step: x for step, x in values.items() if math.isfinite(x)})

    def ask_optuna(self) -> Trial:
        """Return a new trial of an Optuna study to which the earlier ones have reported."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruners = {
            "halving": optuna.pruners.SuccessiveHalvingPruner(1, self.options.reduction),
            "median": optuna.pruners.MedianPruner(n_startup_trials=1),
        }
        sampler, pruner = optuna.samplers.RandomSampler(0), pruners[self.options.pruner]
        study = optuna.create_study(sampler=sampler, pruner=pruner)
        for forecasts in self.earlier:
            trial = study.ask()
            for rung, forecast in forecasts.items():
                self.should_prune(trial, rung, forecast)
            study.tell(trial, 0.0)
        return study.ask()

    def should_prune(self, trial: Trial, rung: int, forecast: float) -> bool:
        trial.report(forecast, self.options.reduction ** list(self.corrections).index(rung))
        return trial.should_prune()


class StopCheck:
    """Follows the points that a run reports, and answers each with whether to stop."""

    def __init__(self, pruner: Pruner) -> None:
        self._pruner, self._rungs = pruner, _Rungs(pruner.options)
        self._trial: Trial | None = None

    def __call__(self, step: int, values: Mapping[str, float]) -> bool:
        pruner, value = self._pruner, values.get(self._pruner.options.measure)
        rung = 0 if value is None else self._rungs.add(step, value)
        if rung not in pruner.corrections or step > pruner.last_step:
            return False
        self._trial = self._trial or pruner.ask_optuna()
        forecast = pruner.scale.loss(self._rungs.value) + pruner.corrections[rung]
        return not math.isfinite(forecast) or pruner.should_prune(self._trial, rung, forecast)


def rung_of(options: EarlyStop, step: int) -> int:
    """Return the last rung at or before a step, or 0 if there is none."""
    rung, following = 0, options.first_step or 1
    while following <= step:
        rung, following = following, following * options.reduction
    return rung


class _Rungs:
    """Follows one measure's curve. A step that is not after the last one is passed over."""

    def __init__(self, options: EarlyStop) -> None:
        self._options, self._next = options, options.first_step or 1
        self._points: list[tuple[int, float]] = []
        self.step = 0

    def add(self, step: int, value: float) -> int:
        """Take a point, and return the rung that it is the first to reach, or else 0."""
        if step <= self.step:
            return 0
        self.step = step
        self._points.append((step, value))
        if step < self._next:
            return 0
        rung = rung_of(self._options, step)
        self._next = rung * self._options.reduction
        return rung

    @property
    def value(self) -> float:
        recent = [x for step, x in self._points if step > (1 - _SMOOTHED_SHARE) * self.step]
        return fmean(recent) if all(map(math.isfinite, recent)) else math.nan
