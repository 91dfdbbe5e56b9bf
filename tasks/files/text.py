"""The bytes and the text of a user's file."""

import gzip
import math
import zlib
from pathlib import Path

import charset_normalizer

_GZIP_MARK = b"\x1f\x8b"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path, limit: int) -> bytes:
    """Unpacked if it is gzip, and cut after `limit` + 1 bytes. Any fault is an `OSError`."""
    with path.open("rb") as file:
        if file.peek(2)[:2] != _GZIP_MARK:
            return file.read(limit + 1)
        try:
            return gzip.GzipFile(fileobj=file).read(limit + 1)
        except (EOFError, zlib.error) as error:
            raise OSError(f"it is damaged or cut short ({error})") from error


def decoded(content: bytes) -> str:
    """UTF-8, UTF-16 with its byte-order mark, or Windows-1252. Else a `ValueError`."""
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(min(matches, key=lambda match: match.encoding == "cp1252"))


def reason_of(error: Exception) -> str:
    """The words of an error, to go into a sentence."""
    return (getattr(error, "strerror", None) or str(error)[:300]).rstrip(".")
