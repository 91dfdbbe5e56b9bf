"""Convergence recomputed from stored traces must equal that of a new run."""

import numpy as np
import pandas as pd
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.analysis.cells.caveats import errors
from metatransfer.analysis.cells.cells import cells_of
from metatransfer.analysis.cells.comparisons import Comparison
from metatransfer.analysis.cells.convergence import ConvergenceRule, RecomputedConvergence
from metatransfer.analysis.results import traces
from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import Manifest
from metatransfer.analysis.results.reader import Results
from tests.study.helpers import finished_cells, run, small

DIRECTION = {
    "replicates": 12,
    "settings": {"episodes": 60, "episode_length": 10, "categories": 4},
    "arms": [
        {"name": "noisy", "settings": {"inner_lr": 2, "meta_lr": 4, "intervention": "either"}},
        {"name": "slow", "settings": {"inner_lr": 0.3}},
        {
            "name": "wild",
            "settings": {
                "scm": "spline",
                "inner_lr": 2,
                "meta_lr": 4,
                "pretrain_steps": 2,
                "pretrain_samples": 50,
                "hidden_units": 4,
            },
        },
    ],
}
GRAPH = {
    "replicates": 8,
    "settings": {"task": "graph", "variables": 3, "episodes": 30, "pretrain_steps": 60},
    "sweep": {"meta_lr": [0.2, 3], "sparsity": [0.001, 9]},
}


@pytest.mark.parametrize("study", [DIRECTION, GRAPH], ids=["direction", "graph"])
def test_it_equals_a_new_run(tmp_path, monkeypatch, study):
    monkeypatch.setattr(traces, "_BATCH_ROWS", 47)
    cells = finished_cells(study, tmp_path / "first")
    rules = [ConvergenceRule(0.7, 3), ConvergenceRule(0.999, None), ConvergenceRule(None, 25)]
    decision = cells[0].task.decision
    recomputed = RecomputedConvergence(cells, decision, rules)
    statuses, flagged = set(), 0
    for number, rule in enumerate(rules):
        new_cells = finished_cells(study, tmp_path / str(number), overrides=rule.changes)
        for old, new in zip(cells, new_cells, strict=True):
            cell = recomputed.under(old, rule)
            for name in ["status", *decision.times, "threshold", "hold", "confidently_wrong"]:
                np.testing.assert_array_equal(cell.column(name), new.column(name))
            assert cell.headline == new.headline
            assert not cell.floors
            statuses.update(new.runs["status"])
            flagged += np.nansum(new.column("confidently_wrong"))
    others = {"wrong", "diverged"} if study is DIRECTION else set()
    assert statuses == {"converged", "censored", *others}
    assert bool(flagged) == (study is GRAPH)


def test_each_time_of_a_graph_run_is_censored_where_it_could_last_have_come(tmp_path):
    settings = GRAPH["settings"] | {"episode_length": 8, "pretrain_samples": 100, "hold": 4}
    [cell] = finished_cells({"replicates": 1, "settings": settings}, tmp_path)
    expected = {"episodes_to_converge": 27, "samples_to_settle": 27 * 8, "samples_at_stop": 30 * 8}
    expected["total_samples_to_converge"] = 100 + 27 * 8
    assert {name: cell.times(name).limits[0] for name in expected} == expected


def test_a_censored_run_with_a_false_graph_is_an_error_in_a_comparison(tmp_path):
    study = GRAPH | {"replicates": 4, "sweep": {"sparsity": [0.001, 9]}}
    good, empty = finished_cells(study, tmp_path)
    counts = [(cell.runs["shd"] > 0).sum() for cell in (good, empty)]
    comparison = Comparison(good, empty, good.task.headline)
    assert comparison.errors["wrong"].sum() == counts[1] - counts[0] > 0
    assert errors("empty", [empty]) == (
        f"“empty” ended with mistakes in {counts[1]} of 4 runs, with no guaranteed rate. It had no "
        "controls."
    )


@pytest.mark.usefixtures("blank_figures")
def test_the_report_says_so_and_changes_no_table(tmp_path):
    run(small(), tmp_path)
    before = pd.read_parquet(tmp_path / "runs")
    page = metatransfer.report(tmp_path, threshold=0.8, hold=3).read_text()
    assert "decided again" in page and "--threshold=0.8 --hold=3" in page
    medians = pd.read_csv(tmp_path / "report/tables/direction-cells.csv")["median"]
    assert (medians < [cell.headline.value for cell in cells_of(Results(Folder(tmp_path)))]).all()
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "runs"), before)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"trace_every": 0}, {"hold": 3}, "trace_every = 0"),
        ({"trace_every": 2}, {"threshold": 0.9}, "trace_every = 2"),
        ({}, {"threshold": 95}, "between 0.5 and 1"),
        ({}, {"threshold": float("nan")}, "between 0.5 and 1"),
        ({}, {"hold": 0}, "whole number"),
        ({}, {"measures": ["speed"]}, "no measure 'speed'.*mean_delta"),
        ({"task": "adaptation", "episode_length": 3}, {"hold": 3}, "do not apply"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, settings, options, message):
    run(small(settings={"episodes": 20, **settings}), tmp_path)
    with pytest.raises(InputError, match=message):
        metatransfer.report(tmp_path, **options)


def test_a_task_may_have_its_own_names_for_the_threshold_and_the_hold(tmp_path):
    cells = finished_cells(small(), tmp_path)
    rule = ConvergenceRule(threshold=0.8, hold=3)

    def decide(cells):
        recomputed = RecomputedConvergence(cells, cells[0].task.decision, [rule])
        return recomputed.under(cells[0], rule)

    results, names = cells[0].results, {"threshold": "level", "hold": "stay"}
    expected = decide(cells)
    text = results.manifest.model_dump_json()
    text = text.replace('"threshold":"threshold","hold":"hold"', "DECISION")
    for old, new in names.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    text = text.replace("DECISION", '"threshold":"level","hold":"stay"')
    renamed = Results(results.folder, Manifest.model_validate_json(text))
    renamed.runs, renamed.trials = results.runs.rename(columns=names), results.trials
    cell = decide(cells_of(renamed))
    assert cell.record.settings["level"] == 0.8 and "threshold" not in cell.record.settings
    assert cell.headline == expected.headline != cells[0].headline
