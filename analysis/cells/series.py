"""Which cells make a law, or a line in a figure: those that differ in its axes alone."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from metatransfer.analysis.cells.cells import CellResults, format_setting, group_by
from metatransfer.analysis.stats.survival import Floats
from metatransfer.schema import Value

_MAX_AXES = 3


@dataclass(frozen=True, eq=False)
class Series:
    """Holds cells that differ in some swept settings alone, sorted by those settings.

    Attributes:
        axes: The law's axis, if there is one, followed by any that is fitted together with it.
        group: The study, the arm and the other swept settings.
        cells: The cells, of which there are none if the runs come from a table.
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
    """Return the logarithms of the cells' sizes [cells, axes]."""
    return np.log(np.column_stack([axis_positions(cells, axis) for axis in axes]))


def all_series(cells: Sequence[CellResults]) -> Iterator[Series]:
    """Yield the series along each swept setting that is a size, and then along each two."""
    axes = [name for name in swept_settings(cells) if any(law_series(cells, (name,)))][:_MAX_AXES]
    for count in (1, 2):
        for chosen in itertools.permutations(axes, count):
            yield from law_series(cells, chosen)


def law_series(cells: Sequence[CellResults], axes: tuple[str, ...]) -> Iterator[Series]:
    """Yield the series that a law can be fitted to: each axis takes several positive numbers."""
    sized = [cell for cell in cells if all(_is_size(cell, axis) for axis in axes)]
    for series in partition(sized, axes):
        if all(len(set(axis_positions(series.cells, axis))) > 1 for axis in axes):
            yield series


def plot_axis(cells: Sequence[CellResults]) -> str | None:
    """Return the setting to plot against: the first swept number that all cells have and vary.

    One that changes only together with others comes last, since its lines have one point each.
    """
    numbers = []
    for name in swept_settings(cells):
        values = {cell.record.settings.get(name) for cell in cells}
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            numbers.append(name)
    alone = (name for name in numbers if len(list(partition(cells, (name,)))) < len(cells))
    return next(itertools.chain(alone if len(numbers) > 1 else (), numbers), None)


def swept_sizes(cells: Sequence[CellResults]) -> list[str]:
    """Return the swept numbers that take several values besides 0. Being unset counts as one.

    The values of such a setting are never rivals.
    """
    sizes = []
    for name in swept_settings(cells):
        values = {cell.record.settings[name] for cell in cells if name in cell.record.settings}
        if len(values - {0}) > 1 and all(v is None or type(v) in (int, float) for v in values):
            sizes.append(name)
    return sizes


def partition(cells: Sequence[CellResults], axes: tuple[str, ...]) -> Iterator[Series]:
    """Divide cells into the series that run along some axes."""
    groups: dict[tuple[tuple[str, Value], ...], list[CellResults]] = {}
    for cell in cells:
        record = cell.record
        origin = [(key, name) for key, name in (("study", cell.study), ("arm", record.arm)) if name]
        others = [(name, record.settings.get(name)) for name in record.swept if name not in axes]
        groups.setdefault((*origin, *others), []).append(cell)
    for group, members in groups.items():
        members.sort(key=lambda cell: [position(cell, axis) for axis in axes])
        yield Series(axes, dict(group), members)


def is_crossed(name: str, points: Sequence[Mapping[str, Value]]) -> bool:
    """Tell whether each value of a setting meets all that the points hold of the other settings.

    A point that lacks a setting stands for all of its values.
    """
    kinds = group_by(points, frozenset)

    @cache
    def held(kind: frozenset[str], names: frozenset[str]) -> set[frozenset[tuple[str, Value]]]:
        return {frozenset((key, point[key]) for key in names) for point in kinds[kind]}

    def is_held(point: dict[str, Value]) -> bool:
        shared = ((kind, kind.intersection(point)) for kind in kinds)
        return any(
            frozenset((k, point[k]) for k in keys) in held(kind, keys) for kind, keys in shared
        )

    values = {point[name] for point in points if name in point}
    others = {frozenset(item for item in point.items() if item[0] != name) for point in points}
    return all(is_held({**dict(other), name: value}) for other in others for value in values)


def swept_settings(cells: Sequence[CellResults]) -> list[str]:
    return list(dict.fromkeys(name for cell in cells for name in cell.record.swept))


def _is_size(cell: CellResults, axis: str) -> bool:
    value = cell.record.settings.get(axis)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return axis in cell.record.swept and is_number and position(cell, axis) > 0
