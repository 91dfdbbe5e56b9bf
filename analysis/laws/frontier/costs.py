"""A run's cost follows from its size and its data, and a budget leaves each size so much data."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.optimize import nnls

from metatransfer.analysis.stats.survival import Floats

_POWERS = np.linspace(0, 2, 13)
_ROUNDING = 0.02
"""Costs within this of a multiple of size × data are taken for that, after rounding."""


@dataclass(frozen=True)
class CostLaw:
    """The cost is overhead + data^q · (a size^p + b size^r). Its methods work in logarithms.

    That covers 6 × size × data, FLOPs with attention, and seconds with a time to start. The
    overhead buys nothing, so the cost that the methods take and give is without it.

    Attributes:
        miss: The root mean square by which the runs' logarithms lie off it.
    """

    factors: Floats
    powers: Floats
    data_power: float = 1.0
    overhead: float = 0.0
    miss: float = 0.0

    @classmethod
    def of(cls, sizes: Floats, costs: Floats) -> "CostLaw":
        """Fit the simplest law that gives the `costs` of runs at `sizes` [runs, 2]."""
        (size, data), logs = np.log(sizes).T, np.log(costs)
        multiples = logs - size - data
        if abs(multiples - multiples.mean()).max() < _ROUNDING:
            return cls(np.exp(multiples.mean(keepdims=True)), np.ones(1))
        basis = np.column_stack([np.ones(len(logs)), size, data])
        level, power, data_power = line = np.linalg.lstsq(basis, logs)[0]
        miss = float(np.std(logs - basis @ line))
        plain = cls(np.exp([level]), np.array([power]), data_power, 0, miss)

        def of_powers(powers: Floats) -> CostLaw:
            terms = np.column_stack([0 * data, np.outer(size, powers) + data[:, None]])
            terms = np.exp(terms - logs[:, None])
            factors = nnls(terms / terms.max(axis=0), np.ones(len(logs)))[0] / terms.max(axis=0)
            return cls(factors[1:], powers, 1.0, factors[0], float(np.std(np.log(terms @ factors))))

        sums = (of_powers(np.array(pair)) for pair in combinations(_POWERS, 2))
        best = min(sums, key=lambda law: law.miss)
        return best if best.factors.any() and best.miss < plain.miss / 1.5 else plain

    @property
    def is_proportional(self) -> bool:
        return self.powers.tolist() == [1] and self.data_power == 1

    def cost(self, size: Floats, data: Floats) -> Floats:
        cost: Floats = self.data_power * data + np.log(self._terms(size).sum(axis=-1))
        return cost

    def data(self, size: Floats, cost: Floats) -> Floats:
        """Return the data that a `cost` buys at a `size`."""
        return (cost - self.cost(size, 0 * size)) / self.data_power

    def total(self, cost: Floats) -> Floats:
        """Return the whole cost with its overhead, and not as a logarithm."""
        return np.exp(cost) + self.overhead

    def trade(self, size: Floats) -> Floats:
        """Return how fast the data must fall as the size grows, if the cost is to stay."""
        terms = self._terms(size)
        return terms @ self.powers / terms.sum(axis=-1) / self.data_power

    def _terms(self, size: Floats) -> Floats:
        return self.factors * np.exp(size[..., None] * self.powers)
