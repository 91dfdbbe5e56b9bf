"""Telling a hung actor from a slow one, by its heartbeat count."""

import time
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from metatransfer.study.workers.failures import Failure
from metatransfer.study.workers.messages import Batch

_STALLED_CHECKS = 4
"""A stall is counted in checks and not in seconds, so a driver that was held up kills no actor."""


class Watchdog:
    """Watches one batch. It may stall for `patience` seconds, doubled after each failed try."""

    def __init__(self, actor: Any, batch: Batch, patience: float) -> None:
        self._actor = actor
        # A task that never reports progress still gets the time that its cost estimate asks for.
        run_seconds = max(job.cost.seconds + job.cost.preparation_seconds for job in batch)
        backoff = 2 ** min(len(batch[0].failures), 3)
        self.timeout = (patience + 3 * run_seconds) * backoff
        self._next_check = time.monotonic() + self.timeout / _STALLED_CHECKS
        self._request: Any = None
        self._heartbeats = -1
        self._stalled_checks = 0

    def check(self) -> Failure | None:
        """A failure if the actor has hung. This never waits for the actor."""
        if time.monotonic() < self._next_check:
            return None
        previous = self._heartbeats
        if self._request is not None and ray.wait([self._request], timeout=0)[0]:
            with suppress(RayError):
                self._heartbeats = ray.get(self._request)
            self._request = None
        self._stalled_checks = self._stalled_checks + 1 if self._heartbeats == previous else 0
        if self._stalled_checks >= _STALLED_CHECKS:
            detail = f"it made no progress for {self.timeout:.0f} s. --patience sets the limit."
            return Failure("A worker hung", f"A worker hung: {detail}", "lost")
        if self._request is None:  # an answer that comes late still counts
            self._request = self._actor.heartbeat_count.remote()
        self._next_check = time.monotonic() + self.timeout / _STALLED_CHECKS
        return None
