"""A user's code as it is sent to workers, compared between runs, and kept with the results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from metatransfer.tasks.core.settings import digest
from metatransfer.tasks.core.statements import hash_statements, parse_statements, select_needed

OWN_CODE = "its code"
"""The part of an identity that stands for the class or function itself."""
PICKLE = ".pickle"
"""The suffix of the first of the files, for a class or function that no file defines."""


@dataclass(frozen=True)
class Code:
    """Holds a user's class or function, with the local modules that it uses.

    Attributes:
        parts: What its results depend on, by a name for messages. `OWN_CODE` and each local module
            have a hash, and each library has its version.
        files: By name, all that `loader.install` needs. The first holds the class or function.
        paths: Where each of the files was read, if that is known. It becomes their `__file__`.
    """

    parts: Mapping[str, str]
    files: Mapping[str, bytes]
    paths: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def identity(self) -> str:
        """Return a hash that changes with any edit which may change a result."""
        return digest(dict(self.parts))


def hash_definition(source: bytes, name: str) -> str:
    """Return the `OWN_CODE` part of the class or function `name`, from its file's content."""
    return digest(name, hash_statements(select_needed(parse_statements(source), [name])))


def module_name(file: str) -> str:
    """Return the name under which one of the files is imported, as `a.b` for `a/b.py`."""
    steps = file.removesuffix(".py").removesuffix("/__init__").split("/")
    return ".".join(step.replace(".", "-") or "-" for step in steps)
