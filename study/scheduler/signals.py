"""SIGTERM and SIGHUP are treated like Ctrl-C, so that the driver saves what is done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from metatransfer.errors import Stopped


@contextmanager
def stoppable() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `Stopped`, unless the program handles or ignores them."""
    caught: list[int] = []

    def stop(number: int, _: object) -> None:
        if not caught:
            caught.append(number)
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if in_main_thread else ()
    unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, stop)
    try:
        yield
    except KeyboardInterrupt:
        if caught:
            raise Stopped(128 + caught[0]) from None
        raise
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
