"""Find the further sizes and replicates that narrow a prediction most in a given time.

A folder has one number of replicates, and gains whole values of a sweep. So the designs are few,
and each is tried. Its gain needs no outcome: it is the fall in the prediction's variance, were the
predictor's mixture one normal distribution.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, product

import numpy as np
from scipy.special import ndtr

from metatransfer.analysis.cells.cells import CellResults, by_task
from metatransfer.analysis.cells.series import (
    Series,
    axis_positions,
    law_series,
    log_points,
    position,
)
from metatransfer.analysis.laws.fitting.fit import MIN_OBSERVED
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.laws.predicting.costs import (
    mean_seconds,
    run_seconds,
    search_seconds,
    time_limits,
)
from metatransfer.analysis.laws.predicting.prediction import Predictor
from metatransfer.analysis.stats.survival import Floats

# These limits were chosen by hand.
_MAX_NEW_SIZES = 3
_STEPS_TO_TARGET = 8
_MAX_SWEPT = {1: 64, 2: 16}
"""A grid of one or two axes keeps this many values of each, which stand for their neighbours."""
_MAX_REPLICATES = 1_000_000
_REPLICATE_FACTORS = np.array([1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_NEGLIGIBLE = 0.02
"""A design is as good as the best if its intervals are wider by no more than this share."""
_NewSizes = Sequence[tuple[int, float]]
"""Each pair holds the number of an axis, and a value to add to its sweep."""


@dataclass(frozen=True)
class Design:
    """A design is more work for a folder, with its cost and its gain.

    Attributes:
        sizes: The values that each axis's sweep gains.
        replicates: The number of replicates in every cell, old or new.
        seconds: The time that it takes on one worker.
        narrowing: [laws, targets], each logarithmic interval's width after it, over that before.
    """

    sizes: dict[str, list[float]]
    replicates: int
    seconds: float
    narrowing: Floats


def best_design(
    cells: Sequence[CellResults], laws: Sequence[Law], targets: Floats, budget: float
) -> Design:
    """Return the cheapest design within `budget` seconds that narrows the predictions most.

    `cells` are all of the folder's, since each gains the replicates. Every law can be predicted.
    """
    manifest, axes = cells[0].results.manifest, laws[0].series.axes
    # Under a precision, more replicates are only allowed and not run.
    factors = _REPLICATE_FACTORS[: 1 if manifest.precision else None]
    replicates = np.unique(np.ceil(factors * manifest.replicates).clip(max=_MAX_REPLICATES))
    candidates = list(_candidates(laws, np.exp(targets)))
    swept = [series for task in by_task(cells).values() for series in law_series(task, axes)]
    prices = [_Prices.of(_Grid.of(series, candidates)) for series in swept]
    gains = [_Gains.of(law, _Grid.of(law.series, candidates), targets) for law in laws]
    old_seconds = np.zeros(len(replicates))
    for cell in cells:
        missing = replicates * cell.planned_runs / manifest.replicates - cell.finished
        old_seconds += missing * mean_seconds(cell) * _runs_per_replicate(cell)

    designs = [Design({}, manifest.replicates, 0.0, np.ones((len(laws), len(targets))))]
    counts = range(_MAX_NEW_SIZES + 1)
    for new in chain.from_iterable(combinations(candidates, count) for count in counts):
        seconds = old_seconds + sum(price.seconds(new, replicates) for price in prices)
        if not (is_affordable := seconds <= budget).any():
            continue
        affordable = replicates[is_affordable]
        narrowings = np.stack([gain.narrowing(new, affordable) for gain in gains], axis=1)
        sizes = {name: [size for a, size in new if a == axis] for axis, name in enumerate(axes)}
        for count, time, narrowing in zip(affordable, seconds, narrowings, strict=False):
            designs.append(Design(sizes, int(count), float(time), narrowing))
    best = min(design.narrowing.mean() for design in designs)
    as_good = [design for design in designs if design.narrowing.mean() <= best * (1 + _NEGLIGIBLE)]
    return min(as_good, key=lambda design: design.seconds)


def _candidates(laws: Sequence[Law], targets: Floats) -> Iterator[tuple[int, float]]:
    """Yield round sizes on the way from the cells to the targets, and between the largest cells."""
    axes, first = laws[0].series.axes, laws[0].series.cells[0]
    for axis, name in enumerate(axes):
        run = np.unique(np.concatenate([axis_positions(law.series.cells, name) for law in laws]))
        ends = np.unique([targets[:, axis].min(), targets[:, axis].max()])
        steps = _STEPS_TO_TARGET // len(axes) // len(ends)
        on_the_way = [np.geomspace(end.clip(run[0], run[-1]), end, steps + 1)[1:-1] for end in ends]
        between = np.sqrt(run[:-1] * run[1:])[-2:]
        sizes = [*(float(f"{size:.2g}") for size in chain(between, *on_the_way)), *ends]
        if isinstance(first.record.settings[name], int):
            sizes = [max(1, round(size)) for size in sizes]
        yield from ((axis, float(size)) for size in np.setdiff1d(sizes, run))


def _runs_per_replicate(cell: CellResults) -> float:
    """Count the runs that one more replicate brings, with the cell's controls and front."""
    return cell.all_planned_runs / max(1, cell.planned_runs)


@dataclass(frozen=True)
class _Grid:
    """A grid holds the `sizes` [points, axes] of the cells that a series has, or may gain.

    Attributes:
        cells: [points], how many cells each point stands for.
    """

    series: Series
    sizes: Floats
    is_swept: np.ndarray
    cells: Floats

    @classmethod
    def of(cls, series: Series, candidates: _NewSizes) -> "_Grid":
        swept, counts = [], []
        for axis, name in enumerate(series.axes):
            run = np.unique(axis_positions(series.cells, name))
            parts = np.array_split(run, min(len(run), _MAX_SWEPT[len(series.axes)]))
            swept.append([part[len(part) // 2] for part in parts])
            new = np.setdiff1d([size for a, size in candidates if a == axis], run)
            counts.append(
                dict(zip(swept[-1], map(len, parts), strict=True)) | dict.fromkeys(new, 1)
            )
        sizes = np.array(list(product(*counts)))
        cells = np.prod(list(product(*(each.values() for each in counts))), axis=1, dtype=float)
        return cls(series, sizes, np.column_stack(list(map(np.isin, sizes.T, swept))), cells)

    def with_sizes(self, new: _NewSizes) -> np.ndarray:
        """Flag the points that are cells once the sweep has the `new` values."""
        is_swept = self.is_swept.copy()
        for axis, size in new:
            is_swept[:, axis] |= self.sizes[:, axis] == size
        return np.logical_and.reduce(is_swept, axis=1)


@dataclass(frozen=True)
class _Prices:
    """Each point of a grid costs seconds for each replicate, and once for its searches."""

    grid: _Grid
    replicate: Floats
    search: Floats

    @classmethod
    def of(cls, grid: _Grid) -> "_Prices":
        points = np.log(grid.sizes)
        run, search = (
            np.array([estimate.value for estimate in estimates] if estimates else 0 * points[:, 0])
            for estimates in (run_seconds(grid.series, points), search_seconds(grid.series, points))
        )
        run = run * _runs_per_replicate(grid.series.cells[-1])
        return cls(grid, run * grid.cells, search * grid.cells)

    def seconds(self, new: _NewSizes, replicates: Floats) -> Floats:
        """Return the seconds that the new cells take, for each number of replicates."""
        is_new = self.grid.with_sizes(new) & ~self.grid.with_sizes(())
        return replicates * self.replicate[is_new].sum() + self.search[is_new].sum()


@dataclass(frozen=True)
class _Gains:
    """Says how much cells on a grid would narrow the predictions of one law.

    Attributes:
        covariance: The law's covariance at the grid's points, and then at the targets.
        scatter: The variance of any cell about the law.
        of_search, of_run: The further variance from a cell's searches, and from a single run.
        observed: [points], the share of runs that the law would be fitted to.
        finished: [points], the runs so far.
    """

    grid: _Grid
    covariance: Floats
    scatter: float
    of_search: float
    of_run: float
    observed: Floats
    finished: Floats

    @classmethod
    def of(cls, law: Law, grid: _Grid, targets: Floats) -> "_Gains":
        assert law.fit
        predictor, saturated = Predictor(law.fit), law.fit.saturated
        points = np.log(grid.sizes)
        mixture = predictor.mixture(np.vstack([points, targets]))
        spread = float(saturated.spreads[0, 0])
        headroom = np.log(time_limits(law.series, law.measure, points))
        headroom -= (mixture.weights @ mixture.means)[: len(points)]
        deviations = np.sqrt(mixture.covariance.diagonal()[: len(points)] + spread**2)
        observed = ndtr(headroom / deviations)
        noise = float(np.median(predictor.variances))
        of_runs = min(noise, float(np.median(1 / saturated.information.clip(1e-12))))
        cells, fitted = law.series.cells, set(law.fitted)
        # More runs tell nothing near a size that the fit omits for its failures.
        is_omitted = np.array([cell.failed.any() and cell not in fitted for cell in cells])
        places = log_points(cells, law.series.axes)
        observed[is_omitted[[abs(places - point).sum(axis=1).argmin() for point in points]]] = 0
        runs = {tuple(position(c, axis) for axis in law.series.axes): c.finished for c in cells}
        return cls(
            grid,
            mixture.covariance,
            mixture.scatter,
            noise - of_runs,
            of_runs * float(np.median([cell.finished for cell in law.fitted])),
            np.where(observed >= MIN_OBSERVED, observed, 0),
            np.array([runs.get(tuple(sizes), 0) for sizes in grid.sizes]),
        )

    def narrowing(self, new: _NewSizes, replicates: Floats) -> Floats:
        """Return each prediction's new deviation over its present one, as [replicates, targets]."""
        cells, count = np.flatnonzero(self.grid.with_sizes(new)), len(self.grid.sizes)
        runs = np.stack(np.broadcast_arrays(self.finished[cells], replicates[:, None]))
        runs = runs * self.observed[cells]
        before, after = runs / (runs * (self.scatter + self.of_search) + self.of_run + 1e-12)
        roots = np.sqrt(self.grid.cells[cells] * (after - before).clip(0))[..., None]
        links = roots * self.covariance[cells, count:]
        among_cells = roots * self.covariance[np.ix_(cells, cells)] * roots.transpose(0, 2, 1)
        explained = (links * np.linalg.solve(among_cells + np.eye(len(cells)), links)).sum(axis=1)
        variances = self.covariance.diagonal()[count:] + self.scatter
        return np.sqrt((1 - explained / variances).clip(0))
