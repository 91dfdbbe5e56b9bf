import numpy as np
import pytest
import torch

from metatransfer.tasks.graphs.learners.neural.base import make_masked_mlp
from metatransfer.tasks.graphs.learners.neural.masked_mlp import (
    AdaptationRule,
    FitRule,
    all_sources,
    initial_weights,
)
from tests.tasks.graphs.oracle import NodeMLP

STATES = np.array([[2, 11, 3], [4, 2, 11]])
SOURCES = all_sources(2, 3)
OPTIMIZERS = {"sgd": torch.optim.SGD, "rmsprop": torch.optim.RMSprop, "adam": torch.optim.Adam}


def problem(*shape):
    random = np.random.default_rng(0)
    highs = STATES.reshape(2, *[1] * len(shape), 3)
    samples = random.integers(0, highs, (2, *shape, 3)).astype(np.int16)
    return random, initial_weights([(1, 2), (3, 4)], STATES, SOURCES, 32, 0.5), samples


@pytest.mark.parametrize(
    ("optimizer", "rates", "batch"),
    [
        ("sgd", [0, 0], 1),
        ("sgd", [0.2, 0], 1),
        ("sgd", [0.05, 0.5], 11),
        ("rmsprop", [0.002, 0.01], 8),
        ("adam", [0.01, 0.03], 3),
    ],
)
def test_online_likelihoods_match_autograd(backend, optimizer, rates, batch):
    random, weights, samples = problem(25)
    masks = random.random((2, 4, 3, 3)) < 0.6
    masks[:, 3] = masks[:, 1]
    model = make_masked_mlp(weights.copy(), STATES, SOURCES, backend)
    scores = model.score(samples, masks, AdaptationRule(rates, optimizer, batch))
    for run, graph, j in np.ndindex(scores.shape):
        node, total = NodeMLP(weights[run], j, STATES[run]), 0
        reference = OPTIMIZERS[optimizer](node.blocks, lr=rates[run])
        for start in range(0, 25, batch):
            part = samples[run, start : start + batch]
            terms = torch.stack([node.log_likelihood(x, masks[run, graph]) for x in part])
            total += terms.sum().item()
            reference.zero_grad()
            (-terms.mean()).backward()
            reference.step()
        assert scores[run, graph, j] == pytest.approx(total, rel=2e-4)
    assert (model.score(samples, masks, AdaptationRule(rates, optimizer, batch)) == scores).all()


@pytest.mark.parametrize("graphs", [1, 2, 3])
def test_fitting_matches_autograd(backend, graphs):
    random, weights, samples = problem(5, 24)
    masks = random.random((2, 5, graphs, 3, 3)) < 0.4
    intervened, rates = (
        random.integers(-1, 3, (2, 5, 24)).astype(np.int16),
        np.linspace(0.03, 0.01, 5),
    )
    model = make_masked_mlp(weights.copy(), STATES, SOURCES, backend)
    for part in (slice(2), slice(2, 5)):
        model.fit(
            (samples[:, part], intervened[:, part], masks[:, part]), FitRule(rates[part], 0.01)
        )
    full = np.ones((2, 1, 3, 3), bool)
    scores = model.score(samples[:, 0], full, AdaptationRule([0, 0]))
    for run, j in np.ndindex(2, 3):
        node = NodeMLP(weights[run], j, STATES[run])
        reference = torch.optim.Adam(node.blocks, weight_decay=0.01)
        for step, rate in enumerate(rates):
            reference.param_groups[0]["lr"] = rate
            reference.zero_grad()
            for t, sample in enumerate(samples[run, step]):
                term = node.log_likelihood(sample, masks[run, step, t // 8 * graphs // 3])
                (-term * float(intervened[run, step, t] != j) / 24).backward()
            reference.step()
        expected = sum(node.log_likelihood(x, full[0, 0]).item() for x in samples[run, 0])
        assert scores[run, 0, j] == pytest.approx(expected, rel=1e-4)


def test_a_graph_that_blows_up_leaves_no_trace(backend):
    _, weights, samples = problem(200)
    model, masks = make_masked_mlp(weights, STATES, SOURCES, backend), np.ones((2, 1, 3, 3), bool)
    before = model.score(samples, masks, AdaptationRule([0.1, 0.1], "sgd", 8))
    assert not np.isfinite(model.score(samples, masks, AdaptationRule([1e6, 1e6], "sgd", 8))).any()
    assert (model.score(samples, masks, AdaptationRule([0.1, 0.1], "sgd", 8)) == before).all()
