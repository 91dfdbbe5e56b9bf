"""A worker writes a run's state, files and curve so far into the results folder, if it can."""

import json
import platform
import re
import uuid
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from metatransfer.analysis.results.folder import FILES, MANIFEST, OWNER, STAGING, Folder
from metatransfer.errors import InputError, WriteError
from metatransfer.tasks.core.checkpoint import Notice, cache_folder
from metatransfer.tasks.core.settings import digest
from metatransfer.tasks.core.task import RunInput

MAX_SENT_BYTES = 2**30
"""A run's files may be this large in all, if they must go through the driver."""
_STATE = "state"


@cache
def reach(address: str, folder_id: str) -> Folder | None:
    """Open the results folder, if this process can write to the very one that the driver has."""
    with suppress(InputError, WriteError, ValueError, KeyError):
        folder = Folder(address)

        def check_driver() -> None:  # A copy of the folder has none, and nor has a removed one.
            if folder.local and not folder.has(OWNER):
                raise WriteError(f"No driver is writing to {folder}.")

        folder.check_lock = check_driver
        if json.loads(folder.read(MANIFEST))["folder_id"] == folder_id:
            folder.write(probe := f"{STAGING}/{uuid.uuid4().hex}", b"", is_durable=False)
            folder.remove(probe)
            return folder
    return None


class FolderStorage:
    """Keeps what a run saves in the results folder or, if that is out of reach, in the cache."""

    def __init__(self, run: RunInput) -> None:
        self._shared = reach(run.folder, run.id.partition(" ")[0])
        self._folder = self._shared or Folder(cache_folder())
        self._place = run.place if self._shared else digest(run.id)

    def has(self, name: str) -> bool:
        return self._folder.has(f"{self._place}/{_STATE}/{name}")

    def read(self, name: str) -> bytes | None:
        return self._folder.read(f"{self._place}/{_STATE}/{name}") if self.has(name) else None

    def write(self, name: str, content: bytes) -> None:
        self._folder.write(f"{self._place}/{_STATE}/{name}", content, is_durable=False)

    def remove_others(self, names: Collection[str]) -> None:
        for name in self._folder.entries(f"{self._place}/{_STATE}").keys() - names:
            if re.fullmatch("[0-9a-f]{16,32}", name):  # A link may have led to another's files.
                self._folder.remove(f"{self._place}/{_STATE}/{name}")

    def finish(self, files: Mapping[str, Path]) -> dict[str, bytes]:
        paths = {f"{FILES}/{name}": path for name, path in files.items()}
        self._folder.remove_tree(f"{self._place}/{FILES}" if self._shared else self._place)
        if not self._shared:
            if sum(path.stat().st_size for path in paths.values()) <= MAX_SENT_BYTES:
                return {name: path.read_bytes() for name, path in paths.items()}
            message = (
                f"A run's files are too large to send, and stay in {self._folder}/{self._place} on "
                f"{platform.node()} for 30 days. Give --out a shared disk or a bucket."
            )
            warnings.warn(message, Notice, stacklevel=1)
        for name, path in paths.items():
            self._folder.write(f"{self._place}/{name}", path.read_bytes())
        return {}
