"""Stacked bars, one for each cell: how its runs ended, and which searched settings mattered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import short, words
from metatransfer.analysis.cells.tuning import importances
from metatransfer.analysis.figures.facets import in_parts
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, draw_parts
from metatransfer.analysis.figures.style import TWO_COLUMNS, StyledFigure, ramp, shared_legend
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.stats.estimates import percent

_MAX_BARS = 40
_FAILED = ("#222222", "#6b5d4f", "#c2a878")
_OUTCOME_COLOURS = dict(
    zip(OUTCOMES, ("#88a8b8", "#7a1030", "#e2e2e2", "#88a8b8", *_FAILED), strict=True)
)
"""No outcome has an arm's colour, and the colours differ in grey too."""


def draw_outcomes(data: ReportData) -> Iterator[ReportFigure]:
    """Show how each cell's runs ended."""
    parts = in_parts(data.cells if data.started else [], _MAX_BARS)
    return draw_parts("outcomes", "Outcomes", "How the runs ended.", parts, _draw_outcomes)


def _draw_outcomes(cells: Sequence[CellResults]) -> Figure:
    counts = pd.DataFrame([cell.outcomes for cell in cells], list(map(cell_name, cells)))
    counts = counts.loc[:, counts.any()]
    colours = [_OUTCOME_COLOURS[outcome] for outcome in counts.columns]
    figure = _draw_stacks(counts.rename(columns=words), colours, "{:,.0f} runs".format)
    figure.axes[0].set_xlabel("runs")
    figure.axes[0].xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def draw_importances(data: ReportData) -> Iterator[ReportFigure]:
    """Show which searched settings mattered, in the cells that have enough trials."""
    by_cell = {cell: shares for cell in data.searched if len(shares := importances(cell)) > 1}
    text = "The rest of the variance is noise, interaction, or shared between settings."
    parts, draw = in_parts(list(by_cell), _MAX_BARS), partial(_draw_importances, by_cell)
    return draw_parts("importances", "Which settings matter", text, parts, draw)


def _draw_importances(
    by_cell: Mapping[CellResults, Mapping[str, float]], cells: Sequence[CellResults]
) -> Figure:
    shares = pd.DataFrame({cell_name(cell): by_cell[cell] for cell in cells}).T.fillna(0)
    figure = _draw_stacks(shares.rename(columns=words), ramp(len(shares.columns)), percent)
    panel = figure.axes[0]
    panel.set_xlabel("share of the variance in the trials' ranks")
    panel.set_xlim(0, max(1, *shares.sum(axis=1)))
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _draw_stacks(
    widths: pd.DataFrame, colours: Sequence[Any], as_text: Callable[[float], str]
) -> Figure:
    """Draw a horizontal bar for each row, with a part for each column."""
    names = [name or "all" for name in widths.index]
    labels = [short(name, 50) for name in names]
    bar_height = 0.17 + 0.12 * max(label.count("\n") for label in labels)
    figure = StyledFigure((TWO_COLUMNS, 0.55 + bar_height * len(labels)), layout="constrained")
    panel = figure.add_subplot()
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(len(labels) - 0.5, -0.5)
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
