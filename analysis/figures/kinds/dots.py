"""A quantity in cells that lie on no numeric axis: a row for each, with rivals side by side."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.groups import Line, cell_name, keys_of, own_label, value_of
from metatransfer.analysis.cells.labels import setting_label, short
from metatransfer.analysis.cells.quantities import Quantity, share_of
from metatransfer.analysis.figures.points import Pen, label_along, scale_values
from metatransfer.analysis.figures.style import StyledFigure, letters_along, shared_legend

MAX_CELLS = 40
_GAP = 1.2
"""Between two rows, where the cells within one stand 1 apart."""


class Rows(NamedTuple):
    """Where each row's label stands, and each cell by its `id`."""

    labels: list[tuple[str, float]]
    places: dict[int, float]

    @classmethod
    def of(cls, cells: Sequence[CellResults], overlaid: Sequence[str]) -> "Rows":
        """Cells that differ in `overlaid` alone share a row, unless there would be no other."""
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
        """In inches."""
        return max(0.8, 0.085 * (max(self.places.values()) + 2))

    @property
    def needs_legend(self) -> bool:
        return len(self.labels) < len(self.places)


def draw_dots(lines: Sequence[Line], rows: Rows, quantity: Quantity, with_errors: bool) -> Figure:
    """With `with_errors`, a strip on the right has the rate of wrong decisions."""
    figure = StyledFigure((5.2, 0.7 + rows.height), layout="constrained")
    widths = [3, 1] if with_errors else [1]
    panel, *strips = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
    plot_dots(panel, lines, rows, quantity)
    for strip in strips:
        for pen in _pens(strip, lines, rows):
            pen.errors()
        scale_values(strip.xaxis, share_of("wrong"), [], log=False)
        _rule_rows(strip, rows)
        strip.set(xlabel="wrong decisions", yticks=[])
    shared_legend(figure)
    return figure


def plot_dots(panel: Axes, lines: Sequence[Line], rows: Rows, quantity: Quantity) -> None:
    for pen in _pens(panel, lines, rows):
        pen.draw(quantity, in_legend=rows.needs_legend)
    cells = [cell for line in lines for cell in line.cells]
    scale_values(panel.xaxis, quantity, list(filter(None, map(quantity.of, cells))), log=False)
    texts, middles = zip(*rows.labels, strict=True)
    panel.set_yticks(middles, texts)
    widest = max(len(part) for text in texts for part in text.splitlines())
    label_along(panel.xaxis, quantity.label, letters_along(panel.xaxis) + 8 - widest)
    panel.tick_params(axis="y", length=0)
    _rule_rows(panel, rows)


def plot_categories(panel: Axes, lines: Sequence[Line], quantity: Quantity, key: str) -> None:
    """The values of a key along the x axis, with the lines side by side above each."""
    cells = [cell for line in lines for cell in line.cells]
    values = list(dict.fromkeys(value_of(cell, key) for cell in cells))
    labels = list(dict.fromkeys(line.label for line in lines))
    for line in lines:
        offset = 0.6 * (labels.index(line.label) - (len(labels) - 1) / 2) / len(labels)
        positions = [values.index(value_of(cell, key)) + offset for cell in line.cells]
        Pen(panel, line, positions).draw(quantity)
    scale_values(panel.yaxis, quantity, list(filter(None, map(quantity.of, cells))), log=False)
    names = [short(format_setting(value), 20) for value in values]
    room = letters_along(panel.xaxis) / len(names)
    is_crowded = max(len(part) for name in names for part in name.split("\n")) > room
    panel.set_xticks(range(len(names)), names)
    for label in panel.get_xticklabels() if is_crowded else ():
        label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
    panel.set(xlabel=setting_label(key), xlim=(-0.5, len(names) - 0.5))


def _rule_rows(panel: Axes, rows: Rows) -> None:
    """Faint lines between the rows, which run from the top down."""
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
