"""A measure against the swept number, with every run and the floor."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.cells import Cell, axis_of, position, series_of
from analysis.estimates import number
from analysis.figures.style import COLOURS, GREY, panels, plain_log_ticks, short, words
from analysis.manifest import Measure

_MOST_DOTS = 200
_MOST_CELLS = 40


def draw_scaling(cells: Sequence[Cell]) -> Figure:
    """The headline measure: one panel for each series, all on one scale."""
    axis, measure = axis_of(cells), cells[0].task.headline
    series = series_of(cells, axis) if axis else {"": list(cells)}
    figure, axes = panels(list(series), (4.2, 2.9))
    for panel, members in zip(axes, series.values(), strict=False):
        if axis is None:
            members = members[:_MOST_CELLS]
        places = [position(cell, axis) if axis else i for i, cell in enumerate(members)]
        if panel is not axes[0]:
            panel.sharey(axes[0])
        _draw_series(panel, members, places, measure, "-" if axis else "")
        if axis is None:
            labels = [short(cell.label()) for cell in members]
            panel.set_xticks(places, labels, rotation=30, horizontalalignment="right")
            panel.set_xlim(-0.5, len(places) - 0.5)
        else:
            _label_axis(panel, axis, places)
        panel.set_ylabel(f"{words(measure.name)}\n({measure.unit})")
    if measure.budget:
        axes[0].set_yscale("log")
        plain_log_ticks(axes[0].yaxis)
    entries = {line.get_label(): line for panel in axes for line in panel.lines}
    shown = {str(label): line for label, line in entries.items() if str(label)[0] != "_"}
    figure.legend(shown.values(), shown.keys(), loc="outside lower center", ncols=4)
    return figure


def _draw_series(
    panel: Axes, cells: Sequence[Cell], places: Sequence[float], measure: Measure, line: str
) -> None:
    for cell, place in zip(cells, places, strict=True):
        values = cell.runs[measure.name].astype(float)
        dots = values.dropna().head(_MOST_DOTS)
        panel.plot([place] * len(dots), dots, "o", c=GREY, ms=3, mew=0, alpha=0.3, label="one run")
        reach = values.max()
        if measure.budget and values.isna().any():
            unfinished = cell.runs.loc[values.isna(), list(measure.budget)]
            budgets = unfinished.astype(float).prod(axis=1).unique()
            reach = np.nanmax([reach, *budgets])
            panel.plot([place] * len(budgets), budgets, "^", c=COLOURS[1], label="not converged")
        if found := cell.headline:
            low, high = max(found.low, values.min()), min(found.high, reach)
            panel.vlines(place, low, high, COLOURS[0], linewidth=2)
    medians = [cell.headline.value if cell.headline else math.nan for cell in cells]
    panel.plot(
        places, medians, "o" + line, c=COLOURS[0], ms=5, label=f"{measure.statistic}, 95% interval"
    )
    if measure.floor:
        floors = [cell.floor or math.nan for cell in cells]
        panel.plot(places, floors, "_" + 2 * line, c="black", ms=9, lw=1, label="floor")


def _label_axis(panel: Axes, axis: str, places: Sequence[float]) -> None:
    panel.set_xlabel(words(axis))
    if min(places) > 0 and max(places) >= 4 * min(places):
        panel.set_xscale("log")
        plain_log_ticks(panel.xaxis)
    if len(places) <= 10:
        panel.set_xticks(places, [number(float(place)) for place in places])
        panel.set_xticks([], minor=True)
