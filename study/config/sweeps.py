"""A sweep crosses its entries. Each lists one setting's values, or combinations of several."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, TypeAdapter

from metatransfer.schema import Value
from metatransfer.study.config.sections import Point, Scalars, canonical_keys

_Entry = list[Any]
_VALUES: TypeAdapter[_Entry] = TypeAdapter(Scalars)
_COMBINATIONS: TypeAdapter[_Entry] = TypeAdapter(list[Point])
SWEEP_HINT = (
    "List one setting's values as `width: [8, 32]`, and settings that go together as "
    "`model: [{width: 8, depth: 1}, {width: 32, depth: 2}]`"
)


def _as_entries(sweep: Any) -> dict[str, Any]:
    """Return a sweep by its entries. A bare list of combinations is named for its settings."""
    if isinstance(sweep, list | tuple) and sweep:
        if not all(isinstance(point, dict) for point in sweep):
            raise ValueError(f"expected settings with their values. {SWEEP_HINT}")
        return {"_with_".join(values_by_setting({"": list(map(canonical_keys, sweep))})): sweep}
    entries = canonical_keys(sweep)
    for key, values in entries.items():
        if re.search(r"[,+&/]", key) and not lists_combinations(values):
            raise ValueError(f"a key names one setting. {SWEEP_HINT}")
    return entries


def _check_entry(values: Any) -> _Entry:
    if isinstance(values, dict):
        raise ValueError(f"expected a list. {SWEEP_HINT}")
    if lists_combinations(values) and not all(isinstance(point, dict) for point in values):
        raise ValueError(f"this list mixes values and combinations. {SWEEP_HINT}")
    return (_COMBINATIONS if lists_combinations(values) else _VALUES).validate_python(values)


Sweep = Annotated[
    dict[str, Annotated[_Entry, PlainValidator(_check_entry), PlainSerializer(lambda x: x)]],
    BeforeValidator(_as_entries),
]


def lists_combinations(values: object) -> bool:
    return isinstance(values, list | tuple) and any(isinstance(value, dict) for value in values)


def points_of(sweep: Mapping[str, _Entry]) -> Iterator[dict[str, Value]]:
    """Yield the swept values of each cell."""
    for points in itertools.product(*itertools.starmap(_entry_points, sweep.items())):
        yield {name: value for point in points for name, value in point.items()}


def values_by_setting(sweep: Mapping[str, _Entry]) -> dict[str, list[Value]]:
    """Return the values that a sweep lists for each setting."""
    values: dict[str, list[Value]] = {}
    for key, entry in sweep.items():
        for point in _entry_points(key, entry):
            for name, value in point.items():
                values.setdefault(name, []).append(value)
    return values


def without_settings(sweep: Mapping[str, _Entry], names: Collection[str]) -> dict[str, _Entry]:
    """Take some settings out of a sweep. Combinations that differed in them alone become one."""
    kept = {}
    for key, entry in sweep.items():
        if lists_combinations(entry):
            points = [{k: v for k, v in point.items() if k not in names} for point in entry]
            if any(points):
                kept[key] = list({repr(point): point for point in points}.values())
        elif key not in names:
            kept[key] = entry
    return kept


def _entry_points(key: str, entry: _Entry) -> list[dict[str, Value]]:
    return entry if lists_combinations(entry) else [{key: value} for value in entry]
