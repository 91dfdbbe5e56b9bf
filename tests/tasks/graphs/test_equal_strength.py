"""The edges of `equal_strength` carry the stated information at every number of categories."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from tests.tasks.graphs.test_hidden_causes import make_scm


@pytest.mark.parametrize("size", [2, 5, 20])
@pytest.mark.parametrize(
    ("parents", "changes", "nats"),
    [
        (1, {}, 0.2),
        (1, {"edge_nats": 0.69}, 0.69),
        (1, {"edge_nats": 0.001}, 0.001),
        (2, {}, 0.125),
        (3, {}, 0.25 / 3),
        (3, {"edge_nats": 0.05}, 0.05),
    ],
)
def test_each_parent_carries_the_stated_nats(size, parents, changes, nats):
    shape = {"graph": "collider", "variables": parents + 1, "categories": size}
    scm = make_scm("equal_strength", **shape, **changes)
    grid = np.indices([size] * parents).reshape(parents, -1).T
    table = scm.probabilities(parents, grid)
    for values in grid.T:
        rows = np.array([table[values == value].mean(axis=0) for value in range(size)])
        found = stats.entropy(rows, rows.mean(axis=0), axis=1).mean()
        assert found == pytest.approx(nats, rel=0.01 if parents == 1 else 0.15)


def test_the_recorded_information_is_flat_in_the_number_of_categories():
    for size in (2, 10, 160):
        scm = make_scm("equal_strength", variables=40, categories=size)
        stated = np.minimum(0.2, 0.25 / scm.edges.sum(axis=0)[np.nonzero(scm.edges)[1]])
        ratios = scm.edge_information()[scm.edges] / stated
        assert np.median(ratios) == pytest.approx(1, abs=0.05) and ratios.min() > 0.6


def test_a_soft_intervention_moves_a_marginal_that_was_nearly_uniform():
    scm = make_scm("equal_strength", graph="chain", categories=20)
    last = scm.columns[-1]
    [changed] = scm.intervene(range(1), np.array([last]), 1000, hard=False)
    counts = [np.bincount(rows[:, last], minlength=20) for rows in (scm.observe(1000), changed)]
    before, after = stats.chisquare(counts, axis=1).pvalue
    assert before > 0.01 and after < 1e-20


def test_a_node_may_have_hundreds_of_parents():
    scm = make_scm("equal_strength", graph="collider", variables=300, categories=2)
    assert 0.05 < scm.observe(500)[:, scm.columns[-1]].mean() < 0.95


def test_more_than_two_categories_can_carry_is_refused():
    with pytest.raises(ValidationError, match=r"less than or equal to 0\.69"):
        make_scm("equal_strength", edge_nats=0.7)
