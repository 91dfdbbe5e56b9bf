"""What counts as progress, on a clock that the tests move."""

import importlib
from types import SimpleNamespace

import numba
import pytest

from metatransfer.study.workers.ray.pool import Watchdog
from metatransfer.tasks.core.heartbeat import heartbeat_count

PATIENCE = 40


@pytest.fixture
def killed_at(monkeypatch):
    """When an actor is taken for hung, given its heartbeat count over time and its latency."""
    clock = SimpleNamespace(now=0)
    ray = SimpleNamespace(
        wait=lambda calls, timeout: ([call for call in calls if call.ready <= clock.now], []),
        get=lambda call: call.heartbeats,
    )
    monkeypatch.setattr("metatransfer.study.workers.ray.pool.ray", ray)

    def simulate(heartbeats_at, delay=0, tick=1, failures=()):
        def ask():
            return SimpleNamespace(heartbeats=heartbeats_at(clock.now), ready=clock.now + delay)

        cost = SimpleNamespace(seconds=0, preparation_seconds=0)
        job = SimpleNamespace(cost=cost, failures=failures)
        actor = SimpleNamespace(heartbeat_count=SimpleNamespace(remote=ask))
        watchdog = Watchdog(actor, [job], PATIENCE, now=0)
        for clock.now in range(0, 1000, tick):
            if watchdog.check(clock.now):
                return clock.now
        return None

    return simulate


@pytest.mark.parametrize("delay", [0, 15, 25])
def test_an_actor_that_moves_on_is_kept_though_it_answers_late(killed_at, delay):
    assert killed_at(lambda now: now, delay) is None


def test_an_actor_that_never_answers_goes_after_the_patience(killed_at):
    assert killed_at(lambda now: now, delay=10**6) == PATIENCE


def test_a_retry_gets_twice_as_long(killed_at):
    assert killed_at(lambda now: now, delay=10**6, failures=[(0, "lost")]) == 2 * PATIENCE


def test_a_stall_counts_from_the_last_progress(killed_at):
    assert 100 + PATIENCE <= killed_at(lambda now: min(now, 100)) <= 100 + 1.5 * PATIENCE


def test_a_driver_that_was_held_up_kills_none(killed_at):
    assert killed_at(lambda now: now, tick=3 * PATIENCE) is None


def test_an_import_is_progress(tmp_path, monkeypatch):
    (tmp_path / "not_yet_imported.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    before = heartbeat_count()
    importlib.import_module("not_yet_imported")
    assert heartbeat_count() > before


def test_compiling_is_progress():
    importlib.import_module("metatransfer.tasks.kernels.cpu.compile")
    numba.njit(lambda: 1)()  # whatever the compiler imports is now loaded
    before = heartbeat_count()
    numba.njit(lambda: 2)()
    assert heartbeat_count() > before
