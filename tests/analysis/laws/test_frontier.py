"""The frontier is held against planted laws, whose best sizes are found by trying a fine grid."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from typer.testing import CliRunner

import metatransfer
from benchmarks.frontier import CASES, Case, equal_costs, grid, judge, uneven_sum, with_attention
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.figures.kind import ReportData
from metatransfer.analysis.figures.kinds.frontier import draw_frontiers
from metatransfer.analysis.figures.layout import Palette
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.analysis.report import sections
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError, InputWarning
from metatransfer.study.cli.app import app
from tests.study.helpers import run

TASK = f"{Path(__file__).parent / 'cases' / 'budgeted.py'}:Budgeted"
EXACT = Case(lambda random: grid(random, 4, 5), 0, uneven_sum)
RUNS = EXACT.simulate(0)
METHODS = ("", "envelope_", "sum_")


def by_quantity(*arguments, **options):
    return metatransfer.frontier(*arguments, **options).set_index("quantity")


@pytest.mark.parametrize("missing", ["flops", "tokens"])
def test_the_exponents_follow_from_the_sum_with_either_the_cost_or_the_data(missing):
    rows = by_quantity(RUNS.drop(columns=missing), "loss", cost="flops", size="parameters")
    data = "data" if missing == "tokens" else "tokens"
    assert list(rows.index) == ["parameters", data, "loss", "loss above its floor"]
    for method in METHODS:
        assert list(rows[f"{method}exponent"][:2]) == pytest.approx([2 / 3, 1 / 3], abs=1e-3)
    assert rows.loc["loss above its floor", "exponent"] == pytest.approx(-1 / 6, abs=1e-3)
    assert f"flops = 6 × parameters × {data} is assumed" in rows.loc["loss", "caveats"][0]


@pytest.mark.parametrize("cost", [with_attention, lambda size, data: 6 * size**0.8 * data])
def test_a_cost_that_is_not_proportional_gives_its_own_best_size(cost):
    case = replace(EXACT, cost=cost)
    runs = case.simulate(0)
    budget = 3 * runs["flops"].max()
    [row] = metatransfer.frontier(runs, budgets=budget).to_dict("records")
    assert [row["parameters"], row["loss"]] == pytest.approx([*case.best(budget)], rel=1e-3)
    assert cost(row["parameters"], row["tokens"]) == pytest.approx(budget)
    assert "'flops' is not proportional" in " ".join(row["caveats"])


def test_a_time_to_start_is_taken_from_the_budget_by_both_methods():
    runs = RUNS.assign(seconds=30 + RUNS["flops"] / 1e18)
    [row] = metatransfer.frontier(runs, cost="seconds", budgets=[10_030]).to_dict("records")
    sizes = [row[f"{method}parameters"] for method in METHODS]
    assert sizes == pytest.approx([EXACT.best(1e22)[0]] * 3, rel=2e-3)


def test_a_score_has_the_frontier_of_its_error():
    runs = RUNS.assign(accuracy=1 - RUNS["loss"] / 10).drop(columns="loss")
    [row] = metatransfer.frontier(runs, "accuracy", budgets=[1e20]).to_dict("records")
    size, loss = EXACT.best(1e20)
    for method in METHODS:
        found = row[f"{method}parameters"], row[f"{method}accuracy"]
        assert found == pytest.approx((size, 1 - loss / 10), rel=2e-3)
    assert row["accuracy_low"] < row["accuracy"] < row["accuracy_high"]


def test_the_best_setting_of_finished_runs_is_taken_in_each_group():
    worse = RUNS.assign(lr=1.0, loss=RUNS["loss"] * RUNS["parameters"] ** 0.05)
    runs = pd.concat([RUNS.assign(lr=0.1), worse]).assign(status="finished", set="all")
    crashed = RUNS.assign(lr=0.5, loss=0.1, status="crashed", set="all")
    runs = pd.concat([runs, crashed, runs[:2].assign(set="few")])
    with pytest.raises(InputError, match="'loss' depends on 'lr'"):
        metatransfer.frontier(runs, by="set")
    with pytest.warns(InputWarning, match=r"\(set = few\).* needs 3 values of 'parameters'"):
        rows = by_quantity(runs, by="set", best_over="lr").loc["parameters"]
    assert list(rows["exponent"]) == pytest.approx([2 / 3, np.nan], abs=1e-3, nan_ok=True)


def test_without_a_bracketed_minimum_only_a_sum_law_that_fits_is_quoted():
    runs = replace(EXACT, design=lambda random: grid(random, 4, 5) * [1e-3, 100]).simulate(0)
    row = by_quantity(runs).loc["parameters"]
    assert row["exponent"] == pytest.approx(2 / 3, abs=0.01) and np.isnan(row["envelope_exponent"])
    assert "rests on the sum law alone" in row["statement"] and row["agree"] is None
    noise = np.random.default_rng(0).lognormal(0, 0.01, len(RUNS))
    with pytest.warns(InputWarning, match="The smallest wins at"):
        rows = metatransfer.frontier(RUNS.assign(loss=noise * RUNS["tokens"] ** -0.1))
    assert rows["exponent"].isna().all()


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (RUNS[:10], {}, "needs 3 values of 'parameters', and the runs have 2"),
        (RUNS[["parameters", "loss"]], {}, "Name a cost or data"),
        (RUNS.rename(columns={"loss": "y"}), {}, "Name the measure"),
        (RUNS, {"cost": "seconds"}, "There is no column 'seconds'"),
        (RUNS, {"budgets": [0]}, "must be numbers above 0"),
        (RUNS.assign(flops=RUNS["flops"] + 1e18), {"budgets": 1e17}, "costs 1e\\+18 to start"),
        (RUNS.assign(flops=RUNS["tokens"]), {}, "'flops' does not grow with both"),
        (RUNS.assign(flops=RUNS["flops"] * np.tile([1, 9], 10)), {}, "does not follow from"),
        (RUNS.assign(parameters=RUNS["flops"], tokens=RUNS["flops"]), {}, "do not vary apart"),
    ],
)
def test_what_determines_no_frontier_is_refused(runs, options, message):
    with pytest.raises(InputError, match=message):
        metatransfer.frontier(runs, **options)


def test_the_intervals_hold_a_planted_frontier():
    found = judge(Case(equal_costs, 0.005, uneven_sum), 0)
    assert (found.pop("refused"), found.pop("disagree")) == (0, 0)
    assert list(found.values()) == [1] * 12


def test_methods_that_disagree_say_so_and_the_interval_spans_both():
    row = by_quantity(CASES["valley, 0.5%"].simulate(0)).loc["parameters"]
    assert not row["agree"] and "disagree" in row["statement"]
    assert row["exponent"] == row["envelope_exponent"] == pytest.approx(0.7, abs=0.03)
    assert row["low"] == min(row["envelope_low"], row["sum_low"])
    assert row["high"] == max(row["envelope_high"], row["sum_high"])
    numbers = re.search(
        r"size is \S+ \[(\S+), (\S+)\], and the sum law's is (\S+)\.", row["statement"]
    )
    low, high, of_law = (float(text.replace(",", "")) for text in numbers.groups())
    assert not low <= of_law <= high


def test_runs_that_diverged_are_left_out_and_named():
    runs = RUNS.assign(loss=RUNS["loss"].mask(RUNS.index.isin([7, 13]), 11.0))
    row = by_quantity(runs).loc["parameters"]
    assert row["exponent"] == pytest.approx(2 / 3, abs=1e-3)
    assert "twice the loss" in row["caveats"][0] and row["caveats"][0].count("tokens =") == 2


def test_noisy_runs_give_a_wide_interval_with_its_cause_and_a_loss_that_stays_finite():
    runs = replace(EXACT, noise=0.1).simulate(0)
    row = by_quantity(runs).loc["parameters"]
    assert row["low"] < 2 / 3 < row["high"] and "says little" in row["statement"]
    [far] = metatransfer.frontier(runs, budgets=1e30).to_dict("records")
    assert far["loss_low"] < EXACT.best(1e30)[1] < far["loss_high"] < 2 * runs["loss"].max()


def test_the_command_prints_and_writes_but_never_over_its_input(tmp_path):
    source, table = tmp_path / "runs.csv", tmp_path / "best.csv"
    RUNS.to_csv(source, index=False)
    command = ["frontier", str(source), "--budget", "1e20,1e22", "--out"]
    result = CliRunner().invoke(app, [*command, str(table)])
    assert "the exponent against flops is 0.666" in result.output
    best = [EXACT.best(budget)[0] for budget in (1e20, 1e22)]
    assert list(pd.read_csv(table)["parameters"]) == pytest.approx(best, rel=1e-3)
    result = CliRunner().invoke(app, [*command[:-1], "--json"])
    assert [row["flops"] for row in json.loads(result.output)] == [1e20, 1e22]
    assert "would replace the input" in CliRunner().invoke(app, [*command, str(source)]).output


@pytest.mark.slow
def test_a_folder_has_a_frontier_and_a_figure_for_each_group(tmp_path, without_child, monkeypatch):
    sweep = {"width": [4, 8, 16, 32], "examples": [100, 400, 1600], "offset": [1.0, 2.0]}
    study = {"replicates": 3, "settings": {"task": TASK}, "sweep": sweep}
    folder = run(study, tmp_path / "out").folder
    rows = by_quantity(folder).loc["parameters"]
    assert list(rows["offset"]) == [1, 2]
    assert list(rows["exponent"]) == pytest.approx([0.6, 0.6], abs=0.02)
    cells = cells_of(Results(Folder(folder)))
    [drawn] = draw_frontiers(ReportData(TaskLaws(cells, [cells[0].task.headline]), Palette(cells)))
    assert [panel.get_title() for panel in drawn.figure.axes[::2]] == ["offset = 1", "offset = 2"]
    monkeypatch.setattr(sections, "KINDS", [])
    opening = metatransfer.report(folder).read_text().partition('class="fold"')[0]
    stated = re.findall(
        r"best loss \(offset = (\d)\) at flops.*?against flops is ([\d.]+)", opening
    )
    assert {k: float(x) for k, x in stated} == pytest.approx({"1": 0.6, "2": 0.6}, abs=0.02)
    panel = metatransfer.plot(folder, "frontier", where={"offset": 1})
    pyplot.close()
    [(sizes, losses)] = (x.get_data() for x in panel.lines if x.get_label() == "frontier")
    data = (0.6 * 30 / (0.4 * 8) * sizes**0.4) ** (1 / 0.6)
    assert losses == pytest.approx(1 + 8 / sizes**0.4 + 30 / data**0.6, rel=0.02)
