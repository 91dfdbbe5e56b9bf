"""The observational learners, each against a literal version or a known answer."""

import itertools
from functools import cache

import numpy as np
import pytest
import torch
from scipy import linalg, optimize, stats

from metatransfer.tasks.common.dags import equivalence, metrics
from metatransfer.tasks.core.graph_data import single_environment
from metatransfer.tasks.core.registry import GRAPH_SCMS, OBSERVATIONAL_SCMS
from metatransfer.tasks.graphs.learners.observational import (
    additive,
    cam,
    dag_gnn,
    ges,
    gran_dag,
    gsf,
    notears,
)
from metatransfer.tasks.graphs.learners.observational.additive import (
    select_by_boosting,
    select_by_trees,
)
from metatransfer.tasks.graphs.learners.observational.base import PackedParameters, RunRows
from metatransfer.tasks.graphs.learners.observational.lagrangian import acyclicity
from metatransfer.tasks.kernels.cpu.networks import optimizers
from tests.tasks.helpers import replicate_id, run, settings_for

QUICK = {"gran_dag": {"fit_steps": 400}, "dag_gnn": {"fit_epochs": 2}}


def draw_dataset(replicate=0, **overrides):
    settings = settings_for(task="observational", **overrides)
    return OBSERVATIONAL_SCMS.load(settings).draw(settings, replicate_id(replicate), {})


def draw_observations(count, **overrides):
    return [
        RunRows(draw_dataset(r, **overrides).rows, np.random.default_rng(r)) for r in range(count)
    ]


def all_dags(size):
    pairs, dags = np.triu_indices(size, 1), {}
    for kept in itertools.product([False, True], repeat=len(pairs[0])):
        upper = np.zeros((size, size), bool)
        upper[pairs] = kept
        for order in itertools.permutations(range(size)):
            dags[upper[np.ix_(order, order)].tobytes()] = upper[np.ix_(order, order)]
    return list(dags.values())


def test_gp_rows_have_the_stated_distribution():
    roots, noises, whitened = [], [], []
    for replicate in range(30):
        dataset = draw_dataset(replicate, graph="collider", variables=3, samples=300)
        parents, child = dataset.rows[:, :2], dataset.rows[:, 2]
        kernel = np.exp(-((parents[:, None] - parents) ** 2).sum(-1) / 2)
        scales, directions = np.linalg.eigh(kernel)
        parts = directions.T @ child
        roots += list(parents.var(axis=0))
        noises += [np.mean(parts[scales < 1e-3] ** 2)]
        whitened += list(parts[scales > 1] / np.sqrt(scales[scales > 1]))
    assert np.mean(roots) == pytest.approx(1.5, abs=0.1)
    assert np.mean(noises) == pytest.approx(0.06, abs=0.006)
    assert stats.kstest(whitened, "norm").pvalue > 0.01


@pytest.mark.parametrize("scm", ["gp", "linear"])
def test_the_graphs_are_those_of_the_graph_task_and_fewer_rows_are_a_prefix(scm):
    shape = {"graph": "er2", "variables": 7}
    few, many = (draw_dataset(3, scm=scm, samples=count, **shape) for count in (30, 60))
    np.testing.assert_allclose(few.rows, many.rows[:30], atol=1e-3)
    settings = settings_for(task="graph", **shape)
    other = GRAPH_SCMS.load(settings)(settings, replicate_id(3), {})
    assert [node.name for node in other.nodes] == few.names
    assert [list(n.parents) for n in other.nodes] == [list(np.flatnonzero(c)) for c in few.edges.T]


def test_varsortability():
    chain = np.eye(3, k=1, dtype=bool)
    shares = [metrics.varsortability(chain, np.array(v)) for v in ([1, 2, 3], [2, 1, 3], [1, 1, 1])]
    assert shares == [1, 2 / 3, 0.5] and metrics.varsortability(chain & False, np.ones(3)) is None
    raw, scaled = (
        run(task="observational", scm="linear", method="sort_regress", standardised=s)[0].measures
        for s in (False, True)
    )
    assert raw["varsortability"] > 0.85 and scaled["varsortability"] == 0.5
    assert raw["shd"] < scaled["shd"]


@pytest.mark.parametrize("scale", [1e-6, 0.1, 1])
def test_acyclicity_is_the_trace_of_the_exponential(scale):
    strengths = scale * np.random.default_rng(0).random((6, 6)) * (1 - np.eye(6))
    series = sum(
        np.linalg.matrix_power(strengths, k) / np.prod(range(1, k + 1), dtype=float)
        for k in range(1, 20)
    )
    for h, gradient in (acyclicity(strengths), acyclicity(torch.tensor(strengths))):
        np.testing.assert_allclose(h, series.trace(), rtol=1e-5)
        np.testing.assert_allclose(gradient, series.T, rtol=1e-5)
    assert acyclicity(np.triu(strengths))[0] == 0


def test_notears_agrees_with_the_plain_algorithm():
    dataset = draw_dataset(1, scm="linear", variables=5, samples=200)
    x = dataset.rows - dataset.rows.mean(0)
    flat, rho, alpha, h = np.zeros(50), 1, 0, np.inf

    def weights(flat):
        return (flat[:25] - flat[25:]).reshape(5, 5)

    def objective(flat):
        w = weights(flat)
        residuals, exponential = x - x @ w, linalg.expm(w * w)
        h = exponential.trace() - 5
        gradient = (-x.T @ residuals / 200 + (rho * h + alpha) * 2 * exponential.T * w).ravel()
        value = (residuals**2).sum() / 400 + rho * h * h / 2 + alpha * h + 0.1 * flat.sum()
        return value, np.r_[0.1 + gradient, 0.1 - gradient]

    bounds = [(0, 0 if i % 6 == 0 else None) for i in range(25)] * 2
    while h > 1e-8 and rho < 1e16:
        new = optimize.minimize(objective, flat, method="L-BFGS-B", jac=True, bounds=bounds).x
        if (new_h := linalg.expm(weights(new) ** 2).trace() - 5) > h / 4:
            rho *= 10
        else:
            flat, h, alpha = new, new_h, alpha + rho * new_h
    learner = notears.Notears(notears.NotearsSettings())
    learner.fit(single_environment(dataset.rows, np.zeros(len(dataset.names), int), None), None)
    learnt = learner.edge_beliefs()
    np.testing.assert_allclose(learnt.weights, weights(flat), atol=0.02)
    assert dataset.edges.any() and (learnt.graph == dataset.edges).all()


def perturb(parameters):
    """Add noise in place, and return copies of both models' parameters for autograd."""
    noise = np.random.default_rng(0).normal(size=len(parameters.flat))
    parameters.flat += 0.1 * torch.tensor(noise).to(parameters.flat)
    return [
        [value[index].cpu().clone().requires_grad_() for value in parameters.values]
        for index in range(2)
    ]


def assert_gradients(parameters, index, objective, leaves):
    autograd = torch.autograd.grad(objective, leaves)
    for actual, expected in zip(parameters.gradients, autograd, strict=True):
        np.testing.assert_allclose(actual[index].cpu(), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_gran_dags_gradients_are_autograds(backend, layers):
    settings = gran_dag.GranDagSettings(hidden_layers=layers, hidden_units=3)
    networks = gran_dag.GranDagNetworks(
        draw_observations(2, variables=4, samples=30), [np.ones((4, 4))] * 2, settings, backend
    )
    networks.parameters.values[0].mul_(1 - torch.eye(4, device=backend.device)[:, None])
    start = perturb(networks.parameters)
    coefficients = torch.tensor([[2.0, 0.5], [0.3, 4]]).double()
    networks.parameters.values[0].mul_(1 - torch.eye(4, device=backend.device)[:, None])
    scores = [networks.solution(index)[1] for index in range(2)]
    networks.add_constraint_gradient(*coefficients.to(backend.device))
    networks.parameters.gradients[0].mul_(1 - torch.eye(4, device=backend.device)[:, None])
    for index, (*parts, log_std) in enumerate(start):
        x = networks.training[index].cpu().clone().requires_grad_()
        losses, paths = [], []
        for node in range(4):
            signal, product = x.T, torch.diag((torch.arange(4) != node).double())
            signal = product @ signal
            for depth, (weight, bias) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
                signal = torch.nn.functional.leaky_relu(signal) if depth else signal
                signal, product = weight[node] @ signal + bias[node], weight[node].abs() @ product
            law = torch.distributions.Normal(signal[0], log_std[node].exp())
            losses.append(-law.log_prob(x[:, node]))
            paths.append(product[0] / 3**layers)
            sensitivities = (
                torch.autograd.grad(losses[-1].sum(), x, retain_graph=True)[0].abs().mean(0)
            )
            np.testing.assert_allclose(
                *(np.delete(s, node) for s in (scores[index][:, node], sensitivities.numpy()))
            )
        h = torch.stack(paths).matrix_exp().trace() - 4
        penalty, multiplier = coefficients[:, index]
        objective = torch.stack(losses).mean() + multiplier * h + penalty * h * h / 2
        assert_gradients(networks.parameters, index, objective, start[index])


def test_dag_gnns_gradients_are_those_of_the_whole_autoencoder(backend):
    data = draw_observations(2, variables=4, samples=30)
    model = dag_gnn.Autoencoders(
        data, dag_gnn.DagGnnSettings(hidden_units=7, sparsity=0.2), backend
    )
    start = perturb(model.parameters)
    coefficients = torch.tensor([[2.0, 0.5], [0.3, 4]]).double()
    losses = model.backward(
        backend.stack([r.values for r in data]), *coefficients.to(backend.device)
    )
    for index, (raw_weights, shift, f, f_offset, g, g_offset) in enumerate(start):
        x, weights = torch.tensor(data[index].values), (3 * raw_weights).sinh()
        mixing = torch.eye(4) - weights
        z = ((x[..., None] * f[0] + f[1]).relu() @ f[2] + f_offset + shift) @ mixing - shift
        mixed = (z + shift) @ mixing.inverse() - shift
        guess = (mixed[..., None] * g[0] + g[1]).relu() @ g[2] + g_offset
        loss = ((guess - x) ** 2 + z**2).sum() / 60
        h = (weights**2).matrix_exp().trace() - 4
        penalty, multiplier = coefficients[:, index]
        extras = 100 * (weights.diagonal() ** 2).sum() + 0.2 * weights.abs().sum()
        assert float(losses[index]) == pytest.approx(loss.item())
        assert_gradients(
            model.parameters,
            index,
            loss + extras + multiplier * h + penalty * h * h / 2,
            start[index],
        )


@pytest.mark.parametrize(
    ("code", "reference"),
    [(optimizers.ADAM, torch.optim.Adam), (optimizers.RMSPROP, torch.optim.RMSprop)],
)
def test_packed_steps_are_torchs_also_after_a_model_leaves(backend, code, reference):
    random = np.random.default_rng(0)
    models = [[random.normal(size=(2, 3)), random.normal(size=4)] for _ in range(3)]
    parameters = PackedParameters(models, backend)
    leaves = [torch.tensor(value) for value in models[-1]]
    optimizer = reference(leaves, lr=0.1)
    for step in range(6):
        if step == 3:
            parameters.keep([0, 2])
        for leaf, gradient in zip(leaves, parameters.gradients, strict=True):
            gradient.copy_(torch.tensor(random.normal(size=gradient.shape)))
            leaf.grad = gradient[-1].cpu().clone()
        parameters.descend(code, parameters.flat.new_tensor(0.1))
        optimizer.step()
    for leaf, value in zip(leaves, parameters.values, strict=True):
        np.testing.assert_allclose(value[-1].cpu(), leaf, rtol=1e-10)


@pytest.mark.parametrize(
    "method", ["notears", "gran_dag", "dag_gnn", "cam", "gsf", "random", "empty", "sort_regress"]
)
def test_no_replicate_affects_another(backend, method):
    overrides = {"task": "observational", "method": method, "variables": 4, "samples": 100}
    overrides |= QUICK.get(method, {})
    together, alone = run(3, backend, **overrides)[0], run(1, backend, **overrides)[0]
    assert together.status == "done" and together.measures == alone.measures
    np.testing.assert_allclose(*(r.tables["edges"]["weight"] for r in (together, alone)), atol=1e-3)


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("cam", {}),
        pytest.param("gran_dag", {"fit_lr": 0.01, "fit_steps": 6000}, marks=pytest.mark.slow),
        ("gsf", {"samples": 300}),
    ],
)
def test_nonlinear_learners_find_a_collider(method, overrides):
    results = run(
        2, task="observational", method=method, graph="collider", variables=3, **overrides
    )
    assert [(result.measures["shd"], result.measures["sid"]) for result in results] == [(0, 0)] * 2


def test_dag_gnn_finds_a_linear_edge():
    overrides = {
        "scm": "linear",
        "graph": "chain",
        "variables": 2,
        "samples": 300,
        "fit_epochs": 40,
    }
    results = run(2, task="observational", method="dag_gnn", **overrides)
    assert [result.measures["shd"] for result in results] == [0, 0]


def test_cams_gains_and_tests_are_those_of_plain_regressions():
    rows = draw_dataset(variables=4, graph="chain", samples=200).rows
    rows[:, 3] = rows[:, 3] > 0
    model = additive.AdditiveModel(rows, 6)

    def residual(*parents):
        terms = np.hstack([np.ones((200, 1)), *(additive.basis(rows[:, p], 6) for p in parents)])
        return ((rows[:, 1] - terms @ np.linalg.lstsq(terms, rows[:, 1])[0]) ** 2).sum()

    expected = [np.log(residual(0) / residual(0, other)) for other in (2, 3)]
    np.testing.assert_allclose(cam.gains(model, 1, [0])[2:], expected, rtol=1e-5)
    ratio = (residual(0) - residual(0, 3)) / (residual(0, 3) / (200 - 7))
    assert additive.p_values(model, 1, [0, 3])[1] == pytest.approx(stats.f.sf(ratio, 1, 193))


def test_preselection_keeps_the_parents_and_drops_most_others():
    x = np.random.default_rng(0).normal(size=(300, 12))
    x[:, 0] = np.sin(2 * x[:, 1]) + x[:, 2] ** 2 / 2 + 0.1 * x[:, 0]
    for allowed in (
        select_by_boosting(additive.AdditiveModel(x, 10)),
        select_by_trees(x, np.random.default_rng(0), 10),
    ):
        assert allowed[[1, 2], 0].all()
        assert allowed[3:, 0].mean() < 0.5
        assert not allowed.diagonal().any()


@pytest.mark.parametrize("parents", [(), (0,), (0, 2, 3)])
def test_the_low_rank_score_is_the_full_kernel_score(parents):
    score = gsf.KernelScore(
        draw_dataset(variables=4, graph="chain", samples=120).rows, gsf.GsfSettings()
    )

    def kernel(nodes):
        points, centring = score.points[:, list(nodes)], np.eye(120) - 1 / 120
        return centring @ np.exp(-((points[:, None] - points) ** 2).sum(-1) / 2) @ centring

    kx, kz = kernel([1]), kernel(parents)
    costs = []
    for fold in score.folds:
        test = np.arange(120)[fold]
        train = np.setdiff1d(range(120), test)
        (x, xc), (z, zc) = ((k[np.ix_(train, train)], k[np.ix_(train, test)]) for k in (kx, kz))
        g, b = np.linalg.inv(z + 108 * 0.01 * np.eye(108)), 108 * 0.01**2 / 0.01
        spread, e = np.eye(108) + b * g @ x @ g, xc - x @ g @ zc
        inner = kx[fold, fold] + zc.T @ g @ x @ g @ zc - 2 * xc.T @ g @ zc
        inner -= b * e.T @ g @ np.linalg.inv(spread) @ g @ e
        costs.append((12 / 2 * np.linalg.slogdet(spread)[1] + inner.trace() / 0.01) / 2)
    assert score(1, frozenset(parents)) == pytest.approx(-np.mean(costs), abs=0.02)


def test_classes_and_their_sid_agree_with_enumeration():
    def signature(dag):
        adjacent = dag | dag.T
        colliders = dag[:, None] & dag[None] & ~(adjacent | np.eye(4, dtype=bool))[..., None]
        return adjacent.tobytes(), colliders.tobytes()

    groups, dags = {}, all_dags(4)
    for dag in dags:
        groups.setdefault(signature(dag), []).append(dag)
    assert (len(dags), len(groups)) == (543, 185)
    for index, alike in enumerate(groups.values()):
        graph, truth = np.any(alike, axis=0), dags[index * 7 % 543]
        assert all((equivalence.cpdag_of(dag) == graph).all() for dag in alike)
        assert signature(equivalence.consistent_extension(graph)) == signature(alike[0])
        assert len(list(equivalence.members(graph, np.ones(4, bool)))) == len(alike)
        sids = [metrics.sid(truth, dag) for dag in alike]
        assert equivalence.sid_range(truth, graph) == (min(sids), max(sids))


@pytest.mark.parametrize("replicate", range(12))
def test_the_search_finds_the_true_class_from_the_exact_covariance(replicate):
    dataset = draw_dataset(replicate, scm="linear", variables=7, graph="er2")
    mixing = np.linalg.inv(np.eye(7) - dataset.weights)
    covariance = mixing.T @ mixing

    @cache
    def score(child, parents):
        nodes = [child, *parents]
        return np.log(np.linalg.inv(covariance[np.ix_(nodes, nodes)])[0, 0]) - 1e-9 * len(parents)

    assert (ges.search(7, score) == equivalence.cpdag_of(dataset.edges)).all()
