"""All that is known of earlier releases: how their manifests become today's, and what is gone.

Reading migrates a manifest in memory, and only `run` writes the result. No row ever changes. To add
a format, raise `FORMAT`, add a step to `_STEPS`, and store a small folder of it among the tests.
"""

from collections.abc import Collection, Iterator
from typing import Any

import pyarrow.compute as pc

FORMAT = 3
UPGRADE_STEPS = {
    "classic": "The sampler classic is gone. Remove the line `sampler: classic`. A search that it "
    "has finished keeps its winners; to search further, use a new folder.",
    "mechanism_shift": "The learner mechanism_shift is gone. Use model_averaging, in an arm of "
    "another name or in a new folder.",
    "resamples": "The setting resamples is gone, with the learner mechanism_shift. Remove it.",
    "node_losses": "The setting node_losses is gone: enco always does as under `mean`, since `sum` "
    "made its weight decay too weak. Remove any line that sets it, and run cells that had `sum` "
    "into a new folder.",
    "builtin_": "Names of the form builtin_NAME are gone. Rename your class's NAME, write NAME for "
    "the built-in one, and use a new folder.",
}
"""What a user must do about each thing that has been removed, by the word that named it."""
RENAMED = "builtin_"
"""In format 2 a built-in column got this prefix where a user's class had taken its name."""
_NEVER_WRONG = (pc.field("task") == "graph") & (pc.field("method") != "certified")
STATUS = pc.if_else(_NEVER_WRONG & (pc.field("status") == "wrong"), "censored", pc.field("status"))
"""A run's status is read so, since earlier releases stored some censored graph runs as `wrong`."""
_GRAPH_BUDGETS = {
    "total_samples_to_converge": ["total_samples"],
    "samples_at_stop": ["episodes", "episode_length"],
}
"""Earlier releases did not describe these as times, and so left out the runs that were censored."""

_Json = dict[str, Any]


def migrate(manifest: _Json) -> _Json:
    """Bring the content of a `manifest.json` to today's format, in place, and return it."""
    for version in range(manifest["format"], FORMAT):
        _STEPS[version](manifest)
    if "code" not in manifest:  # A class counted by its file's bytes, and no rows could return.
        manifest["superseded"] = []
        manifest["code"] = {
            copy: {"parts": {}, "files": {reference.rpartition(":")[0]: copy}}
            for cell in manifest["cells"]
            for reference, copy in cell.get("code", {}).items()
        }
    for measure in manifest["tasks"].get("graph", {}).get("measures", ()):
        measure["budget"] = _GRAPH_BUDGETS.get(measure["name"], measure["budget"])
    return {"repeats_searches": False} | manifest | {"format": FORMAT}


def stored_column(name: str, columns: Collection[str]) -> str:
    """Return the one of a folder's `columns` that holds the built-in column `name`."""
    return RENAMED + name if RENAMED + name in columns else name


def _from_format_1(manifest: _Json) -> None:
    """Mark the folder as one without checksums, which format 2 added."""
    manifest["has_checksums"] = False


def _from_format_2(manifest: _Json) -> None:
    """Write out what format 2 left to a key's absence, and mark the cells whose code is gone.

    A cell without revisions has the first of each component, which is right for all that remain.
    """
    columns = {*manifest["tables"]["runs"], *manifest["tables"]["trials"]}
    is_renamed = any(RENAMED + name in columns for name in columns)  # No study can go on there.
    cells = {cell["cell_id"]: cell for cell in manifest["cells"]}
    for cell in cells.values():  # A cell comes before its controls and the points of its front.
        if cell["search"]:
            cell["search"] = {"sampler": "classic", "race": False} | cell["search"]
        parent = cells.get(cell.get("control_of") or cell.get("front_of"), {})
        removed = RENAMED if is_renamed else parent.get("removed") or _removed_from(cell, manifest)
        if removed:
            cell |= {"removed": removed, "replicates": manifest["replicates"]}
        else:
            _update_settings(cell["settings"], _space(parent or cell))
    for defaults in manifest["defaults"].values():
        _update_settings(defaults, ())


def _update_settings(settings: _Json, searched: Collection[str]) -> None:
    """Write out an old value that is not today's default, and drop a setting that is gone."""
    if settings.get("method") == "oriented" and "candidates" not in searched:
        settings.setdefault("candidates", 0)
    if settings.get("method") == "enco":
        settings.pop("node_losses", None)


def _removed_from(cell: _Json, manifest: _Json) -> str | None:
    """Return the word for what a cell's runs need, if today's code can no longer compute it."""
    methods = set(_values(cell, "method"))
    if "mechanism_shift" in methods:
        return "mechanism_shift"
    if "enco" not in methods:
        return None
    if "node_losses" in (*cell["swept"], *_space(cell)):
        return "node_losses"
    defaults = [each for each in manifest["defaults"].values() if each.get("method") == "enco"]
    given = [each["node_losses"] for each in (cell["settings"], *defaults) if "node_losses" in each]
    is_mean = given[:1] == ["mean"]  # Before the setting existed, enco did as under `sum`.
    return None if is_mean or cell["settings"].get("weight_decay") == 0 else "node_losses"


def _space(cell: _Json) -> _Json:
    return cell["search"]["space"] if cell["search"] else {}


def _values(cell: _Json, setting: str) -> Iterator[Any]:
    """Yield the fixed value of a setting, and the choices that a search has for it."""
    yield cell["settings"].get(setting)
    yield from _space(cell).get(setting, {}).get("choices", ())


_STEPS = {1: _from_format_1, 2: _from_format_2}
