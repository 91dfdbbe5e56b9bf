"""A table of runs from anywhere gets a law as a study's cells do, or else as single runs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from metatransfer.analysis.cells.caveats import failure_counts
from metatransfer.analysis.cells.series import Series
from metatransfer.analysis.laws.fitting.fit import MIN_SCMS, Fit
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.fitting.noise import Origin
from metatransfer.analysis.laws.fitting.request import Request
from metatransfer.analysis.laws.fitting.scale import SATURATED, Scale, is_binary
from metatransfer.analysis.laws.fitting.screening import Screening, list_sizes
from metatransfer.analysis.laws.fitting.single_runs import (
    MAX_CELLS,
    boxes_of,
    of_censored_runs,
    of_single_runs,
)
from metatransfer.analysis.laws.fitting.statistic import rounding_step, summarise
from metatransfer.analysis.laws.fitting.verdict import FEW_CONVERGE, FEW_SIZES, UNSUPPORTED, Verdict
from metatransfer.analysis.stats.bootstrap import Ints, Units
from metatransfer.analysis.stats.log_moments import LogMoments, of_times
from metatransfer.analysis.stats.statistics import GEOMETRIC_MEAN, MEAN, statistic_of
from metatransfer.analysis.stats.survival import Floats, Times
from metatransfer.errors import InputError
from metatransfer.schema import FAILED_STATUSES

_CURVE_SIZES = 10
"""With this many sizes, their scatter alone shows the noise well enough. Chosen by hand."""
FROM_SCATTER = "The noise is judged from the runs' scatter about the law."
_MERGED = "Rows of one run or seed at one size are averaged: {rows:,} rows give {values:,} values."
_NOT_POSITIVE = (
    "{count:,} of {runs:,} values are not above 0, and lower the geometric mean by their share. "
    "--statistic mean fits the mean instead."
)
_AT_LARGEST = "A censored run with no value is taken to exceed the largest at its size."


@dataclass(frozen=True)
class Runs:
    """These arrays hold a user's table of runs, with one entry for each run.

    Attributes:
        sizes: [runs, axes], all positive.
        values: The measure. A censored run has the value that it exceeds, or NaN if unknown.
        replicates: Runs with the same number share a seed. None if all are independent.
        searches: Runs of one size with the same number have their settings from one search.
        names: Rows with the same number are of one run, as its checkpoints are. None if unknown.
        through_means: Whether the law is of the means by default, as that of a results folder is.
        costs: What each run cost, for a frontier.
    """

    sizes: Floats
    values: Floats
    censored: np.ndarray
    replicates: Ints | None
    searches: Ints
    names: Ints | None = None
    through_means: bool = False
    origin: Origin = "table"
    costs: Floats | None = None

    @cached_property
    def cells(self) -> Ints:
        """Number each run's size, in the order of the sizes."""
        return np.unique(self.sizes, axis=0, return_inverse=True)[1]

    def select(self, rows: np.ndarray) -> "Runs":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: x[rows] for name, x in columns.items() if np.ndim(x)})


def table_law(measure: str, series: Series, runs: Runs, request: Request) -> Law:
    """Fit a law that treats sizes with several runs as a study's cells, or else each run alone."""
    runs, caveats = _fill_limits(runs)
    scale = Scale()
    if runs.censored.any():
        request.check_for_times(measure)
    else:
        scale = Scale.of(measure, runs.values, runs.sizes, request.bounds)
    runs, merged = _merge_checkpoints(runs)
    caveats += [*scale.caveats(measure), *merged]
    if (omitted := scale.saturated(runs.sizes, runs.values)).any():
        caveats.append(SATURATED.format(where=list_sizes(series.axes[0], runs.sizes[omitted, 0])))
        runs = runs.select(~omitted)
    sizes, cells, counts = np.unique(runs.sizes, axis=0, return_inverse=True, return_counts=True)
    if any(len(set(axis)) < 2 for axis in sizes.T):
        return Law(
            measure,
            series,
            overruled=Verdict(FEW_SIZES, "an axis has only one size"),
            caveats=caveats,
        )
    prefers_mean = runs.through_means or scale.has_odds or is_binary(runs.values)
    statistic = request.statistic or (MEAN if prefers_mean else GEOMETRIC_MEAN)
    if statistic == GEOMETRIC_MEAN and (count := int((runs.values <= 0).sum())):
        caveats.append(_NOT_POSITIVE.format(count=count, runs=len(cells)))
    law = Law(measure, series, caveats=caveats, statistic=statistic if counts.max() > 1 else None)
    if counts.min() < MIN_SCMS or len(sizes) > MAX_CELLS:
        return _of_single_runs(law, runs, cells, scale, request.form).with_form(request.form)
    if sample := _summarise_cells(runs, cells, statistic, scale):
        fit = Fit.of(sample, sizes, scale, runs.origin)
        return replace(law, fit=fit).with_form(request.form)
    reason = f"the {statistic} is not clearly above {scale.low:g} at every size"
    return replace(law, overruled=Verdict(UNSUPPORTED, reason))


def _of_single_runs(law: Law, runs: Runs, cells: Ints, scale: Scale, form: str | None) -> Law:
    """Give `law` its fit, where some of the `cells` have too few runs to show their noise."""
    if runs.censored.any() and len(runs.values) > MAX_CELLS:
        raise InputError(
            f"Over {MAX_CELLS} runs of which some are censored need {MIN_SCMS} runs at every size, "
            f"and at most {MAX_CELLS} sizes. Round the sizes, or leave out those with fewer runs."
        )
    if is_binary(runs.values):
        raise InputError(
            f"'{law.measure}' is 0 or 1 in each run, so its share needs {MIN_SCMS} runs at every "
            f"size, and at most {MAX_CELLS} sizes. Round the sizes, or leave out those with fewer."
        )
    if any(len(set(axis)) < 2 for axis in runs.sizes[~runs.censored].T):
        return replace(law, overruled=Verdict(FEW_CONVERGE, "runs ended at fewer than two sizes"))
    sizes, values, counts = runs.sizes, runs.values, np.ones(len(cells), int)
    if law.statistic and not _stand_alone(runs, cells, law.statistic, scale):
        sizes, counts = np.unique(sizes, axis=0, return_counts=True)
        by_size = np.split(values[cells.argsort()], counts.cumsum()[:-1])
        values = np.array([statistic_of(each, law.statistic) for each in by_size])
    if values.min() <= scale.low and not scale.has_odds:
        raise InputError(
            f"'{law.measure}' has the value {values.min():g}. A law through single runs needs "
            f"values above {scale.low:g}. Leave those runs out, or give more runs at that size."
        )
    points, logs = np.log(sizes), scale.logs(values, counts)[0]
    caveats = [*law.caveats, FROM_SCATTER]
    if len(logs) > MAX_CELLS:
        points, logs, counts = _average_neighbours(points, logs)
        sizes = np.exp(points)
        caveats.append(f"Neighbouring runs were averaged into {len(logs)} points.")
    if runs.censored.any():
        sample = of_censored_runs(logs, points, runs.censored, form)
    else:
        sample = of_single_runs(logs, points, form, counts)
    return replace(law, fit=Fit.of(sample, sizes, scale, runs.origin), caveats=caveats)


def _stand_alone(runs: Runs, cells: Ints, statistic: str, scale: Scale) -> bool:
    """Tell whether to fit the runs themselves, whose line is that of their geometric means.

    Runs that tie share a rounding or are copies, and those of many sizes may be a few curves.
    """
    has_ties = len(np.unique(np.column_stack([cells, runs.values]), axis=0)) < len(cells)
    has_logs = statistic == GEOMETRIC_MEAN and runs.values.min() > scale.low
    has_few_sizes = cells.max() + 1 < _CURVE_SIZES
    return bool(runs.censored.any() or (has_logs and has_few_sizes and not has_ties))


def screen_runs(
    runs: Runs, statuses: np.ndarray, axes: Sequence[str], is_time: bool
) -> tuple[Runs, Screening]:
    """Choose the runs to fit as a folder's law does, where some of them gave no result."""
    sizes, cells, counts = np.unique(runs.sizes, axis=0, return_inverse=True, return_counts=True)
    failed, wrong = np.isin(statuses, FAILED_STATUSES), statuses == "wrong"
    by_status = [np.bincount(cells[statuses == name], None, len(sizes)) for name in FAILED_STATUSES]
    texts = [
        failure_counts(dict(zip(FAILED_STATUSES, numbers, strict=True)), count)
        for count, *numbers in np.column_stack([counts, *by_status]).tolist()
    ]
    screening = Screening.of(
        axes, sizes, np.bincount(cells, failed | wrong) / counts, texts, is_time
    )
    runs = replace(
        runs, values=np.where(failed, np.nan, runs.values), censored=runs.censored | failed
    )
    return runs.select(~screening.omitted[cells] & ~wrong & (is_time | ~failed)), screening


def _fill_limits(runs: Runs) -> tuple[Runs, list[str]]:
    """Give each censored run a value to exceed, or leave it out. Also return caveats on that."""
    is_blank = np.isnan(runs.values)
    if not is_blank.any():
        return runs, []
    _, cells = np.unique(np.column_stack([runs.sizes, runs.searches]), axis=0, return_inverse=True)
    largest = np.full(cells.max() + 1, np.nan)
    np.fmax.at(largest, cells, runs.values)
    runs = replace(runs, values=np.where(is_blank, largest[cells], runs.values))
    caveats = [_AT_LARGEST]
    if unbounded := int(np.isnan(runs.values).sum()):
        caveats.append(f"{unbounded:,} are left out, since no run of their size has a value.")
    return runs.select(~np.isnan(runs.values)), caveats


def _merge_checkpoints(runs: Runs) -> tuple[Runs, list[str]]:
    """Average the rows that one run has at one size, and return a caveat if there were any."""
    keys = [key for key in (runs.replicates, runs.names) if key is not None]
    if not keys or runs.censored.any():
        return runs, []
    columns = np.column_stack([runs.sizes, runs.searches, *keys])
    _, firsts, run, rows = np.unique(columns, True, True, True, axis=0)
    if rows.max() == 1:
        return runs, []
    merged = replace(runs.select(firsts), values=np.bincount(run, runs.values) / rows)
    return merged, [_MERGED.format(rows=len(run), values=len(rows))]


def _summarise_cells(runs: Runs, cells: Ints, statistic: str, scale: Scale) -> LogMoments | None:
    """Summarise the runs of each size. Return None if a statistic is not clearly in its bounds.

    Rows are paired across sizes by their seed, or else by the run that they are of.
    """
    members = [np.flatnonzero(cells == cell) for cell in range(cells.max() + 1)]
    ids = np.concatenate(members).argsort()
    for key in (runs.names, runs.replicates):
        if key is not None and all(len(set(key[rows])) >= MIN_SCMS for rows in members):
            ids = np.unique(key, return_inverse=True)[1]
    samples, step = [], rounding_step(runs.values)
    for cell, rows in enumerate(members):
        member = runs.select(rows)
        units = Units(0, str(cell), ids[rows], member.searches)
        observed = np.where(member.censored, np.nan, member.values)
        times = Times(observed, member.values, np.zeros(len(observed), bool))
        sample = (
            of_times(times, units)
            if runs.censored.any()
            else summarise(member.values, units, statistic, scale, step)
        )
        if sample is None:
            return None
        samples.append(sample)
    joined = LogMoments.join(samples)
    unpaired = min(len(members), len(set(ids)) // max(len(set(ids[rows])) for rows in members))
    return replace(joined, design=replace(joined.design, unpaired=unpaired))


def _average_neighbours(points: Floats, logs: Floats) -> tuple[Floats, Floats, Ints]:
    """Return the mean point, mean logarithm and number of runs in each box of a grid."""
    box = boxes_of(points, MAX_CELLS)
    counts = np.bincount(box)
    means = np.column_stack([np.bincount(box, column) / counts for column in (logs, *points.T)])
    return means[:, 1:], means[:, 0], counts
