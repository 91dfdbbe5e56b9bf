"""A quantity in each cell: in rows with rivals side by side, or along any setting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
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
    split,
    value_of,
    varying_keys,
)
from metatransfer.analysis.cells.labels import heading, setting_label, short, words
from metatransfer.analysis.cells.quantities import Quantity, median_of, share_of, summary_quantities
from metatransfer.analysis.cells.series import Series, plot_axis, position, swept_sizes
from metatransfer.analysis.figures.facets import in_parts
from metatransfer.analysis.figures.kind import (
    MAX_PLOT_LINES,
    ReportData,
    ReportFigure,
    Request,
    draw_parts,
)
from metatransfer.analysis.figures.kinds.scaling import (
    Scaling,
    cells_along,
    describe_marks,
    has_marks,
)
from metatransfer.analysis.figures.layout import Line, Palette, lay_out
from metatransfer.analysis.figures.points import Pen, label_along, scale_values
from metatransfer.analysis.figures.style import StyledFigure, letters_along, shared_legend
from metatransfer.analysis.figures.ticks import label_categories
from metatransfer.analysis.laws.fitting.law import law_of, laws_of_optima
from metatransfer.analysis.report.findings.laws import quantity_for
from metatransfer.analysis.tables.selection import key_names, unknown_name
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
    axes = data.task_laws.by_axis(measure.name)
    is_shown = len({cell for axis in axes for cell in cells_along(cells, axis)}) == len(cells)
    if is_shown or not has_marks(cells, measure):
        return
    name, title = f"{measure.name}-cells" if axes else measure.name, heading(measure.name)
    quantity, with_errors = median_of(measure), all(cell.task.can_end_wrong for cell in cells)
    text = describe_marks(quantity, cells, with_errors)
    if axis := plot_axis(cells):
        draw = partial(Scaling(quantity, axis).draw, with_errors=with_errors)
        layouts = lay_out(cells, data.palette, axis)
        yield from draw_parts(name, f"{title} against {words(axis)}", text, layouts, draw)
    else:
        overlaid = overlaid_keys(cells)
        rows = list(split(cells, varying_keys(cells, without=overlaid)).values())
        rows = [list(part) for row in rows for part in in_parts(row, _MAX_CELLS)]
        parts = [list(chain(*part)) for part in in_parts(rows, _MAX_CELLS // max(map(len, rows)))]
        draw = partial(_draw_rows, data.palette, overlaid, quantity, with_errors)
        yield from draw_parts(name, f"{title} in each cell", text, parts, draw)


def _draw_rows(
    palette: Palette,
    overlaid: Sequence[str],
    quantity: Quantity,
    with_errors: bool,
    cells: Sequence[CellResults],
) -> Figure:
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


def plot_grid(request: Request, figure: Figure) -> bool:
    """Fill an empty figure with the report's grid of panels, if one panel would not do.

    That is so if a second size would have to share it with another key, or it has too many lines.
    """
    x = request.x or plot_axis(request.cells)
    if request.by or not (x and _is_number(request.cells, x)):
        return False
    cells, quantity = _quantity_of(request)
    if not quantity:
        return False
    keys = varying_keys(cells, without=[x])
    has_size = len(keys) > 1 and set(keys) & set(swept_sizes(cells))
    layout, *further = lay_out(cells, request.palette, x)
    if further or not (has_size or len(split(cells, keys)) > MAX_PLOT_LINES):
        return False
    lines = list(chain(*layout.panels.values()))
    _scaling(request, lines, quantity, x).draw(replace(layout, figure=figure), with_errors=False)
    return True


def _quantity_of(request: Request) -> tuple[list[CellResults], Quantity | None]:
    """Return the cells that have what `y` names, and that quantity if it is one."""
    y, quantity = request.y, None
    if cells := [cell for cell in request.cells if y in cell.numeric_measures]:
        quantity = median_of(cells[0].measure(y))
    elif quantity := summary_quantities(request.cells).get(y):
        cells = list(request.cells)
    if quantity and not any(
        quantity.of(cell) or quantity.beyond_budget(cell) or cell.failed.any() for cell in cells
    ):
        raise InputError(f"None of these cells has a value of {y} to draw.")
    return cells, quantity


def _is_number(cells: Sequence[CellResults], key: str) -> bool:
    return all(type(value_of(cell, key)) in (int, float) for cell in cells)


def plot_quantity(request: Request, panel: Axes) -> bool:
    """Draw a measure, a share or a tuned value: against a setting, or with a row a cell."""
    cells, quantity = _quantity_of(request)
    if not quantity:
        return False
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
    if x not in key_names(request.cells):
        raise unknown_name("setting", x, key_names(request.cells))
    cells = [cell for cell in request.cells if x == ARM or x in cell.record.settings]
    lines = request.lines(cells, without=x)
    if not _is_number(cells, x):
        _plot_categories(panel, lines, quantity, x)
        return
    scaling = _scaling(request, lines, quantity, x)
    scaling.draw_lines(panel, lines)
    scaling.scale(panel, cells)


def _scaling(request: Request, lines: Sequence[Line], quantity: Quantity, x: str) -> Scaling:
    """Fit a law to each line that can have one."""
    measure, laws = quantity.measure, []
    for line in lines:
        series = Series((x,), {}, sorted(line.cells, key=lambda cell: position(cell, x)))
        if len(series.cells) > 1 and position(series.cells[0], x) > 0:
            fitted = [law_of(series, measure)] if measure else laws_of_optima(series)
            laws += [law for law in fitted if law.measure == request.y]
    return Scaling(quantity_for(measure, laws) if measure else quantity, x, laws)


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
    label_categories(panel.xaxis, names)
    panel.set(xlabel=setting_label(key), xlim=(-0.5, len(names) - 0.5))


def _rule_rows(panel: Axes, rows: Rows) -> None:
    """Draw faint lines between the rows, which run from the top down."""
    bottom = -_GAP / 2
    for _, middle in rows.labels:
        panel.axhline(bottom, color="#e4e4e4", linewidth=0.6, zorder=0)
        bottom = 2 * middle - bottom
    panel.set_ylim(bottom, -_GAP / 2)
