"""A quantity in each cell: in rows with rivals side by side, or along any setting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, format_setting, group_by
from metatransfer.analysis.cells.groups import (
    ARM,
    cell_name,
    keys_of,
    overlaid_keys,
    own_label,
    value_of,
)
from metatransfer.analysis.cells.labels import heading, setting_label, short, words
from metatransfer.analysis.cells.quantities import Quantity, median_of, share_of, summary_quantities
from metatransfer.analysis.cells.series import Series, plot_axis, position
from metatransfer.analysis.figures.kind import (
    ReportData,
    ReportFigure,
    Request,
    setting_names,
    unknown_name,
)
from metatransfer.analysis.figures.kinds.scaling import Scaling, describe_marks, has_marks
from metatransfer.analysis.figures.layout import Line, Palette, lay_out, note_undrawn
from metatransfer.analysis.figures.points import Pen, label_along, scale_values
from metatransfer.analysis.figures.style import StyledFigure, letters_along, shared_legend
from metatransfer.analysis.laws.fitting.law import law_of, laws_of_optima
from metatransfer.analysis.report.findings.laws import quantity_for
from metatransfer.errors import InputError

_MAX_CELLS = 40
_GAP = 1.2
"""Rows stand this far apart, on a scale on which the cells within a row stand 1 apart."""


class Rows(NamedTuple):
    """Says where each row's label stands, and where each cell does."""

    labels: list[tuple[str, float]]
    places: dict[CellResults, float]

    @classmethod
    def of(cls, cells: Sequence[CellResults], overlaid: Sequence[str]) -> "Rows":
        """Give one row to cells that differ in `overlaid` alone, unless there would be no other."""
        others = [key for key in keys_of(cells) if key not in overlaid]
        members = group_by(cells, lambda cell: own_label(cell, others) or cell_name(cell))
        if len(members) == 1:
            members = {own_label(cell, overlaid) or cell_name(cell): [cell] for cell in cells}
        elif len(members) == len(cells):
            members = {cell_name(cell): [cell] for cell in cells}
        places: dict[CellResults, float] = {}
        labels, top = [], 0.0
        for label, row in members.items():
            text = short(label or "all", 26)
            height = max(len(row), 1.3 * len(text.splitlines()))
            middle = top + height / 2
            labels.append((text, middle))
            places |= {cell: middle + i - (len(row) - 1) / 2 for i, cell in enumerate(row)}
            top += height + _GAP
        return cls(labels, places)


def draw_each_cell(data: ReportData) -> Iterator[ReportFigure]:
    """Draw the objective in every cell if some have no law, along any swept number."""
    cells, measure = data.cells, data.measure
    laws = [law for along in data.task_laws.by_axis(measure.name).values() for law in along]
    is_shown = len({cell for law in laws for cell in law.series.cells}) == len(cells)
    if is_shown or data.task_laws.omitted or not has_marks(cells, measure):
        return
    name, title = f"{measure.name}-cells" if laws else measure.name, heading(measure.name)
    quantity, with_errors = median_of(measure), all(cell.task.decision for cell in cells)
    text = describe_marks(quantity, cells, with_errors)
    if axis := plot_axis(cells):
        layout = lay_out(cells, data.palette, axis)
        figure = Scaling(quantity, axis).draw(layout, with_errors)
        yield ReportFigure(name, f"{title} against {words(axis)}", text + layout.omitted, figure)
    else:
        text += note_undrawn(_MAX_CELLS, cells, "cells")
        figure = _draw_rows(cells[:_MAX_CELLS], data.palette, quantity, with_errors)
        yield ReportFigure(name, f"{title} in each cell", text, figure)


def _draw_rows(
    cells: Sequence[CellResults], palette: Palette, quantity: Quantity, with_errors: bool
) -> Figure:
    overlaid = overlaid_keys(cells)
    lines, rows = palette.lines(cells, overlaid), Rows.of(cells, overlaid)
    inches_of_rows = max(0.8, 0.085 * (max(rows.places.values()) + 2))
    figure = StyledFigure((5.2, 0.7 + inches_of_rows), layout="constrained")
    widths = [3, 1] if with_errors else [1]
    panel, *strips = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
    _plot_rows(panel, lines, rows, quantity)
    for strip in strips:
        for line in lines:
            Pen(strip, line, rows.places, in_rows=True).draw_errors()
        scale_values(strip.xaxis, share_of("wrong"), [], log=False)
        _rule_rows(strip, rows)
        strip.set(xlabel="wrong decisions", yticks=[])
    shared_legend(figure)
    return figure


def plot_quantity(request: Request, panel: Axes) -> bool:
    """Draw a measure, a share or a tuned value: against a setting, or with a row a cell."""
    y = request.y
    if cells := [cell for cell in request.cells if y in cell.numeric_measures]:
        quantity = median_of(cells[0].measure(y))
    elif y in (others := summary_quantities(request.cells)):
        cells, quantity = list(request.cells), others[y]
    else:
        return False
    if not any(quantity.of(c) or quantity.beyond_budget(c) or c.failed.any() for c in cells):
        raise InputError(f"None of these cells has a value of {y} to draw.")
    if x := request.x or plot_axis(cells):
        _plot_against(panel, replace(request, cells=cells), quantity, x)
    elif len(cells) > _MAX_CELLS:
        raise InputError(
            f"That is {len(cells):,} cells, and a figure has room for {_MAX_CELLS}. "
            "Choose some with `where`."
        )
    else:
        overlaid = [request.by] if request.by else overlaid_keys(cells)
        lines = request.palette.lines(cells, overlaid, request.by)
        _plot_rows(panel, lines, Rows.of(cells, overlaid), quantity)
    return True


def _plot_against(panel: Axes, request: Request, quantity: Quantity, x: str) -> None:
    """Draw a quantity against a setting, with each line's law if the setting is a number."""
    if x not in setting_names(request.cells):
        raise unknown_name("setting", x, setting_names(request.cells))
    cells = [cell for cell in request.cells if x == ARM or x in cell.record.settings]
    lines = request.lines(cells, without=x)
    if not all(type(value_of(cell, x)) in (int, float) for cell in cells):
        _plot_categories(panel, lines, quantity, x)
        return
    measure, laws = quantity.measure, []
    for line in lines:
        series = Series((x,), {}, sorted(line.cells, key=lambda cell: position(cell, x)))
        if len(series.cells) > 1 and position(series.cells[0], x) > 0:
            fitted = [law_of(series, measure)] if measure else laws_of_optima(series)
            laws += [law for law in fitted if law.measure == request.y]
    scaling = Scaling(quantity_for(measure, laws) if measure else quantity, x, laws)
    scaling.draw_lines(panel, lines)
    scaling.scale(panel, cells)


def _plot_rows(panel: Axes, lines: Sequence[Line], rows: Rows, quantity: Quantity) -> None:
    has_shared_rows = len(rows.labels) < len(rows.places)
    for line in lines:
        Pen(panel, line, rows.places, in_rows=True).draw(quantity, in_legend=has_shared_rows)
    cells = [cell for line in lines for cell in line.cells]
    scale_values(panel.xaxis, quantity, cells, log=False)
    texts, middles = zip(*rows.labels, strict=True)
    panel.set_yticks(middles, texts)
    widest = max(len(part) for text in texts for part in text.splitlines())
    label_along(panel.xaxis, quantity.label, letters_along(panel.xaxis) + 8 - widest)
    panel.tick_params(axis="y", length=0)
    _rule_rows(panel, rows)


def _plot_categories(panel: Axes, lines: Sequence[Line], quantity: Quantity, key: str) -> None:
    """Put the values of a key along the x axis, with the lines side by side above each."""
    cells = [cell for line in lines for cell in line.cells]
    values = list(dict.fromkeys(value_of(cell, key) for cell in cells))
    labels = list(dict.fromkeys(line.label for line in lines))
    for line in lines:
        offset = 0.6 * (labels.index(line.label) - (len(labels) - 1) / 2) / len(labels)
        positions = {cell: values.index(value_of(cell, key)) + offset for cell in line.cells}
        Pen(panel, line, positions).draw(quantity)
    scale_values(panel.yaxis, quantity, cells, log=False)
    names = [short(format_setting(value), 20) for value in values]
    room = letters_along(panel.xaxis) / len(names)
    is_crowded = max(len(part) for name in names for part in name.split("\n")) > room
    panel.set_xticks(range(len(names)), names)
    for label in panel.get_xticklabels() if is_crowded else ():
        label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
    panel.set(xlabel=setting_label(key), xlim=(-0.5, len(names) - 0.5))


def _rule_rows(panel: Axes, rows: Rows) -> None:
    """Draw faint lines between the rows, which run from the top down."""
    bottom = -_GAP / 2
    for _, middle in rows.labels:
        panel.axhline(bottom, color="#e4e4e4", linewidth=0.6, zorder=0)
        bottom = 2 * middle - bottom
    panel.set_ylim(bottom, -_GAP / 2)
