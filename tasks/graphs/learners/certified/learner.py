"""The certified test as a graph learner, which also runs beside any other with `certify`."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import coo_array

from metatransfer.tasks.common.inner_loop import MAX_LEARNING_RATE
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner
from metatransfer.tasks.graphs.learners.certified.certifier import Certifier, max_fitted_rows
from metatransfer.tasks.graphs.learners.schedule import (
    ControlSettings,
    ScheduleSettings,
    max_states,
)


class RateSettings(Settings):
    inner_lr: float = Field(
        0.1,
        ge=0,
        le=MAX_LEARNING_RATE,
        description="the weight of a new row in [a bet's model](certified.md#the-bets)",
    )


class Certified(BatchedGraphLearner):
    """This certifies that one variable affects another. Its graph is the likely edges among those.

    It takes its episodes through `add_episode`, since it needs controls beside them.

    Attributes:
        certifiers: Each run's test.
    """

    settings_model = RateSettings
    variable_types = ("continuous", "categorical")
    interventions = "required"
    needs_targets = updates = proposes = needs_episodes = certifies = True

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        schedule, states = ScheduleSettings.of(settings), max(10, max_states(settings))
        controls = (
            schedule.interventional_samples * ControlSettings.of(settings).controls_per_sample
        )
        fitted = min(schedule.pretrain_samples + controls, max_fitted_rows(variables))
        fitting = variables * (fitted * (1e-9 * variables + 5e-7) + 1e-6 * states**2)
        seconds = fitting + 5e-4 * schedule.budget + 5e-8 * controls * variables
        tables = 16 * variables * states**2 + min(2**27, 2**10 * variables * states**2)
        return Cost(seconds=seconds, memory=30 * fitted * variables + 600 * variables**2 + tables)

    def fit(self, data: Sequence[Data]) -> None:
        self.certifiers = []
        for settings, run in zip(self.run_settings, data, strict=True):
            schedule, rate = ScheduleSettings.of(settings), RateSettings.of(settings).inner_lr
            is_hard, error_rate = schedule.intervention_kind == "hard", 1 - schedule.threshold
            self.certifiers.append(Certifier(run.values, run.states, is_hard, error_rate, rate))
        self._beliefs: dict[int, tuple[bytes, EdgeBeliefs]] = {}

    def add_episode(
        self,
        targets: Sequence[int],
        rows: Sequence[NDArray[Any]],
        controls: Sequence[NDArray[Any]],
        learnt: Sequence[EdgeBeliefs] | None,
    ) -> None:
        """Take each run's next episode. Another learner's beliefs after it steer later bets."""
        for run, certifier in enumerate(self.certifiers):
            certifier.add_episode(targets[run], rows[run], controls[run])
            rounds, since = divmod(int(certifier.visits.sum()), len(certifier.visits))
            if learnt and not since and rounds.bit_count() == 1:
                certifier.steer(coo_array(learnt[run].probability).toarray() > 0.5)

    def propose_targets(self, episode: int) -> Sequence[int | None]:
        return [int(certifier.priorities().argmax()) for certifier in self.certifiers]

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        """Return the same beliefs again while they stand, which spares the scorer its work."""
        for run, certifier in enumerate(self.certifiers):
            causes, effects, beliefs = certifier.list_pairs()
            state = causes.tobytes() + effects.tobytes() + beliefs.tobytes()
            if run not in self._beliefs or self._beliefs[run][0] != state:
                matrix: Any = coo_array((beliefs, (causes, effects)), (len(certifier.visits),) * 2)
                self._beliefs[run] = state, EdgeBeliefs(matrix)
        return [beliefs for _, beliefs in self._beliefs.values()]
