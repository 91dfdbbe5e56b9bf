"""Choosing targets, and knowing when to stop."""

import itertools

import networkx as nx
import numpy as np
import pytest
import torch
from scipy.sparse import coo_array

from metatransfer.tasks.common.dags.cycles import depths, edges_to_drop, reachable
from metatransfer.tasks.core.graph_data import EdgeBeliefs
from metatransfer.tasks.graphs.beliefs import PairBeliefs
from metatransfer.tasks.graphs.learners.neural.base import discrepancy
from metatransfer.tasks.graphs.learners.neural.masked_mlp import all_sources, initial_weights
from metatransfer.tasks.graphs.policies import StoppingRule, adaptive_scores, uncertainty_scores
from tests.tasks.graphs.oracle import NodeMLP
from tests.tasks.helpers import run

GRAPH = {"task": "graph", "scm": "neural", "graph": "er1", "variables": 6, "targets": "known"}
QUICK = {**GRAPH, "pretrain_steps": 30, "pretrain_samples": 300, "hold": 1, "rehearsal": 4}
POLICIES = ["random", "round_robin", "uncertainty", "ait", "adaptive"]


def listed(matrix):
    return PairBeliefs.of(EdgeBeliefs(np.array(matrix, float)))


def test_scores_are_the_sums_that_the_manual_gives():
    matrix = np.array([[0, 0.5, 0.9], [0.2, 0, 0], [0, 1, 0]])
    entropy = [np.log(2) - 0.9 * np.log(0.9) - 0.1 * np.log(0.1), 0.5004024, 0]
    for beliefs in (listed(matrix), PairBeliefs.of(EdgeBeliefs(coo_array(matrix)))):
        assert uncertainty_scores(beliefs) == pytest.approx(entropy)
        assert adaptive_scores(beliefs, np.array([3, 0, 1])) == pytest.approx([0.13, 0.04, 0])


@pytest.mark.parametrize("seed", range(5))
def test_cycles_lose_their_weakest_edges_as_in_networkx(seed):
    random = np.random.default_rng(seed)
    tails, heads = np.nonzero((random.random((9, 9)) < 0.3) & ~np.eye(9, dtype=bool))
    strengths = random.random(len(tails))
    graph = nx.DiGraph(zip(tails.tolist(), heads.tolist(), strict=True))
    graph.add_nodes_from(range(9))
    paths = [[nx.has_path(graph, i, j) for j in range(9)] for i in range(9)]
    assert reachable(tails, heads, 9).tolist() == paths
    for edge in strengths.argsort():
        if nx.has_path(graph, heads[edge], tails[edge]):
            graph.remove_edge(tails[edge], heads[edge])
    kept = ~edges_to_drop(tails, heads, strengths)
    assert set(zip(tails[kept], heads[kept], strict=True)) == set(graph.edges) and not kept.all()
    generations = [sorted(nodes) for nodes in nx.topological_generations(graph)]
    depth = depths(tails[kept], heads[kept], 9)
    assert [np.flatnonzero(depth == n).tolist() for n in range(depth.max() + 1)] == generations


def simulate(weights, states, mask, target, noise):
    """One-hot rows of the other nodes, by ancestral sampling."""
    rows = np.zeros(noise.shape, int)
    order = nx.topological_sort(nx.DiGraph(mask))
    for node, (row, draws) in itertools.product(order, zip(rows, noise, strict=True)):
        network, probabilities = NodeMLP(weights, node, states), []
        for value in range(states[node]):
            row[node] = value
            with torch.no_grad():
                probabilities.append(network.log_likelihood(row, mask).exp().item())
        if node == target:
            probabilities = np.full(states[node], 1 / states[node])
        row[node] = (np.cumsum(probabilities)[:-1] < draws[node]).sum()
    return np.eye(states.max())[np.delete(rows, target, axis=1)]


def test_aits_score_is_the_variance_between_graphs_over_that_within():
    random, states, sources = np.random.default_rng(0), np.array([3, 2, 3]), all_sources(1, 3)
    [weights] = initial_weights([(1, 2)], states[None], sources, 32, 3.0)
    masks = np.zeros((3, 3, 3), bool)
    masks[0, 0, 1] = masks[0, 1, 2] = masks[1, 2, 1] = masks[1, 2, 0] = masks[2, 0, 1] = True
    margins, noise = masks - 0.5, random.random((16, 3))
    margins[0, 2, 0] = 0.1  # the weakest edge of a cycle
    expected = []
    for target in range(3):
        outcomes = np.array([simulate(weights, states, mask, target, noise) for mask in masks])
        means = outcomes.mean(axis=1, keepdims=True)
        expected.append(((means - means.mean(axis=0)) ** 2).sum() / ((outcomes - means) ** 2).sum())
    assert discrepancy(weights, states, sources[0], margins, noise) == pytest.approx(expected)


@pytest.mark.parametrize("candidates", [0, 3])
def test_policies_meet_the_same_scms_and_no_run_steers_another(candidates):
    chosen = {}
    for policy in POLICIES:
        first, second = run(2, **QUICK, policy=policy, candidates=candidates, episodes=14)
        [alone] = run(**QUICK, policy=policy, candidates=candidates, episodes=9)
        for column in ("intervened", "edge_belief"):
            assert (alone.tables["traces"][column] == first.tables["traces"][column][:9]).all()
        chosen[tuple(first.tables["traces"]["intervened"])] = first.scm_id, second.scm_id
    assert len(chosen) == len(POLICIES) and len(set(chosen.values())) == 1


def test_variables_take_turns_under_a_learner_that_has_no_doubt():
    design = {**GRAPH, "scm": "linear", "episodes": 12, "pretrain_samples": 50}
    adaptive, in_turn = (run(**design, policy=name)[0] for name in ("adaptive", "round_robin"))
    assert (adaptive.tables["traces"]["intervened"] == in_turn.tables["traces"]["intervened"]).all()


def test_adaptive_is_quicker_than_random_and_a_stop_is_judged_on_the_graph_of_its_time():
    design = {**GRAPH, "variables": 12, "candidates": 8, "episodes": 70, "hold": 1}
    by_chance, adaptive = (run(6, **design, policy=name) for name in ("random", "adaptive"))
    spent = [
        sum(result.measures["episodes_to_converge"] or 70 for result in results)
        for results in (by_chance, adaptive)
    ]
    assert spent[1] < spent[0]
    for result in adaptive:
        shd = result.tables["traces"]["shd"][result.measures["samples_at_stop"] // 32 - 1]
        assert (result.measures["shd_at_stop"], result.measures["right_at_stop"]) == (shd, shd == 0)


@pytest.mark.parametrize(
    ("beliefs", "fired_at"),
    [
        ([1] * 9, 2),
        ([0.4] * 3 + [1] * 9, 7),
        ([0.4] * 3 + [1, 1, 0] + [1] * 9, 13),
        ([0.8] * 8 + [0.96] * 4, 9),
        ([0.8] * 20, None),
    ],
)
def test_the_rule_waits_for_a_graph_that_stands_and_little_doubt(beliefs, fired_at):
    rule = StoppingRule()
    for episodes, belief in enumerate(beliefs, start=1):
        rule.add(episodes, listed([[0, belief], [0, 0]]))
    assert rule.fired_at == fired_at
