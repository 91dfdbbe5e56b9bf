"""Which trials win a search. The driver and the report both read it off the stored scores.

The leading trials race: each stage runs them on twice as many new tuning SCMs as the last, and
keeps the better half by all their SCMs so far. Stage 0 is the trial itself. The sizes and distances
below were chosen by hand.
"""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metatransfer.analysis.results.manifest import METRICS, CellRecord
from metatransfer.analysis.results.reader import Results
from metatransfer.analysis.results.search_records import Choices, Range, SearchRecord
from metatransfer.schema import TaskDescription, Value

STAGES = 3
MAX_FRONT = 16
"""At most this many points of a Pareto front are run on fresh SCMs."""
FAR = 0.3
"""Optima are far apart if a setting differs by this share of its range."""
_NEAR = 0.06
"""Trials that are closer than this race as one, if there are others to take the places."""
_MAX_FINALISTS = 8
_TRIALS_FOR_A_FINALIST = 8
_TRIALS_FOR_A_FINISHER = 4
"""Under early stopping, about one trial in this many runs to its end."""
_MAX_REPLACED = 24
"""At most this many trials that turn out to break a constraint are replaced in the race."""
_BETWEEN = 0.75
"""A trial lies between two others if it is within this share of their distance from both."""
_CONTENDERS = 6
"""In benchmarks, a search seldom missed the optimum by more than its best six trials differed."""
_CLOSE_RATIO = 1.15
_CLOSE_SHARE = 0.1
_ROUNDING = 1e-9


class Trial(NamedTuple):
    """Holds a trial's scores on the SCMs of one stage.

    Attributes:
        first_score: The score on the first SCMs, by which a search prunes.
        metrics: The value of each of `SearchRecord.metrics` in its own unit, or None.
        failed: How many of its runs diverged, failed or timed out. Any makes `score` the worst.
        finished_score: The score of its other runs, if it has both kinds. It only breaks ties.
        failure: The error of its first run that failed or timed out.
        refused: Why the settings refuse its point, if they do. It then has no runs.
        timed_out_after: The time limit, if one of its runs has passed it.
        stopped_at_step: The reported step at which it was stopped early, if it was.
        rung_values: Its first run's step and value at each rung and at its end, as JSON.
    """

    params: Mapping[str, Value]
    score: float
    first_score: float | None = None
    metrics: Mapping[str, float | None] = {}
    failed: int = 0
    finished_score: float | None = None
    failure: str | None = None
    refused: str | None = None
    timed_out_after: float | None = None
    stopped_at_step: int | None = None
    rung_values: str | None = None

    @property
    def ranked_score(self) -> float | None:
        """Return the score that ranks it among trials with as many failed runs, if it has one."""
        return self.score if math.isfinite(self.score) else self.finished_score


STORED_FIELDS = tuple(name for name in Trial._fields if name not in ("params", "metrics"))
"""These fields of a trial are stored as they are, each in a column of its name."""


class Outcome(NamedTuple):
    """Names the winning trials, best first, or else the (trial, stage) pairs that run next."""

    winners: Sequence[int] = ()
    pending: Sequence[tuple[int, int]] = ()
    raced: Collection[tuple[int, int]] = ()
    """The race that chose the winners had these trials and stages."""


def read_trials(columns: Mapping[str, Sequence[Any]], metrics_column: str | None) -> list[Trial]:
    """Make trials from stored columns. A column may be absent, and a null None, NaN or NA."""
    trials = []
    names = [name for name in STORED_FIELDS if name in columns]
    for row, params in enumerate(json.loads(f"[{','.join(columns['params'])}]")):
        fields = {name: value for name in names if not pd.isna(value := columns[name][row])}
        if metrics_column and isinstance(text := columns[metrics_column][row], str):
            fields["metrics"] = json.loads(text)
        trials.append(Trial(params, **fields))
    return trials


def mean_score(values: Sequence[Value], penalty: float | None) -> float | None:
    """Return the mean, or None if a value is missing. With `penalty`, average a time's logs."""
    if not values:
        return None
    if penalty:
        times = (penalty if value is None else min(float(value), penalty) for value in values)
        return fmean(map(math.log, times))
    numbers = [math.nan if value is None else float(value) for value in values]
    return fmean(numbers) if all(map(math.isfinite, numbers)) else None


def metric(values: Sequence[Value], penalty: float | None) -> float | None:
    """Return the mean score in the measure's own unit, which for a time is the geometric mean."""
    mean = mean_score(values, penalty)
    return math.exp(mean) if penalty and mean is not None else mean


def stage_replicates(search: SearchRecord, repeat: int, stage: int) -> range:
    """Return the numbers of a stage's tuning SCMs, which no other stage or repeat has."""
    count = search.replicates << stage
    start = search.repeats * (count - search.replicates) + repeat * count
    return range(start, start + count)


def race_sizes(search: SearchRecord) -> list[int]:
    """Return how many trials run in each stage from 1 on, unless some break a constraint."""
    trials = search.trials // (_TRIALS_FOR_A_FINISHER if search.early_stop else 1)
    is_short = trials < _TRIALS_FOR_A_FINALIST and not search.constraints
    if not search.race or is_short or search.trials < 2:
        return []
    if search.second_objective:
        return [min(MAX_FRONT, search.trials)] * (STAGES if search.constraints else 1)
    count = min(_MAX_FINALISTS, max(2, trials // _TRIALS_FOR_A_FINALIST))
    sizes = [max(1, count >> stage) for stage in range(STAGES)]
    return [size for size in sizes if size > 1 or search.constraints]


def distance(search: SearchRecord, a: Mapping[str, Value], b: Mapping[str, Value]) -> float:
    """Return two points' largest difference in a setting that both use, as a share of its range."""
    shared = search.effective(a).keys() & search.effective(b).keys()
    return max((_difference(search.space[name], a[name], b[name]) for name in shared), default=0.0)


def _difference(domain: Range | Choices, a: Value, b: Value) -> float:
    if isinstance(domain, Range):
        return abs(domain.position(float(a or 0)) - domain.position(float(b or 0)))
    if domain.is_ordered:
        return abs(domain.values.index(a) - domain.values.index(b)) / domain.size
    return float(a != b)


@dataclass(frozen=True)
class Selection:
    """Chooses among the trials of one search, from their scores and those of their races.

    Read `outcome`. While it has `pending` stages, run them, and make a new selection whose `races`
    hold their scores by trial and stage. Once it has winners, `winner` and `rival` can be read.
    """

    search: SearchRecord
    task: TaskDescription
    trials: Mapping[int, Trial]
    races: Mapping[tuple[int, int], Trial]

    @cached_property
    def outcome(self) -> Outcome:
        """Race as far as scores allow. A finalist that breaks a constraint is replaced."""
        sizes = [] if self.is_flat else race_sizes(self.search)
        excluded: set[int] = set()
        finishers: set[int] = set()
        raced: set[tuple[int, int]] = set()
        while True:
            field = [number for number in self.trials if number not in excluded]
            for stage, size in enumerate(sizes, start=1):
                field = self._leaders(field, size, stage - 1)
                if pending := [(n, stage) for n in field if (n, stage) not in self.races]:
                    return Outcome(pending=pending)
                raced.update((number, stage) for number in field)
                if stage == len(sizes):
                    finishers.update(field)
                broken = {number for number in field if self.violation(number, stage)}
                if broken and self._can_replace(excluded | broken):
                    excluded |= broken
                    break
            else:
                count = MAX_FRONT if self.search.second_objective else 1
                return Outcome(self._leaders(finishers or field, count, len(sizes)), raced=raced)

    @property
    def winner(self) -> int:
        """Return the winning trial, which on a Pareto front is the best in the first objective."""
        return self.outcome.winners[0]

    @property
    def ranking(self) -> list[int]:
        """Return all trials as they ranked before the race, best first."""
        return sorted(self.trials, key=lambda number: self._rank(number, 0))

    @cached_property
    def is_flat(self) -> bool:
        """Tell whether all trials tie in every score."""
        first, *others = ((t.ranked_score, t.failed, t.metrics) for t in self.trials.values())
        return all(scores == first for scores in others)

    @cached_property
    def has_score(self) -> bool:
        """Tell whether any trial has a value of the objective."""
        return any(trial.ranked_score is not None for trial in self.trials.values())

    @cached_property
    def has_converged(self) -> bool:
        """Tell whether any tuning run converged. Always true unless the objective is a time."""
        if not self.search.penalty:
            return True
        worst = math.log(self.search.penalty) - _ROUNDING
        return any(self._losses(number, 0)[0] < worst for number in self.trials)

    @cached_property
    def has_best(self) -> bool:
        """Tell whether the scores favour the winner. If not, it is an arbitrary trial."""
        is_tied = self.is_flat and len(self.trials) > 1
        return self.has_score and self.has_converged and not is_tied

    @cached_property
    def spread(self) -> float:
        """Return how far apart the best few trials score, which shows how much luck decided."""
        losses = (self._losses(number, 0)[0] for number in self.ranking[:_CONTENDERS])
        return float(np.ptp([loss for loss in losses if math.isfinite(loss)] or [0]))

    def last_stage(self, number: int) -> int:
        """Return the last stage that a trial has run."""
        stages = range(1, len(race_sizes(self.search)) + 1)
        return max((stage for stage in stages if (number, stage) in self.races), default=0)

    def score(self, number: int, stage: int) -> float:
        """Return a trial's score over the SCMs of all stages up to `stage`."""
        return _pool([result.score for result in self._results(number, stage)])

    def failed(self, number: int, stage: int) -> int:
        """Count a trial's failed runs in all stages up to `stage`."""
        return sum(result.failed for result in self._results(number, stage))

    def final_score(self, number: int) -> float:
        return self.score(number, self.last_stage(number))

    def metric(self, name: str, number: int, stage: int) -> float | None:
        """Return one of a trial's metrics over the SCMs of all stages up to `stage`."""
        results = self._results(number, stage)
        values = [value for result in results if (value := result.metrics[name]) is not None]
        if len(values) < len(results):
            return None
        if name in self.search.penalties and stage:
            return math.exp(_pool(list(map(math.log, values))))
        return _pool(values)

    def violation(self, number: int, stage: int) -> float:
        """Return how far a trial is past the constraints in all, which is 0 if it meets them.

        After the last stage a share must be a standard error inside its bound. Else the winner
        would be whichever trial is just at the bound, and break it on half of all fresh samples.
        """
        total = 0.0
        runs = self.search.replicates * (2 ** (stage + 1) - 1)
        for name, constraint in self.search.constraints.items():
            value = self.metric(name, number, stage)
            has_margin = constraint.status and stage == STAGES
            margin = math.sqrt(value * (1 - value) / runs) if value and has_margin else 0.0
            total += max(0.0, constraint.excess(value, margin))
        return total

    @cached_property
    def runner_up(self) -> int | None:
        """Return the best trial far from the winner, preferring those that raced furthest."""
        winner = self.winner
        stages = {n: self.last_stage(n) for n in self.trials if self._distance(n, winner) >= FAR}
        return min(stages, key=lambda n: (-stages[n], self._rank(n, stages[n])), default=None)

    @cached_property
    def rival(self) -> int | None:
        """Return the runner-up if it is nearly as good as the winner, and all between do worse.

        One of those must lie between them in every setting. Any other may be worse merely in a
        setting in which the two agree.
        """
        if self.search.second_objective or not self.has_best or self.runner_up is None:
            return None
        winner, other = self.winner, self.runner_up
        stage = min(map(self.last_stage, (winner, other)))
        behind = self._losses(other, stage)[0] - self._losses(winner, stage)[0]
        is_unfit = self.violation(other, stage) or self.failed(other, stage)
        if is_unfit or not behind <= self._tolerance(winner):
            return None
        reach = _BETWEEN * self._distance(winner, other)
        between = [
            number
            for number in self.trials
            if max(self._distance(number, end) for end in (winner, other)) <= reach
        ]
        if not any(self._is_on_the_way(number, winner, other) for number in between):
            return None
        worse_end = max(self._losses(end, 0)[0] for end in (winner, other))
        is_apart = min(self._losses(n, 0)[0] for n in between) > worse_end + self._tolerance(winner)
        return other if is_apart else None

    def _is_on_the_way(self, number: int, start: int, end: int) -> bool:
        """Tell whether no setting makes a detour, if one goes from `start` to `end` by a trial."""
        a, b, c = (self.trials[each].params for each in (start, number, end))
        return all(
            _difference(domain, a[name], b[name]) + _difference(domain, b[name], c[name])
            <= _difference(domain, a[name], c[name]) + _NEAR
            for name, domain in self.search.space.items()
            if name in a and name in b and name in c
        )

    def _tolerance(self, winner: int) -> float:
        """Return how much worse a score may be, and still be close to the winner's."""
        if self.search.penalty:
            return math.log(_CLOSE_RATIO)
        losses = [loss for n in self.trials if math.isfinite(loss := self._losses(n, 0)[0])]
        return _CLOSE_SHARE * (median(losses) - self._losses(winner, 0)[0])

    def _can_replace(self, excluded: Collection[int]) -> bool:
        candidates = (number for number in self.trials if number not in excluded)
        has_feasible = any(not self.violation(number, 0) for number in candidates)
        return has_feasible and len(excluded) <= _MAX_REPLACED

    def _results(self, number: int, stage: int) -> list[Trial]:
        return [self.trials[number], *(self.races[number, s] for s in range(1, stage + 1))]

    def _losses(self, number: int, stage: int) -> list[float]:
        """Return each objective over a trial's finished runs, signed so that lower is better."""
        results = self._results(number, stage)
        means = [mean for result in results if (mean := result.ranked_score) is not None]
        scores = {self.search.objective: _pool(means) if len(means) == len(results) else None}
        if name := self.search.second_objective:
            scores[name] = self.metric(name, number, stage)
        return [
            math.inf if score is None else score * self._signs[name]
            for name, score in scores.items()
        ]

    @cached_property
    def _signs(self) -> dict[str, int]:
        return {measure.name: measure.sign for measure in self.task.measures}

    def _rank(self, number: int, stage: int) -> tuple[float, ...]:
        """Return a trial's sort key: having a score, fewer failed runs, constraints, objectives.

        A refused point comes last, and the earliest trial wins a tie.
        """
        losses = self._losses(number, stage)
        lacks = (math.inf in losses) + bool(self.trials[number].refused)
        return lacks, self.failed(number, stage), self.violation(number, stage), *losses, number

    def _distance(self, a: int, b: int) -> float:
        return distance(self.search, self.trials[a].params, self.trials[b].params)

    def _leaders(self, field: Iterable[int], count: int, stage: int) -> list[int]:
        """Return the best `count` eligible trials of `field`, or the nearest to being eligible."""
        ranks = {number: self._rank(number, stage) for number in field}
        ranked = sorted(ranks, key=ranks.__getitem__)
        fewest_failed = ranks[ranked[0]][1]
        eligible = [n for n in ranked if ranks[n][:3] == (0, fewest_failed, 0)] or ranked[:1]
        if self.search.second_objective:
            return self._front(eligible, count, stage)
        return self._spread(eligible, count) if stage == 0 else eligible[:count]

    def _spread(self, ranked: Sequence[int], count: int) -> list[int]:
        """Pick the best trial, the best far from it, and the next best that are not neighbours."""
        chosen = [ranked[0]]
        for gap, places in ((FAR, min(count, 1 + count // 4)), (_NEAR, count), (0, count)):
            for number in ranked:
                if len(chosen) >= places:
                    break
                if number not in chosen and all(self._distance(number, n) >= gap for n in chosen):
                    chosen.append(number)
        return chosen

    def _front(self, ranked: Sequence[int], count: int, stage: int) -> list[int]:
        """Return the trials that no other beats in both objectives, thinned evenly to `count`."""
        front = [ranked[0]]
        for number in ranked[1:]:
            if self._losses(number, stage)[1] < self._losses(front[-1], stage)[1]:
                front.append(number)
        indices = np.linspace(0, len(front) - 1, min(count, len(front))).round().astype(int)
        return [front[index] for index in indices]


def stored_selections(
    results: Results, cell: CellRecord, trials: pd.DataFrame
) -> dict[int, Selection]:
    """Return the selection of each of a cell's searches that has its winners, by repeat."""
    search, task = cell.search, results.manifest.tasks[cell.task]
    assert search
    scored = _by_repeat(trials, results.manifest.metrics_column, trials["trial"].tolist())
    raced = {}
    if (races := results.races_of(cell.cell_id)) is not None:
        keys = zip(races["trial"].tolist(), races["stage"].tolist(), strict=True)
        raced = _by_repeat(races, METRICS, keys)
    selections = {r: Selection(search, task, scored[r], raced.get(r, {})) for r in scored}
    return {
        repeat: selection
        for repeat, selection in selections.items()
        if len(selection.trials) == search.trials and selection.outcome.winners
    }


def _by_repeat(
    rows: pd.DataFrame, metrics_column: str | None, keys: Iterable[Any]
) -> dict[int, dict[Any, Trial]]:
    """Read each row as a trial, and file it under its repeat and its key."""
    names = [name for name in ("params", *STORED_FIELDS, metrics_column) if name and name in rows]
    trials = read_trials({name: rows[name].tolist() for name in names}, metrics_column)
    grouped: dict[int, dict[Any, Trial]] = {}
    for trial, repeat, key in zip(trials, rows["repeat"].tolist(), keys, strict=True):
        grouped.setdefault(repeat, {})[key] = trial
    return grouped


def _pool(means: Sequence[float]) -> float:
    """Average the means of stages, each of which has twice the SCMs of the one before."""
    if len(set(means)) == 1:
        return means[0]
    return fmean(means, [2**stage for stage in range(len(means))])
