"""Figures 2 and B.1, and Proposition 3, are about the direction between two discrete variables."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.figures.style import panels
from metatransfer.analysis.papers.claims import (
    REQUIRED_SHARE,
    Check,
    Claim,
    Reproduction,
    Studies,
    bootstrap,
    check_outcome,
    convergence_claim,
)
from metatransfer.analysis.papers.drawing import PANEL_SIZE, by_setting, draw_bands, draw_beliefs
from metatransfer.analysis.stats.estimates import median, share

_TABULAR, _MLP = "direction-tabular", "direction-mlp"
_IDENTIFIABILITY, _FIXED_POINT = "identifiability", "resting-point"


def _draw_figure_2(studies: Studies) -> Figure:
    groups = {
        f"{cpd}, {arm}": by_setting("categories", studies.cells(preset, arm))
        for arm in ("paper's text", "authors' code")
        for cpd, preset in (("tabular", _TABULAR), ("MLP", _MLP))
    }
    return draw_beliefs(groups, "N")


def _larger_is_faster(arm: str, small: CellResults, large: CellResults) -> Check:
    name = "samples_to_converge"
    ratio = bootstrap(
        lambda a, b: np.median(b) / np.median(a), small.values(name), large.values(name)
    )
    measured = {
        "median samples, N = 10": small.estimate(name),
        "N = 100": large.estimate(name),
        "ratio": ratio,
    }
    return Check.of(arm, measured, bool(ratio and ratio.high < 1), small, large)


def _belief_claims(studies: Studies) -> Iterator[Claim]:
    tabular = studies.cells(_TABULAR)
    yield convergence_claim(
        "With tabular CPDs the belief converges to the true direction (Figure 2, left).",
        (check_outcome(cell, control=cell.record.arm == "rate 3") for cell in tabular),
    )
    yield Claim(
        "It converges faster for larger N (section 3.3).",
        "the interval of the ratio of median samples, N = 100 to N = 10, is below 1",
        [_larger_is_faster(arm, *cells) for arm, cells in studies.split(_TABULAR, "arm").items()],
    )
    yield convergence_claim(
        "With MLP CPDs the belief converges to the true direction (Figure 2, right).",
        (
            check_outcome(cell, control="frozen" in str(cell.record.arm))
            for cell in studies.cells(_MLP)
        ),
    )


FIGURE_2 = Reproduction(
    "Figure 2: discrete variables",
    {
        _TABULAR: {"replicates": 1000, "search.replicates": 64, "search.repeats": 5},
        _MLP: {"replicates": 100, "search.replicates": 16, "search.trials": 96},
    },
    _draw_figure_2,
    _belief_claims,
    (
        "The text gives T = 20 and one sample a step, but no rates and no size of the training "
        "set. We use SGD at 0.1 on the models, SGD at 1 on γ, and the exact training "
        "distribution.",
        "The tabular notebook takes two batches of 10 and RMSprop at 0.01 on γ. It mixes the "
        "hypotheses batch by batch, which is the same as equation 5 here, since the first batch "
        "gives Δ = 0.",
        "The text leaves the MLPs' biases open. For its arm and the tuned one we draw each like "
        "the weights of its layer: with zero biases, an intervention on the cause would change "
        "nothing. Those learners are pretrained by 1,000 steps of full-batch Adam on the exact "
        "joint.",
        "The MLPs' arm `authors' code` follows `run_mlp.py` of their first repository. Its "
        "networks have leaky ReLU, biases within ±1, and weights whose variance is 2 over a "
        "layer's outputs. An intervention redraws the cause's output weights, with biases within "
        "±0.1. Pretraining is 1,000 Adam steps at 0.001 on batches of 256. T is 10, the rate "
        "comes to 0.005, and γ follows Adam at 0.1 for 1,000 episodes. The frozen control does "
        "not adapt.",
    ),
    basis="their code and description",
    differences=(
        "In the two arms called `authors' code` we know of none, but for the random numbers and "
        "the rounding. The other arms follow the text.",
        "`run_mlp.py` runs one seed, at N = 10 by default. We judge the claim on many SCMs, and "
        "in each the cause is either of the two variables.",
    ),
)


def _draw_gaps(studies: Studies) -> Figure:
    figure, axes = panels(["training data", "test data"], PANEL_SIZE)
    cells = studies.cells(_IDENTIFIABILITY)
    for panel, name in zip(axes, ("train_gap", "test_gap"), strict=True):
        draw_bands(panel, by_setting("categories", cells), cells[0].task.curve(name), "N")
        panel.set_ylabel("true minus reversed model (nats)")
    axes[1].sharey(axes[0])
    return figure


def _gap_claims(studies: Studies) -> Iterator[Claim]:
    early, late = [], []
    for cell in studies.cells(_IDENTIFIABILITY):
        peak = median(np.where(cell.failed, -np.inf, cell.column("peak_gap")))
        final = cell.estimate("absolute_gap")
        is_faster, is_alike = bool(peak and peak.low > 0), bool(final and final.high < 0.01)
        early.append(Check.of(cell.label(), {"largest gap": peak}, is_faster, cell))
        late.append(Check.of(cell.label(), {"final gap": final}, is_alike, cell))
    yield Claim(
        "The causal model fits observational data faster (Figure B.1).",
        "the interval of the median of each run's largest test gap, in nats a sample, is above 0",
        early,
    )
    yield Claim(
        "Once trained, the two models fit alike, on test data too (Figure B.1).",
        "the interval of the median absolute test gap is below 0.01 nats a sample",
        late,
    )


FIGURE_B1 = Reproduction(
    "Figure B.1: observational data do not tell the direction",
    {_IDENTIFIABILITY: {"replicates": 100}},
    _draw_gaps,
    _gap_claims,
    (
        "The paper gives only SGD and 100 runs. We start from uniform tables, and take 20,000 "
        "steps at rate 2 on batches of 100, with 100,000 training and 100,000 test samples.",
    ),
    basis="the paper's description",
)


def _fixed_point_claims(studies: Studies) -> Iterator[Claim]:
    checks = []
    for cell in studies.cells(_FIXED_POINT):
        beliefs = cell.values("resting_belief")
        extreme = share(np.isfinite(beliefs) & (abs(beliefs - 0.5) > 0.49))
        measured = {
            "share resting at 0 or 1": extreme,
            "median resting point": cell.estimate("resting_belief"),
            "median final belief": cell.estimate("final_belief"),
        }
        passed = bool(extreme and extreme.value >= REQUIRED_SHARE)
        checks.append(Check.of(cell.label(), measured, passed, cell))
    yield Claim(
        "Under a decreasing rate, the belief goes to 0 or 1 (Proposition 3).",
        f"on at least {REQUIRED_SHARE:.0%} of the SCMs, the resting point is within 0.01 of 0 or 1",
        checks,
    )


def _draw_fixed_points(studies: Studies) -> Figure:
    return draw_beliefs({"": {cell.label(): cell for cell in studies.cells(_FIXED_POINT)}})


PROPOSITION_3 = Reproduction(
    "Proposition 3: where the belief comes to rest",
    {_FIXED_POINT: {"replicates": 200, "episodes": 1_000_000, "trace_every": 1000}},
    _draw_fixed_points,
    _fixed_point_claims,
    (
        "The proposition asks for an appropriately decreasing rate. Ours is 2 / k^0.6 at episode "
        "k, for 50,000 episodes.",
        "It is a claim about all settings, so one counter-example refutes it. Its proof takes "
        "each model's likelihood to be at most the mixture's, which is false for the better "
        "model. When the means of exp(Δ) and exp(−Δ) both exceed 1, the regret is least strictly "
        "inside (0, 1).",
    ),
    basis="the paper's description",
    differences=("A proposition has no code, so the verdict is about the paper's statement.",),
)
