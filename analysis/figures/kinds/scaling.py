"""A quantity against a swept number, with each line's law and its rate of wrong decisions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.caveats import failures
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.comparisons import MIN_SCMS
from metatransfer.analysis.cells.labels import heading, sentence, short, words
from metatransfer.analysis.cells.quantities import Quantity, optimum_of, share_of
from metatransfer.analysis.cells.series import law_series, position
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.kind import ReportData, ReportFigure, draw_parts
from metatransfer.analysis.figures.layout import Layout, Line, lay_out
from metatransfer.analysis.figures.points import Pen, add_key, label_along, scale_values
from metatransfer.analysis.figures.style import letters_along, shared_legend
from metatransfer.analysis.figures.ticks import label_axis
from metatransfer.analysis.laws.fitting.law import BEST, NOT_FINAL, Law
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.analysis.laws.fitting.verdict import FEW_RUNS, FEW_SIZES, UNDECIDED
from metatransfer.analysis.report.findings.laws import is_drawn, quantity_for
from metatransfer.schema import Measure

_UNTESTED = (UNDECIDED, FEW_SIZES, FEW_RUNS, NOT_FINAL)
"""Under these verdicts a power law may hold, though the data do not show it."""
_MAX_REJECTED_LAWS = 3
"""Among more lines than this, a law that does not fit would only hide the points."""
_END_POINTS = 14
_MARGIN = 1.05


@dataclass(frozen=True)
class Scaling:
    """Draws a quantity against a swept number, with any laws that the lines have.

    Attributes:
        nudge: The marks of neighbouring lines stand up to this many points apart.
        with_bands: Whether laws have their bands, which hide each other among many lines.
    """

    quantity: Quantity
    axis: str
    laws: Sequence[Law] = ()
    nudge: float = 2.5
    with_bands: bool = True

    def draw(self, layout: Layout, with_errors: bool) -> Figure:
        """Draw the panels. `with_errors` adds strips with the rate of wrong decisions."""
        figure, stacks = layout.grid((1.7, 0.55) if with_errors else (1.9,))
        for (panel, *strips), lines in zip(stacks, layout.panels.values(), strict=True):
            self.draw_lines(panel, lines)
            for strip in strips:
                for pen in self._pens(strip, lines):
                    pen.draw_errors()
                scale_values(strip.yaxis, share_of("wrong"), [], log=False)
                strip.set_xmargin(_x_margin(strip))
                strip.set_ylabel("wrong\ndecisions")
        for panel, *_ in stacks:
            self.scale(panel, list(layout))
        for *_, lowest in stacks:
            lowest.set_xlabel(stacks[0][0].get_xlabel())
        figure.align_ylabels()
        shared_legend(figure)
        return figure

    def draw_lines(self, panel: Axes, lines: Sequence[Line]) -> None:
        for pen in self._pens(panel, lines):
            pen.draw(self.quantity)
            law = self.law_of(pen.line)
            if not _may_hold(law):
                pen.join(self.quantity)
            if law and (_may_hold(law) or len(lines) <= _MAX_REJECTED_LAWS):
                _draw_law(panel, pen.line, law, self.with_bands)

    def scale(self, panel: Axes, cells: Sequence[CellResults]) -> None:
        """Label and scale both axes of a panel, for all `cells` of its figure."""
        has_law = any(map(is_drawn, self.laws))
        panel.set_xmargin(_x_margin(panel))
        label_axis(panel, self.axis, [position(cell, self.axis) for cell in cells], log=has_law)
        label_along(panel.xaxis, panel.get_xlabel(), letters_along(panel.xaxis))
        scale_values(panel.yaxis, self.quantity, cells, log=has_law)

    def law_of(self, line: Line) -> Law | None:
        """Return the law to draw through a line. One of means does not suit medians."""
        if self.quantity.statistic == "median" and not self.quantity.is_time:
            return None
        drawn = filter(is_drawn, self.laws)
        return next((law for law in drawn if line.cells[0] in law.series.cells), None)

    def _pens(self, panel: Axes, lines: Sequence[Line]) -> Iterator[Pen]:
        is_roomy = max(len(line.cells) for line in lines) <= 3
        step = min(self.nudge, 10 / len(lines)) * (2 if is_roomy else 1)
        for index, line in enumerate(lines):
            positions = {cell: position(cell, self.axis) for cell in line.cells}
            yield Pen(panel, line, positions, nudge=step * (index - (len(lines) - 1) / 2))


def draw_objective_laws(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the objective against each axis that has laws."""
    if has_marks(data.cells, data.measure):
        for name, laws in laws_by_figure(data.task_laws, data.measure.name):
            quantity = quantity_for(data.measure, laws)
            yield from _draw_laws(data, name, laws, quantity, data.task.can_end_wrong)


def draw_other_laws(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the fitted laws of the other measures, and of the tuned settings."""
    measures = {measure.name: measure for measure in data.task_laws.measures}
    for measure in dict.fromkeys(law.measure for law in data.task_laws.laws):
        for name, laws in laws_by_figure(data.task_laws, measure):
            if measure == data.measure.name or not any(law.fit for law in laws):
                continue
            if measure in measures:
                yield from _draw_laws(data, name, laws, quantity_for(measures[measure], laws))
            else:
                yield from _draw_laws(data, name, laws, optimum_of(measure.removeprefix(BEST)))


def _draw_laws(
    data: ReportData, name: str, laws: Sequence[Law], quantity: Quantity, with_errors: bool = False
) -> Iterator[ReportFigure]:
    scaling = Scaling(quantity, laws[0].axis, laws)
    fitted = [cell for law in laws for cell in law.series.cells]
    cells = cells_along(data.cells, scaling.axis) if quantity.measure else fitted
    layouts = lay_out(cells, data.palette, scaling.axis)
    text = describe_marks(quantity, cells, with_errors)
    lines = (line for layout in layouts for lines in layout.panels.values() for line in lines)
    lawless = (line for line in lines if not _may_hold(scaling.law_of(line)))
    if any(len(quantity.by_cell(line.cells)) > 1 for line in lawless):
        text += " Dotted lines only join the points."
    title = f"{heading(laws[0].measure)} against {words(scaling.axis)}"
    return draw_parts(name, title, text, layouts, partial(scaling.draw, with_errors=with_errors))


def cells_along(cells: Sequence[CellResults], axis: str) -> list[CellResults]:
    """Return the cells that could have a law against an axis, be they too many to get one."""
    return [cell for series in law_series(cells, (axis,)) for cell in series.cells]


def laws_by_figure(laws: TaskLaws, measure: str, stem: str = "") -> Iterator[tuple[str, list[Law]]]:
    """Yield a figure's name and a measure's laws for each axis. The first axis is not named."""
    for index, (axis, along) in enumerate(laws.by_axis(measure).items()):
        yield (stem or measure) + (f"-{axis}" if index else ""), along


def has_marks(cells: Sequence[CellResults], measure: Measure) -> bool:
    """Tell whether any run has a value of a measure, or has failed, so that a figure shows it."""
    return any(len(cell.values(measure.name)) or cell.failed.any() for cell in cells)


def describe_marks(quantity: Quantity, cells: Sequence[CellResults], with_errors: bool) -> str:
    """Say in a caption what the points, bars, crosses and the strip stand for."""
    if quantity.measure is None:
        return "The winner of each search. Of several, the geometric mean and the range are drawn."
    caption = f"{quantity.statistic.capitalize()}s over SCMs, with 95% intervals."
    if quantity.statistic == "median" and any(0 < cell.finished < MIN_SCMS for cell in cells):
        caption += f" With under {MIN_SCMS} SCMs, a bar spans the runs instead."
    if any(failures([cell], *quantity.names) for cell in cells):
        caption += " A cross on the edge marks a cell in which runs gave no result"
        caption += (
            ". Its mean, if drawn, is of the others." if quantity.statistic == "mean" else "."
        )
    if with_errors:
        caption += " The strip has the share of runs that end wrong"
        caption += ", which count against the median." if quantity.is_time else "."
    return caption


def _x_margin(panel: Axes) -> float:
    """Return the share of the x axis to add at each end, so that no nudged mark is cut off."""
    points = 72 * panel.bbox.width / panel.figure.dpi
    return max(0.07, _END_POINTS / max(points - 2 * _END_POINTS, _END_POINTS))


def _may_hold(law: Law | None) -> bool:
    """Tell whether to draw a law in place of dotted lines. A best setting's over two axes is."""
    if law is None:
        return False
    is_stated = law.is_of_optima and law.drawn_at is not None
    return is_stated or bool(law.verdict.form or law.verdict.text in _UNTESTED)


def _draw_law(panel: Axes, line: Line, law: Law, with_band: bool) -> None:
    """Draw a law and its band, over only the sizes at which enough runs were observed."""
    curve = law.curve
    assert curve is not None
    holds = law.verdict.form is not None
    look: dict[str, Any] = {"lw": 1} if holds else {"lw": 0.8, "ls": (0, (5, 2)), "alpha": 0.6}
    least, greatest = law.size_range or (0, np.inf)
    is_measured = (curve.sizes >= least / _MARGIN) & (curve.sizes <= greatest * _MARGIN)
    sizes, values = curve.sizes[is_measured], curve.values[is_measured]
    is_line_of_runs = law.drawn_at is not None and not law.is_of_optima
    if not len(sizes) or (is_line_of_runs and not any(c.estimate(law.measure) for c in line.cells)):
        return
    [artist] = panel.plot(sizes, values, color=line.colour, **look)
    name = "law, 95% band" if with_band else "law"
    add_key(panel, name if holds else "tentative power law", **look)
    middle = len(sizes) * 11 // 20
    text = sentence(law.statement)
    text += f" The slope is {law.exponent}." if law.exponent and not holds else ""
    tip = Tip(sizes[middle], values[middle], f"{line.label}\n{text}".strip())
    describe(artist, short(line.label), [tip])
    if holds and with_band and curve.band:
        low, high = (end[is_measured] for end in curve.band)
        band = panel.fill_between(sizes, low, high, color=line.colour, alpha=0.15, lw=0)
        describe(band, short(line.label))
