"""What a kind of figure provides to the report, and what `plot` may ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.groups import ARM, value_of, varying_keys
from metatransfer.analysis.cells.series import swept_settings
from metatransfer.analysis.figures.layout import Line, Palette
from metatransfer.analysis.laws.fitting.task_laws import TaskLaws
from metatransfer.errors import InputError
from metatransfer.names import canonical_name, list_in_words
from metatransfer.schema import Value

OPENING, LAWS, RUNS, SEARCHES = "Opening", "Laws", "Runs", "Searches"
"""These parts of a report have figures."""
Subject = TypeVar("Subject")
_MAX_LINES, _MAX_CHOICES = 24, 30


@dataclass(frozen=True)
class Request:
    """Holds what `plot` was asked for, with its names spelt as columns and its cells chosen."""

    cells: Sequence[CellResults]
    y: str
    x: str | None
    by: str | None
    palette: Palette

    def lines(self, cells: Sequence[CellResults], without: str | None = None) -> list[Line]:
        """Make a line for each combination of the keys that vary, but for one on the x axis."""
        keys = varying_keys(cells, without=[without]) or ([] if without == ARM else [ARM])
        lines = self.palette.lines(cells, keys, self.by)
        if len(lines) > _MAX_LINES:
            raise InputError(
                f"That is {len(lines):,} lines, and a figure has room for {_MAX_LINES}. Choose "
                f"among {', '.join(keys)} with `where`."
            )
        return lines


class FigureKind(ABC, Generic[Subject]):
    """Draws one kind of figure of one task. To add a kind, list its class in `kinds/registry.py`.

    The report calls `applies`, and then `draw` and `caption` with each subject that it names.
    `metatransfer.plot` offers its request to each kind's `plot`, until one has drawn it.

    Attributes:
        part: The part of the report that shows these figures.
        started: The cells that have runs.
        pictured: The cells whose first run has a result, so that a figure can show it.
        searched: The cells that have trials.
    """

    part: ClassVar[str]

    def __init__(self, task_laws: TaskLaws, palette: Palette) -> None:
        self.task_laws, self.palette = task_laws, palette
        self.cells, self.measure = task_laws.cells, task_laws.measures[0]
        self.task = self.cells[0].task
        self.started = [cell for cell in self.cells if cell.finished]
        self.pictured = [cell for cell in self.started if not cell.failed[0]]
        self.searched = [cell for cell in self.cells if len(cell.trials)]

    @abstractmethod
    def applies(self) -> Mapping[str, Subject]:
        """Return the subject of each figure that applies, by the name of its files."""

    @abstractmethod
    def draw(self, subject: Subject) -> Figure | None:
        """Draw a figure. Return None if the stored rows turn out to hold nothing for it."""

    @abstractmethod
    def caption(self, subject: Subject) -> tuple[str, str]:
        """Return a figure's title, and the text below it."""

    @staticmethod
    def plot(request: Request, panel: Axes) -> bool:
        """Draw into `panel` if a user's request is for this kind, and return whether it is."""
        return False


def column_name(name: str) -> str:
    """Spell a name as its column does, however it was typed."""
    if not isinstance(name, str):
        raise InputError(f"Expected the name of a measure or a setting, not {name!r:.60}.")
    return canonical_name(name)


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    listed = list_in_words(dict.fromkeys(choices), _MAX_CHOICES, last=", ")
    known = f" The choices are {listed}." if listed else ""
    return InputError(f"There is no {kind} '{name[:60]}' here.{known}")


def setting_names(cells: Sequence[CellResults]) -> list[str]:
    """Return `arm` if there are arms, then the swept settings, then the fixed ones."""
    arm = [ARM] if any(cell.record.arm for cell in cells) else []
    fixed = [name for cell in cells for name in cell.record.settings]
    return list(dict.fromkeys([*arm, *swept_settings(cells), *fixed]))


def select(cells: Sequence[CellResults], where: Mapping[str, object]) -> list[CellResults]:
    """Return the cells that have, for each key, its value or one of its list of values."""
    if not isinstance(where, Mapping):
        raise InputError('`where` maps settings to values, as in {"prior": "dense"}.')
    chosen = list(cells)
    for typed_key, wanted in where.items():
        key = column_name(typed_key)
        if key not in setting_names(cells):
            raise unknown_name("setting", key, setting_names(cells))
        values = list(dict.fromkeys(value_of(cell, key) for cell in chosen))
        is_several = isinstance(wanted, list | tuple | set | range | np.ndarray)
        kept = [
            value
            for each in (wanted if is_several else [wanted])  # type: ignore[attr-defined]
            for value in _matches(key, each, values)
        ]
        chosen = [cell for cell in chosen if value_of(cell, key) in kept]
    return chosen


def _matches(key: str, wanted: object, values: Sequence[Value]) -> list[Value]:
    """Return the wanted value itself, or else the values that are written so in any letter case."""
    text = str(wanted).strip().casefold()
    found = [value for value in values if value == wanted]
    found = found or [value for value in values if _is_written(value, text)]
    if not found:
        raise unknown_name(f"cell with {key} =", str(wanted), map(format_setting, values))
    return found


def _is_written(value: Value, text: str) -> bool:
    if value is None:
        return text in ("null", "none", "unset")
    if isinstance(value, bool | str):
        return str(value).casefold() == text
    try:
        return float(text) == value
    except ValueError:
        return False
