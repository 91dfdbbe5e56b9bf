"""Figure 1 and section 2.2: how many samples one model needs to adapt to an intervention."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tasks.backend import Backend, Floats
from tasks.checkpoints import checkpoints
from tasks.contract import (
    Composition,
    Context,
    Cost,
    Curve,
    Description,
    Item,
    Measure,
    Result,
    Status,
    finite,
)
from tasks.cpds.base import InnerLoop, Start
from tasks.pairs import Pair, PairTask, pair_effort
from tasks.pulse import beat
from tasks.registry import ADAPTATION_METHODS, CPDS, SCMS
from tasks.settings import Settings, Values

_TIME = "samples_to_adapt"


class Causal:
    """Adapts the true factorisation. The task picks it for the model, which is not told."""

    reverse: ClassVar[int] = 0


class Anticausal(Causal):
    reverse = 1


class AdaptationSettings(Settings):
    episodes: int = Field(16, ge=1, le=100_000)
    """Interventions on each SCM. A run follows the median over them."""
    episode_length: int = Field(1000, ge=1, le=1_000_000)
    test_samples: int = Field(1000, ge=1, le=1_000_000)


class Adaptation(PairTask):
    choices = (SCMS, CPDS, ADAPTATION_METHODS)
    per_run = frozenset({"inner_lr", "method"})
    description = Description(
        measures=(
            Measure(_TIME, "int", "transfer samples", "lower", ("episode_length",)),
            Measure("initial_kl", "float", "nats"),
            Measure("final_kl", "float", "nats", "lower"),
            Measure("true_log_likelihood", "float", "nats"),
        ),
        objective=_TIME,
        tables={"curves": {"samples": "int", "kl": "float", "log_likelihood": "float"}},
        curves=(
            Curve("curves", "samples", "kl", "KL divergence from the transfer distribution (nats)"),
            Curve("curves", "samples", "log_likelihood", "log-likelihood of test samples (nats)"),
        ),
    )

    def compose(self, given: Values) -> Composition:
        pair = self.compose_pair(given)
        return Composition(
            {**pair.chosen, "method": ADAPTATION_METHODS.choose(given)},
            [*pair.parts, CPDS.load(pair.chosen).inner_model, AdaptationSettings],
        )

    def footprint(self, settings: Values, backend: Backend) -> int:
        own = AdaptationSettings.of(settings)
        # Test samples are scored all at once, and training samples are only held.
        effort = pair_effort({**settings, "episode_length": own.test_samples}, backend)
        drawing = SCMS.load(settings).effort(settings, backend).episode_memory
        each = drawing + 100 * own.episode_length + 2 * effort.held_memory
        return effort.peak(own.episodes) + own.episodes * each

    def cost(self, settings: Values) -> Cost:
        own, cpu = AdaptationSettings.of(settings), Backend.on("cpu")
        effort, points = pair_effort(settings, cpu), len(checkpoints(own.episode_length))
        scoring = points * (5e-8 * own.test_samples + 2e-10 * effort.held_memory)
        return Cost(
            seconds=own.episodes * (3 * effort.episode_seconds + scoring),
            preparation_seconds=effort.preparation_seconds,
            memory=self.footprint(settings, cpu),
            disk=20 * points,
            overhead=1e-4 * own.episode_length / InnerLoop.of(settings).batch_size,
        )

    def run_group(self, items: Sequence[Item], context: Context) -> list[Result]:
        pairs = self.prepare(items, context)
        samples, scores, truth = _follow(items, pairs, context.backend)
        return [
            _result(item, pair, samples, scores[:, run], truth[run])
            for run, (item, pair) in enumerate(zip(items, pairs, strict=True))
        ]


def _follow(
    items: Sequence[Item], pairs: Sequence[Pair], backend: Backend
) -> tuple[list[int], Floats, Floats]:
    """Adapt, and score held-out samples at checkpoints.

    Returns the samples seen at each checkpoint, the mean test log-likelihood there
    [checkpoints, runs, episodes], and that of the transfer distribution itself [runs, episodes].
    """
    shared = items[0].settings
    own, inner = AdaptationSettings.of(shared), InnerLoop.of(shared)
    held, shape = own.test_samples, (len(items), own.episodes)
    transfer = SCMS.load(shared).transfer_model.of(shared)
    transfer = transfer.model_copy(update={"episode_length": held + own.episode_length})
    starts, sides, densities = [], [], []
    for item, pair in zip(items, pairs, strict=True):
        hypothesis = pair.scm.cause ^ ADAPTATION_METHODS.load(item.settings).reverse
        starts.append(Start(pair.model, hypothesis, InnerLoop.of(item.settings).inner_lr))
        key, episodes = pair.scm.key("episodes"), range(own.episodes)
        samples, log_density = pair.scm.sample_with_density(key, episodes, transfer, backend)
        sides.append(samples.flip(1) if hypothesis else samples)
        densities.append(backend.host(log_density[:, :held]).mean(axis=1))
    data, truth = backend.stack(sides).flatten(0, 1), np.stack(densities)
    modules = CPDS.load(shared).modules(starts, own.episodes, inner.inner_optimizer, backend)
    test, train = data[:, :, :held].unbind(1), data[:, :, held:]
    seen, scores = [], []
    waiting = np.ones(len(items), bool)
    for step in checkpoints(math.ceil(own.episode_length / inner.batch_size)):
        beat()
        seen.append(min(step * inner.batch_size, own.episode_length))
        for module in modules if step else ():
            parents, children = train[:, :, seen[-2] : seen[-1]].unbind(1)
            module.online(parents, children, inner.batch_size)
        score = backend.host(modules[0].score(*test).double() + modules[1].score(*test))
        scores.append(np.nan_to_num(score, nan=-np.inf, neginf=-np.inf).mean(axis=1).reshape(shape))
        initial, now = (np.median(truth - scores[at], axis=1) for at in (0, -1))
        waiting &= ~_is_settled(initial, now)
        if not waiting.any() and all(item.objective == _TIME for item in items):
            break
    return seen, np.stack(scores), truth


def _is_settled(initial: Floats, kl: Floats) -> NDArray[np.bool]:
    """Halved or blown up. Where the models start with nothing to learn, nothing can be halved."""
    return ((kl <= initial / 2) & (initial > 1e-9)) | ~np.isfinite(kl)


def _result(item: Item, pair: Pair, samples: list[int], scores: Floats, truth: Floats) -> Result:
    kl = np.median(truth - scores, axis=1)
    settled = np.flatnonzero(_is_settled(kl[0], kl))
    status: Status = "censored"
    if len(settled):
        status = "converged" if np.isfinite(kl[settled[0]]) else "diverged"
    measures = {
        _TIME: samples[settled[0]] if status == "converged" else None,
        "initial_kl": finite(kl[0]),
        "final_kl": finite(kl[-1]),
        "true_log_likelihood": float(np.median(truth)),
    }
    curves = {"samples": np.array(samples), "kl": kl, "log_likelihood": np.median(scores, axis=1)}
    return Result(pair.scm.id, status, measures, 0.0, {} if item.objective else {"curves": curves})
