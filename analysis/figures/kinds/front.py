"""The Pareto front of a search with two objectives, as the fresh SCMs measure it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import Layout, Line, cell_name
from metatransfer.analysis.cells.labels import measure_label, short, words
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.points import SERIES_ORDER, add_caveats
from metatransfer.analysis.figures.style import grid, shared_legend
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.searches.fresh_scores import FrontPoint, front_points
from metatransfer.analysis.stats.estimates import format_number


def scored_points(cell: CellResults) -> list[FrontPoint]:
    """There are none without two objectives."""
    return [point for point in front_points(cell) if all(point.scores)]


def draw_front(layout: Layout) -> Figure:
    """Each line of the layout is one cell, and all have the same two objectives."""
    figure, stacks = grid(list(layout.panels))
    for [panel], lines in zip(stacks, layout.panels.values(), strict=True):
        for line in lines:
            points = scored_points(line.cells[0])
            add_caveats(panel, replace(line, cells=[*line.cells, *line.cells[0].front]))
            for repeat in dict.fromkeys(point.repeat for point in points):
                _draw_points(panel, line, [point for point in points if point.repeat == repeat])
        _label_axes(panel, lines[0].cells[0])
    shared_legend(figure)
    return figure


def _draw_points(panel: Axes, line: Line, points: Sequence[FrontPoint]) -> None:
    scores = np.array([[(s.value, s.low, s.high) for s in p.scores if s] for p in points])
    scores = np.where(np.isfinite(scores), scores, np.nan)
    (x, x_low, x_high), (y, y_low, y_high) = scores.transpose(1, 2, 0)
    label = short(line.label)
    describe(panel.hlines(y, x_low, x_high, color=line.colour, lw=0.8, alpha=0.45), label)
    describe(panel.vlines(x, y_low, y_high, color=line.colour, lw=0.8, alpha=0.45), label)
    is_beaten = np.array([point.is_dominated for point in points])
    order = np.argsort(x[~is_beaten])
    [front] = panel.plot(x[~is_beaten][order], y[~is_beaten][order], **line.markers)
    front.set(linestyle=line.dashes, label=label, zorder=SERIES_ORDER)
    tips = [Tip(x[index], y[index], _text(line, point)) for index, point in enumerate(points)]
    describe(front, label, tips)
    [beaten] = panel.plot(x[is_beaten], y[is_beaten], linestyle="", **line.markers)
    beaten.set_fillstyle("none")
    describe(beaten, label)


def _text(line: Line, point: FrontPoint) -> str:
    tuned = ", ".join(f"{words(name)} = {format_number(v)}" for name, v in point.params.items())
    return "\n".join(
        [cell_name(line.cells[0]), tuned, " and ".join(map(str, point.scores))]
    ).strip()


def _label_axes(panel: Axes, cell: CellResults) -> None:
    search = cell.record.search
    assert search and search.second_objective
    for axis, name in ((panel.xaxis, search.objective), (panel.yaxis, search.second_objective)):
        measure = cell.task.measure(name)
        axis.set_label_text(f"{short(measure_label(measure), 30)}\n({measure.better} is better)")
        if search.penalty_of(name):
            log_scale(axis)
