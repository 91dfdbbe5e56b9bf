"""`order_search`: find the targets and a causal order, and then each variable's parents."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field

from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.threads import in_threads, shares
from metatransfer.tasks.graphs.learners.base import BuiltinLearner
from metatransfer.tasks.graphs.learners.order_search import shifts
from metatransfer.tasks.graphs.learners.order_search.orders import (
    OrderedGraph,
    OrderScore,
    ParentScores,
    parent_scores,
)
from metatransfer.tasks.graphs.learners.order_search.pruning import ParentSelection
from metatransfer.tasks.graphs.learners.order_search.tuning import TUNING
from metatransfer.tasks.graphs.learners.regression.environments import EnvironmentRows
from metatransfer.tasks.graphs.learners.regression.features import Features, piecewise_linear
from metatransfer.tasks.graphs.learners.regression.least_squares import Moments, Parents, Regression
from metatransfer.tasks.graphs.learners.regression.likelihoods import Softmax, StudentNoise

_NODES_PER_PART = 100
_USUAL_CANDIDATES = 30
"""The cost is estimated as if screening left this many candidate parents for a variable."""


class OrderSearchSettings(Settings):
    bic_factor: float = Field(
        2.0, gt=0, le=1e6, description="multiplies the BIC's penalty for a parameter"
    )
    max_targets: int = Field(
        1, ge=1, le=1000, description="the most targets in an environment, unless more are given"
    )
    hidden_units: int = Field(
        24, ge=0, le=256, description="the size of a variable's network; 0 uses no network"
    )
    sparsity: float = Field(0.015, ge=0, le=1e6, description="the price of an edge, in nats a row")
    screen_above: int = Field(
        100,
        ge=0,
        le=1_000_000,
        description="with more variables than this, only [screened "
        "pairs](order-search.md#large-graphs) can become edges",
    )


class _Interventions(NamedTuple):
    """This holds the `targets` [environments, d], and whether they lose their parents."""

    targets: Flags
    is_hard: bool

    def changed(self, data: Data) -> Flags:
        """Flag the rows [rows, d] that intervene on a variable, unless nearly all of them do."""
        changed = self.targets[data.environment]
        return changed & ((~changed).sum(axis=0) >= TUNING.least_unchanged_rows)


class OrderSearch(BuiltinLearner):
    """This learner finds one acyclic graph, and each environment's targets.

    `fit` screens the pairs of a large graph, finds the targets, searches for an order with them,
    and prunes the parents with networks if the data are not linear. See `docs/order-search.md`.
    """

    Settings = OrderSearchSettings
    settings: OrderSearchSettings
    variable_types = ("continuous", "categorical")

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        width = max(TUNING.pieces, int(settings.get("categories") or 0))
        is_screened = variables > OrderSearchSettings.of(settings).screen_above
        candidates = min(variables, _USUAL_CANDIDATES) if is_screened else variables
        covariances = 16 * variables * (candidates * width) ** 2 + 32 * (variables * width) ** 2
        return Cost(
            seconds=1e-3 * variables * candidates + 2e-5 * rows * variables,
            memory=32 * rows * variables * width + covariances,
        )

    def fit(self, data: Data, random: Generator) -> None:
        additive, linear = piecewise_linear(data, TUNING.pieces), piecewise_linear(data, 1)
        is_screened = len(data.states) > self.settings.screen_above
        self._candidates = _screen(additive) | _screen(linear) if is_screened else None
        interventions, graph = self._find_targets(data, additive, random)
        if self._candidates is not None:
            self._candidates |= _screen(additive, graph) | _screen(linear, graph)
        additive_scores = self._scores(data, additive, interventions)
        linear_scores = self._scores(data, linear, interventions)
        if data.states.any() or _is_nonlinear(graph, additive_scores, linear_scores):
            precedence = TUNING.precedence_weight * shifts.precedence(data, interventions.targets)
            graph = OrderScore(additive_scores, precedence).search(graph.order, random)
            if self.settings.hidden_units:
                graph = self._prune(graph, data, linear, linear_scores, interventions, random)
        else:
            graph = OrderScore(linear_scores).search(graph.order, random)
        self.beliefs = EdgeBeliefs(
            graph.edges().astype(float), targets=interventions.targets.astype(float)
        )

    def _scores(
        self, data: Data, features: Features, interventions: _Interventions
    ) -> list[ParentScores]:
        changed, penalty = interventions.changed(data), self.settings.bic_factor
        candidates = self._candidates
        if data.forbidden is not None:
            candidates = ~data.forbidden if candidates is None else candidates & ~data.forbidden
        return parent_scores(features, changed, interventions.is_hard, penalty, candidates)

    def _find_targets(
        self, data: Data, features: Features, random: Generator
    ) -> tuple[_Interventions, OrderedGraph]:
        """Find the graph from the targets, and the targets from the graph, in turn."""
        environments = EnvironmentRows(data)
        marginal = shifts.marginal_shifts(data, data.environment, len(data.targets))
        guess = _Interventions(shifts.guess_targets(data, marginal), is_hard=True)
        precedence = shifts.precedence(data, guess.targets)
        order = np.sign(precedence.T - precedence).sum(axis=1).argsort(stable=True).tolist()
        for _ in range(TUNING.rounds):
            graph = OrderScore(self._scores(data, features, guess)).search(order, random)
            is_hard = not shifts.still_depend(features, environments, graph.parents, guess.targets)
            mechanism = shifts.mechanism_shifts(
                features, environments, graph.parents, guess.changed(data), is_hard, data.states > 0
            )
            found = shifts.choose_targets(data, marginal, mechanism, self.settings.max_targets)
            if is_hard == guess.is_hard and np.array_equal(found, guess.targets):
                break
            guess, order = _Interventions(found, is_hard), graph.order
        return guess, graph

    def _prune(
        self,
        graph: OrderedGraph,
        data: Data,
        linear: Features,
        linear_scores: list[ParentScores],
        interventions: _Interventions,
        random: Generator,
    ) -> OrderedGraph:
        """Keep the parents that a network needs, or the linear model's where that fits as well."""
        changed = interventions.changed(data)

        def parents_of(child: int, random: Generator) -> Parents:
            variables = linear_scores[child].variables
            allowed = graph.predecessors(child, variables)
            rows = random.permutation(np.flatnonzero(~changed[:, child]))
            likelihood = (
                Softmax(data.values[rows, child])
                if data.states[child]
                else StudentNoise(linear.response(child)[rows, 0], data.environment[rows])
            )
            sparsity = self.settings.sparsity
            selection = ParentSelection(linear, rows, variables, likelihood, sparsity, random)
            fit = selection.select(graph.parents[child], allowed, self.settings.hidden_units)
            of_linear = linear_scores[child].best(fit.parents, allowed)
            could_be_linear = not data.states[child] and of_linear != fit.parents
            if could_be_linear and not selection.beats_linear(fit, of_linear):
                return of_linear
            return fit.parents

        # Each part has its own draws, so that they do not depend on the threads.
        children, size = graph.order[1:], _NODES_PER_PART
        parts = [children[start : start + size] for start in range(0, len(children), size)]
        generators = [random, *random.spawn(len(parts[1:]))]
        parents = list(graph.parents)

        def prune(share: slice) -> None:
            for part, generator in zip(parts[share], generators[share], strict=True):
                for child in part:
                    parents[child] = parents_of(child, generator)

        in_threads(prune, shares(len(parts)))
        return OrderedGraph(graph.order, parents)


def _screen(features: Features, graph: OrderedGraph | None = None) -> Flags:
    """Return the pairs [d, d] that forward selection on all rows joins, in both directions.

    Without a `graph`, a variable chooses among all others. That can miss a parent whose effect is
    cancelled by a common child's. With one, it adds to its parents from its predecessors alone.
    """
    pooled, size = Moments.of(features.values), len(features.used)
    joined = np.zeros((size, size), bool)
    for child in range(size):
        heartbeat()
        layout = features.used, child, features.responses[child]
        regression = Regression(*layout, pooled, TUNING.screening_penalty)
        chosen = graph.parents[child] if graph else Parents()
        is_open = graph.positions < graph.positions[child] if graph else np.ones(size, bool)
        for _ in range(TUNING.screened_parents):
            is_open[list(chosen)] = False
            gains = np.where(is_open, regression.neighbourhood(chosen).gains, 0)
            if gains.max() <= 0:
                break
            chosen |= {int(gains.argmax())}
        joined[list(chosen), child] = True
    return joined | joined.T


def _is_nonlinear(
    graph: OrderedGraph, additive: list[ParentScores], linear: list[ParentScores]
) -> bool:
    """Say whether hinges are worth their penalty for any variable."""
    for child, parents in enumerate(graph.parents):
        of_linear = linear[child].best(parents, graph.predecessors(child, linear[child].variables))
        if parents and additive[child].score(parents) > linear[child].score(of_linear):
            return True
    return False
