"""Finding the stored cell that a planned one continues, and whether its code is still the same.

Cells are matched by their arm, settings and search. A matched cell keeps the stored id, so an id
is only a label, which another release need not make in the same way.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from metatransfer.analysis.results.manifest import (
    CellRecord,
    Domains,
    EarlierSpace,
    SearchRecord,
    is_within,
)
from metatransfer.analysis.results.migrations import UPGRADE_STEPS
from metatransfer.names import list_in_words
from metatransfer.schema import Value
from metatransfer.study.config.spec import SearchSpec
from metatransfer.study.search.samplers import SAMPLERS
from metatransfer.tasks.core.settings import digest

_FIXED_IN_A_SEARCH = {
    *("replicates", "repeats", "objective", "second_objective", "constraints"),
    *("prune", "share", "space"),
}
_ByArmAndKey = dict[tuple[str | None, str], CellRecord]


def cell_digest(cell: CellRecord) -> str:
    """Hash all that defines a cell. Two cells of a study repeat each other if they agree in it."""
    return digest(_settings(cell), _search_and_code(cell), cell.revisions)


def search_definition(search: SearchRecord) -> dict[str, Any]:
    """Return all that must stay the same for a stored search to go on, if it is not widened."""
    sampler = search.sampler if search.sampler in SAMPLERS else SearchSpec().sampler
    return search.model_dump(include=_FIXED_IN_A_SEARCH, exclude_none=True) | {"sampler": sampler}


def changed_revisions(
    stored: CellRecord, used: Collection[str], revisions: Mapping[str, int]
) -> list[str]:
    """Say which of the components that a stored cell `used` have other `revisions` today.

    A cell that is stored without revisions has the first of each component.
    """
    before = stored.revisions or dict.fromkeys(used, 1)
    return [
        f"`{name}` went from revision {before[name]} to {revision}"
        for name, revision in revisions.items()
        if before.get(name, revision) != revision
    ]


def _settings(cell: CellRecord) -> dict[str, Value]:
    """Return a cell's fixed settings, in which a file counts by its content and not by its path."""
    settings = {
        name: _class_by_content(cell, str(value)) if value in cell.code else value
        for name, value in cell.settings.items()
        if not (cell.removed and name in UPGRADE_STEPS)
    }
    return settings | cell.inputs


def _class_by_content(cell: CellRecord, reference: str) -> str:
    return f"{cell.code[reference]}:{reference.rpartition(':')[2]}"


def _search_and_code(cell: CellRecord) -> str:
    classes = sorted(_class_by_content(cell, reference) for reference in cell.code)
    return digest(cell.search and search_definition(cell.search), classes)


class StoredCells:
    """The cells of the folder that a study goes on in.

    For each planned cell, `find` looks for the stored one, and `continue_cell` gives the record
    under which that goes on. If there is none, or its code has changed, `new_id` names the cell.

    Attributes:
        spaces: The distinct spaces of the stored searches, which a planned one may have widened.
        continued: By id, the arm in which each stored cell goes on.
        changed: By id, why each of the others that was found must be computed again.
    """

    def __init__(self, cells: Sequence[CellRecord] = ()) -> None:
        self.continued: dict[str, str | None] = {}
        self.changed: dict[str, str] = {}
        spaces = (cell.search.space for cell in cells if cell.search)
        self.spaces: list[Domains] = list({repr(space): space for space in spaces}.values())
        self._ids = {cell.cell_id for cell in cells}
        self._by_names: defaultdict[frozenset[str], _ByArmAndKey] = defaultdict(dict)
        for cell in cells:
            if not cell.follows:
                settings = _settings(cell)
                key = digest(settings, _search_and_code(cell))
                self._by_names[frozenset(settings)][cell.arm, key] = cell

    def new_id(self, cell: CellRecord) -> str:
        """Make an id that no stored cell has. A widened search still has that of its old space."""
        cell_id = cell_digest(cell)
        while cell_id in self._ids:
            cell_id = digest(cell_id)
        return cell_id

    def find(self, planned: CellRecord, is_default: Callable[[str], bool]) -> CellRecord | None:
        """Return the stored cell with this arm, these settings and this search.

        It may lack settings that are newer than it, as long as they are at their defaults. One
        that was run without arms joins the first arm that continues it.
        """
        if not self._by_names:
            return None
        settings, rest, arm = _settings(planned), _search_and_code(planned), planned.arm
        for names in sorted(self._by_names, key=len, reverse=True):
            if names <= settings.keys() and all(map(is_default, settings.keys() - names)):
                key = digest({name: settings[name] for name in names}, rest)
                cells = self._by_names[names]
                found = cells.get((arm, key)) or cells.get((None, key))
                if found and self.continued.get(found.cell_id, arm) == arm:
                    return found
        return None

    def continue_cell(
        self,
        stored: CellRecord,
        used: Collection[str],
        planned: CellRecord,
        spec: SearchSpec | None,
    ) -> CellRecord | None:
        """Return `planned` with all that it must keep of `stored`. None if its code has changed.

        Args:
            used: The components of `stored`. A widened search may have more.
        """
        changes: dict[str, Any] = {"cell_id": stored.cell_id, "removed": stored.removed}
        revisions = dict(planned.revisions)
        if stored.search and planned.search and spec:
            changes["search"] = _continue_search(stored.search, planned.search, spec)
            if stored.search.sampler != planned.search.sampler:
                del revisions[f"sampler: {planned.search.sampler}"]
        moved = changed_revisions(stored, used, revisions)
        if moved and not stored.removed:
            self.changed[stored.cell_id] = list_in_words(moved)
            return None
        self.continued[stored.cell_id] = planned.arm
        return planned.model_copy(update=changes | {"revisions": revisions})


def _continue_search(stored: SearchRecord, search: SearchRecord, spec: SearchSpec) -> SearchRecord:
    """Return `search` with all that it must keep of the stored one for its trials to stay valid."""
    kept = "sampler", "penalty", "penalties", "starts_from", "share_axis", "earlier"
    changes = {key: getattr(stored, key) for key in kept}
    if "race" not in spec.model_fields_set:
        changes["race"] = stored.race
    if is_within(search.space, stored.space):
        changes["space"] = stored.space  # The order of choices steers the sampler.
    else:
        before = EarlierSpace(space=stored.space, trials=stored.trials)
        changes["earlier"] = (*stored.earlier, before)
    return search.model_copy(update=changes)
