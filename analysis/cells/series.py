"""Which cells make a law, or a line in a figure: those that differ in its axes alone."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import Value

_MAX_AXES = 3


@dataclass(frozen=True)
class Series:
    """Cells that differ in some swept settings alone, sorted by those.

    Attributes:
        axes: Empty, or the law's axis followed by any that is fitted together with it.
        group: The study, the arm and the other swept settings.
        cells: Empty if the runs come from a table.
    """

    axes: tuple[str, ...]
    group: dict[str, Value]
    cells: Sequence[CellResults]

    @property
    def label(self) -> str:
        if not self.cells:
            return format_group(self.group)
        return self.cells[0].label(without=self.axes)


def format_group(group: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {format_setting(value)}" for name, value in group.items())


def position(cell: CellResults, axis: str) -> float:
    return float(cell.record.settings[axis] or 0)


def axis_positions(cells: Sequence[CellResults], axis: str) -> Floats:
    return np.array([position(cell, axis) for cell in cells])


def log_points(cells: Sequence[CellResults], axes: Sequence[str]) -> Floats:
    """The logarithms of the cells' sizes [cells, axes]."""
    return np.log(np.column_stack([axis_positions(cells, axis) for axis in axes]))


def all_series(cells: Sequence[CellResults]) -> Iterator[Series]:
    """Each swept setting that takes several positive numbers: alone, then with every other."""
    axes = [name for name in _swept(cells) if any(law_series(cells, (name,)))][:_MAX_AXES]
    for count in (1, 2):
        for chosen in itertools.permutations(axes, count):
            yield from law_series(cells, chosen)


def law_series(cells: Sequence[CellResults], axes: tuple[str, ...]) -> Iterator[Series]:
    """The series that a law can be fitted to: each axis takes several positive numbers."""
    sized = [cell for cell in cells if all(_is_size(cell, axis) for axis in axes)]
    for series in _partition(sized, axes):
        if all(len(set(axis_positions(series.cells, axis))) > 1 for axis in axes):
            yield series


def plot_axis(cells: Sequence[CellResults]) -> str | None:
    """The setting to plot against: the first swept number that every cell has, and that varies."""
    for name in _swept(cells):
        values = {cell.record.settings.get(name) for cell in cells}
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            return name
    return None


def plot_series(cells: Sequence[CellResults], axis: str | None) -> dict[str, list[CellResults]]:
    """The cells of each line of a figure along `axis`, by label. With no axis, those of an arm."""
    if axis is not None:
        return {series.label: list(series.cells) for series in _partition(cells, (axis,))}
    arms: dict[str, list[CellResults]] = {}
    for cell in cells:
        arms.setdefault(", ".join(filter(None, [cell.study, cell.record.arm])), []).append(cell)
    return arms if len(arms) < len(cells) else {"": list(cells)}


def _partition(cells: Sequence[CellResults], axes: tuple[str, ...]) -> Iterator[Series]:
    groups: dict[tuple[tuple[str, Value], ...], list[CellResults]] = {}
    for cell in cells:
        record = cell.record
        origin = [(key, name) for key, name in (("study", cell.study), ("arm", record.arm)) if name]
        others = [(name, record.settings.get(name)) for name in record.swept if name not in axes]
        groups.setdefault((*origin, *others), []).append(cell)
    for group, members in groups.items():
        members.sort(key=lambda cell: [position(cell, axis) for axis in axes])
        yield Series(axes, dict(group), members)


def _swept(cells: Sequence[CellResults]) -> Iterable[str]:
    return dict.fromkeys(name for cell in cells for name in cell.record.swept)


def _is_size(cell: CellResults, axis: str) -> bool:
    value = cell.record.settings.get(axis)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return axis in cell.record.swept and is_number and position(cell, axis) > 0
