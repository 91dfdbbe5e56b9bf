"""Each claim's verdict follows results that are planted for it and against it. Nothing is run."""

import math
import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import ndtri

from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.papers.claims import NOT_TESTED, Check, Claim, Studies, bootstrap
from metatransfer.analysis.papers.invariance import _PUBLISHED_ERRORS
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.study.commands.reproduce import CATALOGUE
from metatransfer.study.config.load import load_study
from metatransfer.study.planning.manifest import plan_study

SCMS = 20
REPLICATES = np.arange(SCMS)
NOISE = ndtri((REPLICATES + 0.5) / SCMS)
"""Normal quantiles take the place of draws, so that no verdict rests on luck."""
SAMPLES = np.array([0, 10, 20, 30, 100, 400])
PLANTED = []
"""Each entry has a reproduction, a pattern for some of its claims, and their planting function."""


@cache
def manifest_of(preset):
    return plan_study(load_study(preset, {"replicates": SCMS})).manifest


class PlantedResults(Results):
    """A preset's results, in which `plant(cell)` gives the columns of each cell's runs.

    The `cell` is its settings and its `arm`. The column `curves` holds [runs, `SAMPLES`].
    """

    def __init__(self, folder, preset, plant):
        super().__init__(Folder(folder), manifest_of(preset))
        runs, curves = [], []
        for record in self.manifest.cells:
            run_ids = [f"{record.cell_id}-{replicate}" for replicate in REPLICATES]
            columns = {"cell_id": record.cell_id, "run_id": run_ids, "replicate": REPLICATES}
            columns |= {"episode_length": 1000} | record.settings  # A search may have left it out.
            columns |= {"status": "done"} | plant(record.settings | {"arm": record.arm})
            if (values := columns.pop("curves", None)) is not None:
                rows = {"run_id": np.repeat(run_ids, len(SAMPLES)), "log_likelihood": values.flat}
                curves.append(pd.DataFrame(rows | {"samples": np.tile(SAMPLES, SCMS)}))
            runs.append(pd.DataFrame(columns))
        self._planted = {"runs": runs, "curves": curves}

    def arrow(self, table, columns=None, where=None):
        if not self._planted.get(table):
            return super().arrow(table, columns, where)
        rows = pa.Table.from_pandas(pd.concat(self._planted[table]).reindex(columns=columns))
        return rows if where is None else rows.filter(where)


def claims_of(folder, name, plant):
    presets = CATALOGUE[name].presets
    cells = {preset: cells_of(PlantedResults(folder, preset, plant)) for preset in presets}
    return list(CATALOGUE[name].claims(Studies(cells)))


def plants(pattern, *names):
    def register(function):
        PLANTED.extend((name, pattern, function) for name in names)
        return function

    return register


def first(count, status="converged", others="censored"):
    return {"status": np.where(count > REPLICATES, status, others)}


def times(centre, measure="samples_to_converge"):
    return {"status": "converged", measure: np.round(centre * np.exp(0.1 * NOISE))}


@plants("", "figure-1")
def adaptation(cell, holds):
    is_causal = cell["method"] == "causal"
    lead = np.array([0, 2, 3, 2, 1, 0.5] if holds else [0, 0, 0, 0, 1, 2])
    curves = is_causal * (lead + 0.1 * NOISE[:, None])
    exponent = 1 if is_causal == holds else 2
    return {"curves": curves} | times(cell["categories"] ** exponent * 5, "samples_to_adapt")


@plants("belief converges", "figure-2", "figure-d2", "figure-d3")
@plants("", "baselines")
def convergence(cell, holds):
    is_control = bool(re.search("frozen|rate 3", cell["arm"] or ""))
    return first(18 if holds != is_control else 10)


@plants("larger N", "figure-2")
def faster_when_larger(cell, holds):
    return times(500 if holds and cell["categories"] == 100 else 1000)


@plants("", "figure-d2-authors")
def authors_rule(cell, holds):
    passes = holds == (cell["mixture"] == "losses" and cell["arm"] != "frozen")
    if cell["arm"] == "no intervention":
        return first(1 if passes else 3, "wrong")
    return first(18 if passes else 10)


@plants("rival at a rate", "figure-d3")
def gains(cell, holds):
    """At the causal model's best rate it always leads. The rival has a best rate of its own."""
    rate = cell.get("inner_lr")
    rival = (1 if holds else 3) if rate == 1e-6 else -1
    return {"mean_gain": 2 * (rate == 1e-4) + 0.1 * NOISE, "mean_rival_gain": rival}


@plants("", "figure-b1")
def gaps(cell, holds):
    return {"peak_gap": holds + 0.1 * NOISE, "absolute_gap": 0.005 if holds else 0.02}


@plants("", "proposition-3")
def resting_points(cell, holds):
    return {"resting_belief": np.where((18 if holds else 17) > REPLICATES, REPLICATES % 2, 0.98)}


@plants("", "figure-4", "figure-4-authors")
def successes(cell, holds):
    return {"success": (18 if holds != (cell.get("inner_lr") == 0) else 4) > REPLICATES}


@plants("", "appendix-e", "slides-2", "slides-3", "slides-4")
def exact_recovery(cell, holds):
    is_control = cell["method"] == "oriented"
    return {"shd": ((11 if holds != is_control else 9) <= REPLICATES).astype(int)}


@plants("", "enco")
def enco(cell, holds):
    return {"shd": (2 if holds else 12) + (cell["method"] == "oriented") * (1 if holds else 2)}


@plants("", "graph-recovery")
def recovery(cell, holds):
    allowed = {25: 1, 100: 5}.get(cell["variables"], 0)
    return {"shd": allowed + (holds != (cell["intervention_kind"] == "soft"))}


@plants("", "graph-adaptation")
def adapting(cell, holds):
    """The SCMs differ by far more than adapting gains, so only a paired comparison shows it."""
    return {"mean_shd": 30 + 10 * NOISE + (cell["inner_lr"] > 0) * (0.1 * NOISE - 0.2 * holds)}


@plants("", "sparse-shift", "sparse-shift-spline", "sparse-shift-gaussian")
def sparse_shift(cell, holds):
    wanted = "censored" if cell["intervention"] == "none" else "converged"
    return first(19 if holds else 10, wanted, "wrong")


@plants("", "table-1", "table-1-authors", "table-2", "table-2-scale-free")
def observational(cell, holds):
    is_control = cell["graph"] in ("sf1", "sf4")
    return {"shd": 2 if holds != is_control else 1000, "sid": 5, "sid_best": 3}


@plants("", "notears-weights")
def weights(cell, holds):
    return {"shd": 4 if holds else 5, "true_edges": 40}


@plants("published ones", "irm-linear")
def published_errors(cell, holds):
    errors = _PUBLISHED_ERRORS[cell["confounded"], cell["noise"]].get(cell["arm"], (9, 9))
    return {"causal_error": 1.2 * errors[0], "noncausal_error": errors[1] + (not holds)}


@plants("less weight", "irm-linear")
def less_weight(cell, holds):
    error = np.exp(NOISE) * (0.9 if holds and cell["arm"] == "IRM" else 1)
    return {"causal_error": 1, "noncausal_error": error}


@plants("", "colored-mnist", "colored-mnist-redrawn")
def accuracies(cell, holds):
    passing, failing = (0.45, 0.5) if cell["method"] == "erm" else (0.62, 0.58)
    return {"train_accuracy": 0.7, "test_accuracy": (passing if holds else failing) + 0.01 * NOISE}


@plants("", "colored-mnist-authors")
def published_accuracies(cell, holds):
    published = {"erm": 0.171, "irm": 0.669, "v_rex": 0.687}[cell["method"]]
    return {"train_accuracy": 0.7, "test_accuracy": published + (0.04 if holds else 0.06)}


@plants("", "separating-sets")
def separation(cell, holds):
    """Where the separating set abstains, its risk points the other way."""
    abstained = (REPLICATES < 5) & (cell["method"] == "separating_set")
    factor = 0.9 if holds and cell["method"] == "separating_set" else 1
    risk = np.where(abstained, 100 * holds, factor * np.exp(NOISE))
    return dict.fromkeys(["test_risk", "transfer_bias", "information_bias"], risk) | {
        "abstained": abstained
    }


@pytest.mark.parametrize("holds", [True, False])
@pytest.mark.parametrize(
    ("name", "pattern", "plant"), PLANTED, ids=[f"{name}-{f.__name__}" for name, _, f in PLANTED]
)
def test_a_verdict_follows_the_planted_results(tmp_path, name, pattern, plant, holds):
    claims = claims_of(tmp_path, name, lambda cell: plant(cell, holds))
    judged = [claim for claim in claims if pattern in claim.statement]
    assert judged
    for claim in judged:
        refuted = NOT_TESTED if "honestly" in claim.statement else "does not hold"
        assert claim.verdict == ("holds" if holds else refuted), claim
    patterns = [pattern for other, pattern, _ in PLANTED if other == name]
    assert all(any(pattern in claim.statement for pattern in patterns) for claim in claims)


def test_every_reproduction_with_claims_has_planted_results():
    assert {name for name, _, _ in PLANTED} == set(CATALOGUE) - {"figure-d1"}


@pytest.mark.parametrize(
    ("name", "plant"),
    [("figure-b1", gaps), ("slides-2", exact_recovery), ("enco", enco), ("table-1", observational)],
)
def test_runs_without_a_result_count_against_a_claim(tmp_path, name, plant):
    failed = first(11, "failed", "done")
    for claim in claims_of(tmp_path, name, lambda cell: plant(cell, True) | failed):
        assert claim.verdict == "does not hold"
        assert all(" failed" in check.measured["no result"] for check in claim.checks)


def test_a_clear_majority_short_of_the_criterion_is_told_from_a_failure(tmp_path):
    def plant(cell):
        return first(17 if (cell["prior"], cell["intervention"]) == ("dense", "cause") else 14)

    assert {claim.verdict for claim in claims_of(tmp_path, "baselines", plant)} == {
        "holds only when the SCM suits it: 85% with prior = dense, intervention = cause"
    }


@pytest.mark.parametrize(
    ("passed", "verdict"),
    [
        ((True, True, None), "holds"),
        ((True, False, True), "holds only when: a; c"),
        ((True, False, True, True, True, True), "holds except when: b"),
        ((False, None, False), "does not hold"),
    ],
)
def test_a_verdict_names_the_conditions_that_decide_it(passed, verdict):
    checks = [Check(name, {}, ok) for name, ok in zip("abcdef", passed, strict=False)]
    assert Claim("", "", checks).verdict == verdict


def test_the_bootstrap_gives_the_normal_interval_of_a_difference_of_means():
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    estimate = bootstrap(lambda x, y: x.mean() - y.mean(), a, b)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * math.sqrt(2 / 400), rel=0.1)
    assert estimate.low < estimate.value == a.mean() - b.mean() < estimate.high
    assert bootstrap(np.median, [1, math.inf, math.inf]) is None
    assert bootstrap(np.median, [1, 2, 3, math.inf, math.inf]).high == math.inf
