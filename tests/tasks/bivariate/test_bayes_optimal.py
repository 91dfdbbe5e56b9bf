import numpy as np
import pytest
from scipy.special import expit, gammaln, logsumexp

from metatransfer.errors import SettingError
from tests.tasks.helpers import draw, make_scm, run, settings_for


def log_evidence(values, size, concentration):
    """The Dirichlet-multinomial probability of a sequence."""
    counts = np.bincount(values, minlength=size)
    total = size * concentration
    return (
        gammaln(total)
        - gammaln(total + len(values))
        + sum(gammaln(concentration + counts) - gammaln(concentration))
    )


def log_likelihood(joint, x, y, settings):
    """Of one episode, if x is the cause."""
    size = len(joint)
    marginal = logsumexp(joint, axis=1)
    on_cause = log_evidence(x, size, 1) + (joint[x, y] - marginal[x]).sum()
    concentration = 1 if settings["prior"] == "dense" else 1 / size
    if settings["intervention_kind"] == "hard":
        redrawn = log_evidence(y, size, 1)
    else:
        redrawn = sum(log_evidence(y[x == value], size, concentration) for value in range(size))
    on_effect = marginal[x].sum() + redrawn
    either = np.logaddexp(on_cause, on_effect) - np.log(2)
    return {"cause": on_cause, "effect": on_effect, "either": either}[settings["intervention"]]


@pytest.mark.parametrize("prior", ["dense", "sparse"])
@pytest.mark.parametrize("intervention", ["cause", "effect", "either"])
@pytest.mark.parametrize("kind", ["soft", "hard"])
def test_the_belief_is_the_posterior_and_decides_at_its_first_crossing(prior, intervention, kind):
    given = {"method": "bayes_optimal", "categories": 4, "episodes": 25, "episode_length": 6}
    given |= {"prior": prior, "intervention": intervention, "intervention_kind": kind}
    scm, settings = make_scm(**given)
    joint = scm.exact()
    log_odds = [0.0]
    for x, y in draw(scm, settings, 25):
        before = log_odds[-1]
        for t in range(1, 7):
            forward = log_likelihood(joint, x[:t], y[:t], settings)
            backward = log_likelihood(joint.T, y[:t], x[:t], settings)
            log_odds.append(before + (1 - 2 * scm.cause) * (forward - backward))
    beliefs = expit(log_odds)
    [result] = run(**given)
    np.testing.assert_allclose(result.tables["traces"]["belief"], beliefs[6::6], rtol=1e-8)
    first = np.flatnonzero(np.maximum(beliefs, 1 - beliefs) >= 0.95)[0]
    expected = ("converged", first) if beliefs[first] > 0.5 else ("wrong", None)
    assert (result.status, result.measures["samples_to_converge"]) == expected


def test_the_dense_priors_leak_is_eulers_constant_a_sample():
    results = run(200, method="bayes_optimal", categories=60, episodes=100, episode_length=1)
    evidence = np.mean([result.measures["evidence_per_sample"] for result in results])
    assert evidence == pytest.approx(np.euler_gamma, abs=0.05)


def test_it_stays_at_even_odds_with_no_intervention():
    [result] = run(method="bayes_optimal", intervention="none", episodes=5)
    assert (result.status, result.measures["final_belief"]) == ("censored", 0.5)


def test_it_has_exact_tables_and_needs_the_dirichlet_prior():
    assert not {"pretrain_samples", "inner_lr", "hold"} & set(settings_for(method="bayes_optimal"))
    with pytest.raises(SettingError, match="needs that SCM"):
        settings_for(method="bayes_optimal", scm="neural")
