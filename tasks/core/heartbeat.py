"""A counter that long computations increment, which tells a slow worker from a hung one."""

import sys

_count = 0


def heartbeat() -> None:
    """Record that the computation has made progress."""
    global _count
    _count += 1


def heartbeat_count() -> int:
    """Count heartbeats, and the imports and compiler steps with which a first batch may begin."""
    # Importing this module would load Numba.
    compiler = sys.modules.get("metatransfer.tasks.kernels.cpu.compile")
    return _count + len(sys.modules) + getattr(compiler, "compiler_steps", 0)
