"""The words that go with a cell's numbers: how many runs gave none, and whether they are final."""

from collections.abc import Mapping, Sequence

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.schema import FAILED_STATUSES

CAVEATS = "caveats"
"""The column that a table has if any of its cells needs it."""
_MAX_NAMED = 4


def caveat(cells: Sequence[CellResults], *measures: str, with_controls: bool = False) -> str:
    """Give the `failures` of some cells, and say if their runs are interim."""
    parts = [failures(cells, *measures), control_failures(cells) if with_controls else ""]
    parts += ["interim"] if any(cell.is_interim for cell in cells) else []
    return ", ".join(filter(None, parts))


def control_failures(cells: Sequence[CellResults]) -> str:
    names = dict.fromkeys(name for cell in cells for name in cell.controls)
    counts = {
        n: failures([cell.controls[n] for cell in cells if n in cell.controls]) for n in names
    }
    return ", ".join(f"{text} with “{name}”" for name, text in counts.items() if text)


def failures(cells: Sequence[CellResults], *measures: str) -> str:
    """Say of some cells together "7 of 20 failed" and the like, or nothing.

    Finished runs that lack one of the `measures` are counted too.
    """
    counts = {name: sum(cell.outcomes[name] for cell in cells) for name in FAILED_STATUSES}
    failed = failure_counts(counts, sum(cell.finished for cell in cells))
    return ", ".join(filter(None, [failed, *_missing_values(cells, measures)]))


def failure_counts(outcomes: Mapping[str, int], runs: int) -> str:
    return ", ".join(
        f"{count:,} of {runs:,} {status.replace('_', ' ')}"
        for status in FAILED_STATUSES
        if (count := outcomes.get(status))
    )


def caveat_column(cells: Sequence[CellResults], *measures: str) -> list[dict[str, str | None]]:
    """Give what each cell's row of a table gains, which is nothing if no cell has a caveat."""
    texts = [caveat([cell], *measures, with_controls=True) for cell in cells]
    is_needed = any(texts)
    return [{CAVEATS: text or None} if is_needed else {} for text in texts]


def with_caveat(text: str, cells: Sequence[CellResults], *measures: str) -> str:
    """Follow a number or a name with its cells' caveat in brackets."""
    words = caveat(cells, *measures)
    return f"{text} ({words})" if text and words else text or words


def first_few(parts: Sequence[str]) -> str:
    others = len(parts) - _MAX_NAMED
    return "; ".join(parts[:_MAX_NAMED]) + (f"; and {others:,} more" if others > 0 else "")


def _missing_values(cells: Sequence[CellResults], measures: Sequence[str]) -> list[str]:
    """A time is missing by design, and a measure that no run has gives no number to qualify."""
    by_count: dict[int, list[str]] = {}
    for name in dict.fromkeys(measures):
        count, is_known = 0, False
        for cell in cells:
            if any(m.name == name and m.better and not m.budget for m in cell.task.measures):
                is_null = np.isnan(cell.column(name))[~cell.failed]
                count, is_known = count + int(is_null.sum()), is_known or not is_null.all()
        if count and is_known:
            by_count.setdefault(count, []).append(name)
    runs = sum(cell.finished for cell in cells)
    return [f"{count:,} of {runs:,} have no {' or '.join(by_count[count])}" for count in by_count]
