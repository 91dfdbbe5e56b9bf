"""A cell's winners run on fresh SCMs, and so do its controls and the points of its front."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metatransfer.analysis.results.manifest import Manifest
from metatransfer.analysis.stats.precision import replicates_wanted
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.storage.index import StoredRuns, run_ids
from metatransfer.study.storage.writer import Writer
from metatransfer.study.workers.jobs import JobMaker
from metatransfer.study.workers.messages import Job, RunSpec
from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.settings import Values

Repeat = int | None
"""A cell's searches are numbered by repeat. A cell without a search has the one repeat None."""
_Key = tuple[str, Repeat]


class Winner(NamedTuple):
    trial: int | None
    tuned: Values


@dataclass
class Ledger:
    """Holds what the fresh runs of all cells share. `done` and `planned` count runs.

    Attributes:
        stored: The stored runs that stay as they are.
        reruns: The runs that have failed or timed out. Their rows stay until new ones replace them.
    """

    manifest: Manifest
    stored: StoredRuns
    reruns: StoredRuns
    writer: Writer
    jobs: JobMaker
    done: int
    planned: int = 0


class FreshRuns:
    """Knows which runs of a cell and its followers are missing. `cells` begins with that cell.

    Name each repeat's winners with `choose`, get their runs from `take_jobs`, and `count` each job
    that ends. If another trial is chosen later, the earlier one's rows are set aside.
    """

    def __init__(self, cells: Sequence[CellPlan], ledger: Ledger) -> None:
        self._cells, self._ledger = cells, ledger
        search = cells[0].record.search
        self.repeats: Sequence[Repeat] = range(search.repeats) if search else [None]
        self._winners: dict[Repeat, Sequence[Winner]] = {}
        self._final: set[Repeat] = set()
        self._superseded: set[_Key] = set()
        self._begun_below: dict[_Key, int] = {}
        """Every replicate below this is stored, or has had a job."""
        self._computed: Counter[_Key] = Counter()
        self._headlines: dict[Repeat, list[tuple[Ints, Floats]]] = {}
        """A precision needs the first cell's new replicates, with their headline measure."""
        self._replicates = self._planned = 0
        self._plan()

    def choose(self, repeat: Repeat, winners: Sequence[Winner], is_final: bool = True) -> None:
        """Name a search's winners. They are not final while it has trials left."""
        was_chosen = repeat in self._winners
        before = [self._winner(cell, repeat) for cell in self._cells]
        self._winners[repeat] = winners
        for cell, earlier in zip(self._cells, before, strict=True):
            winner = self._winner(cell, repeat)
            if earlier != winner if was_chosen else self._is_outdated(cell, repeat, winner):
                self._supersede(cell, repeat)
        if is_final:
            self._final.add(repeat)
        self._plan()

    def has_missing(self, repeat: Repeat) -> bool:
        return any(self._missing(repeat))

    def take_jobs(self) -> list[Job]:
        """Return jobs for the winners' runs that are missing, and have had no job yet."""
        jobs = []
        for repeat in self._winners:
            for cell, (trial, tuned), replicates in self._missing(repeat):
                self._begun_below[cell.id, repeat] = self._replicates
                job = self._ledger.jobs.evaluation(cell, replicates, tuned, repeat, trial)
                is_rerun = np.isin(replicates, self._reruns((cell.id, repeat)))
                if not is_rerun.all():
                    jobs.append(job.as_whole(replicates[~is_rerun]))
                if is_rerun.any():
                    jobs.append(replace(job, is_rerun=True).as_whole(replicates[is_rerun]))
        return jobs

    def is_wanted(self, spec: RunSpec) -> bool:
        """Return False for the runs of a trial that led a search for a while, and then lost."""
        cell = next(cell for cell in self._cells if cell.id == spec.cell_id)
        return self._winner(cell, spec.repeat) == (spec.trial, spec.tuned)

    def count(self, job: Job) -> None:
        self._computed[job.spec.cell_id, job.spec.repeat] += len(job.replicates)
        self._ledger.done += len(job.replicates)

    def add_headlines(self, repeat: Repeat, replicates: Ints, values: Floats) -> bool:
        """Take the first cell's new values. Return whether the precision now asks for more."""
        self._headlines.setdefault(repeat, []).append((replicates, values))
        before = self._replicates
        if self.finished >= before:
            self._plan()
        return self._replicates > before

    @property
    def finished(self) -> int:
        """Count the runs that the first cell has."""
        return sum(map(self._finished, self._keys(self._cells[0])))

    def _keys(self, cell: CellPlan) -> list[_Key]:
        return [(cell.id, repeat) for repeat in self.repeats]

    def _finished(self, key: _Key) -> int:
        return len(self._stored(key)) + self._computed[key]

    def _stored(self, key: _Key) -> Ints:
        stored = self._ledger.stored.replicates(*key)
        return stored[:0] if key in self._superseded else stored

    def _reruns(self, key: _Key) -> Ints:
        reruns = self._ledger.reruns.replicates(*key)
        return reruns[:0] if key in self._superseded else reruns

    def _winner(self, cell: CellPlan, repeat: Repeat) -> Winner | None:
        """Return the trial that a cell runs, or None for a point that the front does not have."""
        winners, point = self._winners.get(repeat, ()), cell.record.front_point or 0
        return winners[point] if point < len(winners) else None

    def _wanted(self, repeat: Repeat) -> range:
        return range(repeat or 0, self._replicates, len(self.repeats))

    def _missing(self, repeat: Repeat) -> Iterator[tuple[CellPlan, Winner, Ints]]:
        wanted = self._wanted(repeat)
        for cell in self._cells:
            key, winner = (cell.id, repeat), self._winner(cell, repeat)
            stored = self._stored(key)
            is_complete = len(stored) == len(wanted) and stored.max(initial=0) < wanted.stop
            if winner is None or is_complete:
                continue
            is_missing = np.zeros(wanted.stop, bool)
            is_missing[wanted.start :: wanted.step] = True
            is_missing[: self._begun_below.get(key, 0)] = False
            is_missing[stored[stored < wanted.stop]] = False
            if len(missing := is_missing.nonzero()[0]):
                yield cell, winner, missing

    def _is_outdated(self, cell: CellPlan, repeat: Repeat, winner: Winner | None) -> bool:
        """Return whether a cell's stored runs have other tuned values than `winner`."""
        key, seed = (cell.id, repeat), self._ledger.manifest.seed
        for index in () if repeat is None else (self._ledger.stored, self._ledger.reruns):
            if first := index.replicates(*key)[:1].tolist():
                ids = winner and run_ids(cell.id, seed, "evaluation", first, winner.tuned)
                return ids != [index.first_id(*key)]
        return False

    def _supersede(self, cell: CellPlan, repeat: Repeat) -> None:
        assert repeat is not None
        key = cell.id, repeat
        if self._computed[key]:
            self._ledger.writer.flush()
        if (finished := self._finished(key)) or len(self._reruns(key)):
            self._ledger.writer.supersede(cell.id, repeat)
            self._ledger.done -= finished
        self._superseded.add(key)
        self._computed[key] = self._begun_below[key] = 0
        if cell is self._cells[0]:
            self._headlines.pop(repeat, None)

    def _plan(self) -> None:
        """Count the replicates and the runs that are needed, as far as is known."""
        manifest = self._ledger.manifest
        self._replicates = manifest.replicates
        if manifest.precision:
            self._replicates = replicates_wanted(manifest, self._cells[0].record, *self._values())
            reruns = [self._reruns(key) for cell in self._cells for key in self._keys(cell)]
            self._replicates = max(self._replicates, 1 + int(np.concatenate(reruns).max(initial=0)))
        points = [cell.record.front_point or 0 for cell in self._cells]
        planned = sum(
            len(self._wanted(repeat))
            for repeat in self.repeats
            for point in points
            if point < max(1, len(self._winners.get(repeat, ())))
        )
        self._ledger.planned += planned - self._planned
        self._planned = planned

    def _values(self) -> tuple[Ints, Floats]:
        """Return the replicates that the final winners have run, with their headline measure."""
        cell = self._cells[0]
        headline = self._ledger.manifest.tasks[cell.record.task].headline.name
        parts: list[tuple[Ints, Floats]] = [(np.empty(0, int), np.empty(0))]
        for repeat in self._final:
            if len(stored := self._stored((cell.id, repeat))):
                parts.append((stored, self._ledger.stored.values(headline, cell.id, repeat)))
            parts += self._headlines.get(repeat, [])
        replicates, values = zip(*parts, strict=True)
        return np.concatenate(replicates), np.concatenate(values)
