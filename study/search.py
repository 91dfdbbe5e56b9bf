"""One Optuna search, by ask and tell in fixed rounds.

A trial's values depend on its number and on the scores of earlier rounds, and on nothing else. So
the search is the same for any number of workers, across a resume, and when it is made longer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from analysis.cells import best_trial
from analysis.manifest import Choices, Measure, Range, SearchRecord
from tasks.settings import Values, digest

ROUND = 8
_RANDOM_TRIALS = 16
SAMPLER = f"TPE in rounds of {ROUND}, after {_RANDOM_TRIALS} random trials"


@dataclass(frozen=True)
class Trial:
    params: Values
    score: float


class Search:
    """`finished` holds the scored trials by number, starting with those of earlier runs."""

    def __init__(
        self, record: SearchRecord, objective: Measure, name: str, finished: Mapping[int, Trial]
    ) -> None:
        self.record = record
        self.objective = objective
        self.finished = dict(finished)
        self.direction: Literal["minimize", "maximize"] = (
            "maximize" if objective.better == "higher" else "minimize"
        )
        self._name = name
        self._space = {key: _distribution(span) for key, span in sorted(record.space.items())}

    @property
    def winner(self) -> int | None:
        """The best trial's number, once all are scored."""
        if len(self.finished) < self.record.trials:
            return None
        return best_trial(((n, trial.score) for n, trial in self.finished.items()), self.objective)

    def ask(self) -> dict[int, Values]:
        """The unscored trials of the first round that has any."""
        first = next(n for n in range(self.record.trials) if n not in self.finished)
        start = first - first % ROUND
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction=self.direction)
        study.add_trials(self.frozen(number) for number in range(start))
        asked = {}
        for number in range(start, min(start + ROUND, self.record.trials)):
            seed = int(digest(self._name, number), 16) % 2**32
            study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
            if number in self.finished:
                study.enqueue_trial(dict(self.finished[number].params))
            asked[number] = study.ask(self._space).params
        return {number: params for number, params in asked.items() if number not in self.finished}

    def frozen(self, number: int) -> FrozenTrial:
        """A scored trial as Optuna records it."""
        trial = self.finished[number]
        return optuna.trial.create_trial(
            params=dict(trial.params), distributions=self._space, value=trial.score
        )


def _distribution(span: Range | Choices) -> BaseDistribution:
    if isinstance(span, Choices):
        return CategoricalDistribution(span.choices)
    if isinstance(span.low, int) and isinstance(span.high, int):
        return IntDistribution(span.low, span.high, log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)
