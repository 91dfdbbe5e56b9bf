"""What a user's class reports while it runs becomes the curve of its run.

Each value is appended to a log in memory. A worker's child process maps that log onto a file, so
its parent can read the points at any time, even after a crash.
"""

import math
import mmap
import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.schema import CURVE_KEYS, REPORTED_NAME
from metatransfer.tasks.core.heartbeat import heartbeat

MAX_NAMES, MAX_VALUES = 100, 10_000_000
"""One run may report under this many names, and this many values in all."""
UNREPORTED = np.uint64(0x7FF8_0000_0000_4D54)
"""The bits of the NaN that stands where nothing was reported. A reported NaN has others."""
StopRule = Callable[[int, Mapping[str, float]], bool]
"""A tuning run shows it each step that it reports with the values, and stops once it says so."""

_ENTRY = np.dtype(
    [("step", "<i8"), ("value", "<f8"), ("episodes", "<i4"), ("name", "<i2"), ("is_first", "<i2")]
)
"""An entry of the log holds one value, and says whether that is the first of its call."""
_pack_entry, _pack_size = struct.Struct("<qdihh").pack_into, struct.Struct("<q").pack_into
_NAMES_START, _ENTRIES_START, _ENTRY_BYTES = 8, 2**15, _ENTRY.itemsize
"""A log holds its size in bytes, then the names on a line each, and then the entries."""
_MAX_BYTES = _ENTRIES_START + MAX_VALUES * _ENTRY_BYTES


class StoppedEarly(BaseException):
    """Ends a tuning run from within `report`. A user's `except Exception` does not catch it."""


class Curve:
    """Gathers the reported points of one run, in the open `file` if one is given.

    Attributes:
        stopped_at: The step at which `should_stop` has ended the run, if it has.
    """

    def __init__(self, should_stop: StopRule | None = None, file: int | None = None) -> None:
        self._should_stop, self._file = should_stop, file
        self._log: mmap.mmap | None = None
        self._size, self._episodes = _ENTRIES_START, -1
        self._numbers: dict[str, int] = {}
        self._last_steps: dict[str, int] = {}
        self._restored_steps: dict[str, int] = {}
        self.stopped_at: int | None = None

    def add(self, step: int, values: Mapping[str, Any]) -> None:
        if self.stopped_at is not None:
            raise StoppedEarly
        if type(step) is not int or not 0 <= step < 2**63:
            step = _as_step(step)
        log = self._open() if self._log is None else self._log
        numbers: dict[str, float] = {}
        for name, value in values.items():
            if type(value) is not float and (value := _as_number(name, value)) is None:
                continue
            if step < self._last_steps.get(name, 0):
                if step < self._restored_steps.get(name, 0):  # An earlier attempt has that point.
                    continue
                raise ValueError(
                    f"self.report was given {name} at step {step} after step "
                    f"{self._last_steps[name]}. Count the steps of the whole run."
                )
            if self._size >= _MAX_BYTES:
                raise ValueError(f"A run may report {MAX_VALUES:,} values. Report less often.")
            if (number := self._numbers.get(name)) is None:
                number = self._add_name(log, name)
            _pack_entry(log, self._size, step, value, self._episodes, number, not numbers)
            self._size += _ENTRY_BYTES
            self._last_steps[name], numbers[name] = step, value
        _pack_size(log, 0, self._size)
        if numbers and self._should_stop and self._should_stop(step, numbers):
            self.stopped_at = step
            raise StoppedEarly

    def restart_steps(self, episodes: int) -> None:
        """Let the steps begin again, for a learner that has now seen this many episodes."""
        if episodes != self._episodes:
            self._episodes, self._last_steps, self._restored_steps = episodes, {}, {}

    @property
    def log(self) -> bytes:
        """Return all points so far, in the form that `restore` and `columns_of` take."""
        return self._log[: self._size] if self._log else b""

    def columns(self) -> Mapping[str, NDArray[Any]]:
        return columns_of(self.log)

    def restore(self, log: bytes) -> None:
        """Report the points of an earlier attempt, but for those that this one has repeated."""
        names, entries = _parse(log)
        entries = entries[(self._size - _ENTRIES_START) // _ENTRY_BYTES :]
        values: dict[str, float] = {}
        ends_call = np.append(entries["is_first"][1:], 1)
        for entry, is_last in zip(entries, ends_call, strict=False):
            step, value, episodes, number, _ = entry.item()
            values[names[number]] = value
            if is_last:
                self.restart_steps(episodes)
                self.add(step, values)
                values = {}
        self._restored_steps = dict(self._last_steps)

    def _open(self) -> mmap.mmap:
        """Map room for the longest log. Only the pages that are written take any memory."""
        if self._file is not None:
            with suppress(OSError):
                os.ftruncate(self._file, _MAX_BYTES)
                self._log = mmap.mmap(self._file, _MAX_BYTES)
        self._log = self._log or mmap.mmap(-1, _MAX_BYTES, mmap.MAP_PRIVATE)
        return self._log

    def _add_name(self, log: mmap.mmap, name: str) -> int:
        if not re.fullmatch(REPORTED_NAME, name):
            raise ValueError(
                f"self.report cannot take the name {name!r:.80}. A name has up to 64 letters, "
                "digits, spaces and signs among _./@-, and starts with a letter."
            )
        for other in (*CURVE_KEYS, *self._numbers):
            if name.casefold() == other.casefold():
                raise ValueError(f"The reported name '{name}' clashes with the column '{other}'.")
        if len(self._numbers) == MAX_NAMES:
            raise ValueError(f"A run may report {MAX_NAMES} names, and '{name}' is one more.")
        self._numbers[name] = len(self._numbers)
        text = "\n".join(self._numbers).encode() + b"\0"
        log[_NAMES_START : _NAMES_START + len(text)] = text
        return self._numbers[name]


def _as_step(step: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if not isinstance(step, bool) and int(step) == step and 0 <= int(step) < 2**63:
            return int(step)
    raise ValueError(f"self.report needs a whole number from 0 as its step, not {step!r:.80}.")


def _as_number(name: str, value: Any) -> float | None:
    """Return a number of Python, NumPy or PyTorch as a float. None stands for no value."""
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, str | bytes):
            return number if number is None else float(number)
    shape = math.prod(getattr(value, "shape", ())) != 1 and tuple(value.shape)
    given = f"an array of the shape {shape}" if shape else f"{value!r:.80}"
    raise TypeError(f"self.report needs one number for '{name}', not {given}.")


def _parse(log: bytes) -> tuple[list[str], NDArray[Any]]:
    names = log[_NAMES_START:_ENTRIES_START].partition(b"\0")[0].decode(errors="replace")
    return names.split("\n"), np.frombuffer(memoryview(log)[_ENTRIES_START:], _ENTRY)


def log_size(file: int) -> int:
    """Return how many bytes another process has logged in an open file."""
    return int.from_bytes(os.pread(file, _NAMES_START, 0), "little")


def columns_of(log: bytes) -> dict[str, NDArray[Any]]:
    """Return a log as a row for each step, in which a name's last value counts.

    The columns are `step`, one of floats for each name, and `episodes_seen` if steps have begun
    again. There are none if nothing was reported.
    """
    names, entries = _parse(log)
    if not len(entries):
        return {}
    entries = entries[np.lexsort((entries["step"], entries["episodes"]))]
    steps, episodes = entries["step"], entries["episodes"].astype(int)
    begins_row = np.append(True, (np.diff(steps) != 0) | (np.diff(episodes) != 0))
    table = np.full((len(names), begins_row.sum()), UNREPORTED).view(float)
    table[entries["name"], begins_row.cumsum() - 1] = entries["value"]
    columns = {"step": steps[begins_row], **dict(zip(names, table, strict=True))}
    return columns | ({"episodes_seen": episodes[begins_row]} if episodes[-1] >= 0 else {})


_current: list[Curve] = []
os.register_at_fork(after_in_child=_current.clear)  # It would write over its parent's points.


def current_curve() -> Curve:
    """Return the curve of the run that this process computes, or one that nobody will read."""
    return _current[-1] if _current else Curve()


@contextmanager
def recording(curve: Curve) -> Iterator[Curve]:
    """Gather what is reported in this block, which ends at once if the run is stopped early."""
    _current.append(curve)
    try:
        with suppress(StoppedEarly):
            yield curve
    finally:
        _current.pop()


def report(step: int, values: Mapping[str, Any]) -> None:
    heartbeat()
    if _current:
        _current[-1].add(step, values)
