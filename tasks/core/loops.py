"""Finds the loop in which a user's task saves, and tells when a later attempt has come to it.

A loop is known by its text, so comments may be edited between the attempts. Its indentation shows
it, and not its syntax, since a worker has only some lines of a notebook's cell.
"""

import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from traceback import walk_stack
from types import FrameType
from typing import Any

Line = tuple[str, str, int]
"""A line is given by its function's name, its text, and how often that has come up to there."""


def find_loops() -> list[Line]:
    """Return the task's loops around this call, the outermost first, or else the call's line."""
    found: list[Line] = []
    for frame in _frames():
        lines, depth = _lines_so_far(frame), sys.maxsize
        for number, line in reversed(list(enumerate(lines, 1))):
            if (start := re.match(r"\s*[^\s)\]}]", line)) and start.end() < depth:
                depth = start.end()
                found.append((frame.f_code.co_qualname, line, lines[:number].count(line)))
    return [each for each in found[:0:-1] if re.match(r"\s*(for|while)\b", each[1])] or found[:1]


def call_on_reaching(loops: Sequence[Line], call: Callable[[], None]) -> None:
    """Trace the task up to the first of `loops` that it is not in. `call` then ends the tracing."""
    entered = find_loops()
    name, text, count = next((loop for loop in loops if loop not in entered), ("", "", 0))

    def trace(frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_qualname != name:
            return None
        return call() if _lines_so_far(frame).count(text) >= count else trace

    for frame in _frames():
        frame.f_trace = trace
    sys.settrace(trace) if name else call()


def _frames() -> Iterator[FrameType]:
    """Yield the calls that lead from a task's `run` to here, the innermost first."""
    for frame, _ in walk_stack(sys._getframe()):
        if (module := frame.f_globals.get("__name__", "")) == "metatransfer.tasks.plugins.task":
            return
        if not module.startswith("metatransfer.tasks."):
            yield frame


def _lines_so_far(frame: FrameType) -> list[str]:
    """Return a function's lines up to its present one, without comments."""
    code = frame.f_code
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno : frame.f_lineno]
    return [line.partition("#")[0].rstrip() for line in lines]
