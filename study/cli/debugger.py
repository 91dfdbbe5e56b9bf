"""With `--pdb`, a command's first error opens Python's debugger."""

import faulthandler
import pdb
import sys
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType

import typer

from metatransfer.errors import InputError, Stopped
from metatransfer.outputs import print_text
from metatransfer.study.workers.debugging import find_users_error
from metatransfer.study.workers.failures import format_error, is_users


class _Debugger(pdb.Pdb):
    """Starts in the user's innermost frame. `down` leads on into the libraries that it called."""

    def get_stack(
        self, f: FrameType | None, t: TracebackType | None
    ) -> tuple[list[tuple[FrameType, int]], int]:
        stack, innermost = super().get_stack(f, t)
        users = (index for index, (frame, _) in enumerate(stack) if is_users(frame))
        return stack, max(users, default=innermost)


@contextmanager
def opening_debugger() -> Iterator[None]:
    """Print an error's traceback, debug it post mortem, and then exit with the status 1."""
    faulthandler.enable(sys.__stderr__ or 2)  # A crash in C leaves only its stack to show.
    try:
        yield
    except typer.Exit:
        raise
    except BdbQuit:  # The user has quit at a breakpoint.
        raise typer.Exit(1) from None
    except (Exception, SystemExit) as error:
        own = find_users_error(error)
        if isinstance(error, Stopped) or (isinstance(error, InputError) and not own):
            raise
        shown = own or error
        print_text(format_error(shown), end="", file=sys.stderr)
        debugger = _Debugger()
        debugger.reset()
        debugger.interaction(None, shown.__traceback__)
        raise typer.Exit(1) from None
