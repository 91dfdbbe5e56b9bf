import itertools

import networkx as nx
import numpy as np
import pytest
from causallearn.graph.Dag import Dag
from causallearn.graph.GraphNode import GraphNode
from causallearn.graph.SHD import SHD
from causallearn.utils.DAG2CPDAG import dag2cpdag
from scipy import stats
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from metatransfer.tasks.common.dags import metrics
from metatransfer.tasks.common.dags.equivalence import cpdag_of, shd_cpdag, sid_range
from metatransfer.tasks.common.dags.families import FAMILIES, DagSettings
from tests.tasks.helpers import replicate_id

NAMES = [*FAMILIES, "er0.5", "er4", "sf1", "sf10", "gran_dag_sf3", "notears_sf3"]


def graph(size, *edges):
    adjacency = np.zeros((size, size), bool)
    for edge in edges:
        adjacency[int(edge[0]), int(edge[1])] = True
    return adjacency


@pytest.mark.parametrize(
    ("family", "size", "edges"),
    [
        ("chain", 4, "01 12 23"),
        ("bidiag", 4, "01 02 12 13 23"),
        ("collider", 4, "03 13 23"),
        ("full", 3, "01 02 12"),
        ("tree", 6, "01 02 13 14 25"),
        ("jungle", 8, "01 02 13 14 25 26 37 03 04 05 06 17"),
    ],
)
def test_fixed_families(family, size, edges):
    assert (FAMILIES[family](size, (0, 0)) == graph(size, *edges.split())).all()


@pytest.mark.parametrize(("family", "size"), list(itertools.product(NAMES, (2, 3, 40))))
def test_edges_follow_the_order_and_the_order_is_shuffled(family, size):
    drawn = [DagSettings(graph=family, variables=size).draw(replicate_id(r)) for r in range(12)]
    assert not any(np.tril(edges).any() for edges, _ in drawn)
    assert all(sorted(columns) == list(range(size)) for _, columns in drawn)
    assert len({tuple(columns) for _, columns in drawn}) > 1


@pytest.mark.parametrize("size", [20, 100])
def test_random_families_keep_their_degree(size):
    def counts(family):
        return np.array([FAMILIES[family](size, (1, seed)).sum(axis=0) for seed in range(100)])

    for degree in (0.5, 1, 2, 3, 4, 9):
        assert counts(f"er{degree}").mean() == pytest.approx(degree, rel=0.06)
    assert (counts("sf1").sum(axis=1) == size - 1).all()
    assert 2.5 < counts("sf4").mean() < 4
    assert counts("sf1").max(axis=1).mean() > 1.5 * counts("er1").max(axis=1).mean()


@pytest.mark.parametrize(
    ("family", "replace"), [("sf3", True), ("sf10", True), ("notears_sf3", False)]
)
def test_scale_free_graphs_are_those_of_literal_preferential_attachment(family, replace):
    random, picks = np.random.default_rng(0), int(family.rpartition("f")[2])

    def attach():
        edges = np.zeros((20, 20), bool)
        for new in range(1, 20):
            weights = edges.sum(axis=0)[:new] + 1
            count = picks if replace else min(picks, new)
            edges[new, random.choice(new, count, replace, weights / weights.sum())] = True
        return edges

    def summary(edges):
        return edges.sum(), edges.sum(axis=0).max(), (edges.sum(axis=0) == 0).sum()

    ours = [summary(FAMILIES[family](20, (2, seed))) for seed in range(200)]
    theirs = [summary(attach()) for _ in ours]
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.01


def test_a_graph_holds_no_more_edges_than_fit():
    for family in ("er3", "er1000", "notears_sf6", "notears_sf1000"):
        assert FAMILIES[family](7, (0, 0)).sum() == 21


def test_a_family_has_one_spelling():
    spellings = {"ER4": "er4", "ER-4": "er4", "er04.0": "er4", "er.50": "er0.5", "SF 10": "sf10"}
    spellings |= {"er0.00001": "er0.00001", "GraN-DAG-SF2": "gran_dag_sf2", "Chain": "chain"}
    assert {given: DagSettings(graph=given).graph for given in spellings} == spellings


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("err3", "Did you mean 'er3'"),
        ("sf", "Did you mean 'sf1'"),
        ("chain2", "Did you mean 'chain'"),
        ("er0", "K in erK must be a number above 0"),
        ("sf1.5", "K in sfK must be a whole number"),
        ("sf1001", "at most 1000"),
    ],
)
def test_a_wrong_family_is_refused(name, message):
    with pytest.raises(ValueError, match=message):
        DagSettings(graph=name)


def test_distances():
    truth = graph(3, "01", "12")
    for edges, shd, sid in (("01 12", 0, 0), ("10 12", 1, 3), ("01 12 02", 1, 0), ("", 2, 3)):
        learnt = graph(3, *edges.split())
        assert (metrics.shd(truth, learnt), metrics.sid(truth, learnt)) == (shd, sid)
    assert metrics.shd(truth, graph(3, "01", "10", "12")) == 1


def test_only_the_weakest_edges_of_cycles_are_dropped():
    strengths = np.zeros((5, 5))
    for edge, value in {"01": 0.9, "12": 0.7, "20": 0.8, "23": 0.55, "34": 0.6, "43": 0.99}.items():
        strengths[int(edge[0]), int(edge[1])] = value
    kept = metrics.without_cycles(strengths > 0.5, strengths)
    assert (kept == graph(5, "01", "20", "23", "43")).all()


def random_dag(random, size):
    order = random.permutation(size)
    return np.triu(random.random((size, size)) < random.uniform(0.2, 0.8), 1)[np.ix_(order, order)]


@pytest.mark.parametrize("seed", range(8))
def test_areas_and_f1_match_scikit_learn_with_ties(seed):
    random, pairs = np.random.default_rng(seed), ~np.eye(7, dtype=bool)
    truth = random_dag(random, 7)
    strengths = (random.random((7, 7)) + 0.3 * truth).round(seed % 3)
    learnt, upper = (strengths > 0.6) & pairs, np.triu(pairs)
    for ours, theirs, guess in (
        (metrics.auprc, average_precision_score, strengths),
        (metrics.auroc, roc_auc_score, strengths),
        (metrics.f1, f1_score, learnt),
    ):
        assert ours(truth, guess) == pytest.approx(theirs(truth[pairs], guess[pairs]))
    expected = f1_score((truth | truth.T)[upper], (learnt | learnt.T)[upper])
    assert metrics.skeleton_f1(truth, learnt) == pytest.approx(expected)


def test_measures_of_empty_graphs():
    empty, chain = graph(3), graph(3, "01", "12")
    for measure in (metrics.auprc, metrics.auroc, metrics.f1, metrics.skeleton_f1):
        assert measure(empty, empty) is None
    assert metrics.f1(chain, empty) == metrics.skeleton_f1(chain, empty) == 0
    assert metrics.f1(empty, chain) == 0
    assert metrics.auroc(chain, 0.0 * empty) == 0.5


def test_classes_and_their_shd_match_causal_learn():
    def their_class(dag):
        nodes = [GraphNode(str(node)) for node in range(len(dag))]
        theirs = Dag(nodes)
        for source, target in np.argwhere(dag):
            theirs.add_directed_edge(nodes[source], nodes[target])
        return dag2cpdag(theirs)

    random = np.random.default_rng(0)
    for size in [*range(2, 10)] * 5:
        truth = random_dag(random, size)
        for learnt in (random_dag(random, size), truth & (random.random(truth.shape) < 0.8)):
            learnt_class = their_class(learnt)
            assert (cpdag_of(learnt) == (learnt_class.graph == -1)).all()
            expected = SHD(their_class(truth), learnt_class).get_shd()
            assert shd_cpdag(truth, learnt, False) == expected
            assert shd_cpdag(truth, learnt_class.graph == -1, True) == expected


@pytest.mark.parametrize(
    ("edges", "is_cpdag", "expected"),
    [
        ("10 21 32", False, 0),  # another member of the class
        ("01 12 21 23 32", True, 0),  # partly directed, and extended only by members
        ("01 12 23 30", False, 4),  # a cycle
        ("01 10 12 21 23 32 30 03", True, 1),  # a square, which no DAG extends
        ("01 12 21 32", True, 2),  # either direction of 1 – 2 would make a new v-structure
    ],
)
def test_the_shd_between_classes_takes_any_graph(edges, is_cpdag, expected):
    assert shd_cpdag(graph(4, "01", "12", "23"), graph(4, *edges.split()), is_cpdag) == expected


def v_structures(edges):
    directed, joined = edges & ~edges.T, edges | edges.T
    triples = itertools.permutations(range(len(edges)), 3)
    return {(a, b, c) for a, b, c in triples if directed[[a, c], b].all() and not joined[a, c]}


def test_the_sid_of_any_partly_directed_graph_ranges_over_the_dags_that_extend_it():
    random = np.random.default_rng(0)
    for _ in range(80):
        truth, dag = random_dag(random, 5), random_dag(random, 5)
        partly = dag | (dag & (random.random(dag.shape) < 0.6)).T
        pairs, sids = np.argwhere(np.triu(partly & partly.T)), []
        for dropped in itertools.product(*([(a, b), (b, a)] for a, b in pairs)):
            member = partly.copy()
            for pair in dropped:
                member[pair] = False
            is_acyclic = nx.is_directed_acyclic_graph(nx.DiGraph(member))
            if is_acyclic and v_structures(member) == v_structures(partly):
                sids.append(metrics.sid(truth, member))
        assert sid_range(truth, partly) == ((min(sids), max(sids)) if sids else None)


def test_a_v_structure_directs_a_long_chain():
    dag = np.eye(1000, k=1, dtype=bool)
    dag[0, 1], dag[0, 2] = False, True
    assert (cpdag_of(dag) == dag).all()
