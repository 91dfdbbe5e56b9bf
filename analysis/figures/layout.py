"""Which cells make a line or a panel of a figure, and how each line looks."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.groups import (
    ARM,
    overlaid_keys,
    own_label,
    rival_keys,
    split,
    value_of,
    varying_keys,
)
from metatransfer.analysis.figures.style import COLOURS, GREY, grid, ramp, shared_legend
from metatransfer.schema import Value

MAX_FACETS, MAX_LINES = 6, 12
_COLOURS = (*COLOURS, "#882255", "#999933", "#332288", "#44AA99", "#AA4499")
"""The colours are Okabe and Ito's, and then some of Tol's."""
_MARKERS = "osDvP*X<h>pd"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 2)), (0, (5, 1, 1, 1, 1, 1)))
_FILLS = ("full", "none", "left", "right", "top", "bottom")


@dataclass(frozen=True, eq=False)
class Line:
    """Holds cells that are drawn alike. Marker and dashes tell lines apart where colour is lost."""

    label: str
    cells: Sequence[CellResults]
    colour: Any
    marker: str
    fill: str
    dashes: Any

    @property
    def markers(self) -> dict[str, Any]:
        """Return the arguments of `Axes.plot` that draw its marker."""
        size = 6.5 if self.marker == "*" else 4.2
        shape = {"marker": self.marker, "fillstyle": self.fill, "markersize": size}
        return {"color": self.colour, "markeredgewidth": 0.8, **shape}


class Palette:
    """Gives a study's lines their looks. A value has one colour, whichever cells are drawn."""

    def __init__(self, cells: Sequence[CellResults]) -> None:
        self._cells = cells
        self._rivals = rival_keys(cells)

    def lines(
        self, cells: Sequence[CellResults], keys: Sequence[str], by: str | None = None
    ) -> list[Line]:
        """Make a line for each combination of `keys`, with a colour for each value of `by`.

        By default `by` is the arm, or the method where one arm has several.
        """
        by = by or next(iter([*filter(keys.__contains__, self._rivals), *self._rivals, *keys]), ARM)
        values = list(dict.fromkeys(value_of(cell, by) for cell in self._cells))
        colours = self._colours(by, values)
        other_keys = [key for key in keys if key != by]
        variants = list(dict.fromkeys(own_label(cell, other_keys) for cell in cells))
        groups = group_by(cells, lambda cell: (value_of(cell, by), own_label(cell, keys)))
        has_variants = len(groups) > len({value_of(cell, by) for cell in cells})
        lines = []
        for (value, label), members in groups.items():
            index = values.index(value)
            variant = variants.index(own_label(members[0], other_keys))
            dashes = _DASHES[(variant if has_variants else index) % len(_DASHES)]
            fill = _FILLS[variant % len(_FILLS)] if has_variants else "full"
            marker = _MARKERS[index % len(_MARKERS)]
            lines.append(Line(label, members, colours[index], marker, fill, dashes))
        return lines

    def colour(self, cell: CellResults) -> Any:
        return self.lines([cell], [])[0].colour

    def _colours(self, key: str, values: Sequence[Value]) -> list[Any]:
        if len(values) > 3 and all(type(value) in (int, float) for value in values):
            colours = dict(zip(sorted(values), ramp(len(values)), strict=True))  # type: ignore[type-var]
            return [colours[value] for value in values]
        measured = {value_of(cell, key) for cell in self._cells if not cell.is_yardstick}
        return [
            _COLOURS[index % len(_COLOURS)] if value in measured or not measured else GREY
            for index, value in enumerate(values)
        ]


def _restrict(lines: Sequence[Line], cells: set[CellResults]) -> list[Line]:
    """Cut lines down to the cells of one panel."""
    parts = {line: [cell for cell in line.cells if cell in cells] for line in lines}
    return [replace(line, cells=part) for line, part in parts.items() if part]


@dataclass(frozen=True)
class Layout:
    """Holds the lines of each panel of a figure, by the panel's title.

    Attributes:
        omitted: A caption's sentences on the panels and lines that had no room.
    """

    panels: dict[str, list[Line]]
    omitted: str

    @property
    def cells(self) -> list[CellResults]:
        return [cell for lines in self.panels.values() for line in lines for cell in line.cells]

    def draw(self, draw_panel: Callable[[Axes, Sequence[Line]], object]) -> Figure:
        """Make a grid of panels with one legend, and let `draw_panel` fill each."""
        figure, stacks = grid(list(self.panels))
        for [panel], lines in zip(stacks, self.panels.values(), strict=True):
            draw_panel(panel, lines)
        shared_legend(figure)
        return figure


def lay_out(cells: Sequence[CellResults], palette: Palette, axis: str | None = None) -> Layout:
    """Put rivals in one panel, and give each combination of the other keys but `axis` its own."""
    overlaid = overlaid_keys(cells, axis)
    lines = palette.lines(cells, overlaid)
    facets = split(cells, varying_keys(cells, without=[axis, *overlaid]))
    evenly = np.linspace(0, len(facets) - 1, min(len(facets), MAX_FACETS))
    titles = [list(facets)[round(index)] for index in evenly]
    panels = {title: _restrict(lines[:MAX_LINES], set(facets[title])) for title in titles}
    omitted = note_undrawn(len(titles), facets, "panels") + note_undrawn(MAX_LINES, lines, "lines")
    return Layout({title: found for title, found in panels.items() if found}, omitted)


def note_undrawn(room: int, things: Sized, noun: str) -> str:
    """Return a caption's sentence on the things that had no room, or nothing if all are drawn."""
    return f" Only {room:,} of {len(things):,} {noun} are drawn." if len(things) > room else ""
