"""The setting `noise` of the built-in continuous SCMs, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

from metatransfer.tasks.graphs.observational_task import load_source
from tests.tasks.graphs.test_continuous import episode, make_scm
from tests.tasks.helpers import replicate_id, settings_for

NOISES = {
    "gaussian": stats.norm,
    "exponential": stats.expon,
    "gumbel": stats.gumbel_r,
    "laplace": stats.laplace,
    "uniform": stats.uniform,
}


def draw(**changes):
    settings = settings_for(task="observational", graph="full", variables=3, **changes)
    return load_source(settings).draw(settings, replicate_id(0), {})


def is_standard(values, noise):
    """Whether the values have this shape, with mean 0 and variance 1."""
    shape = NOISES[noise]
    return stats.kstest(shape.mean() + shape.std() * values.ravel(), shape.cdf).pvalue > 0.001


@pytest.mark.parametrize("noise", NOISES)
def test_the_linear_source_has_unit_noise_and_the_weights_of_the_gaussian_one(noise):
    dataset = draw(scm="linear", noise=noise, samples=10_000)
    assert (dataset.weights == draw(scm="linear").weights).all()
    residuals = dataset.rows - dataset.rows @ dataset.weights
    assert [other for other in NOISES if is_standard(residuals, other)] == [noise]


@pytest.mark.parametrize("noise", NOISES)
def test_an_scm_keeps_its_noise_under_interventions(noise):
    scm, gaussian = make_scm("linear", noise=noise), make_scm("linear")
    for rows in (scm.observe(10_000)[:, scm.columns], episode(scm, 0, 1, hard=True)):
        residuals = rows[:, 2] - rows[:, :2] @ gaussian.parameters[2]["weights"]
        assert is_standard(residuals / np.sqrt(0.16 * gaussian.variances[2]), noise)
        assert is_standard(rows[:, 0] / np.sqrt(gaussian.variances[0]), noise)
    assert is_standard(rows[:, 1] - 2, "gaussian")


@pytest.mark.parametrize("scm", ["gp", "linear", "additive", "general"])
def test_noises_are_paired_and_have_their_own_ids(scm):
    default = draw(scm=scm, samples=200)
    datasets = [draw(scm=scm, samples=200, noise=noise) for noise in NOISES]
    assert datasets[0].id == default.id and (datasets[0].rows == default.rows).all()
    assert len({dataset.id for dataset in datasets}) == len(NOISES)
    for dataset in datasets[1:]:
        assert (dataset.columns == default.columns).all()
        assert (dataset.rows[:, 0].argsort() == default.rows[:, 0].argsort()).all()
        assert (dataset.rows != default.rows).all()
