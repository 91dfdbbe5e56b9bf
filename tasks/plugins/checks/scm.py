"""What every SCM of two variables must do."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from metatransfer.schema import Value
from metatransfer.tasks.bivariate.scms.base import BatchedSCM
from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.loader import split_reference
from metatransfer.tasks.core.registry import SCMS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.plugins.checks.base import (
    CPU,
    collect_checks,
    expect,
    name_class,
    replicate_id,
    require,
)

_INTERVENTIONS = ("cause", "soft"), ("effect", "soft"), ("effect", "hard"), ("either", "soft")


def make_scm(settings: Values, replicate: int = 0) -> BatchedSCM:
    return SCMS.load(settings)(settings, replicate_id(replicate))


def draw(
    scm: BatchedSCM,
    settings: Values,
    episodes: int | range,
    backend: Backend = CPU,
    **changes: Value,
) -> NDArray[Any]:
    """Draw samples [episodes, 2, T, ...] into main memory, under `settings` with `changes`."""
    episodes = range(episodes) if isinstance(episodes, int) else episodes
    transfer = scm.transfer_model.of({**settings, **changes})
    return backend.to_numpy(scm.sample(scm.key("episodes"), episodes, transfer, backend))


def draw_with_density(
    scm: BatchedSCM, settings: Values, episodes: range, backend: Backend = CPU, **changes: Value
) -> list[NDArray[Any]]:
    """Draw samples [episodes, 2, T, ...] together with their log-densities [episodes, T]."""
    transfer = scm.transfer_model.of({**settings, **changes})
    outputs = scm.sample_with_density(scm.key("episodes"), episodes, transfer, backend)
    return [backend.to_numpy(part) for part in outputs]


def _with_each_intervention(settings: Values, *extra: tuple[str, str]) -> Iterator[Values]:
    for target, kind in (*_INTERVENTIONS, *extra):
        yield {**settings, "intervention": target, "intervention_kind": kind}


def _require_same(a: NDArray[Any], b: NDArray[Any], settings: Values) -> None:
    """Allow a user's SCM the rounding of float32, which moves with the number of samples."""
    tolerance = 1e-3 if split_reference(settings["scm"]) else 1e-9
    require(
        a.shape == b.shape and np.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True),
        "samples that should be the same differ. Draw from the given generator alone, and as much "
        "whatever the number of samples",
    )


def a_sample_depends_on_its_address_alone(settings: Values, backend: Backend) -> None:
    for variant in _with_each_intervention(settings, ("either", "hard"), ("none", "soft")):
        whole = draw(make_scm(variant), variant, 12, episode_length=37)
        require(whole.shape[:3] == (12, 2, 37), f"the samples have the shape {whole.shape}")
        cause = make_scm(variant).cause
        for name, values in (("cause", whole[:, cause]), ("effect", whole[:, 1 - cause])):
            method = f"{name_class(settings, 'scm')}.{name}"
            require(np.isfinite(values).all(), f"{method} gave values that are not finite")
        _require_same(
            draw(make_scm(variant), variant, 12, backend, episode_length=37), whole, settings
        )
        part = draw(make_scm(variant), variant, range(5, 8), backend, episode_length=9)
        _require_same(part, whole[5:8, :, :9], settings)


def densities_are_addressed_like_their_samples(settings: Values, backend: Backend) -> None:
    for variant in _with_each_intervention(settings, ("either", "hard"), ("none", "soft")):
        whole = draw_with_density(make_scm(variant), variant, range(6), episode_length=15)
        part = draw_with_density(make_scm(variant), variant, range(2, 5), backend, episode_length=7)
        _require_same(part[0], whole[0][2:5, :, :7], settings)
        _require_same(part[1], whole[1][2:5, :7], settings)


def observational_samples_are_a_prefix_of_more(settings: Values, backend: Backend) -> None:
    scm = make_scm(settings)
    few = backend.to_numpy(scm.observe(20, backend))
    _require_same(few, CPU.to_numpy(scm.observe(50, CPU))[:, :20], settings)
    episode = draw(scm, settings, 1, intervention="none", episode_length=20)[0]
    require(not np.array_equal(few, episode), "an episode repeats the observational samples")


def an_intervention_changes_its_own_mechanism(settings: Values, backend: Backend) -> None:
    """Only doubt a fixed mechanism if the setting `intervention` leaves that one alone."""
    scms = [make_scm(settings, replicate) for replicate in range(4)]
    for name in sorted(("cause", "effect"), key=lambda name: name != settings["intervention"]):
        for scm in scms:
            before, after = (
                draw(scm, settings, 24, backend, intervention=target) for target in ("none", name)
            )
            index = scm.cause if name == "cause" else 1 - scm.cause
            if name == "effect":
                _require_same(before[:, scm.cause], after[:, scm.cause], settings)
            (require if settings["intervention"] in (name, "either") else expect)(
                not np.allclose(before[:, index], after[:, index]),
                f"the {name}'s mechanism is not random, so `intervention: {name}` changes nothing. "
                f"For that, {name_class(settings, 'scm')}.{name} must draw from `random`",
            )


def either_is_the_cause_or_the_effect_by_a_fair_coin(settings: Values, backend: Backend) -> None:
    cause, effect, either = (
        draw(make_scm(settings), settings, 200, backend, intervention=target).reshape(200, -1)
        for target in ("cause", "effect", "either")
    )
    on_cause, on_effect = (np.isclose(either, pure).all(axis=1) for pure in (cause, effect))
    require((on_cause | on_effect).all(), "an episode intervenes on neither variable alone")
    require(min((~on_cause).sum(), (~on_effect).sum()) > 50, "one variable is favoured")


def replicates_differ_and_hide_the_cause_in_either_place(
    settings: Values, backend: Backend
) -> None:
    scms = [make_scm(settings, replicate) for replicate in range(40)]
    require(len({scm.id for scm in scms}) == 40, "replicates share an id")
    require(10 <= sum(scm.cause for scm in scms) <= 30, "the cause favours one place")


def densities_are_those_of_the_samples(settings: Values, backend: Backend) -> None:
    """Check the SCM's density p, by which the mean of q / p is 1 for any q that it covers."""
    for variant in _with_each_intervention(settings):
        scm = make_scm(variant)
        outputs = draw_with_density(scm, variant, range(2), backend, episode_length=200_000)
        for points, density in zip(*outputs, strict=True):
            columns = np.moveaxis(points, 1, 0).reshape(len(density), -1)
            if scm.domain == "categories":
                q = (columns == columns[density.argmax()]).all(axis=1)
            else:
                likely = columns[density >= np.median(density)]
                q = _narrow_normal(likely, columns)
            mean = np.mean(q * np.exp(-density))
            expect(
                abs(mean - 1) < 0.15,
                f"the density seems to integrate to {1 / mean:.2f}. "
                "That estimate is off where the effect has very little noise",
            )


def _narrow_normal(likely: NDArray[Any], points: NDArray[Any]) -> NDArray[Any]:
    """Fit a narrow normal density to the samples around the most central likely one."""
    scaled = likely / likely.std(axis=0)
    centre = ((scaled - np.median(scaled, axis=0)) ** 2).sum(axis=1).argmin()
    near = likely[((scaled - scaled[centre]) ** 2).sum(axis=1).argsort()[: len(likely) // 8]]
    return stats.multivariate_normal(near.mean(axis=0), np.cov(near.T) / 2).pdf(points)


def a_hard_intervention_cuts_the_effect_from_the_cause(settings: Values, backend: Backend) -> None:
    hard = {**settings, "intervention": "effect", "intervention_kind": "hard"}
    samples = draw(make_scm(hard), hard, 1, backend, episode_length=20_000)
    x, y = samples[0].reshape(2, 20_000, -1)[..., 0]
    halves = [
        stats.rankdata(v, "dense") % 2 if v.dtype.kind == "i" else v > np.median(v) for v in (x, y)
    ]
    require(abs(np.cov(halves)[0, 1]) < 0.0075, "the effect still depends on the cause")


CHECKS = collect_checks(globals())
