"""Checkpoints: the state of a long run, kept in a file so that the run can go on after a kill."""

import io
import pickle
import time
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import cloudpickle

from metatransfer.tasks.core.backend import FallbackWarning
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.inputs import (
    TEMPORARY_PREFIX,
    fingerprint,
    fingerprint_sources,
    locate_copy,
    user_cache,
)
from metatransfer.tasks.core.settings import digest
from metatransfer.tasks.core.task import RunInput

INTERVAL_SECONDS = 60.0
_MAX_SHARE = 0.05
"""Saving takes at most this share of a run's time."""
_KEPT_SECONDS = 30 * 86_400


class Notice(UserWarning):
    """Tells the user that a checkpoint was used, or why it was not."""


class Checkpoint:
    """The saved state of a group of runs. It is in the user's cache, since results get shared.

    Runs without an id, such as those of `check` and `replay`, have none. An id covers the user's
    code. The file holds a checksum, the time spent, and the state.

    Attributes:
        earlier_seconds: The time that had been spent on the state that was loaded.
        resumed_seconds: The same for the last state that this process loaded, for time limits.
    """

    resumed_seconds: ClassVar[float] = 0.0

    def __init__(self, runs: Sequence[RunInput], device: str) -> None:
        self._ids, self._device = [run.id for run in runs], device
        self.earlier_seconds = 0.0
        self._started = time.monotonic()
        self._due = self._started + INTERVAL_SECONDS if all(self._ids) else float("inf")

    @property
    def _path(self) -> Path:
        # Only the code that saved a state can go on from it.
        name = digest(self._ids, self._device, fingerprint_sources())
        return user_cache() / "checkpoints" / f"{name}.pickle"

    def load(self) -> Any:
        """Return the saved state, or None if there is none that is whole and of this code."""
        try:
            checksum, _, content = self._path.read_bytes().partition(b"\n")
        except OSError:
            return None
        try:
            if checksum != fingerprint(content).encode():
                raise ValueError("it is damaged")
            seconds, state = pickle.loads(content)
        except Exception as error:
            warnings.warn(f"A run starts again, without its checkpoint: {error}.", Notice, 2)
            self.remove()
            return None
        Checkpoint.resumed_seconds = self.earlier_seconds = seconds
        warnings.warn(f"A run went on from its checkpoint, after {seconds:,.0f} s.", Notice, 2)
        return state

    def save_if_due(self, state: object) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        path = self._path
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(path.parent)
            seconds = self.earlier_seconds + now - self._started
            _Pickler(pickled := io.BytesIO()).dump((seconds, state))
            content = pickled.getvalue()
            with partial.open("wb") as file:
                file.writelines([fingerprint(content).encode(), b"\n", content])
            partial.replace(path)
            self._due = now + max(INTERVAL_SECONDS, (time.monotonic() - now) / _MAX_SHARE)
        except Exception as error:
            self._due = float("inf")
            _remove(partial)
            message = f"A run has no checkpoint, so a kill would start it again: {error}"
            warnings.warn(message, FallbackWarning, stacklevel=2)
        heartbeat()

    def remove(self) -> None:
        _remove(self._path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _remove_abandoned(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Lets the path of a data file's copy stand for the copy of the process that loads it."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path) and value.parent.parent.name.startswith(TEMPORARY_PREFIX):
            return locate_copy, (f"{value.parent.name}/{value.name}",)
        return super().reducer_override(value)
