"""SDI and ENCO both work in rounds: they fit on observations, and then step on stored episodes."""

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
"""A round has this many steps on the graph, as in the code of both methods' authors."""


class RoundSettings(MaskedMLPSettings, EpisodeSettings):
    total_steps: ClassVar[int]
    """A default run takes this many steps on the graph."""
    fit_steps: int = Field(1000, ge=0, le=100_000_000, description="steps of fitting in a round")
    graph_steps: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        validate_default=True,
        description="steps on the graph after each episode; unset means enough for the [method's "
        "total](graphs.md#sdi-and-enco) in the default budget",
    )

    @field_validator("graph_steps")
    @classmethod
    def _from_total(cls, value: int | None, info: ValidationInfo) -> Any:
        if value or not {"variables", "episode_length"} <= info.data.keys():
            return value
        episodes = SAMPLES_PER_VARIABLE * info.data["variables"] / info.data["episode_length"]
        return math.ceil(cls.total_steps / episodes)

    @property
    def idle_episodes(self) -> int:
        """Return how many episodes at the start are stored without a step."""
        return 0

    def steps_and_fitted_samples(self, schedule: ScheduleSettings) -> tuple[int, int]:
        """Return a run's number of steps on the graph, and of samples that it fits on."""
        steps = max(0, schedule.budget - self.idle_episodes) * (self.graph_steps or 0)
        return steps, math.ceil(steps / _ROUND_STEPS) * self.fit_steps * self.fit_batch


class AlternatingLearner(NeuralLearner):
    """A subclass fits the networks, and in turn updates the graph with the networks frozen."""

    settings_model: ClassVar[type[RoundSettings]]
    settings: RoundSettings

    @property
    def fit_graphs(self) -> int:
        """Return how many masks each step of fitting draws."""
        return 1

    def edge_probabilities(self) -> Floats:
        """Return the probability with which each edge is drawn [runs, d, d]."""
        return self.beliefs()

    @abstractmethod
    def step(self, step: int, newest: bool) -> Ints | None:
        """Move the beliefs once, and return the targets of the episodes used if it guessed them.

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
    """This runs Adam on an array, each entry of which counts its steps separately."""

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
