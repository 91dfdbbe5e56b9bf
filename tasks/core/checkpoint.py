"""Checkpoints: the state of a long run, kept in a file so that the run can go on after a kill."""

import io
import pickle
import shutil
import time
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import cloudpickle

from metatransfer.errors import FallbackWarning, InputError
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.inputs import (
    TEMPORARY_PREFIX,
    fingerprint,
    fingerprint_sources,
    locate_copy,
    user_cache,
)
from metatransfer.tasks.core.reporting import current_curve
from metatransfer.tasks.core.settings import digest

INTERVAL_SECONDS = 60.0
MAX_SHARE = 0.05
"""Saving takes at most this share of a run's time."""
_CHECKPOINTS = "checkpoints"
_KEPT_SECONDS = 30 * 86_400


class Notice(UserWarning):
    """Tells the user that a checkpoint was used, or why it was not."""


class StateError(TypeError):
    """A task has asked to save a state that could not be restored."""


class Checkpoint:
    """The saved state of a group of runs. It is a pickle, and so stays in the user's cache.

    Runs without an id, such as those of `check` and `replay`, have none. An id covers the user's
    code. The file holds a checksum, the time spent, the curve so far, and the state.

    Attributes:
        earlier_seconds: The time that had been spent on the state that was loaded.
        resumed_seconds: The same for the last state that this process loaded, for time limits.
    """

    resumed_seconds: ClassVar[float] = 0.0

    def __init__(self, ids: Sequence[str], device: str) -> None:
        self._ids, self._device = list(ids), device
        self.earlier_seconds = 0.0
        self._started = time.monotonic()
        self._due = self._started + INTERVAL_SECONDS if all(self._ids) else float("inf")

    @property
    def _name(self) -> str:
        # Only the code that saved a state can go on from it.
        return digest(self._ids, self._device, fingerprint_sources())

    @property
    def _path(self) -> Path:
        return user_cache() / _CHECKPOINTS / f"{self._name}.pickle"

    def load(self) -> Any:
        """Return the saved state, or None if there is none that is whole and of this code."""
        if (stored := self._read()) is None:
            return None
        checksum, _, content = stored.partition(b"\n")
        try:
            if checksum != fingerprint(content).encode():
                raise ValueError("it is damaged")
            seconds, log, state = self._decode(content)
        except InputError:  # Its store does not answer, and may do so in the next attempt.
            raise
        except Exception as error:
            warnings.warn(f"A run starts again, without its checkpoint: {error}.", Notice, 2)
            self.remove()
            return None
        Checkpoint.resumed_seconds = self.earlier_seconds = seconds
        warnings.warn(f"A run went on from its checkpoint, after {seconds:,.0f} s.", Notice, 2)
        current_curve().restore(log)
        return state

    def save_if_due(self, state: object) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        try:
            content = self._encode(
                self.earlier_seconds + now - self._started, current_curve().log, state
            )
            self._write(fingerprint(content).encode() + b"\n" + content)
            self._due = self._next_due(now)
        except StateError:
            raise
        except Exception as error:
            self._due = max(self._next_due(now), now + INTERVAL_SECONDS)
            message = (
                f"A run has no checkpoint of its latest steps, which a kill would lose: {error}"
            )
            warnings.warn(message, FallbackWarning, stacklevel=2)
        heartbeat()

    def remove(self) -> None:
        _remove(self._path)

    def _next_due(self, began: float) -> float:
        """Return when the next state is to be saved, after a save that `began` at that time."""
        return began + max(INTERVAL_SECONDS, (time.monotonic() - began) / MAX_SHARE)

    def _encode(self, seconds: float, log: bytes, state: object) -> bytes:
        _Pickler(pickled := io.BytesIO()).dump((seconds, log, state))
        return pickled.getvalue()

    def _decode(self, content: bytes) -> Any:
        return pickle.loads(content)

    def _read(self) -> bytes | None:
        with suppress(OSError):
            return self._path.read_bytes()
        return None

    def _write(self, content: bytes) -> None:
        partial = cache_folder() / uuid.uuid4().hex
        try:
            partial.write_bytes(content)
            partial.replace(self._path)
        finally:
            _remove(partial)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def cache_folder() -> Path:
    """Make the cache's folder of checkpoints, and remove those that nobody has come back for."""
    (folder := user_cache() / _CHECKPOINTS).mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        with suppress(OSError):
            if (
                max(p.stat().st_mtime for p in (path, *path.glob("*")))
                < time.time() - _KEPT_SECONDS
            ):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    return folder


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Lets the path of a data file's copy stand for the copy of the process that loads it."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path) and value.parent.parent.name.startswith(TEMPORARY_PREFIX):
            return locate_copy, (f"{value.parent.name}/{value.name}",)
        return super().reducer_override(value)
