"""These models are fitted on observational rows. They propose what to test, and say how to bet.

A poor model costs samples, and never the guarantee.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtr

from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.kernels.cpu.graphs.tables import count_rows, fill_collisions, left_out_gain

Variables = tuple[int, ...]
_BIN_QUANTILES = ndtr(np.linspace(-2, 2, 9))
_KNOT_QUANTILES = (0.2, 0.5, 0.8)
_PRIOR_WEIGHTS = 4.0 ** np.arange(4, -4, -1)
"""A table's prior is worth one of these numbers of rows for each category."""
_MAX_KEPT_CELLS = 2**23
_CHUNK_ROWS = 4096


class Model(Protocol):
    """Proposals need this of a model.

    Attributes:
        rows: The rows on which it was fitted.
        max_adjusted: For how many variables it can adjust, and still see a weak dependence.
    """

    rows: int
    max_adjusted: int

    def dependences(self) -> tuple[Floats, Floats]:
        """Return each pair's strength of dependence, and its p-value. Both are symmetric [d, d]."""

    def gain(self, effect: int, given: Variables, cause: int) -> float:
        """Return the nats that a cause adds to the prediction of a new row's effect."""


class Categories:
    """This leaves categories as they are, and puts numbers into bins that stay fixed."""

    def __init__(self, rows: NDArray[Any], states: Ints) -> None:
        self._is_number = states == 0
        self._bounds = np.quantile(rows[:, self._is_number], _BIN_QUANTILES, 0, method="lower")
        self.states = np.where(self._is_number, len(_BIN_QUANTILES) + 1, states).astype(np.int64)

    def encode(self, rows: NDArray[Any]) -> NDArray[np.uint16]:
        """Return the categories [d, rows]."""
        if self._is_number.any():
            numbers, rows = rows[:, self._is_number], rows.copy()
            rows[:, self._is_number] = sum(numbers > bound for bound in self._bounds)
        return np.ascontiguousarray(rows.T, np.uint16)


class _Table(NamedTuple):
    """Both tables are [contexts, effects]. `left_out` leaves out one row of each cell."""

    probability: Floats
    left_out: Floats


class Tables:
    """A table of an effect given some variables is shrunk towards the one without the last."""

    max_adjusted = 0

    def __init__(self, codes: NDArray[np.uint16], states: Ints) -> None:
        self._codes, self.states, self.rows = codes, states, codes.shape[1]
        self._tables: dict[Variables, _Table] = {}
        self._kept_cells = 0
        self._totals = self._count_each(codes)

    def _count_each(self, codes: NDArray[np.uint16]) -> Ints:
        """Count each variable's categories [d, N] in the rows [d, rows]."""
        size = self.states.max()
        cells = codes + size * np.arange(len(codes))[:, None]
        return np.bincount(cells.ravel(), minlength=size * len(codes)).reshape(-1, size)

    def shift_scores(self, codes: NDArray[np.uint16]) -> Floats:
        """Return a z-score for how far each variable's distribution has moved in rows [d, rows]."""
        counts, pairs = self._count_each(codes), len(codes.T) * (len(codes.T) - 1)
        alike = (counts * (counts - 1) / (self._totals + 1)).sum(axis=1) * (self.rows + self.states)
        return (alike - pairs) / np.sqrt(2 * max(1, pairs) * (self.states - 1).clip(1))

    def dependences(self) -> tuple[Floats, Floats]:
        """Measure a dependence by Pearson's φ², less what chance gives it."""
        size, rows, totals = self.states.max(), self.rows, self._totals
        weights, scratch = 1 / totals.clip(1), (np.zeros((size, size), np.int32), np.zeros(size))
        sums = np.zeros((len(totals), len(totals)))
        for first, row in enumerate(sums):
            heartbeat()
            fill_collisions(self._codes, first, weights, *scratch, row)
        seen = (totals > 0).sum(axis=1)
        strength = sums + sums.T - np.outer(rows - seen, rows - seen) / (rows * max(1, rows - 1))
        freedom = np.outer(seen - 1, seen - 1).clip(1)
        return strength, chdtrc(freedom, (rows * strength + freedom).clip(0))

    def can_fit(self, given: Variables) -> bool:
        """Tell whether there are two rows for each combination of some variables' values."""
        return len(given) < 2 or 2 * math.prod(self.states[list(given)].tolist()) <= self.rows

    def gain(self, effect: int, given: Variables, cause: int) -> float:
        if not self.can_fit((*given, cause)):
            return 0.0
        return self._choose_weight(effect, given, cause)[1] / self.rows

    def conditional(self, effect: int, given: Variables = ()) -> Floats:
        """Return the probabilities [contexts, effects]. The last variable varies fastest."""
        return self._table(effect, given).probability

    def ratios(self, effect: int, given: Variables, cause: int, urn: NDArray[np.uint16]) -> Floats:
        """Return how much likelier each category of a cause makes the effect in rows [d, urn]."""
        contexts = np.ravel_multi_index(urn[list(given)], self.states[list(given)]) if given else 0
        without = self.conditional(effect, given)
        table = self.conditional(effect, (*given, cause)).reshape(len(without), -1, len(without.T))
        ratios = table[contexts, :, urn[effect]] / without[contexts, urn[effect], None]
        return np.ascontiguousarray(ratios.T)

    def _count(self, *variables: int) -> Floats:
        counts = np.zeros(math.prod(self.states[each] for each in variables))
        count_rows(self._codes, np.array(variables), self.states, counts)
        return counts.reshape(-1, self.states[variables[-1]])

    def _choose_weight(
        self, effect: int, given: Variables, cause: int
    ) -> tuple[float, float, Floats]:
        """Return the prior's weight that predicts rows left out best, its gain, and the counts."""
        prior = self._table(effect, given).left_out
        counts = self._count(*given, cause, effect).reshape(len(prior), -1, self.states[effect])
        best_weight, best = 0.0, -math.inf
        for weight in _PRIOR_WEIGHTS * self.states[effect]:
            if (gain := left_out_gain(counts, prior, weight)) <= best:
                break
            best_weight, best = weight, gain
        return best_weight, best, counts

    def _table(self, effect: int, given: Variables) -> _Table:
        if (table := self._tables.get((*given, effect))) is not None:
            return table
        if given:
            weight, _, counts = self._choose_weight(effect, given[:-1], given[-1])
            prior = _Table(*(each[:, None] for each in self._table(effect, given[:-1])))
        else:
            weight, counts = float(self.states[effect]), self._count(effect)
            prior = _Table(*np.full((2, 1), 1 / weight))
        rows = counts.sum(axis=-1, keepdims=True)
        probability = (counts + weight * prior.probability) / (rows + weight)
        left_out = ((counts - 1).clip(0) + weight * prior.left_out) / ((rows - 1).clip(0) + weight)
        table = _Table(*(each.reshape(-1, counts.shape[-1]) for each in (probability, left_out)))
        self._kept_cells += counts.size
        if self._kept_cells > _MAX_KEPT_CELLS:
            self._tables, self._kept_cells = {}, counts.size
        self._tables[*given, effect] = table
        return table


class Regression:
    """An effect is a sum of piecewise linear functions, plus Student's noise of 5 degrees."""

    max_adjusted = 10
    _WIDTH = 1 + len(_KNOT_QUANTILES)

    def __init__(self, rows: Floats) -> None:
        self.rows, size = rows.shape
        self._centre, spread = rows.mean(axis=0), rows.std(axis=0)
        self._spread = np.where(spread > 0, spread, 1)
        self._knots = np.quantile(rows, _KNOT_QUANTILES, axis=0).T
        self._means = np.zeros((size, self._WIDTH))
        sums, products = np.zeros(size * self._WIDTH), np.zeros((size * self._WIDTH,) * 2)
        for start in range(0, self.rows, _CHUNK_ROWS):
            heartbeat()
            features = self._features(rows[start : start + _CHUNK_ROWS], list(range(size)))
            sums += features.sum(axis=0)
            products += features.T @ features
        self._means = sums.reshape(size, -1) / self.rows
        self._covariance = products / self.rows - np.outer(self._means, self._means)
        self._covariance[np.diag_indices(len(sums))] += 1e-6
        self._fits: dict[Variables, tuple[Floats, float]] = {}

    def _features(self, rows: Floats, variables: list[int]) -> Floats:
        values = rows[:, variables, None]
        hinges = (values - self._knots[variables]).clip(0)
        features = np.concatenate([values - self._centre[variables, None], hinges], axis=2)
        centred = features / self._spread[variables, None] - self._means[variables]
        return centred.reshape(len(rows), -1)

    def dependences(self) -> tuple[Floats, Floats]:
        """Measure a dependence by the larger R² of the pair's two regressions."""
        size = len(self._means)
        blocks = self._covariance.reshape(size, self._WIDTH, size, self._WIDTH)
        own, with_others = blocks[range(size), :, range(size)], blocks[..., 0]
        explained = (with_others * np.linalg.solve(own, with_others)).sum(axis=1) / own[:, 0, 0]
        strength = np.maximum(explained, explained.T)
        return strength, 2 * chdtrc(self._WIDTH, self.rows * strength)

    def _fit(self, effect: int, given: Variables) -> tuple[Floats, float]:
        """Return the coefficients of a regression, and the variance that it leaves."""
        if (*given, effect) not in self._fits:
            inputs = (self._WIDTH * np.array(given, int)[:, None] + np.arange(self._WIDTH)).ravel()
            output = self._covariance[self._WIDTH * effect]
            weights = np.linalg.solve(self._covariance[inputs[:, None], inputs], output[inputs])
            variance = output[self._WIDTH * effect] - weights @ output[inputs]
            self._fits[*given, effect] = weights, max(variance, 1e-6)
        return self._fits[*given, effect]

    def gain(self, effect: int, given: Variables, cause: int) -> float:
        without, including = self._fit(effect, given)[1], self._fit(effect, (*given, cause))[1]
        return math.log(without / including) / 2 - self._WIDTH / self.rows

    def ratios(self, effect: int, given: Variables, cause: int, urn: Floats, rows: int) -> Floats:
        """Return how much likelier each of the first rows' causes makes each effect [rows, urn]."""
        features = self._features(urn, [effect, *given, cause])
        values, others = features[:, 0], features[:, self._WIDTH : -self._WIDTH]
        weights, before = self._fit(effect, given)
        without = 3 + (values - others @ weights) ** 2 / before
        weights, variance = self._fit(effect, (*given, cause))
        shifts = features[:rows, -self._WIDTH :] @ weights[-self._WIDTH :]
        errors = values - others @ weights[: -self._WIDTH] - shifts[:, None]
        ratios = without / (3 + errors**2 / variance)
        return ratios * ratios * ratios * math.sqrt(before / variance)
