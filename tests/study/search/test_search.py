import json
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

import metatransfer
from metatransfer.schema import Measure
from metatransfer.study.search.scoring import TuningResult, penalty_of, score_trial
from metatransfer.study.workers.worker import Worker
from tests.study.helpers import SPACE, assert_same_results, run, small, table

TIME = Measure(name="t", kind="int", unit="", better="lower", budget=("a", "b"), floor=None)


def score(values, objective, penalty, statuses=None):
    search = SimpleNamespace(penalty=penalty, metrics=[])
    pairs = zip(values, statuses or ["done"] * len(values), strict=True)
    results = [TuningResult(value, status, 0.0, {}) for value, status in pairs]
    return score_trial(search, objective, {}, results).score


@pytest.mark.parametrize("status", ["diverged", "failed", "timed_out"])
def test_a_run_that_failed_scores_worse_than_one_that_did_not_converge(status):
    assert score([1, None], TIME, 500, ["converged", status]) > score([None, None], TIME, 500)


def test_a_run_that_did_not_converge_costs_ten_times_the_largest_budget():
    corners = [{"a": 100, "b": 2}, {"a": 100, "b": 50}]
    penalty = penalty_of(TIME.budget, corners)
    assert score([10, 1000], TIME, penalty) == pytest.approx(math.log(100))
    assert score([None], TIME, penalty) == pytest.approx(math.log(50_000))
    assert score([None], TIME, penalty) > score([5000], TIME, penalty)


def test_a_missing_value_of_another_objective_is_the_worst_score():
    higher = replace(TIME, budget=(), better="higher")
    assert score([1, 2], higher, None) == 1.5
    assert score([1, None], higher, None) == -math.inf


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """The results folder of a search, and the input of every run that was computed for it."""
    folder = tmp_path_factory.mktemp("searched")
    run_inputs = []
    compute = Worker.compute

    def record_and_compute(self, batch):
        run_inputs.extend(batch)
        return compute(self, batch)

    search = {"trials": 20, "replicates": 3, "repeats": 2, "race": False, "space": SPACE}
    study = small(search=search)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Worker, "compute", record_and_compute)
        run(study, folder)
    return SimpleNamespace(folder=folder, run_inputs=run_inputs)


def test_each_winner_is_reported_on_its_share_of_the_fresh_scms(searched):
    trials, runs = table(searched.folder, "trials"), table(searched.folder, "runs")
    assert (len(trials), len(runs)) == (80, 8)
    assert list(runs["repeat"]) == list(runs["replicate"] % 2)
    winners = trials.loc[trials.groupby(["cell_id", "repeat"])["score"].idxmin()]
    columns = ["cell_id", "repeat", "trial", "inner_lr", "episode_length"]
    assert runs[columns].drop_duplicates().values.tolist() == winners[columns].values.tolist()
    assert not trials.duplicated(["cell_id", "repeat", "params"]).any()
    assert trials.query("trial == 0")["params"].nunique() == 4


def test_searches_share_no_scm_with_each_other_or_with_the_report(searched):
    tuning = [run_input.replicate_id for run_input in searched.run_inputs if run_input.objective]
    others = [
        run_input.replicate_id for run_input in searched.run_inputs if not run_input.objective
    ]
    used = {(replicate_id.phase, replicate_id.replicate) for replicate_id in tuning}
    assert used == {("tuning", replicate) for replicate in range(6)}
    assert {replicate_id.phase for replicate_id in others} == {"evaluation"}


def test_optuna_dashboard_opens_the_search(searched):
    from wsgiref.util import setup_testing_defaults

    from optuna_dashboard import wsgi

    path = str(searched.folder / "search" / "journal.log")
    storage = optuna.storages.JournalStorage(JournalFileBackend(path))

    def get(url):
        request = {"PATH_INFO": url}
        setup_testing_defaults(request)
        return json.loads(b"".join(wsgi(storage)(request, lambda *_: None)))

    studies = get("/api/studies")["study_summaries"]
    shown = [
        t["values"][0] for s in studies for t in get(f"/api/studies/{s['study_id']}")["trials"]
    ]
    assert len(studies) == 4
    np.testing.assert_allclose(sorted(shown), sorted(table(searched.folder, "trials")["score"]))


def test_any_setting_can_be_searched_for_any_objective(tmp_path):
    space = {"intervention": ["effect", "Cause"], "meta_lr": {"low": 1e-3, "high": 1, "log": True}}
    search = {"trials": 24, "replicates": 2, "objective": "final_belief", "space": space}
    run(small(sweep={}, search=search), tmp_path)
    runs = table(tmp_path, "runs")
    assert set(runs["intervention"]) == {"cause"}
    assert runs["meta_lr"].min() > 0.3


def test_an_optimum_on_the_edge_is_flagged(tmp_path):
    space = {"episode_length": {"low": 1, "high": 3}, "hold": [1]}
    search = {"trials": 8, "replicates": 2, "objective": "mean_delta", "space": space}
    run(small(sweep={}, search=search), tmp_path)
    page = metatransfer.report(tmp_path).read_text()
    assert ">3*</td>" in page
    assert "On the edge of its range" in page


def test_the_method_can_be_searched_with_settings_that_only_some_methods_use(tmp_path):
    space = {"method": ["frozen", "meta_transfer"], "inner_lr": SPACE["inner_lr"]}
    run(
        small(sweep={}, search={"trials": 8, "replicates": 2, "space": space}),
        tmp_path,
        report=True,
    )
    trials, runs = table(tmp_path, "trials"), table(tmp_path, "runs")
    assert list(trials["inner_lr"].isna()) == list(trials["method"] == "frozen")
    assert set(trials["method"]) == {"frozen", "meta_transfer"}
    assert set(runs["method"]) == {"meta_transfer"}
    assert metatransfer.replay(tmp_path, runs["run_id"][0]).identical


def test_pruning_drops_the_trials_that_begin_worse_than_the_median(tmp_path, computed):
    def study(trials, prune=True):
        search = {"trials": trials, "replicates": 8, "repeats": 2, "prune": prune, "space": SPACE}
        return small(sweep={}, search=search | {"race": False})

    assert run(study(32), tmp_path / "whole", report=True).report.exists()
    trials = table(tmp_path / "whole", "trials")
    assert 8 < trials["pruned"].sum() < 40
    tuning_runs = sum(run_input.objective is not None for run_input in computed)
    assert tuning_runs == 64 * 8 - 6 * trials["pruned"].sum()
    assert list(trials["pruned"]) == list(np.isinf(trials["score"]))
    for row in trials.itertuples():
        earlier = trials.query(f"repeat == {row.repeat} and trial < {row.trial // 4 * 4}")
        median = earlier["first_score"].quantile(0.5, interpolation="higher")
        assert row.pruned == (row.first_score > median)
    for count in (11, 32):
        run(study(count), tmp_path / "resumed")
    assert_same_results(tmp_path / "resumed", tmp_path / "whole")
    recomputed = metatransfer.plan(study(32, prune=False), tmp_path / "whole").recomputed
    assert recomputed == {"all": "search.prune was True and is now False"}
