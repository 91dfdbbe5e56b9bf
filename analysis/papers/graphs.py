"""Graph recovery by our method `oriented`."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.papers.claims import (
    Check,
    Claim,
    Reproduction,
    Studies,
    failed_runs,
    text,
)
from metatransfer.analysis.papers.drawing import by_setting, draw_panels
from metatransfer.analysis.papers.edges import median_of, shd_list
from metatransfer.analysis.stats.estimates import bootstrap, format_number

_RECOVERY, _LARGE = "graph-recovery", "graph-recovery-100"
_TARGET_SHD = {
    **{(graph, 8): 0 for graph in ("chain", "bidiag", "collider", "tree", "jungle")},
    **{("earthquake", 5): 0, ("cancer", 5): 0, ("asia", 8): 0},
    **{(graph, 25): 1 for graph in ("chain", "bidiag", "jungle", "er2")},
    ("er2", 100): 5,
}
"""The median SHD that `oriented` is meant to reach under soft interventions."""


def _problem(cell: CellResults) -> tuple[str, int]:
    """The cell's graph family or named network, and its number of variables."""
    settings = cell.record.settings
    return str(settings.get("graph") or settings["network"]), int(settings["variables"] or 0)


def _name(cell: CellResults) -> str:
    return "{} ({})".format(*_problem(cell))


def _oriented_cells(studies: Studies, kind: str) -> list[CellResults]:
    return [
        cell for name in (_RECOVERY, _LARGE) for cell in studies.cells(name, intervention_kind=kind)
    ]


def _draw_recovery(studies: Studies) -> Figure:
    groups: dict[str, dict[str, CellResults]] = {}
    for cell in _oriented_cells(studies, "soft"):
        graph, _ = _problem(cell)
        groups.setdefault(cell.record.arm or "100 variables", {})[graph] = cell
    return draw_panels(groups, "shd")


def _recovery_claims(studies: Studies) -> Iterator[Claim]:
    checks = []
    soft_cells, hard_cells = _oriented_cells(studies, "soft"), _oriented_cells(studies, "hard")
    for soft, hard in zip(soft_cells, hard_cells, strict=True):
        target = _TARGET_SHD.get(_problem(soft))
        measured = {
            "target": "" if target is None else str(target),
            "SHD of each SCM": shd_list(soft),
            "under hard interventions": shd_list(hard),
            "true edges": format_number(median_of(soft, "true_edges")),
            "median samples to converge": format_number(median_of(soft, "samples_to_converge")),
            "target accuracy": format_number(median_of(soft, "target_accuracy")),
        }
        passed = None if target is None else median_of(soft) <= target
        checks.append(Check(_name(soft), measured | failed_runs(soft, hard), passed))
    yield Claim(
        "`oriented` recovers graphs of up to 100 variables with unknown targets.",
        "the median SHD under soft interventions is within the target",
        checks,
    )


GRAPH_RECOVERY = Reproduction(
    "Recovering graphs with `oriented`",
    {name: {"replicates": 20} for name in (_RECOVERY, _LARGE)},
    _draw_recovery,
    _recovery_claims,
    (
        "Every run sees 4,000 interventional samples for each variable, and 5,000 observational "
        "ones (100,000 for the named networks and for 100 variables). Generated SCMs are neural, "
        "with 10 categories. `oriented` runs with its defaults, which were chosen on other seeds. "
        "Those seeds had the same named networks, since each has only one truth.",
    ),
)


def _adaptation_claims(studies: Studies) -> Iterator[Claim]:
    frozen, *adapting = studies.cells("graph-adaptation")
    checks = []
    for cell in adapting:
        pairs = np.stack([arm.ranked("mean_shd") for arm in (cell, frozen)], axis=1)
        change = bootstrap(lambda rows: float(np.mean(rows[:, 0] - rows[:, 1])), pairs)
        measured = {
            "change in mean SHD": text(change),
            "median samples": text(cell.estimate("samples_to_converge")),
            "at rate 0": text(frozen.estimate("samples_to_converge")),
        }
        measured |= failed_runs(cell, frozen)
        checks.append(Check(cell.label(), measured, bool(change and change.high < 0)))
    yield Claim(
        "Adapting within an episode helps to learn a graph.",
        "the SHD, averaged over the episodes, is lower than at rate 0 on the same SCMs",
        checks,
    )


def _draw_adaptation(studies: Studies) -> Figure:
    lines = by_setting("inner_lr", studies.cells("graph-adaptation"))
    return draw_panels({"": lines}, "shd", "inner lr")


GRAPH_ADAPTATION = Reproduction(
    "Whether adapting helps `oriented`",
    {"graph-adaptation": {"replicates": 400}},
    _draw_adaptation,
    _adaptation_claims,
    ("`er1` with 8 variables, and 500 episodes with T = 32, in batches of 8.",),
)
