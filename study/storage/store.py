"""The driver's side of a results folder: every change places or removes one whole file.

A commit has a part in `runs` and in each of the tasks' tables, all under one name. The one in
`runs` is placed last and removed first. It is the commit marker: a task's part without it is left
from an interrupted write, and one that is absent beside it has been lost.
"""

import itertools
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from metatransfer.analysis.results.folder import RUNNING, STAGING, Folder
from metatransfer.analysis.results.manifest import (
    CURVE_TABLES,
    INDEPENDENT_TABLES,
    INPUTS,
    MANIFEST,
    SPARE_MANIFEST,
    SUPERSEDED,
    TRIAL_CURVES,
    Manifest,
)
from metatransfer.analysis.results.part_files import (
    SCHEMA_FILE,
    change_of,
    commit_span,
    conform,
    current_parts,
    decode,
    encode,
    has_checksum,
    is_ours,
    is_superseded_part,
    part_name,
    superseded_name,
    with_checksum,
)
from metatransfer.analysis.results.parts import Parts, in_threads
from metatransfer.schema import Value
from metatransfer.study.storage.curves import with_columns
from metatransfer.study.storage.damage import stored_files
from metatransfer.study.storage.labels import Labels
from metatransfer.study.storage.run_files import move_files, settle_runs

PART_BYTES = 2**23
"""Neighbouring commits are merged up to this size."""
_SETTLED_SHARE = 1 / 8
"""A commit with this share of `PART_BYTES` is not written again."""

_FURTHER_KEYS = {"runs": ["run_id"], "races": ["stage"], TRIAL_CURVES: ["stage"]}
Reader = Callable[[str], pa.Table]


def is_among(columns: Sequence[str], keys: Collection[Sequence[object]]) -> pc.Expression | None:
    """Select the rows that have one of `keys` in these columns, or return None for no keys."""
    if not keys:
        return None
    joined = pc.binary_join_element_wise(*(pc.field(name).cast("str") for name in columns), " ")
    return joined.isin([" ".join(map(str, key)) for key in keys])


class Store:
    """Writes a locked folder. Opening it brings the files in line with `manifest`.

    `run` opens it, calls `keep_inputs`, and hands it to a `Writer`, which calls `append_parts`
    for each commit. `supersede` moves replaced rows aside, and `compact` merges small files.
    Any step raises `DamageError` if a file that it needs is damaged.

    Attributes:
        labels: The arms and paths that the manifest gives to its cells' rows.
        written: The parts that it has written.
    """

    def __init__(self, folder: Folder, manifest: Manifest, stored: Manifest | None = None) -> None:
        """Open the folder, whose files follow the `stored` manifest, if it has results."""
        manifest = manifest.model_copy(update={"has_checksums": True})
        self.folder, self.manifest = folder, manifest
        self.written: set[str] = set()
        self._parts, self.labels = Parts(folder, manifest), Labels(manifest.cells)
        self._manifest_lock = threading.Lock()
        self._sizes: dict[str, dict[str, int]] = {}
        """The size of each file in bytes, by table and file name."""
        for name in folder.entries(STAGING):
            if re.fullmatch("[0-9a-f]{32}", name):
                folder.remove(f"{STAGING}/{name}")
        if stored:
            self._upgrade(stored)
        self.write_manifest(manifest)
        self._parts.check_none_missing()
        for marker_table in self._groups:
            self._recover(marker_table)
        for table in manifest.tables:
            self._update_superseded(table)
        spans = (commit_span(name) for sizes in self._sizes.values() for name in sizes)
        self._last_commit = max((last for _, last in filter(None, spans)), default=0)
        self.settle_runs()

    @property
    def _groups(self) -> dict[str, list[str]]:
        """List the tables that are committed together, by the one with their commit marker."""
        alone = {name: [name] for name in INDEPENDENT_TABLES if name in self.manifest.tables}
        return alone | {"runs": [*self.manifest.task_tables, "runs"]}

    def write_manifest(self, manifest: Manifest) -> None:
        self.manifest = manifest
        content = manifest.as_json()
        for name in (MANIFEST, SPARE_MANIFEST):
            self.folder.write(name, content)

    def add_provenance(self, key: str, entries: Iterable[Mapping[str, Value]]) -> None:
        """Record the versions of the code, or the kinds of worker, that compute for this folder."""
        known = getattr(self.manifest, key)
        if new := [entry for entry in entries if entry not in known]:
            with self._manifest_lock:  # The writer's thread may be adding a column.
                self.write_manifest(self.manifest.model_copy(update={key: (*known, *new)}))

    def keep_inputs(self, contents: Mapping[str, bytes]) -> None:
        """Keep what was read from input files, so that a replay does without them."""
        for name in contents.keys() - self.folder.entries(INPUTS).keys():
            self.folder.write(f"{INPUTS}/{name}", contents[name])

    def append(self, tables: Mapping[str, pa.Table | list[pa.Table]]) -> None:
        """Add rows to several tables. All of a run's rows count together or not at all."""
        pieces = {name: rows if isinstance(rows, list) else [rows] for name, rows in tables.items()}
        for table in tables.keys() & CURVE_TABLES:
            self._add_columns(table, pieces[table])
        known = tables.keys() & self.manifest.tables
        self.append_parts({table: self._encode(table, pieces[table]) for table in known})

    def rewrite(self, table: str, name: str, *pieces: pa.Table) -> None:
        """Write one file of a table such as `runs` or `superseded/runs`."""
        self._write_part(table, name, self._encode(table, pieces))

    def append_parts(self, parts: Mapping[str, pa.Buffer]) -> None:
        """Add rows that are encoded already to several tables, as one commit."""
        self._last_commit += 1
        name = part_name(self._last_commit, self._last_commit)
        for marker_table, group in self._groups.items():
            for table in group if marker_table in parts else ():
                content = parts[table] if table in parts else self._encode(table, [])
                if table in CURVE_TABLES and not self._has_columns(table, content):
                    content = self._encode(table, [decode(content)])
                self._write_part(table, name, content)

    def compact(self, min_saving: int = 1) -> None:
        """Merge neighbouring commits, wherever that leaves at least `min_saving` fewer of them."""
        for marker_table, group in self._groups.items():
            merges = [names for names in self._mergeable_commits(marker_table) if len(names) > 1]
            if sum(len(names) - 1 for names in merges) < min_saving:
                continue
            for names in merges:
                ends = [end for name in names for end in commit_span(name) or ()]
                merged = {
                    table: self._encode(table, (self._read(table, name) for name in names))
                    for table in group
                }
                for table, content in merged.items():
                    self._write_part(table, part_name(ends[0], ends[-1]), content)
                for table in reversed(group):
                    self._remove(table, names)

    def supersede(
        self,
        table: str,
        is_stale: pc.Expression | None,
        keep: bool = True,
        change: int | None = None,
    ) -> None:
        """Move some runs with their other rows, or some trials or races, into `superseded`.

        Args:
            is_stale: Selects them by cell, repeat, trial and stage, or runs by their ids.
            keep: Without it they are removed.
            change: The number under which they can be found again.
        """
        columns = ["cell_id", "repeat", "trial", *_FURTHER_KEYS.get(table, ())]
        for name in () if is_stale is None else current_parts(self._sizes[table]):
            if len(stale := self._read(table, name, columns).filter(is_stale)):
                selected = pc.field("run_id").isin(stale["run_id"]) if table == "runs" else is_stale
                if table == "runs" and keep:
                    move_files(self.folder, stale["run_id"].to_pylist())
                for member in self._groups[table]:
                    target = superseded_name(name, change) if keep else None
                    self._move_stale(member, name, selected, target)

    def settle_runs(self) -> None:
        """While no worker computes, clear away what the stored runs have left in `running`."""
        settle_runs(self.folder, self.manifest, self._pieces, is_idle=True)
        if self.folder.local and not self.folder.top_names(RUNNING):
            with suppress(OSError):
                (self.folder.local / RUNNING).rmdir()

    def _pieces(self, table: str, columns: list[str]) -> Iterator[pa.Table]:
        names = current_parts(self._sizes.get(table, ()))
        return (self._read(table, name, columns) for name in names)

    def drop_unscored_curves(self, keep: bool) -> None:
        """Take out the curves of the trials and stages that have no score, as `supersede` does."""
        if TRIAL_CURVES in self.manifest.tables:
            key = ["cell_id", "repeat", "trial", "stage"]
            scored = {(*trial, 0) for trial in self._keys("trials", key[:3])}
            unscored = self._keys(TRIAL_CURVES, key) - scored - self._keys("races", key)
            self.supersede(TRIAL_CURVES, is_among(key, unscored), keep)

    def _keys(self, table: str, columns: list[str]) -> set[tuple[Value, ...]]:
        """Return the different values that a table's rows have in some columns."""
        parts = self._pieces(table, columns)
        distinct = (rows.group_by(columns, use_threads=False).aggregate([]) for rows in parts)
        return {key for rows in distinct for key in zip(*rows.to_pydict().values(), strict=True)}

    def _add_columns(self, table: str, pieces: Sequence[pa.Table]) -> None:
        """Make room for reported values. A new table has its files before the manifest names it."""
        with self._manifest_lock:
            manifest = with_columns(self.manifest, table, pieces)
            if manifest is self.manifest:
                return
            self.manifest, marker_table = manifest, table if table in INDEPENDENT_TABLES else "runs"
            commits = set(current_parts(self.folder.entries(marker_table)))
            for name in commits - self.folder.entries(table).keys():
                self.rewrite(table, name)
            self.write_manifest(manifest)
        self._recover(marker_table)
        self._update_superseded(table)

    def _has_columns(self, table: str, content: pa.Buffer) -> bool:
        return bool(pq.read_schema(content).equals(self.manifest.arrow_schema(table)))

    def change_runs(
        self, cell_ids: Collection[str], change: Callable[[pa.Table, Reader], pa.Table]
    ) -> None:
        """Rewrite each part of `runs` that has rows of some cells, as `change` returns it.

        `change` gets all of the part's rows, and a function that reads their rows in another table.
        """
        for name in current_parts(self._sizes["runs"]):
            if set(self._read("runs", name, ["cell_id"])["cell_id"].to_pylist()) & set(cell_ids):
                rows = change(self._read("runs", name), partial(self._read, name=name))
                self.rewrite("runs", name, rows)

    def _move_stale(
        self, table: str, name: str, is_stale: pc.Expression, target: str | None
    ) -> None:
        """Move a file's stale rows. Doing this again after an interruption duplicates none."""
        rows, directory = self._read(table, name), f"{SUPERSEDED}/{table}"
        stale = rows.filter(is_stale)
        if target and not self.folder.has(f"{directory}/{target}"):
            self.rewrite(directory, target, stale)
        elif target and len(stale):
            others = self._read(directory, target).filter(~is_stale)
            self.rewrite(directory, target, others, stale)
        if len(stale):
            self.rewrite(table, name, rows.filter(~is_stale))

    def _mergeable_commits(self, marker_table: str) -> Iterator[list[str]]:
        """Yield consecutive commits, in lists that each fit into one merged file."""
        names: list[str] = []
        total = 0
        for name in current_parts(self._sizes[marker_table]):
            size = sum(self._sizes[table][name] for table in self._groups[marker_table])
            is_settled = size >= _SETTLED_SHARE * PART_BYTES
            if is_settled or total + size > PART_BYTES:
                yield names
                names, total = [], 0
            if not is_settled:
                names.append(name)
                total += size
        yield names

    def _upgrade(self, stored: Manifest) -> None:
        """Give the files what the new manifest promises: checksums, and whole commits."""
        for file in () if stored.has_checksums else stored_files(self.folder, stored):
            directory, _, name = file.rpartition("/")
            if not has_checksum(self.folder.read(file)):
                rows = Parts(self.folder, stored).read(file)
                self._write_part(directory, name, encode(directory, [rows], rows.schema))
        commits = set(current_parts(self.folder.entries("runs")))
        for table in self.manifest.task_tables:
            if not (stored.has_checksums and table in stored.tables):
                for name in sorted(commits - self.folder.entries(table).keys()):
                    self.rewrite(table, name)

    def _recover(self, marker_table: str) -> None:
        """Finish what was interrupted, and update outdated files."""
        group = self._groups[marker_table]
        for table in group:
            entries = self.folder.entries(table).items()
            self._sizes[table] = {name: info.size for name, info in entries if is_ours(name)}
        committed = {SCHEMA_FILE, *current_parts(self._sizes[marker_table])}
        for table in reversed(group):
            self._remove(table, self._sizes[table].keys() - committed)
            self._update(table, self._sizes[table])
        for table in group:
            if SCHEMA_FILE not in self._sizes[table]:
                self.rewrite(table, SCHEMA_FILE)

    def _update_superseded(self, table: str) -> None:
        directory = f"{SUPERSEDED}/{table}"
        self._update(directory, filter(is_superseded_part, self.folder.entries(directory)))

    def _update(self, table: str, names: Iterable[str]) -> None:
        """Rewrite files with other columns or labels. Each file tells, so a kill loses nothing."""
        schema, names = self.manifest.arrow_schema(table), list(names)
        labels = [column for column in self.labels.columns if column in schema.names]

        def is_outdated(name: str) -> bool:
            stored = self._stored_schema(f"{table}/{name}")
            if not (stored and schema.equals(stored)):
                # Superseded rows lose no column, even if the manifest that knew of it was lost.
                is_wider = stored and not set(stored.names) <= set(schema.names)
                return not (is_wider and table.startswith(f"{SUPERSEDED}/"))
            if not labels or change_of(name):
                return False
            rows = self._read(table, name, ["cell_id", *labels])
            return not rows.equals(self.labels.apply(rows))

        for name in itertools.compress(names, in_threads(is_outdated, names)):
            rows = conform(self._read(table, name), schema)
            self.rewrite(table, name, rows if change_of(name) else self.labels.apply(rows))

    def _stored_schema(self, file: str) -> pa.Schema | None:
        """Read a file's schema from its footer. If that is damaged, a full read says so."""
        try:
            with self.folder.open(file) as source:
                return pq.read_schema(source)
        except (pa.ArrowException, OSError, UnicodeDecodeError):
            return None

    def _read(self, directory: str, name: str, columns: list[str] | None = None) -> pa.Table:
        return self._parts.read(f"{directory}/{name}", columns)

    def _write_part(self, directory: str, name: str, content: pa.Buffer) -> None:
        file = f"{directory}/{name}"
        self.folder.write(file, with_checksum(file, content.to_pybytes()))
        self._sizes.setdefault(directory, {})[name] = len(content)
        self.written.add(file)

    def _remove(self, table: str, names: Iterable[str]) -> None:
        for name in names:
            if self._sizes[table].pop(name, None) is not None:
                self.folder.remove(f"{table}/{name}")

    def _encode(self, table: str, pieces: Iterable[pa.Table]) -> pa.Buffer:
        return encode(table, pieces, self.manifest.arrow_schema(table))
