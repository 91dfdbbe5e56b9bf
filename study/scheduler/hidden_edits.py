"""Before runs are added to the cells of a user's class, a stored one is repeated.

That finds an edit which no identity shows, such as one of a file that the class opens by itself. A
result that has moved counts as an edit, unless it also varies from one repetition to the next.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from metatransfer.analysis.results.manifest import CellRecord, Manifest
from metatransfer.analysis.results.reader import Results
from metatransfer.names import list_in_words
from metatransfer.study.planning.matching import kept_edit
from metatransfer.study.planning.resume import MOVED
from metatransfer.study.planning.sweep import CellPlan
from metatransfer.study.scheduler.pools import open_pool, runs_here
from metatransfer.study.scheduler.repeatable import (
    Columns,
    StoredResult,
    cheapest_results,
    differing_columns,
    read_results,
    varying_columns,
)
from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.workers.jobs import JobMaker
from metatransfer.study.workers.placement import Kind, Placement
from metatransfer.tasks.core.settings import digest

_MIN_FURTHER, _MAX_FURTHER, _FURTHER_SECONDS = 4, 40, 10.0
"""A result that has moved is repeated further, to see whether it varies: a quick one more often."""
_WITHOUT_RAY_SECONDS = 20.0
"""Repetitions that take less than this in all do not repay starting Ray."""
_MAX_NAMED = 3


def _classes(cell: CellRecord) -> str:
    return " ".join(sorted(cell.code.values()))


def _measures_first(columns: Collection[str]) -> list[str]:
    return sorted(columns, key=lambda name: ("." in name, name))


@dataclass
class HiddenEdits:
    """Repeats stored runs before `scheduler` begins. `check` returns what that has shown."""

    results: Results
    jobs: JobMaker
    scheduler: Scheduler
    placement: Placement
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._manifest = self.results.manifest
        self._unrepeatable = dict(self._manifest.unrepeatable)
        self._repeated = dict(self._manifest.repeated)

    def check(self, cells: Sequence[CellPlan], keep: bool) -> Manifest:
        """Repeat a run of each cell that has work left, or else of another cell with its classes.

        In the manifest that is returned, all cells with the classes of a moved result are stale or,
        with `keep`, kept. Where cells have only some of those classes, a run is repeated too.
        """
        own = {cell.id: cell for cell in cells if cell.record.code and not cell.record.follows}
        growing = own.keys() & self.scheduler.growing_cells
        wanted = {_classes(own[cell_id].record) for cell_id in growing}
        if not wanted:
            return self._manifest
        devices = {"cpu", *(cell.device for cell in own.values())}
        unchecked = defaultdict(list)
        for row in cheapest_results(self.results, list(own.values()), devices):
            unchecked[_classes(own[row["cell_id"]].record)].append(row)
        edited: set[str] = set()
        while wanted := wanted & unchecked.keys():
            chosen = []
            for rows in map(unchecked.pop, sorted(wanted)):
                chosen += [row for row in rows if row["cell_id"] in growing] or rows[:1]
            stored = read_results(self.results, chosen, own, self.jobs)
            for each, repeated in zip(stored, self._repeat(stored), strict=True):
                if repeated and _classes(each.cell) not in edited and self._is_edit(each, repeated):
                    edited.add(_classes(each.cell))
            suspects = set(" ".join(edited).split())
            wanted = {classes for classes in unchecked if suspects & set(classes.split())}
        return self._mark(edited, keep)

    def _is_edit(self, stored: StoredResult, repeated: Columns) -> bool:
        """Tell whether a repetition shows an edit, and note the values that cannot be repeated.

        Those are the ones that vary, and those for which the same repetition has had the cell
        computed again before, in vain.
        """
        classes = _classes(stored.cell)
        known = set(self._unrepeatable.get(classes, ()))
        if not (moved := differing_columns(stored.columns, repeated) - known):
            return False
        count = int(_FURTHER_SECONDS / max(stored.seconds, _FURTHER_SECONDS / _MAX_FURTHER))
        further = filter(None, self._repeat([stored] * max(count, _MIN_FURTHER)))
        varying = varying_columns([repeated, *further])
        outcome = digest({name: repeated.get(name) for name in moved - varying})
        if self._repeated.get(stored.run_id) == outcome:
            varying |= moved
        names = list_in_words(stored.cell.code)
        if varying - known:
            self._unrepeatable[classes] = tuple(sorted(known | varying))
            listed = list_in_words(_measures_first(varying), _MAX_NAMED)
            self.say(
                f"A run of {names} gives another {listed} each time, so those values cannot show "
                "whether a file that it opens has changed. Draw from `random` alone."
            )
        if not (moved := moved - varying):
            return False
        self._repeated[stored.run_id] = outcome
        name = _measures_first(moved)[0]
        values = stored.columns[name][0], repeated.get(name, [None])[0]
        change = "other values" if "." in name else "{1!r} in place of {0!r}".format(*values)
        self.say(f"A stored run of {names} was repeated, and `{name}` has {change}.")
        return True

    def _repeat(self, stored: Sequence[StoredResult]) -> list[Columns | None]:
        """Compute each result again, in new processes. One that fails shows nothing, so is None."""
        repeated: list[Columns | None] = [None] * len(stored)
        waiting: defaultdict[Kind, deque[int]] = defaultdict(deque)
        for number, each in enumerate(stored):
            waiting[each.job.kind].append(number)
        running: dict[int, int] = {}
        placement = self.placement
        if runs_here(placement) and sum(each.seconds for each in stored) < _WITHOUT_RAY_SECONDS:
            placement = replace(placement, workers=0)
        with open_pool(placement, self.scheduler, self.say) as pool:
            while running or any(waiting.values()):
                for worker in pool.idle():
                    if waiting[(offer := pool.offer(worker)).kind] and not offer.builtin_only:
                        running[worker] = waiting[offer.kind].popleft()
                        pool.submit(worker, [stored[running[worker]].job])
                backlog = {kind: len(numbers) for kind, numbers in waiting.items() if numbers}
                for worker, outcome in pool.wait(backlog, block=True):
                    number = running.pop(worker)
                    if not outcome.failure:
                        repeated[number] = stored[number].read_repetition(outcome, self._manifest)
        return repeated

    def _mark(self, edited: Collection[str], keep: bool) -> Manifest:
        def mark(cell: CellRecord) -> CellRecord:
            if cell.removed or _classes(cell) not in edited:
                return cell
            kept = (*cell.kept, kept_edit(cell, cell, MOVED))
            return cell.model_copy(update={"kept": kept} if keep else {"is_stale": True})

        if edited and keep:
            self.say("The stored results are kept all the same, since you declare that harmless.")
        changes = {
            "cells": tuple(map(mark, self._manifest.cells)),
            "superseded": tuple(map(mark, self._manifest.superseded)),
            "unrepeatable": self._unrepeatable,
            "repeated": self._repeated,
            # A new id is drawn, so that no run goes on from a stale checkpoint.
            "folder_id": "" if edited and not keep else self._manifest.folder_id,
        }
        return self._manifest.model_copy(update=changes)
