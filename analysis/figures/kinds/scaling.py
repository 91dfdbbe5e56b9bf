"""A quantity against a swept number, with each line's law and its rate of wrong decisions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.groups import Layout, Line
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.cells.quantities import Quantity, mean_of, median_of, share_of
from metatransfer.analysis.cells.series import position
from metatransfer.analysis.figures.hover import Tip, describe
from metatransfer.analysis.figures.points import Pen, add_key, scale_values
from metatransfer.analysis.figures.style import grid, shared_legend
from metatransfer.analysis.figures.ticks import label_axis
from metatransfer.analysis.laws.fitting.law import NOT_FINAL, Law
from metatransfer.analysis.laws.fitting.verdict import FEW_RUNS, FEW_SIZES, UNDECIDED
from metatransfer.analysis.tables.table import sentence
from metatransfer.schema import Measure

_UNTESTED = (UNDECIDED, FEW_SIZES, FEW_RUNS, NOT_FINAL)
"""The verdicts under which a power law may hold, though the data do not show it."""
_MAX_REJECTED_LAWS = 3
"""Among more lines than this, a law that does not fit would only hide the points."""
_NUDGE_POINTS = 2.5
_MARGIN = 1.05


def quantity_for(measure: Measure, laws: Sequence[Law]) -> Quantity:
    """Medians, unless laws are drawn that pass through means, and failed runs leave every mean."""
    mean, median = mean_of(measure), median_of(measure)
    if measure.budget or measure.kind == "bool" or not any(map(_is_drawn, laws)):
        return median
    failing = (c for law in laws for c in law.series.cells if c.lost(measure.name).any())
    return median if any(median.of(cell) and not mean.of(cell) for cell in failing) else mean


def draw_scaling(
    layout: Layout, quantity: Quantity, axis: str, laws: Sequence[Law], with_errors: bool = False
) -> Figure:
    """With `with_errors`, a strip below each panel has the rate of wrong decisions."""
    figure, stacks = grid(list(layout.panels), (1.7, 0.55) if with_errors else (1.9,))
    for (panel, *strips), lines in zip(stacks, layout.panels.values(), strict=True):
        _draw_lines(panel, lines, quantity, axis, laws)
        for strip in strips:
            for pen in _pens(strip, lines, axis):
                pen.errors()
            scale_values(strip.yaxis, share_of("wrong"), [], log=False)
            strip.set_xmargin(0.07)
            strip.set_ylabel("wrong\ndecisions")
    all_lines = [line for lines in layout.panels.values() for line in lines]
    _scale([panel for panel, *_ in stacks], all_lines, quantity, axis, laws)
    for *_, lowest in stacks:
        lowest.set_xlabel(stacks[0][0].get_xlabel())
    figure.align_ylabels()
    shared_legend(figure)
    return figure


def plot_scaling(
    panel: Axes, lines: Sequence[Line], quantity: Quantity, axis: str, laws: Sequence[Law]
) -> None:
    _draw_lines(panel, lines, quantity, axis, laws)
    _scale([panel], lines, quantity, axis, laws)


def _scale(
    axes: Sequence[Axes], lines: Sequence[Line], quantity: Quantity, axis: str, laws: Sequence[Law]
) -> None:
    cells = [cell for line in lines for cell in line.cells]
    estimates = list(filter(None, map(quantity.of, cells)))
    has_law = any(map(_is_drawn, laws))
    for panel in axes:
        panel.set_xmargin(0.07)
        label_axis(panel, axis, [position(cell, axis) for cell in cells], log=has_law)
        scale_values(panel.yaxis, quantity, estimates, log=has_law)


def _pens(panel: Axes, lines: Sequence[Line], axis: str) -> list[Pen]:
    is_roomy = max(len(line.cells) for line in lines) <= 3
    step = min(_NUDGE_POINTS, 10 / len(lines)) * (2 if is_roomy else 1)
    return [
        Pen(
            panel,
            line,
            [position(cell, axis) for cell in line.cells],
            nudge=step * (index - (len(lines) - 1) / 2),
        )
        for index, line in enumerate(lines)
    ]


def _draw_lines(
    panel: Axes, lines: Sequence[Line], quantity: Quantity, axis: str, laws: Sequence[Law]
) -> None:
    law_of_cell = {id(cell): law for law in laws for cell in law.series.cells}
    if quantity.statistic == "median" and not quantity.is_time:
        law_of_cell = {}  # They pass through means.
    for pen in _pens(panel, lines, axis):
        pen.draw(quantity)
        law = law_of_cell.get(id(pen.line.cells[0]))
        may_hold = law and _is_drawn(law) and (law.verdict.form or law.verdict.text in _UNTESTED)
        if not may_hold:
            pen.join(quantity)
        if law and _is_drawn(law) and (may_hold or len(lines) <= _MAX_REJECTED_LAWS):
            _draw_law(panel, pen.line, law)


def _is_drawn(law: Law) -> bool:
    return len(law.fitted) > 2 and law.curve is not None


def _draw_law(panel: Axes, line: Line, law: Law) -> None:
    """Only over the sizes at which enough runs were observed."""
    curve = law.curve
    assert curve is not None
    holds = law.verdict.form is not None
    look: dict[str, Any] = {"lw": 1} if holds else {"lw": 0.8, "ls": (0, (5, 2)), "alpha": 0.6}
    least, greatest = law.size_range or (0, np.inf)
    is_measured = (curve.sizes >= least / _MARGIN) & (curve.sizes <= greatest * _MARGIN)
    sizes, values = curve.sizes[is_measured], curve.values[is_measured]
    if not len(sizes):
        return
    [artist] = panel.plot(sizes, values, color=line.colour, **look)
    add_key(panel, "law, 95% band" if holds else "tentative power law", **look)
    middle = len(sizes) * 11 // 20
    text = sentence(law.statement)
    text += f" The slope is {law.exponent}." if law.exponent and not holds else ""
    tip = Tip(sizes[middle], values[middle], f"{line.label}\n{text}".strip())
    describe(artist, short(line.label), [tip])
    if holds and curve.band:
        low, high = (end[is_measured] for end in curve.band)
        band = panel.fill_between(sizes, low, high, color=line.colour, alpha=0.15, lw=0)
        describe(band, short(line.label))
