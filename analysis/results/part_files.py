"""The names of a table's Parquet files, its parts, which say which files are current.

The driver numbers its commits, and a part is named for the first and last commit that it holds. A
merged part is written before its sources are removed, so a part within another's span is ignored.
A file under any other name is not ours.
"""

import re
from collections.abc import Iterable

SCHEMA_FILE = "schema.parquet"
"""This file holds no rows. It lets every reader open a table that has none yet."""
_SPAN = re.compile(r"(0\d{7,})-(0\d{7,})\.parquet")
"""The leading zero tells a part from a user's file that is named for two dates."""


def part_name(first: int, last: int) -> str:
    return f"0{first:07}-0{last:07}.parquet"


def commit_span(name: str) -> tuple[int, int] | None:
    """Return a part's first and last commit, or None for a file under any other name."""
    match = _SPAN.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None


def is_ours(name: str) -> bool:
    return name == SCHEMA_FILE or commit_span(name) is not None


def is_stray(name: str) -> bool:
    """Tell whether a file is not ours, though other readers would take it for a part."""
    return ".parquet" in name.casefold() and name[0] not in "._" and not is_ours(name)


def current_parts(names: Iterable[str]) -> list[str]:
    """Return the parts that hold each row once, in order."""
    numbered = [(*span, name) for name in names if (span := commit_span(name))]
    numbered.sort(key=lambda part: (part[0], -part[1]))  # a merge before its sources
    kept = []
    last_covered = -1
    for _, last, name in numbered:
        if last > last_covered:
            kept.append(name)
            last_covered = last
    return kept
