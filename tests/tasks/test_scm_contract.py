"""What every SCM must do."""

import numpy as np
import pytest
from scipy import stats

from tasks.registry import SCMS
from tests.tasks.helpers import CPU, draw, make_scm, with_density

INTERVENTIONS = [
    ("cause", "soft"),
    ("effect", "soft"),
    ("effect", "hard"),
    ("either", "soft"),
    ("either", "hard"),
    ("none", "soft"),
]
SMALL = {"gaussian": {"dimensions": 3}}


@pytest.fixture(params=SCMS.paths)
def given(request):
    return {"scm": request.param, **SMALL.get(request.param, {})}


def same(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("intervention", "kind"), INTERVENTIONS)
def test_a_sample_depends_on_its_address_alone(given, backend, intervention, kind):
    scm, settings = make_scm(**given, intervention=intervention, intervention_kind=kind)
    whole = draw(scm, settings | {"episode_length": 37}, 12)
    assert whole.shape[:3] == (12, 2, 37)
    same(draw(scm, settings | {"episode_length": 37}, 12, backend), whole)
    same(draw(scm, settings | {"episode_length": 9}, range(5, 8), backend), whole[5:8, :, :9])


def test_observational_samples_are_a_prefix_of_more(given, backend):
    scm, settings = make_scm(**given, intervention="none")
    few = backend.host(scm.observe(20, backend))
    same(few, CPU.host(scm.observe(50, CPU))[:, :20])
    assert not np.array_equal(few, draw(scm, settings, 1)[0])


def test_an_intervention_on_the_effect_leaves_the_cause_alone(given):
    for replicate in range(4):
        scm, settings = make_scm(replicate, **given)
        plain, changed = (draw(scm, settings | {"intervention": i}, 5) for i in ("none", "effect"))
        same(plain[:, scm.cause], changed[:, scm.cause])
        assert not np.allclose(plain[:, 1 - scm.cause], changed[:, 1 - scm.cause])


def test_either_is_the_cause_or_the_effect_by_a_fair_coin(given):
    scm, settings = make_scm(**given)
    cause, effect, either = (
        draw(scm, settings | {"intervention": name}, 200).reshape(200, -1)
        for name in ("cause", "effect", "either")
    )
    on_cause, on_effect = (np.isclose(either, pure).all(axis=1) for pure in (cause, effect))
    assert (on_cause ^ on_effect).all()
    assert 75 < on_cause.sum() < 125


def test_replicates_differ_and_hide_the_cause_in_either_place(given):
    scms = [make_scm(replicate, **given)[0] for replicate in range(40)]
    assert len({scm.id for scm in scms}) == 40
    assert 10 <= sum(scm.cause for scm in scms) <= 30


def test_the_learner_and_the_episodes_are_no_part_of_an_scm(given):
    other = {"inner_lr": 1e-4, "episodes": 50, "intervention": "none", "episode_length": 3}
    assert make_scm(**given)[0].id == make_scm(**given, **other)[0].id


@pytest.mark.parametrize(("intervention", "kind"), INTERVENTIONS)
def test_densities_are_addressed_like_their_samples(given, backend, intervention, kind):
    scm, settings = make_scm(**given, intervention=intervention, intervention_kind=kind)
    whole = with_density(scm, settings | {"episode_length": 15}, range(6), CPU)
    part = with_density(scm, settings | {"episode_length": 7}, range(2, 5), backend)
    same(part[0], whole[0][2:5, :, :7])
    same(part[1], whole[1][2:5, :7])


@pytest.mark.parametrize(("intervention", "kind"), INTERVENTIONS[:3])
def test_densities_are_those_of_the_samples(given, intervention, kind):
    """For any distribution q that the true one covers, the mean of q / p is 1."""
    sizes = {"categories": 3} if SCMS.load(given).domain == "categories" else {}
    scm, settings = make_scm(**given, **sizes, intervention=intervention, intervention_kind=kind)
    samples, log_p = with_density(scm, settings | {"episode_length": 200_000}, range(2), CPU)
    for points, density in zip(samples, log_p, strict=True):
        columns = np.moveaxis(points, 1, 0).reshape(len(density), -1)
        if sizes:
            q = (columns == columns[0]).all(axis=1)
        else:
            centre = columns[density.argmax()]
            width = 0.3 * np.eye(len(centre)) if len(centre) == 2 else 0.5 * np.cov(columns.T)
            q = stats.multivariate_normal(centre, width / 4).pdf(columns)
        assert np.mean(q * np.exp(-density)) == pytest.approx(1, abs=0.1)


def test_a_hard_intervention_cuts_the_effect_from_the_cause(given):
    scm, settings = make_scm(**given, intervention="effect", intervention_kind="hard")
    x, y = draw(scm, settings | {"episode_length": 20_000}, 1)[0].reshape(2, 20_000, -1)[..., 0]
    halves = [
        stats.rankdata(v, "dense") % 2 if v.dtype.kind == "i" else v > np.median(v) for v in (x, y)
    ]
    assert abs(np.corrcoef(halves)[0, 1]) < 0.03
