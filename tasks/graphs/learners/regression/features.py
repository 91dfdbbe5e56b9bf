"""The columns that stand for each variable in a regression."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.tasks.core.backend import Flags, Floats
from metatransfer.tasks.core.graph_data import Data


@dataclass(frozen=True)
class Features:
    """These standardised columns stand for the variables. A constant one has a column of zeros.

    Attributes:
        values: [rows, d, width]. A variable that needs fewer columns is padded with zeros.
        used: [d, width]. An entry is False in the padding.
        responses: The number of each variable's first columns that a regression predicts.
    """

    values: Floats
    used: Flags
    responses: Sequence[int]

    def inputs(self, variables: Collection[int]) -> Floats:
        """Return the variables' columns [rows, columns], in ascending order and without padding."""
        chosen = sorted(variables)
        return self.values[:, chosen][:, self.used[chosen]]

    def response(self, variable: int) -> Floats:
        return self.values[:, variable, : self.responses[variable]]


def piecewise_linear(data: Data, pieces: int) -> Features:
    """Encode a category as indicators, all but one, and a number with hinges at even quantiles."""
    blocks = [
        _indicators(column) if states else _hinges(column, pieces)
        for column, states in zip(data.values.T, data.states, strict=True)
    ]
    widths = np.array([block.shape[1] for block in blocks])
    values = np.zeros((len(data.values), len(blocks), widths.max()))
    for variable, block in enumerate(blocks):
        centred = block - block.mean(axis=0)
        if np.ptp(block, axis=0).all():
            values[:, variable, : widths[variable]] = centred / centred.std(axis=0)
    used = np.arange(widths.max()) < widths[:, None]
    return Features(values, used, np.where(data.states > 0, widths, 1).tolist())


def _indicators(column: Floats) -> Floats:
    seen = np.unique(column)
    return (column[:, None] == seen[: max(1, len(seen) - 1)]).astype(float)


def _hinges(column: Floats, pieces: int) -> Floats:
    knots = np.unique(np.quantile(column, np.arange(1, pieces) / pieces, method="lower"))
    knots = knots[(column.min() < knots) & (knots < column.max())]
    return np.column_stack([column, np.maximum(column[:, None] - knots, 0)]).astype(float)
