"""Figure 1 and the parameter counting of section 2.2 say how fast each model adapts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.series import law_series, position
from metatransfer.analysis.figures.points import error_bars
from metatransfer.analysis.figures.style import COLOURS, GREY, panels
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.laws.fitting.law import law_of
from metatransfer.analysis.papers.claims import Check, Claim, Reproduction, Studies, bootstrap
from metatransfer.analysis.papers.drawing import PANEL_SIZE, by_setting, count_failures, draw_bands
from metatransfer.analysis.stats.estimates import median
from metatransfer.analysis.tables.table import format_entry

_CURVES, _SCALING = "adaptation-curves", "adaptation-scaling"
_CLAIMED_EXPONENTS = {"causal": 1, "anti-causal": 2}
"""Section 2.2 gives each model this exponent of N."""


def _draw(studies: Studies) -> Figure:
    rates = studies.split(_CURVES, "inner_lr")
    titles = [*(f"N = 10, SGD at {rate}" for rate in rates), "each model at its best rate"]
    figure, axes = panels(titles, PANEL_SIZE)
    for panel, cells in zip(axes, rates.values(), strict=False):
        lines = dict(zip(_CLAIMED_EXPONENTS, cells, strict=True))
        draw_bands(panel, lines, cells[0].task.curve("log_likelihood"))
        true_log_likelihood = float(np.median(cells[0].values("true_log_likelihood")))
        panel.axhline(true_log_likelihood, color=GREY, linestyle=":")
        panel.axvspan(10, 30, color=GREY, alpha=0.12, linewidth=0)
        panel.set_xlabel("transfer samples")
        panel.legend(loc="lower right")
    panel = axes[len(rates)]
    for arm, colour in zip(_CLAIMED_EXPONENTS, COLOURS, strict=False):
        cells = studies.cells(_SCALING, arm)
        categories = [position(cell, "categories") for cell in cells]
        sizes, values, lows, highs = error_bars(categories, [cell.headline for cell in cells])
        panel.plot(sizes, values, "o-", color=colour, markersize=4, label=arm)
        panel.vlines(sizes, lows, highs, colour)
        count_failures(panel, {arm: cells})
    panel.set(xlabel="N", ylabel="samples to halve the KL")
    log_scale(panel.xaxis)
    log_scale(panel.yaxis)
    panel.legend()
    return figure


def _read_curves(cell: CellResults) -> pd.DataFrame:
    """Read the test log-likelihoods, with a row for each run and a column for each sample count."""
    rows = cell.results.read("curves", where=pc.field("run_id").isin(list(cell.runs["run_id"])))
    rows = rows.merge(cell.runs[["run_id", "replicate"]])
    curves = rows.pivot(index="replicate", columns="samples", values="log_likelihood")
    curves = curves.reindex(cell.runs["replicate"])
    curves.loc[cell.failed] = -np.inf
    return curves


def _claims(studies: Studies) -> Iterator[Claim]:
    leads, peaks = [], []
    for rate, cells in studies.split(_CURVES, "inner_lr").items():
        causal, anticausal = map(_read_curves, cells)
        gaps = (causal - anticausal).fillna(0)
        samples = causal.columns.to_numpy()
        lead = median(gaps[20])
        peak = bootstrap(lambda rows, at=samples: at[np.median(rows, axis=0).argmax()], gaps)
        condition = f"SGD at {rate}"
        leads.append(Check.of(condition, {"lead, nats": lead}, bool(lead and lead.low > 0), *cells))
        in_range = bool(peak and peak.low <= 30 and peak.high >= 10)
        peaks.append(Check.of(condition, {"samples at the largest lead": peak}, in_range, *cells))
    yield Claim(
        "The causal model adapts faster (Figure 1).",
        "after 20 samples, the interval of its median lead in test log-likelihood is above 0",
        leads,
    )
    yield Claim(
        "Its lead is largest after 10 to 30 samples (Figure 1).",
        "the interval of the place of the largest median lead meets that range",
        peaks,
    )
    checks = []
    for arm, claimed in _CLAIMED_EXPONENTS.items():
        cells = studies.cells(_SCALING, arm)
        [series] = law_series(cells, ("categories",))
        exponent = law_of(series, cells[0].task.headline).exponent
        measured = {
            "exponent": exponent,
            "N": ", ".join(by_setting("categories", cells)),
            "median samples": "; ".join(format_entry(cell.headline) for cell in cells),
            "best rates": ", ".join(cell.tuned("inner_lr") for cell in cells),
        }
        close = bool(exponent and claimed - 0.5 < exponent.low and exponent.high < claimed + 0.5)
        checks.append(Check.of(arm, measured, close, *cells))
    yield Claim(
        "Adapting takes O(N) samples for the causal model and O(N²) for the other (section 2.2).",
        "the interval of the exponent of N, by censored likelihood, is within 0.5 of 1, and of 2",
        checks,
    )


FIGURE_1 = Reproduction(
    "Figure 1 and section 2.2: speed of adaptation",
    {
        _CURVES: {"replicates": 20_000},
        _SCALING: {"replicates": 100, "search.replicates": 16, "episodes": 32},
    },
    _draw,
    _claims,
    (
        "The paper gives no N or rate for Figure 1. We take N = 10 and three rates. The dotted "
        "line is the transfer distribution's own log-likelihood, and the shaded span is 10 to 30 "
        "samples.",
        "The paper does not define having adapted. We count the samples that halve the median, "
        "over interventions, of the KL divergence, which is estimated on 1,000 held-out samples.",
    ),
    basis="the paper's description",
    differences=(
        "We follow the text, and have not matched their notebook of this figure. So a claim that "
        "holds only at some rates is judged on the paper's description.",
    ),
)
