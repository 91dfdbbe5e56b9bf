"""Sums, means and products over the rows of each environment."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from metatransfer.tasks.core.backend import Floats, Ints
from metatransfer.tasks.core.graph_data import Data


class EnvironmentRows:
    """This groups a table's rows by environment, for statistics within each.

    Attributes:
        rows: The index that puts a column of the data in the order which the methods expect.
        of_rows: The environment of each row, in that order.
        sizes: The number of rows in each environment.
        counts: The effective number of rows in each environment, which stays below `max_count`.
        weights: The effective weight of one row in each environment.
    """

    def __init__(self, data: Data, max_count: float = np.inf, *, sort: bool = False) -> None:
        """Keep the data's order of rows, or `sort` them so that `moments` need not copy them."""
        self.sizes = np.bincount(data.environment, minlength=len(data.targets))
        by_size = np.lexsort([data.environment, self.sizes[data.environment]])
        self.rows: Ints | slice = by_size if sort else slice(None)
        self._by_size: Ints | slice = slice(None) if sort else by_size
        self.of_rows = data.environment[self.rows]
        self.weights = 1 / (1 + np.maximum(self.sizes - 1, 0) / max_count)
        self.counts = self.weights * self.sizes
        distinct_sizes = np.unique(self.sizes[self.sizes > 0])
        self._groups = [np.flatnonzero(self.sizes == size) for size in distinct_sizes]
        shares, rows = 1 / self.sizes[self.of_rows], np.arange(len(by_size))
        self._averaging = csr_array((shares, (self.of_rows, rows)), (len(self), len(rows)))

    def __len__(self) -> int:
        return len(self.sizes)

    def sums(self, column: Floats) -> Floats:
        return np.bincount(self.of_rows, column, len(self)).astype(float)

    def means(self, values: Floats) -> Floats:
        """Return each environment's means of `values` [rows, ...], or 0 if it has no rows."""
        return self._averaging @ values

    def variances(self, values: Floats) -> Floats:
        return self.means((values - self.means(values)[self.of_rows]) ** 2)

    def moments(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return the means of `columns` [columns, rows], and weighted products around them."""
        means = np.zeros((len(self), len(columns)))
        products = np.zeros((len(self), len(columns), len(columns)))
        for members, block in self._blocks(columns):
            means[members] = block.mean(axis=2)
            centred = block - means[members][:, :, None]
            products[members] = centred @ centred.mT
        return means, products * self.weights[:, None, None]

    def combine(self, columns: Floats, coefficients: Floats) -> Floats:
        """Sum `columns` [columns, rows], with each environment's own row of `coefficients`."""
        parts = [coefficients[members, None] @ block for members, block in self._blocks(columns)]
        combined = np.empty(len(self.of_rows))
        combined[self._by_size] = np.concatenate([part.ravel() for part in parts])
        return combined

    def _blocks(self, columns: Floats) -> Iterator[tuple[Ints, Floats]]:
        """Yield the environments of each size, and their values [environments, columns, rows].

        One product of matrices then serves all the environments of a size.
        """
        start, columns = 0, columns[:, self._by_size]
        for members in self._groups:
            stop = start + self.sizes[members].sum()
            block = columns[:, start:stop].reshape(len(columns), len(members), -1)
            yield members, block.swapaxes(0, 1)
            start = stop
