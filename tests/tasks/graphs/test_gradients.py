"""Appendix E by enumeration, and the other methods' gradients against literal loops."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.special import expit, logsumexp

from metatransfer.tasks.graphs.learners.neural import enco, meta_transfer, sdi
from metatransfer.tasks.graphs.learners.neural.base import make_masked_mlp
from metatransfer.tasks.graphs.learners.neural.masked_mlp import (
    AdaptationRule,
    all_sources,
    initial_weights,
)
from metatransfer.tasks.graphs.learners.neural.meta_transfer import penalty_gradient
from metatransfer.tasks.graphs.learners.neural.oriented import marginal_log_likelihoods
from metatransfer.tasks.graphs.learners.neural.rounds import Adam
from tests.tasks.helpers import CPU

PAIRS = ~np.eye(3, dtype=bool)


@pytest.fixture(scope="module")
def enumerated():
    """All 64 graphs on three nodes, and each node's online log-likelihood under each."""
    random, states = np.random.default_rng(0), np.full((1, 3), 3)
    graphs = np.zeros((64, 3, 3), bool)
    graphs[:, PAIRS] = list(itertools.product([False, True], repeat=6))
    sources = all_sources(*states.shape)
    model = make_masked_mlp(
        initial_weights([(1, 1)], states, sources, 32, 1.0), states, sources, CPU
    )
    samples = random.integers(0, 3, (1, 12, 3)).astype(np.int16)
    scores = model.score(samples, graphs[None], AdaptationRule([0.1], "sgd", 2))[0]
    return random.normal(size=(3, 3)), graphs, scores


def edge_log_priors(gamma, graphs):
    signed = torch.where(torch.tensor(graphs), gamma, -gamma)
    return torch.nn.functional.logsigmoid(signed) * torch.tensor(PAIRS)


def regret(gamma, graphs, scores):
    """Equation 77 and its gradient."""
    gamma = torch.tensor(gamma, requires_grad=True)
    log_prior = edge_log_priors(gamma, graphs).sum(dim=(1, 2))
    value = -(log_prior + torch.tensor(scores).sum(dim=1)).logsumexp(0)
    return value.item(), torch.autograd.grad(value, gamma)[0].numpy()


def test_proposition_4_the_regret_is_a_sum_over_nodes(enumerated):
    gamma, graphs, scores = enumerated
    log_priors = edge_log_priors(torch.tensor(gamma), graphs).numpy()
    total = 0
    for node in range(3):
        _, distinct = np.unique(graphs[:, :, node], axis=0, return_index=True)
        assert len(distinct) == 4
        total -= logsumexp(log_priors[distinct, :, node].sum(axis=1) + scores[distinct, node])
    assert total == pytest.approx(regret(*enumerated)[0], rel=1e-12)


def proposition_5(gamma, graphs, scores):
    prior = np.exp(edge_log_priors(torch.tensor(gamma), graphs).sum(dim=(1, 2)).numpy())
    gradient = np.zeros((3, 3))
    for i, j in zip(*PAIRS.nonzero(), strict=True):
        present, absent = [
            np.average(np.exp(scores[:, j]), weights=prior * (graphs[:, i, j] == on))
            for on in (True, False)
        ]
        gradient[i, j] = expit(gamma[i, j]) - expit(gamma[i, j] + math.log(present / absent))
    return gradient


def test_proposition_5_is_the_gradient(enumerated):
    np.testing.assert_allclose(proposition_5(*enumerated), regret(*enumerated)[1], atol=1e-12)


@pytest.mark.parametrize(
    "estimator", [meta_transfer.weighted_gradient, meta_transfer.rao_blackwell_gradient]
)
def test_both_estimators_tend_to_proposition_5(enumerated, estimator):
    gamma, graphs, scores = enumerated
    prior = edge_log_priors(torch.tensor(gamma), graphs).sum(dim=(1, 2)).exp().numpy()
    exact, errors = proposition_5(*enumerated), []
    for count in (20, 200_000):
        drawn = np.random.default_rng(1).choice(64, (1, count), p=prior)
        estimate = estimator(gamma[None], graphs[drawn], scores[drawn])[0]
        errors.append(abs(estimate - exact)[PAIRS].max())
    assert errors[1] < 0.005 < errors[0]
    assert abs(exact).max() > 0.1


def test_the_estimators_survive_huge_differences_and_unanimous_graphs():
    graphs, gamma = np.zeros((1, 2, 3, 3), bool), np.zeros((1, 3, 3))
    graphs[0, 0, 0, 1] = True
    scores = np.array([[[-9e4] * 3, [-1e4] * 3]])
    assert meta_transfer.weighted_gradient(gamma, graphs, scores)[0, 0, 1] == 0.5
    assert meta_transfer.rao_blackwell_gradient(gamma, graphs, scores)[0].tolist() == [
        [0, 0.5, 0],
        [0] * 3,
        [0] * 3,
    ]


def test_penalties_match_autograd(enumerated):
    gamma = torch.tensor(enumerated[0], requires_grad=True)
    beliefs = gamma.sigmoid() * torch.tensor(PAIRS)
    penalty = 0.3 * beliefs.sum() + 2 * torch.matrix_exp(beliefs**2).trace()
    actual = penalty_gradient(beliefs.detach().numpy()[None], 0.3, 2)[0]
    np.testing.assert_allclose(actual, torch.autograd.grad(penalty, gamma)[0], atol=1e-12)


def test_the_gradient_of_sdi(enumerated):
    random = np.random.default_rng(2)
    gamma = torch.tensor(enumerated[0], requires_grad=True)
    graphs = (random.random((4, 5, 3, 3)) < 0.5) & PAIRS
    scores = random.normal(size=(4, 5, 3))
    beliefs = gamma.sigmoid() * torch.tensor(PAIRS)
    penalty = 0.1 * beliefs.sum() + 0.5 * (beliefs * beliefs.T).cosh().tril(-1).sum()
    expected = torch.autograd.grad(penalty, gamma)[0].numpy()
    probabilities = beliefs.detach().numpy()
    for i, j, k in np.ndindex(3, 3, 4):
        weight = np.exp(scores[k, :, j].sum()) / np.exp(scores[:, :, j].sum(axis=1)).sum()
        expected[i, j] += weight * (probabilities[i, j] - graphs[k, :, i, j]).sum()
    np.testing.assert_allclose(
        sdi.gradient(probabilities[None], graphs[None], scores[None], 0.1, 0.5)[0], expected
    )


def test_the_gradients_of_enco(enumerated):
    random = np.random.default_rng(3)
    gamma, target = enumerated[0], 1
    theta = gamma - gamma.T
    losses = random.random((9, 3))
    graphs = (random.random((9, 3, 3)) < 0.5) & PAIRS
    graphs[:, 0, 2] = True
    expected = np.zeros((2, 3, 3))
    for i, j in ((1, 0), (1, 2), (2, 0)):
        added_loss = losses[graphs[:, i, j], j].mean() - losses[~graphs[:, i, j], j].mean()
        g, t = expit(gamma[i, j]), expit(theta[i, j])
        expected[0, i, j] = g * (1 - g) * t * (added_loss + 0.004)
        if i == target:
            expected[1, i, j], expected[1, j, i] = t * (1 - t) * g * added_loss * np.array([1, -1])
    actual = enco.gradients(
        gamma[None], theta[None], graphs[None], losses[None], np.array([target]), 0.004
    )
    np.testing.assert_allclose(np.concatenate(actual[:2]), expected)


def test_each_entry_of_adam_counts_its_own_steps():
    random = np.random.default_rng(4)
    ours = Adam(np.zeros(3), 0.1, (0.9, 0.8))
    values = [torch.zeros((), dtype=torch.float64) for _ in range(3)]
    theirs = torch.optim.Adam(values, 0.1, (0.9, 0.8))
    for gradient, where in zip(
        random.normal(size=(9, 3)), random.random((9, 3)) < 0.6, strict=True
    ):
        ours.descend(gradient, where)
        for value, entry, moves in zip(values, gradient, where, strict=True):
            value.grad = torch.tensor(entry) if moves else None
        theirs.step()
    np.testing.assert_allclose(ours.values, torch.stack(values))


def test_fresh_tables_have_the_dirichlet_multinomial_likelihood():
    random, states = np.random.default_rng(5), np.array([2, 3, 4, 9])
    samples = random.integers(0, states, (64, 4)).astype(np.int16)
    mask = np.triu(np.ones((4, 4), bool), 1)
    [scores] = marginal_log_likelihoods(
        samples[None], states[None], all_sources(1, len(states)), mask[None]
    )
    for node, score in enumerate(scores):
        rows, cells = (Counter(map(tuple, samples[:, :end])).values() for end in (node, node + 1))
        expected = sum(math.lgamma(states[node]) - math.lgamma(states[node] + n) for n in rows)
        assert score == pytest.approx(expected + sum(math.lgamma(n + 1) for n in cells))
