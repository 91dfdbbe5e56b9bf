"""What every task must do."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.checkpoint import Notice
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.reporting import Curve, recording
from metatransfer.tasks.core.saving import UselessStateError
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult
from metatransfer.tasks.plugins.checks.base import collect_checks, expect, replicate_id, require


def _run(settings: Values, backend: Backend, *replicates: int) -> list[RunResult]:
    runs = (RunInput(settings, replicate_id(replicate)) for replicate in replicates)
    return [_run_one(run, RunContext(backend, {})) for run in runs]


def _run_one(run: RunInput, context: RunContext) -> RunResult:
    with recording(Curve()) as curve:
        [result] = TASKS.load(run.settings)().run([run], context)
    return replace(result, curve=curve.columns())


class _Saves:
    """Holds what a run saves. `history` has that as it was at its first 3 and last 2 saves."""

    def __init__(self, contents: Mapping[str, bytes] | None = None) -> None:
        self.contents, self.history = dict(contents or {}), list[dict[str, bytes]]()

    def has(self, name: str) -> bool:
        return name in self.contents

    def read(self, name: str) -> bytes | None:
        return self.contents.get(name)

    def write(self, name: str, content: bytes) -> None:
        self.contents[name] = content

    def remove_others(self, names: Collection[str]) -> None:
        self.contents = {name: self.contents[name] for name in names}
        self.history[3:-1] = []
        self.history.append(dict(self.contents))

    def finish(self, files: Mapping[str, Path]) -> dict[str, bytes]:
        return {}


def its_objective_is_a_number(settings: Values, backend: Backend) -> None:
    task = TASKS.load(settings)
    require(
        any(_run(settings, backend, replicate)[0].status != "diverged" for replicate in range(12)),
        f"{task.__name__}.run returned NaN, an infinity or None for "
        f"'{task.description.objective}' in each of 12 runs",
    )


def a_run_depends_on_its_replicate_alone(settings: Values, backend: Backend) -> None:
    """Repeat three runs, since about one unseeded run in 1,000 would agree by chance.

    The objective must repeat, unless it could be a time. Other measures may be times or memory.
    """
    together = _run(settings, backend, 0, 1, 2, 3)[1:]
    alone = [_run(settings, backend, replicate)[0] for replicate in (1, 2, 3)]
    task = TASKS.load(settings)
    objective = task.description.objective or task.description.measures[0].name
    for name in sorted(alone[0].measures, key=lambda name: name != objective):
        first, second = (
            np.array([run.measures[name] for run in runs], float) for runs in (together, alone)
        )
        could_be_time = all(0 < x <= run.seconds for x, run in zip(second, alone, strict=True))
        (require if name == objective and not could_be_time else expect)(
            np.allclose(first, second, rtol=1e-3, atol=1e-6, equal_nan=True),
            f"a repeated run differs in the '{name}' of {task.__name__}.run. Unless that is a "
            "time, draw from the given generator alone, and keep no state",
        )


def replicates_differ(settings: Values, backend: Backend) -> None:
    [first] = _run(settings, backend, 0)
    expect(
        any(_run(settings, backend, each)[0].measures != first.measures for each in range(1, 12)),
        f"{TASKS.load(settings).__name__}.run gave 12 replicates the very same measures",
    )


def a_restored_run_ends_as_an_unbroken_one(settings: Values, backend: Backend) -> None:
    def attempt(saves: _Saves) -> RunResult:
        with warnings.catch_warnings(action="ignore", category=Notice):
            return _run_one(run, RunContext(backend, {}, open_storage=lambda _: saves))

    run, task = RunInput(settings, replicate_id(0), id="check"), TASKS.load(settings)
    name = task.description.objective or task.description.measures[0].name
    whole, states = attempt(saves := _Saves()), saves.history[:-1]  # The last has the measures.
    for state in states[:3][-1:] + states[3:]:
        try:
            restored = attempt(_Saves(state))
        except UselessStateError as error:
            if state is states[-1]:  # Few kills come after the last step, and cost only time.
                continue
            raise error.__cause__ or error from None
        first, second = np.array([whole.measures[name], restored.measures[name]], float)
        steps = [list(each.curve.get("step", ())) for each in (whole, restored)]
        could_be_time = 0 < second <= restored.seconds and _varies(run, backend, name)
        (expect if could_be_time else require)(
            np.isclose(first, second, rtol=1e-5, equal_nan=True) and steps[0] == steps[1],
            f"{task.__name__}.run gives another '{name}' or curve after a restore. Save all that "
            "the loop changes, last in the loop, and draw the data and the model before that loop",
        )


def _varies(run: RunInput, backend: Backend, name: str) -> bool:
    """Tell whether a measure differs between unbroken runs too, as a time does."""
    return len({_run_one(run, RunContext(backend, {})).measures[name] for _ in range(2)}) > 1


CHECKS = collect_checks(globals())
