"""The exponents that a first screen quotes, with the sizes and the errors that they rest on."""

from collections.abc import Iterator, Sequence

import numpy as np

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.series import Series, all_series, axis_positions
from metatransfer.analysis.laws.fitting.forms import POWER
from metatransfer.analysis.laws.fitting.law import Law
from metatransfer.analysis.report.findings.phrases import abridge
from metatransfer.analysis.stats.estimates import format_number


def leading_series(cells: Sequence[CellResults]) -> list[Series]:
    """Return the series of one task that lead: along two axes where cells have two, else one.

    An axis needs three sizes. The two series of a grid, one for each axis, follow each other.
    """
    axes_of: dict[CellResults, set[str]] = {}
    chosen = [
        series
        for series in sorted(all_series(cells), key=lambda series: -len(series.axes))
        if all(len(set(axis_positions(series.cells, axis))) > 2 for axis in series.axes)
        and all(axes_of.setdefault(c, set(series.axes)) == set(series.axes) for c in series.cells)
    ]
    order = {cell: number for number, cell in enumerate(cells)}
    return sorted(chosen, key=lambda series: min(map(order.__getitem__, series.cells)))


def describe_exponent(law: Law, with_range: bool = True) -> Iterator[str]:
    """Say what a law's exponent stands for, and add that of the largest sizes if it differs."""
    if not (law.fit and law.exponent):
        yield law.verdict.text
        return
    sizes = list(map(format_number, np.unique(law.fit.sizes[law.fit.informative]).tolist()))
    is_power, extent = law.verdict.form == POWER, f" from {sizes[0]} to {sizes[-1]}"
    yield ("a power law" if is_power else "on average") + extent * with_range
    last = None if is_power else law.fit.last_exponent
    if law.overruled:
        yield law.verdict.text
    elif last and not last.low <= law.exponent.value <= last.high:
        yield f"{abridge(last)} from {sizes[-2]} to {sizes[-1]}"
