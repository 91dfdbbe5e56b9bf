"""The share of runs that have converged, against time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from metatransfer.analysis.cells.groups import Layout, Line
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.figures.hover import describe
from metatransfer.analysis.figures.kinds.curves import spaced, trace
from metatransfer.analysis.figures.points import add_caveats
from metatransfer.analysis.figures.style import GREY, grid, shared_legend
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.stats.estimates import format_number, percent
from metatransfer.schema import Measure

_MAX_STEPS = 400


def draw_incidence(layout: Layout, measure: Measure) -> Figure:
    figure, stacks = grid(list(layout.panels))
    for [panel], lines in zip(stacks, layout.panels.values(), strict=True):
        plot_incidence(panel, lines, measure)
    shared_legend(figure)
    return figure


def plot_incidence(panel: Axes, lines: Sequence[Line], measure: Measure) -> None:
    """Cumulative incidence. Each line is one cell."""
    for line in lines:
        if line.cells[0].finished:
            _draw_steps(panel, line, measure)
            add_caveats(panel, line)
    log_scale(panel.xaxis)
    panel.axhline(0.5, color=GREY, linestyle=":", linewidth=0.8)
    panel.set(xlabel=measure.unit, ylabel="runs converged", ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
    panel.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_steps(panel: Axes, line: Line, measure: Measure) -> None:
    """One curve, up to its last step or to a budget that censored a run. It may be thinned."""
    runs = line.cells[0].times(measure.name)
    times, shares, _ = runs.incidence()
    stride = 1 + len(times) // _MAX_STEPS
    kept = slice((len(times) - 1) % stride, None, stride)
    is_open = runs.censored.any() or not len(times)
    x = np.append(times[kept], runs.limits.max() if is_open else 1.5 * times[-1])
    x = np.append(0.7 * x[0], x)
    y = np.append(0, shares[kept])
    y = np.append(y, y[-1])
    texts = [
        (index, f"{percent(y[index])} converged by {format_number(x[index])} {measure.unit}")
        for index in spaced(x, is_log=True)
    ]
    trace(panel, line, x, y, texts, drawstyle="steps-post")
    if runs.censored.any():
        [tick] = panel.plot(x[-1], y[-1], "|", color=line.colour, markersize=7)
        describe(tick, short(line.label))
