"""On large graphs, `oriented` considers only a few candidate inputs for each node."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from metatransfer.tasks.common.dags.cycles import reachable
from metatransfer.tasks.core.backend import Backend, Flags, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.measured_steps import measured_steps
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.neural.adapting import DECAY_STEPS
from metatransfer.tasks.graphs.learners.neural.masked_mlp import FitRule
from metatransfer.tasks.graphs.learners.neural.oriented import (
    GRAPH,
    MAX_FIT_PROBABILITY,
    PRIOR_LOG_ODDS,
    SCREENED_ROWS,
    Oriented,
    OrientedSettings,
    gains_by_slot,
    make_variants,
)
from metatransfer.tasks.graphs.learners.neural.screening import dependence, screening_bytes
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings, max_states

# All these constants were chosen by hand.
_SCREENED_ROWS, _SCREENINGS_PER_DOUBLING = 8192, 2
_SIGNIFICANT = 4.0
"""A variable becomes a candidate at this z-score."""
_RETURN_FACTOR = 3.0
"""A variable's z-score in all rows is divided by this for each time that it has been ruled out."""
_RULED_OUT, _SETTLED = 0.005, 9.0
"""An input is ruled out below a belief of 0.005, and surely helps above log-odds of 9."""
_DECISIVE = 3.0
"""An input that gains this many nats when it is the target is needed, whatever it does else."""
_FREE_ROUNDS = 4
"""A needed input pays no `sparsity` for this many times d episodes."""
_RETEST_EPISODES, _REST_EPISODES = 64, 8
"""A settled input is tested every 64 episodes, and a node with none in doubt is fitted every 8."""
_MIN_FIT_PROBABILITY = 0.3
_KEPT_SAMPLES = 2**17


class ScreenedOriented(Oriented):
    """This tests and fits only what is in doubt, and now and then looks for new candidates.

    A node's first slot holds its bias, and the others its candidates.
    """

    @classmethod
    def slots(cls, values: Values) -> int:
        settings = OrientedSettings.of(values)
        return min(1 + (settings.candidates or 0), settings.variables)

    @classmethod
    def kept_episodes(cls, values: Values) -> int:
        schedule = ScheduleSettings.of(values)
        return min(
            schedule.budget, max(schedule.variables, _KEPT_SAMPLES // schedule.episode_length)
        )

    @classmethod
    def cost(cls, values: Values, rows: int, variables: int) -> Cost:
        screening_seconds = 2e-10 * _SCREENED_ROWS * max_states(values) * variables**2
        screenings = Cost(seconds=len(cls._screening_episodes(values)) * screening_seconds)
        return cls.adaptation_cost(values, graphs=4, inputs=3).scaled(0.3, 1) + screenings

    @classmethod
    def footprint(cls, settings: Values, rows: int, variables: int, backend: Backend) -> int:
        screening = screening_bytes(_SCREENED_ROWS, variables, max_states(settings))
        return super().footprint(settings, rows, variables, backend) + screening

    @staticmethod
    def _screening_episodes(values: Values) -> list[int]:
        """Return the multiples of d episodes after which it screens, whatever the budget."""
        schedule = ScheduleSettings.of(values)
        rounds = measured_steps(schedule.budget // schedule.variables + 1, _SCREENINGS_PER_DOUBLING)
        return [count * schedule.variables for count in rounds[:-1]]

    def initial_sources(self) -> Ints:
        return np.tile(
            np.arange(self.variables), (len(self.runs), self.slots(self.run_settings[0]), 1)
        )

    def start(self) -> None:
        shape = self.model.sources.shape
        self._existence, self._orientation, self._waits, self._beliefs = np.zeros((4, *shape))
        self._free_episodes = np.zeros(shape, int)
        self._rejections = np.zeros((len(self.runs), self.variables, self.variables), np.uint8)
        self._screenings = set(self._screening_episodes(self.run_settings[0]))
        self._screen(0)
        self.rehearse(0, 0.5 * self._is_input)

    def fit_rule(self, steps: range) -> FitRule:
        """Let an input's rate fall with its own age, so that a late one is learnt as quickly."""
        rates = np.full(len(steps), self.settings.fit_lr)
        return FitRule(rates, self.settings.weight_decay, DECAY_STEPS)

    def belief_matrices(self) -> Iterable[Any]:
        shape = self.variables, self.variables
        for beliefs, (slots, pairs) in zip(self.beliefs(), self._listed, strict=True):
            yield coo_array((beliefs.take(slots), pairs), shape)

    def learn(self, episode: int, samples: Ints, targets: Ints | None) -> Ints | None:
        graph = self.draw_graphs(episode, 1, self._beliefs, GRAPH)[:, 0]
        self._waits += 1
        in_doubt = self._inputs_in_doubt()
        is_stale = (self._beliefs > _RULED_OUT) & (self._waits >= _RETEST_EPISODES)
        tested = self._pick_longest_waiting(in_doubt | is_stale)
        if targets is None:
            tests, is_real = self._list_tests(tested)
            scores = self.score(samples, make_variants(graph, tests), self.adaptation)
            counted = np.where(
                np.pad(is_real, [(0, 0), (2, 0), (0, 0)], constant_values=True), scores, -np.inf
            )
            guesses, confidence = self.infer_targets(samples, graph, tests, counted)
            gains = gains_by_slot(scores, tests, graph.shape)
            further = self._inputs_near(guesses) & ~tested
            gains += self._flip_gains(samples, graph, further)
            tested |= further
        else:
            guesses, confidence = targets, np.ones(len(self.runs))
            tested |= self._inputs_near(targets)
            gains = self._flip_gains(samples, graph, tested)
        deltas = np.where(graph, -gains, gains)
        self._free_episodes -= 1
        is_target = self.model.sources == guesses[:, None, None]
        self._free_episodes[is_target & (deltas >= _DECISIVE)] = _FREE_ROUNDS * self.variables
        self.add_evidence(deltas, tested, guesses, confidence)
        self.store(samples, guesses)
        if episode + 1 in self._screenings:
            self._screen(episode + 1)
        is_due = (np.arange(self.variables) + episode) % _REST_EPISODES == 0
        is_open = self._beliefs > _RULED_OUT
        probabilities = is_open * self._beliefs.clip(_MIN_FIT_PROBABILITY, MAX_FIT_PROBABILITY)
        self.rehearse(episode + 1, probabilities, in_doubt.any(axis=1) | is_due)
        return guesses if targets is None else None

    def prices(self) -> Floats:
        return super().prices() * (self._free_episodes <= 0)

    def _inputs_in_doubt(self) -> Flags:
        """Return the inputs that are neither ruled out nor sure to help."""
        return (self._beliefs > _RULED_OUT) & (self._existence < _SETTLED)

    def _inputs_near(self, targets: Ints) -> Flags:
        """Return the target wherever it is a candidate, and its children's other open inputs."""
        from_target = self._is_input & (self.model.sources == targets[:, None, None])
        is_open = self._beliefs > _RULED_OUT
        return from_target | (is_open & (from_target & is_open).any(axis=1, keepdims=True))

    def _pick_longest_waiting(self, due: Flags) -> Flags:
        """Keep at most `graphs` of each node's due inputs: those that have waited longest."""
        if due.sum(axis=1).max() <= self.settings.graphs:
            return due
        ranks = np.argsort(-self._waits * due, axis=1, kind="stable").argsort(axis=1)
        return due & (ranks < self.settings.graphs)

    def _list_tests(self, tested: Flags) -> tuple[Ints, Flags]:
        """Return each node's tested slots [runs, tests, d], padded with 0, and which are real."""
        run, slot, node = np.nonzero(tested)
        tests = np.zeros((len(self.runs), tested.sum(axis=1).max(), self.variables), int)
        tests[run, tested.cumsum(axis=1, dtype=np.int16)[run, slot, node] - 1, node] = slot
        return tests, tests > 0

    def _flip_gains(self, samples: Ints, graph: Flags, tested: Flags) -> Floats:
        """Return what flipping each tested input gains [runs, K, d]. Other nodes are skipped."""
        tests, _ = self._list_tests(tested)
        graphs = make_variants(graph, tests)
        graphs[:, 1] = graph
        scores = self.score(samples, graphs, self.adaptation, np.any(tested, axis=1))
        return gains_by_slot(scores, tests, graph.shape)

    def reverse_odds(self, odds: Floats) -> Floats:
        """Return the odds of each reversed edge, or 1 if that edge is no candidate."""
        return np.append(odds, 1.0).take(self._reverse_slots)

    def _screen(self, episode: int) -> None:
        """Give the slots of inputs that are ruled out to the variables that promise most."""
        sources = self.model.sources.copy()
        is_free = self._beliefs <= _RULED_OUT
        is_free[:, 0] = False
        rows = (self.draw(episode, (_SCREENED_ROWS,), SCREENED_ROWS) * self.stored).astype(int)
        nodes = np.arange(self.variables)
        for run, weights in enumerate(self.model.weights()):
            own, free, chosen = sources[run], is_free[run], np.unique(rows[run])
            graph = self._beliefs[run] > 0.5
            samples = self.buffer[run, chosen], self.intervened[run, chosen]
            in_all_rows, as_target = dependence(weights, self.states[run], own, graph, *samples)
            slot, node = np.nonzero(free & (own != nodes))
            self._rejections[run, own[slot, node], node] += 1
            np.copyto(own, nodes, where=free)
            rejections = self._rejections[run].astype(float)
            scores = np.maximum(
                in_all_rows / _RETURN_FACTOR**rejections, as_target / (1 + rejections)
            )
            scores[own, nodes] = 0
            scores[reachable(own[graph], np.nonzero(graph)[1], self.variables).T] = 0
            ranking = np.argsort(-scores, axis=0, kind="stable")
            best = ranking[free.cumsum(axis=0) - 1, nodes]
            np.copyto(own, best, where=free & (scores[best, nodes] > _SIGNIFICANT))
            is_needed = as_target[own, nodes] > _SIGNIFICANT
            self._free_episodes[run][free] = is_needed[free] * _FREE_ROUNDS * self.variables
        self.model.replace_sources(sources)
        self._existence[is_free], self._orientation[is_free] = PRIOR_LOG_ODDS, 0
        self._index_slots()
        self.update_beliefs()

    def _index_slots(self) -> None:
        """Find each candidate's slot in the other direction, and list the candidates by pair."""
        sources = self.model.sources
        self._is_input = sources != np.arange(self.variables)
        run, _, node = np.nonzero(self._is_input)
        slot_of = np.full(self._rejections.shape, sources.size)
        slot_of[run, sources[self._is_input], node] = np.flatnonzero(self._is_input)
        self._reverse_slots = slot_of[self.runs[:, None, None], np.arange(self.variables), sources]
        self._listed = []
        for slots in slot_of:
            pairs = np.nonzero(slots < sources.size)
            self._listed.append((slots[pairs] % sources[0].size, pairs))
