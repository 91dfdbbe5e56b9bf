"""The curves that a user's runs and trials report, also while they are going."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import median_low
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from metatransfer.analysis.cells import reported
from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.cells.reported import EPISODES, STEP, TRIAL, ReportedCurve
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, Request, draw_parts
from metatransfer.analysis.figures.kinds.curves import draw_band
from metatransfer.analysis.figures.layout import Layout, Line, lay_out, lay_out_apart
from metatransfer.analysis.figures.points import add_caveats, add_key
from metatransfer.analysis.figures.style import COLOURS, GREY
from metatransfer.analysis.figures.ticks import log_scale, spans_orders
from metatransfer.analysis.results.running import RunningRun
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.analysis.tables.selection import unknown_name
from metatransfer.errors import InputError

_MAX_NAMES, _MAX_CELLS, _MAX_SEARCHES = 6, 48, 12
_FAR = 30
"""A curve has run away if it peaks this many times as high as most curves do and as its own median,
or by the fifth power of this above most. Chosen by hand."""
_OF_RUNS = (
    "A band has the median and the quartiles of a cell's finished runs. A thin line is a single "
    f"run, of which a cell has up to {reported.MAX_ALONE} of each kind."
)
_LOOKS: dict[str, dict[str, Any]] = {
    reported.LONGER: {},
    reported.DONE: {"color": COLOURS[0]},
    reported.STOPPED: {"color": "#999999", "marker": "o", "mfc": "white", "ms": 2.5, "zorder": 1.5},
    reported.FAILED: {"color": "black", "marker": "x", "linestyle": ":"},
    reported.RUNNING: {"color": COLOURS[2], "marker": ">"},
    reported.WINNER: {"color": COLOURS[1], "marker": "*", "ms": 8, "linewidth": 1.6, "zorder": 3},
}
"""The marker stands at a curve's end. The colours are for trials, since a run has its cell's."""
_Curves = Mapping[CellResults, Sequence[ReportedCurve]]


def draw_reported(data: ReportData, tuning: bool, is_opening: bool) -> Iterator[ReportFigure]:
    """Draw each name that the runs report, or else the one by which the trials are judged.

    These figures open a report until a run has finished, and are folded from then on.
    """
    if is_opening == bool(data.started) or not reported.reported_names(data.cells):
        return
    folders = {cell.results.folder for cell in data.cells}
    going = {run.cell_id for folder in folders for run in RunningRun.all_in(folder)}
    begun = set(data.searched if tuning else data.started)
    cells = [cell for cell in data.cells if cell in begun or cell.record.cell_id in going]
    cells.sort(key=lambda cell: cell.record.cell_id not in going)
    room = _MAX_SEARCHES if tuning else _MAX_CELLS
    by_cell = {cell: reported.reported_curves(cell, tuning) for cell in cells[:room]}
    judged = [s.early_stop.measure for c in cells if (s := c.record.search) and s.early_stop]
    names = list(dict.fromkeys(name for curves in by_cell.values() for name in curves))
    names.sort(key=lambda name: (name not in judged, name != data.measure.name))
    shown = names[: 1 if tuning else _MAX_NAMES]
    text = "Each line is the first run of a trial." if tuning else _OF_RUNS
    if any((len(c.trials) if tuning else c.finished) > reported.MAX_ALIKE for c in cells):
        text += f" Of a cell's runs that ended alike, the first {reported.MAX_ALIKE} are used."
    if left_out := [*names[len(shown) :], *map(cell_name, cells[room:])]:
        text += f" These are left out, and `metatransfer plot` draws them: {first_few(left_out)}."
    for number, name in enumerate(shown, start=1):
        curves = {cell: each[name] for cell, each in by_cell.items() if name in each}
        layouts = (lay_out_apart if tuning else lay_out)(list(curves), data.palette)
        draw = partial(Layout.draw, draw_panel=partial(_draw, curves, name, STEP, tuning))
        stem = "trial-curves" if tuning else f"curve-{number}-" + re.sub(r"(?a)\W", "_", name)
        title = f"The {'trials' if tuning else 'runs'}' curves of {name}"
        yield from draw_parts(stem, title, text, layouts, draw)


def plot_reported(request: Request, panel: Axes) -> bool:
    """Draw a reported name over its steps. Until a reported run has any, the trials are drawn."""
    y, x, cells = request.y, request.x or "", request.cells
    is_setting = any(x in cell.record.swept and y in cell.numeric_measures for cell in cells)
    if x not in (STEP, EPISODES) or is_setting or not (names := reported.reported_names(cells)):
        return False
    if y not in names:
        if any(curve.y == y for cell in cells for curve in cell.task.curves):
            return False
        raise unknown_name("reported name", y, names)
    for tuning in (True,) if request.by == TRIAL else (False, True):
        read = ((cell, reported.reported_curves(cell, tuning, x).get(y)) for cell in cells)
        if curves := {cell: each for cell, each in read if each}:
            break
    else:
        who = TRIAL if request.by == TRIAL else "run"
        raise InputError(f"No {who} of these cells has a curve of {y} over {x}.")
    if tuning and len(curves) > 1:
        raise InputError(
            f"The trials' curves are of one cell, and {len(curves):,} are chosen. Pick one with "
            f"`where`, such as: {cell_name(next(iter(curves)))}."
        )
    lines = request.palette.lines(list(curves), []) if tuning else request.lines(list(curves))
    _draw(curves, y, x, tuning, panel, lines)
    return True


def _draw(
    curves: _Curves, name: str, axis: str, tuning: bool, panel: Axes, lines: Sequence[Line]
) -> None:
    """Draw one panel, on scales that suit all `curves`."""
    every = [curve for each in curves.values() for curve in each]
    ends = [c.x[-1] for c in every if c.state not in (reported.RUNNING, reported.FAILED)]
    if is_log := spans_orders(ends):
        log_scale(panel.xaxis)
    low, high = _scale_values(panel, every)
    for line in lines:
        cell, label = line.cells[0], "" if tuning else short(line.label)
        if not tuning:
            add_caveats(panel, line)
        for state, run, x, y, band in curves[cell]:
            kept = (x > 0) | (not is_log)
            if not kept.any():
                continue
            x, y = x[kept], y[kept]
            if len(outside := np.flatnonzero((y < low) | (y > high))):
                edge = x[outside[0]], y[outside[0]].clip(low, high)
                panel.plot(*edge, "^", color=GREY, ms=3, clip_on=False, label="off the scale")
            if state == reported.MEDIAN:
                draw_band(panel, line, x, y, [q[kept].clip(low, high) for q in band], is_log, axis)
                continue
            look = {"linewidth": 0.7, "ms": 4, "mew": 0.7, **_LOOKS[state]}
            add_key(panel, state, **look | ({} if tuning else {"color": GREY}))
            look |= {} if tuning else {"color": line.colour}
            [artist] = panel.plot(x, y.clip(low, high), markevery=[-1], clip_on=False, **look)
            tip = f"{cell_name(cell)}\n{run}: {state}\n{axis} {x[-1]:,.0f}: {format_number(y[-1])}"
            describe(artist, label or state, [Tip(x[-1], y[-1].clip(low, high), tip.strip())])
        if label and curves[cell][0].state != reported.MEDIAN:
            add_key(panel, label, color=line.colour, zorder=3)
    panel.set(xlabel=axis.replace("_", " "), ylabel=short(name, 24))


def _scale_values(panel: Axes, curves: Sequence[ReportedCurve]) -> tuple[float, float]:
    """Scale the y axis to all but the heights of curves that run away, and return its limits."""
    whole = [c for c in curves if c.state not in (reported.FAILED, reported.LONGER)] or curves
    usual = median_low(float(abs(curve.y).max()) for curve in whole) or np.inf
    lines = [y for curve in curves for y in (curve.y, *curve.band)]
    for number, y in enumerate(lines):
        if abs(y).max() > _FAR * np.clip(np.median(abs(y)), usual, _FAR**4 * usual):
            lines[number] = y[abs(y) <= 2 * usual]
    low, high = np.quantile(np.concatenate(lines), [0, 1]).tolist()
    if 0 < 10 * low <= high:
        log_scale(panel.yaxis)
        factor = (high / low) ** 0.05
        return panel.set_ylim(low / factor, high * factor)
    margin = 0.05 * (high - low or abs(high) or 1)
    return panel.set_ylim(low - margin, high + margin)
