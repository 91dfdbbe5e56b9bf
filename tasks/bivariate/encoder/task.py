"""Tests whether the regret can undo an unknown rotation of the causal variables (Figure 4)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from scipy.special import expit

from metatransfer.schema import Curve, Measure, TaskDescription
from metatransfer.tasks.bivariate.encoder.learner import (
    EncoderLearner,
    EncoderLearnerSettings,
    rotate,
)
from metatransfer.tasks.bivariate.scms.spline import ShiftSettings, SplinePair, SplineSettings
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.settings import Values, digest
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult, Status
from metatransfer.tasks.kernels.cpu.draws.philox import philox, to_uniform

_QUARTER_TURN = math.pi / 2
_SLICE_EPISODES = 10
"""The samples of this many episodes are drawn at once."""
_angle = partial(Measure, kind="float", unit="radians")
_share = partial(Measure, kind="bool", unit="share of runs", better="higher")
_belief = partial(Measure, kind="float", unit="probability", better="higher")
_MEASURES = (
    _share(
        "success", meaning="whether it ended at a solution, believing that solution's direction"
    ),
    _angle("angle_error", better="lower", meaning="the final distance from the nearest solution"),
    _angle("initial_angle_error", meaning="`angle_error` at the start"),
    _angle("final_angle", meaning="the encoder's last angle, from 0"),
    _belief("final_belief", meaning="the last belief in the nearest solution's direction"),
)


class EncoderSettings(ShiftSettings):
    scm: Literal["spline"] = "spline"
    cpd: Literal["mdn"] = "mdn"
    episodes: int = Field(400, ge=1, le=10_000_000, description="a run's length, in episodes")
    episode_length: int = Field(200, ge=1, le=1_000_000, description="T, the samples in an episode")
    shift: float = Field(
        4.0, ge=0, le=1000, description="an intervention draws the cause's mean within ± this"
    )
    decoder_angle: float | None = Field(
        None, ge=-7, le=7, description="the hidden rotation in radians; unset draws it at random"
    )
    angle_tolerance: float = Field(
        0.1, gt=0, le=_QUARTER_TURN / 2, description="the largest `angle_error` of a success"
    )
    trace_every: int = Field(
        1, ge=0, le=1_000_000_000, description="keeps episodes k, 2k, ... in `traces`; 0 keeps none"
    )


class EncoderTask(GroupedTask):
    """Learns to undo a hidden rotation of a cause and its effect, and the direction between them.

    A solution leaves a whole number of quarter turns, which only changes their signs and order.
    """

    per_run = frozenset(
        {"inner_lr", "meta_lr", "encoder_lr", "decoder_angle", "angle_tolerance", "trace_every"}
    )
    description = TaskDescription(
        measures=_MEASURES,
        objective="success",
        tables={
            "traces": {
                "episode": "int",
                **dict.fromkeys(("angle", "angle_error", "belief", "delta"), "float"),
            }
        },
        meanings={
            "episode": "the episode's number, from 1",
            "angle": "the encoder's angle",
            "angle_error": "the distance from the nearest solution",
            "belief": "the belief in the direction of the nearest solution",
            "delta": "the score of the nearest solution's direction minus the other's",
        },
        curves=(
            Curve(
                "traces",
                "episode",
                "angle_error",
                "distance to a solution (radians)",
                "angle_tolerance",
            ),
            Curve("traces", "episode", "belief", "belief in that solution's direction"),
        ),
    )

    def compose(self, settings: Values) -> Composition:
        return Composition({}, [EncoderSettings, SplineSettings, EncoderLearnerSettings])

    def preparation(self, settings: Values) -> str:
        return digest(SplineSettings.of(settings).model_dump())

    def footprint(self, settings: Values, backend: Backend) -> int:
        task, learner = EncoderSettings.of(settings), EncoderLearnerSettings.of(settings)
        samples = task.episode_length + learner.refit_steps * learner.refit_batch_size
        batch_size = max(learner.refit_batch_size, min(learner.batch_size, task.episode_length))
        data_bytes = 32 * samples * (_SLICE_EPISODES + learner.components + learner.inner_epochs)
        network_bytes = 32 * batch_size * sum(learner.widths) + 80 * learner.parameter_count
        return data_bytes + network_bytes + 64 * task.episodes

    def cost(self, settings: Values) -> Cost:
        task, learner = EncoderSettings.of(settings), EncoderLearnerSettings.of(settings)
        adapted = task.episode_length * learner.inner_epochs
        samples = adapted + learner.refit_steps * learner.refit_batch_size
        steps = learner.refit_steps + 2 * adapted / learner.batch_size
        trace_rows = task.episodes // task.trace_every if task.trace_every else 0
        return Cost(
            seconds=task.episodes * 2e-8 * samples * sum(learner.widths),
            memory=self.footprint(settings, Backend.on("cpu")),
            disk=200 + 30 * trace_rows,
            overhead=task.episodes * steps * 7e-4,
        )

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        scms = [SplinePair(run.settings, run.replicate_id) for run in runs]
        angles = [_decoder_angle(run, scm) for run, scm in zip(runs, scms, strict=True)]
        history = _train(runs, scms, angles, context.backend)
        return [_result(run, scms[i], angles[i], history[..., i]) for i, run in enumerate(runs)]


def nearest_solution(rotation: Floats, cause: int) -> tuple[Floats, Floats]:
    """Return how far the whole rotation is from a solution, and which output is then the cause."""
    turns = np.round(rotation / _QUARTER_TURN)
    return np.abs(rotation - turns * _QUARTER_TURN), (turns + cause) % 2


def _decoder_angle(run: RunInput, scm: SplinePair) -> float:
    angle = EncoderSettings.of(run.settings).decoder_angle
    if angle is not None:
        return angle
    return math.tau * (to_uniform(philox(scm.key("mechanisms", "decoder"), 0, 0, 0, 0)[0]) - 0.5)


def _train(
    runs: Sequence[RunInput],
    scms: Sequence[SplinePair],
    decoder_angles: Sequence[float],
    backend: Backend,
) -> Floats:
    """Run all episodes, and return the angle, γ and Δ after each: [3, episodes, runs]."""
    task = EncoderSettings.of(runs[0].settings)
    settings = [EncoderLearnerSettings.of(run.settings) for run in runs]
    refit_samples = settings[0].refit_steps * settings[0].refit_batch_size
    unshifted = ShiftSettings.model_construct(episode_length=refit_samples, intervention="none")
    angles = backend.tensor(decoder_angles, torch.float32)
    keys = [scm.key("pretraining", "learner") for scm in scms]
    learner = None
    history = []
    for first in range(0, task.episodes, _SLICE_EPISODES):
        episodes = range(first, min(first + _SLICE_EPISODES, task.episodes))
        before = [scm.sample(scm.key("pretraining"), episodes, unshifted, backend) for scm in scms]
        after = [scm.sample(scm.key("episodes"), episodes, task, backend) for scm in scms]
        training_latents = backend.stack(before).float()
        transfer_latents = backend.stack(after).float()
        for episode in range(len(episodes)):
            training = rotate(training_latents[:, episode], angles)
            if learner is None:
                learner = EncoderLearner(settings, keys, training, backend)
            learner.refit(training)
            delta = learner.learn(rotate(transfer_latents[:, episode], angles))
            history.append(torch.stack((learner.angle, learner.gamma, delta)))
    return backend.to_numpy(torch.stack(history, dim=1).double())


def _result(run: RunInput, scm: SplinePair, decoder_angle: float, history: Floats) -> RunResult:
    task = EncoderSettings.of(run.settings)
    angles, gammas, deltas = history
    with np.errstate(invalid="ignore"):
        errors, causes = nearest_solution(decoder_angle + angles, scm.cause)
    signs = 1 - 2 * causes
    beliefs = expit(signs * gammas)
    measures = {
        "success": bool(errors[-1] <= task.angle_tolerance and beliefs[-1] > 0.5),
        "angle_error": errors[-1],
        "initial_angle_error": float(nearest_solution(np.array(decoder_angle), scm.cause)[0]),
        "final_angle": angles[-1],
        "final_belief": beliefs[-1],
    }
    tables = {}
    if task.trace_every:
        columns = {"episode": np.arange(1, task.episodes + 1), "angle": angles}
        columns |= {"angle_error": errors, "belief": beliefs, "delta": signs * deltas}
        kept = slice(task.trace_every - 1, None, task.trace_every)
        tables["traces"] = {name: np.ascontiguousarray(v[kept]) for name, v in columns.items()}
    status: Status = "done" if np.isfinite(history).all() else "diverged"
    return run.make_result(scm.id, status, measures, tables)
