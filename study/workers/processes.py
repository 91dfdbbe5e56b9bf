"""We end each process that we have started, with all that it has started in turn."""

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

_MAX_WAIT_SECONDS = 30.0
_MAX_LOADING_SECONDS = 2.0


class ProcessFamily:
    """Finds processes, orphans too, by a mark that they inherit from `environment`."""

    def __init__(self) -> None:
        self._mark = f"METATRANSFER_STARTED_{secrets.token_hex(8)}"
        self.environment = {self._mark: "1"}
        self._known: set[psutil.Process] = set()

    def find(self) -> None:
        """Note the living processes. One that has lost the mark is found through its parent."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if self._mark in (process.environ() or _environment_once_loaded(process)):
                    self._known.update([process, *process.children(recursive=True)])

    def end(self) -> None:
        """Kill all the processes, and wait until they have ended."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        self.find()
        while (living := _living(self._known)) and time.monotonic() < deadline:
            for process in living:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)
            self.find()


def _environment_once_loaded(process: psutil.Process) -> dict[str, str]:
    """Wait while a process loads its program, since Linux shows no environment until then.

    Such a process has no command line yet. Unlike a thread of the kernel, it has memory.
    """
    deadline = time.monotonic() + _MAX_LOADING_SECONDS
    while process.memory_info().vms and not process.cmdline() and time.monotonic() < deadline:
        time.sleep(0.001)
    return process.environ()


def _living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    living = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living
