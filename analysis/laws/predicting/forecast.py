"""A forecast holds all that is predicted of one group at one size, and is a row of `predict`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import sentence
from metatransfer.analysis.cells.measured_axes import as_run, describe_followed, followed_settings
from metatransfer.analysis.cells.series import Series, log_points
from metatransfer.analysis.laws.fitting.law import BEST, ONE_SEARCH, Law
from metatransfer.analysis.laws.fitting.table_laws import FROM_SCATTER
from metatransfer.analysis.laws.predicting.costs import run_seconds, search_seconds, time_limits
from metatransfer.analysis.laws.predicting.departures import Observations
from metatransfer.analysis.laws.predicting.extrapolation import estimates_at
from metatransfer.analysis.laws.predicting.prediction import MIN_SIZES, BackTest, predictor_of
from metatransfer.analysis.results.search_records import Range
from metatransfer.analysis.searches.selection import FAR, Selection, distance
from metatransfer.analysis.stats.estimates import (
    Estimate,
    Undetermined,
    format_number,
    percent,
)
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError
from metatransfer.schema import Value

_OFTEN_WRONG = 0.05
"""This share of wrong runs, chosen by hand, earns a prediction a caveat."""
_CENSORED_NEARBY = "the nearest size is censored"
_LEADING_SHARE = 0.25
"""This share of a search's trials, chosen by hand, locates its optimum. One winner is noisy."""


@dataclass(frozen=True)
class BestSetting:
    """A predicted `value` lies in the search's range. A positive number has an `estimate` too."""

    value: Value
    estimate: Estimate | None = None
    is_clipped: bool = False


@dataclass(frozen=True)
class Forecast:
    """A forecast gives a law's measure at `sizes`, one for each axis, unless cells are too few.

    Attributes:
        seconds: The time on one worker of one `run`, and of the cell's `search`.
        limit: The value at which the study's runs would be censored there.
        followed: The settings that give about these sizes, where an axis is a measure. None if the
            sizes leave them open.
    """

    law: Law
    sizes: Floats
    estimate: Estimate | None = None
    back_test: BackTest | None = None
    settings: Mapping[str, BestSetting] = field(default_factory=dict)
    seconds: Mapping[str, Estimate] = field(default_factory=dict)
    limit: float = np.inf
    followed: Mapping[str, int | float] | None = field(default_factory=dict)

    def against_settings(self) -> "Forecast":
        """Return it with the settings to run as its axes, in place of any measures."""
        cells, axes = self.law.series.cells, self.law.series.axes
        if self.followed is None:
            raise InputError(
                "These sizes do not say which settings to run, since "
                f"{describe_followed(cells, *cells[0].follows)}. Predict against those instead."
            )
        if not self.followed:
            return self
        pairs = zip(axes, self.sizes, strict=True)
        sizes = {**self.followed, **{a: size for a, size in pairs if a not in cells[0].follows}}
        law = replace(self.law, series=Series(tuple(sizes), {}, list(map(as_run, cells))))
        return replace(self, law=law, sizes=np.array(list(sizes.values())))

    @property
    def caveats(self) -> list[str]:
        return [*self._own_caveats(), *prediction_caveats(self.law)]

    def _own_caveats(self) -> Iterator[str]:
        if self.estimate is None:
            yield obstacle(self.law)
            return
        if isinstance(self.estimate, Undetermined) and not self.estimate.reason:
            yield "These sizes do not determine a prediction so far away."
        if self.back_test is None:
            yield f"A back-test needs {MIN_SIZES + 1} sizes."
        elif not self.back_test.holds:
            yield "The back-test misses, so this interval may be too narrow as well."
        if self.estimate.high > self.limit:
            yield f"The study's budget would stop runs there at about {format_number(self.limit)}."
        time_limit = next((cell.record.time_limit for cell in self.law.series.cells), None)
        if time_limit and "run" in self.seconds and self.seconds["run"].high > time_limit:
            yield f"Runs there may pass the study's time limit of {time_limit:,g} s."
        if (wrong := self.law.share("wrong") or 0) >= _OFTEN_WRONG:
            yield f"It is for runs that do not end wrong, as {percent(wrong)} did."
        for name, setting in self.settings.items():
            if setting.is_clipped:
                yield f"The best {name} leaves the search's range, whose end is given instead."


def forecasts(law: Law, sizes: Floats) -> list[Forecast]:
    """Make a forecast for each row of `sizes` [targets, axes]."""
    if not (predictor := predictor_of(law.fit)):
        return [Forecast(law, row) for row in sizes]
    targets, series = np.log(sizes), law.series
    estimates, back_test = predictor.at(targets), predictor.back_test(targets)
    for i in np.flatnonzero(predictor.lacks_upper_end(targets)).tolist():
        estimates[i] = Undetermined(estimates[i].value, estimates[i].low, np.inf, _CENSORED_NEARBY)
    settings = _table_settings(law, targets) if law.winners else _best_settings(series, targets)
    limits = time_limits(series, law.measure, targets)
    times = {"run": run_seconds(series, targets), "search": search_seconds(series, targets)}
    followed, made = followed_settings(series, targets), []
    for i, row in enumerate(sizes):
        seconds = {name: each[i] for name, each in times.items() if each}
        limit = float(limits[i])
        rounded = {
            name: _round_like((cell.record.settings[name] for cell in series.cells), values[i])
            for name, values in (followed or {}).items()
        }
        own = None if followed is None else rounded
        made.append(Forecast(law, row, estimates[i], back_test, settings[i], seconds, limit, own))
    return made


def _round_like(others: Iterable[Value], value: float) -> int | float:
    """Round a positive setting to three digits, or to a whole number if the `others` are such."""
    is_whole = all(isinstance(other, int | None) for other in others)
    return max(1, round(value)) if is_whole else float(f"{value:.3g}")


def prediction_caveats(law: Law) -> list[str]:
    """Return the law's caveats, less those on the cells' scatter, which a prediction allows for."""
    return [text for text in law.caveats if text not in (ONE_SEARCH, FROM_SCATTER)]


def obstacle(law: Law) -> str:
    """Say why a law has no prediction."""
    if not law.fit:
        return sentence(f"{law.verdict.text}: {law.verdict.reason}")
    fit, sizes = law.fit, max(law.fit.sizes_by_axis)
    if sizes < MIN_SIZES:
        ended = "" if fit.informative.all() else " at which a quarter of the runs ended in time"
        return f"A prediction needs {MIN_SIZES} sizes{ended}, not {sizes}."
    if fit.coefficients is None:
        return "The two axes do not vary apart. Predict against one of them."
    return "These runs are too few to judge their noise."


def require_predictable(laws: Sequence[Law]) -> None:
    """Raise an `InputError` that gives the reason, unless at least one law can be predicted."""
    if not any(predictor_of(law.fit) for law in laws):
        reasons = " ".join([obstacle(laws[0]), *prediction_caveats(laws[0])])
        raise InputError(f"Nothing can be predicted. {reasons}")


def prediction_frame(made: Sequence[Forecast]) -> pd.DataFrame:
    rows = pd.DataFrame(map(_row, made))
    keys = dict.fromkeys(key for each in made for key in key_columns(each.law, each.sizes))
    return rows[[*keys, *(column for column in rows if column not in keys)]]


def key_columns(law: Law, sizes: Floats) -> dict[str, object]:
    """Return the columns that name a row: the axes, the group's keys, and the whole group."""
    series = law.series
    own = dict(zip(series.axes, map(plain_size, sizes), strict=True)) | series.group
    # A user's column keeps out of the way of those that every prediction has.
    taken = (
        "group",
        "measure",
        "estimate",
        "low",
        "high",
        "statistic",
        "form",
        "statement",
        "caveats",
    )
    renamed = {f"{name}_" if name in taken else name: value for name, value in own.items()}
    return {**renamed, "group": series.group}


def plain_size(size: float) -> int | float:
    """Return a whole number as an integer, so that an integer setting takes it."""
    rounded = float(f"{size:.14g}")
    return int(rounded) if rounded.is_integer() and rounded < 2**53 else float(size)


def _row(forecast: Forecast) -> dict[str, object]:
    law, test = forecast.law, forecast.back_test
    row = {
        **key_columns(law, forecast.sizes),
        "measure": law.measure,
        **_columns("estimate", forecast.estimate),
        "statistic": law.statistic,
        "form": law.verdict.form,
        "statement": sentence(law.statement),
        "backtest_from": _size_or_pair(test.nearest) if test else None,
        "backtest_at": _size_or_pair(test.sizes) if test else None,
        **_columns("backtest_estimate", test.predicted if test else None),
        "backtest_measured": test.measured if test else np.nan,
    }
    row |= {f"{name}_" if name in row else name: v for name, v in (forecast.followed or {}).items()}
    for name, setting in forecast.settings.items():
        row |= _columns(BEST + name, setting.estimate) | {BEST + name: setting.value}
    for name, seconds in forecast.seconds.items():
        row |= _columns(f"{name}_seconds", seconds)
    return row | {"caveats": forecast.caveats}


def _columns(name: str, estimate: Estimate | None) -> dict[str, object]:
    """Spread an estimate over the column `name` and two more for the ends of its interval."""
    stem = {"estimate": "", "backtest_estimate": "backtest_"}.get(name, f"{name}_")
    values = (estimate.value, estimate.low, estimate.high) if estimate else [np.nan] * 3
    return dict(zip((name, f"{stem}low", f"{stem}high"), values, strict=True))


def _size_or_pair(sizes: Floats) -> object:
    return plain_size(sizes[0]) if len(sizes) == 1 else tuple(map(plain_size, sizes))


def _best_settings(series: Series, targets: Floats) -> list[dict[str, BestSetting]]:
    """Predict each searched setting at each target. Only positive numbers follow a law.

    Any other setting is that of the nearest cell's winner.
    """
    cells = [cell for cell in series.cells if cell.winners]
    if not cells or not (search := cells[0].record.search):
        return [{} for _ in targets]
    points = log_points(cells, series.axes)
    nearest = [np.linalg.norm(points - target, axis=1).argmin() for target in targets]
    winners = [search.effective(cells[index].winners[0]) for index in nearest]
    settings = [{name: BestSetting(value) for name, value in w.items()} for w in winners]
    for name, span in search.space.items():
        is_everywhere = all(name in winner for cell in cells for winner in cell.winners)
        if not isinstance(span, Range) or span.low <= 0 or not is_everywhere or len(cells) < 2:
            continue
        logs = np.array([_log_optimum(cell, name) for cell in cells])
        estimates = estimates_at(Observations.of(points, logs), targets)
        for chosen, estimate in zip(settings, estimates, strict=True):
            if name in chosen:
                value = span.nearest(float(f"{estimate.value:.3g}"))
                is_clipped = not span.low / 1.01 <= estimate.value <= span.high * 1.01
                chosen[name] = BestSetting(value, estimate, is_clipped)
    return settings


def _table_settings(law: Law, targets: Floats) -> list[dict[str, BestSetting]]:
    """Predict a table's best settings by their power laws, or else as the nearest size's winner.

    The interval is that of the average over shapes, so it allows for a bend.
    """
    winners = list(law.winners.values())
    nearest = cdist(targets, np.log(list(law.winners))).argmin(axis=1)
    settings = [{name: BestSetting(value) for name, value in winners[i].items()} for i in nearest]
    for fit, name in ((each.fit, each.measure.removeprefix(BEST)) for each in law.settings):
        if not fit or fit.coefficients is None:
            continue
        values = np.exp(np.insert(targets, 1, 1, axis=1) @ fit.coefficients[0]).tolist()
        bands = estimates_at(Observations.of(fit.points, fit.saturated.centres[0]), targets)
        for chosen, value, band in zip(settings, values, bands, strict=True):
            estimate = Estimate(value, min(value, band.low), max(value, band.high))
            chosen[name] = BestSetting(_round_like((w[name] for w in winners), value), estimate)
    return settings


def _log_optimum(cell: CellResults, name: str) -> float:
    """Return the logarithm of a setting's optimum, as the median over the cell's searches."""
    return median(
        fmean(math.log(float(p[name] or 0)) for p in _near_winner(selection) if name in p)
        for selection in cell.selections.values()
        if selection.has_best
    )


def _near_winner(selection: Selection) -> list[dict[str, Value]]:
    """Return the winner's settings, and those of the leading trials at the same optimum."""
    search, trials = selection.search, selection.trials
    sign = selection.task.measure(search.objective).sign
    allowed = [
        n
        for n in trials
        if not (trials[n].failed or trials[n].refused or selection.violation(n, 0))
    ]
    ranked = sorted(allowed, key=lambda number: sign * trials[number].score)
    leading = {selection.winner, *ranked[: math.ceil(_LEADING_SHARE * len(trials))]}
    winner = trials[selection.winner].params
    points = [dict(trials[number].params) for number in sorted(leading)]
    return [point for point in points if distance(search, point, winner) < FAR]
