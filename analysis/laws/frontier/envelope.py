"""The envelope of the runs follows the minima of their equal-cost curves.

Few runs cost exactly a budget, and the least of a few noisy losses is biased. So each curve is a
local regression through the runs near its budget and its minimum. That is of their residuals about
the sum law, which thereby only helps to interpolate. Sizes, costs and losses are logarithms here.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from metatransfer.analysis.laws.fitting.comparison import is_adequate
from metatransfer.analysis.laws.fitting.forms import Power, WithFloor, differentiate
from metatransfer.analysis.laws.fitting.models import Model, best_fit, squared_errors
from metatransfer.analysis.laws.fitting.noise import Noise
from metatransfer.analysis.laws.frontier.costs import CostLaw
from metatransfer.analysis.stats.survival import Floats

# These were chosen by hand, on `python -m benchmarks.frontier --first-seed 1000`.
_MAX_BUDGETS, _SAME_COST = 16, 0.1
_NEIGHBOURS, _LEAST_COST_WIDTH, _LEAST_SIZE_WIDTH = 8, 0.5, 1.5
_INSIDE, _LEAST_RANGE = 0.1, 1.0
"""A minimum is bracketed if it lies this share inside a range of sizes that is at least so wide."""
_STEPS, _LONGEST_STEP, _SETTLED = 30, 0.5, 1e-3
_CELLS_BY_DEGREE = {2: 12, 3: 20, 4: 30}
"""From this many cells on, a polynomial of that degree can show where the sum law is wrong."""
_SPARE_SIZES = 4
"""It leaves this many values of an axis to show the luck that the runs of one value share."""
_MISFIT = 0.01


@dataclass(frozen=True)
class Surface:
    """A surface gives the loss by size and cost, from the cells that the sum `law` is fitted to."""

    law: Model
    cost_law: CostLaw

    @cached_property
    def sizes(self) -> Floats:
        return self.law.form.points[:, 0]

    @cached_property
    def costs(self) -> Floats:
        return self.cost_law.cost(*self.law.form.points.T)

    @cached_property
    def losses(self) -> Floats:
        losses: Floats = self.law.residuals.saturated.centres[0]
        return losses

    @cached_property
    def law_fits(self) -> bool:
        return self.law.noise.gain_p(self._free_noise) >= _MISFIT and is_adequate(self.law)

    @cached_property
    def _free_noise(self) -> Noise:
        """Return the noise about the sum law plus a polynomial, which takes up the law's misfit."""
        points = self.law.form.points
        size, data = ((points - points.mean(axis=0)) / points.std(axis=0)).T
        degree = max((n for n, cells in _CELLS_BY_DEGREE.items() if len(size) >= cells), default=0)
        most = [len(set(axis.round(2))) - _SPARE_SIZES for axis in points.T]
        terms = [
            size**i * data**j
            for i, j in product(range(degree + 1), repeat=2)
            if 1 < i + j <= degree and (i * j or (i <= most[0] if i else j <= most[1]))
        ]
        derivatives = np.vstack([self.law.noise.derivatives, *terms])
        return self.law.residuals.noise(self.law.centres, derivatives)

    def margins(self, influence: Floats) -> Floats:
        """Return the 95% margins of statistics that the cells move by `influence` [n, cells]."""
        residuals, noise = self.law.residuals, self.law.noise if self.law_fits else self._free_noise
        return residuals.margins(noise, residuals.saturated.centres @ influence.T, influence)

    @cached_property
    def budgets(self) -> Floats:
        """Return rows of a cost and the least and the greatest size that was run around it.

        The costs are those of the design if it has only a few, and else evenly spaced.
        """
        costs, order = self.costs, self.costs.argsort()
        alike = np.split(order, 1 + np.flatnonzero(np.diff(costs[order]) > _SAME_COST))
        budgets = np.linspace(costs.min(), costs.max(), _MAX_BUDGETS)
        if len(alike) <= _MAX_BUDGETS and max(np.ptp(costs[x]) for x in alike) < 3 * _SAME_COST:
            budgets = np.array([costs[cells].mean() for cells in alike])
        rows = []
        for budget in budgets:
            gaps = np.where(abs(costs - budget) < 2 * _SAME_COST, 0, costs - budget)
            below, above = gaps <= 0, gaps >= 0
            shares = -gaps[below, None] / (gaps[above] - gaps[below, None]).clip(1e-300)
            between = (1 - shares) * self.sizes[below, None] + shares * self.sizes[above]
            rows.append((budget, between.min(), between.max()))
        table = np.array(rows)
        wide: Floats = table[table[:, 2] - table[:, 1] >= _LEAST_RANGE]
        return wide

    def regress(self, budgets: Floats, line: Floats) -> Floats:
        """Return how the cells move each budget's parabola, as [budgets, 3, cells].

        Its terms are the value, the slope and the curvature at the size that `line` gives.
        """
        along, across = self.costs - budgets[:, None], self.sizes - np.polyval(line, self.costs)
        reach = np.sort(abs(along))[:, _NEIGHBOURS - 1, None].clip(_LEAST_COST_WIDTH)
        width = max(_LEAST_SIZE_WIDTH, np.median(np.diff(np.unique(self.sizes))))
        x, t = np.broadcast_arrays(across, along / reach)
        roots = np.sqrt(self.law.residuals.information * np.exp(-(t**2 + (x / width) ** 2) / 2))
        terms = [x**0, x, x**2 / 2, t, t * x, t**2]
        if not self.law_fits and len(self.costs) >= _CELLS_BY_DEGREE[4]:
            terms += [x**3, t * x**2, x**4]  # Large residuals would bend a plain parabola.
        basis = np.stack(terms, axis=-1)
        return (np.linalg.pinv(basis * roots[..., None], 1e-6) * roots[:, None])[:, :3]

    def curves(self, budgets: Floats, line: Floats, offsets: Floats) -> Floats:
        """Return each budget's losses [budgets, n] at `offsets` from the size that `line` gives."""
        costs = budgets[:, None]
        sizes = np.polyval(line, costs) + offsets
        points = np.column_stack([sizes.ravel(), self.cost_law.data(sizes, costs).ravel()])
        of_law = self.law.form.logs(self.law.parameters, points).reshape(sizes.shape)
        value, slope, bend = (self.regress(budgets, line) @ (self.losses - self.law.centres)).T
        return of_law + value[:, None] + slope[:, None] * offsets + bend[:, None] * offsets**2 / 2

    def count_ends(self) -> list[int]:
        """Count the `budgets` whose curve is lowest at the smallest size, and at the largest."""
        costs, lows, highs = self.budgets.T
        line = np.polyfit(self.costs, self.sizes, 1)
        offsets = np.linspace(lows, highs, 11).T - np.polyval(line, costs)[:, None]
        places = self.curves(costs, line, offsets).argmin(axis=1)
        return [int((places == end).sum()) for end in (0, 10)]

    def slopes(self, budgets: Floats, line: Floats) -> tuple[Floats, Floats]:
        """Return the slope and the curvature of each budget's curve, where it crosses `line`."""
        left, middle, right = self.curves(budgets, line, np.array([-0.01, 0, 0.01])).T
        return (right - left) / 0.02, (right - 2 * middle + left) / 0.01**2


@dataclass(frozen=True)
class Envelope:
    """The best size lies on a `line` against the cost, fitted at the `budgets` that bracket it.

    Attributes:
        influence: [2, cells], how far each cell moves the line's slope and its intercept.
    """

    surface: Surface
    budgets: Floats
    line: Floats
    influence: Floats

    @classmethod
    def of(cls, surface: Surface) -> "Envelope | None":
        """Find the line along which the curves are flat, if two budgets have their minima there.

        Newton's method starts from the runs that beat all cheaper ones.
        """
        order = np.lexsort([surface.losses, surface.costs.round(1)])
        best = order[surface.losses[order] <= np.minimum.accumulate(surface.losses[order])]
        if np.ptp(surface.costs[best]) < _SAME_COST:
            return None
        line = np.polyfit(surface.costs[best], surface.sizes[best], 1)
        costs, lows, highs = surface.budgets.T
        used = np.ones(len(costs), bool)
        for step in range(_STEPS):
            is_inside = abs((np.polyval(line, costs) - lows) / (highs - lows) - 0.5) < 0.5 - _INSIDE
            if step > 2:  # Later a budget may only leave, so that the steps cannot cycle.
                used = is_inside & (used | (step < _STEPS / 3))
            if used.sum() < 2:
                return None
            budgets, basis = costs[used], np.vander(costs[used], 2)
            moves, (slopes, bends) = surface.regress(budgets, line), surface.slopes(budgets, line)
            weighted = basis.T / (moves[:, 1] ** 2 @ (1 / surface.law.residuals.information))
            # A curve that is not convex has no minimum to pull the line to.
            steepness = weighted * bends.clip(abs(bends).mean() / 100 + 1e-12) @ basis
            solver = -np.linalg.solve(steepness, weighted)
            shift = abs(basis @ solver @ slopes).max()
            line = line + solver @ slopes * _LONGEST_STEP / max(shift, _LONGEST_STEP)
            if step > 2 and shift < _SETTLED:
                [margin] = surface.margins(weighted[1:] @ moves[:, 2])
                is_minimum = weighted[1] @ bends > margin
                return cls(surface, budgets, line, solver @ moves[:, 1]) if is_minimum else None
        return None

    def estimate(self, costs: Floats, mix: Floats) -> tuple[Floats, Floats]:
        """Return the best size, data and loss [3, n] and their margins, at `costs` @ `mix`."""
        cost_law, basis = self.surface.cost_law, np.vander(costs, 2)
        sizes, moves = basis @ self.line, basis @ self.influence
        losses, loss_moves = self._losses(costs)
        values = np.array([sizes, cost_law.data(sizes, costs), losses]) @ mix
        influence = mix.T @ np.array([moves, -cost_law.trade(sizes)[:, None] * moves, loss_moves])
        return values, self.surface.margins(np.vstack(list(influence))).reshape(values.shape)

    def _losses(self, costs: Floats) -> tuple[Floats, Floats]:
        """Fit a power law with a floor through the minima, and return it with its influence."""
        surface, budgets = self.surface, self.budgets
        minima = surface.curves(budgets, self.line, np.zeros(1))[:, 0]
        moves = surface.regress(budgets, self.line)[:, 0]
        roots = (moves**2 @ (1 / surface.law.residuals.information)) ** -0.5
        form = (WithFloor if len(budgets) > 2 else Power)(budgets[:, None])
        starts = form.starts(minima, np.polyfit(budgets, minima, 1)[:1])
        fitted = best_fit(form, starts, squared_errors(minima, roots**2), 1.0)[0][None]
        [values], [derivatives] = differentiate(lambda p: form.logs(p, costs[:, None]), fitted)
        solver = np.linalg.pinv((form.linearise(fitted)[1][0] * roots).T, 1e-12) * roots
        if len(budgets) == 2:  # Two minima cannot show a floor, so they predict nothing.
            values[abs(costs - budgets.mean()) > np.ptp(budgets) / 2 + _SAME_COST] = np.nan
        return values, derivatives.T @ solver @ moves
