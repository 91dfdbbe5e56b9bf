"""Median curves with quartile bands, such as the paper's Figure 2."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.curves import quartiles
from metatransfer.analysis.cells.groups import Layout, Line, cell_name
from metatransfer.analysis.cells.labels import short, words
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.points import SERIES_ORDER, add_caveats, add_key
from metatransfer.analysis.figures.style import GREY, colours_for, grid, shared_legend
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.schema import Curve

SAMPLES = "transfer samples"
_MAX_LINEAR_POINTS = 30
_MAX_TIPS = 14


def draw_curves(layout: Layout, curve: Curve, in_samples: bool) -> Figure | None:
    """Each line of the layout is one cell. None if no rows were kept."""
    bands = dict(
        zip(map(id, layout.cells), quartiles(layout.cells, curve, in_samples), strict=True)
    )
    if all(band.empty for band in bands.values()):
        return None
    figure, stacks = grid(list(layout.panels))
    is_log = _is_long(list(bands.values()))
    for [panel], lines in zip(stacks, layout.panels.values(), strict=True):
        line_bands = [bands[id(line.cells[0])] for line in lines]
        _draw_quartiles(panel, lines, line_bands, curve, in_samples, is_log)
    shared_legend(figure)
    return figure


def plot_curves(panel: Axes, lines: Sequence[Line], curve: Curve, in_samples: bool) -> bool:
    """Each line is one cell. Returns whether any of them kept rows."""
    bands = quartiles([line.cells[0] for line in lines], curve, in_samples)
    _draw_quartiles(panel, lines, bands, curve, in_samples, _is_long(bands))
    return not all(band.empty for band in bands)


def draw_bands(
    panel: Axes, cells: Mapping[str, CellResults], curve: Curve, legend: str | None = None
) -> None:
    """Each labelled cell's curve as a plain line, as the papers draw them."""
    lines = [
        Line(label, [cell], colour, "", "full", "-")
        for (label, cell), colour in zip(cells.items(), colours_for(cells), strict=True)
    ]
    if plot_curves(panel, lines, curve, in_samples=False) and any(cells):
        many_short_labels = len(cells) > 6 and max(map(len, cells)) < 12
        panel.legend(title=legend, ncols=2 if many_short_labels else 1)


def _is_long(bands: Sequence[pd.DataFrame]) -> bool:
    return any(len(band) > _MAX_LINEAR_POINTS for band in bands)


def _draw_quartiles(
    panel: Axes,
    lines: Sequence[Line],
    bands: Sequence[pd.DataFrame],
    curve: Curve,
    in_samples: bool,
    is_log: bool,
) -> None:
    x_label = SAMPLES if in_samples else words(curve.x)
    if is_log:
        log_scale(panel.xaxis)
    for line, band in zip(lines, bands, strict=True):
        add_caveats(panel, line, opening="left out: ")
        band = band[band.index > 0] if is_log else band
        if band.empty:
            continue
        x, (low, median, high) = band.index.to_numpy(float), band.to_numpy().T
        texts = [
            (index, f"{x_label} {format_number(x[index])}: median {format_number(median[index])}")
            for index in spaced(x, is_log)
        ]
        trace(panel, line, x, median, texts)
        area = panel.fill_between(x, low, high, color=line.colour, alpha=0.18, linewidth=0)
        describe(area, short(line.label))
    levels = {line.cells[0].record.settings.get(curve.level or "") for line in lines}
    for level in levels - {None}:
        panel.axhline(float(level or 0), color=GREY, linestyle=":", linewidth=0.8)
        add_key(panel, words(curve.level or ""), linestyle=":", linewidth=0.8)
    panel.set(xlabel=x_label, ylabel=short(curve.label, 24))


def trace(
    panel: Axes,
    line: Line,
    x: np.ndarray,
    y: np.ndarray,
    texts: Sequence[tuple[int, str]],
    **look: Any,
) -> None:
    """One cell's curve. `texts` are what the points at some indices say on hover."""
    label, name = short(line.label), cell_name(line.cells[0])
    marked = [index for index, _ in texts][1::3]
    look |= {"linestyle": line.dashes, "markevery": marked or None, **line.markers}
    [artist] = panel.plot(x, y, label=label, zorder=SERIES_ORDER, **look)
    describe(artist, label, [Tip(x[i], y[i], f"{name}\n{text}".strip()) for i, text in texts])


def spaced(x: np.ndarray, is_log: bool) -> list[int]:
    """The indices of a few points that lie evenly along an axis."""
    targets = (np.geomspace if is_log else np.linspace)(x[0], x[-1], _MAX_TIPS)
    return np.unique(x.searchsorted(targets).clip(max=len(x) - 1)).tolist()
