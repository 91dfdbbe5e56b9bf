"""A user's SCM is drawn in blocks. The oracle calls it for one episode after another."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Exponential, Laplace, LogNormal, Normal, Uniform

import metatransfer
from metatransfer.tasks.bivariate.scms.base import TransferSettings
from metatransfer.tasks.bivariate.scms.explicit import (
    CAUSE_NOISE,
    EFFECT_NOISE,
    NEW_CAUSE,
    NEW_EFFECT,
    intervention_masks,
)
from metatransfer.tasks.common.draws_numpy import uniforms
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.task import RunContext
from metatransfer.tasks.plugins.adapters import make_adapter
from metatransfer.tasks.plugins.generators import generators
from tests.tasks.helpers import CPU


def normal(random):
    return Normal(random.uniform(-2, 2), 1.5)


def wave(random, cause):
    return Laplace(random.uniform(1, 3) * cause.sin(), 0.3)


def dirichlet(random, *shape):
    return torch.tensor(random.dirichlet(np.ones(4), shape))


MEAN = torch.zeros(())
MECHANISMS = {
    "reuses a tensor": (lambda r: Normal(MEAN.fill_(r.random()), 1), wave),
    "shares a state": (
        lambda r: Normal(MEAN.fill_(r.random()).clone(), 1),
        lambda r, x: Normal(x + MEAN, 1),
    ),
    "stacked": (normal, wave),
    "other families": (
        lambda r: Uniform(0, r.uniform(1, 2)),
        lambda r, x: Exponential(x + r.random()),
    ),
    "not stackable": (
        lambda r: LogNormal(r.random(), 1),
        lambda r, x: LogNormal(x.log(), r.random()),
    ),
    "a random family": (lambda r: [Normal, Laplace][r.integers(2)](0, 1), wave),
    "ignores the cause": (normal, lambda r, x: normal(r)),
    "draws for each sample": (normal, lambda r, x: Normal(x + torch.tensor(r.random(len(x))), 1)),
    "reads all samples": (normal, lambda r, x: Normal(r.random() * (x - x.mean()), 1)),
    "spawns": (lambda r: normal(r.spawn(1)[0]), wave),
    "categories": (
        lambda r: Categorical(dirichlet(r)),
        lambda r, x: Categorical(logits=dirichlet(r, 4).log()[x]),
    ),
}


def scm_of(cause, effect, domain="scalars", phase="tuning"):
    methods = {"cause": staticmethod(cause), "effect": staticmethod(effect), "domain": domain}
    adapter = make_adapter(type("Own", (metatransfer.SCM,), methods), None)
    return adapter({"scm": "own.py:Own", "categories": 4}, ReplicateId(0, phase, 0))


def literal(scm, cause, effect, episode, transfer):
    key, episodes = scm.key("episodes"), range(episode, episode + 1)
    on_cause, on_effect = intervention_masks(key, episodes, transfer, "cpu")

    def random(purpose, is_new):
        return np.random.default_rng(
            [purpose, *scm.key("mechanisms"), *[*key, episode] * bool(is_new)]
        )

    def quantile(dist, levels):
        if isinstance(dist, Categorical):
            return (dist.probs.cumsum(-1)[..., :-1] < levels[:, None]).sum(1)
        return dist.icdf(levels)

    first, second = (
        torch.tensor(uniforms(key, episodes, (transfer.episode_length,), purpose)[0])
        for purpose in (CAUSE_NOISE, EFFECT_NOISE)
    )
    marginal = cause(random(NEW_CAUSE, on_cause))
    x = quantile(marginal, first)
    is_cut = on_effect and transfer.intervention_kind == "hard"
    parent = quantile(marginal, 0 * first + 0.5) if is_cut else x
    conditional = effect(random(NEW_EFFECT, on_effect), parent)
    y = quantile(conditional, second)
    return torch.stack([y, x] if scm.cause else [x, y]), marginal.log_prob(
        x
    ) + conditional.log_prob(y)


@pytest.mark.parametrize(
    ("target", "kind"),
    [("cause", "soft"), ("effect", "soft"), ("either", "hard"), ("none", "soft")],
)
@pytest.mark.parametrize("name", MECHANISMS)
def test_blocks_give_what_single_episodes_do(name, target, kind):
    scm = scm_of(*MECHANISMS[name], "categories" if name == "categories" else "scalars")
    transfer = TransferSettings(episode_length=5, intervention=target, intervention_kind=kind)
    actual = scm.sample_with_density(scm.key("episodes"), range(27, 36), transfer, CPU)
    expected = [literal(scm, *MECHANISMS[name], episode, transfer) for episode in range(27, 36)]
    for ours, theirs in zip(actual, zip(*expected, strict=True), strict=True):
        np.testing.assert_allclose(ours, torch.stack(theirs), 1e-7, 1e-7)


@pytest.mark.parametrize("phase", ["tuning", "evaluation"])
def test_no_bit_depends_on_how_the_episodes_are_sliced(phase):
    def draw(episodes):
        scm = scm_of(normal, lambda r, x: Normal(x.sigmoid() ** r.random(), 1), phase=phase)
        transfer = TransferSettings(episode_length=7)
        return scm.sample_once(scm.key("episodes"), episodes, transfer, 600, RunContext(CPU, {}))

    parts = range(1), range(1, 40), range(40, 130), range(130, 600)
    assert torch.equal(torch.cat(list(map(draw, parts))), draw(range(600)))


def test_trials_draw_their_episodes_once_even_with_another_length():
    calls = Counter()

    def effect(random, cause):
        calls["effect"] += 1
        return wave(random, cause)

    scm, context = scm_of(normal, effect), RunContext(CPU, {})
    for length in 20, 20, 9, 32:
        scm.sample_once(
            scm.key("episodes"), range(200), TransferSettings(episode_length=length), 200, context
        )
        assert calls["effect"] == 2 * 4  # Each of four blocks is drawn, and is checked.


def test_an_effect_sees_what_its_own_episodes_cause_has_kept():
    class Keeping(metatransfer.SCM):
        def cause(self, random):
            self.shift = 100 * (random.random() < 0.1)
            return Normal(float(self.shift), 1)

        def effect(self, random, cause):
            return Normal(float(self.shift), 1)

    scm = make_adapter(Keeping, None)({"scm": "own.py:Keeping"}, ReplicateId(0, "tuning", 0))
    is_shifted = scm.sample(scm.key("episodes"), range(64), TransferSettings(), CPU) > 50
    assert is_shifted.any() and torch.equal(is_shifted[:, 0], is_shifted[:, 1])


def test_a_short_run_draws_no_episode_beyond_its_budget():
    calls = []
    scm = scm_of(lambda random: calls.append(1) or normal(random), wave, phase="evaluation")
    scm.sample_once(scm.key("episodes"), range(5), TransferSettings(), 5, RunContext(CPU, {}))
    assert len(calls) == 5 + 1


def test_a_bad_parameter_is_refused_only_in_an_episode_that_is_wanted():
    scm = scm_of(lambda random: Normal(0, random.uniform(-0.1, 1)), wave)
    key, transfer = scm.key("episodes"), TransferSettings()
    seed = NEW_CAUSE, *scm.key("mechanisms"), *key
    first_bad = next(e for e in range(99) if np.random.default_rng([*seed, e]).uniform(-0.1, 1) < 0)
    assert scm.sample(key, range(first_bad), transfer, CPU).isfinite().all()
    with pytest.raises(ValueError, match="parameter scale"):
        scm.sample(key, range(first_bad + 1), transfer, CPU)


@pytest.mark.parametrize("prefix", [(0, 0, 0, 0), (5, 2**32 - 1, 17, 2**31, 9)])
def test_generators_made_together_are_numpys(prefix):
    for numbers in range(3), range(10**9 - 2, 10**9):
        made = generators(prefix, numbers)
        for index, number in enumerate(numbers):
            expected = np.random.default_rng([*prefix, number])
            assert made(index).bit_generator.state == expected.bit_generator.state
