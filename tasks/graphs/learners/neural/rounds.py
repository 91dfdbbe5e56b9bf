"""What SDI and ENCO share: rounds of fitting on observations, then of steps on stored episodes."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.learners.neural.base import MaskedMLPSettings, NeuralLearner
from metatransfer.tasks.graphs.learners.schedule import (
    SAMPLES_PER_VARIABLE,
    EpisodeSettings,
    ScheduleSettings,
)
from metatransfer.tasks.kernels.cpu.networks import optimizers

_ROUND_STEPS = 100
"""Steps on the graph between two stages of fitting the networks."""


class RoundSettings(MaskedMLPSettings, EpisodeSettings):
    total_steps: ClassVar[int]
    """The steps on the graph in a default run."""
    fit_steps: int = Field(
        1000,
        ge=0,
        le=100_000_000,
        description="steps of fitting in each round; for `gran_dag`, the most in all",
    )
    graph_steps: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        validate_default=True,
        description="after each episode; unset means 1,000 (`sdi`) or 3,000 (`enco`) in the "
        "default budget",
    )
    """After each episode. Unset, enough to take `total_steps` within the default budget."""

    @field_validator("graph_steps")
    @classmethod
    def _from_total(cls, value: int | None, info: ValidationInfo) -> Any:
        if value or not {"variables", "episode_length"} <= info.data.keys():
            return value
        episodes = SAMPLES_PER_VARIABLE * info.data["variables"] / info.data["episode_length"]
        return math.ceil(cls.total_steps / episodes)

    @property
    def idle_episodes(self) -> int:
        """The first episodes, which are stored without a step."""
        return 0

    def steps_and_fitted_samples(self, schedule: ScheduleSettings) -> tuple[int, int]:
        """A run's steps on the graph, and the samples that it fits on."""
        steps = max(0, schedule.budget - self.idle_episodes) * (self.graph_steps or 0)
        return steps, math.ceil(steps / _ROUND_STEPS) * self.fit_steps * self.fit_batch


class AlternatingLearner(NeuralLearner):
    """Alternates between fitting the networks and updating the graph with the networks frozen."""

    settings_model: ClassVar[type[RoundSettings]]
    settings: RoundSettings

    @property
    def fit_graphs(self) -> int:
        """The masks that each step of fitting draws."""
        return 1

    @abstractmethod
    def edge_probabilities(self) -> Floats:
        """[runs, d, d]. The probability with which each edge is sampled."""

    @abstractmethod
    def step(self, step: int, newest: bool) -> Ints | None:
        """Move the beliefs once. Returns the targets of the episodes used, if it guessed them.

        `newest` marks the first step after an episode.
        """

    def learn(self, episode: int, samples: Ints, targets: Ints | None) -> Ints | None:
        self.store(samples, targets)
        count, episode = self.settings.graph_steps or 0, episode - self.settings.idle_episodes
        if episode < 0:
            return None
        observational_rows = self.schedule.pretrain_samples
        guesses: list[Ints | None] = []
        for step in range(episode * count, (episode + 1) * count):
            heartbeat()
            due = (step // _ROUND_STEPS + 1) * self.settings.fit_steps
            self.fit_networks(due, self.edge_probabilities(), self.fit_graphs, observational_rows)
            guesses.append(self.step(step, newest=not guesses))
        return guesses[0]


class Adam:
    """Adam on an array, each entry of which counts its steps separately."""

    def __init__(self, values: Floats, learning_rate: float, betas: tuple[float, float]) -> None:
        self.values, self._learning_rate, self._betas = values, learning_rate, betas
        self._mean, self._square, self._steps = np.zeros((3, *values.shape))

    def descend(self, gradient: Floats, where: Flags) -> None:
        """Step the entries at which `where` is true."""
        self._steps[where] += 1
        correction = optimizers.corrections(self._steps[where], self._betas)
        mean, square = self._mean[where], self._square[where]
        move, self._mean[where], self._square[where] = optimizers.update(
            optimizers.ADAM, gradient[where], mean, square, correction, self._betas
        )
        self.values[where] -= self._learning_rate * move
