"""A failure says why some runs gave no result, and whose fault that is."""

import errno
import traceback
from dataclasses import dataclass
from typing import Literal, Self

Cause = Literal["raised", "died", "timed_out", "lost", "disk"]
"""The runs' code raised, ended or stalled its process, or used up its time. The last two causes
are the machine's fault: the worker was lost, or its disk is full."""
MACHINE_CAUSES = ("lost", "disk")
TIMED_OUT = "It passed its time limit"
"""The error of a run that has timed out begins with these words."""
_MAX_SUMMARY = 500
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Failure:
    """Describes a failure: `error` is one line, and `seconds` is how long the runs had gone.

    Only a `DebugWorker` keeps the `exception`, which the driver then raises.
    """

    error: str
    traceback: str
    cause: Cause = "raised"
    seconds: float = 0.0
    exception: BaseException | None = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        summary = f"{type(error).__name__}: {error}".splitlines()[0].strip().removesuffix(":")
        details = "".join(traceback.format_exception(error))
        cause: Cause = "disk" if _is_full_disk(error) else "raised"
        return cls(_storable(summary[:_MAX_SUMMARY]), _storable(details), cause)


class FailureError(Exception):
    """Carries a `Failure` from where it is found to where a batch's result is made."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def _is_full_disk(error: BaseException) -> bool:
    """Return whether a disk is full, also if a library has raised its own error from that one."""
    causes = error, error.__cause__, error.__context__
    return any(isinstance(e, OSError) and e.errno in _NO_ROOM for e in causes)


def _storable(text: str) -> str:
    """Escape what is no valid Unicode, as in a quoted file name, since Parquet would refuse it."""
    return text.encode(errors="backslashreplace").decode()
