"""What every SCM must do."""

import numpy as np
import pytest

from tasks.registry import SCMS
from tests.tasks.helpers import CPU, draw, make_scm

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
