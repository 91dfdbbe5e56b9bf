"""The search over orders. Its moves are those of Andrews et al. (2023) and Lam et al. (2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats, Ints
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.learners.order_search.tuning import TUNING
from metatransfer.tasks.graphs.learners.regression.features import Features
from metatransfer.tasks.graphs.learners.regression.least_squares import Moments, Parents, Regression

_LEAST_GAIN = 1e-6


class ParentScores:
    """This scores a variable's parent sets, once each, by regressions on separate groups of rows.

    Attributes:
        variables: The child and its candidate parents, in ascending order.
    """

    def __init__(self, regressions: Sequence[Regression], variables: Ints) -> None:
        self._regressions, self.variables = regressions, variables
        self._known: dict[Parents, tuple[float, list[int]]] = {}

    def score(self, parents: Parents) -> float:
        return self._look_up(parents)[0]

    def best(self, start: Parents, allowed: set[int]) -> Parents:
        """Climb from `start`, by adding or dropping the allowed variable that helps most."""
        parents = start & allowed
        while True:
            score, helpful = self._look_up(parents)
            variable = next((variable for variable in helpful if variable in allowed), None)
            if variable is None or self.score(parents ^ {variable}) <= score:
                return parents
            parents ^= {variable}

    def _look_up(self, parents: Parents) -> tuple[float, list[int]]:
        """Return the score, and the variables worth adding or dropping, the best first."""
        if parents not in self._known:
            indices = Parents(self.variables.searchsorted(list(parents)).tolist())
            parts = [regression.neighbourhood(indices) for regression in self._regressions]
            gains = np.sum([part.gains for part in parts], axis=0)
            helpful = self.variables[np.argsort(-gains, kind="stable")[: (gains > 0).sum()]]
            self._known[parents] = sum(part.score for part in parts), helpful.tolist()
        return self._known[parents]


def parent_scores(
    features: Features,
    changed: Flags,
    is_hard: bool,
    penalty: float,
    candidates: Flags | None = None,
) -> list[ParentScores]:
    """Build each variable's scores. `changed` [rows, d] marks the rows that intervene on it.

    After a hard intervention those rows say nothing of its parents. After a soft one they get a
    regression of their own. If `candidates` [d, d] is given, a parent must be among them.
    """
    everything, size = Moments.of(features.values), len(features.used)
    columns = np.arange(features.used.size).reshape(size, -1)
    scores = []
    for child, rows in enumerate(changed.T):
        heartbeat()
        others = np.arange(size) if candidates is None else np.flatnonzero(candidates[:, child])
        variables = np.union1d(others, [child])
        intervened = Moments.of(features.values[np.ix_(rows, variables)])
        groups = [everything.select(columns[variables].ravel()).subtract(intervened)]
        if not is_hard and intervened.rows >= TUNING.least_changed_rows:
            groups.append(intervened)
        layout = features.used[variables], int(variables.searchsorted(child))
        regressions = [Regression(*layout, features.responses[child], g, penalty) for g in groups]
        scores.append(ParentScores(regressions, variables))
    return scores


@dataclass(frozen=True)
class OrderedGraph:
    """This holds an order of the variables, and each one's parents, which come before it."""

    order: list[int]
    parents: list[Parents]

    @cached_property
    def positions(self) -> Ints:
        """Return each variable's position in the order."""
        return np.argsort(self.order)

    def edges(self) -> Flags:
        edges = np.zeros((len(self.order), len(self.order)), bool)
        for child, parents in enumerate(self.parents):
            edges[list(parents), child] = True
        return edges

    def predecessors(self, variable: int, among: Ints) -> set[int]:
        return set(among[self.positions[among] < self.positions[variable]].tolist())


class OrderScore:
    """An order scores what its best parents do, plus `precedence[i, j]` wherever i precedes j.

    Two variables are neighbours if one is a candidate parent of the other. Only when neighbours
    change places do any parents have to be chosen again.
    """

    def __init__(self, scores: Sequence[ParentScores], precedence: Floats | None = None) -> None:
        self._scores = scores
        self._precedence = np.zeros((len(scores),) * 2) if precedence is None else precedence
        is_candidate = np.zeros(self._precedence.shape, bool)
        for child, own in enumerate(scores):
            is_candidate[own.variables, child] = True
        self._are_neighbours = is_candidate | is_candidate.T

    def search(self, start: Sequence[int], random: np.random.Generator) -> OrderedGraph:
        """Move variables, and reverse edges, until neither raises the score."""
        _, graph = self._reorder(OrderedGraph([], [Parents()] * len(start)), list(start), start)
        previous = None
        while graph is not previous:
            previous = graph
            for variable in random.permutation(len(start)).tolist():
                heartbeat()
                graph = self._move_to_best_position(graph, variable)
            if graph is previous:
                graph = self._try_reversals(graph)
        return graph

    def _move_to_best_position(self, graph: OrderedGraph, variable: int) -> OrderedGraph:
        best_gain, best, position = _LEAST_GAIN, graph, graph.positions[variable]
        for direction in (-1, 1):
            gains, changes = self._move_past(graph, variable, direction)
            if gains.max(initial=0) <= best_gain:
                continue
            last = int(gains.argmax())
            best_gain, best = gains[last], OrderedGraph(list(graph.order), list(graph.parents))
            best.order.insert(position + direction * (last + 1), best.order.pop(position))
            for step, child, parents in changes:
                if step <= last:
                    best.parents[child] = parents
        return best

    def _move_past(
        self, graph: OrderedGraph, variable: int, direction: int
    ) -> tuple[Floats, list[tuple[int, int, Parents]]]:
        """Move `variable` past all on one side, step by step.

        Return the gain so far after each step, and each (step, child, new parents).
        """
        others = np.array(graph.order[graph.positions[variable] :: direction][1:], int)
        gains, changes = np.zeros(len(others)), []
        own, own_allowed = graph.parents[variable], self._allowed(graph, variable)
        for step in np.flatnonzero(self._are_neighbours[variable, others]).tolist():
            other = int(others[step])
            own_allowed ^= {other}
            own_gain, own = self._choose_again(variable, own, own_allowed)
            allowed = self._allowed(graph, other) ^ {variable}
            other_gain, of_other = self._choose_again(other, graph.parents[other], allowed)
            gains[step] = own_gain + other_gain
            changes += [(step, variable, own), (step, other, of_other)]
        as_first, as_second = self._precedence[variable, others], self._precedence[others, variable]
        won, lost = (as_second, as_first) if direction > 0 else (as_first, as_second)
        return (gains + won - lost).cumsum(), changes

    def _try_reversals(self, graph: OrderedGraph) -> OrderedGraph:
        """Try each child before each of its parents. Its ancestors move with it."""
        for parent, child in np.argwhere(graph.edges()).tolist():
            heartbeat()
            if parent not in graph.parents[child]:
                continue
            start, stop = graph.positions[parent], graph.positions[child] + 1
            between, ancestors = graph.order[start:stop], {child}
            for variable in reversed(between):
                if variable in ancestors:
                    ancestors |= graph.parents[variable] - {parent}
            moved = [variable for variable in between if variable in ancestors]
            passed = [variable for variable in between if variable not in ancestors]
            order = [*graph.order[:start], *moved, *passed, *graph.order[stop:]]
            is_affected = np.any(self._are_neighbours[moved], axis=0)
            gain, trial = self._reorder(graph, order, [v for v in between if is_affected[v]])
            is_swapped = graph.positions[moved][:, None] > graph.positions[passed]
            pairs = np.ix_(moved, passed)
            won, lost = self._precedence[pairs], self._precedence.T[pairs]
            if gain + (won - lost)[is_swapped].sum() > _LEAST_GAIN:
                graph = trial
        return graph

    def _reorder(
        self, graph: OrderedGraph, order: list[int], moved: Sequence[int]
    ) -> tuple[float, OrderedGraph]:
        """Let the `moved` choose parents again in a new order. Return the gain and the graph."""
        total, reordered = 0.0, OrderedGraph(order, list(graph.parents))
        for child in moved:
            old, allowed = graph.parents[child], self._allowed(reordered, child)
            gain, reordered.parents[child] = self._choose_again(child, old, allowed)
            total += gain
        return total, reordered

    def _allowed(self, graph: OrderedGraph, child: int) -> set[int]:
        return graph.predecessors(child, self._scores[child].variables)

    def _choose_again(self, child: int, old: Parents, allowed: set[int]) -> tuple[float, Parents]:
        """Return what the best allowed parents gain over the `old`, and those parents."""
        scores = self._scores[child]
        new = scores.best(old, allowed)
        return scores.score(new) - scores.score(old), new
