"""Runs are computed in a child process, which can crash, hang or be stopped without harm.

So the end of that process is the fault of the code that it ran, and the end of a worker never is.
The waiting times were chosen by hand.
"""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing import Pipe
from typing import IO

import metatransfer
from metatransfer.study.workers.child import SHOW_STACK, Pulse
from metatransfer.study.workers.failures import TIMED_OUT, Cause, Failure
from metatransfer.study.workers.processes import ProcessFamily
from metatransfer.study.workers.runner import Attempt
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.reporting import columns_of, log_size
from metatransfer.tasks.core.task import Columns, RunInput

_START = """
import importlib.util, sys
from multiprocessing.connection import Connection
connection = Connection(int(sys.argv[1]))
sys.path[:], package, *arguments = connection.recv()
spec = importlib.util.spec_from_file_location("metatransfer", package)
sys.modules["metatransfer"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["metatransfer"])
from metatransfer.study.workers.child import serve
serve(connection, *arguments)
"""
"""The child imports the very files that its parent has, and never the user's main script."""
_START_SECONDS = 30.0
"""A new child gets at least this long for its first pulse, however short the patience is."""
_TICK_SECONDS = 0.05
_MAX_TICK_SECONDS = 1.0
"""A longer wait means that the machine was suspended, which is no part of a run's time."""
_MAX_LOADING_SECONDS = 300.0
_SILENT_LOADING_SECONDS = 5.0
"""A large library that is being loaded keeps the child from sending pulses for up to this long."""
_EXIT_SECONDS = 2.0
SNAPSHOT_SECONDS, _SNAPSHOT_SHARE = 2.0, 0.02
"""A curve is shown this often, unless that would take more than this share of the time."""
_MAX_OUTPUT_BYTES = 2**20
_STALLED = "It made no progress. --patience or a time_limit sets how long it may take"


class ChildProcess:
    """Runs a `Runner` in a process of its own, which takes groups of runs while it `is_alive`."""

    def __init__(self, runner_options: tuple[str, float, int], keeps_output: bool) -> None:
        """Start the child. If `keeps_output`, what it prints is kept for `take_output`."""
        with ExitStack() as stack:
            self._connection, theirs = map(stack.enter_context, Pipe())
            self._stack_file, self._curve_file, self._output = (
                stack.enter_context(tempfile.TemporaryFile("w+b", buffering=0)) for _ in range(3)
            )
            shared_files = self._stack_file.fileno(), self._curve_file.fileno()
            self._family = ProcessFamily()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, str(theirs.fileno())],
                stdout=self._output if keeps_output else None,
                stderr=self._output if keeps_output else None,
                env=os.environ | self._family.environment,
                pass_fds=(theirs.fileno(), *shared_files),
            )
            theirs.close()
            self._files = stack.pop_all()
        self._connection.send((sys.path, metatransfer.__file__, *shared_files, runner_options))
        self.is_alive, self._is_busy = True, False

    def attempt(
        self,
        runs: Sequence[RunInput],
        code: Mapping[str, Code],
        limit: float,
        patience: float,
        show: Callable[[Columns], None] | None = None,
    ) -> Attempt:
        """Compute runs. Stop them after `limit` seconds, or after `patience` without progress.

        Now and then `show` gets the curve so far, if that has grown.
        """
        self._shown_size, self._show_due = 0, time.monotonic() + SNAPSHOT_SECONDS
        self._is_busy, pulse = True, None
        seconds = stalled = 0.0
        if log_size(self._curve_file.fileno()):
            self._curve_file.truncate(0)
        with suppress(EOFError, OSError):
            self._connection.send((runs, code))
            while self._process.poll() is None or self._connection.poll():
                heartbeat()
                before = time.monotonic()
                message = self._connection.recv() if self._connection.poll(_TICK_SECONDS) else None
                if isinstance(message, Attempt):
                    return self._accept(message)
                if show and before > self._show_due:
                    self._show_curve(show)
                tick = min(time.monotonic() - before, _MAX_TICK_SECONDS)
                seconds, stalled = seconds + (tick if pulse else 0), stalled + tick
                if message and not (pulse and pulse.heartbeats == message.heartbeats):
                    stalled = 0.0
                pulse = message or pulse
                if pulse and _run_seconds(seconds, pulse) > limit:
                    error = f"{TIMED_OUT} of {limit:g} s"
                    return self._stop(error, "timed_out", limit)
                if stalled > max(patience, 0 if pulse else _START_SECONDS) and limit == math.inf:
                    return self._stop(_STALLED, "died" if pulse else "lost", seconds)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        # Before its first pulse it has run none of the runs' code.
        return self._stop(_describe_end(self._process.poll()), "died" if pulse else "lost", seconds)

    def read_curve(self) -> Columns:
        """Return what the child's present or last run has reported so far."""
        file = self._curve_file.fileno()
        return columns_of(os.pread(file, log_size(file), 0))

    def take_output(self) -> str:
        """Return what the child has printed since the last call."""
        return _take_text(self._output)

    def close(self) -> None:
        """End the child, and all that it has started. If it is idle, it first gets time to exit."""
        self._family.find()
        self._connection.close()
        self._end(0 if self._is_busy else _EXIT_SECONDS)
        self._files.close()

    def _show_curve(self, show: Callable[[Columns], None]) -> None:
        started, size = time.monotonic(), log_size(self._curve_file.fileno())
        if size != self._shown_size:
            show(self.read_curve())
        pause = max(SNAPSHOT_SECONDS, (time.monotonic() - started) / _SNAPSHOT_SHARE)
        self._shown_size, self._show_due = size, started + pause

    def _accept(self, attempt: Attempt) -> Attempt:
        """Pass on a result, and end the child if its device is spoilt."""
        self._is_busy = False
        if isinstance(attempt.outcome, Failure) and attempt.outcome.cause == "lost":
            self._end(0)
            return attempt._replace(outcome=replace(attempt.outcome, cause="died"))
        return attempt

    def _stop(self, error: str, cause: Cause, seconds: float) -> Attempt:
        self._family.find()
        self._process.send_signal(SHOW_STACK)
        self._end(_EXIT_SECONDS)
        details = f"{error}.\n{_take_text(self._stack_file)}"
        return Attempt(Failure(error, details, cause, seconds, curve=self.read_curve()))

    def _end(self, grace_seconds: float) -> None:
        self.is_alive = False
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        self._process.kill()
        self._family.end()
        self._process.wait()


def _run_seconds(seconds: float, pulse: Pulse) -> float:
    """Return the time that counts against a limit, `seconds` after the runs began in the child."""
    loading = pulse.loading_seconds + pulse.is_loading * _SILENT_LOADING_SECONDS
    return pulse.resumed_seconds + seconds - min(loading, _MAX_LOADING_SECONDS)


def _describe_end(status: int | None) -> str:
    if status is not None and status < 0:
        return f"Its process was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"Its process exited with the status {status}"


def _take_text(file: IO[bytes]) -> str:
    """Empty a file, and return its text, or only the end of a long one."""
    size = file.seek(0, os.SEEK_END)
    if not size:
        return ""
    skipped = file.seek(max(0, size - _MAX_OUTPUT_BYTES))
    text = file.read().decode(errors="replace")
    file.truncate(0)
    file.seek(0)  # The child shares this position, and would else write after a gap of zeros.
    return f"[{skipped:,} bytes are left out]\n{text}" if skipped else text
