"""The contracts as checks, which the built-in classes and users' own must pass.

Each check takes a run's settings and a backend, and raises if the contract is broken.
"""

from collections.abc import Callable

from tasks.backend import Backend
from tasks.settings import Values
from tasks.streams import Address

Check = Callable[[Values, Backend], None]
CPU = Backend.on("cpu")


def address(replicate: int = 0) -> Address:
    return Address(7, "evaluation", replicate)


def require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
