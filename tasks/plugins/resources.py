"""Reading what a user's task asks for in its `resources`."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cached_property
from numbers import Real
from typing import Any, TypeGuard

from pydantic import ByteSize, TypeAdapter

from metatransfer.errors import SettingError
from metatransfer.names import canonical_name, closest_name
from metatransfer.tasks.core.cost import Resources
from metatransfer.tasks.core.settings import Values

_KEYS = {
    **dict.fromkeys(("cores", "core", "cpu", "cpus", "num_cpus", "threads"), "cores"),
    **dict.fromkeys(("memory", "mem", "ram"), "memory"),
    **dict.fromkeys(("gpu", "gpus", "num_gpus"), "gpu"),
}
_EXPECTED = {
    "cores": "a whole number from 1 up",
    "memory": "a size of 1 MB or more, such as '8GB' (a number counts bytes)",
    "gpu": "0, a part of one GPU from 0.01 to 1, or a whole number of GPUs",
}
_BYTES = TypeAdapter(ByteSize)


def resources_of(user_class: Any, settings: Values) -> Resources:
    """Return what a run with these settings asks for."""
    declared = user_class.resources
    if isinstance(declared, property | cached_property):
        try:
            declared = _read_property(user_class, user_class.Settings.of(settings))
        except Exception as error:
            name, kind = user_class.__name__, type(error).__name__
            raise SettingError(f"{name}.resources raised {kind}: {error}") from error
    return parse_resources(declared, f"{user_class.__name__}.resources")


def _read_property(user_class: Any, settings: Any) -> Any:
    """Call `__init__` only if the property needs it, since it may load data or open a GPU."""
    task = object.__new__(user_class)
    task.settings = settings
    try:
        return task.resources
    except AttributeError:
        return user_class(settings).resources


def is_request(declared: object) -> TypeGuard[Mapping[Any, Any]]:
    """Tell whether a value is a dict with some key of a request, however that is spelt."""
    names = map(str, declared) if isinstance(declared, Mapping) else ()
    return any(get_close_matches(canonical_name(name), _KEYS, cutoff=0.75) for name in names)


def parse_resources(declared: object, what: str) -> Resources:
    """Check a request, which messages call `what`. A value of None asks for nothing."""
    if not is_request(declared):  # The class may mean something else by that name.
        return Resources()
    amounts: dict[str, Any] = {}
    for name, value in declared.items():
        if not (key := _KEYS.get(canonical_name(str(name)))):
            raise SettingError(
                f"{what} has no key {name!r:.60}. Did you mean "
                f"'{_KEYS[closest_name(name, _KEYS)]}'? The keys are cores, memory and gpu."
            )
        if key in amounts:
            raise SettingError(f"{what} gives its {key} twice, once as {name!r}.")
        try:
            amounts[key] = None if value is None else _parse_amount(key, value)
        except (ValueError, OverflowError):
            raise SettingError(
                f"{what}[{name!r}] must be {_EXPECTED[key]}, not {value!r:.80}."
            ) from None
    return Resources(**amounts)


def _parse_amount(key: str, value: object) -> float:
    if key == "memory" and isinstance(value, str):  # Slurm and Kubernetes leave out the B.
        value = _BYTES.validate_python(value.strip().lower().removesuffix("b") + "b")
    if not isinstance(value, str | Real):
        raise ValueError
    number = float(value)
    if key == "memory" and number >= 1e6:
        return int(number)
    if key != "memory" and number.is_integer() and number >= (key == "cores"):
        return int(number)
    if key == "gpu" and 0.01 <= number < 1:
        return number
    raise ValueError
