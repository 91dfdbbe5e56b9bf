"""A run shows its progress, notices and failures on standard error."""

import shlex
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from rich.console import Console

from metatransfer.outputs import printable
from metatransfer.study.scheduler.bars import (
    Counts,
    NotebookBars,
    TerminalBars,
    hide_widget_hints,
    open_bars,
)
from metatransfer.study.scheduler.scheduler import Scheduler
from metatransfer.study.workers.failures import MACHINE_CAUSES, Failure
from metatransfer.study.workers.messages import Batch, Job, count_runs
from metatransfer.study.workers.placement import IN_TERMINAL

_LOG_SECONDS = 60.0
_MAX_ERRORS = 10


class Progress:
    """Shows bars, or a line a minute in a log. Unless `shown`, it shows only what goes wrong."""

    def __init__(self, name: str, shown: bool) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._name, self._is_shown = name[:30], shown
        self._bars: TerminalBars | NotebookBars | None = None
        self._shown_notices: set[str] = set()
        self._shown_errors: set[str] = set()
        self._is_logging = shown and not (self._console.is_terminal or self._console.is_jupyter)
        self._last_logged = time.monotonic()
        if self._console.is_jupyter:
            hide_widget_hints()

    @contextmanager
    def showing(self, scheduler: Scheduler) -> Iterator[None]:
        if not self._is_shown:
            yield
            return
        self._bars = open_bars(self._console, self._counts(scheduler))
        with closing(self._bars):
            yield
            self.update(scheduler, 0)

    def update(self, scheduler: Scheduler, busy: int) -> None:
        if self._bars:
            self._bars.update(self._counts(scheduler))
        trials_done, trials_planned = scheduler.trials_done, scheduler.trials_planned
        if self._is_logging and time.monotonic() - self._last_logged > _LOG_SECONDS:
            self._last_logged = time.monotonic()
            trials = f"{trials_done:,} of {trials_planned:,} trials, " if trials_planned else ""
            runs = f"{scheduler.runs_done:,} of {scheduler.runs_planned:,} runs"
            self._print(f"{time.strftime('%H:%M')} {trials}{runs}, busy workers: {busy}")

    def say(self, text: str) -> None:
        """Show a notice, unless one with the same first line has been shown."""
        if (first_line := text.partition("\n")[0]) not in self._shown_notices:
            self._shown_notices.add(first_line)
            self._print(text)

    def show_how_to_debug(self, job: Job, folder: str, has_timed_out: bool) -> None:
        """Say, for the first run that is given up, what to type to repeat it."""
        run_id = job.spec.run_id(int(job.replicates[0]))
        names = {}  # What --code takes, with its form in Python.
        for reference, code in job.spec.code.items():
            place, _, name = reference.rpartition(":")
            text = next(iter(code.paths.values())) if place.endswith(".py") else reference
            names[text] = name if place == "__main__" else repr(text)
        option = "--pdb" if IN_TERMINAL.get() else "debug=True"
        # Debugging a study lifts the time limit, and does not repeat a run that has passed it.
        start = "To debug it:" if has_timed_out else f"To debug, run again with {option}, or:"
        if IN_TERMINAL.get():
            options = (word for name in names for word in ("--code", name))
            command = shlex.join(["metatransfer", "replay", folder, run_id, "--pdb", *options])
            self.say(f"{start}\n  {command}")
        else:
            call = f"metatransfer.replay({folder!r}, {run_id!r}, [{', '.join(names.values())}])"
            self.say(f"{start}\n  {call}")

    def show_failure(self, failure: Failure, batch: Batch) -> None:
        """Show the first traceback of each error, once the run that it comes from is known."""
        if failure.cause in MACHINE_CAUSES:
            title = "The machine failed under a batch, which is tried again"
        elif count_runs(batch) == 1 and not batch[0].spec.search:
            title = f"A run of {batch[0].spec.label} failed"
        else:
            return
        if failure.error in self._shown_errors:
            return
        if len(self._shown_errors) >= _MAX_ERRORS:
            self.say("Further errors are not shown. The table `failures` has those that last.")
        else:
            self._shown_errors.add(failure.error)
            self._print(f"{title}:\n{failure.traceback}")

    def _print(self, text: str) -> None:
        with suppress(OSError):  # A log on a full disk is no reason to stop.
            self._console.print(printable(text), soft_wrap=True)

    def _counts(self, scheduler: Scheduler) -> Counts:
        return {
            f"{self._name}: tuning trials": (scheduler.trials_done, scheduler.trials_planned),
            f"{self._name}: runs on fresh SCMs": (scheduler.runs_done, scheduler.runs_planned),
        }
