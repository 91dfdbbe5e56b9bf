"""`verify` checks every file of a results folder."""

from dataclasses import dataclass
from pathlib import Path

from metatransfer.analysis.results.folder import Folder, Location
from metatransfer.analysis.results.manifest import MANIFEST, Manifest, read_manifest
from metatransfer.analysis.results.part_files import commit_span
from metatransfer.analysis.results.parts import Parts, describe_stray
from metatransfer.errors import DamageError
from metatransfer.study.storage.damage import find_damage, stored_files
from metatransfer.study.storage.locks import is_locked
from metatransfer.study.storage.stored_manifest import StoredIds, stored_manifest


@dataclass(frozen=True)
class Verification:
    """Holds what a check of a results folder found.

    Attributes:
        folder: The folder's path, or its URI in an object store.
        files: How many Parquet files were read.
        has_checksums: Whether the files have any. Those of format 1 can only be decoded.
        problems: A sentence on what is wrong and what to do, by path within the folder.
    """

    folder: Path | str
    files: int
    has_checksums: bool
    problems: dict[str, str]

    @property
    def is_intact(self) -> bool:
        """Return whether no problem was found."""
        return not self.problems


def verify(folder: Location) -> Verification:
    """Read a whole results folder, and check each file and id. It changes nothing.

    Examples:
        >>> verification = metatransfer.verify("results/demo")
        >>> verification.is_intact, verification.problems
        (True, {})
    """
    source = Folder(folder)
    problems = {}
    try:
        manifest: Manifest | None = read_manifest(source)
    except DamageError as error:
        problems[MANIFEST] = str(error)
        manifest = stored_manifest(source)
    if manifest is None:
        return Verification(source.location(), 0, False, problems)
    files = stored_files(source, manifest)
    faults = find_damage(source, manifest)
    if not faults and not is_locked(source):
        faults = _leftovers(source, manifest, files)
    ids = StoredIds(source, manifest)
    if mismatch := ids.mismatch():
        problems[MANIFEST] = (
            f"{source.location(MANIFEST)} does not describe the tables: {mismatch}. Put back the "
            "one that was written with them."
        )
    elif ids.lacks_trials and not faults:
        faults["trials"] = "lacks trials that have won"
    for file, fault in faults.items():
        problems[file] = f"{source.location(file)} {fault}. Running the study again mends it."
    problems |= {file: describe_stray(source, file) for file in Parts(source, manifest).strays()}
    return Verification(source.location(), len(files), manifest.has_checksums, problems)


def _leftovers(folder: Folder, manifest: Manifest, files: list[str]) -> dict[str, str]:
    """Return the parts that our commands pass over, and that other readers would count."""
    parts = Parts(folder, manifest)
    current = {file for table in manifest.tables for file in parts.current(table)}
    return {
        file: "is left from an interrupted write, or the same part of runs is lost"
        for file in files
        if commit_span(file.partition("/")[2]) and file not in current
    }
