"""A copy of the searches for optuna-dashboard.

The `trials` table is the record. The journal is written whole from it and is never read back, so
damage to it costs nothing.
"""

import itertools
import json
from collections.abc import Iterable
from typing import Any

from metatransfer.analysis.results.reader import Results
from metatransfer.study.planning.sweep import cell_label
from metatransfer.study.search.optuna_study import write_study
from metatransfer.study.storage.index import StoredTrials
from metatransfer.study.storage.store import Store

_MAX_TRIALS = 10_000
"""Searches are left out once the journal holds this many trials."""


def write_journal(store: Store) -> None:
    manifest = store.manifest
    searches = [
        (c, repeat) for c in manifest.cells if c.search for repeat in range(c.search.repeats)
    ]
    if not searches:
        return
    import optuna
    from optuna.storages.journal import BaseJournalBackend

    logs: list[dict[str, Any]] = []

    class MemoryBackend(BaseJournalBackend):
        def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
            return logs[log_number_from:]

        def append_logs(self, new_logs: list[dict[str, Any]]) -> None:
            logs.extend(new_logs)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = optuna.storages.JournalStorage(MemoryBackend())
    stored = StoredTrials(Results(store.folder, manifest))
    for cell, repeat in searches:
        trials = stored.of(cell.cell_id, repeat)
        if trials and len(logs) < _MAX_TRIALS:
            assert cell.search
            name = f"{cell_label(cell)} (repeat {repeat}, cell {cell.cell_id})"
            numbers = itertools.takewhile(trials.__contains__, itertools.count())
            history = [trials[number] for number in numbers]
            task = manifest.tasks[cell.task]
            write_study(cell.search, task, history, storage, name)
    lines = "".join(f"{json.dumps(log)}\n" for log in logs)
    store.folder.write("search/journal.log", lines.encode())
