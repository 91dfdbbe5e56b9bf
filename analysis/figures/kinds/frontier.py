"""A frontier is drawn as its equal-cost curves, beside the law of the best size."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from metatransfer.analysis.cells.labels import short, words
from metatransfer.analysis.cells.series import format_group
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, Request
from metatransfer.analysis.figures.style import COLOURS, TWO_COLUMNS, StyledFigure, shared_legend
from metatransfer.analysis.figures.ticks import log_scale, tick_label
from metatransfer.analysis.laws.frontier.folders import reported_frontiers
from metatransfer.analysis.laws.frontier.frontier import BOTH, ENVELOPE, SUM_LAW, Frontier
from metatransfer.analysis.report.findings.phrases import abridge
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError

_MAX_CURVES, _POINTS, _REACH = 7, 60, 3.0
"""A curve is drawn up to `_REACH` from its middle, in the logarithm of the size."""
_RAMP = ListedColormap(colormaps["viridis"](np.linspace(0, 0.85, 64)))
_MINIMUM: dict[str, Any] = {"marker": "D", "ms": 3.8, "color": "black", "ls": "", "zorder": 4}
_CAPTION = (
    "Each dot is a cell, coloured by its cost. A curve interpolates the cells near one budget, "
    "which is written at its end. A diamond marks a clear minimum between the sizes that were "
    "run. A band is a 95% interval."
)


def frontier_figure(frontiers: Sequence[Frontier]) -> Figure:
    """Draw a row of two panels for each frontier."""
    figure = StyledFigure((TWO_COLUMNS, 0.4 + 2.5 * len(frontiers)), layout="constrained")
    grid = figure.subplots(len(frontiers), 2, squeeze=False, width_ratios=(3, 2))
    for (left, right), frontier in zip(grid, frontiers, strict=True):
        left.set_title(short(format_group(frontier.series.group), 60))
        _draw_sizes(right, frontier, *_draw_curves(left, frontier))
    shared_legend(figure)
    return figure


def _draw_curves(panel: Axes, frontier: Frontier) -> tuple[Floats, Floats]:
    """Draw the loss against the size at several budgets. Return the costs and sizes of minima."""
    surface, envelope, columns = frontier.surface, frontier.envelope, frontier.columns
    assert surface
    norm = Normalize(surface.costs.min(), surface.costs.max())
    dots = np.exp(surface.sizes), frontier.loss.values(surface.losses)
    area = 12 if len(surface.sizes) < 100 else 5
    panel.scatter(*dots, area, _RAMP(norm(surface.costs)), alpha=0.6, linewidths=0)
    budgets, lows, highs = surface.budgets.T
    line = envelope.line if envelope else np.polyfit(surface.costs, surface.sizes, 1)
    totals = surface.cost_law.total(budgets)
    is_used = np.isin(budgets, envelope.budgets if envelope else ())
    middles = np.polyval(line, budgets)[:, None]
    sizes = np.linspace(lows, highs, _POINTS).T.clip(middles - _REACH, middles + _REACH)
    losses = surface.curves(budgets, line, sizes - middles)
    least = losses.argmin(axis=1)
    has_minimum = is_used & (least > 0) & (least < _POINTS - 1)
    shown = np.flatnonzero(is_used if is_used.sum() > 2 else np.ones_like(is_used))
    for row in shown[:: -(-len(shown) // _MAX_CURVES) or 1]:
        is_seen = losses[row] <= max(surface.losses.max(), losses[row].min())
        x, y = np.exp(sizes[row, is_seen]), frontier.loss.values(losses[row, is_seen])
        colour = _RAMP(norm(budgets[row]))
        panel.plot(x, y, color=colour)
        label = tick_label(float(f"{totals[row]:.2g}"))
        place = {"textcoords": "offset points", "va": "center", "fontsize": 6.5, "color": colour}
        panel.annotate(label, (x[-1], y[-1]), (2, 0), **place)
        if has_minimum[row]:
            lowest = losses[row, is_seen].argmin()
            panel.plot(x[lowest], y[lowest], label="minimum of a curve", **_MINIMUM)
    if not frontier.refusal:
        costs = np.geomspace(frontier.budgets[0], frontier.budgets[-1], 20)
        names = columns.size, columns.measure
        best = [[row[name][BOTH].value for name in names] for row in frontier.at(costs)]
        panel.plot(*np.transpose(best), color="black", linewidth=0.9, label="frontier")
    panel.set(xlabel=short(words(columns.size)), ylabel=short(words(columns.measure)))
    log_scale(panel.xaxis)
    if not frontier.loss.is_score and frontier.loss.low >= 0:
        log_scale(panel.yaxis)
    panel.set_xlim(right=np.exp(surface.sizes.max() + 0.16 * np.ptp(surface.sizes)))
    return totals[has_minimum], np.exp(sizes[has_minimum, least[has_minimum]])


def _draw_sizes(panel: Axes, frontier: Frontier, budgets: Floats, minima: Floats) -> None:
    """Draw each method's best size against the cost, over the cells."""
    surface, columns = frontier.surface, frontier.columns
    assert surface
    totals = surface.cost_law.total(surface.costs)
    panel.scatter(totals, np.exp(surface.sizes), 5, "#BBBBBB", linewidths=0)
    panel.plot(budgets, minima, **_MINIMUM)
    panel.set(xlabel=short(words(columns.cost)), ylabel=short(f"best {words(columns.size)}"))
    log_scale(panel.xaxis)
    log_scale(panel.yaxis)
    if frontier.refusal:
        panel.set_title("not determined")
        return
    costs = surface.cost_law.total(np.linspace(surface.costs.min(), surface.costs.max(), 20))
    best = [row[columns.size] for row in frontier.at(costs)]
    looks = (ENVELOPE, "envelope", COLOURS[0], "-"), (SUM_LAW, "sum law", COLOURS[1], "--")
    for method, label, colour, dashes in looks:
        if method in best[0]:
            values, lows, highs = np.transpose([astuple(each[method])[:3] for each in best])
            panel.plot(costs, values, dashes, color=colour, label=label)
            panel.fill_between(costs, lows, highs, color=colour, alpha=0.15, linewidth=0)
    panel.set_title(f"exponent {abridge(frontier.exponents[columns.size][BOTH])}")


def draw_frontiers(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the equal-cost curves, where a study's runs have a size and a cost."""
    if drawn := [each for each in data.frontiers if each.surface]:
        title = f"Equal-cost curves, and the best {words(drawn[0].columns.size)} at each budget"
        yield ReportFigure("frontier", title, _CAPTION, frontier_figure(drawn))


def plot_frontier(request: Request, panel: Axes) -> bool:
    if request.y != "frontier" or "frontier" in request.cells[0].numeric_measures:
        return False
    frontiers = reported_frontiers(request.cells)
    if len(frontiers) != 1:
        raise InputError(
            f"These cells have {len(frontiers)} frontiers, and a figure has room for one. Choose "
            "a group with `where`, or name a size and a cost to `metatransfer frontier --out FILE`."
        )
    if not frontiers[0].surface:
        raise InputError(f"There is no frontier: {frontiers[0].refusal}.")
    _draw_curves(panel, frontiers[0])
    return True
