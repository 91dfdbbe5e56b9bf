"""What tells two versions of a cell apart: users' code, input files, and built-in revisions."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import INPUTS, CellRecord, CodeRecord
from metatransfer.errors import InputError
from metatransfer.tasks.core.code import OWN_CODE, Code, hash_definition


def own_code(cell: CellRecord) -> dict[str, tuple[str, str]]:
    """Return the reference and the identity of the user's code that a cell's runs depend on.

    The key is the setting that names a class, or else the class that a search may choose, or the
    measure that it optimises. Other measures change no run.
    """
    settings = {value: name for name, value in cell.settings.items() if value in cell.code}
    code = {settings.get(name, name): (name, identity) for name, identity in cell.code.items()}
    searched = (cell.search.objective, *cell.search.metrics) if cell.search else ()
    return code | {m.name: (m.reference, m.identity) for m in cell.measures if m.name in searched}


def version_of(cell: CellRecord) -> dict[str, str]:
    """Return the identity of each piece of the user's code, and of each input file."""
    return {name: identity for name, (_, identity) in own_code(cell).items()} | cell.inputs


def changed_revisions(
    stored: CellRecord, used: Collection[str], revisions: Mapping[str, int]
) -> list[str]:
    """Say which of the components that a stored cell `used` have other `revisions` today.

    A cell that is stored without revisions has the first of each component.
    """
    before = stored.revisions or dict.fromkeys(used, 1)
    return [
        f"`{name}` went from revision {before[name]} to {revision}"
        for name, revision in revisions.items()
        if before.get(name, revision) != revision
    ]


class Edits:
    """Compares the user's code and files in a folder with those of a study.

    Attributes:
        loaded: The study's code by identity, to which planning adds as it goes.
    """

    def __init__(self, stored: Mapping[str, CodeRecord], folder: Folder | None) -> None:
        self.loaded: dict[str, Code] = {}
        self._stored, self._folder = stored, folder
        self._of_code = cache(lambda *arguments: list(self._compare(*arguments)))

    def between(self, stored: CellRecord, planned: CellRecord) -> list[str]:
        """Say what has been edited since a cell was stored. An edit that was kept is none."""
        before, now = version_of(stored), version_of(planned)
        if now == before or any(now in (edit.before, edit.after) for edit in stored.kept):
            return []
        code, edits = own_code(planned), []
        for name in filter(before.__contains__, now):
            if name in code:
                edits += self._of_code(before[name], *code[name])
            elif before[name] != now[name]:
                edits.append(f"the content of {planned.settings.get(name) or name} has changed")
        return list(dict.fromkeys(edits))

    def _compare(self, stored_identity: str, reference: str, identity: str) -> Iterator[str]:
        stored, code = self._stored[stored_identity], self.loaded[identity]
        before, now = stored.parts, dict(code.parts)
        if not before:  # Only the class's own file was stored.
            before = now | {OWN_CODE: self._hash_copy(stored, reference.rpartition(":")[2])}
        for part in (part for part in now if before.get(part, now[part]) != now[part]):
            if part == OWN_CODE or part.endswith(".py"):
                yield f"{reference if part == OWN_CODE else part} was edited"
            else:
                yield f"{part} went from {before[part]} to {now[part]}"
        if before.keys() != now.keys():
            yield f"{reference} imports other modules"

    def _hash_copy(self, stored: CodeRecord, name: str) -> str:
        assert self._folder
        with suppress(InputError, SyntaxError, ValueError):  # A lost copy counts as an edit.
            copy = next(iter(stored.files.values()))
            return hash_definition(self._folder.read(f"{INPUTS}/{copy}"), name)
        return ""
