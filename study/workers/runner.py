"""A runner computes groups of runs in this process. It imports little, so a child starts soon."""

import os
import sys
import time
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cachetools import LRUCache

from metatransfer.study.workers.failures import Failure, describe_warning
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.checkpoint import Checkpoint, Notice
from metatransfer.tasks.core.code import Code
from metatransfer.tasks.core.data_files import with_copies
from metatransfer.tasks.core.gpus import NO_GRAPHS
from metatransfer.tasks.core.loader import install
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.reporting import Curve, recording
from metatransfer.tasks.core.saving import RunStorage, UselessStateError
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult
from metatransfer.tasks.core.threads import using_threads

CACHE_BYTES = 400 * 2**20
_MIN_WORKSPACE_BYTES = 2**20


class Attempt(NamedTuple):
    """Holds the results of a group of runs or why it has none, and the warnings that it gave.

    Attributes:
        is_spoilt: Whether a CUDA graph has failed, after which PyTorch may end the process.
    """

    outcome: list[RunResult] | Failure
    notices: Sequence[str] = ()
    is_spoilt: bool = False


class _Cache(LRUCache[Hashable, Any]):
    """Silently skips an entry that is larger than the whole cache."""

    def __setitem__(self, key: Hashable, value: Any) -> None:
        if value.nbytes <= self.maxsize:
            super().__setitem__(key, value)


class Runner:
    """Computes on one device, or a `fraction` of one, and caches the replicates prepared there."""

    curve_file: int | None = None
    """A child process logs what a run reports in this open file, which its parent reads."""

    def __init__(self, device: str, fraction: float = 1.0, cores: int = 1) -> None:
        backend = Backend.on(device)
        self._cores, self._curve = cores, Curve()
        self._reset(replace(backend, workspace=int(fraction * backend.workspace)))

    def attempt(self, runs: Sequence[RunInput], code: Mapping[str, Code]) -> Attempt:
        """Compute runs of one task, with the users' classes in `code`."""
        backend, started = self._context.backend, time.perf_counter()
        outcome: list[RunResult] | Failure
        self._curve, could_record = Curve(), NO_GRAPHS not in os.environ
        with warnings.catch_warnings(record=True) as caught, using_threads(self._cores):
            try:
                outcome = self.install_and_compute(runs, code)
            except (Exception, SystemExit) as error:
                if isinstance(error.__cause__, KeyboardInterrupt):  # as a kernel reports it
                    raise error.__cause__ from None
                if self._context.backend != backend:  # a smaller workspace did not help
                    self._reset(backend)
                seconds = time.perf_counter() - started
                outcome = replace(Failure.of(error), seconds=seconds, curve=self._curve.columns())
                if not backend.is_healthy():
                    outcome = replace(outcome, cause="lost")
        notices = list(dict.fromkeys(map(describe_warning, caught)))
        return Attempt(outcome, notices, could_record and NO_GRAPHS in os.environ)

    def install_and_compute(
        self, runs: Sequence[RunInput], code: Mapping[str, Code]
    ) -> list[RunResult]:
        """Compute runs of one task with the users' `code`, and let any error be raised."""
        for reference, each in code.items():
            install(reference, each)
        return self.compute(list(map(with_copies, runs)))

    def compute(self, runs: Sequence[RunInput]) -> list[RunResult]:
        """Compute runs of one task. If memory runs out, split them and halve the workspace."""
        backend = self._context.backend
        try:
            return self._run(runs)
        except UselessStateError as error:
            warnings.warn(f"A run starts again. {error}.", Notice, stacklevel=1)
            return self._run(runs)
        except Exception as error:
            can_shrink = len(runs) > 1 or backend.workspace > _MIN_WORKSPACE_BYTES
            if not (can_shrink and _is_out_of_memory(error)):
                raise
        self._reset(replace(backend, workspace=max(_MIN_WORKSPACE_BYTES, backend.workspace // 2)))
        halves = runs[: len(runs) // 2], runs[len(runs) // 2 :]
        return [result for half in halves if half for result in self.compute(half)]

    def _run(self, runs: Sequence[RunInput]) -> list[RunResult]:
        """Call the task. A class that can report a curve is always given a run alone."""
        task, started = TASKS.load(runs[0].settings)(), time.perf_counter()
        Checkpoint.resumed_seconds = 0.0
        if len(runs) > 1:
            return task.run(runs, self._context)
        self._curve = Curve(runs[0].should_stop, self.curve_file)
        with recording(self._curve) as curve:
            [result] = task.run(runs, self._context)
        if curve.stopped_at is not None:
            seconds = Checkpoint.resumed_seconds + time.perf_counter() - started
            result = RunResult(None, "done", {}, seconds)
        return [replace(result, curve=curve.columns(), stopped_at=curve.stopped_at)]

    def _reset(self, backend: Backend) -> None:
        """Switch to `backend`, with an empty cache."""
        cache_bytes = CACHE_BYTES if backend.device == "cpu" else backend.workspace
        self._context = RunContext(
            backend, _Cache(cache_bytes, lambda entry: entry.nbytes), open_storage=_open_storage
        )


def _open_storage(run: RunInput) -> RunStorage:
    from metatransfer.study.workers.run_storage import FolderStorage  # It imports Arrow.

    return FolderStorage(run)


def _is_out_of_memory(error: Exception) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(error, (MemoryError, torch.OutOfMemoryError) if torch else MemoryError)
