"""What must change in a folder that already holds results, for it to hold those of a study."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import (
    SUPERSEDED,
    CellRecord,
    Manifest,
    SupersededCell,
    roots_of,
)
from metatransfer.analysis.results.migrations import RENAMED, UPGRADE_STEPS
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.names import list_in_words
from metatransfer.study.planning.edits import changed_revisions
from metatransfer.study.planning.manifest import PlannedStudy
from metatransfer.study.planning.matching import file_settings, search_definition
from metatransfer.study.planning.sweep import cell_label
from metatransfer.study.search.samplers import SAMPLERS

_MAX_NAMED = 20
MOVED = "a repeated run gave another result"


class Changes:
    """The changes that take a folder from its manifest to a study that was planned for it.

    A cell of which the study wants fewer trials or replicates is superseded whole, and the wanted
    rows are copied back.
    """

    def __init__(self, folder: Folder, planned: PlannedStudy) -> None:
        """Raise an error if the study cannot go on in the folder."""
        assert planned.stored
        self._old, self._new = planned.stored.settled(), planned.manifest
        self._continued, self._edits = planned.continued, planned.edits
        for key in ("name", "seed"):
            if (was := getattr(self._old, key)) != (now := getattr(self._new, key)):
                raise InputError(
                    f"{folder} holds a different study: {_describe(key, was, now)}. Undo the "
                    "change, or choose another folder with --out."
                )
        for cell, word in _needing_removed_code(self._old, self._new, folder):
            step = UPGRADE_STEPS[word]
            raise InputError(f"The cell '{cell_label(cell)}' cannot be extended. {step}")

    @cached_property
    def leaving(self) -> list[CellRecord]:
        """List the stored cells whose rows are superseded."""
        planned, roots = {cell.cell_id: cell for cell in self._new.cells}, roots_of(self._old.cells)

        def stays(cell: CellRecord) -> bool:
            root = roots[cell.cell_id]
            goes_on = cell.cell_id in planned and self._continued.get(root.cell_id) == root
            has_replicates = self._new.replicates >= self._old.replicates
            return goes_on and has_replicates and planned[root.cell_id].trials >= root.trials

        return [cell for cell in self._old.cells if not (cell.removed or stays(cell))]

    def manifest(self, old: Manifest) -> Manifest:
        """Return the folder's next manifest, given the one in which the `leaving` have left."""
        new, frozen = self._new, {cell.cell_id: cell for cell in old.cells if cell.removed}
        tasks = {cell.task: old.tasks[cell.task] for cell in frozen.values()}
        cells, returning, superseded = [], [], {cell.key: cell for cell in old.superseded}
        for cell, trials, source in self._sources(old):
            if cell.removed:
                cell = frozen.pop(cell.cell_id).model_copy(update={"arm": cell.arm})
            lacks = self._lacks(source, cell) if source else ()
            cells.append(cell.model_copy(update={"lacks": lacks}))
            if isinstance(source, SupersededCell):
                returning.append(source)
                if source.stored_trials <= trials and source.stored_replicates <= new.replicates:
                    del superseded[source.key]
        kept = "has_checksums", "versions", "hardware", "devices", "unrepeatable", "repeated"
        return new.model_copy(
            update={key: getattr(old, key) for key in kept}
            | {
                "cells": (*cells, *frozen.values()),
                "superseded": tuple(superseded.values()),
                "returning": tuple(returning),
                "tasks": new.tasks | {name: tasks[name] for name in tasks if name not in new.tasks},
                "code": old.code | new.code,
                "folder_id": old.folder_id or new.folder_id,
            }
        )

    def _sources(self, old: Manifest) -> Iterator[tuple[CellRecord, int, CellRecord | None]]:
        """Yield each planned cell, its search's trials, and any stored cell whose rows it gets."""
        by_key, roots = {cell.key: cell for cell in old.superseded}, roots_of(self._new.cells)
        # A cell that gets fewer rows has just left, and a control may have left by itself.
        latest = {c.cell_id: c for c in (*old.superseded, *old.cells) if not c.is_stale}
        for cell in self._new.cells:
            root = roots[cell.cell_id]
            found = self._continued.get(root.cell_id)
            source = latest.get(cell.cell_id) if found else None
            if isinstance(found, SupersededCell):
                source = by_key.get((found.change, cell.cell_id), source)
            yield cell, root.trials, source

    def _lacks(self, stored: CellRecord, cell: CellRecord) -> tuple[str, ...]:
        """Name the measures of a planned cell that the rows of a stored one lack."""
        if isinstance(stored, SupersededCell):
            had = set(stored.measure_names)
        else:
            had = {measure.name for measure in self._old.tasks[stored.task].measures}
        own = {(measure.name, measure.identity) for measure in stored.measures}
        had -= {m.name for m in cell.measures if (m.name, m.identity) not in own}
        names = (measure.name for measure in self._new.tasks[cell.task].measures)
        return tuple(name for name in names if name not in had or name in stored.lacks)

    @cached_property
    def _replaced(self) -> list[tuple[CellRecord, CellRecord]]:
        """Pair each cell that leaves with the one that takes its label, if that has no rows yet."""
        new = (cell for cell in self._new.cells if cell.cell_id not in self._continued)
        by_label = {cell_label(cell): cell for cell in new if not cell.follows}
        return [(old, by_label[k]) for old in self.leaving if (k := cell_label(old)) in by_label]

    @cached_property
    def recomputed(self) -> dict[str, str]:
        """Say, by label, why each stored cell is computed again."""
        return {cell_label(old): self._why(old, new) for old, new in self._replaced}

    def _why(self, before: CellRecord, after: CellRecord) -> str:
        if before.is_stale:
            return MOVED
        reasons = changed_revisions(before, after.revisions, after.revisions)
        if file_settings(before) == file_settings(after):
            reasons += self._edits.between(before, after)
        old, new = _flatten(before), _flatten(after)
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        # A changed search comes first, then changed values, then settings that came or went.
        keys.sort(key=lambda key: ("search." not in key, key not in old or key not in new))
        settings = [_describe(key, old.get(key), new.get(key)) for key in keys]
        return list_in_words(reasons or settings[:1] or ["its rows go to another cell"])

    def describe(self) -> Iterator[str]:
        """Say in sentences what becomes of the cells that do not simply go on."""
        groups = defaultdict(list)
        for cell, fate, ending in self._fates():
            groups[fate, ending].append(cell)
        for (fate, ending), cells in groups.items():
            yield f"These cells {fate}: {_list_cells(cells, self._old, self._new)}. {ending}"
        edits = self._edits.between
        if any(edits(old, new) and _flatten(old) == _flatten(new) for old, new in self._replaced):
            yield "If an edit or upgrade changes no result, give --keep in the first run after it."

    def _fates(self) -> Iterator[tuple[CellRecord, str, str]]:
        continued, moves = self._continued, f"The old rows move to {SUPERSEDED}/"
        labels = set(map(cell_label, self._new.cells))
        leaving = {cell.cell_id for cell in self.leaving}
        for cell in (cell for cell in self.leaving if cell.follows not in leaving):
            if continued.get(cell.cell_id) == cell:
                yield cell, "get fewer runs or trials", f"{SUPERSEDED}/ keeps all that they had."
            elif reason := self.recomputed.get(cell_label(cell)):
                yield cell, "are computed again", f"The reason: {reason}. {moves}."
            elif cell_label(cell) not in labels:
                yield cell, "are no longer in the study", f"{moves}, and return if the cells do."
        for cell in (cell for cell in self._new.cells if cell.cell_id in continued):
            stored, sampler = continued[cell.cell_id], cell.search and cell.search.sampler
            if isinstance(stored, SupersededCell):
                yield cell, "get their earlier rows back", f"These were in {SUPERSEDED}/."
            elif len(cell.kept) > len(stored.kept):
                yield cell, "are kept", f"You declare it harmless that {cell.kept[-1].edit}."
            elif sampler in UPGRADE_STEPS and self._new.replicates > self._old.replicates:
                yield cell, "are not tuned again", UPGRADE_STEPS[sampler]
        for cell in self._old.cells:
            if cell.removed and not cell.follows:
                yield cell, "stay as they are", UPGRADE_STEPS[cell.removed]


def _list_cells(cells: Iterable[CellRecord], *manifests: Manifest) -> str:
    """List cells by their labels. All the cells of an arm go by the arm's name."""
    by_arm = defaultdict(list)
    for cell in cells:
        by_arm[cell.arm].append(f"'{cell_label(cell)}'")
    sizes = [Counter(cell.arm for cell in each.cells if not cell.follows) for each in manifests]
    for arm, labels in by_arm.items():
        if len(labels) > 2 and all(len(labels) >= size[arm] for size in sizes):
            by_arm[arm] = [f"all {len(labels):,}" + (f" of '{arm}'" if arm else "")]
    return list_in_words((label for labels in by_arm.values() for label in labels), _MAX_NAMED)


def _needing_removed_code(
    old: Manifest, new: Manifest, folder: Folder
) -> Iterator[tuple[CellRecord, str]]:
    """Yield the cells of which `new` asks more than today's code can give, each with the cause."""
    stored = {cell.cell_id: cell for cell in old.cells}
    frozen = {cell_label(cell): cell.removed for cell in old.cells if cell.removed}
    trials: Counter[str] | None = None
    for cell in new.cells:
        before, search = stored.get(cell.cell_id), cell.search
        if before and cell.removed:
            if new.replicates > (before.replicates or 0) or _size(before) != _size(cell):
                yield cell, cell.removed
        elif word := cell.removed or frozen.get(cell_label(cell)):
            yield cell, word  # A new cell would be taken for the stored one of its label.
        elif RENAMED in frozen.values():  # Then all are, and no new cell has its columns.
            yield cell, RENAMED
        elif search and search.sampler not in SAMPLERS:
            if trials is None:
                trials = Counter(Results(folder, old).arrow("trials", ["cell_id"])[0].to_pylist())
                trials.update({c.cell_id: c.stored_trials * search.repeats for c in old.superseded})
            if trials[cell.cell_id] < search.trials * search.repeats:
                yield cell, search.sampler


def _size(cell: CellRecord) -> object:
    return cell.search and (cell.search.trials, cell.search.space, cell.search.race)


def _flatten(cell: CellRecord) -> dict[str, Any]:
    """Return a cell's search and settings, under the keys that a message shows."""
    search = search_definition(cell) or {}
    for name, domain in search.pop("space", {}).items():
        search[f"space.{name}"] = list(domain.get("choices", ())) or domain
    return {f"search.{key}": value for key, value in search.items()} | cell.settings


def _describe(key: str, before: object, after: object) -> str:
    was, now = ("unset" if value is None else repr(value) for value in (before, after))
    return f"{key} was {was} and is now {now}"
