"""The cores of this worker, among which one large run can share out its work."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

_count = 1
_executor = ThreadPoolExecutor(1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let the work inside this block use `count` threads, which start when first needed."""
    global _count, _executor
    before = _count, _executor
    with ThreadPoolExecutor(max(1, count - 1)) as executor:
        _count, _executor = count, executor
        try:
            yield
        finally:
            _count, _executor = before


@contextmanager
def using_library_threads(count: int | None) -> Iterator[None]:
    """Give PyTorch and BLAS `count` threads, here and in new processes. None changes nothing."""
    with ExitStack() as stack:
        if count:
            from threadpoolctl import threadpool_limits

            if torch := sys.modules.get("torch"):
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(count)
            stack.enter_context(threadpool_limits(count))
            variables = {f"{name}_NUM_THREADS": str(count) for name in ("OMP", "MKL", "OPENBLAS")}
            # Else MKL, and with it PyTorch, would count two hardware threads of a core as one.
            for name, value in (variables | {"MKL_DYNAMIC": "FALSE"}).items():
                if name in os.environ:
                    stack.callback(os.environ.update, {name: os.environ[name]})
                stack.callback(os.environ.pop, name, None)
                os.environ[name] = value
        yield


def in_threads(function: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
    """Run each part in a thread, and return the results. This thread takes the first part."""
    first, *others = parts
    futures = [_executor.submit(function, part) for part in others]
    return [function(first), *(future.result() for future in futures)]


def shares(count: int, least: int = 1) -> list[slice]:
    """Cut the items into consecutive slices, one for each thread that would get `least` or more."""
    parts = max(1, min(_count, count // least))
    return [slice(part * count // parts, (part + 1) * count // parts) for part in range(parts)]
