"""A command may replace no file of the user's, and may print no control character."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from metatransfer.errors import InputError

if TYPE_CHECKING:
    from metatransfer.analysis.results.folder import Folder

_Path = str | os.PathLike[str]
_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
"""These are control characters, marks of text direction, and undecodable bytes of file names."""


def printable(text: str) -> str:
    """Escape all that a terminal would obey, but newlines and tabs. JSON keeps its meaning."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_text(text: str, end: str = "\n", file: TextIO | None = None) -> None:
    """Print text at once, with everything escaped that a terminal would obey."""
    print(printable(text), end=end, file=file, flush=True)


def printable_line(text: str) -> str:
    """Escape newlines and tabs too, for a table's cell or a label."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def check_not_input(output: _Path, inputs: Iterable[_Path]) -> None:
    """Refuse an output that is the same file as an input, by any path or link."""
    # `realpath` also sees through `new/../file`, where writing would first make `new`.
    target = Path(os.path.realpath(output))
    for source in inputs:
        is_same = False
        with suppress(OSError, ValueError):
            is_same = target.samefile(source)
        if is_same:
            raise InputError(
                f"Writing {output} would replace the input {source}. Write somewhere else."
            )


@dataclass(frozen=True)
class OwnFiles:
    """Guards the files that a command names itself, in a folder that may also hold the user's.

    A file may be replaced only while it has the checksum that was kept when it was written.

    Attributes:
        looks_ours: A function that judges a file without a checksum by its content.
    """

    folder: "Folder"
    looks_ours: Callable[["Folder", str], bool]

    def check(self, names: Iterable[str]) -> None:
        for name in filter(self.folder.has, names):
            if self.folder.has(kept := _checksum_name(name)):
                is_ours = self.folder.read(kept) == self._checksum(name)
                fault = "has been changed since it was written"
            else:
                is_ours = self.looks_ours(self.folder, name)
                fault = "exists already, and was not written by this command"
            if not is_ours:
                raise InputError(
                    f"{self.folder.location(name)} {fault}. "
                    "Move it, or choose another folder with --out."
                )

    @contextmanager
    def writing(self, names: Sequence[str]) -> Iterator[None]:
        """Check the files that the block may write, and keep their checksums afterwards."""
        self.check(names)
        # After a kill, an old checksum would pass our new file off as the user's.
        for kept in filter(self.folder.has, map(_checksum_name, names)):
            self.folder.remove(kept)
        try:
            yield
        finally:
            for name in filter(self.folder.has, names):
                self.folder.write(_checksum_name(name), self._checksum(name))

    def _checksum(self, name: str) -> bytes:
        return hashlib.sha256(self.folder.read(name)).hexdigest().encode()


def _checksum_name(name: str) -> str:
    return f".written/{name}.sha256"
