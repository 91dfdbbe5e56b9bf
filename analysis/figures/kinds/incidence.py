"""The share of runs that have converged, against time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.figures.hover import describe
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, Request, draw_parts
from metatransfer.analysis.figures.kinds.curves import draw_trace
from metatransfer.analysis.figures.layout import Layout, Line, lay_out
from metatransfer.analysis.figures.points import add_caveats
from metatransfer.analysis.figures.style import GREY
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.stats.estimates import format_number, percent
from metatransfer.analysis.tables.selection import key_names, unknown_name
from metatransfer.schema import Measure

_MAX_STEPS = 400


def draw_incidence(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the cumulative incidence of converging, with a line for each cell."""
    if data.started and (time := _time_of(data.cells[0])).budget:
        text = (
            "Cumulative incidence, by Kaplan and Meier's product. Wrong and failed runs never "
            "converge, so they lower the level at which a curve ends. A tick marks censored runs."
        )
        draw = partial(Layout.draw, draw_panel=partial(_draw_lines, time))
        layouts = lay_out(data.started, data.palette)
        yield from draw_parts("incidence", "Time to converge", text, layouts, draw)


def plot_incidence(request: Request, panel: Axes) -> bool:
    """Draw `converged` against a time, which `x` may name by its first word."""
    if request.y != "converged" or request.x in key_names(request.cells):
        return False
    task = request.cells[0].task
    times = {measure.name: measure for measure in task.measures if measure.budget}
    for measure in list(times.values()):
        times.setdefault(measure.name.partition("_")[0], measure)
    name = request.x or _time_of(request.cells[0]).name
    if name not in times:
        raise unknown_name("time to converge called", name, times)
    timed = [cell for cell in request.cells if times[name].name in cell.numeric_measures]
    _draw_lines(times[name], panel, request.lines(timed))
    return True


def _time_of(cell: CellResults) -> Measure:
    """Return the headline if it is a time, and else the task's own objective, which may be one."""
    return cell.task.headline if cell.task.headline.budget else cell.task_objective


def _draw_lines(measure: Measure, panel: Axes, lines: Sequence[Line]) -> None:
    for line in lines:
        if line.cells[0].finished:
            _draw_steps(panel, line, measure)
            add_caveats(panel, line)
    log_scale(panel.xaxis)
    panel.axhline(0.5, color=GREY, linestyle=":", linewidth=0.8)
    panel.set(xlabel=measure.unit, ylabel="runs converged", ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
    panel.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_steps(panel: Axes, line: Line, measure: Measure) -> None:
    """Draw one curve, perhaps thinned, up to its last step or to a budget that censored a run."""
    runs = line.cells[0].times(measure.name)
    times, shares, _ = runs.incidence()
    stride = 1 + len(times) // _MAX_STEPS
    kept = slice((len(times) - 1) % stride, None, stride)
    is_open = runs.censored.any() or not len(times)
    x = np.append(times[kept], runs.limits.max() if is_open else 1.5 * times[-1])
    x = np.append(0.7 * x[0], x)
    y = np.append(0, shares[kept])
    y = np.append(y, y[-1])

    def as_text(time: float, share: float) -> str:
        return f"{percent(share)} converged by {format_number(time)} {measure.unit}"

    draw_trace(panel, line, x, y, is_log=True, as_text=as_text, drawstyle="steps-post")
    if runs.censored.any():
        [tick] = panel.plot(x[-1], y[-1], "|", color=line.colour, markersize=7)
        describe(tick, short(line.label))
