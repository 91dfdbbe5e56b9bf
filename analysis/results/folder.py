"""A folder on this machine or in an object store, behind one interface."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from metatransfer.errors import InputError, WriteError

Location = str | os.PathLike[str]
STAGING, OWNER = ".staging", ".owner"
"""Files are written in the first before they are placed. The second names a local one's driver."""
MANIFEST = "manifest.json"
FILES, RUNNING = "files", "running"
"""Each run has a folder in the first for its files, and in the second until its row is stored."""
_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+)://(?:[^/]*@)?(?P<path>[^?]*)(?P<query>.*)")


class Folder:
    """A local or remote folder. A `name` is a path relative to it, with forward slashes.

    Attributes:
        local: Its path, if it is on this machine.
        check_lock: Called before each change. It raises once a driver has lost the folder.
    """

    def __init__(self, location: Location) -> None:
        self.check_lock: Callable[[], None] = lambda: None
        text = os.fspath(location)
        self._uri = _URI.fullmatch(text)
        if self._uri:
            try:
                self.filesystem, root = fs.FileSystem.from_uri(text)
            except (pa.ArrowException, OSError, ValueError, ImportError) as error:
                reason = str(error).replace(text, str(self._redacted_uri("")))
                raise InputError(f"Cannot open {self._redacted_uri('')}: {reason}") from None
        elif re.match(r"\w{2,}:/", text):
            raise InputError(f"{text} is not a URI. Write it with ://, and not as a pathlib.Path.")
        else:
            self.filesystem, root = fs.LocalFileSystem(), text
        self.local = Path(root) if isinstance(self.filesystem, fs.LocalFileSystem) else None
        self._root = self.local.resolve().as_posix() if self.local else root.rstrip("/")

    def __str__(self) -> str:
        return str(self.location())

    @property
    def address(self) -> str:
        """Return what opens this folder in another process, with any credentials of its URI."""
        return self._uri.string if self._uri else self._root

    def location(self, name: str = "") -> Path | str:
        """Return a name as users know it: a path, or a URI without its credentials."""
        return self.local / name if self.local else self._redacted_uri(name)

    def subfolder(self, name: str) -> Location:
        """Return the location of a subfolder, with the credentials that its URI holds."""
        if self.local:
            return self.local / name
        assert self._uri
        base = self._uri.string[: self._uri.end("path")].rstrip("/")
        return f"{base}/{name}{self._uri['query']}"

    def path(self, name: str = "") -> str:
        """Return a file's name as the folder's `filesystem` knows it."""
        return f"{self._root}/{name}" if name else self._root

    def entries(self, name: str = "") -> dict[str, fs.FileInfo]:
        """List what a subfolder holds, in the order of names. A missing one holds nothing."""
        infos = self._list(name, recursive=False).values()
        return {info.base_name: info for info in sorted(infos, key=lambda info: info.base_name)}

    def top_names(self, name: str = "") -> set[str]:
        """List the files and subfolders. Google's store shows a subfolder only by its files."""
        found = self._list(name, recursive=self.filesystem.type_name == "gcs")
        return {path.partition("/")[0] for path in found}

    def _list(self, name: str, recursive: bool) -> dict[str, fs.FileInfo]:
        """List what a subfolder holds, by paths that are relative to it."""
        with self.reading(name):
            selector = fs.FileSelector(self.path(name), allow_not_found=True, recursive=recursive)
            infos = self.filesystem.get_file_info(selector)
        return {info.path.removeprefix(self.path(name)).strip("/"): info for info in infos}

    def has(self, name: str) -> bool:
        with self.reading(name):
            return bool(self.filesystem.get_file_info(self.path(name)).is_file)

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.reading(name), self.open(name) as file:
            return file.read()

    def write(self, name: str, content: bytes | pa.Buffer, is_durable: bool = True) -> None:
        """Write a file whole or not at all, and if it `is_durable`, even if the power fails."""
        if not is_durable and self.filesystem.type_name in ("s3", "gcs"):  # They place it whole.
            with (
                self.writing(name),
                self.filesystem.open_output_stream(self.path(name), None) as file,
            ):
                file.write(content)
            return
        staged = f"{STAGING}/{uuid.uuid4().hex}"
        if self.local:  # or a folder that was removed would be made again
            self.check_lock()
        try:
            with self.writing(name):
                self._make_parent(staged)
                with self.filesystem.open_output_stream(self.path(staged), None) as file:
                    file.write(content)
                if is_durable:
                    self._sync(staged)
            self.move(staged, name, is_durable)
        except BaseException:
            with suppress(OSError):
                self.filesystem.delete_file(self.path(staged))
            raise

    def move(self, name: str, target: str, is_durable: bool = True) -> None:
        self.check_lock()
        with self.writing(target):
            self._make_parent(target)
            self.filesystem.move(self.path(name), self.path(target))
            if is_durable:
                self._sync(target.rpartition("/")[0])

    def move_tree(self, name: str, target: str) -> None:
        """Put a subfolder, if it is there, in the place of another. This can be done again."""
        if not self.local:
            for file, info in self._list(name, recursive=True).items():
                if info.is_file:
                    self.move(f"{name}/{file}", f"{target}/{file}")
            self.remove_tree(name)
        elif os.path.lexists(self.path(name)):
            self.remove_tree(target)
            self.move(name, target)

    def remove_tree(self, name: str) -> None:
        """Remove a subfolder with all that it holds. No link is followed."""
        self.check_lock()
        with self.writing(name), suppress(FileNotFoundError):
            if self.local:
                path = Path(self.path(name))
                path.unlink() if path.is_symlink() else shutil.rmtree(path)
                return
            with suppress(OSError):  # Google's store knows no folder that it has not made itself.
                self.filesystem.delete_dir(self.path(name))
            for file, info in self._list(name, recursive=True).items():
                if info.is_file:
                    self.remove(f"{name}/{file}")

    def remove(self, name: str) -> None:
        self.check_lock()
        with self.writing(name), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    @contextmanager
    def reading(self, name: str = "") -> Iterator[None]:
        """Turn a failure to read into an `InputError`."""
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"Cannot read {self.location(name)}: {error}") from error

    @contextmanager
    def writing(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise WriteError(f"Cannot write {self.location(name)}: {reason}.") from error

    def _redacted_uri(self, name: str) -> str:
        assert self._uri
        path = "/".join(filter(None, (self._uri["path"].rstrip("/"), name)))
        options = [o for o in self._uri["query"][1:].split("&") if o and "sig=" not in o]
        return f"{self._uri['scheme']}://{path}{'?' if options else ''}{'&'.join(options)}"

    def _make_parent(self, name: str) -> None:
        # Object stores have no folders, and making one takes the right to make a bucket.
        if self.filesystem.type_name not in ("s3", "gcs"):
            self.filesystem.create_dir(self.path(name.rpartition("/")[0]))

    def _sync(self, name: str) -> None:
        if self.local:
            handle = os.open(self.path(name), os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)
