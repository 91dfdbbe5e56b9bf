"""The contracts as checks, which the built-in classes and users' own must pass.

Each check takes a run's `settings` and a `backend`, and raises if the contract is broken.
"""

from collections.abc import Callable, Mapping
from inspect import isfunction, signature
from typing import Any

from metatransfer.tasks.core.backend import Backend
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Values

Check = Callable[[Values, Backend], None]
CPU = Backend.on("cpu")


def replicate_id(replicate: int = 0) -> ReplicateId:
    return ReplicateId(7, "evaluation", replicate)


class Fault(AssertionError):
    """A class has failed a check. The message says how, so no traceback is needed."""


class Doubt(Fault):
    """A check has found what may be meant, or may not matter. For a user, it is a warning."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Fault(message)


def expect(condition: object, message: str) -> None:
    if not condition:
        raise Doubt(message)


def name_class(settings: Values, setting: str) -> str:
    """Return the name of the class that a setting chooses, without its file."""
    return str(settings[setting]).rpartition(":")[2]


def collect_checks(namespace: Mapping[str, Any]) -> list[Check]:
    """List a module's checks in order: its public functions of `settings` and `backend` alone."""
    functions = (f for name, f in namespace.items() if isfunction(f) and not name.startswith("_"))
    return [f for f in functions if list(signature(f).parameters) == ["settings", "backend"]]
