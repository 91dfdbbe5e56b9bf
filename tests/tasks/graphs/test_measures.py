import itertools
import re
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from metatransfer.errors import InputError, InputWarning
from metatransfer.schema import OwnMeasure
from metatransfer.tasks.core.graph_data import EdgeBeliefs
from metatransfer.tasks.core.registry import TASKS
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.graphs import base
from metatransfer.tasks.graphs.beliefs import as_dense
from metatransfer.tasks.graphs.experiment import Experiment
from metatransfer.tasks.graphs.learners.base import SequentialLearner
from metatransfer.tasks.graphs.learners.observational.baselines import Empty
from metatransfer.tasks.graphs.scoring import RunScorer
from metatransfer.tasks.graphs.stored_edges import StoredEdges
from tests.tasks.helpers import CPU, replicate_id, settings_for

OBSERVATIONAL = {"task": "observational", "scm": "linear", "variables": 5, "samples": 60}
OBSERVATIONAL |= {"method": "sort_regress"}
GRAPH = {"task": "graph", "variables": 4, "episodes": 7, "episode_length": 9, "hold": 1}
GRAPH |= {"pretrain_samples": 40}
REFITTED = GRAPH | {"scm": "linear", "method": "sort_regress"}
ORIENTED = GRAPH | {"categories": 3, "pretrain_steps": 5, "hidden_units": 8}
REDRAWN = GRAPH | {"scm": "sdi_neural", "categories": 3, "method": "sdi", "redraw_every": 3}
REDRAWN |= {"fit_steps": 2, "graph_steps": 2, "hidden_units": 8}


class Run:
    """A computed run, with its row."""

    def __init__(self, settings, replicate=0, context=None, **fields):
        settings = settings_for(**settings)
        self.task = TASKS.load(settings)()
        self.input = RunInput(settings, replicate_id(replicate), **fields)
        [result] = self.task.run([self.input], context or RunContext(CPU, {}))
        self.row = settings | {"scm_id": result.scm_id, "status": result.status} | result.measures
        self.tables = result.tables

    def problem(self, **changes):
        return self.task.problem(self.input, self.row | changes, self.tables)


def record_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def recording(self, *arguments):
        calls.append((self, *arguments, original(self, *arguments)))
        return calls[-1][-1]

    monkeypatch.setattr(owner, name, recording)
    return calls


def assert_same_data(rebuilt, seen):
    for name, value in vars(seen).items():
        np.testing.assert_array_equal(getattr(rebuilt, name), value, strict=True)


@pytest.fixture
def own(monkeypatch):
    """Makes a measure of each function, as if a study had listed it."""
    functions = {}
    monkeypatch.setattr(base, "installed", functions.get)

    def install(**given):
        functions.update({f"m.py:{name}": function for name, function in given.items()})
        return tuple(OwnMeasure(name, f"m.py:{name}", "0") for name in given)

    return install


@pytest.mark.parametrize(
    "settings",
    [
        OBSERVATIONAL,
        OBSERVATIONAL | {"scm": "gp", "standardised": True, "method": "notears"},
        OBSERVATIONAL | {"scm": "additive", "method": "model_averaging"},
        REFITTED,
        REFITTED | {"policy": "round_robin", "targets": "known", "intervention_kind": "hard"},
        REFITTED | {"policy": "uncertainty", "trace_every": 0, "standardised": False},
    ],
)
def test_a_problem_is_what_the_learner_saw_and_answered(settings, monkeypatch):
    fits = record_calls(monkeypatch, SequentialLearner, "fit")
    run = Run(settings)
    learner, [seen], _ = fits[-1]
    [answer], problem = learner.edge_beliefs(), run.problem()
    assert_same_data(problem.data, seen)
    assert np.array_equal(problem.beliefs.probability, answer.probability)
    weights = answer.probability if answer.weights is None else answer.weights
    assert np.array_equal(problem.beliefs.weights, weights) and weights.any()
    wrong = problem.truth != problem.beliefs.graph
    assert (wrong | wrong.T).sum() == 2 * run.row["shd"]


@pytest.mark.parametrize(
    "changes", [{"policy": "adaptive", "trace_every": 3}, {"variables": 101, "graph": "er1"}]
)
def test_a_problem_has_every_episode_of_a_learner_that_updates(changes, monkeypatch):
    drawn = record_calls(monkeypatch, Experiment, "_as_shown")
    scored = record_calls(monkeypatch, RunScorer, "add")
    run = Run(ORIENTED | changes)
    problem, episodes = run.problem(), [data.values for *_, some in drawn for data in some]
    assert np.array_equal(problem.data.by_environment()[1:], episodes)
    assert np.array_equal(problem.beliefs.probability, as_dense(scored[-1][1]).probability)
    assert run.task.rescore(run.row, run.tables).items() <= run.row.items()


@pytest.mark.parametrize("policy", ["random", "round_robin", "uncertainty"])
def test_redrawn_observations_follow_the_episodes(policy, monkeypatch):
    observed = record_calls(monkeypatch, Experiment, "_observe")
    drawn = record_calls(monkeypatch, Experiment, "_as_shown")
    rebuilt = Run(REDRAWN | {"policy": policy}).problem().data.by_environment()
    first, *later = (data.values for *_, [data] in observed)
    seen = [first, *(data.values for *_, some in drawn for data in some), *later]
    assert len(seen) == len(rebuilt) == 10
    assert all(map(np.array_equal, rebuilt, seen))


def test_a_large_graph_keeps_the_weights_of_edges_that_are_not_believed(monkeypatch):
    weights = np.diag(np.arange(100.0), 1)
    beliefs = EdgeBeliefs(weights > 90, weights)
    monkeypatch.setattr(Empty, "edge_beliefs", lambda _: beliefs)
    run = Run(GRAPH | {"scm": "linear", "method": "empty", "variables": 101, "episodes": 1})
    assert np.array_equal(run.problem().beliefs.weights, weights)


def test_a_failed_run_has_its_data_and_no_beliefs():
    failed = {"scm_id": None, "status": "failed"}
    for settings in (OBSERVATIONAL, REFITTED):
        run = Run(settings)
        problem = run.task.problem(run.input, run.row | failed, {})
        assert problem.beliefs is None and np.array_equal(problem.truth, run.problem().truth)
        assert_same_data(problem.data, run.problem().data)
    run = Run(REFITTED | {"policy": "uncertainty"})
    with pytest.warns(InputWarning, match="only the observational"):
        assert len(run.task.problem(run.input, run.row | failed, {}).data.values) == 40


def test_a_problem_that_cannot_be_rebuilt_is_refused():
    run = Run(REFITTED | {"policy": "uncertainty"})
    whole = run.problem().data
    with pytest.raises(InputError, match="does not draw again"):
        run.problem(scm_id="another")
    del run.tables["choices"]
    assert_same_data(run.problem().data, whole)
    del run.tables["traces"]
    with pytest.raises(InputError, match="only with trace_every: 1"):
        run.problem()
    run = Run(OBSERVATIONAL)
    run.tables["edges"]["true_edge"][0] ^= True
    with pytest.raises(InputError, match="does not draw again"):
        run.problem()


@pytest.mark.parametrize(
    ("settings", "ranked_by"),
    [
        (OBSERVATIONAL | {"method": "notears", "standardised": True}, "weights"),
        (OBSERVATIONAL | {"method": "model_averaging"}, "probability"),
        (REFITTED, "probability"),
        (ORIENTED | {"episodes": 30}, "probability"),
    ],
)
def test_built_in_measures_agree_with_scikit_learn_and_with_the_stored_rows(settings, ranked_by):
    run = Run(settings, replicate=1)
    problem = run.problem()
    truth, graph = problem.truth, problem.beliefs.graph
    pairs = ~np.eye(len(truth), dtype=bool)
    scores = abs(getattr(problem.beliefs, ranked_by))[pairs]
    expected = {
        "auroc": roc_auc_score(truth[pairs], scores),
        "auprc": average_precision_score(truth[pairs], scores),
        "f1": f1_score(truth[pairs], graph[pairs]),
        "skeleton_f1": f1_score((truth | truth.T)[pairs], (graph | graph.T)[pairs]),
    }
    assert {name: run.row[name] for name in expected} == pytest.approx(expected)
    assert run.task.rescore(run.row, run.tables).items() <= run.row.items()


def test_the_true_class_has_no_distance_and_leads(monkeypatch):
    undirected = {"graph": "chain", "method": "empty"}
    truth = Run(OBSERVATIONAL | undirected).problem().truth
    beliefs = EdgeBeliefs(truth | truth.T, is_cpdag=True)
    monkeypatch.setattr(Empty, "edge_beliefs", lambda _: beliefs)
    run = Run(OBSERVATIONAL | undirected)
    assert [run.row[name] for name in ("shd", "shd_cpdag", "is_cpdag")] == [4, 0, True]

    def lead(**changes):
        return run.task.describe([settings_for(**OBSERVATIONAL | changes)]).lead

    assert (lead().measure, lead().flag) == ("shd_cpdag", "is_cpdag")
    assert lead(standardised=True).flag is None
    assert lead(standardised=True, noise="gumbel") == lead(standardised=True, scm="gp") == lead()


def test_varsortability_warns_also_of_learners_that_are_fitted_once():
    settings = settings_for(**REFITTED, refits_per_doubling=0)
    description = TASKS.load(settings)().describe([settings])
    assert description.measure("varsortability").warning.above == 0.9
    assert not description.measure("r2_sortability").warning


def test_a_measure_takes_its_arguments_by_name_or_in_order(own):
    def spoiling(truth, beliefs, data):
        truth[:], beliefs.probability[:], data.values[:] = 0, 0, 0

    measures = own(
        spoiling=spoiling,
        in_order=lambda a, b, c: a.sum() + b.graph.sum() + len(c.values),
        by_name=lambda data, *, truth: torch.tensor(data.values[0, 0] + truth.sum()),
        mixed=lambda beliefs, dag, factor=2: factor * (dag & beliefs.graph).sum(),
        starred=lambda *given: len(given) == 3,
        undefined=lambda truth, /: np.nan,
    )
    plain, run = Run(OBSERVATIONAL), Run(OBSERVATIONAL, own_measures=measures)
    problem = plain.problem()
    edges, graph = problem.truth.sum(), problem.beliefs.graph
    assert run.row == plain.row | {
        "spoiling": None,
        "in_order": edges + graph.sum() + 60,
        "by_name": problem.data.values[0, 0] + edges,
        "mixed": 2 * (problem.truth & graph).sum(),
        "starred": 1,
        "undefined": None,
    }


def test_no_data_are_drawn_for_a_measure_that_takes_none(own):
    run = Run(REFITTED | {"policy": "uncertainty", "trace_every": 0})
    del run.tables["choices"]  # The data can then not be rebuilt.
    measures = own(rows=lambda data: len(data.values), edges=lambda truth: truth.sum())
    later = replace(run.input, own_measures=measures)
    with pytest.warns(InputWarning, match="m.py:rows is null.*\n.*trace_every"):
        values = run.task.compute_own_measures(later, run.row, run.tables)
    assert values == {"rows": None, "edges": run.row["true_edges"]}


def test_a_tuning_run_has_the_measure_and_no_tables(own):
    measures = own(mean=lambda beliefs, data: beliefs.weights.mean() + data.values.mean())
    for settings in (OBSERVATIONAL, REFITTED):
        tuning = Run(settings, own_measures=measures, objective="mean")
        assert tuning.row["mean"] and not tuning.tables
        assert tuning.row == Run(settings, own_measures=measures).row


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda truth: np.linalg.inv(truth), r"(?s)^Traceback[^/]*\S*test_measures.*LinAlgError"),
        (lambda truth: truth.sum(axis=0), r"returned array\(\[\d"),
        (lambda truth: "0.5", "returned '0.5'"),
        (lambda truth: np.inf, "returned inf"),
        (lambda truth: sys.exit(3), "SystemExit: 3"),
        (lambda a, b, c, fourth: 0, "missing.*fourth"),
    ],
)
def test_a_faulty_measure_is_null_and_said_under_one_first_line(own, function, said):
    measures, context = own(bad=function, good=lambda truth: 1), RunContext(CPU, {})
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        rows = [Run(OBSERVATIONAL, k, context, own_measures=measures).row for k in (0, 1)]
    assert [(row["status"], row["bad"], row["good"]) for row in rows] == [("done", None, 1)] * 2
    assert len(caught) == 2
    for first_line, text in (str(warning.message).split("\n", 1) for warning in caught):
        assert first_line == "The measure m.py:bad is null for some runs:" and re.search(said, text)
    with pytest.raises((ValueError, TypeError, SystemExit)):
        Run(OBSERVATIONAL, 0, RunContext(CPU, {}, debug=True), own_measures=measures)


def test_a_measure_may_not_take_a_built_in_name(own):
    run = Run(OBSERVATIONAL)
    assert run.task.describe([run.input.settings], own(mine=len)).shown[0] == "mine"
    with pytest.raises(InputError, match=r"m.py:auroc .* built-in measure"):
        run.task.describe([run.input.settings], own(auroc=len))


@pytest.mark.parametrize(("settings", "lost"), [(OBSERVATIONAL, "belief"), (REFITTED, "weight")])
def test_rows_without_all_the_beliefs_give_the_right_value_or_none(
    own, monkeypatch, recwarn, settings, lost
):
    """Learners of every kind, as a user's class whose run was stored by version 0.1."""
    measures = own(
        found=lambda truth, beliefs: (truth & (beliefs.probability > 0.5)).sum(),
        brier=lambda truth, beliefs: ((truth - beliefs.probability) ** 2).mean(),
        norm=lambda beliefs: abs(beliefs.weights).sum(),
        flag=lambda beliefs: beliefs.is_cpdag,
    )
    random, size = np.random.default_rng(0), settings["variables"]
    for is_soft, has_weights, is_acyclic, is_cpdag in itertools.product([False, True], repeat=4):
        soft, weights = random.random((2, size, size)) * ~np.eye(size, dtype=bool)
        soft = np.triu(soft) if is_acyclic else soft + 0.5 * (soft > 0) * (1 - soft)
        beliefs = EdgeBeliefs(soft if is_soft else soft > 0.5, weights if has_weights else None)
        beliefs = replace(beliefs, is_cpdag=is_cpdag)
        monkeypatch.setattr(Empty, "edge_beliefs", lambda _, beliefs=beliefs: beliefs)
        run = Run(settings | {"method": "empty"}, own_measures=measures)
        row = run.row | {"method": "mine.py:Mine", "is_cpdag": None}
        del run.tables["edges"][lost]
        filled = run.task.rescore(row, run.tables)
        filled |= run.task.compute_own_measures(run.input, row, run.tables)
        known = {name: value for name, value in filled.items() if value is not None}
        assert known.items() <= run.row.items()
        assert known.keys() >= {"auroc", "auprc", "f1", "skeleton_f1", "shd_cpdag"}
        assert "found" in known or (lost == "belief" and row["cycles"])
    assert "did not store" in str(recwarn.pop(InputWarning).message)


@pytest.mark.parametrize("method", ["notears", "cam", "gsf", "random", "order_search"])
def test_a_built_in_learners_beliefs_need_no_column_of_their_own(method):
    run = Run(OBSERVATIONAL | {"method": method, "variables": 3})
    problem = run.problem()
    del run.tables["edges"]["belief"]
    edges = StoredEdges(run.row | {"is_cpdag": None}, run.tables["edges"], problem.names)
    beliefs, guessed = edges.beliefs()
    assert not guessed and beliefs.is_cpdag == problem.beliefs.is_cpdag
    assert np.array_equal(beliefs.probability, problem.beliefs.probability)
