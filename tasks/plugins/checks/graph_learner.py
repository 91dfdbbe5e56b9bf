"""What every graph learner must do. The settings are those of a small run of the task `graph`."""

import numpy as np

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.graph_data import single_environment
from metatransfer.tasks.core.registry import GRAPH_SCMS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput, RunResult
from metatransfer.tasks.graphs.interventional_task import InterventionalTask
from metatransfer.tasks.graphs.learners.choice import load_learner
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings
from metatransfer.tasks.graphs.scoring import is_finite
from metatransfer.tasks.plugins.checks.base import collect_checks, replicate_id, require

SCM_FOR_TYPE = {"continuous": "linear", "categorical": "neural"}
SMALL_RUN: Values = {
    "task": "graph",
    "variables": 3,
    "categories": 3,
    "pretrain_samples": 200,
    "episode_length": 100,
    "episodes": 4,
    "hold": 1,
    "intervention_kind": "hard",
    "targets": "known",
}
_NOT_FINITE = "a belief or a weight is not finite"


def _run(settings: Values, backend: Backend, *replicates: int) -> list[RunResult]:
    runs = [RunInput(settings, replicate_id(replicate)) for replicate in replicates]
    return InterventionalTask().run(runs, RunContext(backend, {}))


def _require_finite(settings: Values, backend: Backend) -> None:
    require(_run(settings, backend, 0)[0].status != "diverged", _NOT_FINITE)


def it_gives_a_finite_belief_in_each_edge(settings: Values, backend: Backend) -> None:
    _require_finite(settings, backend)


def a_run_depends_on_its_replicate_alone(settings: Values, backend: Backend) -> None:
    together, alone = _run(settings, backend, 0, 1)[1], _run(settings, backend, 1)[0]
    beliefs = (result.tables["stages"]["belief"] for result in (together, alone))
    require(
        np.allclose(next(beliefs), next(beliefs), atol=2e-3, equal_nan=True),
        "a repeated run differs. Draw from the given generator alone, and share no state between "
        "instances",
    )


def it_takes_the_variable_types_that_it_declares(settings: Values, backend: Backend) -> None:
    for variable_type in load_learner(settings).variable_types:
        _require_finite({**SMALL_RUN, **settings, "scm": SCM_FOR_TYPE[variable_type]}, backend)


def it_does_without_targets_unless_it_needs_them(settings: Values, backend: Backend) -> None:
    if not load_learner(settings).needs_targets:
        _require_finite({**settings, "targets": "unknown"}, backend)


def it_does_without_interventions_unless_it_needs_them(settings: Values, backend: Backend) -> None:
    learner_class = load_learner(settings)
    if learner_class.interventions == "required":
        return
    scm = GRAPH_SCMS.load(settings)(settings, replicate_id(), {})
    rows = scm.observe(ScheduleSettings.of(settings).pretrain_samples)
    learner = learner_class([settings], [scm.key("pretraining", "learner")], backend)
    learner.fit([single_environment(rows, scm.states, np.zeros(len(scm.states), bool))])
    require(is_finite(learner.edge_beliefs()[0]), _NOT_FINITE)


def any_target_that_it_proposes_is_a_variable(settings: Values, backend: Backend) -> None:
    if load_learner(settings).proposes:
        _require_finite({**settings, "policy": "learner", "targets": "known"}, backend)


CHECKS = collect_checks(globals())
