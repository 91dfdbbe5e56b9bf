"""What every task must do."""

import numpy as np

from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.plugins.checks.base import collect_checks, replicate_id, require


def _measures(settings: Values, backend: Backend, *replicates: int) -> Floats:
    """Return the measures of one batch of runs: [replicates, measures]."""
    task = TASKS.load(settings)()
    runs = [RunInput(settings, replicate_id(replicate)) for replicate in replicates]
    names = [measure.name for measure in task.description.measures]
    results = task.run(runs, RunContext(backend, {}))
    return np.array([[result.measures[name] for name in names] for result in results], float)


def a_run_depends_on_its_replicate_alone(settings: Values, backend: Backend) -> None:
    """Repeat three runs, since about one unseeded run in 1,000 would agree by chance."""
    together = _measures(settings, backend, 0, 1, 2, 3)[1:]
    alone = np.concatenate([_measures(settings, backend, replicate) for replicate in (1, 2, 3)])
    require(
        np.allclose(together, alone, rtol=1e-3, atol=1e-6, equal_nan=True),
        "a repeated run differs. Draw from the given generator alone, and keep no state",
    )


def replicates_differ(settings: Values, backend: Backend) -> None:
    measures = np.nan_to_num(_measures(settings, backend, 0, 1, 2, 3))
    require(np.ptp(measures, axis=0).any(), "four replicates gave the very same measures")


CHECKS = collect_checks(globals())
