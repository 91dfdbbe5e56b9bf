"""What every CPD must do, on every SCM that it can model."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.registry import CPDS, SCMS
from metatransfer.tasks.plugins.checks.cpd import CHECKS
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import CPU, batch_at, draw, make_model, make_scm, run, settings_for

SMALL = {
    "tabular": {"categories": 4},
    "mlp": {"categories": 4, "pretrain_steps": 60},
    "leaky_mlp": {"categories": 4, "pretrain_steps": 60, "pretrain_lr": 0.02},
    "mdn": {"pretrain_samples": 400, "pretrain_steps": 30, "hidden_units": 6, "components": 3},
    "gaussian": {"dimensions": 3},
}
PAIRS = [
    (scm, cpd)
    for scm in SCMS.paths
    for cpd in CPDS.paths
    if SCMS.load({"scm": scm}).domain == CPDS.load({"cpd": cpd}).domain
]


@pytest.fixture(params=PAIRS, ids="-".join)
def overrides(request):
    scm, cpd = request.param
    return {"scm": scm, "cpd": cpd, "episode_length": 8, **SMALL[cpd]}


@pytest.mark.parametrize(
    ("optimizer", "batch"), [("sgd", 1), ("sgd", 3), ("rmsprop", 3), ("adam", 2)]
)
def test_online_likelihoods_agree_with_the_oracle(overrides, backend, optimizer, batch):
    scms, [settings, _] = zip(*(make_scm(r, **overrides) for r in range(2)), strict=True)
    models = [make_model(scm, settings, backend) for scm in scms]
    samples = [draw(scm, settings, 2) for scm in scms]
    rates = [0.004, 0.001]
    cpd = type(models[0])
    inner = InnerLoopSettings(inner_optimizer=optimizer, batch_size=batch)
    gains = cpd.gains(batch_at(models, samples, rates, inner, backend))
    frozen_log_ratios = cpd.frozen_log_ratio(batch_at(models, samples, rates, inner, backend))
    tolerance = 1e-8 if overrides["cpd"] == "gaussian" else 1e-4
    for index, episode in np.ndindex(2, 2):
        online, frozen = (
            oracle.model_online(
                overrides["cpd"], models[index], samples[index][episode], rate, optimizer, batch
            )
            for rate in (rates[index], 0.0)
        )
        assert np.abs(online - frozen).max() > 1e-4
        np.testing.assert_allclose(
            gains[index, episode], (online - frozen).sum(axis=2), atol=tolerance
        )
        assert frozen_log_ratios[index, episode] == pytest.approx(
            frozen[0].sum() - frozen[1].sum(), abs=tolerance
        )


@pytest.mark.parametrize("check", CHECKS)
def test_the_contract(overrides, backend, check):
    trained = {"pretrain_steps": 300} if "mlp" in overrides["cpd"] else {}
    check(settings_for(**overrides | trained), backend)


@pytest.mark.parametrize(
    "overrides",
    [
        {"scm": "neural", "categories": 70, "hidden_units": 17, "pretrain_samples": 300},
        {
            "scm": "categorical",
            "cpd": "mlp",
            "categories": 16,
            "prior": "sparse",
            "hidden_units": 1,
        },
        {"scm": "spline", "pretrain_samples": 301},
        {
            "scm": "spline",
            "pretrain_samples": 9,
            "hidden_layers": 3,
            "hidden_units": 15,
            "components": 1,
        },
    ],
)
def test_pretraining_by_the_kernels_is_pretraining_by_autograd(overrides):
    scm, settings = make_scm(**overrides, pretrain_steps=25)
    compiled, autograd = (
        make_model(scm, settings, replace(CPU, compiled=c)) for c in (True, False)
    )
    untrained = make_model(scm, settings | {"pretrain_steps": 0})
    assert (compiled.parameters[1][-1] - untrained.parameters[1][-1]).abs().max() > 0.05
    for actual, expected in zip(
        chain(*compiled.parameters), chain(*autograd.parameters), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(
    "overrides",
    [
        {"scm": "neural", "categories": 100, "hidden_units": 11, "inner_lr": 1.0},
        {
            "scm": "categorical",
            "cpd": "mlp",
            "prior": "sparse",
            "intervention": "effect",
            "inner_lr": 3.0,
        },
        {"scm": "neural", "inner_lr": 1e-5},
        {
            "scm": "spline",
            "pretrain_steps": 50,
            "hidden_layers": 3,
            "hidden_units": 9,
            "inner_lr": 0.05,
        },
        {"scm": "spline", "pretrain_steps": 50, "shift": 30, "inner_lr": 1e-4},
        {"scm": "gaussian", "dimensions": 21, "inner_lr": 0.001},
        {"scm": "gaussian", "dimensions": 9, "inner_lr": 0.002, "episode_length": 70},
        {"scm": "neural", "categories": 150, "pretrain_steps": 5, "inner_lr": 0.5},
    ],
)
def test_the_kernels_agree_with_the_oracle_at_awkward_sizes_and_rates(overrides):
    scm, settings = make_scm(**{"episode_length": 6} | overrides)
    model = make_model(scm, settings)
    samples = draw(scm, settings, 11)
    inner = InnerLoopSettings.of(settings)
    gains = type(model).gains(batch_at([model], [samples], [inner.inner_lr], inner, CPU))[0]
    for episode in (0, 7, 10):
        online, frozen = (
            oracle.model_online(settings["cpd"], model, samples[episode], rate).sum(axis=2)
            for rate in (inner.inner_lr, 0.0)
        )
        np.testing.assert_allclose(
            gains[episode], online - frozen, rtol=1e-3, atol=1e-5 * abs(frozen).max()
        )


def test_a_run_that_blows_up_has_diverged(backend):
    [result] = run(1, backend, scm="spline", episodes=12, inner_lr=1e6, **SMALL["mdn"])
    assert (result.status, result.measures["final_belief"]) == ("diverged", None)
