import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.direction.belief import resting_belief
from metatransfer.tasks.bivariate.methods.base import Evidence, SequentialTest
from metatransfer.tasks.core.registry import DIRECTION_METHODS
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import CPU, draw, make_model, make_scm, run


def evidence(model, samples, settings, backend=CPU):
    batch = EpisodeBatch([model], [samples], [settings], backend)
    method = DIRECTION_METHODS.load(settings)
    if issubclass(method, SequentialTest):
        return Evidence(method.delta(np.log(method.e_values(batch)[0][:, :, -1]))[None])
    return method.evidence(batch)


@pytest.mark.parametrize("method", DIRECTION_METHODS.paths)
def test_no_method_favours_a_position(backend, method):
    scm, settings = make_scm(method=method)
    joint, samples = scm.exact(), draw(scm, settings, 20)
    delta = evidence(Tabular(joint), samples, settings, backend).delta
    swapped = evidence(Tabular(joint.T), samples[:, ::-1].copy(), settings, backend).delta
    assert delta.shape == (1, 20)
    assert delta.any() == (method != "frozen")
    np.testing.assert_allclose(swapped, -delta, atol=1e-10)


def test_epochs_present_the_samples_again(backend):
    scm, settings = make_scm(inner_epochs=3, episode_length=4, batch_size=4, inner_lr=1)
    samples = draw(scm, settings, 1)
    totals = np.sum(
        oracle.tabular_online(scm.exact(), np.tile(samples[0], 3), 1, "sgd", 4),
        (1, 2),
    )
    delta = evidence(make_model(scm, settings), samples, settings, backend).delta
    assert delta.item() == pytest.approx(totals[0] - totals[1])


def test_refitted_marginals_are_scored_on_the_episode_that_they_were_fitted_to(backend):
    overrides = {"scm": "spline", "pretrain_samples": 300, "pretrain_steps": 9, "components": 1}
    scm, settings = make_scm(**overrides, marginals="refitted", inner_epochs=2, inner_lr=0.001)
    model, samples = make_model(scm, settings, backend), draw(scm, settings, 2)
    [deltas] = evidence(model, samples, settings, backend).delta
    for episode, delta in zip(samples, deltas, strict=True):
        conditionals = oracle.model_online("mdn", model, np.tile(episode, 2), 0.001)[:, 1].sum(1)
        marginals = [stats.norm(x.mean(), np.sqrt(x.var() + 1e-3)).logpdf(x).sum() for x in episode]
        totals = conditionals + 2 * np.array(marginals)
        assert delta == pytest.approx(totals[0] - totals[1], abs=1e-3)


def test_sparse_shift_compares_the_smaller_best_gains(backend):
    scm, settings = make_scm(method="sparse_shift", categories=3, shift_rates=3, episode_length=30)
    model, samples = make_model(scm, settings), draw(scm, settings, 4)
    expected = []
    for episode in samples:
        totals = [
            oracle.model_online("tabular", model, episode, r).sum(2) for r in (0, 0.025, 0.1, 0.4)
        ]
        smaller_gain = (np.max(totals, axis=0) - totals[0]).min(axis=1)
        expected.append((smaller_gain[1] - smaller_gain[0]) / 2)
    assert np.any(expected)
    np.testing.assert_allclose(
        evidence(model, samples, settings, backend).delta[0], expected, atol=1e-4
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"categories": 5},
        {"categories": 10, "prior": "sparse"},
        {"scm": "gaussian", "dimensions": 3, "batch_size": 25},
    ],
)
@pytest.mark.parametrize("intervention", ["cause", "effect", "either", "none"])
def test_sparse_shift_is_right_for_any_target_and_undecided_for_none(overrides, intervention):
    results = run(
        6,
        **overrides,
        method="sparse_shift",
        intervention=intervention,
        episode_length=100,
        episodes=150,
    )
    assert {r.status for r in results} == {"censored" if intervention == "none" else "converged"}


def test_sparse_shift_survives_rates_that_blow_up_unless_all_do():
    overrides = {"scm": "spline", "pretrain_samples": 300, "pretrain_steps": 20, "episodes": 10}
    assert (
        run(**overrides, method="sparse_shift", inner_lr=1, shift_rates=10)[0].status != "diverged"
    )
    assert (
        run(**overrides, method="sparse_shift", inner_lr=1e5, shift_rates=2)[0].status == "diverged"
    )


def test_counts_give_the_dirichlet_marginal_likelihood(backend):
    scm, settings = make_scm(method="counts", categories=4, count_strength=0.7, episode_length=30)
    model, samples = make_model(scm, settings), draw(scm, settings, 3)
    [deltas] = evidence(model, samples, settings, backend).delta
    for episode, delta in zip(samples, deltas, strict=True):
        totals = []
        for tables, (x, y) in zip(model.log_tables, (episode, episode[::-1]), strict=True):
            joint = np.bincount(4 * x + y, minlength=16).reshape(4, 4)
            counts, prior = np.vstack([joint.sum(1), joint]), 2.8 * np.exp(tables)
            rows = gammaln(2.8) - gammaln(2.8 + counts.sum(1))
            totals.append(rows.sum() + (gammaln(prior + counts) - gammaln(prior)).sum())
        assert delta == pytest.approx(totals[0] - totals[1])


@pytest.mark.parametrize(("prior", "low", "high"), [("dense", 0.98, 1), ("sparse", 0.4, 0.6)])
def test_entropy_alone_gives_the_direction_only_under_the_dense_prior(prior, low, high):
    results = run(200, method="entropy", prior=prior, episodes=10)
    assert low <= np.mean([r.measures["mean_delta"] > 0 for r in results]) <= high


def test_the_gains_are_those_of_the_true_and_the_reversed_model():
    for result in run(6, episodes=200):
        lead = result.measures["mean_gain"] - result.measures["mean_rival_gain"]
        assert lead == pytest.approx(result.measures["mean_delta"])


@pytest.mark.parametrize(("mean", "spread"), [(1, 3), (-1, 3), (0.2, 30), (2, 1), (-2, 1)])
def test_the_resting_point_minimises_the_mean_regret(mean, spread):
    deltas = np.random.default_rng(0).normal(mean, spread, 500)
    best = minimize_scalar(
        lambda p: -np.logaddexp(np.log(p) + deltas, np.log1p(-p)).mean(),
        bounds=(0, 1),
        options={"xatol": 1e-8},
    )
    assert resting_belief(deltas) == pytest.approx(best.x, abs=1e-5)


def test_a_decaying_rate_takes_the_belief_to_its_resting_point():
    overrides = {"categories": 5, "inner_lr": 3, "episode_length": 100, "trace_every": 0}
    for result in run(3, **overrides, episodes=20_000, meta_lr=2, meta_lr_decay=0.7):
        assert 0.2 < result.measures["resting_belief"] < 0.9
        assert result.measures["final_belief"] == pytest.approx(
            result.measures["resting_belief"], abs=0.03
        )
    assert run(inner_lr=0)[0].measures["resting_belief"] is None
