"""What is particular to the neural, spline and Gaussian families."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.interpolate import splev, splrep

from metatransfer.tasks.bivariate.cpds import mixtures
from metatransfer.tasks.bivariate.cpds.base import frozen_log_likelihoods
from metatransfer.tasks.bivariate.cpds.gaussian import LinearGaussian
from metatransfer.tasks.bivariate.cpds.mdn import MDN
from metatransfer.tasks.bivariate.cpds.modules import Differentiable
from metatransfer.tasks.bivariate.scms.gaussian import GaussianSettings, LinearMechanisms
from metatransfer.tasks.bivariate.scms.neural import LeakyMechanisms
from metatransfer.tasks.common.draws_torch import normals
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import CPU, draw, draw_with_density, make_model, make_scm


def check_reference(case, fast, literal, parameters, backend):
    parameters = [torch.tensor(np.array(p)) for p in parameters]
    x, y = (torch.tensor(case[name], dtype=torch.float64) for name in "xy")
    expected, rate = case["log_likelihood"], case["inner_lr"]
    np.testing.assert_allclose(oracle.online(literal, parameters, x, y, rate), expected, atol=1e-9)
    batched = [backend.stack([p]) for p in parameters]
    rates = backend.tensor([rate], torch.float64)
    module = Differentiable(fast, batched, rates, "sgd")
    scores = module.online(backend.stack([x]), backend.stack([y]), 1)
    np.testing.assert_allclose(backend.to_numpy(scores)[0], expected, atol=1e-9)


def test_the_mdn_agrees_with_the_authors_module(reference, backend):
    case, heads = reference["mdn"], ("logit", "mean", "log_std")
    parameters = [
        case["hidden_weight"],
        np.c_[case["hidden_bias"]],
        np.concatenate([case[f"{head}_weight"] for head in heads]),
        np.c_[np.concatenate([case[f"{head}_bias"] for head in heads])],
    ]
    check_reference(case, MDN.conditional, oracle.mdn_conditional, parameters, backend)


def test_the_mdn_agrees_with_gradients_written_out(backend):
    """One tanh unit feeds two components. Plain NumPy takes the steps, with no autograd."""
    case = {"x": [0.5, -1.0, 2.0], "y": [1.0, -0.5, 0.25], "inner_lr": 0.1, "log_likelihood": []}
    w, b = 0.8, -0.1
    head_weight = np.array([0.3, -0.2, 1.0, -0.7, 0.1, 0.4])  # logits, means, log deviations
    head_bias = np.array([0.0, 0.5, 0.2, -0.3, -0.1, 0.2])
    parameters = [[[w]], [[b]], np.c_[head_weight], np.c_[head_bias]]
    for x, y in zip(case["x"], case["y"], strict=True):
        hidden = np.tanh(w * x + b)
        logits, means, log_stds = np.split(head_weight * hidden + head_bias, 3)
        prior, stds = np.exp(logits) / np.exp(logits).sum(), np.exp(log_stds)
        joint = prior * stats.norm(means, stds).pdf(y)
        case["log_likelihood"].append(np.log(joint.sum()))
        posterior, z = joint / joint.sum(), (y - means) / stds
        head_gradient = np.r_[posterior - prior, posterior * z / stds, posterior * (z**2 - 1)]
        unit_gradient = (head_gradient @ head_weight) * (1 - hidden**2)
        w, b = w + 0.1 * unit_gradient * x, b + 0.1 * unit_gradient
        head_weight = head_weight + 0.1 * head_gradient * hidden
        head_bias = head_bias + 0.1 * head_gradient
    check_reference(case, MDN.conditional, oracle.mdn_conditional, parameters, backend)


def test_the_gaussian_agrees_with_the_authors_module(reference, backend):
    case = reference["gaussian"]
    parameters = [[case["bias"]], case["cholesky"], case["weight"]]
    check_reference(
        case, LinearGaussian.conditional, oracle.gaussian_conditional, parameters, backend
    )


def test_the_gaussian_agrees_with_a_case_in_closed_form(backend):
    """With z = L⁻¹(y - Wx - b) and g = L⁻ᵀz, the log-density is -|z|²/2 - log |L| - log 2π.

    Its gradients are g for b, gxᵀ for W, and the lower triangle of gzᵀ - diag(1/L) for L. The first
    sample has z = (2, 1) and g = (1/2, 1). A step of 1/2 then gives b = (5/4, 1/2),
    W = [[5/4, 1], [1/2, 2]] and L = [[9/4, 0], [2, 1]], so the second sample has z = (1, -2).
    """
    parameters = [[[1.0, 0.0]], [[2.0, 0.0], [1.0, 1.0]], [[1.0, 1.0], [0.0, 2.0]]]
    expected = -5 / 2 - np.log([2, 9 / 4]) - np.log(2 * np.pi)
    case = {"x": [[1, 0], [2, 1]], "y": [[6, 3], [7, 3.5]], "inner_lr": 0.5}
    case["log_likelihood"] = expected
    check_reference(
        case, LinearGaussian.conditional, oracle.gaussian_conditional, parameters, backend
    )


@pytest.mark.parametrize(
    ("scm", "count"), [("neural", 3 * 10 * 8 + 2 * (10 + 8)), ("spline", 2140)]
)
def test_a_model_has_the_papers_number_of_parameters(scm, count):
    model = make_model(*make_scm(scm=scm, pretrain_steps=0))
    assert sum(p[0].numel() for module in model.parameters for p in module) == count


@pytest.mark.parametrize(
    ("overrides", "nats"),
    [
        ({"scm": "neural"}, 0.01),
        ({"scm": "neural", "cpd": "tabular"}, 1e-9),
        ({"scm": "spline"}, 0.05),
        ({"scm": "gaussian"}, 1e-9),
        ({"scm": "gaussian", "dimensions": 3, "pretrain_samples": 5000}, 0.01),
    ],
)
def test_both_pretrained_models_are_close_to_the_training_distribution(overrides, nats):
    scm, settings = make_scm(1, **overrides, intervention="none", episode_length=5000)
    samples, log_p = draw_with_density(scm, settings, range(1))
    scores = (
        frozen_log_likelihoods([make_model(scm, settings)], [samples], CPU)[0, 0].sum(dim=1).numpy()
    )
    assert np.abs((log_p - scores).mean(axis=1)).max() < nats


def test_an_intervention_on_a_neural_cause_changes_its_distribution():
    scm, settings = make_scm(scm="neural", episode_length=5000)
    counts = [np.bincount(causes, minlength=10) for causes in draw(scm, settings, 2)[:, scm.cause]]
    assert stats.chi2_contingency(counts).pvalue < 1e-9


@pytest.mark.parametrize(("knots", "degree"), [(8, 2), (10, 3)])
def test_the_effect_is_the_interpolating_spline_plus_unit_noise(knots, degree):
    scm, settings = make_scm(scm="spline", spline_knots=knots, spline_degree=degree, shift=4)
    samples = draw(scm, settings | {"episode_length": 400}, 200)
    causes, effects = samples[:, scm.cause], samples[:, 1 - scm.cause]
    spline = splrep(np.linspace(-8, 8, knots), scm.trained[1][0][0], k=degree, s=0)
    assert stats.kstest((effects - splev(causes, spline)).ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(causes.mean(axis=1), stats.uniform(-4, 8).cdf).pvalue > 1e-3
    assert causes.std(axis=1).mean() == pytest.approx(2, abs=0.03)
    assert scm.at_mean(-4, 4000)[0].mean() == pytest.approx(-4, abs=0.15)


def test_covariances_are_inverse_wishart_with_mean_one():
    family = LinearMechanisms(GaussianSettings(dimensions=4))
    roots = family.draw("cause", (1, 2), range(4000), CPU)[1]
    variances = torch.cholesky_inverse(roots)[:, 2, 2]
    assert stats.kstest(variances, stats.invgamma(3.5, scale=2.5).cdf).pvalue > 1e-3


def test_normal_draws_are_normal_and_unrelated():
    draws = normals((3, 4), range(20_000), 5, 0, CPU).numpy()
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(np.corrcoef(draws.T), np.eye(5), atol=0.03)


def test_em_recovers_a_mixture():
    random = np.random.default_rng(0)
    values = torch.tensor(np.r_[random.normal(-3, 0.5, 3000), random.normal(2, 1, 7000)])[None]
    logits, means, log_stds = mixtures.expectation_maximisation(
        mixtures.initial_mixture(values, 2), values, 100
    )
    fitted = torch.cat((logits.exp(), means, log_stds.exp()), dim=2)[0]
    np.testing.assert_allclose(fitted, [[0.3, -3, 0.5], [0.7, 2, 1]], atol=0.04)


def test_the_authors_mlps_have_their_variances_and_smaller_biases_after_an_intervention():
    size, key = 200, (1, 2)
    [table] = LeakyMechanisms(size).initial(key)[0]
    [redrawn] = LeakyMechanisms(size).draw("cause", key, range(50), CPU)
    # Each spread is nearly that of the output's uniform bias: bound / sqrt(3).
    assert table.std().item() == pytest.approx(3**-0.5, rel=0.15)
    assert redrawn.std(dim=-1).mean().item() == pytest.approx(0.1 * 3**-0.5, rel=0.1)


def test_a_spline_seed_gives_every_replicate_the_notebooks_spline():
    pairs = [make_scm(replicate, scm="spline", spline_seed=91023)[0] for replicate in (0, 1)]
    for pair in pairs:
        assert pair.trained[1][0][0, :2].tolist() == pytest.approx([2.915212, 1.994073])
    assert pairs[0].id != pairs[1].id
