"""Our own claims are about a score for unknown interventions, and scores that do not adapt."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from metatransfer.analysis.papers.claims import (
    Claim,
    Reproduction,
    Studies,
    check_outcome,
    convergence_claim,
)
from metatransfer.analysis.papers.drawing import by_setting, draw_beliefs

_NEARLY_ALL = 0.95


def _draw_shifts(preset: str, studies: Studies) -> Figure:
    groups = {}
    for arm, cells in studies.split(preset, "arm").items():
        dense = [cell for cell in cells if cell.record.settings.get("prior") != "sparse"]
        title = arm if dense == cells else f"{arm}, dense prior"
        groups[title] = by_setting("intervention", dense)
    return draw_beliefs(groups, "intervention")


def _shift_claims(preset: str, where: str, studies: Studies) -> Iterator[Claim]:
    cells = studies.cells(preset)
    intervened = [cell for cell in cells if cell.record.settings["intervention"] != "none"]
    unintervened = studies.cells(preset, intervention="none")
    yield Claim(
        f"`sparse_shift` finds the direction whichever variable is intervened on, {where}.",
        f"at least {_NEARLY_ALL:.0%} of the runs converge",
        [check_outcome(cell, min_share=_NEARLY_ALL) for cell in intervened],
    )
    yield Claim(
        f"With no intervention it stays undecided, {where}.",
        f"at least {_NEARLY_ALL:.0%} of the runs are censored",
        [check_outcome(cell, "censored", _NEARLY_ALL) for cell in unintervened],
    )


def _shift_reproduction(preset: str, where: str, sizes: str) -> Reproduction:
    return Reproduction(
        f"Unknown interventions, {where}",
        {preset: {"replicates": 400}},
        partial(_draw_shifts, preset),
        partial(_shift_claims, preset, where),
        (sizes,),
    )


SPARSE_SHIFT = _shift_reproduction(
    "sparse-shift", "on tables", "300 episodes with T = 10 N (at least 100), and every default."
)
SPARSE_SHIFT_SPLINE = _shift_reproduction(
    "sparse-shift-spline",
    "on splines",
    "300 episodes with T = 400, in batches of 20. The arms with the paper's shifts of up to 1 "
    "intervene on the cause. Such a shift is worth only 0.04 nats a sample on average, so one of "
    "them has T = 2,000, in batches of 50.",
)
SPARSE_SHIFT_GAUSSIAN = _shift_reproduction(
    "sparse-shift-gaussian",
    "on Gaussians",
    "T = 100. There are 300 episodes in batches of 10 at d = 10, and 100 in batches of 25 at d = "
    "100.",
)


def _draw_baselines(studies: Studies) -> Figure:
    groups = {}
    for prior in ("dense", "sparse"):
        for target in ("cause", "effect"):
            cells = studies.cells("baselines", prior=prior, intervention=target)
            groups[f"{prior} prior, {target} intervened on"] = by_setting("method", cells)
    return draw_beliefs(groups)


def _baseline_claims(studies: Studies) -> Iterator[Claim]:
    for method, cells in studies.split("baselines", "method").items():
        checks = [
            replace(check_outcome(cell), condition=cell.label(without=["method"])) for cell in cells
        ]
        statement = f"`{method}` finds the direction under either prior and target."
        yield convergence_claim(statement, checks)


BASELINES = Reproduction(
    "Baselines, and interventions on the effect",
    {"baselines": {"replicates": 1000}},
    _draw_baselines,
    _baseline_claims,
    ("N = 10, T = 20 and 300 episodes. The paper claims only the dense prior and the cause.",),
)
