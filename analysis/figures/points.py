"""Cells as points with intervals, along a numeric axis or in the rows of a dot plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import ConnectionPatch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import ScaledTranslation, Transform

from metatransfer.analysis.cells.caveats import failures, with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import cell_name, keys_of, own_label, varying_keys
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.cells.quantities import Quantity, controls_of, false_decisions, share_of
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.layout import Line
from metatransfer.analysis.figures.style import GREY, letters_along
from metatransfer.analysis.figures.ticks import log_scale, spans_orders
from metatransfer.analysis.stats.estimates import Estimate, format_number

_CONTROL_MARKERS = "x+12"
_FAR = 100
"""An interval runs off the panel if it ends at this many times its line's largest estimate."""
_FAILURE_MARK: dict[str, Any] = {"linestyle": "", "marker": "X", "markersize": 5, "mew": 0}
SERIES_ORDER = 4
"""A line's own marks have this `zorder`, so they lie on top and come first in a legend."""


@dataclass(frozen=True)
class Pen:
    """Draws one line's cells in a panel.

    Attributes:
        positions: Where each cell stands: on the x axis, or on the y axis if `in_rows`.
        nudge: How many points its marks move to the right, so that they do not hide others.
    """

    panel: Axes
    line: Line
    positions: Mapping[CellResults, float]
    in_rows: bool = False
    nudge: float = 0

    def draw(self, quantity: Quantity, in_legend: bool = True) -> None:
        """Draw estimates, failed runs, the medians that lie beyond the budget, and the floors."""
        label = short(self.line.label) if in_legend else ""
        self._draw_estimates(quantity, label=label, **self.line.markers)
        self._mark_failures(quantity)
        if quantity.is_of_controls:
            self._count_control_failures()
        if not quantity.measure:
            return
        beyond, floors = [], []
        for cell in self.line.cells:
            if budget := quantity.beyond_budget(cell):
                beyond.append(self._point(cell, budget, f"median over {format_number(budget)}"))
            for floor in cell.floors_of(quantity.measure):
                floors.append(self._point(cell, floor, f"floor {format_number(floor)}"))
        arrow, dash = (">", "|") if self.in_rows else ("^", "_")
        self._plot_with_key(
            beyond, "beyond the budget", marker=arrow, markersize=6, fillstyle="none"
        )
        self._plot_with_key(floors, "floor", marker=dash, markersize=7, markeredgewidth=1.1)

    def _draw_estimates(self, quantity: Quantity, **look: Any) -> None:
        points, bars = [], []
        estimates = quantity.by_cell(self.line.cells)
        reach = _FAR * max((abs(each.value) for each in estimates.values()), default=0) or np.inf
        for cell, estimate in estimates.items():
            text = f"{quantity.statistic} {estimate}"
            points.append(self._point(cell, estimate.value, text, *quantity.names))
            ends = quantity.extent(cell, estimate)
            bars += [
                Tip(self.positions[cell], end) for end in (ends[0], estimate.value, ends[1], np.nan)
            ]
        self._plot(points, linestyle="", zorder=SERIES_ORDER, **look)
        if bars:
            self._plot(bars, reach=np.inf if quantity.is_share else reach, linewidth=0.8, zorder=3)

    def join(self, quantity: Quantity) -> None:
        """Draw a dotted line through the estimates, which only guides the eye."""
        estimates = quantity.by_cell(self.line.cells)
        points = [Tip(self.positions[cell], each.value) for cell, each in estimates.items()]
        if len(points) > 1:
            self._plot(sorted(points), linestyle=":", linewidth=1)

    def draw_errors(self) -> None:
        """Draw the share of wrong decisions, and that of false ones under each control."""
        self._draw_estimates(share_of("wrong"), **self.line.markers)
        for control, marker in zip(controls_of(self.line.cells), _CONTROL_MARKERS, strict=False):
            quantity = false_decisions(control)
            points = [
                self._point(cell, share.value, f"{quantity.statistic}: {share}")
                for cell, share in quantity.by_cell(self.line.cells).items()
            ]
            step = 0 if self.in_rows else 5 * (1 + _CONTROL_MARKERS.index(marker))
            beside = replace(self, nudge=self.nudge + step)
            beside._plot_with_key(points, f"false, {control}", marker=marker, markersize=4)
        self._count_control_failures()

    def _count_control_failures(self) -> None:
        controls = [control for cell in self.line.cells for control in cell.controls.values()]
        add_caveats(self.panel, replace(self.line, cells=controls), opening="controls: ")

    def _mark_failures(self, quantity: Quantity) -> None:
        """Put a cross on the panel's worse edge for each cell in which runs gave no result.

        An interval that reaches those runs is drawn as far as the cross.
        """
        edge = 0 if quantity.measure and quantity.measure.better == "higher" else 1
        points = []
        for cell in self.line.cells:
            if not failures([cell], *quantity.names):
                continue
            points.append(self._point(cell, edge, "", *quantity.names))
            estimate = quantity.of(cell)
            if estimate and np.isinf(estimate.high if edge else estimate.low):
                ends = np.array([(self.positions[cell], end) for end in (estimate.value, edge)])
                start, end = map(tuple, ends[:, ::-1] if self.in_rows else ends)
                inner, outer = (self._transform(on_edge) + self._shift for on_edge in (False, True))
                bar = ConnectionPatch(start, end, inner, outer, color=self.line.colour, lw=0.8)
                self.panel.add_artist(bar).set_in_layout(False)
                describe(bar, short(self.line.label))
        if points:
            self._plot(points, on_edge=True, clip_on=False, **_FAILURE_MARK)
        add_caveats(self.panel, self.line, *quantity.names, is_marked=bool(points))

    def _point(self, cell: CellResults, value: float, text: str, *measures: str) -> Tip:
        lines = [cell_name(cell), with_caveat(text, [cell], *measures)]
        return Tip(self.positions[cell], value, "\n".join(filter(None, lines)))

    def _plot_with_key(self, points: Sequence[Tip], key: str, **look: Any) -> None:
        """Draw marks in the line's colour, with a grey key for the legend."""
        if points:
            self._plot(points, linestyle="", zorder=3, **look)
            add_key(self.panel, key, linestyle="", **look)

    def _plot(
        self, points: Sequence[Tip], on_edge: bool = False, reach: float = np.inf, **look: Any
    ) -> None:
        """Draw a line. Its values beyond ± `reach` do not set the scale."""
        if self.in_rows:
            points = [Tip(point.y, point.x, point.text) for point in points]
        x, y = np.reshape([point[:2] for point in points], (-1, 2)).T
        transform = self._transform(on_edge)
        is_near = ~(abs(x if self.in_rows else y) > reach)
        look = {"color": self.line.colour, **look}
        artist = self.panel.add_line(Line2D(x[is_near], y[is_near], transform=transform, **look))
        artist.set_data(x, y)
        artist.set_transform(transform + self._shift)
        artist.set_in_layout(False)
        describe(artist, short(self.line.label), [point for point in points if point.text])

    def _transform(self, on_edge: bool) -> Transform:
        """Return the data's transform, or `on_edge` one in which values are shares of the panel."""
        if not on_edge:
            return self.panel.transData
        return (
            self.panel.get_yaxis_transform() if self.in_rows else self.panel.get_xaxis_transform()
        )

    @property
    def _shift(self) -> Transform:
        return ScaledTranslation(self.nudge / 72, 0, self.panel.figure.dpi_scale_trans)


def add_caveats(
    panel: Axes, line: Line, *measures: str, is_marked: bool = False, opening: str = ""
) -> None:
    """Count a line's failed runs in the legend, and say there if its runs are interim.

    A figure then carries both wherever it goes. `opening` comes before the count.
    """
    if counts := failures(line.cells, *measures):
        different = varying_keys(line.cells)
        name = own_label(line.cells[0], [k for k in keys_of(line.cells) if k not in different])
        text = short(" in ".join(filter(None, [opening + counts, name])), 56)
        look = _FAILURE_MARK if is_marked else {"linestyle": ""}
        add_key(panel, text, color=line.colour, **look)
    if any(cell.is_interim for cell in line.cells):
        add_key(panel, "interim runs of unfinished searches", linestyle="")


def add_key(panel: Axes, label: str, **look: Any) -> None:
    """Add an entry to the legend for a kind of mark that any line may have."""
    if all(line.get_label() != label for line in panel.lines):
        panel.add_line(Line2D([], [], label=label, **{"color": GREY, **look}))


def scale_values(axis: Axis, quantity: Quantity, cells: Sequence[CellResults], log: bool) -> None:
    """Label the axis of a quantity, and make it logarithmic if `log` or if its values need it."""
    label_along(axis, quantity.label, letters_along(axis))
    estimates = quantity.by_cell(cells).values()
    values = [estimate.value for estimate in estimates]
    is_positive = all(estimate.low > 0 or estimate.low == -np.inf for estimate in estimates)
    if quantity.is_share:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=2))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
        is_x = axis is axis.axes.xaxis
        axis.axes.update_datalim([(0, 0), (0.1, 0.1)], updatex=is_x, updatey=not is_x)
    elif quantity.is_time or (
        is_positive and values and min(values) > 0 and (log or spans_orders(values))
    ):
        log_scale(axis)
    axis.axes.autoscale()


def label_along(axis: Axis, label: str, room: int) -> None:
    """Label an axis, breaking a label of more letters than `room` near its middle."""
    width = room if len(label) <= room else min(room, len(label) // 2 + 7)
    axis.set_label_text(short(label, max(14, width)))


def error_bars(positions: Sequence[float], estimates: Sequence[Estimate | None]) -> np.ndarray:
    """Return the position, value, low end and high end [4, estimates] of each that is not None."""
    points = [
        (x, estimate.value, estimate.low, estimate.high)
        for x, estimate in zip(positions, estimates, strict=True)
        if estimate
    ]
    return np.reshape(points, (-1, 4)).T
