"""Reading a user's file as bytes, and the one place where such bytes become text."""

import gzip
import warnings
import zlib
from pathlib import Path

import chardet

from metatransfer.errors import InputWarning

_GZIP_MARK = b"\x1f\x8b"
_UTF_8 = ("ascii", "utf-8", "utf-8-sig")
_OTHERS = ("utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1250", "cp1251", "cp932", "gb18030")
"""The other candidates. If all are allowed, some ASCII is read as HZ, and more accents go wrong."""


def read_bytes(path: Path, limit: int) -> bytes:
    """Return up to `limit` + 1 bytes of a file, unpacked if it is gzip, or raise an `OSError`."""
    with path.open("rb") as file:
        if file.peek(2)[:2] != _GZIP_MARK:
            return file.read(limit + 1)
        try:
            return gzip.GzipFile(fileobj=file).read(limit + 1)
        except (EOFError, zlib.error) as error:
            raise OSError(f"it is damaged or cut short ({error})") from error


def decode_text(content: bytes, name: object, notes: list[str] | None = None) -> str:
    """Return the text in the bytes of the file `name`, or raise a `ValueError` if they hold none.

    Any encoding but UTF-8 is a guess, so it is named in `notes` or, without them, in a warning.
    """
    encoding = chardet.detect(
        content,
        max_bytes=len(content) + 1,  # the only accent may be in the last row
        include_encodings=_UTF_8 + _OTHERS,
        no_match_encoding=None,
    )["encoding"]
    if encoding is None:
        raise ValueError("it is not text in a known encoding. Save it as UTF-8")
    text = content.decode(encoding)
    if encoding.lower() not in _UTF_8:
        note = f"Read {name} as {encoding}. If its letters look wrong, save it as UTF-8."
        if notes is None:
            warnings.warn(note, InputWarning, stacklevel=2)
        else:
            notes.append(note)
    return text


def reason_of(error: Exception) -> str:
    """Return an error's message in a form that fits into a sentence."""
    return (getattr(error, "strerror", None) or str(error)[:300]).rstrip(".")
