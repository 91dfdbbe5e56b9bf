"""The cells that `summary` and `plot` show: those of all their sources that `where` chooses."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from metatransfer.analysis.cells.cells import CellResults, by_task, cells_of, format_setting
from metatransfer.analysis.cells.groups import ARM, STUDY, keys_of, value_of
from metatransfer.analysis.results.frames import FrameResults, spell
from metatransfer.analysis.results.outputs import check_output
from metatransfer.analysis.results.reader import Results
from metatransfer.errors import InputError
from metatransfer.names import list_in_words
from metatransfer.schema import Value

_MAX_CHOICES = 30
_COMMA = re.compile(r",(?![^\[(]*[\])])")
"""This finds the commas that are not within brackets."""


def cells_of_all(studies: Sequence[Results]) -> list[CellResults]:
    """Return the cells of some studies. A setting that each fixes differently counts as swept."""
    if len(studies) == 1:
        return cells_of(studies[0])
    named = zip(studies, _names(studies), strict=True)
    cells = [cell for results, name in named for cell in cells_of(results, name, studies)]
    tasks = {task: _differing_settings(members) for task, members in by_task(cells).items()}
    for number, cell in enumerate(cells):
        swept = tuple(dict.fromkeys([*cell.record.swept, *tasks[cell.record.task]]))
        cells[number] = replace(cell, record=cell.record.model_copy(update={"swept": swept}))
    return cells


def select_cells(
    cells: Sequence[CellResults], where: Mapping[str, object] | None
) -> list[CellResults]:
    """Return the cells that have, for each key, its value or one of its list of values."""
    if not isinstance(where, Mapping | None):
        raise InputError('`where` maps settings to values, as in {"prior": "dense"}.')
    chosen, keys = list(cells), key_names(cells)
    for typed_key, wanted in (where or {}).items():
        key = spell(typed_key, keys)
        if key not in keys:
            raise unknown_name("setting", key, keys)
        values = list(dict.fromkeys(value_of(cell, key) for cell in chosen))
        kept = _matches(key, wanted, values)
        chosen = [cell for cell in chosen if value_of(cell, key) in kept]
    if not chosen:
        raise InputError("`where` chooses no cell.")
    return chosen


def key_names(cells: Sequence[CellResults]) -> list[str]:
    """Return `study` and `arm` if cells have them, then the swept settings, then the fixed ones."""
    keys = [
        key
        for key in keys_of(cells)
        if key not in (STUDY, ARM) or any(value_of(cell, key) for cell in cells)
    ]
    return list(dict.fromkeys([*keys, *(name for cell in cells for name in cell.record.settings)]))


def measure_names(cells: Sequence[CellResults]) -> list[str]:
    return list(dict.fromkeys(name for cell in cells for name in cell.numeric_measures))


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    listed = list_in_words(dict.fromkeys(choices), _MAX_CHOICES, last=", ")
    known = f" The choices are {listed}." if listed else ""
    return InputError(f"There is no {kind} '{name[:60]}' here.{known}")


def check_outputs(path: Path, cells: Sequence[CellResults]) -> None:
    """Refuse a path that is a file of any folder that some cells are from, or of its study."""
    for results in dict.fromkeys(cell.results for cell in cells):
        if not isinstance(results, FrameResults):
            check_output(path, results)


def _names(studies: Sequence[Results]) -> list[str]:
    """Name each folder by as much of the end of its path as tells them all apart."""
    paths = [
        [each.manifest.name] if isinstance(each, FrameResults) else each.folder.path().split("/")
        for each in studies
    ]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path[-1]} {number}" for number, path in enumerate(paths, 1)]


def _differing_settings(cells: Sequence[CellResults]) -> list[str]:
    """Return the settings, but for the method, that have one value in each study and not in all."""
    studies = len({cell.study for cell in cells})
    return [
        name
        for name in cells[0].record.settings
        if name not in ("task", cells[0].task.method_setting)
        and all(name in cell.record.settings for cell in cells)
        and len({(cell.study, value_of(cell, name)) for cell in cells}) == studies
        and len({value_of(cell, name) for cell in cells}) > 1
    ]


def _matches(key: str, wanted: object, values: Sequence[Value]) -> list[Value]:
    """Return the wanted value, or else those that mean the same, or those of a list or of `a,b`."""
    found = [value for value in values if isinstance(wanted, Value) and value == wanted]
    if found := found or [value for value in values if _meaning(value) == _meaning(wanted)]:
        return found
    if isinstance(wanted, str) and len(parts := _COMMA.split(wanted)) > 1:
        wanted = parts
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        raise unknown_name(f"cell with {key} =", str(wanted), map(format_setting, values))
    return [value for each in wanted for value in _matches(key, each, values)]


def _meaning(value: object) -> object:
    """Make equal the spellings of one value: `1e3` and 1000, `PC` and `pc`, `[1,2]` and (1, 2)."""
    text = str(value).strip(" '\"").casefold()
    if text[:1] + text[-1:] in ("[]", "()"):
        return tuple(_meaning(part) for part in _COMMA.split(text[1:-1]) if part.strip())
    try:
        return float(text)
    except ValueError:
        return "none" if text in ("null", "unset") else text
