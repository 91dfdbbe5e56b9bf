"""Where panels stand: in the rows and columns of the sweep's grid, in one figure or several."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import TypeVar

from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.groups import label_of
from metatransfer.analysis.figures.style import Slot, columns_for

_MAX_COLUMNS, _MAX_ROWS = 5, 6
_FEW_ROWS = 4
"""Only a grid with more rows than this is turned on its side."""
_MOSTLY = 0.75
_Item = TypeVar("_Item")
_Labels = tuple[str, ...]
"""This has a text such as "samples = 100" for each of some keys."""


class _Grid:
    """Divides panels into rows and columns. Each is known by its labels.

    Attributes:
        width: A row with more columns than this goes on below.
    """

    def __init__(self, panels: Collection[_Labels], column_keys: Collection[int]) -> None:
        self.rows: dict[_Labels, dict[_Labels, _Labels]] = {}
        self.columns: dict[_Labels, int] = {}
        for labels in panels:
            row = tuple(text for key, text in enumerate(labels) if text and key not in column_keys)
            column = tuple(labels[key] for key in column_keys if labels[key])
            self.rows.setdefault(row, {})[column] = labels
            self.columns.setdefault(column, len(self.columns))
        count = len(self.columns)
        is_short_list = len(self.rows) == 1 and count <= columns_for(count) * _FEW_ROWS
        self.width = columns_for(count) if is_short_list else _part_length(count, _MAX_COLUMNS)

    def awkwardness(self) -> tuple[bool, bool, bool, int]:
        """Rank it: a grid should be mostly filled, have several rows, not wrap, and not be tall."""
        filled = sum(map(len, self.rows.values())) / (len(self.rows) * len(self.columns))
        wraps = math.ceil(len(self.columns) / self.width)
        height = max(_FEW_ROWS, wraps * len(self.rows))
        return filled < _MOSTLY, len(self.rows) == 1, wraps > 1, height

    def figures(self) -> Iterator[dict[Slot, _Labels]]:
        lines = [
            (row, line)
            for row, panels in self.rows.items()
            for line in group_by(panels, lambda column: self.columns[column] // self.width).values()
        ]
        for part in in_parts(lines, _MAX_ROWS):
            yield {
                Slot(number, self.columns[column] % self.width, column, row): self.rows[row][column]
                for number, (row, line) in enumerate(part)
                for column in line
            }


def arrange(
    cells: Sequence[CellResults], keys: Sequence[str]
) -> list[dict[Slot, list[CellResults]]]:
    """Give each combination of some keys a panel, and return each figure's panels with their cells.

    The first keys make the rows and the last ones the columns, unless another choice fits better.
    """
    panels = group_by(cells, lambda cell: tuple(label_of(cell, [key]) for key in keys))
    numbers = range(len(keys))
    last_keys = [numbers[first:] for first in (*numbers[1:], 0)]
    choices = [*last_keys, *combinations(numbers, 1), *combinations(numbers, 2)]
    grids = [_Grid(panels, choice) for choice in choices if panels]
    figures = min(grids, key=_Grid.awkwardness).figures() if grids else ()
    return [{slot: panels[labels] for slot, labels in figure.items()} for figure in figures]


def in_parts(items: Sequence[_Item], most: int) -> list[Sequence[_Item]]:
    """Cut a list into the fewest parts of up to `most` items, all of one length but the last."""
    length = _part_length(max(1, len(items)), most)
    return [items[start : start + length] for start in range(0, len(items), length)]


def _part_length(count: int, most: int) -> int:
    return math.ceil(count / math.ceil(count / most))
