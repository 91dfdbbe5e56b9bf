"""These functions find the learner that the settings name, and check that it suits the data."""

import pkgutil
from collections.abc import Collection
from functools import cache
from typing import Literal

from metatransfer.errors import SettingError
from metatransfer.tasks.core.graph_data import VariableType
from metatransfer.tasks.core.public import GraphLearner
from metatransfer.tasks.core.registry import GRAPH_LEARNERS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner, SequentialLearner
from metatransfer.tasks.graphs.learners.schedule import CertifySettings

Design = Literal["observations", "environments", "episodes"]
"""The task `observational`, `discover` and the task `graph` offer these kinds of data, in turn."""


def load_learner(settings: Values) -> type[BatchedGraphLearner]:
    learner = GRAPH_LEARNERS.load(settings)
    return _make_batched(learner) if issubclass(learner, GraphLearner) else learner


def load_variant(settings: Values, compiled: bool) -> type[BatchedGraphLearner]:
    """Return the learner's class for these settings and this backend: itself, or a faster one."""
    learner = load_learner(settings)
    path = learner.variant_path(settings, compiled)
    return pkgutil.resolve_name(path) if path else learner


def is_tested(settings: Values) -> bool:
    """Tell whether the certified test runs, as the learner or beside it."""
    return load_learner(settings).certifies or CertifySettings.of(settings).certify


def choose_learner(
    settings: Values, default: str, variable_types: Collection[VariableType], design: Design
) -> str:
    """Return the learner's name. Raise a `SettingError` if it cannot learn from such data."""
    name = GRAPH_LEARNERS.choose(settings, default)
    if fault := _find_mismatch(name, variable_types, design):
        suited = [
            key for key in GRAPH_LEARNERS.paths if not _find_mismatch(key, variable_types, design)
        ]
        raise SettingError(f"method: {name} {fault}. These would do: {', '.join(suited)}.")
    return name


def _find_mismatch(
    name: str, variable_types: Collection[VariableType], design: Design
) -> str | None:
    learner = load_learner({"method": name})
    if design == "observations" and learner.interventions == "required":
        return "needs interventions, and the task observational has none"
    if design != "episodes" and learner.needs_episodes:
        return "learns only from the episodes of the task graph"
    if unsuited := set(variable_types) - set(learner.variable_types):
        return f"takes only {learner.variable_types[0]} variables, and some are {unsuited.pop()}"
    return None


@cache
def _make_batched(learner: type[GraphLearner]) -> type[BatchedGraphLearner]:
    return type(learner.__name__, (SequentialLearner,), SequentialLearner.declarations(learner))
