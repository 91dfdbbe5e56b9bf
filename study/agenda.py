"""What is left of a study: which runs come next, and what follows from each result."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from analysis.results import Results
from study import rows
from study.cells import Cell
from study.jobs import Job
from study.journal import Journal
from study.resolve import Resolver
from study.scoring import score
from study.search import Search, Trial
from study.store import Store
from study.worker import Success
from tasks.contract import Item, Result
from tasks.settings import Values, digest
from tasks.streams import Address, Phase


@dataclass
class _Tuning:
    """One search of one cell, with the results so far of its unscored trials."""

    cell: Cell
    repeat: int
    search: Search
    open: dict[int, dict[int, Result]] = field(default_factory=dict)


class Agenda:
    """Turns stored and arriving results into the jobs that are still needed."""

    def __init__(self, cells: Sequence[Cell], resolve: Resolver, store: Store) -> None:
        self._cells, self._resolve, self._store = cells, resolve, store
        self._manifest = store.manifest
        self._journal = Journal(store.folder)
        results = Results(store.folder)
        self._stored: defaultdict[str, dict[int, str]] = defaultdict(dict)
        runs = results.read("runs", ["cell_id", "replicate", "run_id"])
        for cell_id, replicate, run_id in runs.itertuples(index=False):
            self._stored[cell_id][replicate] = run_id
        trials: defaultdict[tuple[str, int], dict[int, Trial]] = defaultdict(dict)
        scored = results.read("trials", ["cell_id", "repeat", "trial", "params", "score"])
        for cell_id, repeat, number, params, value in scored.itertuples(index=False):
            trials[cell_id, int(repeat)][int(number)] = Trial(json.loads(params), value)
        self._tunings = {
            (cell.id, repeat): self._resume(cell, repeat, trials[cell.id, repeat])
            for cell in cells
            for repeat in range(cell.record.search.repeats if cell.record.search else 0)
        }
        self.trials_done = len(scored)
        self.trials_planned = sum(t.search.record.trials for t in self._tunings.values())
        self.runs_done = len(runs)
        self.runs_planned = len(cells) * self._manifest.replicates

    def openings(self) -> Iterator[list[Job]]:
        """The first jobs of each search and of each cell without one, made as they are needed."""
        for cell in self._cells:
            if cell.record.search is None:
                yield self._evaluate(cell, None)
            else:
                for repeat in range(cell.record.search.repeats):
                    yield self._advance(self._tunings[cell.id, repeat])

    def record(self, batch: Sequence[Job], outcome: Success) -> list[Job]:
        """Store a batch's results, and return the jobs that they make possible."""
        if batch[0].item.address.phase == "evaluation":
            self._store.append(rows.evaluations(batch, outcome, self._manifest))
            self.runs_done += len(batch)
            return []
        scored, touched = [], {}
        for job, result in zip(batch, outcome.results, strict=True):
            assert job.repeat is not None and job.trial is not None
            tuning = self._tunings[job.cell.id, job.repeat]
            tuning.open[job.trial][job.item.address.replicate] = result
            if len(tuning.open[job.trial]) == tuning.search.record.replicates:
                results = [result for _, result in sorted(tuning.open.pop(job.trial).items())]
                value = score(results, tuning.search.objective, tuning.search.record.penalty)
                tuning.search.finished[job.trial] = Trial(job.tuned, value)
                scored.append(rows.trial(job, value, results))
                touched[job.cell.id, job.repeat] = tuning
        if scored:
            self._store.append({"trials": rows.table(scored, self._manifest, "trials")})
            self.trials_done += len(scored)
        for tuning in touched.values():
            self._publish(tuning)
        return [job for t in touched.values() if not t.open for job in self._advance(t)]

    def _resume(self, cell: Cell, repeat: int, finished: dict[int, Trial]) -> _Tuning:
        record = cell.record.search
        assert record is not None
        objective = self._manifest.tasks[cell.record.task].measure(record.objective)
        name = digest(self._manifest.seed, cell.id, repeat)
        tuning = _Tuning(cell, repeat, Search(record, objective, name, finished))
        self._publish(tuning)
        return tuning

    def _publish(self, tuning: _Tuning) -> None:
        name = f"{tuning.cell.label} (repeat {tuning.repeat}, cell {tuning.cell.id})"
        self._journal.update(name, tuning.search)

    def _advance(self, tuning: _Tuning) -> list[Job]:
        """The next round's runs, or the winner's runs on fresh SCMs."""
        if tuning.search.winner is not None:
            return self._evaluate(tuning.cell, tuning)
        size, jobs = tuning.search.record.replicates, []
        replicates = range(tuning.repeat * size, (tuning.repeat + 1) * size)
        for number, params in tuning.search.ask().items():
            tuning.open[number] = {}
            jobs += self._jobs(tuning.cell, "tuning", replicates, params, tuning.repeat, number)
        return jobs

    def _evaluate(self, cell: Cell, tuning: _Tuning | None) -> list[Job]:
        """The evaluation runs that are not stored. Those of an earlier winner are moved aside."""
        replicates = range(self._manifest.replicates)
        tuned: Values = {}
        repeat = winner = None
        if tuning and (winner := tuning.search.winner) is not None:
            repeat, tuned = tuning.repeat, tuning.search.finished[winner].params
            replicates = replicates[repeat :: tuning.search.record.repeats]
        stored, seed = self._stored[cell.id], self._manifest.seed
        missing = [
            replicate
            for replicate in replicates
            if stored.get(replicate) != cell.run_id(seed, "evaluation", replicate, tuned)
        ]
        if stale := [stored[replicate] for replicate in missing if replicate in stored]:
            self._store.supersede(stale)
            self.runs_done -= len(stale)
        return self._jobs(cell, "evaluation", missing, tuned, repeat, winner)

    def _jobs(
        self,
        cell: Cell,
        phase: Phase,
        replicates: Iterable[int],
        tuned: Values,
        repeat: int | None,
        trial: int | None,
    ) -> list[Job]:
        inputs, search = cell.corners[0].inputs, cell.record.search
        settings = self._resolve({**cell.given, **tuned}, inputs).values
        objective = search.objective if search and phase == "tuning" else None
        preparation, cost = cell.task.preparation(settings), cell.task.cost(settings)
        items = (
            Item(
                settings, Address(self._manifest.seed, phase, replicate), objective, inputs.contents
            )
            for replicate in replicates
        )
        return [Job(cell, item, tuned, repeat, trial, preparation, cost) for item in items]
