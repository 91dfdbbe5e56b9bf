"""Once a run's row is stored, its files go to their place and its saved state is removed."""

from collections.abc import Callable, Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from metatransfer.analysis.results.folder import FILES, Folder
from metatransfer.analysis.results.manifest import SUPERSEDED, Manifest
from metatransfer.analysis.results.running import SNAPSHOT, RunningRun

Pieces = Callable[[str, list[str]], Iterable[pa.Table]]
"""Gives some columns of a table's stored rows, in pieces."""


def settle_runs(folder: Folder, manifest: Manifest, read: Pieces, is_idle: bool) -> None:
    """Clear `running` of the runs whose rows or scores `read` gives.

    A run that has failed or timed out keeps its state, from which it goes on if it is run again. If
    no worker computes, what no run will need goes too: that of other cells and of other winners.
    """
    if not (running := RunningRun.all_in(folder)):
        return
    cells = {cell.cell_id for cell in manifest.cells}
    is_near = pc.field("cell_id").isin([run.cell_id for run in running])

    def stored(table: str, *columns: str) -> set[tuple[object, ...]]:
        pieces = (rows.filter(is_near) for rows in read(table, ["cell_id", *columns]))
        return {row for rows in pieces for row in zip(*rows.to_pydict().values(), strict=True)}

    scored = {(*trial, 0) for trial in stored("trials", "repeat", "trial")}
    scored |= stored("races", "repeat", "trial", "stage")
    runs = stored("runs", "replicate", "run_id", "status")
    statuses, taken = {row[2]: row[3] for row in runs}, {row[:2] for row in runs}
    for run in running:
        is_link = folder.local and (folder.local / run.place).is_symlink()
        status = None if is_link else statuses.get(run.run_id)
        if status in ("failed", "timed_out"):
            folder.remove(f"{run.place}/{SNAPSHOT}")
            folder.remove_tree(f"{run.place}/{FILES}")
            continue
        if status:
            folder.move_tree(f"{run.place}/{FILES}", f"{FILES}/{run.run_id}")
        is_replaced = run.stage is None and (run.cell_id, run.replicate) in taken
        is_needless = is_idle and (is_replaced or run.cell_id not in cells)
        if status or is_link or is_needless or run[:4] in scored:
            folder.remove_tree(run.place)


def move_files(folder: Folder, run_ids: Collection[str], is_return: bool = False) -> None:
    """Let the files of some runs follow their rows to `superseded`, or back."""
    source, target = (FILES, f"{SUPERSEDED}/{FILES}")[:: -1 if is_return else 1]
    for run_id in folder.top_names(source).intersection(run_ids):
        folder.move_tree(f"{source}/{run_id}", f"{target}/{run_id}")
