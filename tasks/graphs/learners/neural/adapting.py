"""`meta_transfer` and `oriented` both adapt within an episode, and fit the networks after it."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE, InnerLoopSettings
from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.neural.base import MaskedMLPSettings, NeuralLearner
from metatransfer.tasks.graphs.learners.neural.masked_mlp import AdaptationRule, FitRule
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings
from metatransfer.tasks.kernels.cpu.graphs.masked import TILE

FIT_GRAPHS, DECAY_STEPS = 2, 1000
"""Step k of fitting draws 2 masks, at `fit_lr` / √(1 + k / 1000). Both were chosen by hand."""


class AdaptingMLPSettings(MaskedMLPSettings, InnerLoopSettings):
    inner_lr: float = Field(
        0.02, ge=0, le=MAX_LEARNING_RATE, description="α, the rate of adaptation; 0 turns it off"
    )
    batch_size: int = Field(8, ge=1, le=1_000_000, description="samples in an inner step")
    pretrain_steps: int = Field(
        1000, ge=0, le=100_000_000, description="steps of fitting before the first episode"
    )
    rehearsal: float = Field(16, ge=0, le=1e6, description="stored samples fitted per new one")

    def steps_due(self, samples: int) -> int:
        """Return the steps of fitting that are due after this many interventional samples."""
        return self.pretrain_steps + int(self.rehearsal * samples / self.fit_batch)


class AdaptingLearner(NeuralLearner):
    """A subclass scores graphs by their online log-likelihood, and fits after each episode."""

    settings_model: ClassVar[type[AdaptingMLPSettings]]
    settings: AdaptingMLPSettings
    stores_episodes: ClassVar[bool] = False
    infers_targets: ClassVar[bool] = False

    def fit(self, data: Sequence[Data]) -> None:
        super().fit(data)
        rates = [InnerLoopSettings.of(values).inner_lr for values in self.run_settings]
        settings = self.settings
        self.adaptation = AdaptationRule(rates, settings.inner_optimizer, settings.batch_size)

    @classmethod
    def adaptation_cost(cls, values: Values, graphs: float, inputs: float) -> Cost:
        """Return the `network_cost` of a run that adapts this many graphs to each episode."""
        settings, schedule = cls.settings_model.of(values), ScheduleSettings.of(values)
        samples = schedule.interventional_samples
        adapts = settings.inner_lr > 0 and settings.batch_size < schedule.episode_length
        slowdown = 2.5 * max(1, TILE / settings.batch_size) if adapts else 1
        fitted = settings.steps_due(samples) * settings.fit_batch
        return cls.network_cost(values, samples * graphs * slowdown, fitted, inputs)

    def rehearse(
        self, episodes: int, edge_probabilities: Floats, nodes: Flags | None = None
    ) -> None:
        """Take the steps of fitting on the replay buffer that are due after this many episodes."""
        due = self.settings.steps_due(episodes * self.schedule.episode_length)
        self.fit_networks(due, edge_probabilities, FIT_GRAPHS, self.stored, nodes)

    def fit_rule(self, steps: range) -> FitRule:
        rates = self.settings.fit_lr / np.sqrt(1 + np.array(steps) / DECAY_STEPS)
        return FitRule(rates, self.settings.weight_decay)
