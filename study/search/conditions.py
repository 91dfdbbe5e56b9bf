"""A setting with `when` is searched only where other settings have certain values."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from metatransfer.analysis.results.search_records import Conditions
from metatransfer.errors import InputError
from metatransfer.schema import Value
from metatransfer.study.config.domains import SearchDomain
from metatransfer.study.config.sections import as_compared

Space = Mapping[str, SearchDomain]


def select_values(values: Iterable[Value], wanted: Iterable[Value]) -> tuple[Value, ...]:
    """Return those of `values` that are `wanted`, however an option is spelt."""
    spellings = set(map(as_compared, wanted))
    return tuple(value for value in values if as_compared(value) in spellings)


def conditions_on_choices(space: Space) -> Conditions:
    """Return the conditions on searched settings, each with the choices that meet it."""
    return {
        name: {
            key: select_values(space[key].choices or (), values)
            for key, values in domain.when.items()
            if key in space
        }
        for name, domain in space.items()
    }


def check_conditions(space: Space) -> None:
    """Refuse conditions that go in a circle, or that are on a range."""
    try:
        TopologicalSorter({name: domain.when for name, domain in space.items()}).prepare()
    except CycleError as error:
        first, *others = reversed(error.args[1])
        raise InputError(
            f"search.space.{first}.when: the conditions go in a circle, since {first} depends on "
            f"{', which depends on '.join(others)}."
        ) from error
    for name, domain in space.items():
        for key in (key for key in domain.when if key in space and not space[key].choices):
            raise InputError(
                f"search.space.{name}.when: {key} is searched over a range, and a condition needs "
                f"listed values. List the choices of {key}, or sweep it."
            )
