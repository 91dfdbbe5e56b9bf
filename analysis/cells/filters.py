"""Choosing the cells of a figure by the names and values that a user gives."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.cells.groups import ARM, value_of
from metatransfer.errors import InputError
from metatransfer.schema import Value

_MAX_LISTED = 30


def column_name(name: str) -> str:
    """A name as its column spells it, however it was typed."""
    if not isinstance(name, str):
        raise InputError(f"Expected the name of a measure or a setting, not {name!r:.60}.")
    return "_".join(name.casefold().replace("-", " ").split())


def unknown(kind: str, name: str, choices: Collection[str]) -> InputError:
    listed = list(dict.fromkeys(choices))
    more = f", and {len(listed) - _MAX_LISTED} more" if len(listed) > _MAX_LISTED else ""
    known = f"The choices are {', '.join(listed[:_MAX_LISTED])}{more}." if listed else ""
    return InputError(f"There is no {kind} '{name[:60]}' here. {known}".strip())


def setting_names(cells: Sequence[CellResults]) -> list[str]:
    """`arm` if there are arms, then the swept settings, then the fixed ones."""
    arm = [ARM] if any(cell.record.arm for cell in cells) else []
    swept = [name for cell in cells for name in cell.record.swept]
    fixed = [name for cell in cells for name in cell.record.settings]
    return list(dict.fromkeys([*arm, *swept, *fixed]))


def select(cells: Sequence[CellResults], where: Mapping[str, object]) -> list[CellResults]:
    """The cells that have, for each key, its value or one of its list of values."""
    if not isinstance(where, Mapping):
        raise InputError('`where` maps settings to values, as in {"prior": "dense"}.')
    chosen = list(cells)
    for typed_key, wanted in where.items():
        key = column_name(typed_key)
        if key not in setting_names(cells):
            raise unknown("setting", key, setting_names(cells))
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
    """The value itself, or else those that are written so in any letter case."""
    text = str(wanted).strip().casefold()
    found = [value for value in values if value == wanted]
    found = found or [value for value in values if _is_written(value, text)]
    if not found:
        raise unknown(f"cell with {key} =", str(wanted), list(map(format_setting, values)))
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
