"""Measures how many samples one model needs to adapt to an intervention (Figure 1, section 2.2)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from metatransfer.schema import Curve, Measure, TaskDescription
from metatransfer.tasks.bivariate.base import BivariateTask, PreparedPair, pair_cost
from metatransfer.tasks.bivariate.cpds.base import AdaptationStart
from metatransfer.tasks.common.inner_loop import InnerLoopSettings
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.measured_steps import measured_steps
from metatransfer.tasks.core.registry import ADAPTATION_METHODS, CPDS, SCMS
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult, Status

_SAMPLES_TO_ADAPT = "samples_to_adapt"
_nats = partial(Measure, kind="float", unit="nats")
_MEASURES = (
    Measure(
        _SAMPLES_TO_ADAPT,
        "int",
        "transfer samples",
        "lower",
        ("episode_length",),
        meaning="samples that halve the median KL divergence; null unless converged",
    ),
    _nats("initial_kl", meaning="the median KL before adapting"),
    _nats("final_kl", better="lower", meaning="the median KL at the end"),
    _nats(
        "true_log_likelihood",
        meaning="a test sample's median log-likelihood under the transfer distribution",
    ),
)


class CausalAdaptation(Versioned):
    """Adapts the true factorisation. The task picks it, and does not tell the model."""

    reverse: ClassVar[int] = 0


class AnticausalAdaptation(CausalAdaptation):
    """Adapts the reversed factorisation."""

    reverse = 1


class AdaptationSettings(Settings):
    episodes: int = Field(
        16, ge=1, le=100_000, description="interventions on each SCM; a run takes their median"
    )
    episode_length: int = Field(1000, ge=1, le=1_000_000, description="the budget, in samples")
    test_samples: int = Field(
        1000, ge=1, le=1_000_000, description="samples held out from each intervention"
    )


class AdaptationTask(BivariateTask):
    """Counts the transfer samples that one pretrained model needs to adapt to an intervention.

    The model is the causal or the anticausal factorisation. It has adapted once its KL divergence
    from the transfer distribution has halved.
    """

    choices = (SCMS, CPDS, ADAPTATION_METHODS)
    per_run = frozenset({"inner_lr", "method"})
    description = TaskDescription(
        measures=_MEASURES,
        objective=_SAMPLES_TO_ADAPT,
        tables={"curves": {"samples": "int", "kl": "float", "log_likelihood": "float"}},
        meanings={
            "samples": "transfer samples seen so far",
            "kl": "the median KL divergence from the transfer distribution",
            "log_likelihood": "the median of the test samples' mean log-likelihood",
        },
        curves=(
            Curve("curves", "samples", "kl", "KL divergence from the transfer distribution (nats)"),
            Curve("curves", "samples", "log_likelihood", "log-likelihood of test samples (nats)"),
        ),
    )

    def compose(self, settings: Values) -> Composition:
        pair = self.compose_pair(settings)
        return Composition(
            {**pair.chosen, "method": ADAPTATION_METHODS.choose(settings)},
            [*pair.parts, CPDS.load(pair.chosen).inner_model, AdaptationSettings],
        )

    def footprint(self, settings: Values, backend: Backend) -> int:
        sizes = AdaptationSettings.of(settings)
        # Test samples are scored all at once, and training samples are only stored.
        cost = pair_cost({**settings, "episode_length": sizes.test_samples}, backend)
        sampling_bytes = SCMS.load(settings).cost(settings, backend).memory
        episode_bytes = sampling_bytes + 100 * sizes.episode_length + 2 * cost.retained_memory
        return cost.peak(sizes.episodes) + sizes.episodes * episode_bytes

    def cost(self, settings: Values) -> Cost:
        sizes = AdaptationSettings.of(settings)
        cpu = Backend.on("cpu")
        cost = pair_cost(settings, cpu)
        measurements = len(measured_steps(sizes.episode_length))
        scoring_seconds = measurements * (5e-8 * sizes.test_samples + 2e-10 * cost.retained_memory)
        return Cost(
            seconds=sizes.episodes * (3 * cost.seconds + scoring_seconds),
            preparation_seconds=cost.preparation_seconds,
            memory=self.footprint(settings, cpu),
            disk=20 * measurements,
            overhead=1e-4 * sizes.episode_length / InnerLoopSettings.of(settings).batch_size,
        )

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        pairs = self.prepare(runs, context)
        samples_seen, scores, true_scores = _learning_curves(runs, pairs, context.backend)
        return [
            _result(run, pairs[index], samples_seen, scores[:, index], true_scores[index])
            for index, run in enumerate(runs)
        ]


def _learning_curves(
    runs: Sequence[RunInput], pairs: Sequence[PreparedPair], backend: Backend
) -> tuple[list[int], Floats, Floats]:
    """Adapt, and score held-out samples at the `measured_steps`.

    Returns the samples seen at each of those, the mean test log-likelihood there
    [steps, runs, episodes], and that of the transfer distribution itself [runs, episodes].
    """
    shared = runs[0].settings
    sizes, inner = AdaptationSettings.of(shared), InnerLoopSettings.of(shared)
    test_size = sizes.test_samples
    transfer = SCMS.load(shared).transfer_model.of(shared)
    transfer = transfer.model_copy(update={"episode_length": test_size + sizes.episode_length})
    episodes = range(sizes.episodes)
    starts, parent_first, mean_densities = [], [], []
    for run, pair in zip(runs, pairs, strict=True):
        hypothesis = pair.scm.cause ^ ADAPTATION_METHODS.load(run.settings).reverse
        learning_rate = InnerLoopSettings.of(run.settings).inner_lr
        starts.append(AdaptationStart(pair.model, hypothesis, learning_rate))
        key = pair.scm.key("episodes")
        samples, log_density = pair.scm.sample_with_density(key, episodes, transfer, backend)
        parent_first.append(samples.flip(1) if hypothesis else samples)
        mean_densities.append(backend.to_numpy(log_density[:, :test_size]).mean(axis=1))
    true_scores = np.stack(mean_densities)
    data = backend.stack(parent_first).flatten(0, 1)
    test, train = data[:, :, :test_size].unbind(1), data[:, :, test_size:]
    modules = CPDS.load(shared).modules(starts, sizes.episodes, inner.inner_optimizer, backend)
    may_stop = all(run.objective == _SAMPLES_TO_ADAPT for run in runs)
    settled = np.zeros(len(runs), bool)
    samples_seen, scores = [], []
    for step in measured_steps(math.ceil(sizes.episode_length / inner.batch_size)):
        heartbeat()
        samples_seen.append(min(step * inner.batch_size, sizes.episode_length))
        if step:
            parents, children = train[:, :, samples_seen[-2] : samples_seen[-1]].unbind(1)
            for module in modules:
                module.online(parents, children, inner.batch_size)
        score = backend.to_numpy(modules[0].score(*test).double() + modules[1].score(*test))
        score = np.nan_to_num(score, nan=-np.inf, neginf=-np.inf)
        scores.append(score.mean(axis=1).reshape(true_scores.shape))
        initial_kl = np.median(true_scores - scores[0], axis=1)
        settled |= _is_settled(initial_kl, np.median(true_scores - scores[-1], axis=1))
        if may_stop and settled.all():
            break
    return samples_seen, np.stack(scores), true_scores


def _is_settled(initial_kl: Floats, kl: Floats) -> NDArray[np.bool]:
    """Return whether the KL has halved or is not finite. One that starts at 0 cannot halve."""
    return ((kl <= initial_kl / 2) & (initial_kl > 1e-9)) | ~np.isfinite(kl)


def _result(
    run: RunInput, pair: PreparedPair, samples: list[int], scores: Floats, true_scores: Floats
) -> RunResult:
    kl = np.median(true_scores - scores, axis=1)
    settled = np.flatnonzero(_is_settled(kl[0], kl))
    status: Status = "censored"
    if len(settled):
        status = "converged" if np.isfinite(kl[settled[0]]) else "diverged"
    measures = {
        _SAMPLES_TO_ADAPT: samples[settled[0]] if status == "converged" else None,
        "initial_kl": kl[0],
        "final_kl": kl[-1],
        "true_log_likelihood": float(np.median(true_scores)),
    }
    curves = {"samples": np.array(samples), "kl": kl, "log_likelihood": np.median(scores, axis=1)}
    return run.make_result(pair.scm.id, status, measures, {"curves": curves})
