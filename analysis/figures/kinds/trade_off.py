"""What fewer episodes cost in samples."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import Line, Palette, varying
from metatransfer.analysis.cells.labels import measure_label, short
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.points import add_caveats
from metatransfer.analysis.figures.style import StyledFigure, shared_legend
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.searches.importances import trade_off
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.schema import Measure

_Times = tuple[Measure, Measure]


def trade_off_lines(cells: Sequence[CellResults], times: _Times, palette: Palette) -> list[Line]:
    """One for each cell that searched an episode's length, and for each series that swept it."""
    in_steps, in_samples = times
    lengths = {name for name in in_samples.budget if name not in in_steps.budget}
    relevant = [
        cell
        for cell in cells
        if cell.has_hold and lengths & {*cell.record.swept, *_searched_for(cell, times)}
    ]
    keys = varying(relevant, without=lengths)
    return palette.lines(relevant, keys, by=next(iter(keys), None))


def _searched_for(cell: CellResults, times: _Times) -> list[str]:
    """The settings that a cell searched, if its objective was one of the times."""
    search = cell.record.search
    is_timed = search and search.objective in [time.name for time in times]
    return list(search.space) if search and is_timed else []


def draw_trade_off(lines: Sequence[Line], times: _Times) -> Figure | None:
    """The time to converge in episodes against that in samples, with each line's Pareto front."""
    figure = StyledFigure((5.2, 2.9), layout="constrained")
    arms = {cell.record.arm for line in lines for cell in line.cells}
    panel = figure.add_subplot(title=short(arms.pop() or "") if len(arms) == 1 else "")
    for line in lines:
        _draw_front(panel, line, _points(line.cells, times), times)
    if not panel.lines:
        return None
    for line in lines:
        add_caveats(panel, line)
    panel.set(xlabel=measure_label(times[0]), ylabel=measure_label(times[1]))
    log_scale(panel.xaxis)
    log_scale(panel.yaxis)
    shared_legend(figure)
    return figure


def _points(cells: Sequence[CellResults], times: _Times) -> pd.DataFrame:
    """The front of one cell's trials, or the medians of several cells."""
    if len(cells) == 1 and cells[0].record.search:
        trials = trade_off(cells[0], times)
        return trials.loc[trials["front"].astype(bool), ["steps", "spent"]]
    medians = [[cell.estimate(time.name) for time in times] for cell in cells]
    rows = [(steps.value, spent.value) for steps, spent in medians if steps and spent]
    return pd.DataFrame(sorted(rows), columns=["steps", "spent"])


def _draw_front(panel: Axes, line: Line, points: pd.DataFrame, times: _Times) -> None:
    if points.empty:
        return
    label = short(line.label)
    steps, spent = points.to_numpy(float).T
    [artist] = panel.plot(steps, spent, ls=line.dashes, lw=0.9, label=label, **line.markers)
    tips = []
    for x, y in zip(steps, spent, strict=True):
        text = f"{format_number(x)} {times[0].unit}, {format_number(y)} {times[1].unit}"
        tips.append(Tip(x, y, f"{line.label}\n{text}".strip()))
    describe(artist, label, tips)
