"""`order_search`: each part against a literal version, and the whole on planted graphs."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chi2_contingency

from metatransfer import Data
from metatransfer.tasks.graphs.learners.order_search import shifts
from metatransfer.tasks.graphs.learners.order_search.learner import OrderSearch
from metatransfer.tasks.graphs.learners.order_search.orders import OrderScore, parent_scores
from metatransfer.tasks.graphs.learners.regression.features import piecewise_linear
from metatransfer.tasks.graphs.learners.regression.least_squares import Moments, Regression
from metatransfer.tasks.graphs.learners.regression.likelihoods import Softmax, StudentNoise
from metatransfer.tasks.graphs.learners.regression.network import Network

EDGES = [(0, 2), (1, 2), (2, 3), (1, 4), (3, 4)]
EACH_ONCE = [(), (0,), (1,), (2,), (3,), (4,)]
LINEAR = {2: lambda x: x[0] - x[1], 3: lambda x: 0.8 * x[2], 4: lambda x: x[1] + 0.5 * x[3]}
INTERACTING = {
    2: lambda x: x[0] * x[1],
    3: lambda x: 2 * np.tanh(x[2]),
    4: lambda x: np.maximum(x[1], x[3]),
}


def planted(mechanisms, targets=EACH_ONCE, rows=400, categorical=(), soft=False):
    """Data on `EDGES` with unknown targets, and the true targets."""
    random = np.random.default_rng(3)
    blocks = []
    for intervened in targets:
        x = []
        for node in range(5):
            noise = random.normal(size=rows)
            value = mechanisms[node](x) + 0.4 * noise if node in mechanisms else noise
            if node in intervened:
                value = 2 + noise + (2 * value if soft and node in mechanisms else 0)
            x.append(np.digitize(value, [-0.5, 0.5]) - 1.0 if node in categorical else value)
        blocks.append(np.column_stack(x))
    states = np.array([3 * (node in categorical) for node in range(5)])
    truth = np.array([[node in intervened for node in range(5)] for intervened in targets])
    environment = np.repeat(np.arange(len(targets)), rows)
    return Data(np.vstack(blocks) + (states > 0), states, environment, truth & False), truth


def learn(data, **settings):
    learner = OrderSearch(OrderSearch.Settings(**settings))
    learner.fit(data, np.random.default_rng(0))
    return learner.edge_beliefs()


def edges_of(beliefs):
    return {tuple(edge) for edge in np.argwhere(beliefs.graph).tolist()}


def literal_score(features, child, parents, factor):
    response = features.response(child)
    inputs = np.column_stack([features.inputs(parents), np.ones(len(response))])
    errors = response - inputs @ np.linalg.lstsq(inputs, response)[0]
    rows, parameters = len(errors), (inputs.shape[1] - 1) * errors.shape[1]
    log_variance = np.linalg.slogdet(errors.T @ errors / rows)[1]
    return -rows / 2 * log_variance - factor * parameters * np.log(rows) / 2


@pytest.mark.parametrize("child", [2, 4])
@pytest.mark.parametrize("parents", [(), (1,), (0, 1, 3)])
def test_scores_and_gains_are_those_of_separate_regressions(child, parents):
    data, _ = planted(INTERACTING, rows=50, categorical=(1, 2))
    features = piecewise_linear(data, 4)
    padded = np.vstack([features.values, 5 + features.values[:7]])
    moments = Moments.of(padded).subtract(Moments.of(padded[-7:]))
    regression = Regression(features.used, child, features.responses[child], moments, 2)
    score, gains = regression.neighbourhood(frozenset(parents))
    assert score == pytest.approx(literal_score(features, child, parents, 2), abs=1e-4)
    for other in set(range(5)) - {child}:
        changed = literal_score(features, child, set(parents) ^ {other}, 2)
        assert score + gains[other] == pytest.approx(changed, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_reaches_the_best_of_all_orders_and_parents(seed):
    random = np.random.default_rng(seed)
    data, truth = planted(LINEAR, rows=100)
    scores = parent_scores(piecewise_linear(data, 1), truth[data.environment], True, 2)
    precedence = random.exponential(3, (5, 5))

    def best_parents(child, allowed):
        subsets = (itertools.combinations(allowed, size) for size in range(len(allowed) + 1))
        return max(scores[child].score(frozenset(s)) for s in itertools.chain(*subsets))

    def kept(order):
        return sum(precedence[pair] for pair in itertools.combinations(order, 2))

    best = max(
        kept(order) + sum(best_parents(child, order[:at]) for at, child in enumerate(order))
        for order in itertools.permutations(range(5))
    )
    graph = OrderScore(scores, precedence).search(random.permutation(5).tolist(), random)
    found = sum(score.score(p) for score, p in zip(scores, graph.parents, strict=True))
    assert found + kept(graph.order) == pytest.approx(best)


def test_a_marginal_shift_is_half_a_g_statistic_beyond_chance():
    data, _ = planted(LINEAR, categorical=(2,))
    found = shifts.marginal_shifts(data, data.environment, 6)
    counts = [np.bincount(rows[:, 2].astype(int), minlength=3) for rows in data.by_environment()]
    g = chi2_contingency([counts[0], counts[1]], lambda_="log-likelihood").statistic
    assert found[1, 2] == pytest.approx(g / 2 - 1 - 3)
    assert found[4, 2] == found[0, 2] == 0


def test_few_observational_rows_are_joined_by_those_in_which_a_variable_did_not_move():
    data, targets = planted(LINEAR, categorical=(2,))
    few = Data(data.values[300:], data.states, data.environment[300:], targets)
    counts = [np.bincount(rows[:, 2].astype(int), minlength=3) for rows in few.by_environment()]
    baseline = counts[0] + counts[4] + counts[5]  # 3 and 4 are no ancestors of 2
    g = chi2_contingency([baseline, counts[1]], lambda_="log-likelihood").statistic
    found = shifts.precedence(few, targets)
    assert found[0, 2] == pytest.approx(g / 2 - 1 - 3)
    assert found[3, 2] == found[4, 2] == 0


@pytest.mark.parametrize("is_categorical", [False, True])
def test_a_networks_gradient_is_that_of_its_loss(is_categorical):
    random = np.random.default_rng(0)
    inputs = np.vstack([random.normal(size=(3, 60)), np.ones(60)]).astype(np.float32)
    values = random.integers(3, size=60).astype(float)
    likelihood = Softmax(values) if is_categorical else StudentNoise(values, np.arange(60) % 2)
    outputs = likelihood.outputs
    network = Network(random.normal(size=(4, 4)), random.normal(size=(outputs, 8)))
    forward = network.forward(inputs)
    likelihood = likelihood.adjust(forward.outputs)
    slopes, _ = likelihood.slopes(forward.outputs)

    def loss(step):
        return likelihood.loss(network.move(step, 0).forward(inputs).outputs)

    differences = [(loss(-step) - loss(step)) / 0.02 for step in 0.01 * np.eye(network.parameters)]
    gradient = network.gradient(forward, slopes)
    assert gradient / 60 == pytest.approx(differences, abs=1e-3)
    jacobian = network.jacobian(forward, slopes, slice(None))
    assert jacobian.sum(axis=1) == pytest.approx(gradient, abs=1e-4)


def test_dropping_an_input_that_the_others_determine_changes_nothing():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 30))
    inputs = np.array([a, 2 * a - b + 1, b, np.ones(30)])
    network = Network(random.normal(size=(4, 4)), random.normal(size=(1, 8)))
    kept = np.array([True, False, True, True])
    smaller = network.restrict(kept, inputs @ inputs.T / 30)
    expected = network.forward(inputs).outputs
    assert smaller.forward(inputs[kept]).outputs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "problem",
    [
        {"mechanisms": LINEAR},
        {"mechanisms": LINEAR, "soft": True},
        {"mechanisms": INTERACTING},
        {"mechanisms": LINEAR, "categorical": (1, 3)},
        {"mechanisms": INTERACTING, "categorical": range(5)},
    ],
    ids=["linear", "soft", "interacting", "mixed", "categorical"],
)
def test_it_finds_the_graph_and_the_targets(problem):
    data, targets = planted(**problem)
    beliefs = learn(data)
    assert edges_of(beliefs) == set(EDGES)
    assert (beliefs.targets == targets).all()


def test_the_network_is_what_removes_stand_ins_for_an_interaction():
    data, _ = planted(INTERACTING, rows=1500)
    assert edges_of(learn(data)) == set(EDGES) != edges_of(learn(data, hidden_units=0))


def test_an_environment_may_have_no_target_or_several_or_a_known_one():
    data, targets = planted(LINEAR, targets=[(), (0, 3), (), (1,), (2,), (1, 4)])
    data.targets[5, 1] = True
    beliefs = learn(data, max_targets=2)
    assert (beliefs.targets == targets).all() and edges_of(beliefs) == set(EDGES)


def test_units_and_the_order_of_rows_and_columns_do_not_matter():
    data, _ = planted(INTERACTING)
    rows, columns = np.random.default_rng(0).permutation(2400), [3, 0, 4, 2, 1]
    values = data.values * [1e-9, 1e12, -1, 5, 1] + [0, 0, 1e6, 0, -3]
    mixed = Data(values[rows][:, columns], data.states, data.environment[rows], data.targets)
    assert {(columns[i], columns[j]) for i, j in edges_of(learn(mixed))} == set(EDGES)


@pytest.mark.parametrize("rows", [1, 2, 7, 200])
@pytest.mark.parametrize("targets", [[()], [(), (2,), (4,)]])
def test_constants_copies_and_few_rows_still_give_an_acyclic_graph(rows, targets):
    data, _ = planted(INTERACTING, targets, rows, categorical=(1,))
    x = data.values
    values = np.column_stack([x, x[:, 2], np.full(len(x), 0.1), np.zeros(len(x)), x[:, 0] > 0])
    states = np.append(data.states, [0, 0, 2, 0])
    odd = Data(values, states, data.environment, np.zeros((len(targets), 9), bool))
    graph = learn(odd).graph
    assert nx.is_directed_acyclic_graph(nx.DiGraph(graph))
    assert not graph[6:8].any() and not graph[:, 6:8].any()
