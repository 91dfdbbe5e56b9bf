import numpy as np
import pytest
import torch
from scipy.special import expit

from metatransfer.tasks.bivariate.direction.belief import (
    DirectionBeliefs,
    OuterLoopSettings,
    convergence_floor,
)
from metatransfer.tasks.kernels.cpu.decisions.belief import regret_gradient
from tests.tasks.bivariate import oracle


class SingleBelief:
    """One run, which is scanned beside another."""

    def __init__(self, outer, cause):
        self._group = DirectionBeliefs([OuterLoopSettings(meta_lr=3), outer], [1, cause])

    def update(self, deltas):
        self._group.update(np.arange(2), np.stack([deltas[::-1], deltas]))
        self.status, self.time = self._group.outcomes()[1]

    def summary(self, length):
        return self._group.summaries(length)[1]

    def trace(self):
        return self._group.trace(1)

    def resting(self):
        return self._group.resting_belief(1)


def belief_after(deltas, cause=0, **outer):
    belief = SingleBelief(OuterLoopSettings(**outer), cause)
    belief.update(np.array(deltas, float))
    return belief


@pytest.mark.parametrize("gamma", [-20, -1.5, 0, 0.3, 20])
@pytest.mark.parametrize("delta", [-800, -2, 0, 0.1, 800])
def test_proposition_2_is_the_gradient_of_the_regret(gamma, delta):
    parameter = torch.tensor(float(gamma), dtype=torch.float64, requires_grad=True)
    oracle.regret(parameter, delta - 30.0, -30.0).backward()
    assert regret_gradient(gamma, delta) == pytest.approx(parameter.grad.item(), abs=1e-12)


@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 1.0), ("rmsprop", 0.01), ("adam", 0.1)])
@pytest.mark.parametrize("decay", [0, 0.6])
def test_the_scan_agrees_with_the_oracle(optimizer, rate, decay):
    deltas = np.random.default_rng(0).normal(1, 3, 200)
    belief = belief_after(deltas, meta_optimizer=optimizer, meta_lr=rate, meta_lr_decay=decay)
    expected = oracle.beliefs(deltas, optimizer, rate, decay)
    np.testing.assert_allclose(belief.trace()["belief"], expected, atol=1e-9)
    assert belief.summary(4)["mean_delta"] == pytest.approx(deltas.mean())
    assert belief.summary(4)["delta_std"] == pytest.approx(deltas.std(ddof=1))
    assert belief.summary(4)["evidence_per_sample"] == pytest.approx(deltas.mean() / 4)
    ratio = deltas.mean() / deltas.std(ddof=1) / 2
    assert belief.summary(4)["signal_to_noise"] == pytest.approx(ratio)


@pytest.mark.parametrize("optimizer", ["sgd", "bayes"])
def test_the_scale_moves_the_belief_and_leaves_the_stored_evidence(optimizer):
    deltas = np.random.default_rng(0).normal(1, 9, 50)
    scaled = belief_after(deltas, meta_optimizer=optimizer, evidence_scale=0.25)
    plain = belief_after(deltas / 4, meta_optimizer=optimizer)
    np.testing.assert_array_equal(scaled.trace()["belief"], plain.trace()["belief"])
    np.testing.assert_array_equal(scaled.trace()["delta"], deltas)
    assert scaled.resting() == plain.resting()


def test_bayes_adds_the_evidence():
    deltas = np.random.default_rng(0).normal(0, 1, 50)
    beliefs = belief_after(deltas, meta_optimizer="bayes", meta_lr=0.1).trace()["belief"]
    np.testing.assert_allclose(beliefs, expit(deltas.cumsum()))


def test_outcomes_follow_their_definition():
    random = np.random.default_rng(1)
    seen = set()
    for _ in range(400):
        hold, cause = int(random.integers(1, 8)), int(random.integers(2))
        belief = belief_after(random.normal(0, 1.5, 15), cause, meta_optimizer="bayes", hold=hold)
        assert (belief.status, belief.time) == oracle.outcome(belief.trace()["belief"], 0.95, hold)
        seen.add(belief.status)
    assert seen == {"converged", "wrong", "censored"}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_evidence_is_divergence_only_before_the_decision(bad):
    early = belief_after([5, 5, bad, 5, 5, 5], meta_optimizer="bayes", hold=3)
    late = belief_after([5, 5, 5, bad, 5, 5], meta_optimizer="bayes", hold=3)
    assert (early.status, early.time, early.summary(4)["final_belief"]) == ("diverged", None, None)
    assert (late.status, late.time, late.summary(4)["mean_delta"]) == ("converged", 1, 5)
    assert late.summary(4)["nonfinite_episodes"] == 1


def test_slices_change_no_bit_and_every_kth_episode_is_kept():
    deltas = np.random.default_rng(2).normal(1, 3, 100)
    whole = belief_after(deltas)
    sliced = SingleBelief(OuterLoopSettings(trace_every=7), 0)
    for piece in np.split(deltas, [1, 3, 21, 22, 60]):
        sliced.update(piece)
    assert sliced.summary(4) == whole.summary(4)
    for column, values in whole.trace().items():
        np.testing.assert_array_equal(sliced.trace()[column], values[6::7])


@pytest.mark.parametrize(
    ("outer", "episodes"),
    [
        ({}, 20),
        ({"meta_optimizer": "rmsprop", "meta_lr": 0.01}, 317),
        ({"meta_optimizer": "bayes"}, 1),
        ({"episodes": 28}, None),
    ],
)
def test_the_floor(outer, episodes):
    assert convergence_floor(OuterLoopSettings(**outer)) == episodes


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_mixing_the_losses_is_the_rule_of_the_authors_notebook(optimizer):
    deltas = np.random.default_rng(0).normal(0.5, 2, 40)
    gamma = torch.zeros((), dtype=torch.float64, requires_grad=True)
    literal = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer]([gamma], 0.1)
    expected = []
    for delta in deltas:
        literal.zero_grad()
        (gamma.sigmoid() * np.exp(3 - delta) + (-gamma).sigmoid() * np.exp(3)).log().backward()
        literal.step()
        expected.append(gamma.sigmoid().item())
    belief = belief_after(deltas, meta_optimizer=optimizer, meta_lr=0.1, mixture="losses")
    np.testing.assert_allclose(belief.trace()["belief"], expected, rtol=1e-9)
    assert belief.resting() is None


@pytest.mark.parametrize(("mixture", "decided"), [("losses", 400), ("likelihoods", 0)])
def test_only_mixing_the_losses_decides_on_pure_noise(mixture, decided):
    noise = np.random.default_rng(0).normal(0, 2, (400, 500))
    runs = [belief_after(row, meta_optimizer="adam", meta_lr=0.1, mixture=mixture) for row in noise]
    assert sum(run.status != "censored" for run in runs) == decided
