"""A user's measure is called here, and what it returns is checked."""

import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from numbers import Real
from typing import Any

from metatransfer.errors import InputError, InputWarning
from metatransfer.schema import OwnMeasure
from metatransfer.tasks.core.heartbeat import heartbeat
from metatransfer.tasks.graphs.stored_edges import vary_beliefs

_ARGUMENTS = ("truth", "beliefs", "data")


def match_arguments(function: Callable[..., Any]) -> dict[str, str]:
    """Return which of `truth`, `beliefs` and `data` each of a function's parameters gets.

    A parameter with one of these names gets that. Those without a default get the others in order.
    """
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return {name: name for name in _ARGUMENTS}
    matched, others = {}, [name for name in _ARGUMENTS if name not in parameters]
    for name, each in parameters.items():
        if name in _ARGUMENTS:
            matched[name] = name
        elif others and each.default is each.empty and each.kind is not each.VAR_KEYWORD:
            matched[name] = others.pop(0)
    return matched


def compute_measure(
    function: Callable[..., Any], arguments: Mapping[str, Any], guessed: Sequence[str]
) -> float | None:
    """Return a function's value, unless it depends on the `guessed` attributes of the beliefs."""
    value = _call(function, arguments)
    if guessed and "beliefs" in match_arguments(function).values():
        varied = vary_beliefs(arguments["beliefs"], guessed)
        others = (_call(function, {**arguments, "beliefs": each}) for each in varied)
        if "graph" in guessed or any(other != value for other in others):
            raise InputError(
                f"It needs the learner's {' or '.join(guessed)}, which the version that made "
                "these runs did not store. Run the study into a new folder."
            )
    return value


def _call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> float | None:
    heartbeat()
    copies = {name: deepcopy(arguments[kind]) for name, kind in match_arguments(function).items()}
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters):
        returned = function(*copies.values())
    else:
        returned = function(**copies)
    value = returned.item() if getattr(returned, "ndim", None) == 0 else returned
    if value is not None and (not isinstance(value, Real) or math.isinf(value)):
        shown = " ".join(repr(returned).split())
        raise InputError(f"It returned {shown:.100}, where a finite number or None is needed.")
    return None if value is None or math.isnan(value) else float(value)


@contextmanager
def reporting_faults(measure: OwnMeasure, debug: bool) -> Iterator[None]:
    """Turn an error into a warning. All of a measure's have one first line, so one is shown."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if debug:
            raise
        text = f"The measure {measure.reference} is null for some runs:\n{_describe(error)}"
        with warnings.catch_warnings(action="always"):  # whatever a user's code has set
            warnings.warn(text, InputWarning, stacklevel=1)


def _describe(error: BaseException) -> str:
    """Return an error's traceback from the measure on, or its message if it was raised here."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code is not _call.__code__:
        frames = frames.tb_next
    frames = frames and frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return str(error) if isinstance(error, InputError) and not frames else "".join(lines).rstrip()
