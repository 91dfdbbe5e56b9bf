"""Stopping at a time budget, and at a precision."""

from types import SimpleNamespace

import numpy as np
import pytest

import metatransfer
from metatransfer.analysis.stats.estimates import median
from metatransfer.analysis.stats.precision import is_precise, replicates_wanted
from metatransfer.schema import Measure
from metatransfer.study.config.spec import parse_budget
from tests.study.helpers import assert_same_results, run, table
from tests.study.search.helpers import notes, toy


def test_a_budget_is_spread_over_all_cells_and_changes_no_result(tmp_path, ticking):
    study = toy({"noise": 0.1}, {"size": [1, 2, 3]}, fresh=20, trials=48, sampler="random")
    status = run(study, tmp_path / "stopped", budget=200, report=True)
    assert not status.finished and "interim winner" in status.report.read_text()
    trials = table(tmp_path / "stopped", "trials")["size"].value_counts()
    assert trials.max() - trials.min() <= 2 and trials.min() > 0
    assert set(table(tmp_path / "stopped", "runs")["size"]) == {1, 2, 3}
    assert run(study, tmp_path / "stopped").finished
    run(study, tmp_path / "whole")
    assert_same_results(tmp_path / "stopped", tmp_path / "whole")


def test_a_budget_is_read_as_people_write_it():
    assert list(map(parse_budget, ["10m", "1h30m", "2 Hours", 90])) == [600, 5400, 7200, 90]
    for text in ("soon", "0", "-5m", "10ms", "nan"):
        with pytest.raises(metatransfer.InputError, match="--budget takes a time"):
            parse_budget(text)


def precise(precision, replicates=300):
    study = toy(sweep={"spread": [0.05, 0.4, 5]}, fresh=replicates)
    return study | {"search": None, "precision": precision}


def test_each_cell_takes_the_replicates_that_its_precision_needs(tmp_path):
    status = run(precise(0.1), tmp_path / "whole")
    quiet, noisy, hopeless = status._cells
    assert quiet.finished == 20 < noisy.finished < hopeless.finished == 300
    assert is_precise(noisy.headline, 0.1) and status.finished
    assert "The precision was not reached. That is so in: spread = 5." in notes(status)
    for study in (precise(0.3, 25), precise(0.3), precise(0.1)):
        run(study, tmp_path / "extended")
    assert_same_results(tmp_path / "extended", tmp_path / "whole")


DRAWS = {
    "lognormal": lambda random, count: 100 * random.lognormal(0, 0.4, count),
    "whole episodes": lambda random, count: np.round(20 * random.lognormal(0, 0.4, count)),
    "a fifth censored": lambda random, count: np.where(
        (times := 100 * random.lognormal(0, 0.4, count)) > 140, np.nan, times
    ),
}


@pytest.mark.parametrize("kind", DRAWS)
def test_intervals_cover_after_stopping_at_a_precision(kind):
    time = Measure(name="t", kind="float", unit="", better="lower", budget=("b",), floor=None)
    tasks = {"task": SimpleNamespace(headline=time)}
    manifest = SimpleNamespace(precision=0.1, replicates=1000, tasks=tasks)
    cell = SimpleNamespace(task="task", search=None, replicates=None)
    random = np.random.default_rng(0)
    truth = 20 if kind == "whole episodes" else 100
    covered, counts = [], []
    for _ in range(500):
        values = DRAWS[kind](random, 1000)
        done = 0
        while (wanted := replicates_wanted(manifest, cell, np.arange(done), values[:done])) > done:
            done = wanted
        counts.append(done)
        estimate = median(np.nan_to_num(values[:done], nan=np.inf))
        covered.append(estimate.low <= truth <= estimate.high)
    assert max(counts) < 1000
    assert np.mean(covered) > 0.95 - 2 * np.sqrt(0.05 * 0.95 / 500)
