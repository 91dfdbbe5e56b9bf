"""One search, in fixed rounds.

A trial's values depend on its number and on the scores of earlier rounds, and on nothing else. So
the search is the same for any number of workers, across a resume, and when it is made longer.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from statistics import median_high

from metatransfer.analysis.results.manifest import CellRecord, Domains, Manifest, SearchRecord
from metatransfer.analysis.searches.selection import Outcome, Selection, Trial
from metatransfer.study.search.samplers import Round, propose, round_of
from metatransfer.study.search.sharing import SHARED_POINTS, Source, first_points
from metatransfer.study.search.space import Untried
from metatransfer.tasks.core.settings import Values, digest

PRUNING_SHARE = 4
"""Pruning judges a trial on the first 1 / PRUNING_SHARE of its SCMs."""


class Search:
    """One repeat of a cell's search.

    Attributes:
        finished: The scored trials by number, starting with those stored before a resume.
        races: The same for the stages of the race, by trial and stage.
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
        self._id = digest(manifest.seed, cell.cell_id, repeat)

    def outcome(self) -> Outcome:
        """The winners, or the race's next runs. Neither, until all trials are scored."""
        if len(self.finished) < self.record.trials:
            return Outcome()
        return Selection(self.record, self._task, self.finished, self.races).outcome

    def leaders(self) -> Sequence[int]:
        """The trials that would win if the search ended now, without a race."""
        if all(trial.refused for trial in self.finished.values()):
            return ()
        unraced = self.record.model_copy(update={"race": False})
        return Selection(unraced, self._task, self.finished, {}).outcome.winners

    @property
    def consecutive_scored(self) -> int:
        """How many trials are scored, counting from the first until one is not."""
        return next(number for number in itertools.count() if number not in self.finished)

    @property
    def runs_before_pruning(self) -> int:
        """On how many SCMs a trial runs before it may be pruned."""
        return self.record.replicates // (PRUNING_SHARE if self.record.prune else 1)

    def should_prune(self, number: int, first_score: float) -> bool:
        """Whether to prune a trial: its first score is worse than the earlier rounds' median."""
        sign = -1 if self.objective.better == "higher" else 1
        earlier = range(self.round_of(number).start)
        losses = [sign * (self.finished[n].first_score or 0) for n in earlier]
        return bool(losses) and sign * first_score > median_high(losses)

    @property
    def needs_sources(self) -> bool:
        """Whether `ask` must be given what the smaller cells found."""
        first = min(SHARED_POINTS, self.record.trials)
        return bool(self.record.starts_from) and self.consecutive_scored < first

    def round_of(self, number: int) -> range:
        """The trials that are proposed together with this one."""
        return self._round(number)[1]

    def ask(
        self, sources: Sequence[Source], is_refused: Callable[[Values], object]
    ) -> dict[int, Values]:
        """The unscored trials of the first round that has any. They avoid refused points."""
        record, numbers, narrower = self._round(self.consecutive_scored)
        history = [self.finished[number] for number in range(numbers.start)]
        seeds = [self._seed(number) for number in numbers]
        round_ = Round(record, history, numbers, seeds, narrower)
        points = dict(zip(numbers, propose(round_, self._task, self._seed("all")), strict=True))
        if sources and record.space == self.record.first_space:
            points |= enumerate(first_points(record, self._task, sources, self._seed("shared")))
        asked = {number: points[number] for number in numbers if number not in self.finished}
        tried = [trial.params for trial in self.finished.values()]
        # A grid comes to every point anyway.
        untried = Untried(record, tried, None if record.sampler == "grid" else is_refused)
        return {number: untried.take(point, self._seed(number)) for number, point in asked.items()}

    def _round(self, number: int) -> tuple[SearchRecord, range, Domains | None]:
        """A trial's search as it was then, its round, and any narrower space that it just left."""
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
