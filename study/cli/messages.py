"""A command shows its warnings and errors through this module, which also sets its exit code."""

import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from metatransfer.errors import FallbackWarning, InputError, InputWarning, Stopped, WriteError
from metatransfer.outputs import print_text, printable
from metatransfer.study.workers.placement import IN_TERMINAL

_RESUMABLE = ("run", "reproduce")
"""These commands save their work as they go, so the message of a stop says how to resume."""


class ReportingCommand(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        """Turn bad input, an interruption or a crash into a message and an exit code."""
        resumable, before = self.name in _RESUMABLE, IN_TERMINAL.set(True)
        try:
            with _showing_warnings(), ExitStack() as stack:
                if ctx.params.get("pdb"):
                    from metatransfer.study.cli.debugger import opening_debugger

                    stack.enter_context(opening_debugger())
                return super().invoke(ctx)
        except typer.Exit:
            raise
        except InputError as error:
            print_text(f"Error: {error}", file=sys.stderr)
            if resumable and isinstance(error, WriteError):
                _print_resume_command("What was written before is whole")
            raise typer.Exit(2) from None
        except (KeyboardInterrupt, Stopped) as stop:
            if resumable:
                _print_resume_command("Stopped. Finished work is saved")
            else:
                print_text("Stopped.", file=sys.stderr)
            raise typer.Exit(getattr(stop, "code", 130)) from None
        except (Exception, SystemExit) as error:
            # Typer and Rich end quietly when the reader of a pipe, such as `head`, has had enough.
            if isinstance(error, BrokenPipeError) or isinstance(error.__context__, BrokenPipeError):
                raise
            from metatransfer.study.workers.failures import format_error

            print_text(format_error(error), end="", file=sys.stderr)
            if isinstance(error, SystemExit):
                print_text(f"Error: Your code called sys.exit({error.code!r}).", file=sys.stderr)
            raise typer.Exit(1) from None
        finally:
            IN_TERMINAL.reset(before)


@contextmanager
def _showing_warnings() -> Iterator[None]:
    """Show a warning of ours as one plain line, and only once if it tells of a slower path."""
    show_other, shown = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], file: str, *place: Any) -> None:
        if category is FallbackWarning and str(message) in shown:
            return
        if category in (InputWarning, FallbackWarning):
            shown.add(str(message))
            print_text(f"Warning: {message}", file=sys.stderr)
        else:
            show_other(printable(str(message)), category, printable(file), *place)

    warnings.showwarning = show  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show_other


def _print_resume_command(state: str) -> None:
    command = re.sub(r"://[^/\s]*@", "://", shlex.join(["metatransfer", *sys.argv[1:]]))
    print_text(f"{state}. To resume: {command}", file=sys.stderr)


class EscapingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Escape the `message` of a usage error, which may quote a file's name."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "message"):
                error.message = printable(str(error.message))
            raise
