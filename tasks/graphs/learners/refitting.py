"""A learner that can only fit from scratch follows the episodes by being fitted again and again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.measured_steps import measured_steps
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner
from metatransfer.tasks.graphs.learners.choice import load_learner
from metatransfer.tasks.graphs.learners.schedule import HOLD, ScheduleSettings


class RefitSettings(Settings):
    refits_per_doubling: int = Field(
        2,
        ge=0,
        le=64,
        description="[fits](graphs.md#learners-that-fit-from-scratch) each time that the episodes "
        "double; 0 fits once, at the end, and makes `hold` 1",
    )
    hold: int = Field(
        HOLD,
        ge=1,
        validate_default=True,
        description="for how many episodes the true graph must stand",
    )

    @field_validator("hold")
    @classmethod
    def _one_for_a_single_fit(cls, value: int, info: ValidationInfo) -> int:
        return 1 if info.data.get("refits_per_doubling") == 0 else value


def refit_episodes(settings: Values) -> list[int]:
    """Return the numbers of episodes after which a learner is fitted. The last is the budget."""
    per_doubling = RefitSettings.of(settings).refits_per_doubling
    return measured_steps(ScheduleSettings.of(settings).budget, per_doubling)[1:]


def is_fitted_once(settings: Values) -> bool:
    return not load_learner(settings).updates and len(refit_episodes(settings)) == 1


def refitting_cost(learner: type[BatchedGraphLearner], settings: Values) -> Cost:
    """Return the cost of all of a run's fits."""
    schedule = ScheduleSettings.of(settings)
    costs = (
        learner.cost(settings, schedule.rows_after(episodes), schedule.variables)
        for episodes in refit_episodes(settings)
    )
    return sum(costs, Cost(seconds=0))


class Refitting(BatchedGraphLearner):
    """This keeps the rows, and has `learner` fit all of them at the `refit_episodes`.

    The beliefs stand between two fits. Before the first there is no edge.
    """

    updates = True

    def __init__(self, learner: BatchedGraphLearner) -> None:
        super().__init__(learner.run_settings, learner.keys, learner.backend)
        self._learner, self.diverged = learner, learner.diverged
        self._refit_episodes = refit_episodes(learner.run_settings[0])

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        """Return the cost of keeping the rows. `refitting_cost` has that of the fits."""
        return Cost(seconds=0, memory=16 * rows * (variables + 1))

    def fit(self, data: Sequence[Data]) -> None:
        self._environments = [[observations] for observations in data]
        size = len(data[0].states)
        self._beliefs: Sequence[EdgeBeliefs] = [EdgeBeliefs(np.zeros((size, size)))] * len(data)

    def update(self, episode: int, data: Sequence[Data]) -> None:
        """Keep the rows, and fit if due. Only just after a fit do the beliefs hold `targets`."""
        for environments, latest in zip(self._environments, data, strict=True):
            environments.append(latest)
        if episode + 1 in self._refit_episodes:
            self._learner.fit(
                [_join_environments(environments) for environments in self._environments]
            )
            self._beliefs = self._learner.edge_beliefs()
        elif episode in self._refit_episodes:
            self._beliefs = [replace(beliefs, targets=None) for beliefs in self._beliefs]

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        return self._beliefs

    def propose_targets(self, episode: int) -> Sequence[int | None]:
        if episode < self._refit_episodes[0]:
            return super().propose_targets(episode)
        return self._learner.propose_targets(episode)


def _join_environments(environments: Sequence[Data]) -> Data:
    """Join data of one environment each into data with all those environments."""
    sizes = [len(data.values) for data in environments]
    return Data(
        np.concatenate([data.values for data in environments]),
        environments[0].states,
        np.repeat(np.arange(len(sizes)), sizes),
        np.concatenate([data.targets for data in environments]),
        all(data.has_all_targets for data in environments),
    )
