"""What every SCM over many variables must do."""

from collections.abc import Iterator

import numpy as np

from metatransfer.tasks.common.draws_numpy import uniform
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.registry import GRAPH_SCMS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.scms.base import BatchedGraphSCM
from metatransfer.tasks.plugins.checks.base import (
    Doubt,
    Fault,
    collect_checks,
    replicate_id,
    require,
)
from metatransfer.tasks.plugins.graph_scm import describe_idle_intervention

_ROWS, _REPLICATES = 500, 50


def _make_scm(settings: Values, replicate: int = 0) -> BatchedGraphSCM:
    return GRAPH_SCMS.load(settings)(settings, replicate_id(replicate), {})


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
    """Doubt an SCM that fails this, since it still serves the task `observational`."""
    if settings["task"] == "observational":
        return
    scm = _make_scm(settings)
    rows = scm.observe(_ROWS)[:, scm.columns]
    for kind in ("soft", "hard"):
        try:
            fault = describe_idle_intervention(scm, rows, kind == "hard")
        except Exception as error:
            raise Doubt(
                f"{type(scm).__name__}.mechanism raised {error!r:.200} under a {kind} intervention"
                f"{', which gives it no parents' * (kind == 'hard')}. If it is meant for the task "
                "observational alone, declare `observational = True`"
            ) from error
        if fault:
            raise Doubt(fault)


def a_mechanism_reads_its_parents(settings: Values, backend: Backend) -> None:
    """Doubt a parent that one replicate ignores, as by a weight of 0. Refuse one that all do."""
    scm = _make_scm(settings)
    ignored = [edge for edge, is_read in _test_edges(scm) if not is_read]
    never_read = set(ignored)
    for replicate in range(1, _REPLICATES):
        if never_read:
            edges = _test_edges(_make_scm(settings, replicate))
            never_read -= {edge for edge, is_read in edges if is_read}
    for parent, child in sorted(never_read) or ignored:
        raise (Fault if never_read else Doubt)(
            f"under {type(scm).__name__}.mechanism, {child} ignores its parent {parent}. That edge "
            "counts as true, and no learner could find it",
        )


def _test_edges(scm: BatchedGraphSCM) -> Iterator[tuple[tuple[str, str], bool]]:
    """Yield each edge's parent and child, and whether the child's mechanism reads that parent."""
    rows, noise = scm.observe(_ROWS)[:, scm.columns], uniform((0, 0), (_ROWS,), 0)
    for index, node in enumerate(scm.nodes):
        parents, sampler = rows[:, list(node.parents)], scm.sampler(index)
        for position, parent in enumerate(node.parents):
            changed = parents.copy()
            changed[:, position] = parents[::-1, position]
            is_moved = (sampler(changed, noise) != sampler(parents, noise)).any()
            yield (scm.nodes[parent].name, node.name), is_moved or (changed == parents).all()


CHECKS = collect_checks(globals())
