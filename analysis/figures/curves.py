"""Median curves with quartile bands, such as the paper's Figure 2."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from analysis.cells import Cell, axis_of, series_of
from analysis.curves import quartiles
from analysis.estimates import number
from analysis.figures.style import (
    GREY,
    MOST_PANELS,
    ordered_colours,
    panels,
    plain_log_ticks,
    short,
    words,
)
from analysis.manifest import Curve


def draw_curves(cells: Sequence[Cell], curve: Curve) -> Figure | None:
    """One panel for each series and one line for each cell. None if no rows were kept."""
    axis = axis_of(cells)
    series = series_of(cells, axis)
    figure, axes = panels(list(series), (4.2, 2.9))
    for panel, members in zip(axes, series.values(), strict=False):
        members = [cell for cell in members if len(cell.runs)][:MOST_PANELS]
        for cell, colour in zip(members, ordered_colours(len(members)), strict=True):
            band = quartiles(cell, curve)
            if band.empty:
                continue
            label = number(cell.record.settings[axis]) if axis else short(cell.label())
            panel.fill_between(band.index, band[0.25], band[0.75], color=colour, alpha=0.2, lw=0)
            panel.plot(band.index, band[0.5], color=colour, label=label)
        if not panel.lines:
            continue
        if panel.get_legend_handles_labels()[0]:
            panel.legend(title=axis and words(axis))
        if panel.dataLim.x0 > 0 and panel.dataLim.x1 > 30 * panel.dataLim.x0:
            panel.set_xscale("log")
            plain_log_ticks(panel.xaxis)
        for level in {cell.record.settings.get(curve.level or "") for cell in members} - {None}:
            panel.axhline(float(level or 0), color=GREY, linestyle=":", linewidth=1)
        panel.set(xlabel=words(curve.x), ylabel=curve.label)
    return figure if any(panel.lines for panel in axes) else None
