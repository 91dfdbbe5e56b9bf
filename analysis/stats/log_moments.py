"""The likelihood needs only a few sums of logarithms, for each cell and draw of the bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from metatransfer.analysis.stats.bootstrap import DRAWS, BootstrapDesign, Ints, Units, align_draws
from metatransfer.analysis.stats.survival import Floats, Times

_MAX_LIMITS = 64


@dataclass(frozen=True)
class LogMoments:
    """These sums are the sufficient statistics of a censored log-normal sample, in each draw.

    Attributes:
        counts, sums, squares: [draws, cells], the number, sum and sum of squares of the logarithms
            that were observed.
        censored: [draws, groups], the number of runs in each group that is censored at one limit.
        limits, group_cells: [groups], the logarithm that a group's runs exceed, and its cell.
        inflation: A factor on variances, for `counts` that are weights which follow the residuals.
    """

    design: BootstrapDesign
    counts: Floats
    sums: Floats
    squares: Floats
    censored: Floats
    limits: Floats
    group_cells: Ints
    inflation: float = 1.0

    @classmethod
    def join(cls, cells: Sequence["LogMoments"]) -> "LogMoments":
        """Join the samples of single cells into one."""
        counts, sums, squares, censored = (
            np.hstack(align_draws(*(getattr(cell, name) for cell in cells)))
            for name in ("counts", "sums", "squares", "censored")
        )
        group_cells = np.repeat(np.arange(len(cells)), [len(cell.limits) for cell in cells])
        limits = np.concatenate([cell.limits for cell in cells])
        design = reduce(add, (cell.design for cell in cells))
        return cls(design, counts, sums, squares, censored, limits, group_cells)

    def select(self, cells: np.ndarray) -> "LogMoments":
        """Keep the cells for which the mask `cells` is true."""
        groups = cells[self.group_cells]
        return LogMoments(
            self.design,
            self.counts[:, cells],
            self.sums[:, cells],
            self.squares[:, cells],
            self.censored[:, groups],
            self.limits[groups],
            (cells.cumsum() - 1)[self.group_cells[groups]],
            self.inflation,
        )

    def by_cell(self, values: Floats) -> Floats:
        """Sum [..., groups] into [..., cells]. A cell's groups lie together."""
        totals = np.zeros((*values.shape[:-1], self.counts.shape[1]))
        cells, starts = self._group_starts
        if len(cells):
            is_single = len(cells) == len(self.group_cells)
            totals[..., cells] = values if is_single else np.add.reduceat(values, starts, axis=-1)
        return totals

    @cached_property
    def _group_starts(self) -> tuple[Ints, Ints]:
        return np.unique(self.group_cells, return_index=True)


def of_times(times: Times, units: Units) -> LogMoments:
    """Summarise a cell's times. A run that is `times.failed` has no time, and is left out."""
    observed = np.isfinite(times.values)
    logs = np.log(np.where(observed, times.values, 1))
    limits, members = _limit_groups(times.limits[times.censored])
    groups = np.zeros((len(observed), len(limits)), bool)
    groups[np.flatnonzero(times.censored), members] = True
    totals = units.totals(np.column_stack([observed, logs, logs**2, groups]))
    counts, sums, squares, censored = np.split(totals, [1, 2, 3], axis=1)
    return LogMoments(
        units.design, counts, sums, squares, censored, np.log(limits), np.zeros(len(limits), int)
    )


def _limit_groups(limits: Floats) -> tuple[Floats, Ints]:
    """Return the distinct limits, and which each run has. If too many, neighbours are merged."""
    distinct, members = np.unique(limits, return_inverse=True)
    if len(distinct) <= _MAX_LIMITS:
        return distinct, members
    members = members * _MAX_LIMITS // len(distinct)
    return np.exp(np.bincount(members, np.log(limits)) / np.bincount(members)), members


def of_draws(design: BootstrapDesign, count: int, draws: Floats) -> LogMoments:
    """Summarise cells by `draws` [draws, ...] of the logarithm of a statistic of `count` runs."""
    logs = draws.reshape(len(draws), -1)
    squares = count * (logs**2 + count * logs[1 : DRAWS + 1].var(axis=0))
    no_groups = (logs[:, :0], np.empty(0), np.empty(0, int))
    return LogMoments(design, np.full_like(logs, count), count * logs, squares, *no_groups)
