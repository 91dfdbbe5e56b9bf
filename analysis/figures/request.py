"""What a user asks `plot` for: the names of two axes, and the cells to draw."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.groups import ARM, value_of, varying_keys
from metatransfer.analysis.cells.series import swept_settings
from metatransfer.analysis.figures.layout import Line, Palette
from metatransfer.errors import InputError
from metatransfer.names import canonical_name, list_in_words
from metatransfer.schema import Value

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
