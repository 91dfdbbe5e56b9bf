import numpy as np
import pytest

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.graph_data import EdgeBeliefs
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.graphs.interventional_task import InterventionalTask
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings
from metatransfer.tasks.graphs.scms.neural import NeuralGraph
from metatransfer.tasks.graphs.scoring import RunScorer
from tests.tasks.helpers import CPU, replicate_id, run, settings_for

SMALL = {"task": "graph", "scm": "neural", "variables": 4, "hidden_units": 32}
QUICK = {
    "oriented": {"pretrain_steps": 10, "graphs": 2},
    "meta_transfer": {"pretrain_steps": 10, "estimator": "rao_blackwell", "acyclicity": 0.1},
    "sdi": {"fit_steps": 10, "graph_steps": 2, "fit_batch": 16, "fit_lr": 0.005},
    "enco": {"fit_steps": 10, "graph_steps": 3, "fit_batch": 16, "graphs": 9},
}


def quick(method, **changes):
    short = {"episodes": 6, "episode_length": 20, "hold": 2, "pretrain_samples": 200}
    return {**SMALL, **short, "method": method, **QUICK[method], **changes}


def beliefs(result, table="edges"):
    return result.tables[table]["belief"]


@pytest.mark.parametrize("method", QUICK)
def test_backends_agree_and_no_run_affects_another(backend, method):
    together = run(3, backend, **quick(method))
    settings = settings_for(**quick(method))
    for replicate, result in enumerate(together):
        [alone] = InterventionalTask().run(
            [RunInput(settings, replicate_id(replicate))], RunContext(CPU, {})
        )
        np.testing.assert_allclose(
            beliefs(result), beliefs(alone), atol=0 if backend.compiled else 2e-3
        )
        assert set(result.measures) == {m.name for m in InterventionalTask.description.measures}
        assert np.ptp(beliefs(result)) > 0


@pytest.mark.parametrize("method", QUICK)
def test_a_shorter_budget_is_a_prefix_whatever_the_workspace(method):
    [short] = run(1, Backend("cpu", True, 1), **quick(method, episodes=4))
    [long] = run(**quick(method, episodes=40))
    assert (short.tables["traces"]["edge_belief"] == long.tables["traces"]["edge_belief"][:4]).all()


@pytest.mark.parametrize("method", ["oriented", "meta_transfer"])
def test_the_inner_learning_rate_matters_and_a_wild_one_diverges(method):
    runs = [
        RunInput(settings_for(**quick(method, inner_lr=rate, episode_length=200)), replicate_id())
        for rate in (0, 0.1, 1e6)
    ]
    frozen, adapted, wild = InterventionalTask().run(runs, RunContext(CPU, {}))
    assert abs(beliefs(frozen) - beliefs(adapted)).max() > 1e-3
    assert (wild.status, wild.measures["shd"], wild.measures["true_edges"]) == ("diverged", None, 3)
    assert "diverged" not in (frozen.status, adapted.status)


@pytest.mark.parametrize(
    "changes",
    [
        {"graph": "jungle", "variables": 6},
        {"graph": "collider", "intervention_kind": "hard"},
        {"graph": "bidiag", "variables": 7, "graphs": 3, "inner_lr": 0},
        {"scm": "categorical", "categories": 4},
        {"targets": "known"},
    ],
    ids=str,
)
def test_oriented_recovers_graphs(changes):
    for result in run(2, **{**SMALL, "samples_per_variable": 2000, **changes}):
        measures = result.measures
        assert result.status == "converged"
        assert (measures["shd"], measures["sid"], measures["auprc"]) == (0, 0, 1)
        if "targets" in changes:
            assert measures["target_accuracy"] is None
        else:
            assert measures["target_accuracy"] > 0.85
        assert measures["total_samples"] == 5000 + 32 * len(result.tables["traces"]["episode"])
        assert ((beliefs(result) > 0.5) == result.tables["edges"]["true_edge"]).all()


def test_enco_recovers_a_chain():
    [result] = run(**SMALL, method="enco", graph_steps=4, fit_steps=400)
    assert result.status == "converged"


@pytest.mark.slow
def test_sdi_finds_the_edges_of_a_chain_and_their_targets():
    [result] = run(**SMALL, method="sdi", fit_steps=300, fit_batch=64, graph_steps=5, meta_lr=0.03)
    assert beliefs(result)[result.tables["edges"]["true_edge"]].min() > 0.8
    assert result.measures["learnt_edges"] <= 7
    assert result.measures["target_accuracy"] > 0.8


def test_appendix_e_learns_the_markov_blanket():
    [result] = run(**{**SMALL, "variables": 6}, method="meta_transfer", samples_per_variable=2000)
    learnt = np.zeros((6, 6))
    learnt[~np.eye(6, dtype=bool)] = beliefs(result)
    assert (learnt.diagonal(1) > 0.5).all()
    assert (learnt.diagonal(-1) > 0.5).sum() >= 4
    assert result.measures["cycles"] >= 4


def score_history(*states, certainty=0.99, **changes):
    """Follow a chain of 3 through states such as "01 12", which list edges by causal order."""
    scm = NeuralGraph({"scm": "neural", "variables": 3}, replicate_id(), {})
    scorer = RunScorer(
        scm, ScheduleSettings(episodes=len(states), episode_length=5, hold=3, **changes)
    )
    history = np.full((len(states), 3, 3), 1 - certainty) * ~np.eye(3, dtype=bool)
    for beliefs, state in zip(history, states, strict=True):
        for source, target in state.split():
            beliefs[scm.columns[int(source)], scm.columns[int(target)]] = certainty
        scorer.add(EdgeBeliefs(beliefs), 0)
    return scorer


def test_convergence_is_the_start_of_the_last_true_stretch():
    true = "01 12"
    scorer = score_history("01", true, true, true, "01 21", true, true, true, trace_every=2)
    measures = scorer.learner_measures()
    assert (scorer.status, measures["episodes_to_converge"]) == ("converged", 6)
    assert (measures["samples_to_converge"], measures["total_samples_to_converge"]) == (30, 5030)
    assert (measures["episodes_to_settle"], measures["mean_shd"]) == (1, 0.25)
    assert scorer.tables(0)["traces"]["episode"].tolist() == [2, 4, 6, 8]


def test_other_outcomes():
    late = score_history("", "", "01 12", "01 12")
    assert (late.status, late.learner_measures()["episodes_to_converge"]) == ("censored", None)
    cyclic = ["01 12"] * 3 + ["01 10 21"]
    names = ("shd", "hamming", "cycles", "episodes_to_settle", "confidently_wrong")
    for certainty in (0.9, 0.99):
        scorer = score_history(*cyclic, certainty=certainty)
        measures = [scorer.learner_measures()[name] for name in names]
        assert (scorer.status, measures) == ("censored", [2, 3, 1, None, certainty == 0.99])
    assert not late.learner_measures()["confidently_wrong"]
