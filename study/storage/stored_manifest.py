"""The manifest under which a study goes on in a folder, also if the stored one is lost."""

import json
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import (
    MANIFEST,
    SPARE_MANIFEST,
    Manifest,
    holds_results,
    read_manifest,
    roots_of,
)
from metatransfer.analysis.results.parts import Parts
from metatransfer.errors import DamageError, InputError
from metatransfer.study.storage.curves import with_stored_curves
from metatransfer.study.storage.damage import set_aside
from metatransfer.study.storage.index import run_ids
from metatransfer.tasks.core.settings import Values


def stored_manifest(folder: Folder) -> Manifest | None:
    """Read a folder's manifest or, if that is lost or damaged, its spare copy, if it has one."""
    for name in filter(folder.has, (MANIFEST, SPARE_MANIFEST)):
        with suppress(DamageError):
            return read_manifest(folder, name)
    return None


def restore_manifest(
    folder: Folder, planned: Manifest, say: Callable[[str], None]
) -> Manifest | None:
    """Read a locked folder's manifest, first putting it back if it is lost. None if it is new."""
    if not (folder.has(MANIFEST) or holds_results(folder)):
        return None
    try:
        return read_manifest(folder)
    except DamageError as error:
        manifest = stored_manifest(folder) or planned
        if manifest is planned:  # It takes the lost one's place only if it explains all the rows.
            stored = StoredIds(folder, planned)
            if mismatch := stored.mismatch() or stored.doubt():
                raise InputError(
                    f"{folder.location(MANIFEST)} is lost or damaged, and cannot be rebuilt from "
                    f"this study: {mismatch}. Run the study that made the folder, with the same "
                    "--set options, or choose another folder with --out."
                ) from error
            manifest = with_stored_curves(folder, planned)
        set_aside(folder, [MANIFEST])
        folder.write(MANIFEST, manifest.as_json())
        say(f"{folder.location(MANIFEST)} {error.fault}, and has been rebuilt.")
        return manifest


def refuse_mixed_rows(folder: Folder, manifest: Manifest) -> None:
    """Raise an error if the folder holds rows that the manifest's study cannot have given."""
    if mismatch := StoredIds(folder, manifest).mismatch():
        raise InputError(
            f"{folder} holds rows of another study than this one: {mismatch}. No result from it "
            "can be trusted. Run the study into a new folder, with --out."
        )


class StoredIds:
    """The ids in the readable parts of a folder, beside those that a manifest gives."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._manifest, self._parts = manifest, Parts(folder, manifest)
        self._roots = roots_of(manifest.cells)
        key = ["cell_id", "repeat", "trial"]
        # A driver stores a trial before its runs, so they are read in the other order.
        runs = self._read("runs", [*key, "replicate", "run_id"]).group_by(key, use_threads=False)
        self._runs = runs.aggregate([("replicate", "list"), ("run_id", "list")])
        self._winners = list(zip(*(self._runs[name].to_pylist() for name in key), strict=True))
        """The cell, repeat and trial of each row of `_runs`, which lists their runs."""
        trials = set(zip(*self._read("trials", [*key, "params"]).to_pydict().values(), strict=True))
        self._params = {(c, r, t): params for c, r, t, params in trials}
        self._has_rival_trials = len(self._params) < len(trials)

    def mismatch(self) -> str | None:
        """Say why the rows cannot be those of the manifest, or return None if they can."""
        stored_cells = {cell_id for cell_id, _, _ in (*self._winners, *self._params)}
        if unknown := stored_cells - self._roots.keys():
            return f"{len(unknown):,} of the {len(stored_cells):,} stored cells are not in it"
        if self._has_rival_trials:
            return "some trial is stored twice, with other values"
        for cell_id, _, trial in self._params:
            search = self._roots[cell_id].search
            if search is None or trial >= search.trials:
                return "more trials are stored than it has"
        lists = self._runs["replicate_list"], self._runs["run_id_list"]
        for winner, replicate_list, id_list in zip(self._winners, *lists, strict=True):
            replicates, tuned = replicate_list.values.to_pylist(), self._tuned(*winner)
            if max(replicates) >= (self._roots[winner[0]].replicates or self._manifest.replicates):
                return "more replicates are stored than it has"
            # A control may return from an earlier search, and stays until there is a new winner.
            if tuned is not None and self._roots[winner[0]].cell_id == winner[0]:
                expected = run_ids(winner[0], self._manifest.seed, "evaluation", replicates, tuned)
                if expected != id_list.values.to_pylist():
                    return "stored runs have another seed"
        return None

    def doubt(self) -> str | None:
        has_rows = self._winners or self._params
        if has_rows and all(self._tuned(*winner) is None for winner in self._winners):
            return "no stored run shows which seed was used"
        return None

    @property
    def lacks_trials(self) -> bool:
        """Tell whether the trial that some run took its settings from is gone."""
        return any(self._tuned(*winner) is None for winner in self._winners)

    def _tuned(self, cell_id: str, repeat: int | None, trial: int | None) -> Values | None:
        """Return the tuned values of a cell's runs. None if their trial is not stored."""
        searched = self._roots[cell_id].cell_id
        params = "{}" if trial is None else self._params.get((searched, repeat, trial))
        return json.loads(params) if params else None

    def _read(self, table: str, columns: list[str]) -> pa.Table:
        rows = [self._manifest.arrow_schema(table).empty_table().select(columns)]
        for file in self._parts.current(table):
            with suppress(DamageError):
                rows.append(self._parts.read(file, columns))
        return pa.concat_tables(rows)
