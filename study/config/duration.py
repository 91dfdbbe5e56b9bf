"""Lengths of time, as people write them."""

import math
import re

from metatransfer.errors import InputError

_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_TERM = re.compile(rf"(\d+(?:\.\d+)?|\.\d+) *({'|'.join(sorted(_UNITS, reverse=True))})s? *")


def parse_budget(budget: float | str, name: str = "--budget") -> float:
    """Read seconds from a number, or from text such as `90s`, `10m` or `1h30m`."""
    text = str(budget).strip().casefold()
    try:
        seconds = float(text)
    except ValueError:
        is_valid = not _TERM.sub("", text) and not re.search(r"(?<![a-z])ms", text)
        terms = _TERM.findall(text) if is_valid else []
        seconds = sum(float(count) * _UNITS[unit] for count, unit in terms)
    if not 0 < seconds < math.inf:
        raise InputError(f"{name} takes a time such as 90s, 10m or 1h30m, not '{text[:60]}'.")
    return seconds
