"""The points of `search.start` are checked here against a cell's space."""

import math
from collections.abc import Mapping, Sequence

from metatransfer.analysis.results.search_records import Choices, Range, SearchRecord, in_force
from metatransfer.errors import InputError
from metatransfer.names import list_in_words
from metatransfer.schema import Value
from metatransfer.study.config.sections import as_compared
from metatransfer.study.search.space import point_at
from metatransfer.tasks.core.settings import Values


def with_start(search: SearchRecord, points: Sequence[Values], defaults: Values) -> SearchRecord:
    """Give a search its first points, without the settings that it does not search."""
    if not points:
        return search
    middle, fallbacks = point_at(search, [0.5] * len(search.space)), {}
    for name, domain in search.space.items():
        other = domain.choices[0] if isinstance(domain, Choices) else middle[name]
        fallbacks[name] = [*_find(domain, defaults.get(name)), other][0]
    start = []
    for number, point in enumerate(points):
        try:
            start.append(_checked(search, point, fallbacks))
        except InputError as error:
            raise InputError(f"{name_point(number, point)}: {error}") from error
    return search.model_copy(update={"start": tuple(start), "start_defaults": fallbacks})


def name_point(number: int, point: Values) -> str:
    values = ", ".join(f"{name}: {value}" for name, value in point.items())
    return f"search.start, point {number + 1} {{{values[:200]}}}"


def _checked(
    search: SearchRecord, point: Values, fallbacks: Mapping[str, Value]
) -> dict[str, Value]:
    checked = {}
    for name, domain in search.space.items():
        if name in point:
            if not (found := _find(domain, point[name])):
                raise InputError(
                    f"{name} is searched {_describe(domain)}, so it cannot be {point[name]}."
                )
            checked[name] = found[0]
    used = in_force({**fallbacks, **checked}, search.conditions)
    for name in (name for name in checked if name not in used):
        needs = search.conditions[name]
        if all(key not in checked or checked[key] in needs[key] for key in needs) and (
            missing := [key for key in needs if key not in checked]
        ):
            raise InputError(f"{name} depends on {missing[0]}, so give that too.")
    return checked


def _find(domain: Range | Choices, value: Value) -> list[Value]:
    """Return the value of a domain that a user means, in a list that is empty if there is none."""
    if isinstance(domain, Choices):
        alike = [choice for choice in domain.choices if as_compared(choice) == as_compared(value)]
        return [choice for choice in alike if choice == value] or alike
    if isinstance(value, bool) or not isinstance(value, int | float):
        return []
    if not domain.low <= value <= domain.high:
        return []
    nearest = type(domain.low)(domain.nearest(value))
    return [nearest] if math.isclose(nearest, value, rel_tol=1e-12) else []


def _describe(domain: Range | Choices) -> str:
    if isinstance(domain, Choices):
        return f"among {list_in_words(map(str, domain.choices), 12)}"
    steps = f" in steps of {domain.stride}" if domain.stride else ""
    return f"from {domain.low} to {domain.high}{steps}"
