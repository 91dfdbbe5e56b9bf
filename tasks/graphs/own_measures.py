"""A user's measure is called here, and what it returns is checked."""

import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import dropwhile
from numbers import Real
from pathlib import Path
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
    required = [
        name
        for name, each in parameters.items()
        if each.default is each.empty and each.kind is not each.VAR_KEYWORD
    ]
    unnamed = (name for name in required if name not in _ARGUMENTS)
    matched = dict(zip(unnamed, (n for n in _ARGUMENTS if n not in parameters), strict=False))
    return {name: matched.get(name, name) for name in parameters if name in (*matched, *_ARGUMENTS)}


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
                f"it needs the learner's {' or '.join(guessed)}, which the version that made "
                "these runs did not store. Run the study into a new folder"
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
        raise InputError(f"it returned {shown:.100}, where a finite number or None is needed")
    return None if value is None or math.isnan(value) else float(value)


@contextmanager
def reporting_faults(measure: OwnMeasure, debug: bool) -> Iterator[None]:
    """Turn an error into a warning. All of a measure's have one first line, so one is shown."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if debug:
            raise
        text = f"The measure {measure.reference} is null for some runs:\n  {_describe(error)}."
        with warnings.catch_warnings(action="always"):  # whatever a user's code has set
            warnings.warn(text, InputWarning, stacklevel=1)


def _describe(error: BaseException) -> str:
    """Say what went wrong, and at which line of the function's own file."""
    if isinstance(error, InputError):
        return str(error).removesuffix(".")
    text = " ".join(f"{type(error).__name__}: {error}".split())[:300].removesuffix(".")
    frames = traceback.extract_tb(error.__traceback__)
    called = list(dropwhile(lambda frame: frame.name != _call.__name__, frames))[1:]
    if not called:
        return text
    frame = next(frame for frame in reversed(called) if frame.filename == called[0].filename)
    return f"line {frame.lineno} of {Path(frame.filename).name}, `{frame.line}`, raised {text}"
