"""Hidden causes confound pairs of variables, and change nothing else of an SCM."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from metatransfer.tasks.common.dags.cycles import reachable
from metatransfer.tasks.core.registry import GRAPH_SCMS
from metatransfer.tasks.files.bif import read_network
from tests.tasks.graphs.oracle import LAWN
from tests.tasks.helpers import replicate_id, run


def make_scm(kind, replicate=0, contents=None, **changes):
    settings = {"scm": kind, "graph": "er1", "variables": 6, "categories": 4, **changes}
    return GRAPH_SCMS.load(settings)(settings, replicate_id(replicate), contents or {})


@pytest.mark.parametrize("kind", GRAPH_SCMS.paths)
def test_hidden_causes_move_only_their_children_and_what_descends_from_them(kind, tmp_path):
    (tmp_path / "net.bif").write_text(LAWN)
    contents = {"network": read_network("net.bif", tmp_path.joinpath)}
    plain, scm = (make_scm(kind, 0, contents, hidden_causes=count) for count in (0, 1))
    assert plain.id == make_scm(kind, 0, contents).id != scm.id
    assert plain.nodes == scm.nodes and (plain.edges == scm.edges).all()
    [children] = scm.columns[scm.confounded]
    is_path = reachable(*np.argwhere(scm.edges).T, len(scm.nodes))
    is_moved = (plain.observe(500) != scm.observe(500)).any(axis=0)
    assert is_moved[children].all() and not is_moved[~is_path[children].any(axis=0)].any()
    targets = children.repeat(2)
    whole = scm.intervene(range(4), targets, 30, True)
    assert (scm.intervene(range(1, 3), targets[1:3], 7, True) == whole[1:3, :7]).all()


def test_pairs_that_no_path_joins_come_first_and_none_comes_twice_before_all_have():
    scm = make_scm("linear", graph="collider", variables=4, hidden_causes=7)
    pairs = list(map(tuple, scm.confounded.tolist()))
    assert set(pairs[:3]) == {(0, 1), (0, 2), (1, 2)}
    assert set(pairs[3:6]) == {(0, 3), (1, 3), (2, 3)} and pairs[6] == pairs[0]
    assert make_scm("neural", variables=2, hidden_causes=2).confounded.tolist() == [[0, 1]] * 2
    firsts = {tuple(make_scm("linear", r, hidden_causes=1).confounded[0]) for r in range(8)}
    assert len(firsts) > 3
    with pytest.raises(ValidationError, match="less than or equal to 1000"):
        make_scm("linear", hidden_causes=1001)


def test_noise_keeps_its_distribution_under_several_hidden_parents():
    scm = make_scm("linear", graph="collider", variables=4, hidden_causes=3)
    roots = scm.observe(20_000)[:, scm.columns[:3]] / np.sqrt(scm.variances[:3])
    assert np.cov(roots.T) == pytest.approx(0.4 + 0.6 * np.eye(3), abs=0.03)


@pytest.mark.parametrize("kind", ["linear", "neural"])
def test_only_a_hard_intervention_on_a_child_ends_the_confounding(kind):
    scm = make_scm(kind, graph="collider", variables=3, hidden_causes=1)
    first, second, last = scm.columns
    targets = np.array([first, second, last])
    hard, soft = (scm.intervene(range(3), targets, 4000, each) for each in (True, False))
    episodes = [*hard, *soft, *scm.draw_controls(range(1), 4000)]
    found = [stats.spearmanr(rows[:, first], rows[:, second]).statistic for rows in episodes]
    assert np.abs(found[:2]).max() < 0.05 and min(found[2:]) > 0.5


@pytest.mark.parametrize(("task", "kind"), [("graph", "linear"), ("observational", "additive")])
def test_a_learner_that_assumes_no_hidden_cause_joins_its_children(task, kind):
    settings = {"task": task, "scm": kind, "graph": "er0.001", "variables": 4}
    settings |= {"method": "sort_regress"}
    if task == "graph":
        settings |= {"episodes": 2, "hold": 1, "pretrain_samples": 1000}
    results = [run(**settings, hidden_causes=count)[0].measures for count in (0, 1)]
    assert [(each["true_edges"], each["learnt_edges"]) for each in results] == [(0, 0), (0, 1)]
