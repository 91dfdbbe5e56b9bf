"""What one run of each cell chose at each step."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from metatransfer.analysis.cells.caveats import with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import cell_name, overlaid_keys, split, varying_keys
from metatransfer.analysis.cells.labels import short, words
from metatransfer.analysis.cells.series import plot_axis
from metatransfer.analysis.figures.kind import RUNS, FigureKind
from metatransfer.analysis.figures.kinds.matrices import first_run_rows
from metatransfer.analysis.figures.layout import MAX_LINES, note_undrawn
from metatransfer.analysis.figures.style import GREY, StyledFigure
from metatransfer.schema import ChoiceTable

_COLUMNS = 3
_VECTOR_POINTS = 2000


class ChoicesMade(FigureKind[ChoiceTable]):
    """Gives a panel to the first run of each of some rivals."""

    part = RUNS

    def applies(self) -> dict[str, ChoiceTable]:
        return {"choices": self.task.choices} if self.task.choices and self.pictured else {}

    @property
    def _rivals(self) -> list[CellResults]:
        """Return the rivals in the last of those settings of the other keys that have the most."""
        cells = self.pictured
        groups = split(cells, varying_keys(cells, overlaid_keys(cells, plot_axis(cells))))
        return max(reversed(groups.values()), key=len)[:MAX_LINES]

    def draw(self, choices: ChoiceTable) -> Figure | None:
        cells = {cell_name(cell): cell for cell in self._rivals}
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
            colour, is_dense = self.palette.colour(cells[label]), len(table) > _VECTOR_POINTS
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

    def caption(self, choices: ChoiceTable) -> tuple[str, str]:
        text = "Each cell's first SCM. A dashed line marks where the run converged."
        return choices.title, text + note_undrawn(len(self._rivals), self.pictured, "cells")
