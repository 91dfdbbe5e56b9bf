"""One run of each cell: what it chose at each step, and its learnt matrix beside the true one."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from metatransfer.analysis.cells.caveats import with_caveat
from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.groups import cell_name, overlaid_keys, split, varying_keys
from metatransfer.analysis.cells.labels import heading, short, words
from metatransfer.analysis.cells.series import plot_axis
from metatransfer.analysis.figures.kind import ReportData, ReportFigure
from metatransfer.analysis.figures.layout import MAX_LINES, note_undrawn
from metatransfer.analysis.figures.style import COLOURS, GREY, StyledFigure
from metatransfer.schema import Matrix

_COLUMNS = 3
_VECTOR_POINTS = 2000
_MAX_ROWS = 8
_MAX_SQUARES = 200
"""A side has at most this many squares. Beyond that, each shows the largest value of a block."""
_MAX_NAMES = 12
_INCHES_A_LETTER = 0.06


def draw_choices(data: ReportData) -> Iterator[ReportFigure]:
    """Show what the first run of each of some rivals chose at each step."""
    choices, pictured = data.task.choices, data.pictured
    if not (choices and pictured):
        return
    groups = split(pictured, varying_keys(pictured, overlaid_keys(pictured, plot_axis(pictured))))
    # The rivals are those of the last setting, among the settings that have the most.
    rivals = max(reversed(groups.values()), key=len)[:MAX_LINES]
    cells = {cell_name(cell): cell for cell in rivals}
    tables = {label: first_run_rows(cell, choices.table) for label, cell in cells.items()}
    tables = {label: table.dropna(subset=choices.position) for label, table in tables.items()}
    tables = {label: table for label, table in tables.items() if len(table)}
    if not tables:
        return
    columns, rows = min(_COLUMNS, len(tables)), math.ceil(len(tables) / _COLUMNS)
    figure = StyledFigure((max(4.5, 2.6 * columns), 0.3 + 2.0 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for panel in panels[len(tables) :]:
        panel.remove()
    for panel, (label, table) in zip(panels, tables.items(), strict=False):
        points = table[choices.step], table[choices.position].astype(float)
        colour, is_dense = data.palette.colour(cells[label]), len(table) > _VECTOR_POINTS
        panel.scatter(*points, 1 if is_dense else 4, colour, lw=0, rasterized=is_dense)
        converged = cells[label].column(choices.converged)[0]
        if math.isfinite(converged):
            panel.axvline(converged, color=GREY, linestyle="--", linewidth=0.8)
        title = short(with_caveat(label, [cells[label]]), 36)
        panel.set(title=title, xlabel=words(choices.step), xlim=(0, None))
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    for panel in panels[::columns]:
        panel.set_ylabel(short(choices.label, 28))
    text = "Each cell's first SCM. A dashed line marks where the run converged."
    text += note_undrawn(len(rivals), pictured, "cells")
    yield ReportFigure("choices", choices.title, text, figure)


def draw_learnt_matrices(data: ReportData) -> Iterator[ReportFigure]:
    """Draw each of a task's matrices, with a row of panels for the first run of each cell."""
    cells = {cell_name(cell): cell for cell in data.pictured}
    for matrix in data.task.matrices if cells else ():
        title = f"{heading(matrix.value)}s" + (" at three stages" if matrix.stage else "")
        text = (
            f"Each cell's first SCM. The square in a {words(matrix.row)}'s row and a "
            f"{words(matrix.column)}'s column is dark where an edge is believed. Orange dots mark "
            f"the squares that are wrong. Beyond {_MAX_SQUARES} variables, a square has the "
            "highest value of a block."
        ) + note_undrawn(min(_MAX_ROWS, len(data.pictured)), data.started, "cells")
        yield ReportFigure(matrix.table, title, text, draw_matrices(cells, matrix))


def draw_matrices(cells: Mapping[str, CellResults], matrix: Matrix) -> Figure:
    """Draw a row of panels for the first run of each labelled cell."""
    tables = {
        label: first_run_rows(cell, matrix.table) for label, cell in list(cells.items())[:_MAX_ROWS]
    }
    stages = {label: _stages(table, matrix) for label, table in tables.items()}
    panels_per_cell = 1 + max(map(len, stages.values()))
    columns = min(len(tables), max(1, 4 // panels_per_cell))
    rows = math.ceil(len(tables) / columns)
    variables = {
        label: list(dict.fromkeys([*table[matrix.row], *table[matrix.column]]))
        for label, table in tables.items()
    }
    ticks = [tick for names in variables.values() for tick in _tick_labels(names)]
    row_height = 2.1 + _INCHES_A_LETTER * max(map(len, ticks), default=0)
    size = (columns * (1.5 * panels_per_cell + 0.75), rows * row_height)
    figure = StyledFigure(size, layout="constrained")
    subfigures = figure.subfigures(rows, columns, squeeze=False).ravel()
    for subfigure, (label, table) in zip(subfigures, tables.items(), strict=False):
        subfigure.suptitle(short(with_caveat(label, [cells[label]]), 22 * panels_per_cell))
        axes = subfigure.subplots(1, panels_per_cell, sharey=True, squeeze=False)[0]
        names = variables[label]
        for panel, (stage, entries) in zip(axes, stages[label].items(), strict=False):
            values = _square(entries, matrix, matrix.value, names)
            truth = _square(entries, matrix, matrix.truth, names)
            image = _draw_heatmap(panel, values, names, stage)
            wrong_y, wrong_x = np.nonzero((values > 0.5) != (truth > 0.5))
            dot_area = max(2, min(16, 2000 / len(names) ** 2))
            panel.scatter(wrong_x, wrong_y, dot_area, COLOURS[4], lw=0)
            if panel is axes[0]:
                _draw_heatmap(axes[-1], truth, names, "truth")
                if table[matrix.value].dtype.kind == "f":
                    subfigure.colorbar(image, ax=axes, label=words(matrix.value), shrink=0.8)
        axes[0].set_ylabel(words(matrix.row))
        for panel in axes:
            panel.set_xlabel(words(matrix.column))
    return figure


def first_run_rows(cell: CellResults, table: str) -> pd.DataFrame:
    return cell.results.read(table, where=pc.field("run_id") == cell.runs["run_id"].iloc[0])


def _stages(table: pd.DataFrame, matrix: Matrix) -> dict[str, pd.DataFrame]:
    if matrix.stage is None:
        return {"learnt": table} if len(table) else {}
    by_stage = table.groupby(matrix.stage)
    return {f"{words(matrix.stage)} {stage:,}": rows for stage, rows in by_stage}


def _square(rows: pd.DataFrame, matrix: Matrix, column: str, names: list[str]) -> np.ndarray:
    """Return one column as a square matrix, with 0 for a pair that the table leaves out."""
    square = np.where(np.eye(len(names)), np.nan, 0)
    y, x = (pd.Categorical(rows[axis], names).codes for axis in (matrix.row, matrix.column))
    square[y, x] = rows[column]
    return square


def _tick_labels(names: list[str]) -> list[str]:
    return [name[:12] for name in names] if len(names) <= _MAX_NAMES else []


def _draw_heatmap(panel: Axes, values: np.ndarray, names: list[str], title: str) -> AxesImage:
    starts = np.arange(0, len(values), math.ceil(len(values) / _MAX_SQUARES))
    squares = np.fmax.reduceat(np.fmax.reduceat(values, starts, axis=0), starts, axis=1)
    extent = -0.5, len(values) - 0.5, len(values) - 0.5, -0.5
    image = panel.imshow(squares, "Blues", vmin=0, vmax=1, interpolation="nearest", extent=extent)
    shown = _tick_labels(names)
    panel.set_xticks(range(len(shown)), shown, rotation=90, fontsize=7)
    panel.set_yticks(range(len(shown)), shown, fontsize=7)
    panel.set(title=title, facecolor="#dddddd")
    panel.spines[:].set_visible(True)
    return image
