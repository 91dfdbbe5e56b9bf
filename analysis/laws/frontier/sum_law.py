"""The sum law E + A / size^α + B / data^β has one best size at each cost."""

from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.laws.fitting.forms import Sum
from metatransfer.analysis.laws.fitting.models import Model, best_fit
from metatransfer.analysis.laws.fitting.single_runs import MAX_CELLS
from metatransfer.analysis.laws.frontier.costs import CostLaw
from metatransfer.analysis.stats.bootstrap import Ints
from metatransfer.analysis.stats.survival import Floats

_FARTHEST, _HALVINGS = 40.0, 56
_CAUCHY, _FAR_OFF = 0.1, 10


def find_diverged(sizes: Floats, losses: Floats) -> np.ndarray:
    """Flag the runs with over twice the loss of a robust sum law, if the others lie close to it."""
    if len(losses) > MAX_CELLS or losses.min() <= 0:
        return np.zeros(len(losses), bool)
    form, logs = Sum(np.log(sizes)), np.log(losses)

    def cauchy(centres: Floats, fits: Ints) -> tuple[Floats, Floats, Floats]:
        weights = 1 / (1 + ((centres - logs) / _CAUCHY) ** 2)
        return -(_CAUCHY**2) * np.log(weights).sum(axis=1), weights * (centres - logs), weights

    excess = logs - form.logs(best_fit(form, form.starts(logs, np.full(2, -0.1)), cauchy, 1.0)[0])
    return np.asarray(excess > max(np.log(2), _FAR_OFF * np.median(abs(excess))))


@dataclass(frozen=True)
class SumLaw:
    """Holds the fitted sum and the law of the cost. Sizes, costs and losses are logarithms."""

    model: Model
    cost_law: CostLaw

    def estimate(self, costs: Floats, mix: Floats) -> tuple[Floats, Floats]:
        """Return the best size, data and loss, and the loss above its floor, at `costs` @ `mix`.

        They are [4, n], and their 95% margins follow.
        """
        values, _, highs = self.model.intervals(
            lambda fits: (self._best(fits, costs) @ mix).reshape(*fits.shape[:-1], -1)
        )
        return values.reshape(4, -1), (highs - values).reshape(4, -1)

    def _best(self, fits: Floats, costs: Floats) -> Floats:
        """Find by bisection where a larger size gains what its fewer data lose."""
        level, second, floor, size_slope, data_slope = np.moveaxis(fits, -1, 0)[..., None]
        middle = self.model.form.middle
        sizes = np.full((*fits.shape[:-1], len(costs)), middle[0])
        for step in _FARTHEST * 0.5 ** np.arange(1, _HALVINGS):
            data = self.cost_law.data(sizes, costs)
            of_size = size_slope * (sizes - middle[0])
            of_data = second + data_slope * (data - middle[1])
            balance = np.log(data_slope / size_slope * self.cost_law.trade(sizes))
            sizes = sizes + step * np.sign(of_size - of_data - balance)
        reducible = np.logaddexp(of_size, of_data)
        losses = level + np.logaddexp(reducible, floor), level + reducible
        return np.stack([sizes, data, *losses], axis=-2)
