"""A quantity in each cell: in rows with rivals side by side, or along any setting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, format_setting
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
    OPENING,
    FigureKind,
    Request,
    setting_names,
    unknown_name,
)
from metatransfer.analysis.figures.kinds.scaling import Scaling, describe_marks, has_marks
from metatransfer.analysis.figures.layout import Line, lay_out, note_undrawn
from metatransfer.analysis.figures.points import Pen, label_along, scale_values
from metatransfer.analysis.figures.style import StyledFigure, letters_along, shared_legend
from metatransfer.analysis.laws.fitting.law import law_of, laws_of_optima
from metatransfer.analysis.report.findings.laws import quantity_for
from metatransfer.errors import InputError

_MAX_CELLS = 40
_GAP = 1.2
"""Rows stand this far apart, on a scale on which the cells within a row stand 1 apart."""


class Rows(NamedTuple):
    """Says where each row's label stands, and where each cell does, by its `id`."""

    labels: list[tuple[str, float]]
    places: dict[int, float]

    @classmethod
    def of(cls, cells: Sequence[CellResults], overlaid: Sequence[str]) -> "Rows":
        """Give one row to cells that differ in `overlaid` alone, unless there would be no other."""
        others = [key for key in keys_of(cells) if key not in overlaid]
        members: dict[str, list[CellResults]] = {}
        for cell in cells:
            members.setdefault(own_label(cell, others) or cell_name(cell), []).append(cell)
        if len(members) == 1:
            members = {own_label(cell, overlaid) or cell_name(cell): [cell] for cell in cells}
        elif len(members) == len(cells):
            members = {cell_name(cell): [cell] for cell in cells}
        places: dict[int, float] = {}
        labels, top = [], 0.0
        for label, row in members.items():
            text = short(label or "all", 26)
            height = max(len(row), 1.3 * len(text.splitlines()))
            middle = top + height / 2
            labels.append((text, middle))
            places |= {id(cell): middle + i - (len(row) - 1) / 2 for i, cell in enumerate(row)}
            top += height + _GAP
        return cls(labels, places)

    @property
    def height(self) -> float:
        """Return the height of all rows, in inches."""
        return max(0.8, 0.085 * (max(self.places.values()) + 2))

    @property
    def needs_legend(self) -> bool:
        return len(self.labels) < len(self.places)


class EachCell(FigureKind[Quantity]):
    """Draws the objective in every cell if some have no law, along any swept number."""

    part = OPENING

    def applies(self) -> dict[str, Quantity]:
        name = self.measure.name
        laws = [law for along in self.task_laws.by_axis(name).values() for law in along]
        is_shown = len({id(cell) for law in laws for cell in law.series.cells}) == len(self.cells)
        if is_shown or self.task_laws.omitted or not has_marks(self.cells, self.measure):
            return {}
        return {f"{name}-cells" if laws else name: median_of(self.measure)}

    @property
    def _with_errors(self) -> bool:
        return all(cell.task.decision for cell in self.cells)

    def draw(self, quantity: Quantity) -> Figure:
        if axis := plot_axis(self.cells):
            return Scaling(self.cells, quantity, axis, (), self._with_errors).draw(self.palette)
        cells = self.cells[:_MAX_CELLS]
        overlaid = overlaid_keys(cells)
        lines, rows = self.palette.lines(cells, overlaid), Rows.of(cells, overlaid)
        figure = StyledFigure((5.2, 0.7 + rows.height), layout="constrained")
        widths = [3, 1] if self._with_errors else [1]
        panel, *strips = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
        _plot_rows(panel, lines, rows, quantity)
        for strip in strips:
            for pen in _pens(strip, lines, rows):
                pen.draw_errors()
            scale_values(strip.xaxis, share_of("wrong"), [], log=False)
            _rule_rows(strip, rows)
            strip.set(xlabel="wrong decisions", yticks=[])
        shared_legend(figure)
        return figure

    def caption(self, quantity: Quantity) -> tuple[str, str]:
        name = heading(self.measure.name)
        text = describe_marks(quantity, self.cells, self._with_errors)
        if axis := plot_axis(self.cells):
            omitted = lay_out(self.cells, self.palette, axis).omitted
            return f"{name} against {words(axis)}", text + omitted
        return f"{name} in each cell", text + note_undrawn(_MAX_CELLS, self.cells, "cells")

    @staticmethod
    def plot(request: Request, panel: Axes) -> bool:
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
    scaling = Scaling(cells, quantity_for(measure, laws) if measure else quantity, x, laws)
    scaling.draw_lines(panel, lines)
    scaling.scale(panel, cells)


def _plot_rows(panel: Axes, lines: Sequence[Line], rows: Rows, quantity: Quantity) -> None:
    for pen in _pens(panel, lines, rows):
        pen.draw(quantity, in_legend=rows.needs_legend)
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
        positions = [values.index(value_of(cell, key)) + offset for cell in line.cells]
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


def _pens(panel: Axes, lines: Sequence[Line], rows: Rows) -> list[Pen]:
    return [
        Pen(panel, line, [rows.places[id(cell)] for cell in line.cells], in_rows=True)
        for line in lines
    ]
