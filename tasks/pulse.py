"""A count that long computations raise as they go, which tells a slow worker from a hung one."""

import sys

_beats = 0


def beat() -> None:
    """Say that the work has moved on."""
    global _beats
    _beats += 1


def beats() -> int:
    """Each import counts too, since a worker's first batch may begin with thousands."""
    return _beats + len(sys.modules)
