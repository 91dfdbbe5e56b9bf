"""Our method `oriented` sums the evidence for each edge, orients each pair, and infers targets."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field, ValidationInfo, field_validator
from scipy.special import expit

from metatransfer.tasks.common.dags.cycles import edges_to_drop
from metatransfer.tasks.common.dags.families import MAX_VARIABLES
from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.graphs.learners.neural.adapting import AdaptingLearner, AdaptingMLPSettings
from metatransfer.tasks.graphs.learners.neural.base import FIRST_PURPOSE
from metatransfer.tasks.graphs.learners.schedule import EpisodeSettings
from metatransfer.tasks.kernels.cpu.graphs.urn import fill_urn_likelihoods

# All these constants were chosen by hand.
PRIOR_LOG_ODDS = -3.0
"""An input starts at these log-odds."""
MAX_EVIDENCE = 12.0
"""Sums of evidence stay within this many nats, so that an early mistake can be undone."""
MAX_EXISTENCE_STEP, MAX_ORIENTATION_STEP = 3.0, 6.0
"""One episode adds at most these nats to either sum, which bounds the harm of a wrong target."""
MIN_CONFIDENCE = 0.9
"""An episode orients edges only if its target has at least this probability."""
PRIORITY = 9
"""An input is tested this many times as often while it has not been ruled out."""
MAX_FIT_PROBABILITY = 0.8
"""Fitting leaves out even a certain input at times, so that the networks can do without it."""
_MAX_UNSCREENED, _CANDIDATES = 64, 16
GRAPH, _WAITS, SCREENED_ROWS = range(FIRST_PURPOSE, FIRST_PURPOSE + 3)


class OrientedSettings(AdaptingMLPSettings, EpisodeSettings):
    meta_lr: float = Field(1.0, ge=0, le=1e6, description="the weight of an episode's evidence")
    sparsity: float = Field(8e-4, ge=0, le=1e6, description="nats a sample that an edge must gain")
    candidates: int | None = Field(
        None,
        ge=0,
        le=MAX_VARIABLES,
        validate_default=True,
        description="the inputs that a node [considers at a time](graphs.md#large-graphs), or 0 "
        "for all; unset means 16 above 64 variables, and else 0",
    )
    acyclic: bool = Field(
        False, description="whether the weakest edge of each cycle is dropped from the learnt graph"
    )

    @field_validator("candidates")
    @classmethod
    def _by_size(cls, value: int | None, info: ValidationInfo) -> int:
        is_large = info.data.get("variables", 0) > _MAX_UNSCREENED
        return is_large * _CANDIDATES if value is None else value


class Oriented(AdaptingLearner):
    """This learns from Δ[i, j], what node j's online log-likelihood gains by adding input i.

    `_existence` sums Δ over all episodes, and says whether i helps to predict j. A child helps too,
    but only a cause still helps when it is itself intervened on. So `_orientation` sums Δ[i, j]
    over the episodes that intervene on i. A pair's direction is the softmax of its two sums and 0.

    To test an input is to measure its Δ, by scoring a graph with that edge flipped.
    """

    settings_model = OrientedSettings
    settings: OrientedSettings
    stores_episodes = infers_targets = True

    @classmethod
    def variant_path(cls, settings: Values, compiled: bool) -> str | None:
        if cls.is_screened(settings):
            return f"{__package__}.screened:ScreenedOriented"
        return None if compiled else f"{__package__}.captured_oriented:CapturedOriented"

    @classmethod
    def is_screened(cls, settings: Values) -> bool:
        return bool(OrientedSettings.of(settings).candidates)

    def fit(self, data: Sequence[Data]) -> None:
        super().fit(data)
        self.start()

    def start(self) -> None:
        """Set the sums of evidence, and fit the networks on the observational samples."""
        self._is_input = self.pairs
        # Episodes since each input's last test. The random start breaks ties.
        self._waits = self.draw(0, self.pairs.shape, _WAITS)
        self._existence = np.full_like(self._waits, PRIOR_LOG_ODDS)
        self._orientation = np.zeros_like(self._waits)
        self.update_beliefs()
        self.rehearse(0, np.full_like(self._waits, min(0.5, 2 / self.variables)))

    @classmethod
    def cost(cls, values: Values, rows: int, variables: int) -> Cost:
        graphs = min(OrientedSettings.of(values).graphs + 3, variables + 1)
        return cls.adaptation_cost(values, graphs, inputs=3)

    def beliefs(self) -> Floats:
        """Return the beliefs. With `acyclic`, each cycle's weakest edge is held at one half."""
        if not self.settings.acyclic:
            return self._beliefs
        beliefs = self._beliefs.copy()
        for own, sources in zip(beliefs, self.model.sources, strict=True):
            graph = own > 0.5
            dropped = edges_to_drop(sources[graph], np.nonzero(graph)[1], own[graph])
            own[graph] = np.where(dropped, 0.5, own[graph])
        return beliefs

    def learn(self, episode: int, samples: Ints, targets: Ints | None) -> Ints | None:
        graph = self.draw_graphs(episode, 1, self._beliefs, GRAPH)[:, 0]
        tests = self._next_tests()
        scores = self.score(samples, make_variants(graph, tests), self.adaptation)
        if targets is None:
            guesses, confidence = self.infer_targets(samples, graph, tests, scores)
        else:
            guesses, confidence = targets, np.ones(len(self.runs))
        flip_gains, tested = gains_by_slot(scores, tests, graph.shape), np.zeros(graph.shape, bool)
        np.put_along_axis(tested, tests, True, axis=1)
        if tests.shape[1] < self.variables - 1:  # the target is tested as an input of every node
            out_of_target = self.runs, guesses
            flipped = graph.copy()
            flipped[out_of_target] ^= True
            flipped_scores = self.score(samples, flipped[:, None], self.adaptation)
            flip_gains[out_of_target] = flipped_scores[:, 0] - scores[:, 0]
            tested[out_of_target] = True
        self.add_evidence(np.where(graph, -flip_gains, flip_gains), tested, guesses, confidence)
        self.store(samples, guesses)
        min_probability = min(0.25, 1 / self.variables)
        self.rehearse(episode + 1, self._beliefs.clip(min_probability, MAX_FIT_PROBABILITY))
        return guesses if targets is None else None

    def infer_targets(
        self, samples: Ints, graph: Flags, tests: Ints, scores: Floats
    ) -> tuple[Ints, Floats]:
        """Return each run's likeliest target and its probability, from the variants' scores."""
        weighted = scores + _variant_log_weights(self._beliefs, graph, tests)
        return likeliest_target(samples, self.states, self.model.sources, graph, weighted)

    def _next_tests(self) -> Ints:
        """Return each node's inputs that have waited longest for a test [runs, tests, d]."""
        self._waits += 1
        plausible = self._existence > -MAX_EVIDENCE / 2
        priority = self._waits * np.where(plausible, PRIORITY, 1) * self.pairs
        count = min(self.settings.graphs, self.variables - 1)
        return np.argsort(-priority, axis=1, kind="stable")[:, :count]

    def add_evidence(
        self, deltas: Floats, tested: Flags, targets: Ints, confidence: Floats
    ) -> None:
        """Add Δ [runs, K, d] to the sums. `confidence` is the probability of each run's target."""
        self._waits[tested] = 0
        tested[self.runs, :, targets] = False
        meta_lr = self.settings.meta_lr
        net = deltas - self.prices()
        self._existence += meta_lr * tested * net.clip(-MAX_EXISTENCE_STEP, MAX_EXISTENCE_STEP)
        out_of_target = np.nonzero(self.model.sources == targets[:, None, None])
        weights = np.where(confidence >= MIN_CONFIDENCE, confidence, 0)[out_of_target[0]]
        steps = deltas[out_of_target].clip(-MAX_ORIENTATION_STEP, MAX_ORIENTATION_STEP)
        self._orientation[out_of_target] += meta_lr * tested[out_of_target] * weights * steps
        for sums in (self._existence, self._orientation):
            sums.clip(-MAX_EVIDENCE, MAX_EVIDENCE, out=sums)
        self.update_beliefs()

    def prices(self) -> Floats | float:
        """Return the nats that each input must gain in an episode."""
        return self.settings.sparsity * self.schedule.episode_length

    def update_beliefs(self) -> None:
        odds = np.exp(self._orientation)
        total = 1 + odds + self.reverse_odds(odds)
        self._beliefs = self._is_input * expit(self._existence) * odds / total

    def reverse_odds(self, odds: Floats) -> Floats:
        """Return, for each slot, the odds of the edge in the other direction."""
        return odds.mT


def make_variants(graph: Flags, tests: Ints) -> Flags:
    """Stack the graph, the empty graph, and for each test the graph with that input flipped."""
    graphs = np.repeat(graph[:, None], 2 + tests.shape[1], axis=1)
    graphs[:, 1] = False
    flipped = ~np.take_along_axis(graph, tests, axis=1)
    np.put_along_axis(graphs[:, 2:], tests[:, :, None], flipped[:, :, None], axis=2)
    return graphs


def gains_by_slot(scores: Floats, tests: Ints, shape: tuple[int, ...]) -> Floats:
    """Return what flipping each tested input gains, from the variants' scores. Others gain 0."""
    gains = np.zeros(shape)
    np.put_along_axis(gains, tests, scores[:, 2:] - scores[:, :1], axis=1)
    return gains


def _variant_log_weights(beliefs: Floats, graph: Flags, tests: Ints) -> Floats:
    """Return the log-odds [runs, variants, d], at most 0, of each variant against the graph."""
    as_drawn = np.where(graph, beliefs, 1 - beliefs)
    flip_log_odds = np.log((1 - as_drawn) / as_drawn + np.exp(-MAX_EVIDENCE)).clip(max=0)
    emptied = (flip_log_odds * graph).sum(axis=1, keepdims=True).clip(min=-MAX_EVIDENCE)
    flipped = np.take_along_axis(flip_log_odds, tests, axis=1)
    return np.concatenate([np.zeros_like(emptied), emptied, flipped], axis=1)


def likeliest_target(
    samples: Ints, states: Ints, sources: Ints, graph: Flags, scores: Floats
) -> tuple[Ints, Floats]:
    """Return each run's likeliest target, and its probability.

    A node is the target in so far as a freshly drawn mechanism explains its values better than its
    network does under any plausible inputs. The fresh one is a table, with the graph's inputs or
    with none. That no node has visibly changed is one more hypothesis.

    Args:
        scores: [runs, graphs, d]. Log-likelihoods under several graphs, plus their log-weights.
    """
    masks = graph, np.zeros_like(graph)
    fresh = [marginal_log_likelihoods(samples, states, sources, mask) for mask in masks]
    log_odds = np.logaddexp(*fresh) - math.log(2) - np.logaddexp.reduce(scores, axis=1)
    log_total = np.logaddexp.reduce(log_odds, axis=1, initial=0.0)
    return log_odds.argmax(axis=1), np.exp(log_odds.max(axis=1) - log_total)


def marginal_log_likelihoods(samples: Ints, states: Ints, sources: Ints, masks: Flags) -> Floats:
    """Return each node's log-likelihood [runs, d] under a table with Dirichlet(1) rows."""
    length = samples.shape[1]
    scratch = np.empty(length, np.int64), np.empty((2, 2, 2 << length.bit_length()), np.int64)
    out = np.empty(states.shape)
    for run, rows in enumerate(samples):
        inputs = sources[run], masks[run].copy()
        fill_urn_likelihoods(np.ascontiguousarray(rows), states[run], *inputs, *scratch, out[run])
    return out
