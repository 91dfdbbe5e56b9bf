"""The Pareto front of a search with two objectives, as the fresh SCMs measure it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import measure_label, short, words
from metatransfer.analysis.cells.tuning import FrontPoint, front_points
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import OPENING, FigureKind
from metatransfer.analysis.figures.layout import Layout, Line, lay_out
from metatransfer.analysis.figures.points import SERIES_ORDER, add_caveats
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.stats.estimates import format_number


class Fronts(FigureKind[Layout]):
    """Draws a figure for each pair of objectives, with a line for each cell."""

    part = OPENING

    def applies(self) -> dict[str, Layout]:
        by_objectives: dict[tuple[str, ...], list[CellResults]] = {}
        for cell in self.cells:
            if (search := cell.record.search) and _scored_points(cell):
                by_objectives.setdefault(search.objectives, []).append(cell)
        return {
            f"front-{number}" if number > 1 else "front": lay_out(members, self.palette)
            for number, members in enumerate(by_objectives.values(), start=1)
        }

    def draw(self, layout: Layout) -> Figure:
        return layout.draw(_draw_lines)

    def caption(self, layout: Layout) -> tuple[str, str]:
        text = (
            "The trials of the Pareto front, run again on fresh SCMs, with 95% intervals. A hollow "
            "point is beaten there in both objectives. Each is a mean or, for a time, a geometric "
            "mean."
        )
        return "The Pareto front", text + layout.omitted


def _scored_points(cell: CellResults) -> list[FrontPoint]:
    return [point for point in front_points(cell) if all(point.scores)]


def _draw_lines(panel: Axes, lines: Sequence[Line]) -> None:
    for line in lines:
        points = _scored_points(line.cells[0])
        add_caveats(panel, replace(line, cells=[*line.cells, *line.cells[0].front]))
        for repeat in dict.fromkeys(point.repeat for point in points):
            _draw_points(panel, line, [point for point in points if point.repeat == repeat])
    _label_axes(panel, lines[0].cells[0])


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
    return f"{cell_name(line.cells[0])}\n{tuned}\n{' and '.join(map(str, point.scores))}".strip()


def _label_axes(panel: Axes, cell: CellResults) -> None:
    search = cell.record.search
    assert search
    for axis, name in zip((panel.xaxis, panel.yaxis), search.objectives, strict=True):
        measure = cell.task.measure(name)
        axis.set_label_text(f"{short(measure_label(measure), 30)}\n({measure.better} is better)")
        if search.penalty_of(name):
            log_scale(axis)
