"""Least-squares regressions of one variable on others, computed from Gram matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats, Ints

Parents = frozenset[int]
_RIDGE = 1e-10
_ROWS_PER_COLUMN = 3
"""A regression on fewer rows fits its noise, and the BIC does not notice. It was chosen by hand."""


def flagged_nodes(flags: Flags) -> Parents:
    """Return the set of the variables whose entry in `flags` [d] is true."""
    return Parents(np.flatnonzero(flags).tolist())


def solve_ridge(gram: Floats, cross: Floats, ridge: float) -> Floats:
    """Return the coefficients of a ridge regression, from the products X'X and X'y."""
    return np.linalg.solve(gram + ridge * np.eye(gram.shape[-1]), cross)


class Neighbourhood(NamedTuple):
    """This holds a parent set's score, and the `gains` [d] of adding or dropping each variable."""

    score: float
    gains: Floats


@dataclass(frozen=True)
class Moments:
    """This summarises some rows by their number, and their columns' sums and sums of products."""

    rows: int
    sums: Floats
    products: Floats

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        """Summarise `values` [rows, variables, width]."""
        columns = values.reshape(len(values), values.shape[1] * values.shape[2])
        return cls(len(columns), columns.sum(axis=0), columns.T @ columns)

    def subtract(self, part: "Moments") -> "Moments":
        return Moments(self.rows - part.rows, self.sums - part.sums, self.products - part.products)

    def select(self, columns: Ints) -> "Moments":
        return Moments(self.rows, self.sums[columns], self.products[np.ix_(columns, columns)])

    @cached_property
    def covariances(self) -> Floats:
        means = self.sums / self.rows
        return self.products / self.rows - np.outer(means, means) + _RIDGE * np.eye(len(means))


class Regression:
    """This scores one variable's regressions on any parents by a multiple of the BIC."""

    def __init__(
        self, used: Flags, child: int, responses: int, moments: Moments, penalty: float
    ) -> None:
        """`used` and `responses` are as in `Features`, for the variables that `moments` has."""
        self._covariances = moments.covariances
        self._columns: Ints = np.arange(used.size).reshape(used.shape)
        self._blocks = self._covariances[self._columns[:, :, None], self._columns[:, None, :]]
        self._response = self._columns[child, :responses]
        self._child, self._rows = child, moments.rows
        self._widths = used.sum(axis=1)
        self._costs = penalty * np.log(self._rows) / 2 * self._widths * len(self._response)

    def neighbourhood(self, parents: Parents) -> Neighbourhood:
        members = sorted(parents)
        size, width = self._columns.shape
        inputs, response = self._columns[members].ravel(), self._response
        cross = self._covariances[inputs]
        root_inverse = np.linalg.inv(np.linalg.cholesky(cross[:, inputs]))
        explained = root_inverse @ cross
        with_response = self._covariances[response] - explained[:, response].T @ explained
        residual = with_response[:, response]

        by_variable = explained.reshape(len(inputs), size, width).transpose(1, 0, 2)
        blocks = self._blocks - by_variable.transpose(0, 2, 1) @ by_variable
        slopes = with_response.T.reshape(size, width, len(response))
        # For a parent, the same formula on the inverse gives what dropping it would lose.
        inverse = root_inverse.reshape(len(inputs), len(members), width).transpose(1, 0, 2)
        blocks[members] = -inverse.transpose(0, 2, 1) @ inverse
        slopes[members] = inverse.transpose(0, 2, 1) @ explained[:, response]
        blocks[self._child], slopes[self._child] = np.eye(width), 0
        changed = residual - slopes.transpose(0, 2, 1) @ np.linalg.solve(blocks, slopes)

        log_variance = np.linalg.slogdet(residual)[1]
        gains = self._rows / 2 * (log_variance - np.linalg.slogdet(changed)[1]) - self._costs
        no_room = self._widths + self._widths[members].sum() > self._rows / _ROWS_PER_COLUMN
        no_room[members] = False
        gains[members] += 2 * self._costs[members]
        gains[no_room] = -np.inf
        gains[self._child] = -np.inf
        return Neighbourhood(-self._rows / 2 * log_variance - self._costs[members].sum(), gains)
