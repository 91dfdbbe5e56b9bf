"""What every SCM of the task `graph` must do."""

import numpy as np

from metatransfer.tasks.common.draws_numpy import uniform
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.registry import GRAPH_SCMS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.plugins.checks.base import collect_checks, replicate_id, require

_ROWS, _EPISODES = 500, 5


def _make_scm(settings: Values) -> BatchedGraphSCM:
    return GRAPH_SCMS.load(settings)(settings, replicate_id(), {})


def some_variable_varies(settings: Values, backend: Backend) -> None:
    require(np.ptp(_make_scm(settings).observe(_ROWS), axis=0).any(), "all rows are the same")


def a_replicate_is_repeatable(settings: Values, backend: Backend) -> None:
    first, second = _make_scm(settings), _make_scm(settings)
    require(
        (first.edges == second.edges).all()
        and np.allclose(first.observe(_ROWS), second.observe(_ROWS)),
        "a repeated draw differs. Draw from the given generator alone, and keep no state",
    )


def no_row_affects_another(settings: Values, backend: Backend) -> None:
    scm = _make_scm(settings)
    require(
        np.allclose(scm.observe(_ROWS)[:7], scm.observe(7), rtol=1e-4, atol=1e-6),
        "a row depends on the others, or on their number. Draw only parameters, never noise",
    )


def an_intervention_changes_its_target(settings: Values, backend: Backend) -> None:
    scm = _make_scm(settings)
    rows, noise = scm.observe(_ROWS)[:, scm.columns], uniform((0, 0), (_ROWS,), 0)
    for index, node in enumerate(scm.nodes):
        parents = rows[:, list(node.parents)]
        before = scm.sampler(index)(parents, noise)
        for kind in ("soft", "hard"):
            samplers = (
                scm.changed_samplers(episode, index, kind == "hard")[index]
                for episode in range(_EPISODES)
            )
            require(
                any((sampler(parents, noise) != before).any() for sampler in samplers),
                f"a {kind} intervention leaves {node.name} as it was. Draw some parameter of every "
                "mechanism from the given generator, also where there are no parents",
            )


def a_mechanism_reads_its_parents(settings: Values, backend: Backend) -> None:
    scm = _make_scm(settings)
    rows, noise = scm.observe(_ROWS)[:, scm.columns], uniform((0, 0), (_ROWS,), 0)
    for index, node in enumerate(scm.nodes):
        parents, sampler = rows[:, list(node.parents)], scm.sampler(index)
        for position, parent in enumerate(node.parents):
            changed = parents.copy()
            changed[:, position] = parents[::-1, position]
            require(
                (changed == parents).all()
                or (sampler(changed, noise) != sampler(parents, noise)).any(),
                f"{node.name} ignores its parent {scm.nodes[parent].name}, so no learner could "
                "find that edge",
            )


CHECKS = collect_checks(globals())
