"""Stacked bars, one for each cell: how its runs ended, and which searched settings mattered."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.style import bar_chart, ramp, shared_legend
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.searches.importances import importances
from metatransfer.analysis.stats.estimates import percent

_FAILED = ("#222222", "#6b5d4f", "#c2a878")
_OUTCOME_COLOURS = dict(
    zip(OUTCOMES, ("#88a8b8", "#7a1030", "#e2e2e2", "#88a8b8", *_FAILED), strict=True)
)
"""None of them is an arm's colour, and they differ in grey too."""


def draw_outcomes(cells: Sequence[CellResults]) -> Figure:
    counts = pd.DataFrame([cell.outcomes for cell in cells], list(map(cell_name, cells)))
    counts = counts.loc[:, counts.any()]
    colours = [_OUTCOME_COLOURS[outcome] for outcome in counts.columns]
    figure = _draw_stacks(counts.rename(columns=words), colours, "{:,.0f} runs".format)
    figure.axes[0].set_xlabel("runs")
    figure.axes[0].xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def draw_importances(cells: Sequence[CellResults]) -> Figure | None:
    """None if no cell has enough trials."""
    by_cell = {cell_name(cell): found for cell in cells if (found := importances(cell))}
    if not by_cell:
        return None
    shares = pd.DataFrame(by_cell).T.fillna(0).rename(columns=words)
    figure = _draw_stacks(shares, ramp(len(shares.columns)), percent)
    panel = figure.axes[0]
    panel.set_xlabel("share of the variance in the trials' ranks")
    panel.set_xlim(0, max(1, *shares.sum(axis=1)))
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _draw_stacks(
    widths: pd.DataFrame, colours: Sequence[Any], as_text: Callable[[float], str]
) -> Figure:
    """A bar for each row, with a part for each column."""
    names = [name or "all" for name in widths.index]
    figure, panel = bar_chart(names, margin=0.55)
    starts = np.zeros(len(widths))
    for (part, column), colour in zip(widths.items(), colours, strict=True):
        spans = list(zip(starts, starts + column.to_numpy(float), strict=True))
        boxes = [
            [(start, row - 0.4), (end, row - 0.4), (end, row + 0.4), (start, row + 0.4)]
            for row, (start, end) in enumerate(spans)
        ]
        bars = panel.add_collection(PolyCollection(boxes, facecolors=[colour], label=str(part)))
        tips = [
            Tip((start + end) / 2, row, f"{names[row]}\n{part}: {as_text(end - start)}")
            for row, (start, end) in enumerate(spans)
            if end > start
        ]
        describe(bars, tips=tips)
        starts = starts + column.to_numpy(float)
    panel.set_xlim(0, starts.max() or 1)
    shared_legend(figure)
    return figure
