"""A user's code as it is sent to workers, compared between runs, and kept with the results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from metatransfer.tasks.core.inputs import fingerprint
from metatransfer.tasks.core.settings import digest

OWN_CODE = "its code"
"""The part of an identity that stands for the class or function itself."""


@dataclass(frozen=True)
class Code:
    """Holds a user's class or function, with the local modules that it uses.

    Attributes:
        parts: What its results depend on, by a name for messages. `OWN_CODE` and each local module
            have a hash, and each library has its version.
        files: By name, all that `loader.install` needs. The first holds the class or function.
    """

    parts: Mapping[str, str]
    files: Mapping[str, bytes]

    @cached_property
    def identity(self) -> str:
        """Return a hash that changes with any edit which may change a result."""
        return digest(dict(self.parts))


def hash_definition(source: bytes, name: str) -> str:
    """Return the `OWN_CODE` part of the class or function `name`, from its file's content."""
    return fingerprint(source)
