"""A frontier joins what the envelope and the sum law say of one group of runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting.forms import Sum
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.fitting.scale import UNBOUNDED, Scale
from metatransfer.analysis.laws.fitting.screening import describe_sizes
from metatransfer.analysis.laws.fitting.table_laws import Runs, table_law
from metatransfer.analysis.laws.fitting.verdict import Verdict
from metatransfer.analysis.laws.frontier.columns import Columns
from metatransfer.analysis.laws.frontier.costs import CostLaw
from metatransfer.analysis.laws.frontier.envelope import Envelope, Surface
from metatransfer.analysis.laws.frontier.sum_law import SumLaw, find_diverged
from metatransfer.analysis.stats.estimates import Estimate, format_number, from_ends, rough_percent
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError

BOTH, ENVELOPE, SUM_LAW = "", "envelope", "sum"
Estimates = dict[str, dict[str, Estimate]]
"""These are estimates by quantity, and then by method. `BOTH` has the one to quote."""
# These thresholds were chosen by hand. `benchmarks/frontier.py` checks them.
_MIN_SIZES, _MIN_CELLS = 3, 8
WIDE_EXPONENT, _WIDEST_EXPONENT = 0.8, 2.0
"""The exponent lies between 0 and 1, so a method with a wide interval is only the last resort."""
_SAME_SIZE = 0.1
"""Best sizes whose logarithms are within this agree, however precise they are."""
_MOST_COST_MISS, _LEAST_COST_POWER = 0.3, 0.05
_DIVERGED = "Runs with over twice the loss that the others imply are left out, at {}."


@dataclass(frozen=True)
class Loss:
    """A loss is the positive amount that falls as a measure gets better, up to its bounds."""

    measure: str
    is_score: bool = False
    low: float = 0.0
    high: float = math.inf

    @property
    def name(self) -> str:
        if not self.is_score:
            return f"{self.measure} − {format_number(self.low)}" if self.low else self.measure
        return f"{self.high:g} − {self.measure}" if self.high < math.inf else f"1 / {self.measure}"

    def of(self, values: Floats) -> Floats:
        if not self.is_score:
            return values - self.low
        return self.high - values if self.high < math.inf else 1 / values

    def values(self, logs: Floats) -> Floats:
        """Return the values of the measure whose losses have these logarithms."""
        values = self.of(np.exp(logs)) if self.is_score else np.exp(logs) + self.low
        return values.clip(self.low, self.high)


@dataclass(frozen=True)
class Frontier:
    """A frontier has the methods that the runs determine, or else the `refusal` that says why not.

    Attributes:
        series: The group of runs, whose axes are the size and the data.
    """

    columns: Columns
    series: Series
    loss: Loss
    caveats: Sequence[str] = ()
    refusal: str | None = None
    surface: Surface | None = None
    envelope: Envelope | None = None
    sum_law: SumLaw | None = None

    @property
    def budgets(self) -> Floats:
        """Return the costs that the exponents are taken over."""
        assert self.surface
        return self.surface.cost_law.total(self._log_budgets)

    @property
    def _log_budgets(self) -> Floats:
        """Return the logarithms of the `budgets` without any overhead."""
        assert self.surface
        if self.envelope:
            return self.envelope.budgets
        costs, middle = self.surface.budgets[:, 0], np.quantile(self.surface.costs, [0.25, 0.75])
        return costs if len(costs) > 1 else middle + np.array([-0.5, 0.5])

    @cached_property
    def disputed_budget(self) -> float | None:
        """Return an end of the `budgets` where the sum law's best size is not the envelope's."""
        if not (self.envelope and self.sum_law):
            return None
        ends = self._log_budgets[[0, -1]], np.eye(2)
        (sizes, margins), (of_law, _) = self.envelope.estimate(*ends), self.sum_law.estimate(*ends)
        excess = abs(sizes[0] - of_law[0]) / margins[0].clip(_SAME_SIZE)
        return float(self.budgets[-excess.argmax()]) if excess.max() > 1 else None

    @property
    def agree(self) -> bool | None:
        return not self.disputed_budget if self.envelope and self.sum_law else None

    @property
    def law_fits(self) -> bool:
        return self.surface is not None and self.surface.law_fits

    @cached_property
    def exponents(self) -> Estimates:
        """Return each quantity's slope against the cost, between the ends of the `budgets`."""
        ends = self._log_budgets[[0, -1]]
        names = self.columns.size, self.columns.data, self.loss.name
        [by_method] = self._estimate(ends, np.array([[-1], [1]]) / np.ptp(np.log(self.budgets)))
        return {
            name: {method: Estimate(*numbers.tolist()) for method, numbers in each.items()}
            for name, each in zip([*names, f"{names[2]} above its floor"], by_method, strict=True)
            if each
        }

    def at(self, budgets: Floats) -> list[Estimates]:
        """Return the best size, data and value of the measure at each of some costs."""
        names = self.columns.size, self.columns.data, self.columns.measure
        assert self.surface
        if budgets.min() <= (overhead := self.surface.cost_law.overhead):
            raise InputError(
                f"A budget of {budgets.min():g} buys nothing: a run costs {overhead:.3g} to start."
            )
        rows: list[Estimates] = []
        for by_method in self._estimate(np.log(budgets - overhead)):
            rows.append({name: {} for name in names})
            for name, each in zip(names, by_method, strict=False):
                for method, logs in each.items():
                    with np.errstate(over="ignore", divide="ignore"):
                        value, *ends = (self.loss.values if name == names[2] else np.exp)(logs)
                    make = Estimate if name == names[2] else from_ends
                    rows[-1][name][method] = make(float(value), float(min(ends)), float(max(ends)))
        return rows

    def _estimate(
        self, costs: Floats, slope: Floats | None = None
    ) -> list[list[dict[str, Floats]]]:
        """Return a logarithm and its ends, by cost or for one `slope`, by quantity and by method.

        The sum law's are quoted if nothing speaks against it. Else the interval spans both.
        """
        mix = np.eye(len(costs)) if slope is None else slope
        found: list[list[dict[str, Floats]]] = [[{} for _ in range(4)] for _ in mix.T]
        for name, method in ((ENVELOPE, self.envelope), (SUM_LAW, self.sum_law)):
            values, margins = method.estimate(costs, mix) if method else np.empty((2, 0, 0))
            if slope is None:  # A loss is linear in its floor, whose doubt dominates far out.
                margins[2:] = np.log1p(margins[2:])
            for quantity, column in np.argwhere(np.isfinite(values)):
                ends = values[quantity, column] + margins[quantity, column] * np.array([0, -1, 1])
                found[column][quantity][name] = ends
        is_trusted = self.agree is not False and self.law_fits
        for each in (each for row in found for each in row):
            if is_trusted and SUM_LAW in each:
                each[BOTH] = each[SUM_LAW]
            elif ENVELOPE in each:
                value = each[SUM_LAW if self.agree else ENVELOPE][0]
                each[BOTH] = np.array([value, np.min([*each.values()]), np.max([*each.values()])])
        return found


def frontier_of(
    frontier: Frontier, runs: Runs, request: Request, overruled: Verdict | None = None
) -> Frontier:
    """Give a `frontier` that so far only names its group the methods that its runs determine."""
    columns, measure = frontier.columns, frontier.columns.measure
    assert runs.costs is not None
    if refusal := overruled.reason if overruled else _too_few(columns, runs):
        return replace(frontier, refusal=refusal)
    scale = Scale.of(measure, runs.values, runs.sizes, request.bounds)
    loss = replace(frontier.loss, low=scale.low, high=scale.high)
    if (loss.high if loss.is_score else -loss.low) == math.inf and runs.values.min() <= 0:
        return replace(frontier, refusal=f"'{measure}' is not above 0, so it needs --bounds")
    cost_law = CostLaw.of(runs.sizes, runs.costs)
    trades = cost_law.trade(np.log(runs.sizes[:, 0])) * cost_law.data_power
    subject = f"'{columns.cost}' {{}} '{columns.size}' and '{columns.data}'"
    if cost_law.miss > _MOST_COST_MISS:
        return replace(frontier, refusal=subject.format("does not follow from"))
    if min(trades.max(), cost_law.data_power) < _LEAST_COST_POWER:
        return replace(frontier, refusal=subject.format("does not grow with both"))

    losses = replace(runs, values=loss.of(runs.values))
    if not runs.through_means and (far := find_diverged(runs.sizes, losses.values)).any():
        where = first_few(describe_sizes(frontier.series.axes, each) for each in runs.sizes[far])
        caveats = [*frontier.caveats, _DIVERGED.format(where)]
        return frontier_of(replace(frontier, caveats=caveats), runs.select(~far), request)
    law = table_law(loss.name, frontier.series, losses, Request(None, request.statistic, UNBOUNDED))
    caveats = [*columns.notes, *frontier.caveats, *law.caveats]
    if loss.name != measure:
        caveats.append(f"The laws are of {loss.name}, which falls. --bounds changes that.")
    if not cost_law.is_proportional:
        caveats.append(
            f"'{columns.cost}' is not proportional to {columns.size} × {columns.data}, so a law "
            f"was fitted to it. The runs lie {rough_percent(round(cost_law.miss, 3))} off that, "
            "which the intervals leave out."
        )
    frontier = replace(frontier, loss=loss, caveats=caveats)
    if not law.fit or law.fit.coefficients is None:
        return replace(frontier, refusal=law.verdict.reason)
    surface = Surface(law.fit.model(Sum(law.fit.points)), cost_law)
    return _keep_determined(replace(frontier, surface=surface), surface)


def _too_few(columns: Columns, runs: Runs) -> str | None:
    if runs.censored.any():
        return f"some runs are censored, so their '{columns.measure}' is not known"
    axes = {columns.size: runs.sizes[:, 0], columns.data: runs.sizes[:, 1]}
    for name, values in axes.items():
        if (count := len(set(np.log(values).round(2)))) < _MIN_SIZES:
            return f"a frontier needs {_MIN_SIZES} values of '{name}', and the runs have {count}"
    if (count := len(np.unique(runs.sizes, axis=0))) < _MIN_CELLS:
        return f"a frontier needs {_MIN_CELLS} pairs of a size and data, and the runs have {count}"
    points = np.log(runs.sizes)
    if np.linalg.svdvals(points - points.mean(axis=0))[1] < 0.1 * math.sqrt(len(points)):
        return f"'{columns.size}' and '{columns.data}' do not vary apart"
    return None


def _keep_determined(frontier: Frontier, surface: Surface) -> Frontier:
    """Add each method whose exponent has an interval that says something."""
    envelope, sum_law = Envelope.of(surface), SumLaw(surface.law, surface.cost_law)
    ends, slope = np.quantile(surface.costs, [0, 1]), np.array([[-1], [1]])

    def width(method: Envelope | SumLaw) -> float:
        return float(2 * method.estimate(ends, slope / np.ptp(ends))[1][0, 0])

    law_width = width(sum_law) if surface.law.parameters[-2:].max() < 0 else math.inf
    if envelope and width(envelope) < WIDE_EXPONENT:
        kept = sum_law if law_width < WIDE_EXPONENT else None
        return replace(frontier, envelope=envelope, sum_law=kept)
    if surface.law_fits and law_width < _WIDEST_EXPONENT:
        return replace(frontier, sum_law=sum_law)
    why = "is too uncertain" if surface.law_fits else "does not fit"
    return replace(frontier, refusal=f"the sum law {why}, and {explain_no_envelope(surface)}")


def explain_no_envelope(surface: Surface) -> str:
    """Say that the curves lack minima, and on which side of the sizes they may lie."""
    text = "too few budgets have a clear best size between those that were run"
    budgets, (low, high) = len(surface.budgets), surface.count_ends()
    if 2 * max(low, high) >= budgets > 0:
        end, further = ("smallest", "smaller") if low > high else ("largest", "larger")
        text += f". The {end} wins at {max(low, high)} of {budgets}, so try {further} sizes"
    return text
