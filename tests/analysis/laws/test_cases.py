"""Small studies whose reports are easy to get wrong."""

import csv
import html
import re
from pathlib import Path

import pytest

import metatransfer
from metatransfer.analysis.cells.tuning import tuning_gap
from metatransfer.analysis.laws.fitting import verdict
from metatransfer.analysis.stats.estimates import median
from metatransfer.analysis.tables.overview import overview
from metatransfer.analysis.tables.table import Table
from tests.study.helpers import finished_cells, run, table

CASES = Path(__file__).parent / "cases"


@pytest.fixture(scope="module")
def censored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("censored")
    run(CASES / "censored-worst.yaml", folder)
    page = metatransfer.report(folder, measures=["Seconds"])
    return folder, html.unescape(re.sub("<[^>]*>", "", Path(page).read_text()))


def test_the_range_reaches_a_cell_that_has_no_median(censored):
    _, text = censored
    # Of the 2,000 samples, the last 180 are too late for a belief to be held for ten episodes.
    assert re.search(r"over 1,820[^.]*(categories|N) = 400", text)


def test_run_time_gets_a_law(censored):
    folder, _ = censored
    assert '"measure": "seconds"' in (folder / "report/fits.json").read_text()
    assert metatransfer.fit(folder, "seconds")["sizes"].tolist() == [[10, 20, 40, 400]]


def test_the_verdict_agrees_with_the_interval_and_the_criterion(tmp_path):
    run(CASES / "constant-verdict.yaml", tmp_path)
    [law] = metatransfer.fit(tmp_path).to_dict("records")
    assert law["low"] < -1 / 3 < law["high"] < 0
    assert law["forms"]["constant"]["aic"] > law["forms"]["power"]["aic"] + 6
    assert law["verdict"] == verdict.UNDECIDED
    assert re.search(r"3 SCMs need a lead of \d", law["reason"])
    assert str(median([1, 2, 3])) == "2 [not determined]"


def test_each_search_has_its_own_floor_and_two_give_no_interval(tmp_path):
    cells = finished_cells(CASES / "floor-repeats.yaml", tmp_path)
    runs = table(tmp_path, "runs")
    floors = runs.groupby(["categories", "repeat"])["samples_floor"].median().unstack()
    assert [cell.floors for cell in cells] == floors.to_numpy().tolist()
    assert (floors[0] != floors[1]).any()
    for row, (first, second) in zip(overview(cells).rows, floors.to_numpy(), strict=True):
        assert row["floor"] == (first if first == second else f"{first:,.0f}; {second:,.0f}")
    is_near = (runs["samples_to_converge"] <= 1.5 * runs["samples_floor"]).fillna(False)
    at_floor = is_near.groupby(runs["categories"]).mean() >= 0.5
    assert [cell.is_at_floor(cell.task.headline) for cell in cells] == at_floor.tolist()

    scores = [tuning_gap(cell)[1] for cell in cells]
    widest = max(scores, key=lambda score: score.high / score.low)
    assert str(widest).endswith("[not determined: 2 searches are too few]")
    [_, written] = csv.reader(Table("", "", [{"score": widest}]).csv().splitlines())
    assert written == [str(widest.value), "", ""]
