"""The information of edges, against sums over whole tables and the formula for Gaussians."""

import numpy as np
import pytest
from scipy import stats

from metatransfer.study.config.resolve import Resolver
from tests.tasks.graphs.test_hidden_causes import make_scm

OWN = """
import torch
from torch.distributions import Categorical, Normal

import metatransfer


class Chain(metatransfer.GraphSCM):
    '''A coin sets a number's sign, which another coin copies, wrongly one time in ten.'''

    variable_types = ("continuous", "categorical")

    def mechanism(self, random, node, parents):
        if node == 1:
            return Normal(20 * parents.sum(1) - 10, 1)
        heads = 0.1 + 0.8 * (parents.sum(1) > 0) if node else torch.tensor(0.5)
        return Categorical(torch.stack([1 - heads, heads], -1))


class Ordered(metatransfer.GraphSCM):
    '''The last node's scale is the gap between its parents, which is positive in every row.'''

    def mechanism(self, random, node, parents):
        if node == 2:
            return Normal(0, parents[:, 1] - parents[:, 0])
        return Normal(parents.sum(1) + 0.1, 0.01 if node else 1)
"""


def exact_collider(scm):
    """Return the information of both edges into the last of three nodes."""
    size = scm.nodes[0].states
    table = scm.probabilities(2, np.indices((size, size)).reshape(2, -1).T).reshape(
        size, size, size
    )
    first, second = (scm.probabilities(root, np.zeros((1, 0), int))[0] for root in (0, 1))
    given = np.einsum("abx,b->ax", table, second), np.einsum("abx,a->bx", table, first)
    return [stats.entropy(rows, rows.mean(axis=0), axis=1).mean() for rows in given]


@pytest.mark.parametrize(("kind", "size"), [("neural", 3), ("categorical", 10), ("neural", 160)])
def test_categorical_edges_match_the_sum_over_the_whole_table(kind, size):
    scm = make_scm(kind, graph="collider", variables=3, categories=size)
    information = scm.edge_information()
    assert ((information > 0) == scm.edges).all() and (scm.edge_information() == information).all()
    found = information[scm.columns[:2], scm.columns[2]]
    assert found == pytest.approx(exact_collider(scm), rel=0.1, abs=0.01)


def test_a_single_parent_is_exact():
    scm = make_scm("categorical", graph="chain", variables=2, categories=160)
    rows = scm.probabilities(1, np.arange(160)[:, None])
    exact = stats.entropy(rows, rows.mean(axis=0), axis=1).mean()
    assert scm.edge_information().sum() == pytest.approx(exact)


def test_averaging_over_few_rows_adds_no_information():
    scm = make_scm("categorical", graph="collider", variables=5, categories=50)
    # It is below 0.0001 nats, and the plain average over 16 rows gives 0.03.
    assert scm.edge_information().max() < 0.003


@pytest.mark.parametrize("variables", [2, 4])
def test_linear_edges_are_near_the_formula_however_they_are_scaled(variables):
    for replicate in range(5):
        scm = make_scm("linear", replicate, graph="collider", variables=variables)
        parts = scm.parameters[-1]["weights"] ** 2 * scm.variances[:-1]
        exact = -np.log(1 - parts / (parts.sum() + 0.16 * scm.variances[-1])) / 2
        information = scm.edge_information()
        found = information[scm.columns[:-1], scm.columns[-1]]
        assert found == pytest.approx(0.9 * exact, rel=0.2, abs=0.02)
        scm.standardise(hard=True)
        assert (scm.edge_information() == information).all()


def test_a_users_scm_has_information_but_no_hidden_causes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "informed.py").write_text(OWN)
    for name in ("Chain", "Ordered"):
        Resolver().load_code(f"informed.py:{name}")
    scm = make_scm("informed.py:Chain", graph="chain", variables=3, hidden_causes=1)
    exact = [np.log(2), np.log(2) - stats.entropy([0.1, 0.9])]
    found = scm.edge_information()[scm.columns[:2], scm.columns[1:]]
    assert found == pytest.approx(exact, abs=0.01) and not len(scm.confounded)
    scm = make_scm("informed.py:Ordered", graph="full", variables=3)
    assert (np.isnan(scm.edge_information()) == scm.edges).all()
