"""Finding the stored cell that a planned one continues, among the current and superseded ones.

Cells are matched by their settings, their search and their code, whatever their arms are called. A
matched cell keeps the stored id, so an id is only a label, which another release need not make in
the same way.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from metatransfer.analysis.results.manifest import CellRecord, KeptEdit, Manifest, SupersededCell
from metatransfer.analysis.results.migrations import UPGRADE_STEPS
from metatransfer.analysis.results.search_records import (
    Domains,
    EarlierSpace,
    SearchRecord,
    is_within,
)
from metatransfer.names import list_in_words
from metatransfer.schema import Value
from metatransfer.study.config.spec import SearchSpec
from metatransfer.study.planning.edits import Edits, changed_revisions, own_code, version_of
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.study.search.sharing import planned_trials
from metatransfer.tasks.core.settings import digest

_FIXED_IN_A_SEARCH = {
    *("replicates", "repeats", "objective", "second_objective", "constraints"),
    *("prune", "early_stop", "share", "space"),
}
_Names = frozenset[str]
_Key = tuple[Value, ...]


def cell_digest(cell: CellRecord, with_code: bool = True) -> str:
    """Hash all that defines a cell. Two cells of a study repeat each other if they agree in it."""
    code = sorted(identity for _, identity in own_code(cell).values() if with_code)
    search = digest(search_definition(cell), code)
    return digest(_settings(cell) | cell.inputs, search, cell.revisions)


def search_definition(cell: CellRecord) -> dict[str, Any] | None:
    """Return all that must stay the same for a stored search to go on, if it is not widened."""
    if not (search := cell.search):
        return None
    fixed = search.model_dump(include=_FIXED_IN_A_SEARCH, exclude_none=True)
    fixed["sampler"] = search.sampler if search.sampler in SAMPLERS else SearchSpec().sampler
    better = {m.name: m.better for m in cell.measures if m.name in search.objectives}
    optional = {"better": better, "when": search.conditions, "start": list(search.start)}
    return fixed | {key: value for key, value in optional.items() if value}


def file_settings(cell: CellRecord) -> dict[str, Value]:
    """Return the settings that say where a class or an input file is, which may move."""
    return {
        k: value for k, value in cell.settings.items() if k in cell.inputs or value in cell.code
    }


def _settings(cell: CellRecord) -> dict[str, Value]:
    """Return a cell's fixed settings, without the paths of its classes and files."""
    settings = {
        name: str(value).rpartition(":")[2] if value in cell.code else value
        for name, value in cell.settings.items()
        if not (cell.removed and name in UPGRADE_STEPS)
    }
    return settings | dict.fromkeys(cell.inputs, "a file")


class StoredCells:
    """The cells of the folder that a study goes on in.

    For each planned cell, `continue_cell` looks for a stored one, and gives the record under which
    that goes on. If there is none, `begin_cell` names the cell.

    Attributes:
        spaces: The distinct spaces of the stored searches, which a planned one may have widened.
        continued: By id, the stored cell that each planned one continues.
        new_ids: The ids that `begin_cell` has given.
        repeats_searches: The folder's default, as in `Manifest`.
    """

    def __init__(
        self,
        manifest: Manifest | None = None,
        edits: Edits | None = None,
        replicates: int = 0,
        keep: bool = False,
        taken: Collection[str] = (),
    ) -> None:
        """Index a folder's cells, for a study of this many `replicates`.

        With `keep`, edits count as harmless. No new cell gets one of the ids that are `taken`.
        """
        self.edits = edits or Edits({}, None)
        self.continued: dict[str, CellRecord] = {}
        self.new_ids: set[str] = set()
        self.repeats_searches = not manifest or manifest.repeats_searches
        self._continued_by: dict[str, CellRecord] = {}
        self._replicates, self._keep = replicates, keep
        self._stored_replicates = manifest.replicates if manifest else 0
        superseded = reversed(manifest.superseded) if manifest else ()
        with_rows = (cell for cell in superseded if cell.stored_trials or cell.stored_replicates)
        cells = (*manifest.cells, *with_rows) if manifest else ()
        spaces = (cell.search.space for cell in cells if cell.search)
        self.spaces: list[Domains] = list({repr(space): space for space in spaces}.values())
        self._taken = {*taken, *(cell.cell_id for cell in cells if cell.removed)}
        self._index: dict[_Names, dict[_Key, list[CellRecord]]] = {}
        """The cells by the names of their settings, and then by each of their `_keys`."""
        for cell in (cell for cell in cells if not (cell.follows or cell.is_stale)):
            names = frozenset(_settings(cell))
            for key in _keys(cell, names):
                self._index.setdefault(names, {}).setdefault(key, []).append(cell)

    def begin_cell(self, cell: CellRecord) -> CellRecord:
        """Give a cell the id that a new folder would, unless one that goes on still has that.

        Its search is seeded without the code, so that it starts alike after an edit or an upgrade.
        """
        cell_id = cell_digest(cell)
        while cell_id in self._taken:
            cell_id = digest(cell_id)
        self.new_ids.add(cell_id)
        search = cell.search and cell.search.model_copy(update={"seed": cell_digest(cell, False)})
        return cell.model_copy(update={"cell_id": cell_id, "search": search})

    def continue_cell(
        self,
        planned: CellRecord,
        earlier: CellRecord,
        is_default: Callable[[str], bool],
        spec: SearchSpec | None,
    ) -> CellRecord | None:
        """Return `planned` with all that it must keep of a stored cell. None if there is none.

        Args:
            earlier: The cell to look for: `planned` itself, or the same with a narrower search.
            is_default: Tells whether the study leaves a setting at its default.
        """
        found = [
            (stored, record)
            for stored in self._find(earlier, is_default)
            if earlier is planned or stored.arm in (None, planned.arm)
            if self._is_free(stored, planned)
            if (record := self._continue(stored, planned, earlier, spec))
        ]
        if not found:
            return None
        stored, record = max(found, key=lambda pair: self._merit(*pair))
        self.continued[stored.cell_id], self._continued_by[stored.cell_id] = stored, planned
        return record

    def _is_free(self, stored: CellRecord, planned: CellRecord) -> bool:
        """Tell whether no other cell goes on under a stored one's id."""
        other = self._continued_by.get(stored.cell_id)
        return not other or cell_digest(other) == cell_digest(planned)

    def _find(self, planned: CellRecord, is_default: Callable[[str], bool]) -> Iterator[CellRecord]:
        """Yield the stored cells with these settings and this search, whatever their code.

        One may lack settings that are newer than it, as long as they are at their defaults.
        """
        settings = set(_settings(planned))
        for names in sorted(self._index, key=len, reverse=True):
            if names <= settings and all(map(is_default, settings - names)):
                for key in _keys(planned, names):
                    yield from self._index[names].get(key, ())

    def _continue(
        self, stored: CellRecord, planned: CellRecord, earlier: CellRecord, spec: SearchSpec | None
    ) -> CellRecord | None:
        """Return the record under which `stored` would go on, or None if its code has changed."""
        changes: dict[str, Any] = {k: getattr(stored, k) for k in ("cell_id", "removed", "kept")}
        if edits := self.edits.between(stored, earlier):
            is_current = not isinstance(stored, SupersededCell)
            if not (self._keep and is_current and file_settings(stored) == file_settings(earlier)):
                return None
            changes["kept"] = (*stored.kept, kept_edit(stored, planned, list_in_words(edits)))
        revisions = dict(planned.revisions)
        if stored.search and planned.search and spec:
            changes["search"] = _continue_search(stored.search, planned.search, spec)
            if stored.search.sampler != planned.search.sampler:
                del revisions[f"sampler: {planned.search.sampler}"]
        if changed_revisions(stored, earlier.revisions, revisions) and not stored.removed:
            return None
        return planned.model_copy(update=changes | {"revisions": revisions})

    def _merit(self, stored: CellRecord, record: CellRecord) -> tuple[int, int, bool]:
        """Rank a stored cell by the trials and runs that it has, and then by needing no `keep`."""
        trials, replicates = stored.trials, self._stored_replicates
        if isinstance(stored, SupersededCell):
            trials, replicates = stored.stored_trials, stored.stored_replicates
        is_exact = record.kept == stored.kept
        return min(trials, record.trials), min(replicates, self._replicates), is_exact


def kept_edit(before: CellRecord, after: CellRecord, edit: str) -> KeptEdit:
    """Record that the user has declared an edit of a stored cell harmless."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    return KeptEdit(edit=edit, time=time, before=version_of(before), after=version_of(after))


def _keys(cell: CellRecord, names: _Names) -> Collection[_Key]:
    """Return what a cell is found by: some settings, its search, and its files' content or path."""
    key = digest({k: v for k, v in _settings(cell).items() if k in names}, search_definition(cell))
    files = sorted(names & cell.inputs.keys())
    versions: list[Mapping[str, Value]] = [cell.inputs, cell.settings]
    versions += (version for edit in cell.kept for version in (edit.before, edit.after))
    return dict.fromkeys((key, *map(each.get, files)) for each in versions)


def _continue_search(stored: SearchRecord, search: SearchRecord, spec: SearchSpec) -> SearchRecord:
    """Return `search` with all that it must keep of the stored one for its trials to stay valid."""
    kept = "seed", "sampler", "penalty", "penalties", "starts_from", "share_axis", "earlier"
    changes = {key: getattr(stored, key) for key in (*kept, "start_defaults")}
    if stored.sampler not in SAMPLERS and "race" not in spec.model_fields_set:
        changes["race"] = stored.race  # It may be older than races.
    if is_within(search.space, stored.space):
        changes["space"] = stored.space  # The order of choices steers the sampler.
    else:
        before = EarlierSpace(space=stored.space, trials=stored.trials)
        changes["earlier"] = (*stored.earlier, before)
    search = search.model_copy(update=changes)
    return search.model_copy(
        update={"trials": planned_trials(search, spec, len(stored.starts_from))}
    )
