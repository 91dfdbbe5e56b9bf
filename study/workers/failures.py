"""A failure says why some runs gave no result, and whose fault that is. A warning is described."""

import errno
import sysconfig
import traceback
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import Literal, Self
from warnings import WarningMessage

from metatransfer.tasks.core.task import Columns
from metatransfer.tasks.plugins.returns import ContractError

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

    `curve` has what a run had reported.
    Only a `DebugWorker` keeps the `exception`, which the driver then raises.
    """

    error: str
    traceback: str
    cause: Cause = "raised"
    seconds: float = 0.0
    exception: BaseException | None = None
    curve: Columns = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, error: BaseException) -> Self:
        summary = f"{type(error).__name__}: {error}".splitlines()[0].strip().removesuffix(":")
        cause: Cause = "disk" if _is_full_disk(error) else "raised"
        return cls(_storable(summary[:_MAX_SUMMARY]), _storable(format_error(error)), cause)


class FailureError(Exception):
    """Carries a `Failure` from where it is found to where a batch's result is made."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def is_users(frame: FrameType) -> bool:
    """Tell whether a frame runs code that is neither ours nor an installed library's."""
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    is_installed = file.startswith(sysconfig.get_path("stdlib")) or "-packages" in file
    is_source = file.endswith(".py") or module == "__main__"
    return is_source and not is_installed and not module.startswith("metatransfer.")


def users_frames(error: BaseException) -> TracebackType | None:
    """Return an error's traceback from the user's first frame on, or None if it has none."""
    frames = error.__traceback__
    while frames and not is_users(frames.tb_frame):
        frames = frames.tb_next
    return frames


def format_error(error: BaseException) -> str:
    """Return an error's traceback as text. Our frames come first only if the fault may be ours."""
    ours = None if isinstance(error, ContractError) else error.__traceback__
    return "".join(traceback.format_exception(type(error), error, users_frames(error) or ours))


def describe_warning(warning: WarningMessage) -> str:
    """Return a notice. That of a library or a user has its place as the first line."""
    is_ours = warning.category.__module__.startswith("metatransfer.")
    place = f" from {warning.filename}, line {warning.lineno} (shown once):\n "
    return f"{warning.category.__name__}{':' if is_ours else place} {warning.message}"


def _is_full_disk(error: BaseException) -> bool:
    """Return whether a disk is full, also if a library has raised its own error from that one."""
    causes = error, error.__cause__, error.__context__
    return any(isinstance(e, OSError) and e.errno in _NO_ROOM for e in causes)


def _storable(text: str) -> str:
    """Escape what is no valid Unicode, as in a quoted file name, since Parquet would refuse it."""
    return text.encode(errors="backslashreplace").decode()
