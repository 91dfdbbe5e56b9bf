"""Progress bars and failures, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from study.agenda import Agenda
from study.worker import Failure


class Progress:
    """Without `bars`, only failures are shown."""

    def __init__(self, name: str, bars: bool) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            console=self._console,
            disable=not bars,
        )
        self._trials = self._bars.add_task(f"{name[:30]}: tuning trials")
        self._runs = self._bars.add_task(f"{name[:30]}: runs on fresh SCMs")
        self._shown: set[str] = set()

    @contextmanager
    def showing(self, agenda: Agenda) -> Iterator[None]:
        self._bars.update(self._trials, visible=agenda.trials_planned > 0)
        self.update(agenda)
        with self._bars:
            yield

    def update(self, agenda: Agenda) -> None:
        self._bars.update(self._trials, completed=agenda.trials_done, total=agenda.trials_planned)
        self._bars.update(self._runs, completed=agenda.runs_done, total=agenda.runs_planned)

    def failed(self, failure: Failure) -> None:
        """Show each distinct error once, as it happens."""
        if failure.error not in self._shown:
            self._shown.add(failure.error)
            self._console.print(f"A batch failed:\n{failure.traceback}", soft_wrap=True)
