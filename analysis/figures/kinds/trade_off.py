"""What fewer episodes cost in samples."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import varying_keys
from metatransfer.analysis.cells.labels import measure_label, short
from metatransfer.analysis.cells.tuning import time_measures, trade_off
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import SEARCHES, FigureKind
from metatransfer.analysis.figures.layout import MAX_LINES, Line, note_undrawn
from metatransfer.analysis.figures.points import add_caveats
from metatransfer.analysis.figures.style import StyledFigure, shared_legend
from metatransfer.analysis.figures.ticks import log_scale
from metatransfer.analysis.searches.edges import length_settings
from metatransfer.analysis.stats.estimates import format_number
from metatransfer.schema import Measure


class TradeOff(FigureKind[Sequence[Line]]):
    """Draws the time to converge in episodes against that in samples."""

    part = SEARCHES

    @cached_property
    def _times(self) -> tuple[Measure, Measure]:
        times = time_measures(self.task)
        assert times
        return times

    def applies(self) -> dict[str, Sequence[Line]]:
        """Make a line for each cell that searched an episode's length, and each sweep of it."""
        if not (lengths := set(length_settings(self.task))):
            return {}
        cells = [cell for cell in self.cells if cell.has_hold and lengths & self._varied(cell)]
        keys = varying_keys(cells, without=lengths)
        return {"trade-off": self.palette.lines(cells, keys, by=next(iter(keys), None))}

    def draw(self, lines: Sequence[Line]) -> Figure | None:
        lines = lines[:MAX_LINES]
        figure = StyledFigure((5.2, 2.9), layout="constrained")
        arms = {cell.record.arm for line in lines for cell in line.cells}
        panel = figure.add_subplot(title=short(arms.pop() or "") if len(arms) == 1 else "")
        for line in lines:
            self._draw_line(panel, line)
        if not panel.lines:
            return None
        for line in lines:
            add_caveats(panel, line)
        for axis, time in zip((panel.xaxis, panel.yaxis), self._times, strict=True):
            axis.set_label_text(measure_label(time))
            log_scale(axis)
        shared_legend(figure)
        return figure

    def caption(self, lines: Sequence[Line]) -> tuple[str, str]:
        return f"{self._times[0].unit.capitalize()} against {self._times[1].unit}", (
            "Longer episodes mean fewer of them, but often more samples. From a search, a line "
            "joins the trials that no other beats in both, of those in which every tuning run "
            "converged. From a sweep, it joins the cells' medians."
        ) + note_undrawn(MAX_LINES, lines, "lines")

    def _varied(self, cell: CellResults) -> set[str]:
        """Return a cell's swept settings, and those that it searched for one of the times."""
        search = cell.record.search
        is_timed = search and search.objective in [time.name for time in self._times]
        return {*cell.record.swept, *(cell.space if is_timed else ())}

    def _points(self, cells: Sequence[CellResults]) -> np.ndarray:
        """Return both times [points, 2] of one cell's Pareto front, or of each cell's medians."""
        if len(cells) == 1 and cells[0].record.search:
            trials = trade_off(cells[0], self._times)
            return trials.loc[trials["front"].astype(bool), ["steps", "spent"]].to_numpy(float)
        medians = [[cell.estimate(time.name) for time in self._times] for cell in cells]
        return np.array(sorted((x.value, y.value) for x, y in medians if x and y))

    def _draw_line(self, panel: Axes, line: Line) -> None:
        if not len(points := self._points(line.cells)):
            return
        label, (steps, spent) = short(line.label), self._times
        [artist] = panel.plot(*points.T, ls=line.dashes, lw=0.9, label=label, **line.markers)
        tips = []
        for x, y in points:
            text = f"{format_number(x)} {steps.unit}, {format_number(y)} {spent.unit}"
            tips.append(Tip(x, y, f"{line.label}\n{text}".strip()))
        describe(artist, label, tips)
