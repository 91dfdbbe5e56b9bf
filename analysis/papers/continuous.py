"""Figures D.2 and D.3 find the direction between two continuous variables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import label_of
from metatransfer.analysis.papers.claims import (
    REQUIRED_SHARE,
    Check,
    Claim,
    Reproduction,
    Studies,
    check_outcome,
    convergence_claim,
)
from metatransfer.analysis.papers.drawing import by_setting, draw_beliefs
from metatransfer.analysis.stats.estimates import median, share
from metatransfer.analysis.tables.table import format_entry

_SPLINE, _AUTHORS, _GAUSSIAN = "direction-spline", "direction-spline-authors", "direction-gaussian"
_THEIRS = ("adapting", "losses")


def _draw_splines(studies: Studies) -> Figure:
    groups = {
        arm: {label_of(cell, cell.record.swept): cell for cell in cells}
        for arm, cells in studies.split(_SPLINE, "arm").items()
    }
    return draw_beliefs(groups)


def _spline_claims(studies: Studies) -> Iterator[Claim]:
    cells = studies.cells(_SPLINE)
    checks = [check_outcome(cell, control=cell.record.arm == "frozen") for cell in cells]
    yield convergence_claim(
        "With MDNs on the spline SCM the belief converges to the true direction (Figure D.2).",
        checks,
    )


def _draw_authors(studies: Studies) -> Figure:
    arms = studies.split(_AUTHORS, "arm")
    return draw_beliefs({arm: by_setting("mixture", arms[arm]) for arm in arms}, "mixture")


def _authors_claims(studies: Studies) -> Iterator[Claim]:
    checks = [
        check_outcome(cell, control=(cell.record.arm, cell.record.settings["mixture"]) != _THEIRS)
        for cell in studies.cells(_AUTHORS)
        if cell.record.arm != "no intervention"
    ]
    yield convergence_claim("It converges there with the authors' settings (Figure D.2).", checks)
    checks = []
    for cell in studies.cells(_AUTHORS, "no intervention"):
        decided = share(cell.ended("converged", "wrong") | cell.failed)
        measured = {"share decided": decided, "wrong": cell.outcomes["wrong"]}
        is_theirs = cell.record.settings["mixture"] == "losses"
        is_rare = bool(decided and decided.value <= 1 - REQUIRED_SHARE)
        checks.append(Check.of(cell.label(), measured, is_rare if is_theirs else None, cell))
    yield Claim(
        "With the authors' settings, the belief stays undecided if nothing is intervened on.",
        "at most 10% of the runs decide. The paper does not claim this; it is the control of its "
        "Figure D.2",
        checks,
    )


FIGURE_D2 = Reproduction(
    "Figure D.2: multimodal variables",
    {_SPLINE: {"replicates": 100, "search.trials": 160, "search.replicates": 16}},
    _draw_splines,
    _spline_claims,
    (
        "The text gives a quadratic spline through 8 knots and shifts within ±1, but no T, rate "
        "or activation. We use T = 20, SGD at 0.01, tanh, and SGD at 1 on γ. Its count of 2,110 "
        "parameters implies two hidden layers, while its authors' code has one.",
        "Pretraining uses 10,000 samples: 100 rounds of EM for the marginals, and 1,500 Adam "
        "steps on batches of 256 for the conditionals. The two fitted models are not the same "
        "distribution, so the frozen controls show how much evidence there is without adapting.",
    ),
    basis="the paper's description",
    differences=(
        "This follows the text, with the choices below. [The next](#figure-d2-authors) follows "
        "their notebook.",
    ),
)
FIGURE_D2_AUTHORS = Reproduction(
    "Figure D.2 with the authors' settings",
    {_AUTHORS: {"replicates": 100, "episodes": 500}},
    _draw_authors,
    _authors_claims,
    (
        "Their notebook has a cubic spline through 10 knots, shifts within ±4 and one hidden "
        "layer. The conditionals take 10 Adam steps at 0.001 on the same 1,000 samples, the "
        "marginals are refitted to those by EM, and γ follows Adam at 0.1.",
        "It scores a step by the mean over the batch, which divides the paper's Δ by 1,000.",
        "It mixes the exponentials of the losses, where equation 5 mixes those of the "
        "log-likelihoods. So γ steps by σ(γ) − σ(γ − Δ), and not by σ(γ + Δ) − σ(γ). The two "
        "agree only for a small Δ, and here it is about 2. `mixture: losses` is their rule. It "
        "drives γ away from 0 on evidence of either sign, which makes the belief converge more "
        "often, and also lets it decide on noise. When Δ is drawn from a normal with mean 0 and "
        "standard deviation 2 for 500 episodes, their rule decides in 400 of 400 runs, and "
        "equation 5 in none.",
        "With no intervention Δ is not noise: it favours the reversed model on every SCM, which "
        "misleads both rules. That depends on how well the two models were pretrained, and our "
        "pretraining is not quite theirs.",
        "The encoder's notebook has the same rule. Their tabular code and `run_mlp.py` follow "
        "equation 5.",
    ),
    basis="their code",
    differences=(
        "Their notebook runs once, for 500 episodes. We run the first 200, and all with `--full`.",
        "Our pretraining cycles over 10,000 samples in batches of 256, at a rate that decays with "
        "their 0.001 as its mean. Theirs draws 1,000 new samples for each of its 3,000 steps.",
        "They fit each episode's marginals afresh. Our EM starts from the pretrained ones.",
    ),
)


def _draw_gaussians(studies: Studies) -> Figure:
    lines = by_setting("inner_lr", studies.cells(_GAUSSIAN, "fixed rate"))
    lines["tuned"] = studies.cell(_GAUSSIAN, "all tuned")
    return draw_beliefs({"d = 100": lines}, "rate")


def _compare_gains(coupling: str, cells: Sequence[CellResults]) -> Check:
    """Compare the models, each at the one learning rate at which its median gain is highest."""
    rates = [cell.record.settings["inner_lr"] for cell in cells]
    best_gains, measured = [], {}
    for model, column in (("causal", "mean_gain"), ("anti-causal", "mean_rival_gain")):
        by_rate = [np.where(cell.failed, np.nan, cell.column(column)) for cell in cells]
        gains = pd.DataFrame(by_rate, rates).T.sort_index(axis=1).fillna(-np.inf)
        rate = gains.median().idxmax()
        best_gains.append(gains[rate])
        measured[f"{model} gain"] = f"{format_entry(median(gains[rate]))} at {format_entry(rate)}"
    causal, anticausal = best_gains
    lead = median((causal - anticausal).fillna(0))
    passed = bool(lead and lead.low > 0 and anticausal.median() > 0)
    return Check.of(f"coupling = {coupling}", measured | {"lead": lead}, passed, *cells)


def _gaussian_claims(studies: Studies) -> Iterator[Claim]:
    checks = []
    for cell in studies.cells(_GAUSSIAN, "fixed rate") + studies.cells(_GAUSSIAN, "all tuned"):
        check = check_outcome(cell)
        gains = [format_entry(cell.estimate(name)) for name in ("mean_gain", "mean_rival_gain")]
        measured = {**check.measured, "causal; anti-causal gain": "; ".join(gains)}
        checks.append(replace(check, measured=measured))
    yield convergence_claim(
        "With linear Gaussians the belief converges to the true direction (Figure D.3).", checks
    )
    couplings = studies.split(_GAUSSIAN, "coupling", "gains")
    yield Claim(
        "There the causal model adapts faster, even with its rival at a rate that suits it.",
        "with each model at its own best SGD rate, the rival's median gain (online minus frozen "
        "log-likelihood, in nats an episode) is positive, and the interval of the causal model's "
        "median lead is above 0",
        [_compare_gains(coupling, cells) for coupling, cells in couplings.items()],
    )


FIGURE_D3 = Reproduction(
    "Figure D.3: linear Gaussian variables",
    {_GAUSSIAN: {"replicates": 100, "search.trials": 64, "search.replicates": 8}},
    _draw_gaussians,
    _gaussian_claims,
    (
        "The paper gives no T or rate. We use T = 20 and SGD, on the Cholesky factors themselves.",
        "A search for fast convergence may pick a rate that harms both models, and the rival "
        "more. Negative gains show that, and the second claim rules it out.",
        "It gives no parameters for its priors. Means and offsets are standard normal. Covariances "
        "are inverse Wishart with 2d + 2 degrees of freedom and mean I. Weights have variance 1/d, "
        "or 1 with `coupling: 10`.",
    ),
    basis="the paper's description",
    differences=(
        "Their repository has a Gaussian module and a sampler, against which our likelihoods are "
        "tested, but no script or notebook for this figure. So the verdict is about the paper's "
        "description.",
    ),
)
