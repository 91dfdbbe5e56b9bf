"""A search goes in fixed rounds of trials, and then races the best of them.

A trial's values depend on its number and on the scores of earlier rounds, and on nothing else. So
the search is the same for any number of workers, across a resume, and when it is made longer.
"""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from metatransfer.analysis.results.manifest import METRICS, CellRecord, Manifest
from metatransfer.analysis.results.search_records import Domains, SearchRecord
from metatransfer.analysis.searches.selection import (
    STORED_FIELDS,
    Outcome,
    Selection,
    Trial,
    stage_replicates,
)
from metatransfer.schema import Value
from metatransfer.study.search.early_stop import Forecasts
from metatransfer.study.search.pruner import Pruner
from metatransfer.study.search.rounds import round_of
from metatransfer.study.search.samplers import Round, propose
from metatransfer.study.search.scoring import (
    PRUNING_SHARE,
    TuningResult,
    refused_trial,
    score_trial,
    worst_score,
)
from metatransfer.study.search.sharing import SHARED_POINTS, Source, first_points
from metatransfer.study.search.space import Untried
from metatransfer.tasks.core.settings import Values, digest

Row = dict[str, Value]
Scored = tuple[str, Row]
"""A row of `trials` or of `races` goes with the name of its table."""


class TrialRuns(NamedTuple):
    """A search asks for these runs of a trial. Stage 0 is the trial itself, then comes the race."""

    trial: int
    stage: int
    params: Values
    replicates: Sequence[int]
    pruner: Pruner | None = None


class Search:
    """Keeps the state of one repeat of a cell's search. It computes and stores nothing itself.

    Call `next_step` for the runs of a round, and pass their results to `add`, in any order, until
    `unscored` is empty. Repeat this until `outcome` has winners.

    Attributes:
        finished: The scored trials by number, starting with those stored before a resume.
        races: The scored stages of the race, by trial and stage.
        unscored: The results so far of this step's unfinished trials, by trial and replicate.
    """

    def __init__(
        self,
        manifest: Manifest,
        cell: CellRecord,
        repeat: int,
        finished: Mapping[int, Trial],
        races: Mapping[tuple[int, int], Trial],
    ) -> None:
        assert cell.search is not None
        self.record = cell.search
        self.repeat = repeat
        self._task = manifest.tasks[cell.task]
        self.objective = self._task.measure(cell.search.objective)
        self.finished, self.races = dict(finished), dict(races)
        self.unscored: dict[int, dict[int, TuningResult]] = {}
        self._cell, self._metrics_column = cell, manifest.metrics_column
        self._id = digest(manifest.seed, cell.search.seed or cell.cell_id, repeat)

    def next_step(
        self, sources: Sequence[Source], refusal: Callable[[Values], str | None]
    ) -> tuple[list[TrialRuns], list[Scored]]:
        """Return the runs of the next round of trials or, after the last, of the race's next stage.

        A trial for which `refusal` gives a reason needs no runs, so its row is returned at once.
        """
        runs, refused, pending = [], [], self.outcome().pending
        for number, stage in pending:
            replicates = stage_replicates(self.record, self.repeat, stage)
            runs.append(TrialRuns(number, stage, self.finished[number].params, replicates))
        first = stage_replicates(self.record, self.repeat, 0)[: self._runs_before_pruning]
        for number, (params, pruner) in ({} if pending else self._ask(sources, refusal)).items():
            if reason := refusal(params):
                trial = refused_trial(self.record, self.objective, params, reason)
                refused.append(self._finish(number, trial, {**self._cell.settings, **params}, []))
            else:
                runs.append(TrialRuns(number, 0, params, first, pruner))
        self.unscored = {each.trial: {} for each in runs}
        return runs, refused

    def add(
        self, runs: TrialRuns, settings: Values, new_results: Sequence[TuningResult]
    ) -> tuple[list[TrialRuns], list[Scored]]:
        """Take some results of a trial. Return its further runs if it escapes pruning, or its row.

        `settings` are all that the trial ran with. Nothing is returned while results are missing.
        """
        number, stage, params, *_ = runs
        known = self.unscored[number]
        known.update(zip(runs.replicates, new_results, strict=True))
        remaining = stage_replicates(self.record, self.repeat, stage)[len(known) :]
        if remaining and (stage or len(known) != self._runs_before_pruning):
            return [], []
        results = [result for _, result in sorted(known.items())]
        trial = score_trial(self.record, self.objective, params, results)
        if remaining and not self._should_prune(number, trial):
            return [runs._replace(replicates=remaining, pruner=None)], []
        del self.unscored[number]
        if any(result.status == "timed_out" for result in results):
            trial = trial._replace(timed_out_after=self._cell.time_limit)
        if stage:
            self.races[number, stage] = trial
            row = self._row(number, trial, results, METRICS)
            return [], [("races", row | {"stage": stage, "replicates": len(results)})]
        if self.record.prune:
            first = results[: self._runs_before_pruning]
            first_score = score_trial(self.record, self.objective, params, first).score
            trial = trial._replace(first_score=first_score)
        if remaining or trial.stopped_at_step:
            trial = trial._replace(score=worst_score(self.objective), finished_score=None)
        return [], [self._finish(number, trial, settings, results)]

    def outcome(self) -> Outcome:
        """Return the winners, or the race's next runs. Neither comes before all trials' scores."""
        if len(self.finished) < self.record.trials:
            return Outcome()
        return Selection(self.record, self._task, self.finished, self.races).outcome

    def leaders(self) -> Sequence[int]:
        """Return the trials that would win if the search ended now, without a race."""
        if all(trial.refused for trial in self.finished.values()):
            return ()
        unraced = self.record.model_copy(update={"race": False})
        return Selection(unraced, self._task, self.finished, {}).outcome.winners

    @property
    def consecutive_scored(self) -> int:
        """Count the scored trials, from the first up to one that has no score."""
        return next(number for number in itertools.count() if number not in self.finished)

    @property
    def _runs_before_pruning(self) -> int:
        if self.record.early_stop:
            return 1
        return self.record.replicates // (PRUNING_SHARE if self.record.prune else 1)

    def _should_prune(self, number: int, first: Trial) -> bool:
        """Return whether a trial's first runs stopped early, or score below the earlier median."""
        if self.record.early_stop:
            return first.stopped_at_step is not None
        sign = -1 if self.objective.better == "higher" else 1
        earlier = range(self.round_of(number).start)
        losses = [sign * (self.finished[n].first_score or 0) for n in earlier]
        return bool(losses) and sign * first.score > median_high(losses)

    @property
    def needs_sources(self) -> bool:
        """Return whether `next_step` must be given what the smaller cells found."""
        first = min(SHARED_POINTS, self.record.trials)
        return bool(self.record.starts_from) and self.consecutive_scored < first

    def round_of(self, number: int) -> range:
        """Return the trials that are proposed together with trial `number`."""
        return self._round(number)[1]

    def _ask(
        self, sources: Sequence[Source], is_refused: Callable[[Values], object]
    ) -> dict[int, tuple[Values, Pruner | None]]:
        """Propose the unscored trials of the first round that has any, avoiding refused points."""
        record, numbers, narrower = self._round(self.consecutive_scored)
        history = [self.finished[number] for number in range(numbers.start)]
        seeds = [self._seed(number) for number in numbers]
        forecasts = Forecasts(record, self.objective, history) if record.early_stop else None
        scored = forecasts.history if forecasts else history
        round_ = Round(record, scored, numbers, seeds, narrower, forecasts)
        points = dict(zip(numbers, propose(round_, self._task, self._seed("all")), strict=True))
        if sources and record.space == self.record.first_space:
            points |= enumerate(first_points(record, self._task, sources, self._seed("shared")))
        asked = {number: points[number] for number in numbers if number not in self.finished}
        tried = [trial.params for trial in self.finished.values()]
        # A grid comes to every point anyway.
        untried = Untried(record, tried, None if record.sampler == "grid" else is_refused)
        taken = {number: untried.take(point, self._seed(number)) for number, point in asked.items()}
        return {
            number: (point, forecasts.pruner(point) if forecasts else None)
            for number, point in taken.items()
        }

    def _finish(
        self, number: int, trial: Trial, settings: Values, results: Sequence[TuningResult]
    ) -> Scored:
        """Count a trial as scored, and return its row of `trials`."""
        self.finished[number] = trial
        row = {**settings, **self._row(number, trial, results, self._metrics_column)}
        is_pruned = 0 < len(results) < self.record.replicates or bool(trial.stopped_at_step)
        return "trials", row | {"objective": self.record.objective, "pruned": is_pruned}

    def _row(
        self, number: int, trial: Trial, results: Sequence[TuningResult], metrics_column: str | None
    ) -> Row:
        """Return the columns that the tables `trials` and `races` have in common."""
        row: Row = {
            "cell_id": self._cell.cell_id,
            "arm": self._cell.arm,
            "repeat": self.repeat,
            "trial": number,
            "params": json.dumps(dict(trial.params), sort_keys=True),
            **{name: getattr(trial, name) for name in STORED_FIELDS},
            "converged": sum(result.status == "converged" for result in results),
            "seconds": sum(result.seconds for result in results),
        }
        if metrics_column and trial.metrics:
            row[metrics_column] = json.dumps(trial.metrics)
        return row

    def _round(self, number: int) -> tuple[SearchRecord, range, Domains | None]:
        """Return the search as it was at a trial, its round, and any space that it just widened."""
        start, narrower = 0, None
        space, stop = self.record.space, self.record.trials
        for earlier in self.record.earlier:
            if number < earlier.trials:
                space, stop = earlier.space, earlier.trials
                break
            start, narrower = earlier.trials, earlier.space
        record = self.record.model_copy(update={"space": space})
        positions = round_of(record, number - start)
        numbers = range(start + positions.start, min(stop, start + positions.stop))
        return record, numbers, None if positions.start else narrower

    def _seed(self, purpose: int | str) -> int:
        return int(digest(self._id, purpose), 16) % 2**32
