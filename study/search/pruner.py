"""A pruner goes with a tuning run to its worker, and there decides whether to stop it early.

It holds all that it needs of the earlier rounds, so its answer is the same wherever it runs.
`early_stop.py` makes it.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from metatransfer.analysis.results.search_records import EarlyStop
from metatransfer.tasks.core.task import RunResult

if TYPE_CHECKING:
    from optuna import Trial

WORST_LOSS = 2.0
"""All values that are this bad count alike, so that a run that diverged sways no forecast."""
_LAST_RUNG = 0.6
"""The last rung lies at this share of a run's steps."""
_SMOOTHED = 0.2
"""The value at a step is the mean of those reported in this last share of the steps up to it."""


def rung_steps(options: EarlyStop, length: float) -> list[int]:
    """Return the steps at which a run is judged, if its last step is `length`."""
    shares = (_LAST_RUNG / options.reduction**power for power in reversed(range(options.rungs)))
    return [max(options.first_step, round(share * length)) for share in shares]


class Scale(NamedTuple):
    """Turns a reported value into a loss, which is 0 at `best` and grows like a logarithm."""

    best: float
    unit: float

    def loss(self, value: float) -> float:
        return min(WORST_LOSS, math.asinh((value - self.best) / self.unit))


class Rung(NamedTuple):
    """At `step`, a forecast is `offset` plus the weighted losses at the rungs so far.

    Attributes:
        rivals: The forecasts of the earlier trials that would come this far today, best first.
    """

    step: int
    scale: Scale
    offset: float
    weights: Sequence[float]
    rivals: Sequence[float]


@dataclass(frozen=True)
class Pruner:
    """Asks Optuna at each rung whether a trial's forecast is good enough for it to go on.

    Attributes:
        rungs: There is none until some trial has run to its end.
        last_step: A run that first reports after this step is left to finish.
    """

    options: EarlyStop
    rungs: Sequence[Rung] = ()
    last_step: float = 0.0

    def start(self) -> _Judge:
        """Return the function that one attempt at the run calls with each point."""
        return _Judge(self)

    def read_rungs(self, result: RunResult) -> str | None:
        """Return a run's step and value at each rung that it reached, and at its end, as JSON."""
        curve, points = result.curve, _Points()
        if self.options.measure in curve:
            pairs = zip(curve["step"].tolist(), curve[self.options.measure].tolist(), strict=True)
            for step, value in pairs:
                points.add(step, value)
        if not points.steps:
            return None
        last = points.steps[-1]
        rungs = [rung.step for rung in self.rungs if rung.step <= last]
        if result.stopped_at is None:
            rungs = [min(step, last) for step in rung_steps(self.options, last)]
        values = [points.smoothed_at(step) for step in rungs]
        return json.dumps(values + [(last, points.values[-1])] * (result.stopped_at is None))


class _Points:
    """Holds one measure's curve: the first finite value at each step, while the steps rise."""

    def __init__(self) -> None:
        self.steps: list[int] = []
        self.values: list[float] = []

    def add(self, step: int, value: float) -> None:
        if math.isfinite(value) and (not self.steps or step > self.steps[-1]):
            self.steps.append(step)
            self.values.append(value)

    def smoothed_at(self, rung: int) -> tuple[int, float]:
        """Return the first step from `rung` on, and the mean of the latest values up to it."""
        last = int(np.searchsorted(self.steps, rung))
        first = min(
            last, int(np.searchsorted(self.steps, (1 - _SMOOTHED) * self.steps[last], "right"))
        )
        return self.steps[last], math.fsum(self.values[first : last + 1]) / (last + 1 - first)


class _Judge:
    """Follows the points that a run reports, and answers each with whether to stop."""

    def __init__(self, pruner: Pruner) -> None:
        self._pruner, self._points, self._losses = pruner, _Points(), list[float]()

    def __call__(self, step: int, values: Mapping[str, float]) -> bool:
        pruner, value = self._pruner, values.get(self._pruner.options.measure)
        if value is None or len(self._losses) == len(pruner.rungs) or step > pruner.last_step:
            return False
        self._points.add(step, value)
        for rung in pruner.rungs[len(self._losses) :]:
            if step < rung.step:
                break
            if not math.isfinite(value):
                return True
            self._losses.append(rung.scale.loss(self._points.smoothed_at(step)[1]))
            forecast = rung.offset + float(np.dot(rung.weights, self._losses))
            is_outdone = self._should_prune(self._trial, len(self._losses) - 1, forecast)
            if is_outdone and self._losses[-1] >= 0:  # The best value so far always goes on.
                return True
        return False

    @cached_property
    def _trial(self) -> Trial:
        """Return a new trial of an Optuna study to which the rivals have reported."""
        import optuna

        options = self._pruner.options
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruners = {
            "halving": optuna.pruners.SuccessiveHalvingPruner(1, options.reduction),
            "median": optuna.pruners.MedianPruner(n_startup_trials=1),
        }
        sampler = optuna.samplers.RandomSampler(0)
        study = optuna.create_study(sampler=sampler, pruner=pruners[options.pruner])
        for place, forecast in enumerate(self._pruner.rungs[0].rivals):
            rival = study.ask()
            for rung in range(sum(place < len(each.rivals) for each in self._pruner.rungs)):
                self._should_prune(rival, rung, forecast)  # Only then does it count at the rung.
            study.tell(rival, 0.0)
        return study.ask()

    def _should_prune(self, trial: Trial, rung: int, forecast: float) -> bool:
        trial.report(forecast, self._pruner.options.reduction**rung)
        return trial.should_prune()
