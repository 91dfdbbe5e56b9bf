"""Who is named a winner: seldom by chance, and never for a speed that errors have bought."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import metatransfer
from benchmarks.winners import LANDSCAPES, Design, count_wins, has_two_optima, simulate
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.comparisons import Comparison
from metatransfer.analysis.cells.groups import Contests
from metatransfer.analysis.cells.verdicts import judge
from metatransfer.analysis.report.findings.answer import answer, rivals_errors
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.sign_flips import critical_value, standardise
from metatransfer.analysis.tables.contests import head_to_head
from metatransfer.analysis.tables.summary import Summary
from tests.study.helpers import finished_cells
from tests.study.search.helpers import toy


def verdicts_of(cells):
    return judge([Contests(cells, cells[0].task.headline)])[0]


def simulated(design, seed=0):
    return verdicts_of(cells_of(*simulate(design, seed)))


def family_of(scores):
    blocks = [standardise(row, np.arange(len(row))) for row in scores]
    return [(abs(each.sum()), each) for each in blocks]


def test_the_critical_value_agrees_with_a_literal_step_down_over_all_flips():
    random, counts = np.random.default_rng(0), set()
    flips = np.array(list(product([1, -1], repeat=8)))
    for _ in range(30):
        scores = random.standard_normal((5, 8)) + random.uniform(0, 3, (5, 1))
        t = [np.abs((flips * row).mean(axis=1) / (flips * row).std(axis=1)) for row in scores]
        left = sorted(range(5), key=lambda test: t[test][0])
        while left and np.mean(np.max([t[n] for n in left], 0) >= t[left[-1]][0] - 1e-9) <= 0.05:
            left.pop()
        critical = critical_value(tests := family_of(scores), 0.05)
        assert {n for n, (size, _) in enumerate(tests) if size <= critical} == set(left)
        counts.add(len(left))
    assert len(counts) > 3


@pytest.mark.parametrize("replicates", [6, 12])
def test_a_family_of_tests_keeps_its_level(replicates):
    studies = np.random.default_rng(0).standard_cauchy((400, 10, replicates))
    families = map(family_of, studies)
    false = [max(size for size, _ in tests) > critical_value(tests, 0.05) for tests in families]
    assert 0.01 < np.mean(false) < 0.07


@pytest.mark.parametrize("design", [Design(16, 6), Design(16, 3, searches=2, luck=0.5)])
def test_twins_seldom_have_a_winner(design):
    judged = [simulated(design, seed) for seed in range(12)]
    assert not any(each.winners or each.overall for each in judged)


def test_a_larger_budget_is_no_win():
    """The runs that pass one arm's budget count alike in both arms."""
    cells = cells_of(*simulate(Design(200, 1), 0))
    times = cells[1].column("steps")
    is_cut = times > 1.1
    status = np.where(is_cut, OUTCOMES.index("censored"), OUTCOMES.index("converged"))
    cut = {"steps": np.where(is_cut, np.nan, times), "status": status, "budget": np.full(200, 1.1)}
    steps = cells[0].task.headline
    twin = replace(cells[0], changed={"steps": times[::-1]})  # It has the same pairs, swapped.
    scores = Comparison(twin, replace(cells[1], changed=cut), steps).scores
    assert scores.any() and scores == pytest.approx(-scores[::-1])


def test_six_replicates_show_a_large_gap_at_every_size_and_five_say_that_they_cannot():
    assert count_wins(Design(6, gap=10), 0) == (True, 10)
    verdicts = simulated(Design(5, 2, gap=10))
    assert "That is no tie: a test needs 6 replicates, and has 5." in answer(verdicts, {})[0]
    assert {row["verdict"] for row in head_to_head(verdicts).rows} == {"too few pairs"}


def test_a_small_gap_is_found_over_all_sizes_together():
    [sentence, *_] = answer(simulated(Design(16, 40, gap=1.1)), {})
    assert sentence.startswith("“arm 0” is clearly quicker over the 40 settings of size together")


def test_where_does_not_make_a_win_easier():
    studies = simulate(Design(gap=1.15), 0)
    whole = Summary(studies, {}).text("markdown").splitlines()[2:12]
    parts = [Summary(studies, {}, where={"size": 2**n}).text("markdown") for n in range(10)]
    assert ["**" in part for part in parts] == ["**" in row for row in whole]
    assert 0 < sum("**" in row for row in whole) < 10


@pytest.mark.parametrize("sizes", [1, 3])
def test_a_rival_that_is_fast_and_wrong_does_not_win(sizes):
    design = Design(sizes=sizes, gap=3, wrong=0.15)
    assert count_wins(replace(design, wrong=0), 0) == (True, sizes)
    assert count_wins(design, 0) == (False, 0)
    verdicts, studies = simulated(design), simulate(design, 0)
    text, wrong = answer(verdicts, {})[0], (studies[0].runs["status"] == "wrong").sum()
    assert "clearly errs more often, so it does not win" in text and "quicker" not in text
    assert rivals_errors(verdicts) == [
        f"“arm {arm}” ended wrong in {count} of {64 * sizes} runs."
        for arm, count in enumerate([wrong, 0])
    ]
    assert " of 64 wrong) |" in Summary(studies, {}).text("markdown")


def test_false_decisions_under_controls_are_told_and_take_a_win_away(tmp_path):
    settings = {"categories": 10, "episodes": 10, "method": "certified", "trace_every": 0}
    arms = [
        {"name": name, "controls": True, "settings": {"episode_length": 300, "threshold": level}}
        for name, level in (("bold", 0.9), ("wary", 0.9999))
    ]
    bold, wary = finished_cells({"replicates": 12, "settings": settings, "arms": arms}, tmp_path)
    verdicts = verdicts_of([bold, replace(wary, controls={})])
    assert answer(verdicts, {})[0].startswith("“bold” is quicker")
    controlled, other = rivals_errors(verdicts)
    told = "0 of 12 runs, with a guaranteed rate if one variable causes the other."
    assert f"{told} Under the controls, up to " in controlled
    assert other.endswith(f"{told} It had no controls.")
    decided = {"status": np.full(12, OUTCOMES.index("converged"))}
    rash = {"no intervention": replace(bold.controls["no intervention"], changed=decided)}
    assert verdicts_of([bold, wary]).winners
    assert not verdicts_of([replace(bold, controls=rash), wary]).winners


@pytest.mark.parametrize(("shd", "is_bold"), [(0, True), (9, False)])
def test_seconds_are_not_bold_for_a_worse_graph(tmp_path, shd, is_bold):
    runs = pd.DataFrame(
        {"method": name, "seed": seed, "shd": errors + seed % 2, "seconds": seconds + seed}
        for name, errors, seconds in (("quick", shd, 1.0), ("slow", 0, 50.0))
        for seed in range(8)
    )
    metatransfer.summary(runs, ["shd", "seconds"], out=tmp_path / "table.md")
    quick = (tmp_path / "table.md").read_text().splitlines()[2]
    assert ("**" in quick) == is_bold


@pytest.mark.usefixtures("without_child")
def test_the_luck_of_a_single_search_is_no_win(tmp_path):
    """Without noise, the luckier of two searches is ahead on every replicate."""
    arms = [{"name": f"twin {size}", "settings": {"size": size}} for size in (1, 2)]
    arms.append({"name": "worse", "settings": {"shape": "well"}})
    study = toy(fresh=8, sampler="random", trials=24, race=False, repeats=1) | {"arms": arms}
    study["search"]["space"] = {name: {"low": 0.0, "high": 0.6} for name in "xy"}
    first, second, worse = finished_cells(study, tmp_path, debug=True)
    assert first.headline.value != second.headline.value
    assert "luck of the searches" in answer(verdicts_of([first, second]), {})[0]
    assert answer(verdicts_of([first, worse]), {})[0].startswith("As tuned, “twin 1” is better")


def test_a_setting_without_effect_makes_no_second_optimum():
    one, _, two = ([has_two_optima(f, seed) for seed in range(30)] for f in LANDSCAPES.values())
    assert not any(one) and np.mean(two) > 0.5
