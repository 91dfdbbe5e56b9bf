"""Several commands declare and read their options with these."""

from collections.abc import Callable
from typing import Any

from typer import Argument, Option

from metatransfer.errors import InputError


def option(metavar: str, text: str, flag: str | None = None, default: object = None) -> Any:
    """Declare an option that takes a value. It is named for its parameter, unless `flag` is set."""
    return Option(default, *filter(None, [flag]), metavar=metavar, help=text)


def values_by_key(
    flag: str, form: str, texts: list[str] | None, split: Callable[[str, str], tuple[str, ...]]
) -> dict[str, list[str]]:
    """Gather the values of each `KEY=VALUE`. `split` decides which `=` separates the two."""
    values: dict[str, list[str]] = {}
    for assignment in texts or []:
        key, _, value = split(assignment, "=")
        if not (key.strip() and value.strip()):
            raise InputError(f"{flag} takes {form}, not '{assignment}'.")
        values.setdefault(key.strip(), []).append(value)
    return values


FOLDER = Argument(..., metavar="DIR", help="A results folder: a path or a URI.")
DECIMAL = option(".|,", "The decimal mark, if the table leaves it open.")
SHEET = option("NAME", "The sheet of a workbook.")
FINISHED = option("WORD", "A status of finished runs. May be repeated.")
UNFINISHED = option("WORD", "A status of runs to leave out. May be repeated.")
