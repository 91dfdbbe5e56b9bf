import itertools

import numpy as np
import pytest
from scipy import stats

from metatransfer.tasks.core.registry import GRAPH_SCMS
from metatransfer.tasks.files.bif import read_network
from metatransfer.tasks.graphs.policies import random_targets
from metatransfer.tasks.graphs.scms import discrete
from tests.tasks.graphs.oracle import LAWN
from tests.tasks.helpers import replicate_id


@pytest.fixture(params=["categorical", "neural", "bif", "equal_strength"])
def make_scm(request, tmp_path):
    settings = {"scm": request.param, "graph": "full", "variables": 3, "categories": 3}
    (tmp_path / "net.bif").write_text(LAWN)
    contents = {"network": read_network("net.bif", tmp_path.joinpath)}
    return lambda replicate=0: GRAPH_SCMS.load(settings)(
        settings, replicate_id(replicate), contents
    )


def normalised(weights):
    return weights / weights.sum(axis=1, keepdims=True)


def assert_drawn_from(samples, scm, mechanisms):
    """Compare counts with the joint distribution that the mechanisms give, row by row."""
    in_order = samples[:, scm.columns]
    counts, expected = [], []
    for values in itertools.product(*(range(node.states) for node in scm.nodes)):
        row = np.array([values])
        factors = [
            normalised(mechanism(row[:, list(node.parents)]))[0, value]
            for mechanism, node, value in zip(mechanisms, scm.nodes, values, strict=True)
        ]
        counts.append((in_order == values).all(axis=1).sum())
        expected.append(np.prod(factors))
    assert sum(expected) == pytest.approx(1)
    tests = [
        stats.binomtest(int(k), len(samples), p) for k, p in zip(counts, expected, strict=True)
    ]
    assert min(test.pvalue for test in tests) > 1e-5


def test_observations_follow_the_mechanisms(make_scm):
    scm = make_scm()
    assert_drawn_from(scm.observe(30_000), scm, [scm.mechanism(index) for index in range(3)])


@pytest.mark.parametrize("hard", [False, True])
def test_an_episode_changes_its_target_alone(make_scm, hard):
    scm = make_scm()
    targets = random_targets(scm, range(8))
    samples = scm.intervene(range(8), targets, 20_000, hard)
    assert len(set(targets)) == 3
    for episode, column in enumerate(targets):
        index = list(scm.columns).index(column)
        mechanisms = [scm.mechanism(node) for node in range(3)]
        old, new = mechanisms[index], scm.intervention(episode, index, hard)
        mechanisms[index] = new
        assert_drawn_from(samples[episode], scm, mechanisms)
        low, high = (np.full((1, index), value) for value in (0, 1))
        assert not np.allclose(old(low), new(low))
        assert np.allclose(new(low), new(high)) == (hard or index == 0)


def test_draws_depend_on_neither_slicing_nor_tabulating(make_scm, monkeypatch):
    scm = make_scm()
    targets = random_targets(scm, range(9))
    samples = scm.intervene(range(9), targets, 50, False)
    observed = scm.observe(9000)
    monkeypatch.setattr(discrete, "_MAX_TABULATED", 0)
    part_targets = random_targets(make_scm(), range(4, 7))
    part = make_scm().intervene(range(4, 7), part_targets, 21, False)
    assert (part == samples[4:7, :21]).all()
    assert (part_targets == targets[4:7]).all()
    assert (make_scm().observe(8500) == observed[:8500]).all()
    assert make_scm(1).id != scm.id == make_scm().id
    assert (make_scm(1).observe(9000) != observed).any()


@pytest.mark.parametrize("size", [2, 7, 8, 17, 160])
def test_every_value_inverts_the_cumulative_probabilities_at_its_noise(size):
    settings = {"scm": "neural", "graph": "full", "variables": 6, "categories": size}
    scm = GRAPH_SCMS.load(settings)(settings, replicate_id(), {})
    noise, values = np.random.default_rng(0).random((6, 300)), np.empty((6, 300), np.int16)
    noise[:, :2] = 2.0**-33, 1 - 2.0**-33
    scm.fill_nodes(0, 6, noise, values)
    for index in range(6):
        cumulative = normalised(scm.mechanism(index)(values[:index].T)).cumsum(axis=1)
        assert (values[index] == (cumulative[:, :-1] < noise[index, :, None]).sum(axis=1)).all()


def test_both_kinds_of_mechanism_meet_the_same_graph():
    shape = {"graph": "er2", "variables": 9}
    tables, neural = (
        GRAPH_SCMS.load({"scm": scm})({"scm": scm, "categories": n, **shape}, replicate_id(), {})
        for scm, n in (("categorical", 2), ("neural", 5))
    )
    assert (tables.edges == neural.edges).all()
    assert np.tril(neural.edges).any()


def test_neural_mechanisms_are_as_sharp_as_the_published_recipe():
    import torch

    def published():
        first, second = torch.empty(48, 8), torch.empty(10, 48)
        for weights in (first, second):
            torch.nn.init.orthogonal_(weights, gain=2.5)
        inputs = torch.cartesian_prod(torch.arange(10), torch.arange(10, 20))
        hidden = torch.randn(20, 4)[inputs].flatten(1) @ first.T + torch.rand(48) - 0.5
        return (torch.nn.functional.leaky_relu(hidden, 0.1) @ second.T).softmax(dim=1).numpy()

    torch.manual_seed(0)
    scm = GRAPH_SCMS.load({"scm": "neural"})({"scm": "neural"}, replicate_id(), {})
    ours = [
        scm.draw_mechanism((5, seed), [10, 10], 10)(np.indices((10, 10)).reshape(2, -1).T)
        for seed in range(300)
    ]
    entropies = [
        stats.entropy(tables, axis=2).mean(axis=1) for tables in (ours, [published() for _ in ours])
    ]
    assert stats.ks_2samp(*entropies).pvalue > 0.01
