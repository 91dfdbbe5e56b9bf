import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma

from metatransfer.tasks.kernels.cpu.draws.dirichlet import fill_log_gamma
from metatransfer.tasks.kernels.cpu.draws.philox import philox, to_uniform
from tests.tasks.helpers import draw, draw_with_density, make_scm


@pytest.mark.parametrize("shape", [1.0, 0.2, 0.001])
def test_log_gamma_draws_have_their_distribution(shape):
    draws = np.empty((100, 200))
    fill_log_gamma((1, 2), shape, draws)
    assert stats.kstest(draws.ravel(), stats.loggamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("prior", "concentration"), [("dense", 1), ("sparse", 1 / 100)])
def test_tables_follow_the_prior(prior, concentration):
    tables = make_scm(categories=100, prior=prior)[0].log_tables
    np.testing.assert_allclose(np.exp(tables).sum(axis=1), 1)
    expected = digamma(concentration) - digamma(100 * concentration)
    assert tables[1:].mean() == pytest.approx(expected, rel=0.03)
    assert tables[0].mean() == pytest.approx(digamma(1) - digamma(100), rel=0.1)


@pytest.mark.parametrize("prior", ["dense", "sparse"])
def test_alias_tables_hold_the_probabilities(prior):
    scm, _ = make_scm(categories=23, prior=prior)
    for row, log_p in zip(scm.alias, scm.log_tables, strict=True):
        kept = row[:, 0] / 2**32
        mass = kept + np.bincount(row[:, 1], 1 - kept, minlength=23)
        np.testing.assert_allclose(mass / 23, np.exp(log_p), atol=1e-9)


def sequence_probability(values, log_table, concentration):
    """Under a fixed table, or under one drawn afresh from the Dirichlet prior."""
    if log_table is not None:
        return np.exp(log_table[list(values)].sum())
    counts = np.bincount(np.array(values, int), minlength=2)
    if not len(values):
        return 1.0
    orders = stats.binom.pmf(counts[0], len(values), 0.5) * 2 ** len(values)
    return stats.betabinom.pmf(counts[0], len(values), concentration, concentration) / orders


@pytest.mark.parametrize(("prior", "concentration"), [("dense", 1), ("sparse", 0.5)])
@pytest.mark.parametrize(
    ("intervention", "kind"),
    [("none", "soft"), ("cause", "soft"), ("effect", "soft"), ("effect", "hard")],
)
@pytest.mark.parametrize("explicit", [False, True], ids=["urns", "tables"])
def test_whole_episodes_have_the_exact_distribution(
    prior, concentration, intervention, kind, explicit
):
    scm, settings = make_scm(
        categories=2,
        episode_length=3,
        prior=prior,
        intervention=intervention,
        intervention_kind=kind,
    )
    count = 20_000 if explicit else 200_000
    samples = (
        draw_with_density(scm, settings, range(count))[0]
        if explicit
        else draw(scm, settings, count)
    )
    samples = samples[:, [scm.cause, 1 - scm.cause]]
    counts = np.bincount(samples.reshape(-1, 6) @ 2 ** np.arange(5, -1, -1), minlength=64)
    expected = []
    for bits in itertools.product((0, 1), repeat=6):
        a, b = np.array(bits[:3]), np.array(bits[3:])
        marginal = None if intervention == "cause" else scm.log_tables[0]
        p = sequence_probability(a, marginal, 1)
        if kind == "hard":
            p *= sequence_probability(b, None, 1)
        else:
            for value in (0, 1):
                row = None if intervention == "effect" else scm.log_tables[1 + value]
                p *= sequence_probability(b[a == value], row, concentration)
        expected.append(p)
    assert sum(expected) == pytest.approx(1)
    p_values = [
        stats.binomtest(int(n), count, p).pvalue for n, p in zip(counts, expected, strict=True)
    ]
    assert min(p_values) > 1e-5


def test_the_exact_joint_is_in_observed_order():
    for replicate in range(4):
        scm, settings = make_scm(
            replicate, categories=3, intervention="none", episode_length=50_000
        )
        x, y = draw(scm, settings, 1)[0]
        frequencies = np.bincount(3 * x + y, minlength=9).reshape(3, 3) / len(x)
        np.testing.assert_allclose(frequencies, np.exp(scm.exact()), atol=0.01)


@pytest.mark.parametrize("shape", [1e-3, 1.0])
def test_gamma_draws_in_vectors_are_those_of_one_attempt_after_another(shape):
    def literal(row, column, d=shape + 2 / 3):
        attempt = -1
        while True:
            attempt += 1
            u = [to_uniform(word) for word in philox((1, 2), column, row, row >> 32, attempt)]
            normal = np.sqrt(-2 * np.log(u[0])) * np.cos(2 * np.pi * u[1])
            v = (1 + normal / np.sqrt(9 * d)) ** 3
            if v > 0 and np.log(u[2]) < normal**2 / 2 + d * (1 - v + np.log(v)):
                return np.log(d * v) + np.log(u[3]) / shape

    rows, draws = [0, 7, 2**40 + 3], np.empty((3, 211))
    fill_log_gamma((1, 2), shape, draws, np.array(rows))
    expected = [[literal(row, column) for column in range(211)] for row in rows]
    np.testing.assert_allclose(draws, expected, 1e-12, 1e-12)
