"""Median curves with quartile bands, such as the paper's Figure 2."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.curves import has_samples, needs_samples, quartiles, runs_drawn
from metatransfer.analysis.cells.groups import cell_name
from metatransfer.analysis.cells.labels import capitalise, short, words
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import (
    MAX_FIGURES,
    ReportData,
    ReportFigure,
    Request,
    draw_parts,
)
from metatransfer.analysis.figures.layout import Layout, Line, lay_out
from metatransfer.analysis.figures.points import SERIES_ORDER, add_caveats, add_key
from metatransfer.analysis.figures.style import GREY
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.analysis.stats.survival import Floats
from metatransfer.analysis.tables.selection import unknown_name
from metatransfer.errors import InputError
from metatransfer.schema import Curve, Decision

_MAX_LINEAR_POINTS = 30
_MAX_TIPS = 14
_AsText = Callable[[float, float], str]
_Bands = Mapping[CellResults, pd.DataFrame]


def draw_curves(data: ReportData) -> Iterator[ReportFigure]:
    """Draw each of a task's curves, with a line for each cell."""
    if not (cells := data.started):
        return
    layouts = lay_out(cells, data.palette)
    drawn = [cell for layout in layouts[:MAX_FIGURES] for cell in layout]
    for curve in data.task.curves:
        in_samples = needs_samples(cells, curve)
        bands = _bands(drawn, curve, in_samples)
        if all(band.empty for band in bands.values()):
            continue
        text = "Medians over SCMs, with bands from the first to the third quartile."
        if in_samples:
            text += " Episodes differ in length, so the x axis counts their samples."
        if curve.level and data.task.decision and not all(cell.has_hold for cell in cells):
            text += (
                " A sequential test is traced only at the end of each episode, so it decides "
                "earlier than its curve shows."
            )
        if (room := runs_drawn(len(drawn))) < (runs := max(cell.finished for cell in cells)):
            text += f" Only {room:,} of {runs:,} SCMs are drawn."
        draw = partial(Layout.draw, draw_panel=partial(_draw_quartiles, bands, curve, in_samples))
        yield from draw_parts(curve.y, capitalise(curve.label), text, layouts, draw)


def plot_curve(request: Request, panel: Axes) -> bool:
    """Draw a curve. If a measure has the same name, `x` must name one of the curve's axes."""
    y, x = request.y, request.x
    cells = [cell for cell in request.cells if any(c.y == y for c in cell.task.curves)]
    if not cells:
        return False
    curve = cells[0].task.curve(y)
    axes = [curve.x, "samples"] if has_samples(cells, curve) else [curve.x]
    if x not in axes and any(y in cell.numeric_measures for cell in request.cells):
        return False
    if x and x not in axes:
        raise unknown_name(f"axis for the curve {y} called", x, axes)
    in_samples = x in axes[1:] if x else needs_samples(cells, curve)
    is_drawn = plot_lines(panel, request.lines(cells), curve, in_samples)
    if not is_drawn and not any(cell.failed.mean() > 0.5 for cell in cells if cell.finished):
        thinning = (cells[0].task.decision or Decision).thinning
        raise InputError(f"These cells kept no rows of {y}. See the setting {thinning}.")
    return True


def _bands(cells: Sequence[CellResults], curve: Curve, in_samples: bool) -> _Bands:
    """Return each cell's quartiles, from one pass over the table."""
    return dict(zip(cells, quartiles(cells, curve, in_samples), strict=True))


def plot_lines(panel: Axes, lines: Sequence[Line], curve: Curve, in_samples: bool) -> bool:
    """Draw lines of one cell each, and return whether any of them kept rows."""
    bands = _bands([line.cells[0] for line in lines], curve, in_samples)
    _draw_quartiles(bands, curve, in_samples, panel, lines)
    return not all(band.empty for band in bands.values())


def _draw_quartiles(
    bands: _Bands, curve: Curve, in_samples: bool, panel: Axes, lines: Sequence[Line]
) -> None:
    x_label = "transfer samples" if in_samples else words(curve.x)
    is_log = any(len(band) > _MAX_LINEAR_POINTS for band in bands.values())
    if is_log:
        log_scale(panel.xaxis)
    for line in lines:
        add_caveats(panel, line, opening="left out: ")
        band = bands[line.cells[0]]
        band = band[band.index > 0] if is_log else band
        if band.empty:
            continue
        x, (low, median, high) = band.index.to_numpy(float), band.to_numpy().T
        draw_band(panel, line, x, median, (low, high), is_log, x_label)
    levels = {line.cells[0].record.settings.get(curve.level or "") for line in lines}
    for level in levels - {None}:
        panel.axhline(float(level or 0), color=GREY, linestyle=":", linewidth=0.8)
        add_key(panel, words(curve.level or ""), linestyle=":", linewidth=0.8)
    panel.set(xlabel=x_label, ylabel=short(curve.label, 24))


def draw_band(
    panel: Axes, line: Line, x: Floats, y: Floats, band: Sequence[Floats], is_log: bool, axis: str
) -> None:
    """Draw one cell's median `y` in the band between its quartiles."""

    def as_text(x: float, median: float) -> str:
        return f"{axis} {format_number(x)}: median {format_number(median)}"

    draw_trace(panel, line, x, y, is_log, as_text)
    area = panel.fill_between(x, band[0], band[1], color=line.colour, alpha=0.18, linewidth=0)
    describe(area, short(line.label))


def draw_trace(
    panel: Axes, line: Line, x: Floats, y: Floats, is_log: bool, as_text: _AsText, **look: Any
) -> None:
    """Draw one cell's curve. A few points, evenly along the axis, say `as_text(x, y)` on hover."""
    label, name = short(line.label), cell_name(line.cells[0])
    targets = (np.geomspace if is_log else np.linspace)(x[0], x[-1], _MAX_TIPS)
    spaced = np.unique(x.searchsorted(targets).clip(max=len(x) - 1)).tolist()
    look |= {"linestyle": line.dashes, "markevery": spaced[1::3] or None, **line.markers}
    [artist] = panel.plot(x, y, label=label, zorder=SERIES_ORDER, **look)
    tips = [Tip(x[i], y[i], f"{name}\n{as_text(x[i], y[i])}".strip()) for i in spaced]
    describe(artist, label, tips)
