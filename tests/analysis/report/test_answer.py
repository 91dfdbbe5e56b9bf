"""What the first screen says, of a task whose scores are planted."""

import html
import math
import re

import pytest

import metatransfer
from metatransfer.analysis.report.findings.phrases import abridge
from metatransfer.analysis.stats.estimates import Estimate, Percent
from tests.study.helpers import run, small

pytestmark = pytest.mark.usefixtures("blank_figures")
TASK = """
import metatransfer


class Planted(metatransfer.Task):
    class Settings(metatransfer.Settings):
        size: int = 1
        factor: float = 1.0
        power: float = 0.0
        outliers: float = 0.0
        erratic_at: int = 0
        tag: str = ""

    measures = {"shd": "lower"}

    def run(self, random, device):
        settings = self.settings
        noise = random.uniform(1, 2) * (1000 if random.random() < settings.outliers else 1)
        if settings.size == settings.erratic_at:
            noise *= random.choice([0.001, 1000])
        return {"shd": settings.factor * settings.size**settings.power * noise}
"""
SIZES = {"size": [1, 2, 4, 8, 16]}


@pytest.fixture
def planted(tmp_path):
    (tmp_path / "planted.py").write_text(TASK)
    return f"{tmp_path}/planted.py:Planted"


@pytest.fixture
def opening(planted, tmp_path):
    """The answer's sentences and all unfolded text, for arms with some settings."""

    def of(arms, sweep=None, replicates=12):
        study = {"replicates": replicates, "settings": {"task": planted}, "sweep": sweep or {}}
        study["arms"] = [{"name": name, "settings": arms[name] | {"tag": name}} for name in arms]
        page = run(study, tmp_path / "out", report=True).report.read_text()
        answer = re.search(r'<div class="answer">(.*?)</div>', page, re.S)[1]
        unfolded = page[page.index("<main>") : page.index('<details class="fold">')]
        return list(map(text_of, re.findall("<p>(.*?)</p>", answer))), text_of(unfolded)

    return of


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def test_two_lines_that_cross_each_win_their_end(opening):
    (winners, *_), text = opening({"flat": {"factor": 4.0}, "steep": {"power": 1.0}}, SIZES)
    assert winners.startswith("“steep” is clearly better at size = 1 to 2, and “flat” at 8 to 16;")
    assert re.search(r"“steep” has 0\.25 .*at 1, and 4 .*at 16\.$", winners)
    assert "SCM" not in text and "over replicates" in text


def test_a_winners_amounts_are_of_the_sizes_that_it_won(opening):
    arms = {"erratic": {"erratic_at": 2}, "steep": {"factor": 2.0, "power": 1.0}}
    (winners, *_), _ = opening(arms, {"size": [1, 2, 4]})
    assert winners.startswith(
        "“erratic” is clearly better at size = 1 and 4, and over all settings"
    )
    assert re.findall(r" at (\d)[,.]", winners) == ["1", "4"]


@pytest.mark.parametrize(
    ("factors", "sweep", "start"),
    [
        ((3, 1, 2), None, "“b” is the best: it beats the next, “c”, with probability 100% ["),
        ((3, 1, 1), None, "None is clearly the best: “b” is ahead of “c” with probability 50% ["),
        ((1, 1), None, "Neither is clearly better"),
        ((3, 1, 1), {"size": [1, 2]}, "None is clearly the best in any of the 2 settings of size"),
        ((3, 1, 2), {"size": [1, 2], "power": [0, 1]}, "“b” is clearly the best in all of the 4"),
    ],
)
def test_a_winner_is_named_only_if_it_beats_all_others(opening, factors, sweep, start):
    arms = {name: {"factor": float(factor)} for name, factor in zip("abc", factors, strict=False)}
    sentences, _ = opening(arms, sweep)
    assert sentences[0].startswith(start) and len(sentences) <= 3


def test_too_few_runs_get_a_warning_instead_of_endless_intervals(opening):
    _, text = opening({"a": {}, "b": {"factor": 2.0}}, replicates=3)
    assert "fewer than 6 replicates has no 95% interval" in text and "∞" not in text
    assert "That is no tie: a test needs 6 replicates, and has 3." in text


@pytest.mark.parametrize("outliers", [0.0, 0.25])
def test_means_far_above_the_medians_are_pointed_out(opening, outliers):
    _, text = opening({"a": {"power": 1.0, "outliers": outliers}}, SIZES, replicates=40)
    assert "Means over" in text and ("far above their medians" in text) == bool(outliers)


def test_wrong_cells_are_told_from_slow_ones(tmp_path):
    settings = {"episodes": 150, "categories": 10, "trace_every": 0}
    arms = [
        {"name": "misled", "settings": {"intervention": "effect", "inner_lr": 0.1}},
        {"name": "still", "settings": {"inner_lr": 0}},
        {"name": "sound", "settings": {"inner_lr": 1}},
    ]
    study = small(replicates=6, settings=settings, arms=arms, sweep={})
    text = text_of(run(study, tmp_path, report=True).report.read_text())
    assert "Most runs end wrong in 1 of 3 cells. That is so in: misled." in text
    assert "There is also no median in 1 of 3 cells. That is so in: still." in text
    assert re.search(r"to over [\d,]+ \(still\)", text)


def test_a_users_measure_shares_the_column_of_a_built_in_count(planted, tmp_path):
    arms = [
        {"name": "own", "settings": {"task": planted}},
        {"name": "empty", "settings": {"task": "observational", "method": "empty"}},
    ]
    run({"replicates": 2, "arms": arms}, tmp_path / "out")
    own, empty = metatransfer.summary(tmp_path / "out")["median"]
    assert 1 < own < 2 and empty == round(empty) > 0


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(0.0454, 0.0114, 0.0793), "0.05 [0.01, 0.08]"),
        (Estimate(1.83, 1.37, 2.46), "1.8 [1.4, 2.5]"),
        (Estimate(1.52, 1.02, 2.02), "1.52 [1.02, 2.02]"),
        (Estimate(0.3, 0.004, 0.6), "0.300 [0.004, 0.600]"),
        (Estimate(8.0, 7.0, 9.0), "8 [7, 9]"),
        (Estimate(739.0, 597.0, 1087.0), "739 [597, 1,087]"),
        (Estimate(2e-9, 1e-9, 4e-9), "2e-09 [1e-09, 4e-09]"),
        (Estimate(3.0, 2.0, math.inf), "3 [2, ∞]"),
        (Estimate(3.0, -math.inf, math.inf), "3"),
        (Percent(0.0156, 0.000396, 0.084), "1.6% [0.04, 8.4]"),
    ],
)
def test_an_estimate_keeps_the_digits_that_its_interval_supports(estimate, text):
    assert abridge(estimate) == text
