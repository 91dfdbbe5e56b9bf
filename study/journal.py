"""A copy of the searches for optuna-dashboard.

The `trials` table is the record. The journal is written afresh from it by every run and is never
read back, so damage to it costs nothing.
"""

import shutil
from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from study.search import Search


class Journal:
    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder / "search", ignore_errors=True)
        self._path = folder / "search" / "journal.log"
        self._storage: JournalStorage | None = None
        self._studies: dict[str, tuple[optuna.Study, int]] = {}

    def update(self, name: str, search: Search) -> None:
        """Add the search's new trials, in the order of their numbers."""
        if self._storage is None:
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            self._path.parent.mkdir()
            self._storage = JournalStorage(JournalFileBackend(str(self._path)))
        study, written = self._studies.get(name) or (
            optuna.create_study(storage=self._storage, study_name=name, direction=search.direction),
            0,
        )
        while written in search.finished:
            study.add_trial(search.frozen(written))
            written += 1
        self._studies[name] = study, written
