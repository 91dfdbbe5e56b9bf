"""This code runs in a worker's child process, which `isolation.py` starts and watches."""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from metatransfer.study.workers.failures import Failure
from metatransfer.study.workers.runner import Attempt, Runner
from metatransfer.tasks.core import checkpoint
from metatransfer.tasks.core.heartbeat import heartbeat_count

SHOW_STACK = signal.SIGUSR1
"""On this signal the child writes where it is, and ends. That works within C code too."""
_PULSE_SECONDS = 0.1
_LOADERS = ("importlib._bootstrap", "numba.core.dispatcher", "triton.compiler")
_PR_SET_PDEATHSIG = 1


class Pulse(NamedTuple):
    """The child sends this to its parent, again and again, while it computes a group of runs.

    Attributes:
        is_loading: Whether it is importing or compiling, which is no part of a run's time.
        loading_seconds: How long it has been importing or compiling for this group.
        resumed_seconds: The time that the group had taken before the checkpoint that it loaded.
    """

    heartbeats: int = 0
    is_loading: bool = False
    loading_seconds: float = 0.0
    resumed_seconds: float = 0.0


def serve(
    connection: "Connection[Any, Any]", stack_file: int, curve_file: int, runner_options: Any
) -> None:
    """Compute the groups of runs that come over `connection`, until it is closed."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the driver to act on.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable(stack_file, all_threads=False)
    faulthandler.register(SHOW_STACK, stack_file, all_threads=False, chain=True)
    runner, reporter = Runner(*runner_options), _Reporter(connection)
    runner.curve_file = curve_file
    while True:
        try:
            runs, code = connection.recv()
        except (EOFError, OSError):
            return
        reporter.begin()
        try:
            attempt = runner.attempt(runs, code)
        except BaseException as error:
            attempt = Attempt(Failure.of(error))
        reporter.end(attempt)


class _Reporter:
    """Sends a pulse as a group begins, more from a thread while it lasts, and then its result."""

    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._pulse: Pulse | None = None
        self._sent_at = 0.0
        threading.Thread(target=self._watch, args=(os.getppid(),), daemon=True).start()

    def begin(self) -> None:
        with self._lock:
            checkpoint.Checkpoint.resumed_seconds = 0.0
            self._send(Pulse(heartbeat_count()))

    def end(self, attempt: Attempt) -> None:
        with self._lock:
            self._pulse = None
            self._connection.send(attempt)

    def _send(self, pulse: Pulse) -> None:
        self._pulse, self._sent_at = pulse, time.monotonic()
        self._connection.send(pulse)

    def _watch(self, parent: int) -> None:
        while os.getppid() == parent:
            with self._lock:
                if self._pulse:
                    is_loading = _is_loading()
                    seconds = is_loading * (time.monotonic() - self._sent_at)
                    seconds += self._pulse.loading_seconds
                    resumed = checkpoint.Checkpoint.resumed_seconds
                    self._send(Pulse(heartbeat_count(), is_loading, seconds, resumed))
            time.sleep(_PULSE_SECONDS)
        os._exit(1)


def _is_loading() -> bool:
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return any(frame.f_globals.get("__name__", "").startswith(_LOADERS) for frame, _ in stack)
