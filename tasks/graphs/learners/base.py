"""All graph learners meet one contract for a batch of runs. Simple built-ins have a base here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from metatransfer.tasks.core.backend import Backend, Floats
from metatransfer.tasks.core.components import Versioned
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs, VariableType
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.public import GraphLearner
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings, Values

Track = Callable[[Iterable[Any], str, int], Iterable[Any]]
"""A tracker shows a long loop's progress. It takes the items, a label and their number."""
_FIT, _UPDATE, _PROPOSAL = range(3)


def _show_no_progress(items: Iterable[Any], label: str, total: int) -> Iterable[Any]:
    return items


class BatchedGraphLearner(Versioned, ABC):
    """A subclass learns a graph for several runs at once. Sequences have an entry for each run.

    `observational` and `discover` make one, and call `fit` and then `edge_beliefs`. The task
    `graph` calls `fit` on the observational rows. For the next few episodes, its policy then asks
    `edge_beliefs`, `discrepancies` or `propose_targets`, and `update_in_turn` takes their rows.
    `variable_types`, `interventions` and `needs_targets` mean what they do in `GraphLearner`.

    Attributes:
        updates: Whether it defines `update`. If not, the task `graph` fits it again and again.
        proposes: Whether it defines `propose_targets`.
        reobserves: Whether it defines `replace_observations`.
        simulates: Whether it defines `discrepancies`.
        needs_episodes: Whether it works in the task `graph` alone, whose schedule it reads.
        certifies: Whether it is the certified test, which also needs controls for each episode.
        uses_gpu: Whether it computes on the backend's device.
        diverged: Whether each run has met a number that is not finite, which its beliefs hide.
    """

    settings_model: ClassVar[type[Settings]] = Settings
    variable_types: ClassVar[tuple[VariableType, ...]] = ("continuous",)
    interventions: ClassVar[Literal["ignored", "optional", "required"]] = "optional"
    needs_targets: ClassVar[bool] = False
    updates: ClassVar[bool] = False
    proposes: ClassVar[bool] = False
    reobserves: ClassVar[bool] = False
    simulates: ClassVar[bool] = False
    needs_episodes: ClassVar[bool] = False
    certifies: ClassVar[bool] = False
    uses_gpu: ClassVar[bool] = False

    def __init__(
        self, run_settings: Sequence[Values], keys: Sequence[Key], backend: Backend
    ) -> None:
        """Take each run's random key and settings. These differ only in the task's `per_run`."""
        self.run_settings, self.keys, self.backend = run_settings, keys, backend
        self.diverged = np.zeros(len(keys), bool)
        self.track: Track = _show_no_progress

    @classmethod
    def variant_path(cls, settings: Values, compiled: bool) -> str | None:
        """Name the subclass that learns in this one's place, as `module:Class`, if there is one.

        `compiled` says whether the backend has the CPU's kernels. `choice.load_variant` imports the
        subclass, so that a learner never imports a module that imports it.
        """
        return None

    @classmethod
    def is_screened(cls, settings: Values) -> bool | None:
        """Say whether a node considers only some inputs at a time. None if that is no option."""
        return None

    @classmethod
    @abstractmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        """Estimate one run's `fit` on this many rows or, with `updates`, all its learning."""

    @classmethod
    def footprint(cls, settings: Values, rows: int, variables: int, backend: Backend) -> int:
        """Return the bytes that each run adds to a batch."""
        return cls.cost(settings, rows, variables).memory

    @abstractmethod
    def fit(self, data: Sequence[Data]) -> None:
        """Learn from `data`, in place of any earlier data. No run may affect another."""

    def update(self, episode: int, data: Sequence[Data]) -> None:
        """Learn from one more episode. The first is number 0."""
        raise NotImplementedError

    def replace_observations(self, data: Sequence[Data]) -> None:
        """Replace the observational rows by equally many, from mechanisms that were drawn anew."""
        raise NotImplementedError

    def update_in_turn(
        self, episodes: range, data: Sequence[Sequence[Data]]
    ) -> Iterator[Sequence[EdgeBeliefs]]:
        """Learn from each of the episodes, and yield the beliefs after it."""
        for episode, episode_data in zip(episodes, data, strict=True):
            self.update(episode, episode_data)
            yield self.edge_beliefs()

    @abstractmethod
    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        """Return the present beliefs. Their arrays must never change afterwards."""

    def propose_targets(self, episode: int) -> Sequence[int | None]:
        """Return the column to intervene on in the coming episode, or None for a random one."""
        return [None] * len(self.keys)

    def discrepancies(self, episode: int, graphs: int, samples: int) -> Floats:
        """Return how far the likely graphs disagree on each intervention's outcome [runs, d]."""
        raise NotImplementedError

    def generators(self, step: int, purpose: int = 0) -> list[np.random.Generator]:
        """Return each run's random generator for one step. It does not depend on earlier draws."""
        return [np.random.default_rng([*key, step, purpose]) for key in self.keys]


class BuiltinLearner(Versioned, GraphLearner):
    """A subclass learns one run at a time, and its `fit` sets `beliefs`."""

    beliefs: EdgeBeliefs
    track: Track = staticmethod(_show_no_progress)

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        """Estimate the cost of one `fit`, which a user's learner cannot declare."""
        return Cost(seconds=1e-2)

    def edge_beliefs(self) -> EdgeBeliefs:
        return self.beliefs


class SequentialLearner(BatchedGraphLearner):
    """This makes a `GraphLearner` a batched one: each run has an instance, called in turn."""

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
