"""What every score for the direction must do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self, cast

import numpy as np

from metatransfer.tasks.bivariate.base import pretrained_models
from metatransfer.tasks.bivariate.cpds.base import AdaptationStart, BatchedCPD, EpisodeBatch
from metatransfer.tasks.bivariate.cpds.modules import Module
from metatransfer.tasks.bivariate.methods.base import ScoreMethod
from metatransfer.tasks.core import loader
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.registry import DIRECTION_METHODS
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.plugins.checks.base import collect_checks, name_class, require
from metatransfer.tasks.plugins.checks.scm import draw, make_scm

# Unlike each other and the axes of size 2, so that a mistaken axis shows.
_RUNS, _EPISODES = 3, 7


def _batch(settings: Values, backend: Backend) -> EpisodeBatch:
    scms = [make_scm(settings, replicate) for replicate in range(_RUNS)]
    samples = [draw(scm, settings, _EPISODES) for scm in scms]
    models = pretrained_models(scms, settings, backend)
    return EpisodeBatch(models, samples, [settings] * _RUNS, backend)


def _only_runs(batch: EpisodeBatch, runs: Sequence[int]) -> EpisodeBatch:
    return EpisodeBatch(
        [batch.models[run] for run in runs],
        [batch.samples[run] for run in runs],
        [batch.settings[run] for run in runs],
        batch.backend,
    )


def _unused_method(settings: Values) -> type[ScoreMethod]:
    """Load the user's method afresh, as a new worker would have it."""
    name = DIRECTION_METHODS.choose(settings)
    is_users = loader.split_reference(name)
    method = loader.reload_adapter(name) if is_users else DIRECTION_METHODS.load(settings)
    return cast(type[ScoreMethod], method)


def _scores(batch: EpisodeBatch) -> Floats:
    return _unused_method(batch.settings[0]).evidence(batch).delta


def _agree(scores: Floats, expected: Floats) -> bool:
    """Tell whether scores are equal but for the rounding of float32, which some CPDs compute in."""
    typical = np.median(np.abs(np.where(np.isfinite(expected), expected, 0)))
    return np.allclose(scores, expected, rtol=1e-4, atol=1e-4 * (1 + typical), equal_nan=True)


def _mirror(batch: EpisodeBatch) -> EpisodeBatch:
    """Swap the variables in samples and models. Pretraining anew would start from other weights."""
    unused = dict.fromkeys(("cost", "pretrain"))
    family = type("Mirrored", (_Mirrored,), {"domain": batch.cpd.domain, **unused})
    return _swap_samples(batch, [family(model) for model in batch.models])


def _swap_samples(batch: EpisodeBatch, models: Sequence[BatchedCPD]) -> EpisodeBatch:
    samples = [batch.backend.tensor(episodes).flip(1) for episodes in batch.samples]
    return replace(batch, models=models, samples=samples)


def _unmirror(batch: EpisodeBatch) -> EpisodeBatch:
    return _swap_samples(batch, [cast(_Mirrored, model).original for model in batch.models])


class _Mirrored(BatchedCPD):
    """A pretrained model with its two hypotheses exchanged."""

    def __init__(self, original: BatchedCPD) -> None:
        self.original = original
        self.entropies = original.entropies[::-1]
        if original.domain == "categories":
            self.categories = original.categories

    @classmethod
    def modules(
        cls, starts: Sequence[AdaptationStart[Self]], copies: int, optimizer: str, backend: Backend
    ) -> list[Module]:
        originals = [
            AdaptationStart(start.model.original, 1 - start.hypothesis, start.learning_rate)
            for start in starts
        ]
        return originals[0].model.modules(originals, copies, optimizer, backend)

    @classmethod
    def gains(cls, batch: EpisodeBatch, lr_factor: float = 1.0) -> Floats:
        original = _unmirror(batch)
        return original.cpd.gains(original, lr_factor)[:, :, [1, 0]]

    @classmethod
    def frozen_log_ratio(cls, batch: EpisodeBatch) -> Floats:
        original = _unmirror(batch)
        return -original.cpd.frozen_log_ratio(original)


def each_episode_gets_one_finite_score(settings: Values, backend: Backend) -> None:
    scores = _scores(_batch(settings, backend))
    require(scores.shape == (_RUNS, _EPISODES), f"the scores have the shape {scores.shape}")
    odd = scores[~np.isfinite(scores)]
    require(
        not odd.size,
        f"{name_class(settings, 'method')}.score returned {odd[:3]}, which is not finite. If the "
        "models diverge as they adapt, try a lower inner_lr",
    )


def a_score_is_repeatable(settings: Values, backend: Backend) -> None:
    batch = _batch(settings, backend)
    expected = _scores(batch)
    method = _unused_method(settings)
    method.evidence(_only_runs(batch, [1, 1, 2]))
    require(
        _agree(method.evidence(batch).delta, expected),
        "the same samples got another score. Keep no state between calls, and seed any draws "
        "anew in each",
    )


def no_run_affects_another(settings: Values, backend: Backend) -> None:
    batch = _batch(settings, backend)
    together = _scores(batch)
    for runs in ([1], [2, 0]):
        require(
            _agree(_scores(_only_runs(batch, runs)), together[runs]),
            "a run's scores depend on the other runs, or on its place among them",
        )


def no_episode_affects_another(settings: Values, backend: Backend) -> None:
    batch = _batch(settings, backend)
    together = _scores(batch)
    for episodes in ([3], [6, 0, 4]):
        part = replace(batch, samples=[samples[episodes] for samples in batch.samples])
        require(
            _agree(_scores(part), together[:, episodes]),
            "an episode's score depends on the other episodes, or on its place among them",
        )


def swapping_the_variables_changes_the_sign(settings: Values, backend: Backend) -> None:
    batch = _batch(settings, backend)
    require(
        _agree(_scores(_mirror(batch)), -_scores(batch)),
        "the score favours a place. Compute the same for both hypotheses, and subtract",
    )


CHECKS = collect_checks(globals())
