"""What tells cells apart, and which of them are rivals.

A key is `study`, `arm` or a swept setting: whatever tells one cell from another.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from metatransfer.analysis.cells.cells import CellResults, format_setting, group_by
from metatransfer.analysis.cells.labels import words
from metatransfer.analysis.cells.series import plot_axis, position, swept_settings, swept_sizes
from metatransfer.schema import Measure, Value

STUDY, ARM = "study", "arm"


def value_of(cell: CellResults, key: str) -> Value:
    if key in (STUDY, ARM):
        return cell.study if key == STUDY else cell.record.arm
    return cell.record.settings.get(key)


def keys_of(cells: Sequence[CellResults]) -> list[str]:
    return list(dict.fromkeys([STUDY, ARM, *swept_settings(cells)]))


def varying_keys(cells: Sequence[CellResults], without: Collection[str | None] = ()) -> list[str]:
    """Return the keys in which some cells differ, leaving out any in `without`."""
    return [
        key
        for key in keys_of(cells)
        if key not in without and len({value_of(cell, key) for cell in cells}) > 1
    ]


def rival_keys(cells: Sequence[CellResults], without: str | None = None) -> list[str]:
    """Return the varying keys whose values compete: the arm, the tasks' rivals and the study."""
    names = dict.fromkeys(name for cell in cells for name in cell.task.rivals)
    keys = varying_keys(cells, [without])
    return [key for key in (ARM, *names, STUDY) if key in keys]


def overlaid_keys(cells: Sequence[CellResults], axis: str | None = None) -> list[str]:
    """Return the keys whose values share a figure's panel: the rivals, or else the first other."""
    keys = varying_keys(cells, [axis])
    return _with_those_in_step(cells, rival_keys(cells, axis) or keys[:1], keys)


def _with_those_in_step(
    cells: Sequence[CellResults], first: list[str], keys: Sequence[str]
) -> list[str]:
    """Return the `first` keys, and those of the others that are swept in step with them."""
    swept = [key for key in keys if all(key in cell.record.swept for cell in cells)]
    if not set(first) <= set(swept):
        return first

    def count(*names: str) -> int:
        return len({tuple(value_of(cell, name) for name in names) for cell in cells})

    return first + [k for k in swept if k not in first and count(*first, k) == count(*first)]


def label_of(cell: CellResults, keys: Sequence[str]) -> str:
    """Write a cell's values of some keys in words, leaving out a setting that it does not have."""
    named = [key for key in (STUDY, ARM, *cell.task.rivals) if isinstance(value_of(cell, key), str)]
    names = [str(value_of(cell, key)) for key in named if key in keys]
    settings = [
        f"{words(key)} = {format_setting(cell.record.settings[key])}"
        for key in keys
        if key in cell.record.settings and key not in named
    ]
    oracle = " (oracle)" if cell.is_oracle and ARM in keys else ""
    return ", ".join(filter(None, [*names, *settings])) + oracle


def own_label(cell: CellResults, keys: Sequence[str]) -> str:
    """Write a cell's label without the settings that its arm fixes. Its name stands for them."""
    return label_of(cell, [key for key in keys if key in (STUDY, ARM, *cell.record.swept)])


def cell_name(cell: CellResults) -> str:
    return own_label(cell, keys_of([cell]))


def split(cells: Sequence[CellResults], keys: Sequence[str]) -> dict[str, list[CellResults]]:
    """Group cells by their values of some keys, under the label of each combination."""
    return group_by(cells, lambda cell: label_of(cell, keys))


@dataclass(frozen=True)
class Contests:
    """Finds the rivals in each setting of the other keys. A yardstick does not compete."""

    cells: Sequence[CellResults]
    measure: Measure

    @cached_property
    def by_setting(self) -> dict[str, list[CellResults]]:
        """Return the rivals by the label of their setting, in the order of any axis."""
        racing = [cell for cell in self.cells if cell.finished and not cell.is_yardstick]
        if axis := self.axis:
            racing.sort(key=lambda cell: position(cell, axis))
        groups = split(racing, self.factors)
        return {label: rivals for label, rivals in groups.items() if len(rivals) > 1}

    @cached_property
    def by_name(self) -> dict[str, dict[str, CellResults]]:
        """Return each setting's rivals by their names."""
        return {key: {self.name(c): c for c in cells} for key, cells in self.by_setting.items()}

    @cached_property
    def settings(self) -> dict[CellResults, str]:
        """Return the label of each rival's setting."""
        return {cell: key for key, cells in self.by_setting.items() for cell in cells}

    @cached_property
    def factors(self) -> list[str]:
        """Return the keys that tell the settings apart. So does every size that no label sets."""
        axis = plot_axis(self.cells)
        others = varying_keys(self.cells, without=[axis, *swept_sizes(self.cells)])
        racing = [cell for cell in self.cells if not cell.is_yardstick]
        labels = _with_those_in_step(self.cells, others[:1], varying_keys(self.cells))
        return varying_keys(racing, without=rival_keys(self.cells, axis) or labels)

    @cached_property
    def axis(self) -> str | None:
        """Return the swept number, if nothing else tells the settings apart."""
        axis = plot_axis(self.cells)
        return axis if self.factors == [axis] else None

    @cached_property
    def keys(self) -> list[str]:
        """Return the keys that tell rivals apart."""
        keys = {key for rivals in self.by_setting.values() for key in varying_keys(rivals)}
        return [key for key in keys_of(self.cells) if key in keys] or [ARM]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for cells in self.by_name.values() for name in cells))

    def name(self, cell: CellResults) -> str:
        return own_label(cell, self.keys)
