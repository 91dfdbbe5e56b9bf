"""The neural learners share this base, with its masked MLPs and its replay buffer."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from metatransfer.tasks.common.dags.cycles import depths, edges_to_drop
from metatransfer.tasks.common.draws_numpy import branch, uniforms
from metatransfer.tasks.core.backend import Backend, Flags, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.random_streams import Key
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.graphs.learners.base import BatchedGraphLearner
from metatransfer.tasks.graphs.learners.neural.masked_mlp import (
    AdaptationRule,
    CompiledMaskedMLP,
    FitRule,
    MaskedMLP,
    all_sources,
    initial_weights,
)
from metatransfer.tasks.graphs.learners.schedule import ScheduleSettings, max_states
from metatransfer.tasks.kernels.cpu.graphs.masked import TILE, make_scratch
from metatransfer.tasks.kernels.cpu.graphs.simulation import count_outcomes
from metatransfer.tasks.kernels.cpu.vectors.simd import width_of

NO_TARGET = -1
_MIN_VARIANCE = 1e-12
_WEIGHTS, _DRAWS, _SIMULATION = range(3)
FIT_ROWS, FIT_MASKS, FIRST_PURPOSE = range(3)
"""These number the purposes of random draws. A learner numbers its own from `FIRST_PURPOSE` on."""
FitBatch = Annotated[
    int, Field(ge=TILE, le=65_536, multiple_of=TILE, description="samples in a step of fitting")
]
HiddenUnits = Annotated[
    int, Field(ge=TILE, le=4096, multiple_of=TILE, description="units in each hidden layer")
]


class MaskedMLPSettings(Settings):
    """These shape the masked MLPs and their fitting. A learner subclasses them to add its own."""

    hidden_units: HiddenUnits = 32
    fit_lr: float = Field(
        0.01, gt=0, le=1, description="Adam's rate on the networks, over √(1 + k / 1000) at step k"
    )
    fit_batch: FitBatch = 64
    weight_decay: float = Field(0.0, ge=0, le=1, description="the networks' weight decay")
    graphs: int = Field(12, ge=2, le=10_000, description="graphs scored on each batch")


class NeuralLearner(BatchedGraphLearner):
    """A subclass learns from equally long episodes. Arrays have the runs along axis 0.

    Attributes:
        pairs: [K, d]. Whether each slot of `model` may hold an input.
        buffer: [runs, samples, d]. The replay buffer: observational samples, then each episode's.
            Once it is full, the latest episode takes the place of the oldest.
        intervened: [runs, samples]. The target of each sample in the buffer, or `NO_TARGET`.
        stored: The number of samples in the buffer so far.
    """

    settings_model: ClassVar[type[MaskedMLPSettings]]
    variable_types = ("categorical",)
    interventions = "required"
    updates = simulates = needs_episodes = uses_gpu = True

    def __init__(
        self, run_settings: Sequence[Values], keys: Sequence[Key], backend: Backend
    ) -> None:
        super().__init__(run_settings, keys, backend)
        self.schedule = ScheduleSettings.of(run_settings[0])
        self.settings = self.settings_model.of(run_settings[0])
        self._draw_keys = [branch(key, _DRAWS) for key in keys]
        self.runs, self.variables = np.arange(len(keys)), self.schedule.variables
        self.pairs = self.initial_sources()[0] != np.arange(self.variables)

    def initial_sources(self) -> Ints:
        """Return the variable in each slot of each node's network [runs, K, d]."""
        return all_sources(len(self.runs), self.variables)

    @classmethod
    def slots(cls, values: Values) -> int:
        """Return K, the number of slots for inputs in a node's network."""
        return ScheduleSettings.of(values).variables

    @classmethod
    def kept_episodes(cls, values: Values) -> int:
        """Return how many episodes the replay buffer holds."""
        return ScheduleSettings.of(values).budget

    @property
    def input_std(self) -> float:
        """Return the standard deviation of the inputs' initial weights."""
        return 0.0

    def fit(self, data: Sequence[Data]) -> None:
        """Start afresh from the observational samples."""
        self.states = np.stack([observations.states for observations in data])
        samples = np.stack([observations.values for observations in data])
        self.stored = self._next_row = self._observations = samples.shape[1]
        kept_samples = self.kept_episodes(self.run_settings[0]) * self.schedule.episode_length
        capacity = self.stored + kept_samples
        self.buffer = np.empty((len(data), capacity, self.variables), samples.dtype)
        self.buffer[:, : self.stored] = samples
        self.intervened = np.full((len(data), capacity), NO_TARGET, samples.dtype)
        keys = [branch(key, _WEIGHTS) for key in self.keys]
        sources, hidden_units = self.initial_sources(), self.settings.hidden_units
        weights = initial_weights(keys, self.states, sources, hidden_units, self.input_std)
        self.model = make_masked_mlp(weights, self.states, sources, self.backend)
        self._steps_fitted = 0
        self._guesses: Ints | None = None

    def update(self, episode: int, data: Sequence[Data]) -> None:
        samples = np.stack([rows.values for rows in data])
        targets = np.array([rows.targets.argmax() for rows in data])
        self._guesses = self.learn(episode, samples, targets if data[0].has_all_targets else None)

    def edge_beliefs(self) -> Sequence[EdgeBeliefs]:
        if self._guesses is None:
            return [EdgeBeliefs(beliefs) for beliefs in self.belief_matrices()]
        guessed = 1.0 * (self._guesses[:, None, None] == np.arange(self.variables))
        pairs = zip(self.belief_matrices(), guessed, strict=True)
        return [EdgeBeliefs(beliefs, targets=targets) for beliefs, targets in pairs]

    def discrepancies(self, episode: int, graphs: int, samples: int) -> Floats:
        scores, step = [], range(episode, episode + 1)
        models = zip(self.model.weights(), self.states, self.model.sources, strict=True)
        for key, beliefs, model in zip(self.keys, self.beliefs(), models, strict=True):
            [draws] = uniforms(branch(key, _SIMULATION), step, (graphs, *beliefs.shape), 0)
            [noise] = uniforms(branch(key, _SIMULATION), step, (samples, self.variables), 1)
            scores.append(discrepancy(*model, beliefs - draws, noise))
        return np.stack(scores)

    def belief_matrices(self) -> Iterable[Any]:
        """Return each run's beliefs as a matrix [d, d]."""
        return self.beliefs()

    @classmethod
    def footprint(cls, settings: Values, rows: int, variables: int, backend: Backend) -> int:
        mlp, states = cls.settings_model.of(settings), max_states(settings)
        schedule, slots = ScheduleSettings.of(settings), cls.slots(settings)
        length, rows = schedule.episode_length, schedule.rows_after(cls.kept_episodes(settings))
        weights = 4 * variables * (slots + 1) * states * mlp.hidden_units
        scoring = 200 * mlp.graphs * slots * variables + 64 * length * (variables + states)
        if not backend.compiled:
            activations = 16 * length * variables * (states + mlp.hidden_units)
            scoring += mlp.graphs * (4 * weights + activations)
        return 3 * weights + 2 * (variables + 1) * rows + scoring

    @classmethod
    def network_cost(cls, values: Values, scored: float, fitted: float, inputs: float) -> Cost:
        """Estimate the time to score and to fit these numbers of samples in each node's network.

        `inputs` is the typical number of a network's inputs that are not masked.
        """
        schedule = ScheduleSettings.of(values)
        hidden_units = cls.settings_model.of(values).hidden_units
        forward_seconds = 1e-8 + 6e-11 * hidden_units * (max_states(values) + inputs)
        return Cost(seconds=schedule.variables * forward_seconds * (scored + 3 * fitted))

    @abstractmethod
    def learn(self, episode: int, samples: Ints, targets: Ints | None) -> Ints | None:
        """Take in an episode's samples [runs, T, d], and return the targets if it guessed them."""

    @abstractmethod
    def beliefs(self) -> Floats:
        """Return the belief in each slot's edge [runs, K, d]. The graph has those above 0.5."""

    def draw_steps(self, steps: range, shape: tuple[int, ...], purpose: int) -> Floats:
        """Draw uniform numbers [runs, steps, *shape]."""
        draws = [uniforms(key, steps, shape, purpose) for key in self._draw_keys]
        return draws[0][None] if len(draws) == 1 else np.stack(draws)

    def draw(self, step: int, shape: tuple[int, ...], purpose: int) -> Floats:
        """Draw one step's uniform numbers [runs, *shape]."""
        return self.draw_steps(range(step, step + 1), shape, purpose)[:, 0]

    def draw_graphs(self, step: int, count: int, probabilities: Floats, purpose: int) -> Flags:
        """Draw graphs [runs, count, K, d] with independent edges of these `probabilities`."""
        return self.draw(step, (count, *self.pairs.shape), purpose) < probabilities[:, None]

    def store(self, samples: Ints, targets: Ints | None) -> None:
        """Add an episode to the replay buffer."""
        rows = self.claim_rows(samples.shape[1])
        self.buffer[:, rows] = samples
        if targets is not None:
            self.intervened[:, rows] = targets[:, None]

    def claim_rows(self, count: int) -> slice:
        """Reserve the rows of the replay buffer for the next episode."""
        if self._next_row == self.buffer.shape[1]:
            self._next_row = self._observations
        rows = slice(self._next_row, self._next_row + count)
        self._next_row, self.stored = rows.stop, max(self.stored, rows.stop)
        return rows

    def score(
        self,
        samples: Ints,
        graphs: Flags,
        adaptation: AdaptationRule | None = None,
        nodes: Flags | None = None,
    ) -> Floats:
        """Return each node's log-likelihood [runs, graphs, d], online if `adaptation` is given."""
        adaptation = adaptation or AdaptationRule([0.0] * len(self.runs))
        return self.zero_diverged(self.model.score(samples, graphs, adaptation, nodes))

    def zero_diverged(self, scores: Floats) -> Floats:
        """Mark each run with a score that is not finite as diverged, and set its scores to 0."""
        diverged = ~np.isfinite(scores).reshape(len(scores), -1).all(axis=1)
        self.diverged |= diverged
        scores[diverged] = 0
        return scores

    def fit_networks(
        self, until: int, probabilities: Floats, graphs: int, rows: int, nodes: Flags | None = None
    ) -> None:
        """Fit the networks up to step `until`, on the first `rows` of the replay buffer.

        Args:
            probabilities: The edges' probabilities [runs, K, d] in each step's `graphs` masks.
            nodes: [runs, d]. If given, only these are fitted.
        """
        settings, (slots, size) = self.settings, self.pairs.shape
        step_bytes = len(self.runs) * size * (17 * graphs * slots + 2 * settings.fit_batch)
        steps_at_once = 1 + self.backend.workspace // step_bytes
        thresholds = probabilities[:, None, None]
        while self._steps_fitted < until:
            heartbeat()
            steps = range(self._steps_fitted, until)[:steps_at_once]
            chosen, draws = self.draw_minibatches(steps, graphs, rows)
            index, masks = (self.runs[:, None, None], chosen), draws < thresholds
            batches = self.buffer[index], self.intervened[index], masks
            self.model.fit(batches, self.fit_rule(steps), nodes)
            self._steps_fitted = steps.stop

    def draw_minibatches(self, steps: range, graphs: int, rows: Ints | int) -> tuple[Ints, Floats]:
        """Draw rows [runs, steps, batch], and uniforms [runs, steps, graphs, K, d] for masks."""
        chosen = self.draw_steps(steps, (self.settings.fit_batch,), FIT_ROWS) * rows
        return chosen.astype(int), self.draw_steps(steps, (graphs, *self.pairs.shape), FIT_MASKS)

    def fit_rule(self, steps: range) -> FitRule:
        return FitRule(np.full(len(steps), self.settings.fit_lr), self.settings.weight_decay)


def make_masked_mlp(weights: Floats, states: Ints, sources: Ints, backend: Backend) -> MaskedMLP:
    """Make the backend's fastest networks, for nodes with `states` [replicates, d]."""
    if backend.compiled:
        return CompiledMaskedMLP(weights, states, sources)
    from metatransfer.tasks.graphs.learners.neural.masked_mlp_torch import TorchMaskedMLP

    return TorchMaskedMLP(weights, states, sources, backend)


def discrepancy(
    weights: Floats, states: Ints, sources: Ints, margins: Floats, noise: Floats
) -> Floats:
    """Score each target by active intervention targeting (Scherrer et al. 2021).

    The score is the variance of simulated outcomes between graphs, over that within them. Outcomes
    are one-hot, and the target's own is left out.

    Args:
        weights: The weights of one run's masked MLPs [d, K + 1, N, hidden].
        margins: [graphs, K, d]. A graph has the edges whose margin is positive, except for the
            smallest on each cycle.
        noise: Uniform numbers [rows, d], which all graphs and targets share.
    """
    size, blocks, categories, hidden = weights.shape
    graph, slot, child = np.nonzero((margins > 0) & (sources != np.arange(size)))
    # The graphs are taken together, as the components of one.
    tails, heads = graph * size + sources[slot, child], graph * size + child
    kept = ~edges_to_drop(tails, heads, margins[graph, slot, child])
    masks = np.zeros(margins.shape, bool)
    masks[graph, slot, child] = kept
    orders = depths(tails[kept], heads[kept], len(masks) * size).reshape(-1, size).argsort(axis=1)

    model = weights.reshape(size, -1, hidden), width_of(hidden), states, sources
    samples = np.zeros((2, *noise.shape), np.int16)
    scratch = make_scratch(blocks - 1, categories, hidden), samples, np.zeros(size, bool)
    noise = np.ascontiguousarray(noise)
    sums, squares = np.zeros((size, size, categories)), np.zeros(size)
    for mask, order in zip(masks, orders, strict=True):
        counts = np.zeros_like(sums)
        count_outcomes(*model, mask, order, noise, *scratch, counts)
        counts[np.arange(size), np.arange(size)] = 0
        sums += counts
        squares += np.einsum("tjn,tjn->t", counts, counts)
    graphs, rows = len(masks), len(noise)
    between = (squares - np.einsum("tjn,tjn->t", sums, sums) / graphs) / rows**2
    within = graphs * rows * (size - 1) - squares / rows
    return between / np.maximum(within, _MIN_VARIANCE)


def split_means(graphs: Flags, values: Floats) -> tuple[Floats, Floats, Flags]:
    """Return node j's mean value over graphs with edge (i, j) and without, and if both occur."""
    present = graphs.sum(axis=1)
    absent = graphs.shape[1] - present
    mean_present = np.einsum("rkij,rkj->rij", graphs, values) / np.maximum(present, 1)
    mean_absent = np.einsum("rkij,rkj->rij", ~graphs, values) / np.maximum(absent, 1)
    return mean_present, mean_absent, (present > 0) & (absent > 0)
