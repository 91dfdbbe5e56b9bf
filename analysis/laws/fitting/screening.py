"""A size with too many runs that gave no result is left out of a fit, and the reader is told."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.labels import sentence
from metatransfer.analysis.laws.fitting.verdict import Verdict
from metatransfer.analysis.stats.estimates import format_number, percent
from metatransfer.analysis.stats.survival import Floats

MOST_FAIL = "most runs end wrong or fail"
MANY_FAIL = "too many runs fail"
MAX_LOST = 0.05
"""A mean may leave out this share of runs that gave no result. It was chosen by hand."""
_CENSORED = "The fit counts such a run as censored."
_LEFT_OUT = "The fitted means are of the other runs alone."


@dataclass(frozen=True)
class Screening:
    """Says which cells to fit: a time needs half of a cell's runs, and a mean nearly all.

    Attributes:
        omitted: A flag for each cell.
        overruled: The verdict, if half of the cells or more are omitted.
    """

    omitted: np.ndarray
    overruled: Verdict | None
    caveats: list[str]

    @classmethod
    def of(
        cls, axes: Sequence[str], sizes: Floats, lost: Floats, counts: Sequence[str], is_time: bool
    ) -> "Screening":
        """Judge cells by their `sizes` [cells, axes] and their shares of runs that are `lost`.

        `counts` has each cell's words for those runs, such as "7 of 20 failed".
        """
        omitted = lost > (0.5 if is_time else MAX_LOST)
        counted = [cell for cell, text in enumerate(counts) if text]
        named = [f"{counts[cell]} at {describe_sizes(axes, sizes[cell])}" for cell in counted]
        caveats = [f"Some runs gave no result: {first_few(named)}."] if named else []
        if omitted.any():
            where = list_sizes(axes[0], sizes[omitted, 0])
            why = (
                MOST_FAIL if is_time else f"a mean would miss over {percent(MAX_LOST)} of the runs"
            )
            if 2 * omitted.sum() < len(omitted):
                caveats.append(sentence(f"{why} at {where}, which the fit omits"))
            elif is_time:
                return cls(omitted, Verdict(MOST_FAIL, f"that is so at {where}"), caveats)
            else:
                return cls(omitted, Verdict(MANY_FAIL, f"{why} at {where}"), caveats)
        if not omitted[counted].all():
            caveats.append(_CENSORED if is_time else _LEFT_OUT)
        return cls(omitted, None, caveats)


def list_sizes(axis: str, sizes: Floats) -> str:
    texts = [format_number(float(size)) for size in np.unique(sizes)]
    listed = texts if len(texts) <= 8 else [*texts[:3], "…", *texts[-3:]]
    return f"{axis} = {', '.join(listed)}"


def describe_sizes(axes: Sequence[str], sizes: Floats, separator: str = " and ") -> str:
    pairs = zip(axes, sizes.tolist(), strict=True)
    return separator.join(f"{axis} = {format_number(size)}" for axis, size in pairs)
