"""`order_search`: find the targets and a causal order, and then each variable's parents."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field

from metatransfer.tasks.core.backend import Flags
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.graph_data import Data, EdgeBeliefs
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.core.threads import in_threads, shares
from metatransfer.tasks.graphs.learners.base import BuiltinLearner
from metatransfer.tasks.graphs.learners.order_search import shifts, targets
from metatransfer.tasks.graphs.learners.order_search.features import Features, piecewise_linear
from metatransfer.tasks.graphs.learners.order_search.likelihoods import Softmax, StudentNoise
from metatransfer.tasks.graphs.learners.order_search.orders import OrderedGraph, OrderScore
from metatransfer.tasks.graphs.learners.order_search.pruning import ParentSelection
from metatransfer.tasks.graphs.learners.order_search.regression import (
    Parents,
    ParentScores,
    parent_scores,
)
from metatransfer.tasks.graphs.learners.order_search.screening import screen

_PIECES = 4
_ROUNDS = 3
_NODES_PER_PART = 100
_USUAL_CANDIDATES = 30
_PRECEDENCE_WEIGHT = 30
"""An additive model's misfit counts in all rows, and a marginal shift only in one environment's."""
_LEAST_UNCHANGED_ROWS = 10


class OrderSearchSettings(Settings):
    bic_factor: float = Field(
        2.0, gt=0, le=1e6, description="multiplies the BIC's penalty for a parameter"
    )
    max_targets: int = Field(
        1,
        ge=1,
        le=1000,
        description="the most targets that are inferred for an environment, besides the known ones",
    )
    hidden_units: int = Field(
        24,
        ge=0,
        le=256,
        description="in each hidden layer; for `sdi`, 0 means 4 max(d, N), and for "
        "`order_search` no network. In masked MLPs it is a multiple of 8, and so is "
        "`fit_batch`",
    )
    sparsity: float = Field(0.015, ge=0, le=1e6, description="the price of an edge")
    screen_above: int = Field(
        100,
        ge=0,
        le=1_000_000,
        description="with more variables than this, `order_search` [screens the "
        "pairs](order-search.md#large-graphs)",
    )
    """With more variables than this, only some pairs are candidates for an edge."""


class _Interventions(NamedTuple):
    """`targets` is [environments, d]."""

    targets: Flags
    is_hard: bool

    def changed(self, data: Data) -> Flags:
        """[rows, d]. A variable that is nearly always a target is learnt from all rows."""
        changed = self.targets[data.environment]
        return changed & ((~changed).sum(axis=0) >= _LEAST_UNCHANGED_ROWS)


class OrderSearch(BuiltinLearner):
    Settings = OrderSearchSettings
    settings: OrderSearchSettings
    variable_types = ("continuous", "categorical")

    @classmethod
    def cost(cls, settings: Values, rows: int, variables: int) -> Cost:
        width = max(_PIECES, int(settings.get("categories") or 0))
        is_screened = variables > OrderSearchSettings.of(settings).screen_above
        candidates = min(variables, _USUAL_CANDIDATES) if is_screened else variables
        covariances = 16 * variables * (candidates * width) ** 2 + 32 * (variables * width) ** 2
        return Cost(
            seconds=1e-3 * variables * candidates + 2e-5 * rows * variables,
            memory=32 * rows * variables * width + covariances,
        )

    def fit(self, data: Data, random: Generator) -> None:
        additive, linear = piecewise_linear(data, _PIECES), piecewise_linear(data, 1)
        is_screened = len(data.states) > self.settings.screen_above
        self._candidates = screen(additive) | screen(linear) if is_screened else None
        interventions, graph = self._find_targets(data, additive, random)
        if self._candidates is not None:
            self._candidates |= screen(additive, graph) | screen(linear, graph)
        additive_scores = self._scores(data, additive, interventions)
        linear_scores = self._scores(data, linear, interventions)
        if data.states.any() or _is_nonlinear(graph, additive_scores, linear_scores):
            precedence = _PRECEDENCE_WEIGHT * shifts.precedence(data, interventions.targets)
            graph = OrderScore(additive_scores, precedence).search(graph.order, random)
            if self.settings.hidden_units:
                graph = self._pruned(graph, data, linear, linear_scores, interventions, random)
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
        environments = shifts.Environments(data)
        marginal_shifts = shifts.marginal_shifts(data, data.environment, len(data.targets))
        guess = _Interventions(targets.first_guess(data, marginal_shifts), is_hard=True)
        precedence = shifts.precedence(data, guess.targets)
        order = np.sign(precedence.T - precedence).sum(axis=1).argsort(stable=True).tolist()
        for _ in range(_ROUNDS):
            graph = OrderScore(self._scores(data, features, guess)).search(order, random)
            is_hard = not shifts.still_depend(features, environments, graph.parents, guess.targets)
            mechanism_shifts = shifts.mechanism_shifts(
                features, environments, graph.parents, guess.changed(data), is_hard
            )
            found = targets.from_mechanisms(
                data, marginal_shifts, mechanism_shifts, self.settings.max_targets
            )
            if is_hard == guess.is_hard and np.array_equal(found, guess.targets):
                break
            guess, order = _Interventions(found, is_hard), graph.order
        return guess, graph

    def _pruned(
        self,
        graph: OrderedGraph,
        data: Data,
        linear: Features,
        linear_scores: list[ParentScores],
        interventions: _Interventions,
        random: Generator,
    ) -> OrderedGraph:
        """The parents that a network needs, or the linear model's where that fits as well."""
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


def _is_nonlinear(
    graph: OrderedGraph, additive: list[ParentScores], linear: list[ParentScores]
) -> bool:
    """Whether hinges are worth their penalty for any variable."""
    for child, parents in enumerate(graph.parents):
        of_linear = linear[child].best(parents, graph.predecessors(child, linear[child].variables))
        if parents and additive[child].score(parents) > linear[child].score(of_linear):
            return True
    return False
