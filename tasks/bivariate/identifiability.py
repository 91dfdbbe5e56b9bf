"""Shows that both models fit observational data alike, once trained from scratch (Figure B.1)."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from metatransfer.schema import Curve, Measure, TaskDescription
from metatransfer.tasks.bivariate.cpds.base import AdaptationStart
from metatransfer.tasks.bivariate.cpds.tabular import Tabular
from metatransfer.tasks.bivariate.scms.categorical import CategoricalPair, CategoricalSettings
from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE, InnerLoopSettings
from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.batching import GroupedTask
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.measured_steps import measured_steps
from metatransfer.tasks.core.settings import Values, digest
from metatransfer.tasks.core.task import Composition, RunContext, RunInput, RunResult, Status

_nats = partial(Measure, kind="float", unit="nats a sample")
_MEASURES = (
    _nats("absolute_gap", better="lower", meaning="the size of `test_gap`"),
    _nats("train_gap", meaning="the true minus the reversed model's final training log-likelihood"),
    _nats("test_gap", meaning="`train_gap` on the test set"),
    _nats("peak_gap", meaning="the test gap that is largest in size, with its sign"),
    _nats(
        "test_log_likelihood",
        better="higher",
        meaning="the two models' mean final log-likelihood on the test set",
    ),
)


class IdentifiabilitySettings(InnerLoopSettings):
    scm: Literal["categorical"] = "categorical"
    cpd: Literal["tabular"] = "tabular"
    inner_lr: float = Field(1.0, ge=0, le=MAX_LEARNING_RATE, description="the learning rate")
    batch_size: int = Field(100, ge=1, le=1_000_000, description="samples in a training step")
    steps: int = Field(5000, ge=1, le=100_000_000, description="training steps")
    pretrain_samples: int = Field(
        100_000, ge=1, le=100_000_000, description="training samples, through which batches cycle"
    )
    test_samples: int = Field(100_000, ge=1, le=100_000_000, description="test samples")


class IdentifiabilityTask(GroupedTask):
    """Trains both factorisations on observational data alone, and records how their fits differ.

    The gap in log-likelihood closes, so the fit alone cannot tell which variable is the cause.
    """

    per_run = frozenset({"inner_lr"})
    description = TaskDescription(
        measures=_MEASURES,
        objective="absolute_gap",
        tables={"curves": {"step": "int", "train_gap": "float", "test_gap": "float"}},
        meanings={
            "step": "training steps so far",
            "train_gap": "the true minus the reversed model's mean training log-likelihood",
            "test_gap": "`train_gap` on the test set",
        },
        curves=(
            Curve("curves", "step", "train_gap", "true minus reversed, on training data (nats)"),
            Curve("curves", "step", "test_gap", "true minus reversed, on test data (nats)"),
        ),
    )

    def compose(self, settings: Values) -> Composition:
        return Composition({}, [IdentifiabilitySettings, CategoricalSettings])

    def preparation(self, settings: Values) -> str:
        return digest(CategoricalSettings.of(settings).model_dump())

    def footprint(self, settings: Values, backend: Backend) -> int:
        training = IdentifiabilitySettings.of(settings)
        size = CategoricalSettings.of(settings).categories
        data_bytes = 16 * training.pretrain_samples + 8 * training.test_samples
        return 200 * size**2 + data_bytes + 64 * training.batch_size

    def cost(self, settings: Values) -> Cost:
        training = IdentifiabilitySettings.of(settings)
        size = CategoricalSettings.of(settings).categories
        return Cost(
            seconds=training.steps * (2e-8 * size**2 + 5e-8 * training.batch_size),
            memory=self.footprint(settings, Backend.on("cpu")),
            disk=20 * len(measured_steps(training.steps)),
            overhead=training.steps * 2e-4,
        )

    def run_group(self, runs: Sequence[RunInput], context: RunContext) -> list[RunResult]:
        scms = [CategoricalPair(run.settings, run.replicate_id) for run in runs]
        steps, scores = _train(runs, scms, context.backend)
        return [_result(run, scms[i], steps, scores[:, i]) for i, run in enumerate(runs)]


def _train(
    runs: Sequence[RunInput], scms: Sequence[CategoricalPair], backend: Backend
) -> tuple[list[int], Floats]:
    """Return the measured steps, and mean log-likelihoods [steps, runs, hypothesis, train/test]."""
    import torch

    training = IdentifiabilitySettings.of(runs[0].settings)
    train_size, test_size = training.pretrain_samples, training.test_samples
    size = len(scms[0].log_tables[0])
    uniform = Tabular(np.full((size, size), -2 * math.log(size)))
    learning_rates = [InnerLoopSettings.of(run.settings).inner_lr for run in runs]
    starts = [AdaptationStart(uniform, h, rate) for rate in learning_rates for h in (0, 1)]
    modules = Tabular.modules(starts, 1, training.inner_optimizer, backend)
    # The test set comes first, so that a larger training set extends a smaller one.
    data = backend.stack([scm.observe(test_size + train_size, backend) for scm in scms])
    test, train = data.split([test_size, train_size], dim=2)
    frequencies = np.stack([_cell_frequencies(backend.to_numpy(x), size) for x in (train, test)], 2)
    cells = torch.arange(size**2, device=data.device).expand(len(starts), -1)
    offsets = torch.arange(training.batch_size, device=data.device)
    steps = measured_steps(training.steps)
    scores = []
    for start, stop in itertools.pairwise([0, *steps]):
        for step in range(start, stop):
            heartbeat()
            batch = train[:, :, (offsets + step * training.batch_size) % train_size]
            for module in modules:
                module.step(batch.flatten(0, 1), batch.flip(1).flatten(0, 1))
        log_joint = sum(backend.to_numpy(m.score(cells // size, cells % size)) for m in modules)
        scores.append((frequencies * np.reshape(log_joint, (len(runs), 2, 1, -1))).sum(axis=-1))
    return steps, np.stack(scores)


def _cell_frequencies(samples: Floats, size: int) -> Floats:
    """Return the share of samples [runs, 2, n] in each cell of each hypothesis: [runs, 2, N²]."""
    cells = samples * size + samples[:, ::-1]
    return np.apply_along_axis(np.bincount, 2, cells, minlength=size**2) / samples.shape[2]


def _result(run: RunInput, scm: CategoricalPair, steps: list[int], scores: Floats) -> RunResult:
    train_gap, test_gap = (scores[:, scm.cause] - scores[:, 1 - scm.cause]).T
    measures = {
        "absolute_gap": abs(test_gap[-1]),
        "train_gap": train_gap[-1],
        "test_gap": test_gap[-1],
        "peak_gap": test_gap[np.abs(test_gap).argmax()],
        "test_log_likelihood": scores[-1, :, 1].mean(),
    }
    curves = {"step": np.array(steps), "train_gap": train_gap, "test_gap": test_gap}
    status: Status = "done" if np.isfinite(scores).all() else "diverged"
    return run.make_result(scm.id, status, measures, {"curves": curves})
