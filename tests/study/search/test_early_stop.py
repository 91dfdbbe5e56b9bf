import json

import numpy as np
import pytest
from scipy.linalg import block_diag

import metatransfer
from metatransfer.analysis.results.search_records import EarlyStop, Range, SearchRecord
from metatransfer.analysis.searches.selection import Trial
from metatransfer.errors import InputError
from metatransfer.schema import Measure
from metatransfer.study.search.early_stop import Forecasts
from metatransfer.study.search.gaussian_process import GaussianProcess
from metatransfer.study.search.pruner import Pruner, Rung, Scale
from metatransfer.study.workers.jobs import SearchJobs
from metatransfer.study.workers.worker import Worker
from tests.study.helpers import assert_same_results, run, table
from tests.study.search.helpers import CASES

pytestmark = pytest.mark.usefixtures("without_child")
LR = {"low": 1e-4, "high": 1, "log": True}
LEARNER = """
import numpy as np
import metatransfer

class Learner(metatransfer.GraphLearner):
    class Settings(metatransfer.Settings):
        lr: float = 0.1
    variable_types = ("categorical",)
    def fit(self, data, random):
        for step in range(20):
            self.report(step, nll=abs(np.log(self.settings.lr / 0.1)) + 1 / (1 + step))
    def edge_beliefs(self):
        return metatransfer.EdgeBeliefs(np.zeros((3, 3)))
"""


def study(settings=None, seed=0, **search):
    return {
        "name": "curve",
        "seed": seed,
        "replicates": 2,
        "settings": {"task": f"{CASES / 'curve.py'}:Curve", **(settings or {})},
        "search": {"trials": 16, "early_stop": True, "space": {"lr": LR}} | search,
    }


def stops(folder):
    return table(folder, "trials")["stopped_at_step"].fillna(0).tolist()


def test_the_defaults_stop_most_trials_at_rungs_and_no_reported_run(tmp_path):
    given = study()
    del given["search"]["trials"]
    run(given, tmp_path)
    trials, runs = table(tmp_path, "trials"), table(tmp_path, "runs")
    curves = metatransfer.load(tmp_path, "trial_curves")
    lengths = curves.query("stage == 0").groupby("trial").size()
    assert lengths.tolist() == trials["stopped_at_step"].fillna(20).tolist()
    assert set(lengths) <= {1, 4, 12, 20} and len(curves) < 58 * 20 / 3
    assert trials["pruned"].tolist() == (lengths < 20).tolist() and not trials["failed"].any()
    assert np.isinf(trials.query("pruned")["score"]).all()
    assert curves.query("stage == 1").groupby("trial").size().tolist() == [40, 40]
    assert metatransfer.load(tmp_path, "curves").groupby("run_id").size().tolist() == [20, 20]
    assert runs["loss"].max() < 1.01


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_that_looks_bad_until_it_has_decayed_still_wins(tmp_path, seed):
    """At every rung the best-looking rate is under 0.02, and that ends over 7% worse."""
    run(study({"noise": 2}, seed, trials=24), tmp_path)
    assert table(tmp_path, "runs")["loss"].mean() < 1.02 and any(stops(tmp_path))


def test_a_search_is_the_same_after_restarts_and_in_any_order(tmp_path, monkeypatch):
    run(study({"noise": 1}), tmp_path / "once")
    for trials in (3, 7):
        run(study({"noise": 1}, trials=trials), tmp_path / "restarted")

    def reversed_step(self, sources, original=SearchJobs.next_step):
        jobs, scored = original(self, sources)
        return jobs[::-1], scored

    monkeypatch.setattr(SearchJobs, "next_step", reversed_step)
    run(study({"noise": 1}), tmp_path / "restarted")
    assert_same_results(tmp_path / "once", tmp_path / "restarted")
    assert any(stops(tmp_path / "once"))


def test_after_flat_curves_of_an_accuracy_a_higher_one_goes_on():
    options = EarlyStop(
        measure="x", better="higher", pruner="halving", reduction=3, rungs=1, first_step=1
    )
    search = SearchRecord.model_construct(
        early_stop=options, space={"lr": Range(low=0.0, high=1.0, log=False)}
    )
    flat = [Trial({"lr": lr}, 0.1, rung_values="[[12, 0.1], [20, 0.1]]") for lr in (0.0, 1.0)]
    pruner = Forecasts(search, Measure("x", "float", "", "higher"), flat).pruner({"lr": 0.5})
    assert not pruner.start()(12, {"x": 0.9}) and pruner.start()(12, {"x": 0.0})


def test_the_process_gives_the_conditional_normal_and_knows_no_order_of_choices():
    random, is_number = np.random.default_rng(0), np.array([True, False])
    positions = np.column_stack([random.random(8), random.choice([0.1, 0.5, 0.9], 8)])
    values = {(n, r): positions[n, 0] + random.normal(0, 0.1) for n in range(6) for r in (0, 1)}
    process = GaussianProcess(positions, is_number, values)
    trials, rungs = np.array([*values, (6, 1), (7, 0)]).T
    prior = process._similarity(positions[trials], positions[trials])
    for i, j in np.ndindex(prior.shape):
        prior[i, j] *= process._variance * process._correlation ** abs(rungs[i] - rungs[j])
    noise = block_diag(*[process.noise([0, 1])] * 6, np.zeros((2, 2)))
    precision, known = np.linalg.inv(prior + noise), np.array([*values.values()])
    covariance = np.linalg.inv(precision[12:, 12:])
    mean = known.mean() - covariance @ precision[12:, :12] @ (known - known.mean())
    np.testing.assert_allclose(process.mean(positions[6:], [1, 0]), mean)
    np.testing.assert_allclose(process.covariance(positions[6:], [1, 0]), covariance, atol=1e-12)
    positions[:, 1] = np.where(positions[:, 1] == 0.9, 0.9, 0.6 - positions[:, 1].round(1)).round(1)
    swapped = GaussianProcess(positions, is_number, values)
    np.testing.assert_allclose(swapped.mean(positions[6:], [1, 0]), mean)


def test_the_forecasts_do_not_lead_to_where_runs_diverge(tmp_path):
    run(study({"diverges_above": 0.03}, trials=40), tmp_path)
    rates = table(tmp_path, "trials").query("trial > 16 and trial % 2 == 1")["lr"]
    assert (rates > 0.05).mean() < 0.25 and table(tmp_path, "runs")["lr"].min() > 0.015


def test_a_higher_objective_or_another_measure_stops_the_same_trials(tmp_path):
    start = [{"lr": lr} for lr in np.random.default_rng(0).permutation(np.geomspace(1e-4, 1, 16))]
    studies = [
        study(start=start),
        study(start=start, objective="merit"),
        study(start=start, early_stop={"measure": "merit"}),
        study(
            {"reported": "val/Loss"},
            start=start,
            early_stop={"measure": "val/Loss", "better": "lower"},
        ),
    ]
    first, *others = (stops(run(s, tmp_path / str(n)).folder) for n, s in enumerate(studies))
    assert sum(map(bool, first)) >= 8 and all(other == first for other in others)


def test_only_a_trial_whose_first_run_ends_gets_its_other_replicates(tmp_path):
    run(study(replicates=3, early_stop={"first_step": 5, "pruner": "median"}), tmp_path)
    counts = metatransfer.load(tmp_path, "trial_curves").groupby("trial")["replicate"].nunique()
    assert counts.tolist() == [1 if step else 3 for step in stops(tmp_path)]
    assert {0, 5} <= set(stops(tmp_path)) <= {0, 5, 12}


def test_runs_of_unequal_length_are_judged_at_shares_of_their_own(tmp_path):
    space = {"lr": LR, "steps": {"low": 40, "high": 400, "log": True}}
    run(study(space=space, trials=24), tmp_path)
    stopped = table(tmp_path, "trials").query("pruned")
    shares = stopped["stopped_at_step"] / stopped["steps"]
    assert len(stopped) > 8 and stopped["steps"].max() > 5 * stopped["steps"].min()
    assert shares.between(0.04, 0.75).all()


def test_a_run_that_reports_nan_stops_and_one_that_reports_only_its_end_does_not(tmp_path):
    start = [{"lr": 0.01}, {"lr": 0.02}, {"lr": 0.9}]
    run(study({"diverges_above": 0.5}, start=start, trials=4), tmp_path / "nan")
    assert stops(tmp_path / "nan")[:3] == [0, 0, 1]
    run(study({"every": 20}, trials=8), tmp_path / "end")
    assert not any(stops(tmp_path / "end"))


def test_a_task_that_does_not_report_the_measure_is_told_so_at_once(tmp_path, monkeypatch):
    notices, compute = [], Worker.run

    def watched(*arguments):
        result = compute(*arguments)
        notices.append(result.notices)
        return result

    monkeypatch.setattr(Worker, "run", watched)
    run(study({"reported": "error"}, trials=4), tmp_path)
    assert "self.report(step, loss=...)" in notices[0][0] and not any(stops(tmp_path))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (study(prune=True, replicates=4), "Leave out prune"),
        (study(objective=["loss", "merit"]), "early_stop judges by one objective"),
        (study(early_stop={"measure": "error"}), "a lower or a higher error"),
        (study(early_stop={"reduction": 1}), "search.early_stop.reduction"),
        (study(early_stop="sometimes"), "true, false, or"),
        ({"search": {"early_stop": True, "space": {"inner_lr": LR}}}, "a class of your own"),
    ],
)
def test_what_cannot_be_stopped_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        metatransfer.plan(given)


@pytest.mark.parametrize("reduction", [2, 3])
def test_optuna_lets_a_trial_go_on_if_it_is_in_the_best_share_at_each_rung(reduction):
    options = EarlyStop(
        measure="x", better="lower", pruner="halving", reduction=reduction, rungs=3, first_step=1
    )
    random, found = np.random.default_rng(0), set()
    for _ in range(20):
        rivals, values = np.sort(random.normal(size=7)), random.normal(0.5, 0.7, 3)
        rungs = [
            Rung(3**r, Scale(0, 1), random.normal(-1.5, 0.5), random.random(r + 1), rivals[:places])
            for r, places in enumerate((7, 4, 2))
        ]
        judge = Pruner(options, rungs, last_step=15).start()
        stop = next((r for r in range(3) if judge(3**r, {"x": values[r]})), None)
        expected = None
        for rung in reversed(range(3)):
            *_, offset, weights, field = rungs[rung]
            better = sum(field < offset + weights @ np.arcsinh(values[: rung + 1]))
            is_outdone = better >= max(1, (len(field) + 1) // reduction)
            expected = rung if is_outdone and values[rung] >= 0 else expected
        assert stop == expected
        found.add(stop)
    assert len(found) > 2


def test_the_stored_values_are_means_of_the_latest_points(tmp_path):
    run(study({"steps": 100}, trials=2), tmp_path)
    curve = (
        metatransfer.load(tmp_path, "trial_curves").query("trial == 0").set_index("step")["loss"]
    )
    expected = [
        (7, curve.loc[6:7].mean()),
        (20, curve.loc[17:20].mean()),
        (60, curve.loc[49:60].mean()),
    ]
    stored = json.loads(table(tmp_path, "trials")["rung_values"][0])
    np.testing.assert_allclose(stored, [*expected, (100, curve[100])])


def test_a_stopped_trial_has_the_worst_score_also_where_runs_have_a_penalty(tmp_path):
    (tmp_path / "learner.py").write_text(LEARNER)
    method = f"{tmp_path / 'learner.py'}:Learner"
    given = study(trials=6, early_stop={"measure": "nll", "better": "lower"})
    given["settings"] = {"task": "graph", "method": method, "variables": 3, "episodes": 12}
    trials = table(run(given, tmp_path / "out").folder, "trials")
    assert trials["pruned"].any() and (np.isinf(trials["score"]) == trials["pruned"]).all()
