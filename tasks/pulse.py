"""A count that long computations raise as they go, which tells a slow worker from a hung one."""

_beats = 0


def beat() -> None:
    """Say that the work has moved on."""
    global _beats
    _beats += 1


def beats() -> int:
    return _beats
