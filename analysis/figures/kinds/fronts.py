"""Pareto fronts: that of a search with two objectives, and what fewer episodes cost in samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.groups import cell_name, varying_keys
from metatransfer.analysis.cells.labels import measure_label, short, words
from metatransfer.analysis.cells.tuning import FrontPoint, front_points, time_measures, trade_off
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, draw_parts
from metatransfer.analysis.figures.layout import Layout, Line, lay_out, lay_out_lines
from metatransfer.analysis.figures.points import SERIES_ORDER, add_caveats
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.searches.edges import length_settings
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.schema import Measure


def draw_fronts(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the fronts as fresh SCMs measure them, in a figure for each pair of objectives."""
    text = (
        "The trials of the Pareto front, run again on fresh SCMs, with 95% intervals. A hollow "
        "point is beaten there in both objectives. Each is a mean or, for a time, a geometric "
        "mean."
    )
    scored = filter(_scored_points, data.cells)
    groups = group_by(scored, lambda cell: cell.record.search and cell.record.search.objectives)
    for number, cells in enumerate(groups.values(), start=1):
        name, layouts = f"front-{number}" if number > 1 else "front", lay_out(cells, data.palette)
        draw = partial(Layout.draw, draw_panel=_draw_lines)
        yield from draw_parts(name, "The Pareto front", text, layouts, draw)


def _scored_points(cell: CellResults) -> list[FrontPoint]:
    return [point for point in front_points(cell) if all(point.scores)]


def _draw_lines(panel: Axes, lines: Sequence[Line]) -> None:
    for line in lines:
        points = _scored_points(line.cells[0])
        add_caveats(panel, replace(line, cells=[*line.cells, *line.cells[0].front]))
        for repeat in dict.fromkeys(point.repeat for point in points):
            _draw_points(panel, line, [point for point in points if point.repeat == repeat])
    cell = lines[0].cells[0]
    search = cell.record.search
    assert search
    for axis, name in zip((panel.xaxis, panel.yaxis), search.objectives, strict=True):
        measure = cell.task.measure(name)
        axis.set_label_text(f"{short(measure_label(measure), 30)}\n({measure.better} is better)")
        if search.penalty_of(name):
            log_scale(axis)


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


def draw_trade_off(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the time to converge in episodes against that in samples.

    Each cell that searched an episode's length has a line, and so has each sweep of it.
    """
    times, lengths = time_measures(data.task), set(length_settings(data.task))
    if not (times and lengths):
        return
    cells = [cell for cell in data.cells if cell.has_hold and lengths & _varied(cell, times)]
    keys = varying_keys(cells, without=lengths)
    lines = data.palette.lines(cells, keys, by=next(iter(keys), None))
    lines = [line for line in lines if len(_times_of(line, times))]
    text = (
        "Longer episodes mean fewer of them, but often more samples. From a search, a line "
        "joins the trials that no other beats in both, of those in which every tuning run "
        "converged. From a sweep, it joins the cells' medians."
    )
    title = f"{times[0].unit.capitalize()} against {times[1].unit}"
    layouts = lay_out_lines(lines, data.palette, [])
    draw = partial(Layout.draw, draw_panel=partial(_draw_trade_off, times))
    yield from draw_parts("trade-off", title, text, layouts, draw)


def _draw_trade_off(times: tuple[Measure, Measure], panel: Axes, lines: Sequence[Line]) -> None:
    for line in lines:
        _draw_times(panel, line, times)
    for line in lines:
        add_caveats(panel, line)
    for axis, time in zip((panel.xaxis, panel.yaxis), times, strict=True):
        axis.set_label_text(measure_label(time))
        log_scale(axis)


def _varied(cell: CellResults, times: Sequence[Measure]) -> set[str]:
    """Return a cell's swept settings, and those that it searched for one of the times."""
    search = cell.record.search
    is_timed = search and search.objective in [time.name for time in times]
    return {*cell.record.swept, *(cell.space if is_timed else ())}


def _times_of(line: Line, times: tuple[Measure, Measure]) -> np.ndarray:
    """Return both times [points, 2] of one cell's Pareto front, or of each cell's medians."""
    if len(line.cells) == 1 and line.cells[0].record.search:
        trials = trade_off(line.cells[0], times)
        return trials.loc[trials["front"].astype(bool), ["steps", "spent"]].to_numpy(float)
    medians = [[cell.estimate(time.name) for time in times] for cell in line.cells]
    return np.array(sorted((x.value, y.value) for x, y in medians if x and y))


def _draw_times(panel: Axes, line: Line, times: tuple[Measure, Measure]) -> None:
    points = _times_of(line, times)
    label, (steps, spent) = short(line.label), times
    [artist] = panel.plot(*points.T, ls=line.dashes, lw=0.9, label=label, **line.markers)
    tips = []
    for x, y in points:
        text = f"{format_number(x)} {steps.unit}, {format_number(y)} {spent.unit}"
        tips.append(Tip(x, y, f"{line.label}\n{text}".strip()))
    describe(artist, label, tips)
