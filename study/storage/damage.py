"""Finding the damaged files of a results folder, and setting them aside."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from metatransfer.analysis.results.folder import Folder
from metatransfer.analysis.results.manifest import (
    INPUTS,
    SUPERSEDED,
    TRIAL_CURVES,
    Manifest,
    read_manifest,
)
from metatransfer.analysis.results.part_files import commit_span, is_ours
from metatransfer.analysis.results.parts import MISSING, Parts, in_threads
from metatransfer.errors import DamageError
from metatransfer.tasks.core.inputs import fingerprint


def stored_files(folder: Folder, manifest: Manifest) -> list[str]:
    """List all the Parquet files that `run` has written in a folder, current or not."""
    parts = Parts(folder, manifest)
    tables = manifest.tables
    files = [
        f"{table}/{name}" for table in tables for name in filter(is_ours, folder.entries(table))
    ]
    return files + [file for table in tables for file in parts.current(f"{SUPERSEDED}/{table}")]


def find_damage(folder: Folder, manifest: Manifest, sound: Collection[str] = ()) -> dict[str, str]:
    """Say what is wrong with each file that must be made again. The `sound` ones are not read."""
    parts = Parts(folder, manifest)

    def fault_of(file: str) -> str | None:
        try:
            if not manifest.has_checksums:
                parts.read(file)
            else:
                with parts.open(file):
                    pass
        except DamageError as error:
            return None if error.fault == MISSING else error.fault  # A driver has merged it.
        return None

    files = [file for file in stored_files(folder, manifest) if file not in sound]
    faults = zip(files, in_threads(fault_of, files), strict=True)
    damage = {file: fault for file, fault in faults if fault}
    damage |= dict.fromkeys(parts.missing(), MISSING)
    runs = [file for file in parts.current("runs") if file not in damage]
    if len(runs) > 1 and not set(runs) <= set(sound):
        damage |= dict.fromkeys(_repeating(parts, runs), "repeats runs of an earlier part")
    return damage | dict(_damaged_inputs(folder, manifest))


def _repeating(parts: Parts, files: list[str]) -> list[str]:
    """Find the parts that repeat a run, as two machines that write to one synced folder make."""
    try:
        ids = in_threads(lambda file: parts.read(file, ["run_id"])["run_id"], files)
    except DamageError:  # A driver is merging them, and has checked them itself.
        return []
    joined = pa.chunked_array([chunk for column in ids for chunk in column.chunks], pa.string())
    codes = joined.combine_chunks().dictionary_encode().indices.to_numpy()
    is_repeat = np.ones(len(codes), bool)
    is_repeat[np.unique(codes, return_index=True)[1]] = False
    file_of_row = np.repeat(np.arange(len(files)), list(map(len, ids)))
    return [files[index] for index in np.unique(file_of_row[is_repeat])]


def _damaged_inputs(folder: Folder, manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield each copy of an input whose content no longer has the fingerprint that names it."""
    names = {name for cell in manifest.cells for name in cell.inputs.values()}
    names |= {name for code in manifest.code.values() for name in code.files.values()}
    for name in sorted(names & folder.entries(INPUTS).keys()):
        if fingerprint(folder.read(f"{INPUTS}/{name}")) != name:
            yield f"{INPUTS}/{name}", "is damaged (its checksum does not match)"


def mend(
    folder: Folder,
    say: Callable[[str], None],
    manifest: Manifest | None = None,
    sound: Collection[str] = (),
) -> bool:
    """Set damaged files aside, each with the rest of its commit. Returns whether there were any."""
    manifest = manifest or read_manifest(folder)
    damage = find_damage(folder, manifest, sound)
    together = ("runs", *manifest.task_tables)  # The commit marker goes first.
    for file, fault in damage.items():
        directory, _, name = file.rpartition("/")
        directories = together if directory in together and commit_span(name) else [directory]
        files = [f"{other}/{name}" for other in directories]
        if directory == TRIAL_CURVES and (span := commit_span(name)):
            files[:0] = _scores_since(folder, span[0])  # Only running them gives their curves.
        destination = set_aside(folder, files)
        sequel = "is lost" if directory.startswith(SUPERSEDED) else "is made again"
        kept = "" if fault == MISSING else f" The file is now in {destination}."
        say(f"{folder.location(file)} {fault}. What it held {sequel}.{kept}")
    return bool(damage)


def _scores_since(folder: Folder, commit: int) -> Iterator[str]:
    """Yield the parts of `races` and `trials` that hold this commit or a later one."""
    for table in ("races", "trials"):
        for name in folder.entries(table):
            if (span := commit_span(name)) and span[1] >= commit:
                yield f"{table}/{name}"


def set_aside(folder: Folder, files: Iterable[str]) -> Path | str:
    """Move the given files into `damaged`, if they exist, and return where they now are."""
    destination = f"damaged/{time.strftime('%Y%m%d-%H%M%S')}"
    for file in filter(folder.has, files):
        folder.move(file, f"{destination}/{file}")
    return folder.location(destination)
