"""What a user's class reports while it runs becomes the curve of its run."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metatransfer.tasks.core.heartbeat import heartbeat

StopRule = Callable[[int, Mapping[str, float]], bool]
"""A tuning run shows it each step that it reports with the values, and stops once it says so."""


class StoppedEarly(BaseException):
    """Ends a tuning run from within `report`. A user's `except Exception` does not catch it."""


class Curve:
    """Gathers the reported points of one run.

    Attributes:
        stopped_at: The step at which `should_stop` has ended the run, if it has.
    """

    def __init__(self, should_stop: StopRule | None = None) -> None:
        self._should_stop = should_stop
        self._points: list[dict[str, float]] = []
        self.stopped_at: int | None = None

    def add(self, step: int, values: Mapping[str, Any]) -> None:
        if self.stopped_at is None:
            numbers = {name: float(value) for name, value in values.items()}
            self._points.append({"step": step, **numbers})
            if self._should_stop and self._should_stop(step, numbers):
                self.stopped_at = step
        if self.stopped_at is not None:
            raise StoppedEarly

    def columns(self) -> Mapping[str, NDArray[Any]]:
        """Return the column `step`, and one for each name. It is empty if nothing was reported."""
        names = dict.fromkeys(name for point in self._points for name in point)
        return {name: np.array([p.get(name, math.nan) for p in self._points]) for name in names}

    def restore(self, columns: Mapping[str, NDArray[Any]]) -> None:
        """Go on from the `columns` of an earlier attempt, as if they had just been reported."""
        self._points = []
        for step, *values in zip(*columns.values(), strict=True):
            self.add(int(step), dict(zip(list(columns)[1:], values, strict=True)))


_current: Curve | None = None


def current_curve() -> Curve:
    """Return the curve of the run that this process computes, or one that nobody will read."""
    return _current or Curve()


@contextmanager
def recording(should_stop: StopRule | None) -> Iterator[Curve]:
    """Gather what is reported in this block, which ends at once if the run is stopped early."""
    global _current
    _current = Curve(should_stop)
    try:
        yield _current
    except StoppedEarly:
        pass
    finally:
        _current = None


def report(step: int, values: Mapping[str, Any]) -> None:
    heartbeat()
    current_curve().add(step, values)
