"""What every graph learner must do. The settings are those of a small run of the task `graph`."""

import numpy as np

from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.graph_data import single_environment
from metatransfer.tasks.core.registry import GRAPH_SCMS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.graphs.interventional_task import InterventionalTask
from metatransfer.tasks.graphs.learners.choice import load_learner
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings
from metatransfer.tasks.graphs.scoring import is_finite
from metatransfer.tasks.plugins.checks.base import collect_checks, name_class, replicate_id, require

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
OTHER_RUNS: list[Values] = [{"variables": 10, "pretrain_samples": 1000}, {"categories": 2}]
"""A learner that cannot do the small run is tried with each of these changes."""
OBSERVATIONAL_RUNS: list[Values] = [
    {"task": "observational", "samples": 200},
    {"task": "observational", "samples": 1000, "variables": 10},
]
"""And then with these, if it has only `fit`."""


def _fit_observations(settings: Values, backend: Backend, *replicates: int) -> list[Floats]:
    """Return each replicate's beliefs after one fit on its observational rows, or NaN."""
    scms = [GRAPH_SCMS.load(settings)(settings, replicate_id(each), {}) for each in replicates]
    keys = [scm.key("pretraining", "learner") for scm in scms]
    learner = load_learner(settings)([settings] * len(scms), keys, backend)
    size = int(settings.get("samples") or ScheduleSettings.of(settings).pretrain_samples)
    no_targets = np.zeros(len(scms[0].nodes), bool)
    learner.fit([single_environment(scm.observe(size), scm.states, no_targets) for scm in scms])
    return [
        each.probability if is_finite(each) else np.array(np.nan) for each in learner.edge_beliefs()
    ]


def _learn(settings: Values, backend: Backend, *replicates: int) -> list[Floats]:
    """Return each replicate's beliefs, or NaN. Only a learner with a use for episodes gets any."""
    learner = load_learner(settings)
    ignores = learner.interventions == "ignored" and not (learner.updates or learner.proposes)
    if ignores or settings["task"] == "observational":
        return _fit_observations(settings, backend, *replicates)
    runs = [RunInput(settings, replicate_id(replicate)) for replicate in replicates]
    return [
        np.array(np.nan) if result.status == "diverged" else result.tables["stages"]["belief"]
        for result in InterventionalTask().run(runs, RunContext(backend, {}))
    ]


def _require_finite(settings: Values, backend: Backend, replicates: int = 1) -> None:
    require(
        all(np.isfinite(each).all() for each in _learn(settings, backend, *range(replicates))),
        f"{name_class(settings, 'method')}.edge_beliefs returned a belief or a weight that is not "
        "finite, such as NaN",
    )


def it_gives_a_finite_belief_in_each_edge(settings: Values, backend: Backend) -> None:
    """Fit as often as the small run does, so that a rare fault is not put down to its episodes."""
    _require_finite(settings, backend, 5 if settings["task"] == "observational" else 1)


def a_run_depends_on_its_replicate_alone(settings: Values, backend: Backend) -> None:
    together, alone = _learn(settings, backend, 0, 1)[1], _learn(settings, backend, 1)[0]
    require(
        np.allclose(together, alone, atol=2e-3, equal_nan=True),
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
    if load_learner(settings).interventions != "required":
        _require_finite({**settings, "task": "observational"}, backend)


def any_target_that_it_proposes_is_a_variable(settings: Values, backend: Backend) -> None:
    if load_learner(settings).proposes:
        _require_finite({**settings, "policy": "learner", "targets": "known"}, backend)


CHECKS = collect_checks(globals())
