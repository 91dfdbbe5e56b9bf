"""A law joins the fit of a measure or a tuned setting with its verdict and its caveats."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np

from metatransfer.analysis.cells.caveats import failures, first_few
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.series import Series, axis_positions
from metatransfer.analysis.laws.fitting.fit import Fit
from metatransfer.analysis.laws.fitting.forms import BROKEN, POWER, SUM, WITH_FLOOR
from metatransfer.analysis.laws.fitting.models import Parameters, parameters_of
from metatransfer.analysis.laws.fitting.noise import Origin
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.fitting.scale import SATURATED, UNBOUNDED, Scale
from metatransfer.analysis.laws.fitting.screening import Screening, describe_sizes, list_sizes
from metatransfer.analysis.laws.fitting.single_runs import of_single_runs
from metatransfer.analysis.laws.fitting.statistic import summarise
from metatransfer.analysis.laws.fitting.verdict import (
    FEW_RUNS,
    FEW_SIZES,
    LAWS,
    UNSUPPORTED,
    Verdict,
    verdict_of,
)
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.results.search_records import Range
from metatransfer.analysis.stats import log_moments
from metatransfer.analysis.stats.estimates import WIDEST_RATIO, Estimate, format_number
from metatransfer.analysis.stats.log_moments import LogMoments
from metatransfer.analysis.stats.statistics import GEOMETRIC_MEAN, MEAN
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import Measure, Value

BEST = "best_"
"""A law of a searched setting has this prefix before the setting's name as its measure."""
AT_FLOOR = "these cells measure the optimiser's floor"
NOT_FINAL = "the runs are interim"
ON_EDGE = "the search's range is too narrow"
ONE_SEARCH = "With one search a cell, its luck shows only in the scatter between sizes."
INTERIM_RUNS = (
    "These runs are interim: they are of the leaders of unfinished searches, whose winners may do "
    "far better. Run the study again to go on."
)
_SEARCHES = "searches"
_CURVE_POINTS = 40
_ROUNDING = 1e-6


@dataclass(frozen=True)
class LawCurve:
    """Figures draw a law's values, with the ends of their 95% band unless that says nothing."""

    sizes: Floats
    values: Floats
    band: tuple[Floats, Floats] | None


@dataclass(frozen=True)
class Law:
    """A law says how a measure changes over a series, and how far that can be trusted.

    Attributes:
        measure: A column of `runs`, or `best_` and the name of a searched setting.
        fitted: The cells that went into the fit.
        overruled: A verdict that replaces the fit's own.
        by_threshold: The exponent under other thresholds of convergence.
        table_outcomes: The number of runs with each outcome, for a table, which has no cells.
        statistic: What the law is of, among the runs at one size. None if each run stands alone.
        drawn_at: The size on the second axis at which its `curve` runs.
        settings: The laws of the best settings, for a table whose sizes keep only their best runs.
        winners: For such a table, the settings that won at each size.
    """

    measure: str
    series: Series
    fitted: Sequence[CellResults] = ()
    fit: Fit | None = None
    overruled: Verdict | None = None
    caveats: Sequence[str] = ()
    by_threshold: dict[float, Estimate | None] = field(default_factory=dict)
    table_outcomes: Mapping[str, int] | None = None
    statistic: str | None = None
    drawn_at: float | None = None
    settings: Sequence["Law"] = ()
    winners: Mapping[tuple[float, ...], Mapping[str, Value]] = field(default_factory=dict)

    @property
    def axis(self) -> str:
        return self.series.axes[0]

    @property
    def is_of_optima(self) -> bool:
        """Tell whether it has been fitted through the best values of a setting."""
        return self.fit is not None and self.fit.units == _SEARCHES

    @property
    def is_interim(self) -> bool:
        return any(cell.is_interim for cell in self.series.cells)

    @property
    def exponent(self) -> Estimate | None:
        return self.fit.exponent if self.fit else None

    @cached_property
    def verdict(self) -> Verdict:
        if self.overruled:
            return self.overruled
        if self.is_interim:
            return Verdict(NOT_FINAL, "no law is judged until the searches have ended")
        if self.fit is None:
            return Verdict(FEW_SIZES, "fewer than two sizes have finished")
        return verdict_of(self.fit)

    @property
    def form(self) -> str | None:
        """Return the form that was asked for, or else the one that holds."""
        return (self.fit and self.fit.wanted) or self.verdict.form

    @cached_property
    def parameters(self) -> Parameters | None:
        """Return the parameters of `form`, where that is more than a single power."""
        model = self.fit.models.get(self.form or "") if self.fit else None
        return parameters_of(model) if model else None

    @property
    def size_range(self) -> tuple[float, float] | None:
        """Return the least and the greatest size at which enough runs were observed."""
        sizes = self.fit.sizes[self.fit.informative] if self.fit else ()
        return (float(min(sizes)), float(max(sizes))) if len(sizes) else None

    @property
    def statement(self) -> str:
        """State the form that holds, with its range and parameters, or else the verdict."""
        if self.verdict.form is None or self.size_range is None:
            return self.verdict.text
        low, high = map(format_number, self.size_range)
        holds = f"{self.verdict.text} from {self.axis} = {low} to {high}"
        if self.fit and self.fit.others is not None:
            others = self.fit.others[self.fit.informative]
            low, high = (format_number(float(end)) for end in (others.min(), others.max()))
            joining = "at each size of" if self.fit.knots else "and"
            holds += f" {joining} {self.series.axes[1]} = {low} to {high}"
        if self.fit and self.fit.scale.has_odds:
            holds += " for the odds"
        return f"{holds}, {self._details(self.verdict.form)}"

    @property
    def description(self) -> str | None:
        """State `form` and its parameters even if it does not hold. None if it cannot be fitted."""
        is_fitted = self.exponent if self.form == POWER else self.parameters
        return f"{LAWS[self.form]}, {self._details(self.form)}" if self.form and is_fitted else None

    @property
    def slope_sentence(self) -> str:
        """Give the slope of a line through the cells, for when no law holds."""
        odds = " of the odds" if self.fit and self.fit.scale.has_odds else ""
        return f"A line through the logarithms{odds} has slope {self.exponent}."

    @property
    def formula(self) -> str | None:
        """Write the single power law over all of its axes, whether or not it holds."""
        if not self.fit or self.fit.coefficients is None or self.fit.knots:
            return None
        first, level, *other = self.fit.coefficients[0]
        # About central sizes, the rounding of an exponent hardly moves the value.
        middle = [float(f"{size:.1g}") for size in np.exp(self.fit.points.mean(axis=0))]
        value = np.exp(level + np.log(middle) @ [first, *other])
        terms = zip(self.series.axes, middle, [first, *other], strict=True)
        powers = [f"({axis} / {format_number(size)})^{power:z.2f}" for axis, size, power in terms]
        return " × ".join([format_number(float(value)), *powers])

    @cached_property
    def interaction(self) -> Estimate | None:
        """Estimate how far a tenfold step of either size moves the other's exponent.

        Both axes are left free, so that a bend along one of them is not taken for this.
        """
        if self.fit is None or self.fit.others is None:
            return None
        slope = self.fit.with_free_axes(2).exponent
        if slope is None or not np.isfinite(slope.high):
            return None
        return Estimate(*(math.log(10) * each for each in astuple(slope)))

    @property
    def independence(self) -> str | None:
        """Say whether the exponents of two axes were found to depend on each other's size."""
        if not (change := self.interaction):
            return None
        step = "for a tenfold step of the other size"
        if max(change.low, -change.high) > _ROUNDING:
            return f"The exponents are not independent: each changes by {change} {step}."
        most = f"the interval allows a change of at most {max(-change.low, change.high):.2g}"
        return f"No dependence between the exponents was found, and {most} {step}."

    def _details(self, form: str) -> str:
        if form == POWER:
            return f"with exponent {self.exponent}"
        assert self.fit
        parameters = self.parameters if form == self.form else parameters_of(self.fit.models[form])
        assert parameters
        if form == BROKEN:
            slopes = f"from {parameters.slope_before} to {parameters.slope_after}"
            return f"whose slope turns {slopes} at {parameters.position}"
        floor = f" above a floor of {parameters.floor}" if parameters.floor else ""
        if form == SUM:
            terms = f"A / {self.axis}^α + B / {self.series.axes[1]}^β{floor}"
            return f"as {terms}, with α = {parameters.exponent} and β = {parameters.other_exponent}"
        return f"with exponent {parameters.exponent}{floor}"

    @cached_property
    def curve(self) -> LawCurve | None:
        """Return the curve of `form`, or else of the single power law. Two axes need `drawn_at`."""
        fit = self.fit
        if fit is None or fit.coefficients is None:
            return None
        on_curve = fit.basis if fit.others is None else fit.basis[fit.others == self.drawn_at]
        if not len(on_curve):
            return None
        sizes = np.geomspace(fit.sizes.min(), fit.sizes.max(), _CURVE_POINTS)
        rows = np.column_stack([np.log(sizes), np.tile(on_curve[0, 1:], (len(sizes), 1))])
        if self.form and self.parameters:
            model, terms = fit.models[self.form], np.delete(rows, 1, axis=1)
            logs, low, high = model.intervals(partial(model.form.logs, points=terms))
        else:
            logs, margins = fit.line_at(rows)
            low, high = logs - margins, logs + margins
        is_determined = (high - low).max() <= np.log(WIDEST_RATIO)
        values, lows, highs = map(fit.scale.values, (logs, low, high))
        return LawCurve(sizes, values, (lows, highs) if is_determined else None)

    @cached_property
    def outcomes(self) -> Mapping[str, int]:
        cells = self.series.cells
        return self.table_outcomes or {n: sum(c.outcomes[n] for c in cells) for n in OUTCOMES}

    @property
    def runs(self) -> int:
        return sum(self.outcomes.values())

    def share(self, outcome: str) -> float | None:
        return self.outcomes.get(outcome, 0) / self.runs if self.runs else None

    def with_form(self, form: str | None) -> "Law":
        """Return a copy that has the parameters of `form`, whether or not that form holds."""
        if not (self.fit and form):
            return self
        law = replace(self, fit=replace(self.fit, wanted=form))
        if law.description:
            return law
        return replace(law, caveats=[*law.caveats, f"These sizes are too few to fit {LAWS[form]}."])

    def with_other_axis_free(self) -> "Law":
        """Judge the first axis of a grid alone, if no form holds over both and none was asked for.

        A bend or a censored size of the second axis then neither hides its law nor moves it. The
        law of a best setting stays whole, since its use is to give a value at any two sizes.
        """
        fit = None if self.is_of_optima else self.fit
        if not fit or fit.others is None or self.form or len(fit.sizes) < 2 * len(set(fit.others)):
            return self
        if (free := fit.with_free_axes(1)).coefficients is None:
            return self
        where = first_few(_omitted(self.series.axes, fit.points, free.points))
        caveats = [f"Too few runs converge at {where}, which the fit omits."] if where else []
        return replace(self, fit=free, caveats=[*self.caveats, *caveats])


def law_of(series: Series, measure: Measure, request: Request | None = None) -> Law:
    """Fit a measure over a series, leaving out the sizes at which too many runs gave no result."""
    name, started = measure.name, [cell for cell in series.cells if cell.finished]
    lost = [cell.times(name).failed if measure.budget else cell.lost(name) for cell in started]
    counts = [
        failures([cell], name) if measure.better or flags.any() else ""
        for cell, flags in zip(started, lost, strict=True)
    ]
    shares, sizes = np.array([flags.mean() for flags in lost]), _sizes(series, started)
    screening = Screening.of(series.axes, sizes, shares, counts, bool(measure.budget))
    law = Law(name, series, overruled=screening.overruled)
    if not screening.overruled:
        kept = list(compress(started, ~screening.omitted))
        law = (_fit_times if measure.budget else _fit_values)(
            series, kept, measure, request or Request()
        )
    caveats = [INTERIM_RUNS] if law.is_interim else []
    caveats += [*screening.caveats, *law.caveats]
    if any(cell.finished < cell.planned_runs for cell in series.cells):
        caveats.append("Runs are missing, so this may change.")
    if law.exponent and any(c.record.search and c.units.design.searches == 1 for c in law.fitted):
        caveats.append(ONE_SEARCH)
    return replace(law, caveats=caveats)


def time_sample(cell: CellResults, measure: str) -> LogMoments:
    """Summarise a cell's times. A run without a result counts as censored, and so as slowest."""
    times = cell.times(measure)
    return log_moments.of_times(replace(times, failed=times.failed & ~cell.failed), cell.units)


def _fit_times(
    series: Series, cells: Sequence[CellResults], measure: Measure, request: Request
) -> Law:
    request.check_for_times(measure.name)
    caveats, overruled = [], None
    at_floor = [cell for cell in cells if cell.is_at_floor(measure)]
    where = _where(series, at_floor)
    fit = _fit(series, cells, [time_sample(cell, measure.name) for cell in cells], Scale())
    if 2 * len(at_floor) > len(cells) and not _leaves_floor(fit, len(cells) - len(at_floor)):
        overruled = Verdict(AT_FLOOR, f"the median is near it at {where}")
    elif at_floor:
        caveats.append(f"The median is near the optimiser's floor at {where}.")
    return Law(measure.name, series, cells, fit, overruled, caveats, statistic=GEOMETRIC_MEAN)


def _leaves_floor(fit: Fit | None, cells_above: int) -> bool:
    """Tell whether a form that has room for the floor holds, with enough cells beyond it."""
    return fit is not None and cells_above > 1 and verdict_of(fit).form in (WITH_FLOOR, BROKEN)


def _fit_values(
    series: Series, cells: Sequence[CellResults], measure: Measure, request: Request
) -> Law:
    name, statistic = measure.name, request.statistic or MEAN
    law = Law(name, series, statistic=statistic)
    known = [cell for cell in cells if np.isfinite(cell.values(name)).any()]
    if not known:
        return replace(law, overruled=Verdict(FEW_RUNS, "no run has a value") if cells else None)
    by_cell = [cell.ranked(name) for cell in known]
    values, counts = np.concatenate(by_cell), list(map(len, by_cell))
    sizes = _sizes(series, known).repeat(counts, axis=0)
    # A built-in measure's unit says whether it is a share. Of a user's, only the name is known.
    by_unit = (0.0, 1.0) if measure.unit.startswith("share") else UNBOUNDED
    bounds = request.bounds or (by_unit if measure.unit else None)
    scale = Scale.of(name, values, sizes, bounds)
    caveats = scale.caveats(name)
    flags = scale.saturated(sizes, values)[np.cumsum(counts) - 1]
    if flags.any():
        caveats.append(SATURATED.format(where=_where(series, list(compress(known, flags)))))
        known = list(compress(known, ~flags))
    samples = [summarise(cell.ranked(name), cell.units, statistic, scale) for cell in known]
    if small := [cell for cell, sample in zip(known, samples, strict=True) if sample is None]:
        reason = f"the {statistic} is not clearly above {scale.low:g} at {_where(series, small)}"
        return replace(law, overruled=Verdict(UNSUPPORTED, reason))
    fit = _fit(series, known, [sample for sample in samples if sample], scale)
    return replace(law, fitted=known, fit=fit, caveats=caveats)


def laws_of_optima(series: Series) -> Iterator[Law]:
    """Fit a law through the winners, for each setting that was searched over positive numbers."""
    cells = [cell for cell in series.cells if cell.winners]
    for name, span in series.cells[0].space.items():
        if not isinstance(span, Range) or span.low <= 0:
            continue
        tuned = [cell for cell in cells if len(cell.optima(name))]
        optima = [cell.optima(name) for cell in tuned]
        sizes = _sizes(series, tuned).repeat(list(map(len, optima)), axis=0)
        edges = _sizes(series, [cell for cell in tuned if name in cell.edges])
        law = law_of_optima(name, series, sizes, np.log(np.concatenate([[], *optima])), edges)
        yield replace(law, fitted=tuned, caveats=[INTERIM_RUNS] if law.is_interim else [])


def law_of_optima(
    name: str, series: Series, sizes: Floats, logs: Floats, edges: Floats, origin: Origin = "study"
) -> Law:
    """Fit a law through the `logs` of a setting's optima at `sizes` [optima, axes].

    At the sizes `edges`, a better value may lie beyond those that were tried.
    """
    fit, overruled = None, None
    if all(len(set(axis)) > 1 for axis in sizes.T):
        sample = of_single_runs(logs, np.log(sizes))
        fit = replace(Fit.of(sample, sizes, Scale(), origin), units=_SEARCHES)
    if len(edges):
        where = list_sizes(series.axes[0], edges[:, 0])
        overruled = Verdict(ON_EDGE, f"an optimum is on its edge at {where}")
    return Law(BEST + name, series, fit=fit, overruled=overruled)


def _fit(
    series: Series, cells: Sequence[CellResults], samples: Sequence[LogMoments], scale: Scale
) -> Fit | None:
    sizes = _sizes(series, cells)
    return Fit.of(LogMoments.join(samples), sizes, scale) if len(set(sizes[:, 0])) > 1 else None


def _sizes(series: Series, cells: Sequence[CellResults]) -> Floats:
    return np.column_stack([axis_positions(cells, axis) for axis in series.axes])


def _where(series: Series, cells: Sequence[CellResults]) -> str:
    return list_sizes(series.axes[0], axis_positions(cells, series.axes[0]))


def _omitted(axes: Sequence[str], points: Floats, kept: Floats) -> Iterator[str]:
    """Name the `points` [cells, axes] that are not `kept`: whole sizes, and then single cells."""
    is_same = points[:, None] == kept
    has_size, sizes = is_same.any(axis=1), np.exp(points).round(9)
    for axis, column, flags in zip(axes, sizes.T, has_size.T, strict=True):
        if not flags.all():
            yield list_sizes(axis, column[~flags])
    for cell in sizes[has_size.all(axis=1) & ~is_same.all(axis=2).any(axis=1)]:
        yield describe_sizes(axes, cell)
