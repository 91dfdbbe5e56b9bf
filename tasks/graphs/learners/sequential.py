"""A `GraphLearner` becomes a batched one here: each run has an instance, called in turn."""

from collections.abc import Sequence
from typing import Any, ClassVar

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.public import GraphLearner
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner, BuiltinLearner

_FIT, _UPDATE, _PROPOSAL = range(3)


class SequentialLearner(BatchedGraphLearner):
    learner_class: ClassVar[Any]

    @staticmethod
    def declarations(learner_class: type[GraphLearner]) -> dict[str, object]:
        """Return the class attributes of the subclass that wraps `learner_class`."""
        return {
            "learner_class": learner_class,
            "settings_model": learner_class.Settings,
            "variable_types": learner_class.variable_types,
            "interventions": learner_class.interventions,
            "needs_targets": learner_class.needs_targets,
            "updates": learner_class.update is not GraphLearner.update,
            "proposes": learner_class.propose_target is not GraphLearner.propose_target,
        }

    def __init__(
        self, run_settings: Sequence[Values], keys: Sequence[Key], backend: Backend
    ) -> None:
        super().__init__(run_settings, keys, backend)
        self._learners: list[GraphLearner] = [
            self.learner_class(self.settings_model.of(settings)) for settings in run_settings
        ]

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        return cls.learner_class.cost(settings, rows, variables)

    def fit(self, data: Sequence[Data]) -> None:
        generators = self.generators(len(data[0].targets) - 1, _FIT)
        for learner, run_data, random in zip(self._learners, data, generators, strict=True):
            heartbeat()
            if isinstance(learner, BuiltinLearner):
                learner.track = self.track
            learner.fit(run_data, random)

    def update(self, episode: int, data: Sequence[Data]) -> None:
        generators = self.generators(episode, _UPDATE)
        for learner, run_data, random in zip(self._learners, data, generators, strict=True):
            heartbeat()
            learner.update(run_data, random)

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        return [learner.edge_beliefs() for learner in self._learners]

    def propose_targets(self, episode: int) -> Sequence[int | None]:
        pairs = zip(self._learners, self.generators(episode, _PROPOSAL), strict=True)
        return [learner.propose_target(random) for learner, random in pairs]
