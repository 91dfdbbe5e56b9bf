"""Whether a study may go on in a folder that already holds results."""

from functools import cache
from typing import Any

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import INPUTS, CellRecord, Manifest, is_within
from metatransfer.errors import InputError
from metatransfer.study.config.yaml_reader import parse


def extend(old: Manifest, new: Manifest, folder: Folder) -> Manifest:
    """The manifest under which `new` continues `old`, or an error that names the changed key."""
    if change := _forbidden_change(old, new):
        raise InputError(
            f"{folder} holds a different study: {change}. A folder can only gain replicates, "
            "trials, wider search ranges, sweep values, arms and controls. Undo the change, or "
            "choose another folder with --out."
        )
    versions = (*old.versions, *(entry for entry in new.versions if entry not in old.versions))
    tables = {name: old.tables.get(name, {}) | columns for name, columns in new.tables.items()}
    kept = {"hardware": old.hardware, "folder_id": old.folder_id or new.folder_id}
    return new.model_copy(update={"versions": versions, "tables": tables, **kept})


def is_stored_as(name: str, stored_name: str, stored: Manifest) -> bool:
    return name == stored_name or (stored.format == 1 and format_1_name(name) == stored_name)


@cache
def format_1_name(name: str) -> str:
    """What a name became when it was still read as any other value: `007` as `7`."""
    try:
        value = parse(name, "name")
    except InputError:
        return name
    return str(value) if isinstance(value, int | float) else name


def _may_join(stored_arm: str | None, arm: str | None, stored: Manifest) -> bool:
    """A cell that was run without arms joins whichever arm has it."""
    return stored_arm is None or (arm is not None and is_stored_as(arm, stored_arm, stored))


def _forbidden_change(old: Manifest, new: Manifest) -> str | None:
    if not is_stored_as(new.name, old.name, old):
        return _describe_change("name", old.name, new.name)
    if old.seed != new.seed:
        return _describe_change("seed", old.seed, new.seed)
    if new.replicates < old.replicates:
        return _describe_change("replicates", old.replicates, new.replicates)
    cells = {cell.cell_id: cell for cell in new.cells}
    for before in old.cells:
        after = cells.get(before.cell_id)
        if after is None or not _may_join(before.arm, after.arm, old):
            return _why_missing(before, old, new)
        if not (before.search and after.search):
            continue
        if not is_within(before.search.space, after.search.space):
            return _why_missing(before, old, new)
        if after.search.trials < before.search.trials:
            earlier = before.search.earlier[-1].trials if before.search.earlier else 0
            counts = (search.trials - earlier for search in (before.search, after.search))
            return _describe_change("search.trials", *counts)
    return None


def _why_missing(cell: CellRecord, old: Manifest, new: Manifest) -> str:
    """Why a stored cell is in the study no more, judging by the new cell that is most like it."""
    if cell.control:
        return "controls was true and is now false" + (f" in arm '{cell.arm}'" if cell.arm else "")
    candidates = [
        other for other in new.cells if _may_join(cell.arm, other.arm, old) and not other.follows
    ]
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
    """All that defines a cell, under the keys that a message shows."""
    search = cell.search.identity if cell.search else {}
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
