"""Which cells make a line or a panel of a figure, and how each line looks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.groups import (
    ARM,
    overlaid_keys,
    own_label,
    rival_keys,
    value_of,
    varying_keys,
)
from metatransfer.analysis.cells.labels import short
from metatransfer.analysis.figures.facets import arrange, in_parts
from metatransfer.analysis.figures.style import COLOURS, GREY, Slot, grid, ramp, shared_legend
from metatransfer.schema import Value

_MAX_LINES = 12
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
        self._varying = varying_keys(cells)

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

    def in_order(self, cells: Collection[CellResults]) -> list[CellResults]:
        """Sort cells as the study lists them."""
        return [cell for cell in self._cells if cell in cells]

    def common_label(self, cells: Sequence[CellResults]) -> str:
        """Write what some cells have in common, and the study's others do not."""
        different = varying_keys(cells)
        return own_label(cells[0], [key for key in self._varying if key not in different])

    def _colours(self, key: str, values: Sequence[Value]) -> list[Any]:
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            colours = dict(zip(sorted(values), ramp(len(values)), strict=True))  # type: ignore[type-var]
            return [colours[value] for value in values]
        measured = {value_of(cell, key) for cell in self._cells if not cell.is_yardstick}
        return [
            _COLOURS[index % len(_COLOURS)] if value in measured or not measured else GREY
            for index, value in enumerate(values)
        ]


@dataclass(frozen=True)
class Layout:
    """Holds the lines of each panel of one figure. Iterating over it gives their cells.

    Attributes:
        title: What sets the figure's cells apart from the study's others.
        figure: An empty figure to fill, in place of a new one.
    """

    panels: dict[Slot, list[Line]]
    title: str
    figure: Figure | None = None

    def __iter__(self) -> Iterator[CellResults]:
        return (cell for lines in self.panels.values() for line in lines for cell in line.cells)

    def grid(
        self, heights: Sequence[float] = (1.9,), is_shared: bool = True
    ) -> tuple[Figure, list[list[Axes]]]:
        """Make the empty figure, with a stack of panels of `heights` in each slot."""
        figure, stacks = grid(self.panels, heights, is_shared, self.figure)
        if self.title:
            figure.suptitle(short(self.title, 64))
            figure.set_figheight(figure.get_figheight() + 0.2)
        return figure, stacks

    def draw(
        self, draw_panel: Callable[[Axes, Sequence[Line]], object], is_shared: bool = True
    ) -> Figure:
        """Make a grid of panels with one legend, and let `draw_panel` fill each."""
        figure, stacks = self.grid(is_shared=is_shared)
        for [panel], lines in zip(stacks, self.panels.values(), strict=True):
            draw_panel(panel, lines)
        shared_legend(figure)
        return figure


def lay_out(
    cells: Sequence[CellResults], palette: Palette, axis: str | None = None
) -> list[Layout]:
    """Put rivals in one panel, and give each combination of the other keys but `axis` its own.

    A setting that only some cells have makes further lines, which then stand beside their rivals.
    """
    overlaid = overlaid_keys(cells, axis)
    others = varying_keys(cells, without=[axis, *overlaid])
    keys = [key for key in others if all(key in cell.record.settings for cell in cells)]
    lines = palette.lines(cells, [*overlaid, *(key for key in others if key not in keys)])
    return lay_out_lines(lines, palette, keys)


def lay_out_apart(
    cells: Sequence[CellResults], palette: Palette, axis: str | None = None
) -> list[Layout]:
    """Give each cell a panel of its own, or each line of cells along `axis`."""
    return _layouts(palette.lines(cells, []), palette, varying_keys(cells, without=[axis]))


def lay_out_lines(lines: Sequence[Line], palette: Palette, keys: Sequence[str]) -> list[Layout]:
    """Give each combination of some keys a panel. Lines without room go into further figures."""
    return [each for part in in_parts(lines, _MAX_LINES) for each in _layouts(part, palette, keys)]


def _layouts(lines: Sequence[Line], palette: Palette, keys: Sequence[str]) -> list[Layout]:
    """Arrange the cells of some lines, and cut the lines down to each panel's cells."""
    numbers = {cell: number for number, line in enumerate(lines) for cell in line.cells}
    cells = palette.in_order(numbers)
    title = palette.common_label(cells) if cells else ""

    def lines_through(members: Sequence[CellResults]) -> list[Line]:
        parts = group_by(members, numbers.__getitem__)
        return [replace(lines[number], cells=parts[number]) for number in sorted(parts)]

    return [
        Layout({slot: lines_through(each) for slot, each in panels.items()}, title)
        for panels in arrange(cells, keys)
    ]
