"""What every task must do."""

import numpy as np

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult
from metatransfer.tasks.plugins.checks.base import collect_checks, expect, replicate_id, require


def _run(settings: Values, backend: Backend, *replicates: int) -> list[RunResult]:
    runs = [RunInput(settings, replicate_id(replicate)) for replicate in replicates]
    return TASKS.load(settings)().run(runs, RunContext(backend, {}))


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


CHECKS = collect_checks(globals())
