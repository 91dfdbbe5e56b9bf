"""One cell against another: the ratio of their medians, and how often it wins on the same SCM."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import Literal

import numpy as np

from metatransfer.analysis.cells.cells import SECONDS, CellResults
from metatransfer.analysis.stats.bootstrap import DRAWS, Ints, Units, align_draws
from metatransfer.analysis.stats.estimates import Estimate, format_number, share
from metatransfer.analysis.stats.sign_flips import score_pairs, variance_ratio
from metatransfer.analysis.stats.statistics import MEDIAN_LEVELS, means
from metatransfer.analysis.stats.survival import Floats, Times
from metatransfer.schema import Measure

MIN_SCMS = 6
"""A median needs this many SCMs to have a 95% interval."""


@dataclass(frozen=True)
class Bound(Estimate):
    """Stands for a median beyond its budget, or a ratio with one, which `value` only bounds."""

    side: Literal["over", "under"] = "over"

    def __str__(self) -> str:
        return f"{self.side} {format_number(self.value)}"


@dataclass(frozen=True)
class Comparison:
    """Compares a cell with a reference in one measure, pairing runs by their replicate number.

    The intervals count the noise of the SCMs, and that of the searches where they were repeated.
    """

    cell: CellResults
    reference: CellResults
    measure: Measure

    @cached_property
    def ratio(self) -> Estimate | None:
        """Return the cell's median over the reference's, or None unless every value is above 0."""
        ours, theirs = (_as_times(cell, self.measure) for cell in (self.cell, self.reference))
        if not (ours and theirs):
            return None
        return ratio_of_medians(ours, self.cell.units, theirs, self.reference.units)

    @cached_property
    def difference(self) -> Estimate | None:
        """Return the cell's mean minus the reference's, unless it is a time or a run has failed."""
        cells, name = (self.cell, self.reference), self.measure.name
        if self.measure.budget or not all(has_mean(cell, name) for cell in cells):
            return None
        draws = [means(cell.column(name), cell.units) for cell in cells]
        design = self.cell.units.design + self.reference.units.design
        return design.estimate(np.subtract(*align_draws(*draws)))

    @cached_property
    def win_probability(self) -> Estimate | None:
        """Return the chance that the cell does better on an SCM, if the measure has a direction."""
        if self.measure.better is None or not self.pairs:
            return None
        return win_probability(self.signs, self.units)

    @cached_property
    def signs(self) -> Floats:
        """Judge each pair: 1 if the cell does better, -1 if the reference does, and else 0.

        A run that converged beats one that ended wrong, and any that finished beats one that
        failed. Where censoring hides which of two runs is quicker, they tie.
        """
        if self.measure.budget:
            signs = judge_pairs(*(c.times(self.measure.name).select(r) for c, r in self._sides))
        else:
            first, second = self._values
            signs = ((first < second).astype(float) - (first > second)) * self.measure.sign
        we_failed, they_failed = (cell.failed[rows] for cell, rows in self._sides)
        return np.where(we_failed | they_failed, they_failed.astype(float) - we_failed, signs)

    @cached_property
    def scores(self) -> Floats:
        """Return the `signs`, weighed by the pairs' ratios, or else by their differences."""
        is_positive = (self._values[np.isfinite(self._values)] > 0).all()
        return score_pairs(self.signs, self._gaps(in_logs=bool(is_positive)))

    def lead_beyond_luck(self, side: float) -> float:
        """Return the mean lead of the cell (1) or the reference (-1), less a single search's luck.

        Without such a search it is 0. A run without a value trails by the largest gap.
        """
        luck = max(_luck_of_one_search(c, self.measure) for c in (self.cell, self.reference))
        if not (luck and self.pairs):
            return 0.0
        gaps = self._gaps(in_logs=bool(self.measure.budget))
        largest = gaps[np.isfinite(gaps)].max(initial=2 * luck)
        return float(side * np.mean(self.signs * np.fmin(gaps, largest))) - luck

    @cached_property
    def units(self) -> Units:
        """Return the units of the pairs, with the searches of the cell that has more."""
        cell, rows = max(self._sides, key=lambda side: side[0].units.design.searches)
        units = cell.units
        return Units(units.seed, units.cell, units.replicates[rows], units.searches[rows])

    @property
    def search_luck(self) -> tuple[float, int]:
        """Return the F statistic of the `scores` between searches, and its degrees of freedom."""
        tuned = [c.units.searches[rows] for c, rows in self._sides if c.units.design.searches > 1]
        return max((variance_ratio(self.scores, each) for each in tuned), default=(0.0, 0))

    @property
    def errors(self) -> dict[str, Floats]:
        """Return, for each way to be wrong, 1 where only the reference is, and -1 for the cell.

        These are a run that ends wrong, a false decision under a control that both have, and for
        `seconds` a worse headline. They are none if the measure itself scores the answer.
        """
        ours, theirs, errors = self.cell, self.reference, {}
        if can_err([ours, theirs], self.measure):
            errors["wrong"] = _judge_errors(ours, theirs, lambda cell: cell.erred("wrong"))
            for control in ours.task.controls:
                if control.name in ours.controls.keys() & theirs.controls.keys():
                    runs = ours.controls[control.name], theirs.controls[control.name]
                    errors[control.name] = _judge_errors(
                        *runs, methodcaller("decided_falsely", control)
                    )
        headline = ours.task.headline
        if self.measure.name == SECONDS.name and headline.better and not headline.budget:
            errors[headline.name] = Comparison(ours, theirs, headline).signs
        return errors

    @property
    def pairs(self) -> int:
        return len(self._pairs[0])

    @cached_property
    def shares_scms(self) -> bool:
        """Tell whether both runs of each pair saw the same SCM. If not, the pairs are arbitrary."""
        if not self.pairs or any("scm_id" not in cell.runs for cell in (self.cell, self.reference)):
            return False
        ours, theirs = (c.runs["scm_id"].iloc[r].reset_index(drop=True) for c, r in self._sides)
        return bool((ours == theirs)[ours.notna() & theirs.notna()].all())

    def _gaps(self, in_logs: bool) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            first, second = np.log(self._values) if in_logs else self._values
            return np.abs(first - second)

    @cached_property
    def _values(self) -> Floats:
        """Return the pairs' values. Both times of a pair are censored at the smaller budget."""
        name, sides = self.measure.name, self._sides
        values = np.array([cell.ranked(name)[rows] for cell, rows in sides])
        if not self.measure.budget:
            return values
        limits = np.fmin(*(cell.times(name).limits[rows] for cell, rows in sides))
        return np.where(values > limits, np.inf, values)

    @property
    def _sides(self) -> list[tuple[CellResults, Ints]]:
        return list(zip((self.cell, self.reference), self._pairs, strict=True))

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """Return the rows, in the cell and in the reference, of the replicates that both have."""
        ours, theirs = _shared_rows(self.cell, self.reference)
        name = self.measure.name
        values = self.cell.ranked(name)[ours], self.reference.ranked(name)[theirs]
        known = ~np.isnan(values).any(axis=0) | np.isinf(values).any(axis=0)
        return ours[known], theirs[known]


def compare(cell: CellResults, reference: CellResults, measure: str | None = None) -> Comparison:
    """Compare two cells in a measure that both have, by default the first one's headline."""
    return Comparison(cell, reference, cell.measure(measure) if measure else cell.task.headline)


def has_mean(cell: CellResults, measure: str) -> bool:
    """Tell whether a measure has values, and their mean would leave out no run without a result."""
    return bool(len(cell.values(measure))) and not cell.lost(measure).any()


def can_err(cells: Sequence[CellResults], measure: Measure) -> bool:
    """Tell whether a measure is a speed that errors can buy. One without a unit may be so."""
    is_speed = bool(measure.budget) or measure.unit in (SECONDS.unit, "")
    return is_speed and any(cell.task.decision or cell.outcomes["wrong"] for cell in cells)


def rank_cells(cells: Sequence[CellResults], measure: Measure) -> list[CellResults]:
    """Sort the cells that have a median or a share from the best to the worst."""
    scored = [(found.value, cell) for cell in cells if (found := cell.estimate(measure.name))]
    return [cell for _, cell in sorted(scored, key=lambda pair: measure.sign * pair[0])]


def yardstick_multiples(cells: Sequence[CellResults]) -> list[Estimate | None]:
    """Divide each cell's median by that of the quickest yardstick on the same problem, if any."""
    task = cells[0].task
    settings = task.yardstick.problem if task.yardstick else ()
    problems = {cell: tuple(map(cell.record.settings.get, settings)) for cell in cells}
    quickest: dict[object, CellResults] = {}
    for cell in rank_cells([cell for cell in cells if cell.is_yardstick], task.headline):
        quickest.setdefault(problems[cell], cell)
    references = (None if c.is_yardstick else quickest.get(problems[c]) for c in cells)
    return [compare(c, r).ratio if r else None for c, r in zip(cells, references, strict=True)]


def judge_pairs(ours: Times, theirs: Times) -> Floats:
    """Judge each pair of runs: 1 if ours is known to be quicker, -1 if theirs is, and else 0."""

    def beats(first: Times, second: Times) -> Floats:
        outlasted = second.censored & (first.values <= second.limits)
        never = second.failed & np.isfinite(first.values)
        return ((first.values < second.values) | outlasted | never).astype(float)

    return beats(ours, theirs) - beats(theirs, ours)


def win_probability(signs: Floats, units: Units) -> Estimate:
    """Estimate the share of wins (1) among losses (-1) and ties (0), where a tie is half a win.

    With single searches, the interval leaves out one half just when the exact sign test rejects.
    """
    untied = share(signs != 0)
    assert untied is not None
    won = share(signs[signs != 0] > 0) or Estimate(0.5, 0.0, 1.0)
    ends = [
        0.5 + untied_share * (won_share - 0.5)
        for untied_share in (untied.low, untied.high)
        for won_share in (won.low, won.high)
    ]
    if units.design.searches > 1:
        with_searches = units.design.estimate(means((signs + 1) / 2, units))
        ends += [max(0.0, with_searches.low), min(1.0, with_searches.high)]
    return Estimate(float(signs.mean() + 1) / 2, min(ends), max(ends))


def ratio_of_medians(
    ours: Times, our_units: Units, theirs: Times, their_units: Units
) -> Estimate | None:
    """Estimate our median over theirs. Return None if neither has one, or most runs of one fail."""
    medians = [times.median() for times in (ours, theirs)]
    most_fail = max(ours.failed.mean(), theirs.failed.mean()) > 0.5
    if most_fail or not any(medians):
        return None
    our_logs, our_open = _log_medians(ours, our_units)
    their_logs, their_open = _log_medians(theirs, their_units)
    design = our_units.design + their_units.design
    draws = np.subtract(*align_draws(our_logs, their_logs))
    ours_at_least, theirs_at_least = (
        median.value if median else float(times.limits.min())
        for median, times in zip(medians, (ours, theirs), strict=True)
    )
    value = ours_at_least / theirs_at_least
    with np.errstate(over="ignore"):
        factor = float(np.exp(design.margin(draws))) if design.scms >= MIN_SCMS else math.inf
    low = 0.0 if their_open or not medians[1] else value / factor
    high = math.inf if our_open or not medians[0] else value * factor
    if all(medians):
        return Estimate(value, low, high)
    return Bound(value, low, high, "under" if medians[0] else "over")


def _luck_of_one_search(cell: CellResults, measure: Measure) -> float:
    """Return by how much another search might change what a cell was tuned for, on its scale.

    A grid has the same trials each time, so only the noise of their scores can change its winner.
    """
    search = cell.record.search
    if not search or len(cell.selections) != 1:
        return 0.0
    if measure.name != cell.task.reported_as(search.objective):
        return 0.0
    [selection] = cell.selections.values()
    if search.sampler != "grid":
        return selection.spread
    values = cell.ranked(measure.name)[~cell.lost(measure.name)]
    noise = np.nanstd(np.log(values) if measure.budget else values) if len(values) else 0.0
    return min(selection.spread, 2 * float(noise) / math.sqrt(search.replicates))


def _judge_errors(
    ours: CellResults, theirs: CellResults, erred: Callable[[CellResults], np.ndarray]
) -> Floats:
    our_rows, their_rows = _shared_rows(ours, theirs)
    return erred(theirs)[their_rows].astype(float) - erred(ours)[our_rows]


def _shared_rows(first: CellResults, second: CellResults) -> tuple[Ints, Ints]:
    return np.intersect1d(first.units.replicates, second.units.replicates, return_indices=True)[1:]


def _log_medians(times: Times, units: Units) -> tuple[Floats, bool]:
    """Return the log of the median in each draw, and whether its interval passes the budget.

    A draw whose median lies beyond the budget gets the budget.
    """
    converged = np.isfinite(times.values)
    exits = np.where(converged, times.values, times.limits)
    grid = np.unique(exits)
    if len(grid) > len(MEDIAN_LEVELS):
        grid = np.unique(np.quantile(exits, MEDIAN_LEVELS, method="higher"))
    exits_at = grid.searchsorted(exits)[:, None] == np.arange(len(grid))
    totals = units.totals(np.hstack([exits_at, exits_at & converged[:, None]]))
    left, events = np.split(totals, 2, axis=1)
    at_risk = left[:, ::-1].cumsum(axis=1)[:, ::-1]
    is_past_half = np.cumprod(1 - events / at_risk, axis=1) <= 0.5 + 1e-9
    is_reached = is_past_half[:, -1]
    medians = np.where(is_reached, grid[is_past_half.argmax(axis=1)], grid[-1])
    return np.log(medians), bool(is_reached[: DRAWS + 1].mean() < 0.975)


def _as_times(cell: CellResults, measure: Measure) -> Times | None:
    """Return a time as it is, and any other measure as times that a failed run never reaches."""
    if measure.budget:
        return cell.times(measure.name) if cell.finished else None
    values = cell.ranked(measure.name)
    failed = np.isinf(values)
    if measure.kind == "bool" or failed.all() or not (values > 0).all():
        return None
    limits = np.minimum(values, values[~failed].max())
    return Times(np.where(failed, np.nan, values), limits, failed)
