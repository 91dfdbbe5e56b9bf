"""Which cells make a line or a panel, and how each line looks.

A key is `study`, `arm` or a swept setting: whatever tells one cell from another.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.yardstick import is_yardstick
from metatransfer.analysis.figures.style import COLOURS, GREY, ramp
from metatransfer.schema import Value

STUDY, ARM, METHOD, POLICY = "study", "arm", "method", "policy"
MAX_FACETS, MAX_LINES = 6, 12
_RIVALS = (ARM, METHOD, POLICY, STUDY)
"""The keys whose values compete, so that they share a panel. The first that varies has colours."""
_COLOURS = (*COLOURS, "#882255", "#999933", "#332288", "#44AA99", "#AA4499")
"""Okabe and Ito's colours, and then some of Tol's."""
_MARKERS = "osDvP*X<h>pd"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 2)), (0, (5, 1, 1, 1, 1, 1)))
_FILLS = ("full", "none", "left", "right", "top", "bottom")


@dataclass(frozen=True)
class Line:
    """Cells that are drawn alike. Marker and dashes tell lines apart where colour is lost."""

    label: str
    cells: Sequence[CellResults]
    colour: Any
    marker: str
    fill: str
    dashes: Any

    @property
    def markers(self) -> dict[str, Any]:
        """The arguments of `Axes.plot` that draw its marker."""
        size = 6.5 if self.marker == "*" else 4.2
        shape = {"marker": self.marker, "fillstyle": self.fill, "markersize": size}
        return {"color": self.colour, "markeredgewidth": 0.8, **shape}


class Palette:
    """The looks of a study's lines. A value has one colour, whichever of its cells are drawn."""

    def __init__(self, cells: Sequence[CellResults]) -> None:
        self._cells = cells
        self._rivals = [key for key in _RIVALS if key in varying(cells)]

    def overlaid(self, cells: Sequence[CellResults], axis: str | None = None) -> list[str]:
        """The keys whose values share a panel: the rivals, or else the first other key."""
        keys = varying(cells, without=[axis])
        return [key for key in _RIVALS if key in keys] or keys[:1]

    def lines(
        self, cells: Sequence[CellResults], keys: Sequence[str], by: str | None = None
    ) -> list[Line]:
        """A line for each combination of `keys`. `by` has the colours.

        By default that is the arm, or the method where one arm has several.
        """
        by = by or next(iter([*filter(keys.__contains__, self._rivals), *self._rivals, *keys]), ARM)
        values = list(dict.fromkeys(value_of(cell, by) for cell in self._cells))
        colours = self._colours(by, values)
        other_keys = [key for key in keys if key != by]
        variants = list(dict.fromkeys(own_label(cell, other_keys) for cell in cells))
        groups: dict[tuple[Value, str], list[CellResults]] = {}
        for cell in cells:
            groups.setdefault((value_of(cell, by), own_label(cell, keys)), []).append(cell)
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
        measured = {value_of(cell, key) for cell in self._cells if not is_yardstick(cell)}
        return [
            _COLOURS[index % len(_COLOURS)] if value in measured or not measured else GREY
            for index, value in enumerate(values)
        ]


def value_of(cell: CellResults, key: str) -> Value:
    if key in (STUDY, ARM):
        return cell.study if key == STUDY else cell.record.arm
    return cell.record.settings.get(key)


def keys_of(cells: Sequence[CellResults]) -> list[str]:
    return list(dict.fromkeys([STUDY, ARM, *(key for cell in cells for key in cell.record.swept)]))


def varying(cells: Sequence[CellResults], without: Collection[str | None] = ()) -> list[str]:
    return [
        key
        for key in keys_of(cells)
        if key not in without and len({value_of(cell, key) for cell in cells}) > 1
    ]


def label_of(cell: CellResults, keys: Sequence[str]) -> str:
    """A cell's values of some keys, in words. A setting that it does not have is left out."""
    named = [key for key in (STUDY, ARM, METHOD, POLICY) if isinstance(value_of(cell, key), str)]
    names = [str(value_of(cell, key)) for key in named if key in keys]
    settings = [
        f"{words(key)} = {format_setting(cell.record.settings[key])}"
        for key in keys
        if key in cell.record.settings and key not in named
    ]
    oracle = " (oracle)" if cell.is_oracle and ARM in keys else ""
    return ", ".join(filter(None, [*names, *settings])) + oracle


def own_label(cell: CellResults, keys: Sequence[str]) -> str:
    """Leaves out the settings that the cell's arm fixes, since the arm's name stands for them."""
    return label_of(cell, [key for key in keys if key in (STUDY, ARM, *cell.record.swept)])


def cell_name(cell: CellResults) -> str:
    return own_label(cell, keys_of([cell]))


def split(cells: Sequence[CellResults], keys: Sequence[str]) -> dict[str, list[CellResults]]:
    """The cells that have each combination of some keys, by its label."""
    groups: dict[str, list[CellResults]] = {}
    for cell in cells:
        groups.setdefault(label_of(cell, keys), []).append(cell)
    return groups


def within(lines: Sequence[Line], cells: Sequence[CellResults]) -> list[Line]:
    """The parts of some lines that belong to one panel."""
    ids = set(map(id, cells))
    parts = ([cell for cell in line.cells if id(cell) in ids] for line in lines)
    return [replace(line, cells=part) for line, part in zip(lines, parts, strict=True) if part]


@dataclass(frozen=True)
class Layout:
    """The lines of each panel of a figure, by its title.

    Attributes:
        omitted: Sentences on what had no room.
    """

    panels: dict[str, list[Line]]
    omitted: str

    @property
    def cells(self) -> list[CellResults]:
        return [cell for lines in self.panels.values() for line in lines for cell in line.cells]


def lay_out(cells: Sequence[CellResults], palette: Palette, axis: str | None = None) -> Layout:
    """Rivals share a panel, and each combination of the other keys but `axis` has its own."""
    overlaid = palette.overlaid(cells, axis)
    lines = palette.lines(cells, overlaid)
    facets = split(cells, varying(cells, without=[axis, *overlaid]))
    titles = _spread(list(facets), MAX_FACETS)
    drawn_lines = lines[:MAX_LINES]
    panels = {title: within(drawn_lines, facets[title]) for title in titles}
    omitted = only(len(titles), len(facets), "panels") + only(MAX_LINES, len(lines), "lines")
    return Layout({title: found for title, found in panels.items() if found}, omitted)


def _spread(titles: Sequence[str], count: int) -> Sequence[str]:
    """So many of the titles, evenly from the first to the last."""
    if len(titles) <= count:
        return titles
    return [titles[round(step * (len(titles) - 1) / (count - 1))] for step in range(count)]


def only(shown: int, total: int, things: str) -> str:
    """A caption's sentence on what had no room."""
    return f" Only {shown:,} of {total:,} {things} are drawn." if total > shown else ""
