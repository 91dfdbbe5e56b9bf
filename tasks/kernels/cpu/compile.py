"""Provides the two decorators by which kernels and their helpers are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from metatransfer.tasks.kernels.cpu.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they do without reference counts. Sums keep their order, so that no
# result depends on the shape of a batch.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

compiler_steps = 0
"""This rises with each pass of the compiler. `tasks.core.heartbeat` counts it as progress."""


class _PassCounter(event.Listener):  # type: ignore[misc]
    def on_start(self, _: event.Event) -> None:
        global compiler_steps
        compiler_steps += 1

    on_end = on_start


event.register("numba:run_pass", _PassCounter())


def kernel(function: F) -> F:
    """Compile an entry point, and keep the machine code on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def inline(function: F) -> F:
    """Let kernels call `function`. Called from Python, it stays plain Python."""
    return cast(F, numba.extending.register_jitable(forceinline=True, **_OPTIONS)(function))
