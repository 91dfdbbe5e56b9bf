"""The environments, and each method against its formula."""

import itertools

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import stats

from metatransfer.tasks.core.registry import INVARIANCE_SCMS
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.invariance.methods import icp, models, penalised, separation, subsets
from metatransfer.tasks.invariance.methods.base import MethodInput, least_squares
from metatransfer.tasks.invariance.methods.separation import C1, C2, X1, X2, Y
from metatransfer.tasks.invariance.sources.base import Labelled
from metatransfer.tasks.invariance.task import InvarianceTask
from tests.tasks.helpers import CPU, replicate_id, run, settings_for


def draw_dataset(replicate=0, **overrides):
    settings = settings_for(task="invariance", **overrides)
    source = INVARIANCE_SCMS.load(settings)
    return source.draw(settings, replicate_id(replicate), source.load(settings, None).contents)


def measures(replicates=1, **overrides):
    return [result.measures for result in run(replicates, task="invariance", **overrides)]


@pytest.mark.parametrize("noise", ["heteroskedastic", "homoskedastic"])
def test_the_linear_model_and_its_test_environment(noise):
    dataset = draw_dataset(noise=noise, dimensions=2, samples=20_000, scrambled=True)
    parts = [*zip(*dataset.training, strict=True), dataset.test]
    for (x, y), scale, sign in zip(parts, (0.2, 2, 5, 2), (1, 1, 1, -1), strict=True):
        cause, effect = (x @ dataset.unmixing).T
        noises = (scale, 1) if noise == "heteroskedastic" else (1, scale)
        spreads = [cause.std(), (y - cause).std(), (effect - sign * y).std()]
        np.testing.assert_allclose(spreads, [scale * 2**0.5, *noises], rtol=0.04)
        np.testing.assert_allclose(dataset.causal_features(x)[:, 0], cause)


def test_more_environments_and_rows_extend_fewer():
    few, many = draw_dataset(samples=20), draw_dataset(samples=50, environments=6)
    np.testing.assert_array_equal(few.training.x, many.training.x[:3, :20])


@pytest.mark.parametrize("scrambled", [False, True])
def test_erm_has_the_weight_errors_of_its_closed_form(scrambled):
    """Pooled, Var(Y − X) is the mean of e², and Z adds unit noise."""
    spread = np.mean(np.square([0.2, 2, 5]))
    erm, oracle = (
        measures(method=m, scrambled=scrambled, samples=20_000)[0] for m in ("erm", "oracle")
    )
    for name in ("causal_error", "noncausal_error"):
        assert erm[name] == pytest.approx((spread / (1 + spread)) ** 2, abs=0.01)
        assert oracle[name] < 1e-3
    assert oracle["noncausal_error"] == 0
    assert abs(oracle["excess_risk"]) < 0.1 and erm["test_risk"] > 5 * oracle["test_risk"]


def test_colored_digits_have_their_stated_noise():
    dataset = draw_dataset(scm="colored_mnist")
    assert dataset.training.x.shape == (2, 1833, 392) and dataset.training.x.max() == 1
    for (x, y), flip in zip(
        [*zip(*dataset.training, strict=True), dataset.test], (0.2, 0.1, 0.9), strict=True
    ):
        red, green = x[:, :196].any(axis=1), x[:, 196:].any(axis=1)
        assert (red ^ green).all() and np.mean(green != y) == pytest.approx(flip, abs=0.03)
    redrawn = draw_dataset(scm="colored_mnist", draws=4)
    seen, validated, tested = (
        {row.tobytes() for row in redrawn.causal_features(part.x).reshape(-1, 196)}
        for part in (redrawn.training, redrawn.validation, redrawn.test)
    )
    assert len(seen) == 3666 and not seen & (validated | tested)
    assert np.mean(redrawn.training.y[0] != redrawn.training.y[1]) == pytest.approx(
        2 * 0.25 * 0.75, abs=0.02
    )


@pytest.mark.parametrize("scm", ["linear", "colored_mnist"])
def test_risks_and_penalties_are_those_of_the_rows(backend, scm):
    rows, settings = draw_dataset(scm=scm).training, settings_for(task="invariance", scm=scm)
    model = models.MODELS[INVARIANCE_SCMS.load(settings).domain](
        [MethodInput(rows, None, settings, np.random.default_rng(0))], backend
    )
    model.parameters[0] += 0.1 * torch.arange(model.parameters[0].shape[2]).sin().to(backend.device)
    risks, irm_penalties = model.risks()
    for environment, (x, y) in enumerate(zip(*rows, strict=True)):
        if scm == "linear":
            fixed = torch.ones(10, dtype=torch.float64, requires_grad=True)
            centred = torch.tensor(x - rows.x.mean(axis=(0, 1)))
            guess = centred @ model.parameters[0][0].cpu() @ fixed + rows.y.mean()
            np.testing.assert_allclose(guess.detach(), model.predictor(0)(x))
            risk = ((guess - torch.tensor(y)) ** 2).mean()
        else:
            fixed = torch.ones((), requires_grad=True)
            logits = fixed * torch.tensor(model.predictor(0)(x))
            risk = torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.tensor(y))
        expected = risk.item(), torch.autograd.grad(risk, fixed)[0].square().mean().item()
        actual = risks[0, environment].item(), irm_penalties()[0, environment].item()
        assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("early", [0, 2])
def test_training_is_adam_on_the_rescaled_objective(backend, early):
    overrides = {
        "method": "v_rex",
        "dimensions": 2,
        "fit_steps": 30,
        "warmup_steps": 10,
        "warmup_penalty": early,
        "penalty": 50,
    }
    settings = settings_for(task="invariance", fit_lr=0.01, weight_decay=0.5, **overrides)
    rows = draw_dataset(dimensions=2).training
    [fitted] = penalised.VarianceREx.fit(
        [MethodInput(rows, None, settings, None)], "numbers", backend
    )
    x, y = (torch.tensor(part - part.mean(axis=(0, 1))) for part in rows)
    matrix = torch.eye(2, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([matrix], 0.01)
    for step in range(30):
        risks = ((x @ matrix.sum(1) - y) ** 2).mean(1)
        loss = risks.mean() + 0.5 * (matrix**2).sum()
        adam.zero_grad()
        penalty = early if step < 10 else 50
        ((loss + penalty * ((risks - risks.mean()) ** 2).mean()) / max(1, penalty)).backward()
        adam.step()
    weights = fitted.predict(np.eye(2)) - fitted.predict(np.zeros(2))
    np.testing.assert_allclose(weights, matrix.sum(1).detach(), rtol=1e-6)


def test_mm_rex_is_equation_18_and_has_both_of_its_limits():
    risks, beta = torch.tensor([[1.0, 4.0, 2.0]]), torch.tensor([0.7])
    assert penalised.MinimaxREx.objective(risks, None, beta).item() == pytest.approx(
        3.1 * 4 - 0.7 * 7
    )
    # Two environments whose best weights are 0 and 1. The second is also the noisier.
    x, noise = np.random.default_rng(0).normal(size=(2, 2, 20_000))
    rows = Labelled(x[..., None], x * [[0], [1]] + noise * [[0], [1.3]])
    grid = np.linspace(-1, 4, 501)
    grid_risks = np.array([((w * x - rows.y) ** 2).mean(axis=1) for w in grid])
    worst, equal = grid[grid_risks.max(axis=1).argmin()], grid[np.ptp(grid_risks, axis=1).argmin()]
    weights = []
    for penalty in (0, 1e4):
        settings = {"fit_steps": 2000, "fit_lr": 0.005, "penalty": penalty}
        [fitted] = penalised.MinimaxREx.fit(
            [MethodInput(rows, None, settings, None)], "numbers", CPU
        )
        weights.append((fitted.predict(np.ones(1)) - fitted.predict(np.zeros(1))).item())
    assert weights == pytest.approx([worst, equal], abs=0.03) and abs(worst - equal) > 0.1


def test_irm_finds_the_causal_weights_where_erm_does_not():
    overrides = {
        "dimensions": 4,
        "fit_steps": 6000,
        "fit_lr": 0.005,
        "penalty": 1e5,
        "held_out": True,
    }
    assert max(m["noncausal_error"] for m in measures(2, **overrides)) < 0.1


@pytest.mark.parametrize("method", ["irm", "mm_rex", "v_rex"])
def test_no_run_affects_another(backend, method):
    def runs_with(*penalties):
        overrides = {"task": "invariance", "method": method, "fit_steps": 20, "samples": 50}
        return [
            RunInput(settings_for(**overrides, penalty=p), replicate_id(int(p) % 2))
            for p in penalties
        ]

    beside, alone = (
        InvarianceTask().run(runs, RunContext(backend, {}))[-1]
        for runs in (runs_with(1e12, 3), runs_with(3))
    )
    assert beside.measures["test_risk"] == pytest.approx(alone.measures["test_risk"])


def test_a_method_never_sees_a_held_out_environment_or_the_test_targets(monkeypatch):
    seen = []
    fit = penalised.ERM.fit

    def recording_fit(runs, *arguments):
        seen.extend(runs)
        return fit(runs, *arguments)

    monkeypatch.setattr(penalised.ERM, "fit", recording_fit)
    [scores] = measures(method="erm", held_out=True)
    dataset = draw_dataset()
    np.testing.assert_array_equal(seen[0].training.y, dataset.training.y[:2])
    np.testing.assert_array_equal(seen[0].unlabelled, dataset.test.x)
    errors = (
        least_squares(seen[0].training, range(10))(dataset.training.x[2]) - dataset.training.y[2]
    )
    assert scores["validation_risk"] == pytest.approx((errors**2).mean())


def test_icps_tests_are_welchs_and_fishers():
    rows = draw_dataset(dimensions=4, samples=40, noise="homoskedastic").training
    for subset, p_value in icp.p_values(rows):
        residuals = rows.y - least_squares(rows, subset)(rows.x)
        by_environment = []
        for environment in range(3):
            inside, outside = residuals[environment], np.delete(residuals, environment, 0).ravel()
            below = stats.f.cdf(inside.var(ddof=1) / outside.var(ddof=1), 39, 79)
            of_means = stats.ttest_ind(inside, outside, equal_var=False).pvalue
            by_environment.append(2 * min(of_means, 2 * below, 2 * (1 - below)))
        assert p_value == pytest.approx(3 * min(by_environment), rel=1e-5, abs=1e-12)


def test_icp_chooses_the_causes_or_abstains():
    assert measures(method="icp", noise="homoskedastic", dimensions=4)[0]["chosen_set"] == "x1 x2"
    [scores] = measures(method="icp", confounded=True, dimensions=4)
    assert (scores["abstained"], scores["chosen_set"], scores["causal_error"]) == (True, "", 1)


def test_d_separation_agrees_with_networkx():
    graphs = separation.graphs()
    assert len(graphs) == 25 * 2**8
    some = graphs[np.random.default_rng(0).choice(len(graphs), 40)]
    for a, b, conditioning in [
        *separation.QUERIES,
        *((Y, C1, subset) for subset in separation.FEATURE_SETS),
    ]:
        expected = [nx.is_d_separator(nx.DiGraph(edges), a, b, set(conditioning)) for edges in some]
        assert separation.is_separated(some, (a, b, conditioning)).tolist() == expected


def test_the_slides_example():
    """There the target is called X2, and the feature after it X3."""
    facts = {(C2, Y, (X1, C1)): 1.0, (C2, Y, (C1,)): -1.0, (X2, C2, (Y, C1)): 1.0}
    support = dict(zip(separation.FEATURE_SETS, separation.confidences(facts), strict=True))
    assert support[X1,] > 0 and support[()] <= 0 and support[X1, X2] <= 0
    for left_out in itertools.islice(facts, 2):
        fewer = {query: weight for query, weight in facts.items() if query != left_out}
        assert separation.confidences(fewer)[separation.FEATURE_SETS.index((X1,))] <= 0


def test_on_the_slides_graph_the_best_source_set_fails_and_the_separating_one_does_not():
    c1, c2 = np.array([[0, 0, 1], [0, 1, 0]])[..., None]
    first, noise, third = np.random.default_rng(0).normal(size=(3, 3, 2000))
    first = first + c1 + 2 * c2
    target = first + noise
    x = np.stack([first, target + 0.3 * third + 10 * c1, c2 + 0 * first], axis=-1)
    method_input = MethodInput(Labelled(x[:2], target[:2]), x[2], {}, None)
    ours, plain = (
        m.fit([method_input], "numbers", CPU)[0]
        for m in (subsets.SeparatingSet, subsets.FeatureSelection)
    )
    assert X1 in ours.chosen and X2 not in ours.chosen and X2 in plain.chosen
    risks = [((fitted.predict(x[2]) - target[2]) ** 2).mean() for fitted in (ours, plain)]
    assert risks[0] < 1.1 and risks[1] > 50


def test_the_two_terms_of_equation_14_make_up_the_total_bias():
    replicates = measures(12, scm="context", method="separating_set")
    assert {scores["abstained"] for scores in replicates} == {False, True}
    for replicate, scores in enumerate(replicates):
        if scores["abstained"]:
            assert scores["test_risk"] is scores["chosen_set"] is None
            continue
        test = draw_dataset(replicate, scm="context").test
        best_risk = ((least_squares(test, range(3))(test.x) - test.y) ** 2).mean()
        assert scores["transfer_bias"] + scores["information_bias"] == pytest.approx(
            scores["test_risk"] - best_risk
        )
