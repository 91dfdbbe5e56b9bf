"""Bringing a folder in line with a study: the rows of whole cells leave its tables, and return.

The manifest lists the cells that are `leaving` or `returning` before any row moves, and each move
can be done again. So a driver that follows a kill first finishes what was begun.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import (
    CURVE_TABLES,
    INDEPENDENT_TABLES,
    SUPERSEDED,
    TRIAL_CURVES,
    CellRecord,
    Manifest,
    SupersededCell,
    roots_of,
    widen,
)
from metatransfer.analysis.results.part_files import change_of
from metatransfer.analysis.results.parts import Parts, describe_stray
from metatransfer.analysis.results.reader import Results
from metatransfer.study.planning.manifest import PlannedStudy
from metatransfer.study.planning.resume import Changes
from metatransfer.study.storage.run_files import move_files
from metatransfer.study.storage.store import Store
from metatransfer.study.storage.stored_manifest import refuse_mixed_rows

_MARKER_TABLES = ("runs", "races", "trials", TRIAL_CURVES, "failures")
"""Rows leave in this order and return in the reverse, so that no run is without its trial."""


def open_store(folder: Folder, planned: PlannedStudy, say: Callable[[str], None]) -> Store:
    """Bring a locked folder in line with a study. Nothing changes if the study is refused."""
    if not (stored := planned.stored):
        return Store(folder, planned.manifest)
    changes = Changes(folder, planned)
    for stray in Parts(folder, stored).strays():
        say(describe_stray(folder, stray))
    refuse_mixed_rows(folder, stored)
    for sentence in changes.describe():
        say(sentence)
    cells_leave = bool(stored.leaving or changes.leaving)
    if stored.leaving or stored.returning:
        stored = _finish_moves(Store(folder, stored, stored))
    if changes.leaving:
        update = {"leaving": _count_rows(Results(folder, stored), changes.leaving)}
        stored = _finish_moves(Store(folder, stored.model_copy(update=update), stored))
    manifest = changes.manifest(stored)
    columns = _columns(Results(folder, stored), manifest, cells_leave)
    store = Store(folder, manifest.model_copy(update=columns), stored)
    _finish_moves(store)
    store.drop_unscored_curves(keep=False)  # Their runs are computed again.
    return store


def _count_rows(results: Results, cells: Sequence[CellRecord]) -> tuple[SupersededCell, ...]:
    """Describe the rows that some cells have, as they are about to be superseded."""
    manifest, roots = results.manifest, results.roots
    files = (n for table in _MARKER_TABLES for n in results.folder.entries(f"{SUPERSEDED}/{table}"))
    numbers = (*map(change_of, files), *(cell.change for cell in manifest.superseded))
    change = 1 + max(filter(None, numbers), default=0)

    def counts(table: str, column: str) -> dict[str, int]:
        rows = results.arrow(table, ["cell_id", column]).group_by("cell_id")
        last = rows.aggregate([(column, "max")]).to_pydict()
        return {cell: n + 1 for cell, n in zip(last["cell_id"], last[f"{column}_max"], strict=True)}

    replicates, trials = counts("runs", "replicate"), counts("trials", "trial")
    return tuple(
        SupersededCell(
            **dict(cell),
            change=change,
            stored_replicates=replicates.get(cell.cell_id, 0),
            stored_trials=trials.get(roots[cell.cell_id].cell_id, 0),
            measure_names=tuple(measure.name for measure in manifest.tasks[cell.task].measures),
            table_names=tuple(manifest.tasks[cell.task].tables),
        )
        for cell in cells
    )


def _finish_moves(store: Store) -> Manifest:
    """Move the rows of the cells that leave or return, and return the manifest that then holds.

    After cells have left, that is not written, since it may have no cell at all.
    """
    manifest = store.manifest
    tables = [table for table in _MARKER_TABLES if table in manifest.tables]
    for table in tables if manifest.leaving else ():
        store.supersede(table, _rows_of(manifest.leaving), change=manifest.leaving[0].change)
    if manifest.returning:
        _bring_back(store, tables)
    return store.manifest.settled()


def _bring_back(store: Store, tables: Sequence[str]) -> None:
    """Copy the rows of the returning cells, and then remove those of cells that are back whole."""
    manifest, by_change = store.manifest, defaultdict(list)
    for cell in manifest.returning:
        by_change[cell.change].append(cell)
    for table in tables:  # An interrupted attempt may have copied some.
        store.supersede(table, _rows_of(manifest.returning), keep=False)
    for table, (change, cells) in itertools.product(reversed(tables), by_change.items()):
        needed = {name for cell in cells for name in cell.table_names if table == "runs"}
        for _, part, by in _find_rows(store, table, change, _wanted_rows(table, cells, manifest)):
            if needed <= part.keys():  # If one is lost, the runs are computed again.
                store.append({n: store.labels.apply(rows.filter(by)) for n, rows in part.items()})
                if table == "runs":
                    run_ids = part[table].filter(by)["run_id"].to_pylist()
                    move_files(store.folder, run_ids, is_return=True)
    store.write_manifest(store.manifest.settled())  # It may have gained columns of curves.
    remaining = {cell.key for cell in manifest.superseded}
    for table, (change, cells) in itertools.product(tables, by_change.items()):
        is_back = _rows_of(cell for cell in cells if cell.key not in remaining)
        for file, part, by in _find_rows(store, table, change, is_back):
            for name, rows in part.items():
                if len(part[table].filter(~by)):
                    store.rewrite(f"{SUPERSEDED}/{name}", file, rows.filter(~by))
                else:
                    store.folder.remove(f"{SUPERSEDED}/{name}/{file}")


def _find_rows(
    store: Store, table: str, change: int, where: pc.Expression
) -> Iterator[tuple[str, dict[str, pa.Table], pc.Expression]]:
    """Yield each file of a change that has such rows: its name, its rows by table, and a filter."""
    parts = Parts(store.folder, store.manifest)
    group = [table, *(store.manifest.task_tables if table == "runs" else ())]
    for name in store.folder.entries(f"{SUPERSEDED}/{table}"):
        files = {member: f"{SUPERSEDED}/{member}/{name}" for member in group}
        if change_of(name) == change and len(found := parts.read(files[table]).filter(where)):
            by = pc.field("run_id").isin(found["run_id"]) if table == "runs" else where
            yield name, {n: parts.read(f) for n, f in files.items() if store.folder.has(f)}, by


def _rows_of(cells: Iterable[CellRecord]) -> pc.Expression:
    return pc.field("cell_id").isin(pa.array([cell.cell_id for cell in cells], pa.string()))


def _wanted_rows(table: str, cells: Sequence[SupersededCell], manifest: Manifest) -> pc.Expression:
    """Select the rows of superseded cells that lie within the study's replicates and trials."""
    roots, by_limit = roots_of(manifest.cells), defaultdict(list)
    for cell in cells:
        trials = roots[cell.cell_id].trials
        by_limit[trials if trials < cell.stored_trials else None].append(cell)
    wanted = _rows_of(by_limit.pop(None, ()))
    for limit, shortened in by_limit.items() if table != "races" else ():  # It is raced anew.
        wanted |= _rows_of(shortened) & (pc.field("trial") < limit)
    is_planned = pc.field("replicate") < manifest.replicates
    if table == "failures":
        return wanted & (is_planned | (pc.field("phase") == "tuning"))
    return wanted if table in INDEPENDENT_TABLES else wanted & is_planned


def _columns(results: Results, new: Manifest, cells_leave: bool) -> dict[str, Any]:
    """Return the columns of the tables, and of their superseded rows, under the next manifest.

    A column that the study lacks goes with the last cell that has a value in it. That of a user's
    measure goes at once, as it can be filled in again. The superseded rows keep every column.
    """
    old = results.manifest
    tables = old.tables | new.tables
    own_measures = {measure.name for cell in old.cells for measure in cell.measures}
    planned = dict(new.tables)
    for table in CURVE_TABLES.keys() & old.tables:  # Its keys stay, and no type narrows.
        kinds = widen(old.tables[table], planned.get(table, {}))
        kept = {*CURVE_TABLES[table], "step", *planned.get(table, ())}
        planned[table] = {name: kind for name, kind in kinds.items() if name in kept}
    for table, columns in planned.items():
        before, gone = old.columns(table), () if table in CURVE_TABLES else own_measures
        others = [name for name in before if name not in columns and name not in gone]
        if others and cells_leave:
            rows = results.arrow(table, others)
            others = [name for name in others if rows[name].null_count < len(rows)]
        tables[table] = columns | {name: before[name] for name in others}
    widest = {name: widen(old.columns(f"{SUPERSEDED}/{name}"), tables[name]) for name in tables}
    changed = {name: columns for name, columns in widest.items() if columns != tables[name]}
    return {"tables": tables, "superseded_tables": changed}
