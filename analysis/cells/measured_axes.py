"""A measure such as `parameters` serves as an axis, in place of the settings that it follows.

`along` gives cells that have it as a swept setting, so that laws and figures treat it as one.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.cells import CellResults, group_by
from metatransfer.analysis.cells.groups import ARM, value_of, varying_keys
from metatransfer.analysis.cells.series import (
    Series,
    is_crossed,
    log_points,
    partition,
    swept_sizes,
)
from metatransfer.analysis.stats.survival import Floats
from metatransfer.errors import InputError
from metatransfer.names import list_in_words

UNPLACED = "Cells without a value of {axis} above 0 are left out: {cells}."
_ROUNDING = 1e-9
_UNEXPLAINED = 0.25
"""The axes give a setting if they leave at most this share of its variance. Chosen by hand."""
_NOISE = 2
"""Cells differ in a measure if they do by this many deviations of a cell's runs. Chosen by hand."""


def along(
    cells: Sequence[CellResults], axes: Sequence[str], kept: Collection[str | None] = ()
) -> list[CellResults]:
    """Return the cells with each measure among `axes` as a swept setting, or None without a value.

    The settings that it follows no longer tell series apart, unless they are `axes` or `kept`.
    """
    names = [name for name in axes if any(is_measure(cell, name) for cell in cells)]
    if not names:
        return list(cells)
    arms = group_by(cells, lambda cell: (cell.study, cell.record.task, cell.record.arm)).values()
    changes: dict[CellResults, dict[str, tuple[float | None, list[str]]]] = {c: {} for c in cells}
    for name in names:
        followed = [(members, _followed_keys(members, name)) for members in arms]
        if not any(keys for _, keys in followed):  # The arms themselves may be the sizes.
            studies = group_by(cells, lambda cell: cell.study).values()
            followed = [(members, _followed_keys(members, name)) for members in studies]
        for members, keys in followed:
            for alike in _alike(members, keys):
                known = [size for cell in alike if (size := _size(cell, name))]
                for cell in alike:
                    # A cell whose runs all failed has the size of those with the same settings.
                    is_told = cell.failed.all() and len(set(known)) == 1
                    size = known[0] if is_told else _size(cell, name)
                    changes[cell][name] = size, keys
    placed = [_place(cell, changes[cell], {*axes, *kept}) for cell in cells]
    bases = [{key for cell in placed for key in cell.follows.get(axis, [axis])} for axis in axes]
    if len(axes) == 2 and len(bases[0]) == 1 and bases[0] == bases[1]:
        raise InputError(f"The two axes do not vary apart: {describe_followed(placed, *names)}.")
    return placed


def along_listed(cells: Sequence[CellResults], size: str | None) -> Sequence[CellResults]:
    """Return the cells `along` a `size`, if it ranks listed combinations of several settings."""
    if not (size and is_size(cells, size)):
        return cells
    placed = along(cells, [size])
    keys, values = placed[0].follows.get(size, ()), {float(value_of(c, size) or 0) for c in placed}
    points = [{key: value_of(cell, key) for key in keys} for cell in cells]
    is_ranked = len(_alike(cells, keys)) == len(values) > 2 and 0 < 2 * min(values) < max(values)
    is_listed = ARM not in keys and not all(is_crossed(key, points) for key in keys)
    return placed if is_ranked and is_listed else cells


def is_measure(cell: CellResults, name: str) -> bool:
    return name in cell.numeric_measures and name not in cell.record.settings


def is_size(cells: Sequence[CellResults], name: str) -> bool:
    """Tell whether a measure describes what was run, as a count of parameters does.

    It is then better in neither direction, and the same in all runs of a cell, or whole in its one.
    """
    by_cell = [values for cell in cells if len(values := cell.column(name)[~cell.failed])]
    if cells[0].measure(name).better or not by_cell:
        return False
    is_fixed = all(values.min() == values.max() > 0 for values in by_cell)
    return is_fixed and (max(map(len, by_cell)) > 1 or not (np.concatenate(by_cell) % 1).any())


def axis_caveats(series: Series, cells: Sequence[CellResults]) -> Iterator[str]:
    """Say where a measure places the cells of a series, and which other `cells` it cannot place."""
    measured = series.cells[0].follows
    is_mixed = any(len(keys) > 1 for keys in measured.values())
    if is_mixed and followed_settings(series, log_points(series.cells[:1], series.axes)) is None:
        yield (
            f"Since {describe_followed(series.cells, *measured)}, this is of all their "
            "combinations that were run, and says nothing of which to choose. `frontier` does."
        )
    for axis in measured:
        if any(np.ptp(_logs(cell, axis)) for cell in series.cells if len(_logs(cell, axis))):
            yield (
                f"{axis} varies between the runs of a cell, which stands at their geometric mean. "
                "Its noise counts only as scatter about the law."
            )
        group = next(s for s in partition(cells, series.axes) if s.group == series.group).cells
        if lacking := [as_run(cell).label() for cell in group if not value_of(cell, axis)]:
            yield UNPLACED.format(axis=axis, cells=first_few(lacking))


def followed_settings(series: Series, targets: Floats) -> dict[str, Floats] | None:
    """Return the settings that give about the sizes whose logarithms are `targets` [n, axes].

    Each follows a power law through the nearest cells. None if the axes leave the settings open.
    """
    cells = series.cells
    names = {key: None for c in cells for keys in c.follows.values() for key in keys}
    names = {key: None for key in names if key not in series.axes}
    if not names:
        return {}
    values = [value_of(cell, name) for cell in cells for name in names]
    if not all(isinstance(value, int | float) and value > 0 for value in values):
        return None
    points, logs = log_points(cells, series.axes), log_points(cells, list(names))
    basis = np.insert(points, 0, 1, axis=1)
    unexplained = (logs - basis @ np.linalg.lstsq(basis, logs)[0]).var(axis=0)
    if (unexplained > _UNEXPLAINED * logs.var(axis=0) + _ROUNDING).any():
        return None
    rows = []
    for target in targets:
        weights = (np.linalg.norm(points - target, axis=1, keepdims=True) + 0.01) ** -3
        rows.append(np.append(1, target) @ np.linalg.lstsq(weights * basis, weights * logs)[0])
    return dict(zip(names, np.exp(rows).T, strict=True))


def as_run(cell: CellResults) -> CellResults:
    """Return a cell of `along` with the record that it has in its study."""
    records = (r for r in cell.results.manifest.cells if r.cell_id == cell.record.cell_id)
    return replace(cell, record=next(records), follows={}) if cell.follows else cell


def describe_followed(cells: Sequence[CellResults], *axes: str) -> str:
    """Say which keys each of some measures follows, in the cells that `along` has returned."""
    keys = {a: dict.fromkeys(k for cell in cells for k in cell.follows.get(a, ())) for a in axes}
    return "; ".join(f"{a} follows {list_in_words(keys[a]) or 'no swept setting'}" for a in axes)


def _logs(cell: CellResults, name: str) -> np.ndarray:
    """Return the logarithms of a measure, which are none unless every finished run has one."""
    values = cell.column(name)[~cell.failed] if name in cell.numeric_measures else np.empty(0)
    return np.log(values) if (np.isfinite(values) & (values > 0)).all() else np.empty(0)


def _size(cell: CellResults, name: str) -> float | None:
    if not len(logs := _logs(cell, name)):
        return None
    size = float(np.exp(logs.mean()) if np.ptp(logs) else cell.column(name)[~cell.failed][0])
    return int(size) if size.is_integer() and size < 2**53 else size


def _alike(cells: Sequence[CellResults], keys: Sequence[str]) -> list[list[CellResults]]:
    return list(group_by(cells, lambda cell: tuple(value_of(cell, k) for k in keys)).values())


def _followed_keys(cells: Sequence[CellResults], name: str) -> list[str]:
    """Return the fewest swept numbers that a measure changes with, and the keys that go with them.

    Other keys, such as a method, keep their own series, unless no number moves the measure.
    """
    logs = {cell: values for cell in cells if len(values := _logs(cell, name))}
    if not logs:
        return []
    noise = _NOISE * np.median([values.std() for values in logs.values()]) + _ROUNDING
    keys, numbers = varying_keys(cells), swept_sizes(cells)
    needed = sorted(keys, key=numbers.__contains__)
    for key in list(needed):
        others = [other for other in needed if other != key]
        spreads = [np.std([logs[c].mean() for c in each]) for each in _alike(list(logs), others)]
        if np.sqrt(np.mean(np.square(spreads))) <= noise:
            needed = others
    needed = [key for key in needed if key in numbers] or needed
    count = len(_alike(cells, needed))
    return [key for key in keys if len(_alike(cells, [*needed, key])) == count]


def _place(
    cell: CellResults, changes: dict[str, tuple[float | None, list[str]]], kept: set[str | None]
) -> CellResults:
    record, follows = cell.record, {name: keys for name, (_, keys) in changes.items()}
    gone = {key for keys in follows.values() for key in keys} - kept
    update = {
        "settings": record.settings | {name: size for name, (size, _) in changes.items()},
        "swept": (*changes, *(name for name in record.swept if name not in gone)),
        "arm": None if ARM in gone else record.arm,
    }
    return replace(
        cell, record=record.model_copy(update=update), follows={**cell.follows, **follows}
    )
