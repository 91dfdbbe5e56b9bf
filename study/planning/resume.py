"""Whether a study may go on in a folder that already holds results, and what then changes there."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import (
    INPUTS,
    SUPERSEDED,
    CellRecord,
    Manifest,
    roots_of,
)
from metatransfer.analysis.results.migrations import RENAMED, UPGRADE_STEPS
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.names import list_in_words
from metatransfer.study.planning.matching import search_definition
from metatransfer.study.planning.sweep import cell_label
from metatransfer.study.search.samplers import SAMPLERS

_MAX_NAMED = 20


def extend(old: Manifest, new: Manifest, changed: Collection[str], folder: Folder) -> Manifest:
    """Return the manifest under which `new` continues `old`, or raise an error that says why not.

    Args:
        changed: The ids of the stored cells whose code has changed. They become `superseded`,
            with their controls and the points of their fronts.
    """
    roots = roots_of(old.cells)
    replaced = {c.cell_id: c for c in old.cells if roots[c.cell_id].cell_id in changed}
    if change := _forbidden_change(old, new, replaced):
        raise InputError(
            f"{folder} holds a different study: {change}. A folder can only gain replicates, "
            "trials, wider search ranges, sweep values, arms and controls. Undo the change, or "
            "choose another folder with --out."
        )
    for cell, word in _needing_removed_code(old, new, folder):
        raise InputError(f"The cell '{cell_label(cell)}' cannot be extended. {UPGRADE_STEPS[word]}")
    frozen = {cell.cell_id: cell for cell in old.cells if cell.removed}
    cells = [
        frozen.pop(cell.cell_id).model_copy(update={"arm": cell.arm}) if cell.removed else cell
        for cell in new.cells
    ]
    superseded = {cell.cell_id: cell for cell in (*old.superseded, *replaced.values())}
    tables = {name: old.tables.get(name, {}) | columns for name, columns in new.tables.items()}
    tasks = {cell.task: old.tasks[cell.task] for cell in frozen.values()}
    return new.model_copy(
        update={
            "cells": (*cells, *frozen.values()),
            "superseded": tuple(superseded.values()),
            "tasks": new.tasks | {name: tasks[name] for name in tasks if name not in new.tasks},
            "tables": old.tables | tables,
            "code": old.code | new.code,
            "has_checksums": old.has_checksums,
            "versions": old.versions,
            "hardware": old.hardware,
            "folder_id": old.folder_id or new.folder_id,
        }
    )


def describe_changes(old: Manifest, new: Manifest, changed: Mapping[str, str]) -> Iterator[str]:
    """Say which stored cells are computed again and why, and which used something that is gone."""
    labels = defaultdict(list)
    for cell in old.cells:
        sampler = cell.search.sampler if cell.search else None
        if cell.cell_id in changed:
            reason = changed[cell.cell_id]
            ending = f"Their code has changed: {reason}. The old rows move to {SUPERSEDED}/."
            labels["are computed again", ending].append(cell_label(cell))
        elif cell.removed and not cell.follows:
            labels["stay as they are", UPGRADE_STEPS[cell.removed]].append(cell_label(cell))
        elif sampler in UPGRADE_STEPS and new.replicates > old.replicates:
            labels["are not tuned again", UPGRADE_STEPS[sampler]].append(cell_label(cell))
    for (fate, ending), names in labels.items():
        listed = list_in_words((f"'{name}'" for name in names), _MAX_NAMED)
        yield f"These cells {fate}: {listed}. {ending}"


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
        elif old.cells[0].removed == RENAMED:  # Then all are, and no new cell has its columns.
            yield cell, RENAMED
        elif search and search.sampler not in SAMPLERS:
            if trials is None:
                trials = Counter(Results(folder, old).arrow("trials", ["cell_id"])[0].to_pylist())
            if trials[cell.cell_id] < search.trials * search.repeats:
                yield cell, search.sampler


def _size(cell: CellRecord) -> object:
    return cell.search and (cell.search.trials, cell.search.space, cell.search.race)


def _forbidden_change(old: Manifest, new: Manifest, replaced: Collection[str]) -> str | None:
    if new.name != old.name:
        return _describe_change("name", old.name, new.name)
    if old.seed != new.seed:
        return _describe_change("seed", old.seed, new.seed)
    if new.replicates < old.replicates:
        return _describe_change("replicates", old.replicates, new.replicates)
    cells = {cell.cell_id: cell for cell in new.cells}
    for before in old.cells:
        after = cells.get(before.cell_id)
        if before.cell_id in replaced or (before.removed and after is None):
            continue
        if after is None:
            return _why_missing(before, new)
        if not (before.search and after.search):
            continue
        if after.search.trials < before.search.trials:
            earlier = before.search.earlier[-1].trials if before.search.earlier else 0
            counts = (search.trials - earlier for search in (before.search, after.search))
            return _describe_change("search.trials", *counts)
    return None


def _why_missing(cell: CellRecord, new: Manifest) -> str:
    """Say why a stored cell has left the study, judging by the new cell that is most like it."""
    if cell.control:
        return "controls was true and is now false" + (f" in arm '{cell.arm}'" if cell.arm else "")
    candidates = [each for each in new.cells if cell.arm in (None, each.arm) and not each.follows]
    if not candidates:
        return f"arms no longer has '{cell.arm}'"
    for name, fingerprint in cell.code.items():
        if any(other.code.get(name, fingerprint) != fingerprint for other in candidates):
            file = name.rpartition(":")[0]
            return f"{file} has changed since it was copied to {INPUTS}/{fingerprint}"
    before = _flatten(cell)
    after = min(map(_flatten, candidates), key=lambda other: len(_differing_keys(before, other)))
    keys = _differing_keys(before, after)
    if not keys:
        return "a setting that only some choices of search.space use has changed"
    if any(before.get(name) != after.get(name) for name in cell.inputs):
        keys = [key for key in keys if key in cell.inputs]
    if keys[0] in cell.swept and keys[0] in after:
        return f"sweep.{keys[0]} no longer has {before[keys[0]]!r}"
    return _describe_change(keys[0], before.get(keys[0]), after.get(keys[0]))


def _flatten(cell: CellRecord) -> dict[str, Any]:
    """Return all that defines a cell, under the keys that a message shows."""
    search = search_definition(cell.search) if cell.search else {}
    space = {f"search.space.{name}": bounds for name, bounds in search.pop("space", {}).items()}
    contents = {f"the content of {name}": digest[:8] for name, digest in cell.inputs.items()}
    search_settings = {f"search.{key}": value for key, value in search.items()}
    return contents | space | search_settings | cell.settings


def _differing_keys(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    keys = [key for key in before | after if before.get(key) != after.get(key)]
    # A changed search comes first, then changed values, then settings that came or went with them.
    return sorted(keys, key=lambda k: ("search." not in k, k not in before or k not in after))


def _describe_change(key: str, before: object, after: object) -> str:
    was, now = ("unset" if value is None else repr(value) for value in (before, after))
    return f"{key} was {was} and is now {now}"
