"""Writing on a separate thread, so no worker waits for a disk and no signal cuts a commit."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import pyarrow as pa

from metatransfer.analysis.results.manifest import TRIAL_CURVES
from metatransfer.study.storage.optuna_journal import write_journal
from metatransfer.study.storage.run_files import settle_runs
from metatransfer.study.storage.store import Store, is_among

COMMIT_SECONDS = 2.0
_COMMIT_BYTES = 2**25
MIN_MERGE_SAVING = 32
"""While a study runs, files are merged once that saves this many commits."""
_JOURNAL_SECONDS = 30.0
LOGS = "logs"
_LOG_BYTES = 2**20
"""An object store cannot append, so a log is written whole. Past this size a new one is begun."""


def _joined(pieces: Iterable[pa.Table]) -> list[pa.Table]:
    """Join the neighbouring pieces of a table that have the same columns."""
    alike = itertools.groupby(pieces, lambda rows: rows.schema)
    return [pa.concat_tables(list(group)) for _, group in alike]


class Writer:
    """Gathers rows into commits. Leaving its block, for any reason, writes all that it holds."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changed = threading.Condition()
        self._waiting: list[tuple[str, pa.Table]] = []
        self._waiting_parts: list[Mapping[str, pa.Buffer]] = []
        self._superseded: set[tuple[str, int]] = set()
        self._replaced: list[str] = []
        self._files: list[tuple[str, bytes]] = []
        self._output: list[str] = []
        self._log_names = (f"{time.strftime('%Y%m%d-%H%M%S')}-{n}.log" for n in itertools.count())
        self._log_name, self._log = "", b""
        self._waiting_bytes = 0
        self._closing = self._flushing = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self.check()

    def check(self) -> None:
        """Raise the error that has stopped the writing, if one has."""
        if self._error:
            raise self._error

    def add(
        self,
        tables: Mapping[str, pa.Table],
        parts: Mapping[str, pa.Buffer] | None = None,
        replaced: Collection[str] = (),
        curves: Sequence[tuple[str, pa.Table]] = (),
        files: Sequence[tuple[str, bytes]] = (),
    ) -> None:
        """Queue rows. This waits only while a whole commit is behind the one being written.

        Args:
            parts: Parquet files, which become a commit of their own.
            replaced: The ids of the runs among these that have a row already, which then goes.
            curves: What the runs have reported, each piece with the name of its table.
            files: The runs' own files, each with its path in the folder.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._waiting_bytes < _COMMIT_BYTES or self._error)
            self.check()
            added = [*tables.items(), *curves]
            self._waiting += added
            self._replaced += replaced
            self._waiting_bytes += sum(rows.get_total_buffer_size() for _, rows in added)
            self._files += files
            self._waiting_bytes += sum(len(content) for _, content in files)
            if parts:
                self._waiting_parts.append(parts)
                self._waiting_bytes += sum(map(len, parts.values()))
            if self._waiting_bytes >= _COMMIT_BYTES:
                self._changed.notify_all()

    def log(self, text: str) -> None:
        """Add what a class has printed to the folder's log."""
        with self._changed:
            self._output.append(text)

    def flush(self) -> None:
        """Make what has been added so far a commit of its own."""
        with self._changed:
            self._flushing = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._flushing or self._error)

    def supersede(self, cell_id: str, repeat: int) -> None:
        """Move a search's stored runs aside, before any that are added from now on."""
        with self._changed:
            self._superseded.add((cell_id, repeat))

    def _write_until_closed(self) -> None:
        try:
            journal_due = time.monotonic() + _JOURNAL_SECONDS
            has_new_trials = False
            while (written := self._commit()) is not None:
                self._store.compact(MIN_MERGE_SAVING)
                has_new_trials |= "trials" in written
                started = time.monotonic()
                if has_new_trials and started > journal_due:
                    write_journal(self._store)
                    has_new_trials = False
                    journal_due = started + max(_JOURNAL_SECONDS, 50 * (time.monotonic() - started))
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _commit(self) -> set[str] | None:
        """Write what has gathered. Returns the names of its tables, or None after the last."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._closing or self._flushing or self._waiting_bytes >= _COMMIT_BYTES,
                COMMIT_SECONDS,
            )
            waiting, self._waiting = self._waiting, []
            waiting_parts, self._waiting_parts = self._waiting_parts, []
            superseded, self._superseded = self._superseded, set()
            replaced, self._replaced = self._replaced, []
            output, self._output = self._output, []
            files, self._files = self._files, []
            self._waiting_bytes, self._flushing = 0, False
            is_last = self._closing
            self._changed.notify_all()
        self._store.folder.check_lock()  # also while there is nothing to write
        for name, content in files:
            self._store.folder.write(name, content)
        pieces = defaultdict(list)
        for name, rows in waiting:
            pieces[name].append(rows)
        commit = {name: _joined(rows) for name, rows in pieces.items()}
        tuning = commit.keys() & {TRIAL_CURVES, "trials", "races"}
        if scores := {name: commit.pop(name) for name in tuning}:
            # Scores go first: after a crash they show which half-moved runs are superseded.
            self._store.append(scores)
        self._store.supersede("runs", is_among(["cell_id", "repeat"], superseded))
        self._store.supersede("runs", is_among(["run_id"], list(zip(replaced))), keep=False)
        if commit:
            self._store.append(commit)
        for parts in waiting_parts:
            self._store.append_parts(parts)
        if is_last:
            self._store.settle_runs()
        elif pieces and (manifest := self._store.manifest).code:
            written = scores | commit
            settle_runs(
                self._store.folder,
                manifest,
                lambda table, columns: (rows.select(columns) for rows in written.get(table, ())),
                is_idle=False,
            )
        if output:
            self._write_log("".join(output).encode())
        return None if is_last else set(pieces)

    def _write_log(self, added: bytes) -> None:
        if not 0 < len(self._log) < _LOG_BYTES:
            self._log_name, self._log = next(self._log_names), b""
        self._log += added
        self._store.folder.write(f"{LOGS}/{self._log_name}", self._log)
