"""One driver to a folder. A driver that has died never keeps the next one out."""

import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from metatransfer.analysis.results.folder import OWNER, STAGING, Folder
from metatransfer.analysis.results.manifest import MANIFEST, holds_results
from metatransfer.errors import InputError

_LOCK, _LEASES = ".lock", ".leases"
LEASE_SECONDS = 30.0
"""An object store has no locks. A driver there renews a lease, six times within its term."""


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Lock a folder. Within the block, a change to it fails once it is not this driver's."""
    if folder.local:
        _make_folder(folder.local)
    is_ours = folder.has(MANIFEST) or holds_results(folder)
    if not is_ours and folder.top_names() - {_LOCK, OWNER, _LEASES, STAGING}:
        raise InputError(f"{folder} holds other files, and no results. Choose another --out.")
    with (_owned if folder.local else _leased)(folder) as check:
        unlocked, folder.check_lock = folder.check_lock, check
        try:
            yield
        except InputError:
            check()  # A folder that has gone explains any other error.
            raise
        finally:
            folder.check_lock = unlocked
        check()


@contextmanager
def _owned(folder: Folder) -> Iterator[Callable[[], None]]:
    """Guard a folder by the driver's name too, since a lock follows a folder that is renamed."""
    owner, name = Path(folder.path(OWNER)), uuid.uuid4().hex.encode()

    def check() -> None:
        with folder.reading(OWNER), suppress(FileNotFoundError, NotADirectoryError):
            if owner.read_bytes() == name:
                return
        raise InputError(
            f"{folder} was removed, renamed or taken over during this run, which has stopped."
        )

    with ExitStack() as stack:
        with folder.writing():
            try:
                stack.enter_context(FileLock(folder.path(_LOCK), timeout=2))
            except Timeout:
                raise _in_use_error(folder) from None
            owner.write_bytes(name)
        try:
            yield check
        finally:
            with suppress(InputError, OSError):
                check()
                owner.unlink()


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        files = [step for step in (path, *path.parents) if step.is_file()]
        reason = f"{files[0]} is a file" if files else error.strerror
        raise InputError(
            f"Cannot make the folder {path}: {reason}. Choose another --out."
        ) from None


def is_locked(folder: Folder) -> bool:
    if folder.local:
        return bool(_is_held(folder.local / _LOCK))
    for lease, info in folder.entries(_LEASES).items():
        owner_alive = _is_held(_local_lock(lease))
        is_recent = time.time() - info.mtime.timestamp() < LEASE_SECONDS
        if owner_alive or (owner_alive is None and is_recent):
            return True
    return False


def _in_use_error(folder: Folder) -> InputError:
    return InputError(f"Another `metatransfer run` is writing to {folder}.")


def _is_held(path: Path) -> bool | None:
    """Tell whether some process holds a lock file, or return None if there is none to try."""
    if not os.access(path, os.W_OK):
        return None
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def _local_lock(lease: str) -> Path:
    """Return the lock that a lease's owner holds on its machine, where its death shows at once."""
    return Path(tempfile.gettempdir(), f"metatransfer-{lease}.lock")


@contextmanager
def _leased(folder: Folder) -> Iterator[Callable[[], None]]:
    lease = uuid.uuid4().hex
    name = f"{_LEASES}/{lease}"
    ended = threading.Event()

    def check() -> None:
        if not folder.has(name):
            raise InputError(f"This run lost touch with {folder}, and another has taken it over.")

    def renew() -> None:
        while not ended.wait(LEASE_SECONDS / 6):
            with suppress(InputError):
                check()
                folder.write(name, b"")

    renewal = threading.Thread(target=renew, daemon=True)
    with FileLock(_local_lock(lease)):
        folder.write(name, b"")
        renewal.start()
        try:
            _wait_for_other_leases(folder, lease)
            yield check
        finally:
            ended.set()
            renewal.join()
            with suppress(InputError):
                folder.remove(name)
                _local_lock(lease).unlink(missing_ok=True)


def _wait_for_other_leases(folder: Folder, our_lease: str) -> None:
    """Wait until the other leases have lapsed, by the store's clock. Raise if one is renewed."""
    first_seen: dict[str, float] = {}
    while True:
        renewals = {name: info.mtime.timestamp() for name, info in folder.entries(_LEASES).items()}
        now = renewals.pop(our_lease, None)
        if now is None:
            raise _in_use_error(folder)
        if not renewals:
            return
        for lease, renewed_at in renewals.items():
            owner_alive = _is_held(_local_lock(lease))
            if owner_alive or first_seen.setdefault(lease, renewed_at) != renewed_at:
                raise _in_use_error(folder)
            if owner_alive is False or now - renewed_at > LEASE_SECONDS:
                folder.remove(f"{_LEASES}/{lease}")
        time.sleep(LEASE_SECONDS / 60)
