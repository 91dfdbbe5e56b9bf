"""What one run of each cell chose at each step."""

import math
from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from metatransfer.analysis.cells.caveats import with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import Palette
from metatransfer.analysis.cells.labels import short, words
from metatransfer.analysis.figures.kinds.matrices import first_run_rows
from metatransfer.analysis.figures.style import GREY, StyledFigure
from metatransfer.schema import Choices

_COLUMNS = 3
_VECTOR_POINTS = 2000


def draw_choices(
    cells: Mapping[str, CellResults], choices: Choices, palette: Palette
) -> Figure | None:
    """A panel for the first run of each labelled cell. None if no run kept its choices."""
    tables = {label: first_run_rows(cell, choices.table) for label, cell in cells.items()}
    tables = {label: table.dropna(subset=choices.position) for label, table in tables.items()}
    tables = {label: table for label, table in tables.items() if len(table)}
    if not tables:
        return None
    columns, rows = min(_COLUMNS, len(tables)), math.ceil(len(tables) / _COLUMNS)
    figure = StyledFigure((max(4.5, 2.6 * columns), 0.3 + 2.0 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for panel in panels[len(tables) :]:
        panel.remove()
    for panel, (label, table) in zip(panels, tables.items(), strict=False):
        points = table[choices.step], table[choices.position].astype(float)
        colour, is_dense = palette.colour(cells[label]), len(table) > _VECTOR_POINTS
        panel.scatter(*points, 1 if is_dense else 4, colour, lw=0, rasterized=is_dense)
        converged = cells[label].column(choices.converged)[0]
        if math.isfinite(converged):
            panel.axvline(converged, color=GREY, linestyle="--", linewidth=0.8)
        title = short(with_caveat(label, [cells[label]]), 36)
        panel.set(title=title, xlabel=words(choices.step), xlim=(0, None))
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    for panel in panels[::columns]:
        panel.set_ylabel(short(choices.label, 28))
    return figure
