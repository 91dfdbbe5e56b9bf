from dataclasses import replace

import numpy as np
import pytest
import torch

from metatransfer.tasks.bivariate.cpds.base import EpisodeBatch
from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.methods.meta_transfer import MetaTransfer
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.kernels.cpu.decisions.belief import regret_gradient
from tests.tasks.bivariate import oracle
from tests.tasks.helpers import CPU, batch_at, draw, make_model, make_scm

CASES = [
    {"categories": 2, "inner_lr": 0.5},
    {"categories": 8, "inner_lr": 0.1, "episode_length": 150},
    {"categories": 10, "inner_lr": 1.0, "intervention": "either"},
    {"categories": 100, "inner_lr": 3.0, "episode_length": 60},
    {"categories": 33, "inner_lr": 1e-4},
    {"categories": 17, "inner_lr": 60.0, "episode_length": 8},
    {"categories": 300, "inner_lr": 5000.0, "episode_length": 6},
    {"categories": 100, "inner_lr": 0.3, "prior": "sparse", "episode_length": 100},
    {"categories": 60, "inner_lr": 9.0, "prior": "sparse", "intervention": "effect"},
    {"categories": 3, "inner_lr": 4.4, "prior": "sparse", "episode_length": 6},
    {"categories": 250, "inner_lr": 1.4, "prior": "sparse", "intervention": "effect"},
    {"categories": 90, "inner_lr": 0.02, "prior": "sparse", "intervention": "effect"},
    {"categories": 5, "inner_lr": 0.05, "episode_length": 400},
    {"categories": 6, "inner_lr": 0.5, "batch_size": 7},
    {"categories": 6, "inner_lr": 0.5, "batch_size": 50},
    {"categories": 9, "inner_lr": 0.02, "inner_optimizer": "rmsprop"},
    {"categories": 30, "inner_lr": 0.05, "inner_optimizer": "rmsprop", "batch_size": 3},
    {"categories": 9, "inner_lr": 0.1, "inner_optimizer": "adam"},
    {"categories": 40, "inner_lr": 1.0, "inner_optimizer": "adam", "episode_length": 70},
    {"categories": 21, "inner_lr": 0.7, "inner_optimizer": "rmsprop", "prior": "sparse"},
    {
        "categories": 9,
        "inner_lr": 0.3,
        "inner_optimizer": "adam",
        "batch_size": 6,
        "prior": "sparse",
    },
]


@pytest.mark.parametrize(
    "overrides", CASES, ids=lambda overrides: "-".join(map(str, overrides.values()))
)
def test_gains_agree_with_the_oracle(backend, overrides):
    scms, settings = zip(*(make_scm(replicate, **overrides) for replicate in range(2)), strict=True)
    inner = InnerLoopSettings.of(settings[0])
    rates = [inner.inner_lr, inner.inner_lr / 2]
    samples = [draw(scm, settings[0], 3) for scm in scms]
    models = [make_model(scm, settings[0]) for scm in scms]
    all_gains = Tabular.gains(batch_at(models, samples, rates, inner, backend))
    is_float32 = backend.compiled and (inner.inner_optimizer, inner.batch_size) == ("sgd", 1)
    for scm, data, rate, gains in zip(scms, samples, rates, all_gains, strict=True):
        joint = scm.exact()
        for episode, gain in zip(data, gains, strict=True):
            online = oracle.tabular_online(
                joint, episode, rate, inner.inner_optimizer, inner.batch_size
            )
            expected = (np.array(online) - oracle.tabular_online(joint, episode, 0.0)).sum(axis=-1)
            tolerance = 1e-4 if is_float32 else 1e-7
            np.testing.assert_allclose(gain, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_a_row_that_waits_long_for_its_next_visit_agrees_with_pytorch(optimizer):
    model, inner = make_model(*make_scm(categories=3)), InnerLoopSettings(inner_optimizer=optimizer)
    samples = np.zeros((1, 2, 600), np.int32)
    samples[..., [0, 1, 30, 599]] = [[2], [1]]
    ours, theirs = (
        Tabular.gains(batch_at([model], [samples], [0.1], inner, backend))
        for backend in (CPU, replace(CPU, compiled=False))
    )
    np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9)


@pytest.mark.parametrize("length", [1, 7])
def test_frozen_scores_are_the_entries_of_the_tables(backend, length):
    scm, settings = make_scm(categories=11, episode_length=length)
    model, samples = make_model(scm, settings), draw(scm, settings, 3)
    batch, joint = EpisodeBatch([model], [samples], [settings], backend), np.exp(scm.exact())
    x, y = samples.swapaxes(0, 1)
    marginals = np.stack([joint.sum(1)[x], joint.sum(0)[y]], axis=1)
    expected = np.log(np.stack([marginals, joint[x, y][:, None] / marginals], axis=2))
    np.testing.assert_allclose(backend.to_numpy(Tabular.frozen_scores(batch))[0], expected, 1e-12)
    np.testing.assert_allclose(Tabular.frozen_totals(batch)[0], expected.sum(axis=3), 1e-12)


@pytest.mark.parametrize(
    ("rate", "optimizer"),
    [(0.05, "sgd"), (2.0, "sgd"), (30.0, "sgd"), (0.3, "adam"), (0.3, "rmsprop")],
)
@pytest.mark.parametrize(("categories", "length"), [(7, 20), (16, 9), (2, 512), (210, 20)])
def test_an_episode_is_the_same_to_the_bit_at_any_position_in_any_batch(
    rate, optimizer, categories, length
):
    """Small tables have one kernel for a few episodes, and another for many."""
    scm, settings = make_scm(categories=categories, episode_length=length)
    model, samples = make_model(scm, settings), draw(scm, settings, 150)
    pieces = [samples, *np.split(samples, [1, 4, 21, 90])]
    inner = InnerLoopSettings(inner_optimizer=optimizer)
    whole, *parts = (Tabular.gains(batch_at([model], [x], [rate], inner, CPU))[0] for x in pieces)
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def meta_transfer_delta(model, samples, settings, backend):
    return MetaTransfer.evidence(EpisodeBatch([model], [samples], [settings], backend)).delta


def check_reference(case, backend):
    joint = np.log(np.array(case["p_a"])[:, None] * case["p_b_given_a"])
    samples, inner = np.array(case["samples"]).T, InnerLoopSettings.of(case)
    expected = np.array([case["log_likelihood_a_to_b"], case["log_likelihood_b_to_a"]])
    online = oracle.tabular_online(joint, samples, *inner.model_dump().values())
    np.testing.assert_allclose(np.sum(online, axis=1), expected, atol=1e-9)
    model = Tabular(joint)
    tolerance = 2e-5 if backend.compiled else 1e-9
    for length in range(1, samples.shape[1] + 1):
        prefix = samples[:, :length]
        gains = Tabular.gains(batch_at([model], [prefix[None]], [inner.inner_lr], inner, backend))[
            0, 0
        ]
        totals = joint[tuple(prefix)].sum() + gains.sum(axis=1)
        np.testing.assert_allclose(totals, expected[:, :length].sum(axis=1), atol=tolerance, rtol=0)
    delta = meta_transfer_delta(model, samples[None], case, backend).item()
    gamma = torch.tensor(case["gamma"], dtype=torch.float64)
    assert oracle.regret(gamma, *totals).item() == pytest.approx(case["regret"], abs=tolerance)
    assert regret_gradient(case["gamma"], delta) == pytest.approx(
        case["regret_gradient"], abs=tolerance
    )


@pytest.mark.parametrize("case", range(5))
def test_all_agree_with_the_authors_modules(backend, reference, case):
    check_reference(reference["tabular"][case], backend)


def test_all_agree_with_a_case_in_closed_form(backend):
    """The joint of two binary variables is [[3, 1], [2, 2]] / 8. The samples are (0, 0), (0, 1).

    An SGD step of size r on an outcome of probability p adds 2r(1 - p) to its log-odds. With
    r = 1/2 that multiplies its odds by exp(1 - p).
    """

    def after_a_step(p):
        odds = p / (1 - p) * np.exp(1 - p)
        return odds / (1 + odds)

    # A -> B starts from P(A=0) = 1/2 and P(B=0 | A=0) = 3/4, and the first sample moves both.
    forward = np.array([3 / 8, after_a_step(1 / 2) * (1 - after_a_step(3 / 4))])
    # B -> A starts from P(B=0) = 5/8, and P(A=0 | B=1) = 1/3 is in a row that has not moved.
    backward = np.array([3 / 8, (1 - after_a_step(5 / 8)) / 3])
    belief = 3 / 4
    mixture = belief * forward.prod() + (1 - belief) * backward.prod()
    case = {
        "p_a": [1 / 2, 1 / 2],
        "p_b_given_a": [[3 / 4, 1 / 4], [1 / 2, 1 / 2]],
        "samples": [[0, 0], [0, 1]],
        "inner_lr": 0.5,
        "gamma": np.log(3),
        "log_likelihood_a_to_b": np.log(forward),
        "log_likelihood_b_to_a": np.log(backward),
        "regret": -np.log(mixture),
        "regret_gradient": belief - belief * forward.prod() / mixture,
    }
    check_reference(case, backend)


@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop", "adam"])
@pytest.mark.parametrize("null", [{"inner_lr": 0}, {"episode_length": 1}, {"batch_size": 20}])
@pytest.mark.parametrize("prior", ["dense", "sparse"])
def test_without_a_step_there_is_exactly_no_evidence(backend, optimizer, null, prior):
    scm, settings = make_scm(inner_optimizer=optimizer, prior=prior, **null)
    samples = draw(scm, settings, 50)
    assert not meta_transfer_delta(make_model(scm, settings), samples, settings, backend).any()


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_swapping_the_variables_negates_the_evidence_exactly(backend, optimizer):
    scm, settings = make_scm(inner_optimizer=optimizer)
    joint, samples = scm.exact(), draw(scm, settings, 64)
    delta = meta_transfer_delta(Tabular(joint), samples, settings, backend)
    flipped = np.ascontiguousarray(samples[:, ::-1])
    swapped = meta_transfer_delta(Tabular(joint.T), flipped, settings, backend)
    assert delta.all()
    np.testing.assert_allclose(swapped, -delta, rtol=0, atol=0 if backend.compiled else 1e-12)


def test_proposition_1_only_the_unchanged_module_has_no_expected_gradient():
    scm, settings = make_scm(categories=5)
    tables = torch.tensor(make_model(scm, settings).log_tables, requires_grad=True)
    shifted = torch.tensor([0.5, 0.2, 0.1, 0.1, 0.1], dtype=torch.float64)
    transfer = shifted[:, None] * torch.tensor(scm.log_tables[1:]).exp()
    causal, anticausal = tables.log_softmax(-1)[[scm.cause, 1 - scm.cause]]
    expected = (transfer * (causal[0][:, None] + causal[1:])).sum()
    expected += (transfer.T * (anticausal[0][:, None] + anticausal[1:])).sum()
    [gradient] = torch.autograd.grad(expected, tables)
    assert gradient[scm.cause, 1:].abs().max() < 1e-14
    for changed in (
        gradient[scm.cause, 0],
        gradient[1 - scm.cause, 0],
        gradient[1 - scm.cause, 1:],
    ):
        assert changed.abs().max() > 1e-3


def test_finite_pretraining_is_the_smoothed_counts(backend):
    scm, settings = make_scm(categories=4, pretrain_samples=9, pretrain_smoothing=2)
    joint = np.full((4, 4), 0.5)
    for x, y in CPU.to_numpy(scm.observe(9, CPU)).T:
        joint[x, y] += 1
    tables = np.exp(make_model(scm, settings, backend).log_tables)
    np.testing.assert_allclose(tables[0, 0][:, None] * tables[0, 1:], joint / 17)
    np.testing.assert_allclose(tables[1, 0][:, None] * tables[1, 1:], joint.T / 17)
